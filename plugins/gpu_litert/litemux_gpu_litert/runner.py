"""The parent's side of a model on the accelerator."""

from collections.abc import Sequence

from litemux.plugin import Array, Graph
from litemux.plugin.worker import Worker
from litemux_gpu_litert.accelerator import NAME, GpuModel, describe
from litemux_gpu_litert.options import GpuLiteRTOptions


class GpuRunner:
    concurrency = 1

    def __init__(self, graph: Graph, options: GpuLiteRTOptions) -> None:
        self._timeout = options.timeout
        arguments = *describe(graph), options.precision
        self._worker = Worker(GpuModel, *arguments, name=NAME, timeout=self._timeout, share=NAME)

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        outputs: Sequence[Array] = self._worker.call("run", inputs, timeout=self._timeout)
        return outputs

    def close(self) -> None:
        self._worker.close()
