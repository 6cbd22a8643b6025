"""Which ops go to the accelerator. It gets some shapes wrong without a word, so each model is checked."""

from collections.abc import Callable, Sequence
from functools import partial

from litemux.plugin import Graph, LitemuxError, Op
from litemux.plugin.worker import Worker, WorkerTimeout
from litemux_gpu_litert.accelerator import NAME, describe, layouts
from litemux_gpu_litert.options import GpuLiteRTOptions
from litemux_gpu_litert.trials import Trials


def refusals(graph: Graph, options: GpuLiteRTOptions) -> dict[Op, str]:
    refused = {op: reason for op in graph.ops if (reason := _unsuited(op, options))}
    if rest := [op for op in graph.ops if op not in refused]:
        with Worker(Trials, name=NAME, timeout=options.timeout) as trials:
            refused |= _at_fault(rest, partial(_try, trials, graph, options.timeout))
    return refused


def _unsuited(op: Op, options: GpuLiteRTOptions) -> str | None:
    if op.is_custom or op.stateful or op.callees:
        return "custom ops, state and control flow stay on the CPU"
    for tensor in (*op.operands, *op.outputs):
        if tensor.dtype.kind in "fb":
            continue
        if tensor.quantization and not options.quantized_as_float:
            return "it would compute this quantized op in floats, which quantized_as_float allows"
        if not tensor.quantization and tensor.data is None:
            return f"it does not compute {tensor.dtype} exactly"
    return None


def _at_fault(ops: Sequence[Op], attempt: Callable[[Sequence[Op]], str | None]) -> dict[Op, str]:
    """Halve the ops until those at fault stand alone. If only the whole is, part it in the middle."""
    if (reason := attempt(ops)) is None:
        return {}
    middle = len(ops) // 2
    in_halves = _at_fault(ops[:middle], attempt) | _at_fault(ops[middle:], attempt) if middle else {}
    return in_halves or {ops[middle]: reason}


def _try(trials: Worker, graph: Graph, timeout: float, ops: Sequence[Op]) -> str | None:
    inside = set(ops)
    read_outside = {tensor for op in graph.ops if op not in inside for tensor in op.operands}
    piece = Graph.of(ops, read_outside.union(graph.outputs))
    quantized = any(tensor.quantization and tensor.dtype.kind != "f" for tensor in piece.tensors())
    arguments = *describe(piece), None if quantized else layouts(piece.inputs)
    try:
        reason: str | None = trials.call("refusal", *arguments, timeout=timeout)
    except WorkerTimeout:
        raise
    except LitemuxError as error:
        return str(error)
    return reason
