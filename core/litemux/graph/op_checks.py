"""Refuse ops whose operands LiteRT does not check: it would abort, or read outside a buffer.

The table was grown by fuzzing. Whatever LiteRT refuses by itself needs no entry.
"""

import math
import re
from collections.abc import Callable, Iterator

import numpy as np

from litemux.errors import ModelError
from litemux.graph import stablehlo_checks
from litemux.graph.ir import Op, Tensor
from litemux.graph.op_forms import COMPARISONS, STABLEHLO_BINARY, form

_POSITIVE_OPTION = re.compile(r"stride_|dilation_|filter_|block_size|num_splits|values_count")
_MAX_OPTION = 1 << 15  # LiteRT's kernels keep these options in 16 bits
_XNNPACK_RANK, _FULL_LSTM_INPUTS = 6, 18


def check_op(op: Op) -> None:
    """Judge an op by the shapes of its inputs and the types of its inputs and outputs."""
    if not op.is_custom:
        for check in (form, _strings, _options, _scales, *_CHECKS.get(op.type, ())):
            for fault in check(op):
                raise ModelError(f"{op.label} {fault}")


def _strings(op: Op) -> Iterator[str]:
    makes_strings = any(tensor.dtype.kind == "S" for tensor in op.outputs)
    if makes_strings and not op.callees and not any(tensor.dtype.kind in "SV" for tensor in op.operands):
        yield "cannot make strings from numbers"


def _options(op: Op) -> Iterator[str]:
    for key, value in op.options.items():
        if _POSITIVE_OPTION.match(key) and not 0 < value < _MAX_OPTION:
            yield f"has a {key} of {value}"


def _scales(op: Op) -> Iterator[str]:
    for tensor in (*op.operands, *op.outputs):
        if (q := tensor.quantization) and tensor.dtype.kind in "iu" and not q.block_size:
            if not (q.scale.min() >= 0 and q.scale.max() < math.inf):
                yield f"uses {tensor.name!r}, whose scale is negative or not finite"
            info = np.iinfo(tensor.dtype)
            if q.zero_point.min() < info.min or q.zero_point.max() > info.max:
                yield f"uses {tensor.name!r}, whose zero point is no {tensor.dtype}"


def _scale(tensor: Tensor) -> float:
    """As LiteRT's kernels see it."""
    q = tensor.quantization
    return float(q.scale[0]) if q and q.scale.shape == (1,) else 0.0


def _is_narrow_integer(tensor: Tensor) -> bool:
    return tensor.dtype.kind in "iu" and tensor.dtype.itemsize <= 2


def _sum_scales(op: Op) -> Iterator[str]:
    tensors, dtype = (*op.operands, *op.outputs), op.outputs[0].dtype
    a, b, out = map(_scale, tensors)
    adds_plain_int16 = op.type == "ADD" and dtype.itemsize == 2 and not any(t.quantization for t in tensors)
    if _is_narrow_integer(op.outputs[0]) and not adds_plain_int16:
        power, bits = (2, 12) if op.type == "SQUARED_DIFFERENCE" else (1, 19 if dtype.itemsize == 1 else 14)
        if min(a, b) <= 0 or max(a, b) ** power >= 2**bits * out:
            yield f"cannot work with the scales {a}, {b} and {out}"


def _has_scales(op: Op) -> Iterator[str]:
    for tensor in (*op.operands, *op.outputs):
        q = tensor.quantization
        if _is_narrow_integer(tensor) and not (q and q.scale.any()):
            yield f"needs a scale for {tensor.name!r}"


def _compared_scales(op: Op) -> Iterator[str]:
    x = op.operands[0]
    if x.dtype.name in ("int8", "uint8") and not all(0 < _scale(t) < 1 for t in op.operands):
        yield "can only compare 8-bit tensors whose scales lie between 0 and 1"
    if x.dtype.name == "int16" and x.quantization and not all(map(_scale, op.operands)):
        yield "needs one positive scale for each input"


def _same_arithmetic(op: Op) -> Iterator[str]:
    x, y = op.operands[0].dtype, op.outputs[0].dtype
    if x != y and not {x.kind, y.kind} <= set("iu"):
        yield f"cannot make {y} from {x}"


def _weights_to_widen(op: Op) -> Iterator[str]:
    """The kernel for float data and 8-bit weights reads them even where there are none."""
    x, weights = op.operands
    if x.dtype != weights.dtype and not (weights.size or weights.dynamic):
        yield f"cannot multiply {x.dtype} by the empty {weights.dtype}{list(weights.shape)}"


def _softmax_scale(op: Op) -> Iterator[str]:
    x = op.operands[0]
    if x.dtype.itemsize == 1 and not op.options.get("beta", 1) * _scale(x) * 2**26 > 1:
        yield "needs a positive beta and input scale"


def _offset_slice(op: Op) -> Iterator[str]:
    """With `offset`, the third input holds lengths, which LiteRT does not clamp."""
    x, begin, length, _ = op.operands
    if not op.options["offset"] or x.dynamic:
        return
    if begin.size != len(x.shape) or any(
        op.options[f"{mask}_mask"] for mask in ("end", "ellipsis", "new_axis")
    ):
        yield "needs a plain length for each axis"
    if begin.data is not None and length.data is not None:
        ends = begin.data.astype(np.int64) % np.maximum(x.shape, 1) + length.data
        if (ends < -1).any() or (ends > x.shape).any() or (abs(begin.data) > x.shape).any():
            yield "reaches outside its input"


def _unpacked_size(op: Op) -> Iterator[str]:
    """XNNPACK unpacks a constant into whatever shape the file declares."""
    x, y = op.operands[0], op.outputs[0]
    if x.data is not None and y.shape and x.size != y.size:
        yield f"cannot unpack {list(x.shape)} into {list(y.shape)}"


def _same_packing(op: Op) -> Iterator[str]:
    """These ops copy their input's bytes, whether or not the output has room."""
    if op.operands[0].bits != op.outputs[0].bits:
        yield "cannot change the number of bits in an element"


def _positive_size(op: Op) -> Iterator[str]:
    if (size := op.value(1)) is not None and size.min() <= 0:
        yield f"cannot resize to {size.tolist()}"


def _diagonal_shape(op: Op) -> Iterator[str]:
    x, diagonal = op.operands
    expected = (*x.shape[:-2], min(x.shape[-2:], default=-1))
    if not (x.dynamic or diagonal.dynamic) and diagonal.shape != expected:
        yield f"cannot put {list(diagonal.shape)} on the diagonals of {list(x.shape)}"


def _diagonal_type(op: Op) -> Iterator[str]:
    """LiteRT takes any other type for float32."""
    if (dtype := op.operands[0].dtype).name not in ("float32", "uint8", "int8", "int16", "int32", "int64"):
        yield f"cannot take {dtype}"


def _radius(op: Op) -> Iterator[str]:
    if not 0 <= op.options["radius"] < _MAX_OPTION:
        yield f"has a radius of {op.options['radius']}"


def _one_step_for_each_axis(op: Op) -> Iterator[str]:
    x, steps = op.operands[0], op.value(1)
    if steps is not None and ((steps <= 0).any() or not (x.dynamic or len(steps) == len(x.shape))):
        yield "needs a positive dilation for each axis"


def _broadcastable(op: Op) -> Iterator[str]:
    """LiteRT aborts where they are not."""
    a, b = op.value(0), op.value(1)
    if a is None or b is None:
        return
    if any(m != n and 1 not in (m, n) for m, n in zip(a[::-1], b[::-1], strict=False)):
        yield f"cannot broadcast {a.tolist()} with {b.tolist()}"


def _state_type(op: Op) -> Iterator[str]:
    x, state = op.operands[0].dtype.name, op.operands[-1].dtype.name
    if op.operands[-1].bits or state not in (("float32",) if x == "float32" else ("int8", "int16")):
        yield f"cannot keep a state of {state} for inputs of {x}"


def _lstm_operands(op: Op) -> Iterator[str]:
    """Inputs 2 to 4 and 6 to 8 are the weights of the three gates that every LSTM has."""
    x = op.inputs[0] if op.inputs else None
    if x and not x.dynamic and len(x.shape) not in (2, 3):
        yield f"cannot take an input of rank {len(x.shape)}"
    if (
        x
        and x.dtype.name == "int8"
        and any(t.data is None and not t.is_variable for t in op.inputs[1:_FULL_LSTM_INPUTS] if t)
    ):
        yield "needs constant weights and biases for 8-bit inputs"
    for gates in (op.inputs[2:5], op.inputs[6:9]) if len(op.inputs) >= _FULL_LSTM_INPUTS else ():
        present = [weights for weights in gates if weights]
        if len(present) < len(gates) or _differ_in_shape(present):
            yield "needs weights of one shape for its gates"


def _sequence_lengths(op: Op) -> Iterator[str]:
    x, lengths, axis = op.operands[0], op.value(1), op.options["seq_dim"]
    if lengths is None or x.dynamic or not 0 <= axis < len(x.shape):
        return
    if (lengths < 0).any() or (lengths > x.shape[axis]).any():
        yield "has lengths outside its sequences"


def _declared_rank(op: Op) -> Iterator[str]:
    """XNNPACK sizes its lists by the declared ranks, and fills them from this constant."""
    if (listed := op.value(1)) is None:
        return
    x, y = len(op.operands[0].shape), len(op.outputs[0].shape)
    if op.type == "RESHAPE":
        contradicts = listed.size > _XNNPACK_RANK and listed.size != y
    else:
        contradicts = x > 0 and y > 0 and listed.size not in (x, y)
    if contradicts:
        yield f"cannot list {listed.size} axes for tensors of rank {x} and {y}"


def _some_axis(op: Op) -> Iterator[str]:
    """Whether or not the order is a constant."""
    order = op.operands[1]
    if not (order.size or order.dynamic):
        yield "has no axes to put in order"


def _shifted_sum(op: Op) -> Iterator[str]:
    """The kernel for 16-bit tensors whose scales are all powers of two does not broadcast."""
    tensors = (*op.operands, *op.outputs)
    only_shifts = op.options.get("pot_scale_int16") and all(math.frexp(_scale(t))[0] == 0.5 for t in tensors)
    if op.outputs[0].dtype.name == "int16" and only_shifts and _differ_in_shape(op.operands):
        yield "cannot broadcast 16-bit tensors whose scales are powers of two"


def _differ_in_shape(tensors: list[Tensor]) -> bool:
    return len({tensor.shape for tensor in tensors if not tensor.dynamic}) > 1


def _same_shapes(op: Op) -> Iterator[str]:
    if _differ_in_shape(op.operands):
        yield "does not broadcast, but its inputs differ in shape"


def _one_per_split(op: Op) -> Iterator[str]:
    if op.options["num_splits"] != len(op.outputs):
        yield f"has {len(op.outputs)} outputs for {op.options['num_splits']} splits"


def _one_per_axis(op: Op) -> Iterator[str]:
    if _differ_in_shape(op.operands[1:]):
        yield "has bounds of different lengths"


_CHECKS: dict[str, list[Callable[[Op], Iterator[str]]]] = {}
for _check, _ops in {
    _sum_scales: "ADD SUB SQUARED_DIFFERENCE",
    _has_scales: "QUANTIZE LOG RSQRT SQRT",
    _compared_scales: COMPARISONS,
    _same_arithmetic: "SOFTMAX LOG_SOFTMAX BATCH_MATMUL SVDF RNN UNIDIRECTIONAL_SEQUENCE_RNN",
    _weights_to_widen: "BATCH_MATMUL",
    _softmax_scale: "SOFTMAX LOG_SOFTMAX",
    _unpacked_size: "DENSIFY DEQUANTIZE",
    _same_packing: "RESHAPE SQUEEZE EXPAND_DIMS",
    _positive_size: "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR",
    _diagonal_shape: "MATRIX_SET_DIAG",
    _diagonal_type: "MATRIX_DIAG MATRIX_SET_DIAG",
    _one_step_for_each_axis: "DILATE",
    _broadcastable: "BROADCAST_ARGS",
    _state_type: "SVDF RNN UNIDIRECTIONAL_SEQUENCE_RNN",
    _lstm_operands: "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_LSTM",
    _declared_rank: "RESHAPE TRANSPOSE",
    _some_axis: "TRANSPOSE",
    _shifted_sum: "ADD",
    _sequence_lengths: "REVERSE_SEQUENCE",
    _radius: "LOCAL_RESPONSE_NORMALIZATION",
    stablehlo_checks.gather: "STABLEHLO_GATHER",
    stablehlo_checks.scatter: "STABLEHLO_SCATTER",
    stablehlo_checks.pad: "STABLEHLO_PAD",
    _same_shapes: STABLEHLO_BINARY,
    _one_per_split: "SPLIT SPLIT_V",
    _one_per_axis: "SLICE STRIDED_SLICE",
    _offset_slice: "STRIDED_SLICE",
}.items():
    for _op in _ops.split():
        _CHECKS.setdefault(_op, []).append(_check)
