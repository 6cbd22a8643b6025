"""The constraints that StableHLO puts on its ops' attributes, which LiteRT's kernels take for granted."""

from collections.abc import Iterator, Sequence

from litemux.graph.ir import Op, Shape


def gather(op: Op) -> Iterator[str]:
    x, indices = op.operands
    sizes, kept, collapsed = (
        op.options[key] for key in ("slice_sizes", "offset_dims", "collapsed_slice_dims")
    )
    if not sizes or (not x.dynamic and len(sizes) != len(x.shape)):
        yield "needs a slice size for each axis"
    if x.dynamic or indices.dynamic:
        return
    if not all(0 <= size <= length for size, length in zip(sizes, x.shape, strict=True)):
        yield f"cannot take slices of {list(sizes)} from {list(x.shape)}"
    yield from _windows(op, kept, collapsed, op.options["start_index_map"])
    if len(op.outputs[0].shape) != len(kept) + len(_index_shape(op)):
        yield "declares an output of the wrong rank"


def scatter(op: Op) -> Iterator[str]:
    x, _, updates = op.operands
    if any(tensor.dynamic for tensor in op.operands):
        return
    kept, inserted = op.options["update_window_dims"], op.options["inserted_window_dims"]
    yield from _windows(op, kept, inserted, op.options["scatter_dims_to_operand_dims"])
    indexed = _index_shape(op)
    if len(updates.shape) != len(kept) + len(indexed) or _without(updates.shape, kept) != indexed:
        yield "does not have one update for each index"
    if any(updates.shape[axis] > room for axis, room in zip(kept, _without(x.shape, inserted), strict=True)):
        yield "has updates that are larger than its input"


def pad(op: Op) -> Iterator[str]:
    x = op.operands[0]
    widths = [op.options[kind] for kind in ("edge_padding_low", "edge_padding_high", "interior_padding")]
    if x.dynamic:
        return
    if any(len(width) != len(x.shape) for width in widths):
        yield "needs its paddings for each axis"
    for length, low, high, between in zip(x.shape, *widths, strict=True):
        if between < 0 or low + high + length + between * max(length - 1, 0) < 0:
            yield f"cannot pad {length} elements by {low}, {high} and {between}"


def _windows(op: Op, kept: Sequence[int], dropped: Sequence[int], indexed: Sequence[int]) -> Iterator[str]:
    """A gather or scatter moves windows, of which `kept` are the axes and `dropped` the input's others."""
    x, indices = op.operands[:2]
    rank, axis = len(x.shape), op.options["index_vector_dim"]
    if axis == len(indices.shape):
        yield "leaves out the last axis of its indices, beyond which LiteRT would read"
    if not 0 <= axis < len(indices.shape) or len(indexed) != indices.shape[axis]:
        yield "has indices that do not fit their map"
    if not (
        len(kept) + len(dropped) == rank
        and _are_axes(kept, len(kept) + len(_index_shape(op)))
        and _are_axes(dropped, rank)
        and _are_axes(indexed, rank)
    ):
        yield "names axes twice, or that its tensors lack"


def _index_shape(op: Op) -> Shape:
    return _without(op.operands[1].shape, [op.options["index_vector_dim"]])


def _without(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _are_axes(axes: Sequence[int], rank: int) -> bool:
    return len(set(axes).intersection(range(rank))) == len(axes)
