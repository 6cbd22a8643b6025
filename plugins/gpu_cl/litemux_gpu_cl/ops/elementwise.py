"""Ops on each element alone. They are snippets of C that any kernel can take in."""

from dataclasses import replace
from functools import reduce as fold

import numpy as np

from litemux.plugin import Graph
from litemux_gpu_cl.compiler.c_types import STORED_TYPES
from litemux_gpu_cl.compiler.lowering import Operation, Refusal, lowers
from litemux_gpu_cl.compiler.nodes import BOOL, FLOAT16, FLOAT32, INT32, Constant, Node
from litemux_gpu_cl.compiler.tensors import apply, reshape
from litemux_gpu_cl.ops import quantization as q
from litemux_gpu_cl.ops.gather import look_up

_FLOAT_UNARY = {
    "ABS": "fabs({0})",
    "CEIL": "ceil({0})",
    "COS": "cos({0})",
    "ELU": "{0} < 0.0f ? expm1({0}) : {0}",
    "EXP": "exp({0})",
    "FLOOR": "floor({0})",
    "GELU": "0.5f * {0} * erfc(-0.70710678f * {0})",
    "HARD_SWISH": "{0} * fmin(fmax({0} + 3.0f, 0.0f), 6.0f) * 0.16666667f",
    "LEAKY_RELU": "{0} > 0.0f ? {0} : {0} * {1}",
    "LOG": "log({0})",
    "LOGISTIC": "sigmoid({0})",
    "NEG": "-{0}",
    "RELU": "at_least({0}, 0.0f)",
    "RELU6": "at_most(at_least({0}, 0.0f), 6.0f)",
    "RELU_0_TO_1": "at_most(at_least({0}, 0.0f), 1.0f)",
    "RELU_N1_TO_1": "at_most(at_least({0}, -1.0f), 1.0f)",
    "ROUND": "rint({0})",
    "RSQRT": "rsqrt({0})",
    "SIGN": "isnan({0}) ? {0} : sign({0})",
    "SIN": "sin({0})",
    "SQRT": "sqrt({0})",
    "SQUARE": "{0} * {0}",
    "TANH": "tanh({0})",
}
_APPROXIMATE_GELU = "0.5f * {0} * (1.0f + tanh(0.79788456f * {0} * (1.0f + 0.044715f * {0} * {0})))"
# Integers wrap on the CPU. A compiler may assume that signed ones never do, so they are computed unsigned.
_INTEGER_UNARY = {
    "ABS": "abs({0})",
    "NEG": "-(ulong){0}",
    "SIGN": "({0} > 0) - ({0} < 0)",
    "SQUARE": "(ulong){0} * {0}",
}
# The reference raises for inputs outside these ops' domain, so it cannot fill a table.
_PARTIAL = ("LOG", "RSQRT", "SQRT")

# (float, integer) snippets. An integer divisor of 0 is reported; it and -1 could trap, so they never divide.
_QUOTIENT = "({1} == 0 || {1} == -1 ? (long)-(ulong){0} : {0} / ({1} == 0 || {1} == -1 ? 1 : {1}))"
_REMAINDER = "({0} % ({1} == 0 || {1} == -1 ? 1 : {1}))"
_ROUNDS_UP = f"({_REMAINDER} != 0 && ({{0}} ^ {{1}}) < 0)"
_BINARY = {
    "ADD": ("{0} + {1}", "(ulong){0} + {1}"),
    "ATAN2": ("atan2({0}, {1})", None),
    "DIV": ("divide({0}, {1})", _QUOTIENT),
    "FLOOR_DIV": ("floor(divide({0}, {1}))", f"{_QUOTIENT} - {_ROUNDS_UP}"),
    "FLOOR_MOD": ("floor_mod({0}, {1})", f"{_REMAINDER} + {_ROUNDS_UP} * {{1}}"),
    "MUL": ("{0} * {1}", "(ulong){0} * {1}"),
    "POW": ("pow({0}, {1})", "integer_power({0}, {1})"),
    "PRELU": ("{0} >= 0.0f ? {0} : {0} * {1}", None),
    "SQUARED_DIFFERENCE": ("({0} - {1}) * ({0} - {1})", "((ulong){0} - {1}) * ((ulong){0} - {1})"),
    "SUB": ("{0} - {1}", "(ulong){0} - {1}"),
}
# What the second operand of an integer op must not be.
_FAULTS = dict.fromkeys(("DIV", "FLOOR_DIV", "FLOOR_MOD"), (np.equal, "{0} == 0", "division by zero")) | {
    "POW": (np.less, "{0} < 0", "an integer's exponent is negative")
}
_COMPARISONS = {
    "EQUAL": "==",
    "NOT_EQUAL": "!=",
    "LESS": "<",
    "LESS_EQUAL": "<=",
    "GREATER": ">",
    "GREATER_EQUAL": ">=",
}
_LOGICAL = {"LOGICAL_AND": "{0} && {1}", "LOGICAL_OR": "{0} || {1}", "LOGICAL_NOT": "!{0}"}
_ADD_HEADROOM, _COMPARISON_HEADROOM = 20, 8


@lowers(*_FLOAT_UNARY.keys() - {*_INTEGER_UNARY, *_PARTIAL}, types="float32, int8, uint8, int16")
@lowers(*_PARTIAL, types=q.FLOAT_OR_QUANTIZED)
@lowers(*_INTEGER_UNARY, types=q.NUMBERS + ", int16")
def unary(o: Operation) -> Node:
    name, data = o.op.type, o.tensor(0)
    if q.is_quantized(data) and name not in _PARTIAL:
        return _tabulate(o)
    if name in _INTEGER_UNARY and data.dtype.kind == "i" and data.dtype.itemsize >= 4:
        return apply(_INTEGER_UNARY[name], o.input(0))
    snippet = _APPROXIMATE_GELU if o.options.get("approximate") else _FLOAT_UNARY[name]
    return q.quantize(apply(snippet, q.real_input(o, 0), float(o.options.get("alpha", 0))), o.output)


@lowers(*(name for name, (_, on_integers) in _BINARY.items() if on_integers), types=q.NUMBERS)
@lowers("ATAN2", "PRELU", types=q.FLOAT_OR_QUANTIZED)
def binary(o: Operation) -> Node:
    name, activation = o.op.type, q.fused_activation(o)
    on_floats, on_integers = _BINARY[name]
    if q.is_quantized(o.tensor(0)) and name in ("ADD", "SUB", "MUL"):
        return q.finish(_quantized_arithmetic(o), o.output, activation)
    if o.output.dtype.kind == "i" and o.output.dtype.itemsize >= 4 and on_integers:
        if name in _FAULTS:
            is_wrong, snippet, message = _FAULTS[name]
            if not isinstance(second := o.input(1), Constant) or is_wrong(second.data, 0).any():
                o.fail_where(apply(snippet, second, dtype=BOOL), message)
        return q.activate(apply(on_integers, o.input(0), o.input(1)), o.output, activation)
    assert on_floats
    return q.quantize(apply(on_floats, q.real_input(o, 0), q.real_input(o, 1)), o.output, activation)


@lowers("MAXIMUM", "MINIMUM", types=q.NUMBERS + ", int16")
def extremum(o: Operation) -> Node:
    return apply(
        "{0} > {1} ? {0} : {1}" if o.op.type == "MAXIMUM" else "{0} < {1} ? {0} : {1}", o.input(0), o.input(1)
    )


@lowers("ADD_N", types="float32, int32")
def add_n(o: Operation) -> Node:
    snippet = _BINARY["ADD"][o.output.dtype.kind != "f"]
    assert snippet
    return fold(lambda a, b: apply(snippet, a, b), map(o.input, range(len(o.op.inputs))))


@lowers(*_COMPARISONS, types=q.NUMBERS + ", bool")
def compare(o: Operation) -> Node:
    def side(position: int) -> Node:
        tensor = o.tensor(position)
        if not q.is_quantized(tensor):
            return o.input(position)
        q.require_bytes(tensor)
        return _on_common_scale(o, position, _COMPARISON_HEADROOM, 1.0)

    return apply(f"{{0}} {_COMPARISONS[o.op.type]} {{1}}", side(0), side(1), dtype=BOOL)


@lowers(*_LOGICAL, types="bool")
def logical(o: Operation) -> Node:
    return apply(_LOGICAL[o.op.type], *map(o.input, range(len(o.op.inputs))))


@lowers("BITWISE_XOR", "RIGHT_SHIFT", types="int8, uint8, int16, int32")
def bitwise(o: Operation) -> Node:
    if o.output.dtype.kind not in "iu":
        raise Refusal(f"{o.output.dtype} is not supported here")
    shift = f"{{0}} >> clamp((int){{1}}, 0, {8 * o.output.dtype.itemsize - 1})"
    return apply(shift if o.op.type == "RIGHT_SHIFT" else "{0} ^ {1}", o.input(0), o.input(1))


@lowers("SELECT", "SELECT_V2", types=q.ANY)
def select(o: Operation) -> Node:
    condition = o.input(0)
    if o.op.type == "SELECT" and len(condition.shape) == 1:
        condition = reshape(condition, (-1, *[1] * (len(o.output.shape) - 1)))
    return apply("{2} ? {0} : {1}", o.input(1), o.input(2), condition)


@lowers("CAST", types="any but complex")
def cast(o: Operation) -> Node:
    source, target = o.tensor(0).dtype, o.output.dtype
    if "c" in (source.kind, target.kind):
        raise Refusal("complex numbers are not supported here")
    narrow = {
        "bool": "{0} != 0",
        "float16": "from_half(to_half({0}))",
        "int8": "(char){0}",
        "uint8": "(uchar){0}",
        "int16": "(short){0}",
    }
    if source.kind == "f" and target.kind in "iu":
        # The reference saturates, and takes a NaN to the highest value.
        return apply(f"convert_{STORED_TYPES[target]}_sat(fmin({{0}}, INFINITY))", o.input(0), dtype=target)
    return apply(narrow.get(target.name, "{0}"), o.input(0), dtype=target)


@lowers("DEQUANTIZE", types="float16, int8, uint8, int16")
def dequantize(o: Operation) -> Node:
    if o.tensor(0).dtype == FLOAT16:
        return apply("{0}", o.input(0), dtype=FLOAT32)
    return q.dequantize(o.input(0), o.tensor(0))


@lowers("QUANTIZE", types="float32, int8, uint8, int16")
def quantize(o: Operation) -> Node:
    data = o.tensor(0)
    if not q.is_quantized(o.output) or not (data.dtype == FLOAT32 or q.is_quantized(data)):
        raise Refusal(f"{data.dtype} to {o.output.dtype} is not supported")
    if data.dtype == FLOAT32:
        return q.quantize(o.input(0), o.output)
    steps = q.centred(o.input(0), q.zero_of(data))
    ratio = q.scale_of(data) / q.scale_of(o.output)
    return q.finish(steps if ratio == 1 else q.rescale(steps, ratio), o.output)


def _tabulate(o: Operation) -> Node:
    """Ask the reference kernel for every possible input, so that the result is identical by construction."""
    data = o.tensor(0)
    limits = np.iinfo(data.dtype)
    domain = np.arange(limits.min, limits.max + 1).astype(data.dtype)
    source, result = (
        replace(t, shape=domain.shape, shape_signature=None, data=None) for t in (data, o.output)
    )
    [table] = o.run_reference(
        Graph([source], [result], [replace(o.op, inputs=[source], outputs=[result])]), [domain]
    )
    return look_up(table, o.input(0), limits.min)


def _on_common_scale(o: Operation, position: int, headroom: int, unit: float) -> Node:
    tensor = o.tensor(position)
    raised = apply(f"({{0}} - {{1}}) * {1 << headroom}", o.input(position), q.zero_of(tensor), dtype=INT32)
    return q.rescale(raised, q.scale_of(tensor) / unit)


def _quantized_arithmetic(o: Operation) -> Node:
    a, b = o.tensor(0), o.tensor(1)
    q.require_bytes(a, b, o.output)
    if o.op.type == "MUL":
        product = apply("{0} * {1}", q.centred(o.input(0), q.zero_of(a)), q.centred(o.input(1), q.zero_of(b)))
        return q.rescale(
            product,
            float(np.float32(q.scale_of(a)) * np.float32(q.scale_of(b)) / np.float32(q.scale_of(o.output))),
        )
    unit = 2 * max(q.scale_of(a), q.scale_of(b))
    sides = (_on_common_scale(o, position, _ADD_HEADROOM, unit) for position in (0, 1))
    combined = apply("{0} + {1}" if o.op.type == "ADD" else "{0} - {1}", *sides)
    return q.rescale(combined, unit / ((1 << _ADD_HEADROOM) * q.scale_of(o.output)))
