"""Estimates of how much arithmetic a graph holds."""

from collections.abc import Iterable

from litemux.graph.ir import Op

# Handing out an op costs about as long as this much arithmetic.
_WORTH_SHARING = 50_000


def flops(op: Op) -> int:
    """Two for each multiply-add, and otherwise one for each element read or written."""
    written = sum(tensor.size for tensor in op.outputs)
    read = sum(tensor.size for tensor in op.operands if tensor.data is None)
    weights = op.inputs[1] if len(op.inputs) > 1 else None
    if weights is None or len(weights.shape) < 2 or not weights.size:
        return max(written, read) if read else 0
    match op.type:
        case "CONV_2D" | "FULLY_CONNECTED":
            return 2 * written * weights.size // weights.shape[0]
        case "DEPTHWISE_CONV_2D" | "CONV_3D":
            return 2 * written * weights.size // weights.shape[-1]
        case "TRANSPOSE_CONV" | "Convolution2DTransposeBias":
            return 2 * read * weights.size // weights.shape[-1]
        case "BATCH_MATMUL":
            return 2 * written * weights.shape[-1 if op.options.get("adj_y") else -2]
    return max(written, read)


def total_flops(ops: Iterable[Op]) -> int:
    return sum(map(flops, ops))


def shareable_flops(ops: Iterable[Op]) -> int:
    """The work in the ops that are large enough to gain from threads."""
    return sum(count for count in map(flops, ops) if count >= _WORTH_SHARING)
