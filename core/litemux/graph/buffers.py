"""A constant's bytes in the file, to an array and back: packed integers, strings and sparse tensors."""

import itertools
import math
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as tflite

from litemux.graph.ir import Array, Tensor


def decode(tensor: Tensor, raw: Array, sparsity: Any = None) -> Array:
    """Return the dense array that the bytes `raw` spell; a view of them where the layout allows."""
    if tensor.dtype.kind == "S":
        return _decode_strings(raw, tensor.size).reshape(tensor.shape)
    if sparsity is not None:
        return _densify(_elements(tensor, raw), tensor, sparsity)
    needed = math.ceil(tensor.size * tensor.bits / 8) if tensor.bits else tensor.nbytes
    if raw.size != needed:
        raise ValueError(f"its shape {list(tensor.shape)} needs {needed} bytes, but it has {raw.size}")
    return _elements(tensor, raw)[: tensor.size].reshape(tensor.shape)


def encode(tensor: Tensor, data: Array) -> Array:
    """Return the bytes to store for `data`."""
    if tensor.sparse:
        return tensor.sparse[1]
    if tensor.dtype.kind == "S":
        items = data.ravel().tolist()
        header = np.cumsum([4 * (len(items) + 2), *map(len, items)], dtype=np.int32)
        return np.frombuffer(np.int32(len(items)).tobytes() + header.tobytes() + b"".join(items), np.uint8)
    raw = np.ascontiguousarray(data, tensor.dtype).reshape(-1).view(np.uint8)
    if not tensor.bits:
        return raw
    shifts = np.arange(0, 8, tensor.bits, dtype=np.uint8)
    fields = np.pad(raw, (0, -raw.size % shifts.size)).reshape(-1, shifts.size) & (2**tensor.bits - 1)
    packed: Array = np.bitwise_or.reduce(fields << shifts, axis=1)
    return packed


def _elements(tensor: Tensor, raw: Array) -> Array:
    if not tensor.bits:
        return raw.view(tensor.dtype)
    # Lowest bits first. Moving a field to the top of its byte and back extends its sign.
    spare = 8 - tensor.bits
    fields = [(raw << shift).view(tensor.dtype) >> spare for shift in range(spare, -1, -tensor.bits)]
    return np.stack(fields, axis=1).reshape(-1)


def _decode_strings(raw: Array, count: int) -> Array:
    header = raw[: 4 * (count + 2)].view(np.int32)
    offsets = header[1:]
    in_order = (np.diff(offsets, prepend=4 * (count + 2), append=raw.size) >= 0).all()
    if header.size != count + 2 or header[0] != count or not in_order:
        raise ValueError(f"its bytes do not hold {count} strings")
    return np.array([raw[start:end].tobytes() for start, end in itertools.pairwise(offsets)], dtype=object)


def _densify(values: Array, tensor: Tensor, sparsity: Any) -> Array:
    """Walk the levels of a compressed tensor, keeping the dense position of every path so far."""
    rank = len(tensor.shape)
    order = sparsity.traversalOrder.tolist()
    if sorted(order) != list(range(len(order))) or len(order) < rank:
        raise ValueError(f"its sparse traversal order {order} is no permutation")
    levels = dict(zip(order, sparsity.dimMetadata, strict=True))
    strides = [math.prod(tensor.shape[axis + 1 :]) for axis in range(rank)]
    extents = list(tensor.shape)
    for level in range(rank, len(order)):
        axis, block = sparsity.blockMap[level - rank], levels[level].denseSize
        if block < 1 or axis < 0 or extents[axis] % block:
            raise ValueError("its sparse blocks do not fit its shape")
        strides.append(strides[axis])
        extents.append(block)
        strides[axis] *= block
        extents[axis] //= block
    positions = np.zeros(1, np.int64)
    for level, layout in levels.items():
        if layout.format == tflite.DimensionType.DENSE:
            fits = layout.denseSize == extents[level]
            positions = (positions[:, None] + np.arange(extents[level]) * strides[level]).ravel()
        else:
            segments, indices = (
                v.values.astype(np.int64) for v in (layout.arraySegments, layout.arrayIndices)
            )
            counts = np.diff(segments)
            fits = segments[0] == 0 and segments[-1] == indices.size <= positions.size * extents[level]
            fits = fits and (counts >= 0).all() and ((indices >= 0) & (indices < extents[level])).all()
            if fits:
                positions = np.repeat(positions, counts) + indices * strides[level]
        if not fits:
            raise ValueError("its sparse indices do not fit its shape")
    dense = np.zeros(tensor.size, tensor.dtype)
    dense[positions] = values[: positions.size].reshape(positions.size)
    return dense.reshape(tensor.shape)
