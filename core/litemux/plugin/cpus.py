"""The CPUs that this process can keep busy."""

import itertools
import math
import os
import platform
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def allowed_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


@cache
def cpu_model() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open(errors="replace") as lines:
        for line in itertools.islice(lines, 20):
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return f"{platform.machine()} CPU"


def cpu_count() -> int:
    """The CPUs that the process may run on, or fewer under a container's quota."""
    return max(1, math.floor(min([len(allowed_cpus()), *_quotas()])))


def foreign_cpu_seconds() -> float:
    """A clock of the time that other programs spend on this process's CPUs. It stands still off Linux."""
    try:
        rows = [
            line.split() for line in Path("/proc/stat").read_text().splitlines() if line.startswith("cpu")
        ]
    except OSError:
        return 0.0
    ours = {f"cpu{cpu}" for cpu in allowed_cpus()}
    busy = sum(int(ticks) for row in rows if row[0] in ours for ticks in (*row[1:4], *row[6:9]))
    return busy / os.sysconf("SC_CLK_TCK") - time.process_time()


def _quotas() -> list[float]:
    folders = {_CGROUP_ROOT, _CGROUP_ROOT / "cpu"}
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(group.lstrip("/"))
                folders.update(_CGROUP_ROOT / controllers / path for path in (own, *own.parents))
    quotas = []
    for folder in folders:
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # cgroup versions 2 and 1
            with suppress(OSError, ValueError):  # no limit is written "max", or -1
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0:
                    quotas.append(quota / period)
    return quotas
