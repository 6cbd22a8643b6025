"""Worker processes, for a plugin whose library may crash, hang or print."""

from litemux.worker import Worker, WorkerCrash, WorkerTimeout, printed

__all__ = ["Worker", "WorkerCrash", "WorkerTimeout", "printed"]
