"""LiteRT's `CompiledModel` on the GPU. It prints much and holds the GIL, so only a worker uses it."""

import math
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from litemux.plugin import Array, CompileError, Graph, Shape, Tensor
from litemux.plugin.worker import printed

NAME = "LiteRT's GPU accelerator"

Layout = tuple[Shape, str]  # of a tensor: its shape and dtype


def describe(graph: Graph) -> tuple[bytes, list[Layout]]:
    """The first arguments of `GpuModel`. The accelerator tells tensors apart by name."""
    return graph.with_distinct_names().to_tflite(), layouts(graph.outputs)


def layouts(tensors: Sequence[Tensor]) -> list[Layout]:
    return [(tensor.shape, tensor.dtype.name) for tensor in tensors]


@cache
def _environment() -> Any:
    from ai_edge_litert.environment import Environment

    # Left empty, these paths make LiteRT load the NPU libraries that it ships.
    nowhere = str(Path(__file__).parent)
    return Environment.create(compiler_plugin_path=nowhere, dispatch_library_path=nowhere)


class GpuModel:
    """A model that runs wholly on the GPU."""

    def __init__(self, model: bytes, results: Sequence[Layout], precision: str) -> None:
        from ai_edge_litert import compiled_model as litert

        options = litert.Options(
            litert.HardwareAccelerator.GPU, gpu_options=litert.GpuOptions(enforce_f32=precision == "fp32")
        )
        self._results = results
        self._data = model  # LiteRT does not copy it.
        try:
            self._model = litert.CompiledModel.from_buffer(model, environment=_environment(), options=options)
            self._inputs = self._model.create_input_buffers(0)
            self._outputs = self._model.create_output_buffers(0)
        except RuntimeError as error:
            raise CompileError(f"{NAME}: {_reason(printed(), error)}") from error

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        for buffer, array in zip(self._inputs, inputs, strict=True):
            buffer.write(array)
        self._model.run_by_index(0, self._inputs, self._outputs)
        return [
            buffer.read(math.prod(shape), dtype).reshape(shape)
            for buffer, (shape, dtype) in zip(self._outputs, self._results, strict=True)
        ]


def _reason(log: str, error: Exception) -> str:
    if listed := re.search(
        r"not supported by GPU delegate:\n(.*?)\n(?:\d+|No) operations will", log, re.DOTALL
    ):
        return "; ".join(listed[1].splitlines())
    errors = re.findall(r"^(?:ERROR: |E\d{4} )(?:.*?\] )?(.*)", log, re.MULTILINE)
    return str(errors[0] if errors else str(error).rpartition("└ ")[2])
