"""Ops that only move elements. They become index arithmetic in the kernels that read them."""

import itertools
import math

import numpy as np

from litemux_gpu_cl.compiler.emitter import Cursor
from litemux_gpu_cl.compiler.index import Coordinates
from litemux_gpu_cl.compiler.lowering import Operation, Refusal, lowers
from litemux_gpu_cl.compiler.nodes import FLOAT32, Node, View
from litemux_gpu_cl.compiler.tensors import (
    apply,
    as_node,
    broadcast,
    concatenate,
    pad,
    positions,
    reshape,
    strided,
    take,
    transpose,
    view,
)
from litemux_gpu_cl.ops import quantization as q


@lowers("RESHAPE", "SQUEEZE", "EXPAND_DIMS", types=q.ANY)
def change_shape(o: Operation) -> Node:
    return o.input(0)


@lowers("TRANSPOSE", types=q.ANY)
def permute(o: Operation) -> Node:
    axes = range(len(o.output.shape))
    return transpose(o.input(0), [axes[axis] for axis in o.integers(1, "permutation")])


@lowers("BROADCAST_TO", "FILL", types=q.ANY)
def broadcast_to(o: Operation) -> Node:
    return broadcast(o.input(o.op.type == "FILL"), o.output.shape)


@lowers("ZEROS_LIKE", types="float32, int32, int64")
def zeros_like(o: Operation) -> Node:
    return broadcast(as_node(np.zeros((), o.output.dtype)), o.output.shape)


@lowers("TILE", types=q.ANY)
def tile(o: Operation) -> Node:
    node = o.input(0)
    return view(node, o.output.shape, lambda *at: [i % size for i, size in zip(at, node.shape, strict=True)])


@lowers("PAD", "PADV2", types=q.ANY)
def constant_pad(o: Operation) -> Node:
    node, widths = o.input(0), o.constant(1, "paddings").tolist()
    if o.has(2) and o.tensor(2).data is None:
        is_inside = pad(broadcast(as_node(1), node.shape), widths)
        return apply("{2} ? {0} : {1}", pad(node, widths), reshape(o.input(2), ()), is_inside)
    return pad(node, widths, o.constant(2, "padding value").item() if o.has(2) else q.zero_of(o.output))


@lowers("MIRROR_PAD", types=q.ANY)
def mirror_pad(o: Operation) -> Node:
    node, widths = o.input(0), o.constant(1, "paddings").tolist()
    repeats_edge = int(o.options["mode"] == "SYMMETRIC")

    def locate(cursor: Cursor, at: Coordinates) -> Coordinates:
        mirrored = list(at)
        for axis, (size, (before, after)) in enumerate(zip(node.shape, widths, strict=True)):
            if before or after:
                i = cursor.value(at[axis] - before)
                beyond = f"{i} < {size} ? {i} : {2 * size - 2 + repeats_edge} - {i}"
                mirrored[axis] = cursor.index(f"{i} < 0 ? -({i}) - {repeats_edge} : {beyond}", 0, size)
        return tuple(mirrored)

    return View(o.output.shape, node.dtype, [node], locate=locate)


@lowers("SLICE", types=q.ANY)
def plain_slice(o: Operation) -> Node:
    starts = o.integers(1, "start")
    return strided(
        o.input(0), [range(at, at + size) for at, size in zip(starts, o.output.shape, strict=True)]
    )


@lowers("STRIDED_SLICE", types=q.ANY)
def strided_slice(o: Operation) -> Node:
    node, options = o.input(0), o.options
    bounds = list(zip(o.integers(1, "start"), o.integers(2, "end"), o.integers(3, "strides"), strict=True))
    added = sum(options["new_axis_mask"] >> i & 1 for i in range(len(bounds)))
    ranges: list[range] = []
    for i, (start, stop, step) in enumerate(bounds):
        marks = {
            name
            for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
            if options[f"{name}_mask"] >> i & 1
        }
        if "ellipsis" in marks:
            skipped = len(node.shape) - (len(bounds) - 1 - added)
            ranges += map(range, node.shape[len(ranges) : len(ranges) + skipped])
        elif "new_axis" not in marks:
            stop += start * bool(options.get("offset"))
            whole = range(node.shape[len(ranges)])
            chosen = whole[None if "begin" in marks else start : None if "end" in marks else stop : step]
            ranges.append(range(chosen.start, chosen.start + 1) if "shrink_axis" in marks else chosen)
    return strided(node, [*ranges, *map(range, node.shape[len(ranges) :])])


@lowers("REVERSE_V2", types=q.ANY)
def reverse(o: Operation) -> Node:
    ranges = [range(size) for size in o.output.shape]
    for axis in o.integers(1, "axes"):
        ranges[axis] = ranges[axis][::-1]
    return strided(o.input(0), ranges)


@lowers("SPLIT", "SPLIT_V", "UNPACK", types=q.ANY)
def split(o: Operation) -> list[Node]:
    if o.op.type == "UNPACK":
        node, axis, sizes = o.input(0), o.options["axis"], [1] * len(o.op.outputs)
    else:
        data, axis_position = (1, 0) if o.op.type == "SPLIT" else (0, 2)
        node, [axis] = o.input(data), o.integers(axis_position, "axis")
        sizes = [tensor.shape[axis] for tensor in o.op.outputs]
    return [take(node, axis, *ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


@lowers("CONCATENATION", types=q.ANY)
def join(o: Operation) -> Node:
    if q.fused_activation(o) != "NONE":
        raise Refusal("a fused activation is not supported here")
    parts = [_in_output_scale(o, i) for i, tensor in enumerate(o.op.operands) if tensor.size]
    return concatenate(parts, o.options["axis"])


@lowers("PACK", types=q.ANY)
def stack(o: Operation) -> Node:
    shape = list(o.output.shape)
    shape[o.options["axis"]] = 1
    return concatenate(
        [reshape(o.input(i), tuple(shape)) for i in range(len(o.op.inputs))], o.options["axis"]
    )


@lowers("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", types=q.ANY)
def shuffle_blocks(o: Operation) -> Node:
    block = o.options["block_size"]
    if o.op.type == "SPACE_TO_DEPTH":
        batch, height, width, _ = o.output.shape
        blocks = reshape(o.input(0), (batch, height, block, width, block, -1))
    else:
        blocks = reshape(o.input(0), (*o.tensor(0).shape[:3], block, block, -1))
    return transpose(blocks, (0, 1, 3, 2, 4, 5))


@lowers("SPACE_TO_BATCH_ND", types=q.ANY)
def space_to_batch(o: Operation) -> Node:
    blocks, widths = o.integers(1, "block shape"), o.constant(2, "paddings").tolist()
    padded = pad(o.input(0), [(0, 0), *widths, (0, 0)], q.zero_of(o.output))
    cut = [size for pair in zip(o.output.shape[1:-1], blocks, strict=True) for size in pair]
    end = len(cut) + 1
    return transpose(
        reshape(padded, (padded.shape[0], *cut, -1)), [*range(2, end, 2), 0, *range(1, end, 2), end]
    )


@lowers("BATCH_TO_SPACE_ND", types=q.ANY)
def batch_to_space(o: Operation) -> Node:
    node, blocks, crops = o.input(0), o.integers(1, "block shape"), o.constant(2, "crops").tolist()
    count, batch = len(blocks), o.output.shape[0]
    order = [count, *(axis for i in range(count) for axis in (count + 1 + i, i)), 2 * count + 1]
    moved = transpose(reshape(node, (*blocks, batch, *node.shape[1:])), order)
    whole = reshape(moved, (batch, *map(math.prod, zip(node.shape[1:-1], blocks, strict=True)), -1))
    starts = [0, *(before for before, _ in crops), 0]
    return strided(whole, [range(at, at + size) for at, size in zip(starts, o.output.shape, strict=True)])


@lowers("ONE_HOT", types=q.ANY)
def one_hot(o: Operation) -> Node:
    shape = list(o.output.shape)
    axis = range(len(shape))[o.options["axis"]]
    classes = reshape(positions(shape[axis]), (-1, *[1] * (len(shape) - 1 - axis)))
    shape[axis] = 1
    return apply("{2} == {3} ? {0} : {1}", o.input(2), o.input(3), reshape(o.input(0), tuple(shape)), classes)


def _in_output_scale(o: Operation, position: int) -> Node:
    tensor, output = o.tensor(position), o.output
    if not q.is_quantized(tensor) or (q.scale_of(tensor), q.zero_of(tensor)) == (
        q.scale_of(output),
        q.zero_of(output),
    ):
        return o.input(position)
    ratio = np.float32(q.scale_of(tensor)) * (1 / np.float32(q.scale_of(output)))
    steps = apply(
        "round(rounded_product({0}, {1}) + {2})",
        o.input(position),
        ratio,
        -q.zero_of(tensor) * ratio,
        dtype=FLOAT32,
    )
    return q.finish(apply("(int){0}", steps, dtype=np.dtype(np.int32)), output)
