"""The `edgetpu` backend, and the calls of pycoral's `utils.edgetpu`."""

from collections.abc import Mapping
from typing import Any, ClassVar

from litemux.plugin import Backend, CompileError, Context, Device, Graph, Runner, hookimpl
from litemux_edgetpu.options import LIBRARY_NAMES, EdgeTpuOptions
from litemux_edgetpu.pycoral import (
    get_runtime_version,
    list_edge_tpus,
    load_edgetpu_delegate,
    make_interpreter,
    run_inference,
)
from litemux_edgetpu.segments import CUSTOM_OP, join_segments

__all__ = [
    "EdgeTpuOptions",
    "get_runtime_version",
    "join_segments",
    "list_edge_tpus",
    "load_edgetpu_delegate",
    "make_interpreter",
    "run_inference",
]


class EdgeTpuBackend(Backend):
    name = "edgetpu"
    Options = EdgeTpuOptions
    custom_ops = frozenset({CUSTOM_OP})
    compiled_for = "the Edge TPU"
    stands_in_for: ClassVar[Mapping[str, Mapping[str, Any]]] = {name: {} for name in LIBRARY_NAMES}

    def probe(self, options: EdgeTpuOptions) -> list[Device]:
        from litemux_edgetpu.devices import choose

        return [Device(str(tpu)) for tpu in dict.fromkeys(tpu for tpus in choose(options) for tpu in tpus)]

    def compile(self, graph: Graph, options: EdgeTpuOptions, context: Context) -> Runner:
        from litemux_edgetpu.devices import open_runner

        if not any(op.type == CUSTOM_OP for op in graph.all_ops()):
            raise CompileError(
                f"the model is not compiled for the Edge TPU: it holds no {CUSTOM_OP}. "
                "Quantize it to 8 bits and pass it through edgetpu_compiler."
            )
        return open_runner(graph, options)


@hookimpl
def litemux_backends() -> list[Backend]:
    return [EdgeTpuBackend()]
