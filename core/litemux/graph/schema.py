"""Names for the schema's codes, and an op's options table as a plain dict and back."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as tflite

from litemux.graph.ir import Graph


def _members(enum: type) -> dict[str, int]:
    return {name: code for name, code in vars(enum).items() if not name.startswith("_")}


OP_CODES = _members(tflite.BuiltinOperator)
OP_NAMES = {code: name for name, code in OP_CODES.items()}

# Types that numpy lacks are opaque records: only LiteRT computes with them.
_OPAQUE = {"RESOURCE": "i4", "VARIANT": "i4", "BFLOAT16": "u2", "FLOAT8_E4M3FN": "u1", "FLOAT8_E5M2": "u1"}
_SPECIAL = {"STRING": ("S", 0), "INT4": ("i1", 4), "UINT4": ("u1", 4), "INT2": ("i1", 2)}


def _element_type(name: str) -> tuple[np.dtype[Any], int]:
    if name in _SPECIAL:
        return np.dtype(_SPECIAL[name][0]), _SPECIAL[name][1]
    if name.lower() in np.sctypeDict and name not in _OPAQUE:
        return np.dtype(name.lower()), 0
    return np.dtype([(name.lower(), _OPAQUE.get(name, "u1"))]), 0


# The schema's code for each (dtype, bits if packed).
ELEMENT_TYPES = {code: _element_type(name) for name, code in _members(tflite.TensorType).items()}
TYPE_CODES = {element: code for code, element in ELEMENT_TYPES.items()}

# Each table's union (the suffix of its field in an operator), code and name, by a loose spelling.
_TABLES = {
    name.lower().removesuffix("options"): (union, code, name)
    for union, enum in (("", tflite.BuiltinOptions), ("2", tflite.BuiltinOptions2))
    for name, code in _members(enum).items()
}
# Ops whose table is not named after them.
_SHARED_TABLES = {
    "pool2d": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "reducer": "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL",
    "l2norm": "L2_NORMALIZATION",
    "sequencernn": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "conv3d": "CONV_3D_TRANSPOSE",
    "random": "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM MULTINOMIAL",
}
_TABLE_OF = {op: table for table, ops in _SHARED_TABLES.items() for op in ops.split()}

# The generated classes do not say which fields are enums.
_ENUMS = {
    key: _members(enum)
    for enum, keys in {
        tflite.Padding: "padding",
        tflite.ActivationFunctionType: "fused_activation_function",
        tflite.FullyConnectedOptionsWeightsFormat: "weights_format",
        tflite.MirrorPadMode: "mode",
        tflite.LSTMKernelType: "kernel_type",
        tflite.TensorType: "quantized_bias_type in_data_type out_data_type output_type out_type idx_out_type",
    }.items()
    for key in keys.split()
}
_ENUM_NAMES = {key: {code: name for name, code in members.items()} for key, members in _ENUMS.items()}
_SUBGRAPH_KEY = re.compile(r"subgraph(_index|_indices)?$|called_computations")


class _Absent(tuple[()]):
    """Reads as an empty vector. Some kernels tell the two apart, so the writer must."""


_ABSENT = _Absent()


@cache
def options_table(op_type: str) -> tuple[str, int, Any] | None:
    """The union, code and object class of the table that holds this op's options."""
    found = _TABLES.get(_TABLE_OF.get(op_type, op_type.replace("_", "").lower()))
    return found and (found[0], found[1], getattr(tflite, found[2] + "T"))


@cache
def _keys(table_class: type) -> dict[str, str]:
    return {re.sub("([A-Z])", r"_\1", field).lower(): field for field in vars(table_class())}


def decode_options(table: Any, subgraph: Callable[[int], Any]) -> dict[str, Any]:
    options = {}
    for key, field in _keys(table.__class__).items():
        value = getattr(table, field)
        if isinstance(value, np.ndarray):
            value = tuple(value.tolist())
        if value is None:
            value = _ABSENT
        elif _SUBGRAPH_KEY.search(key):
            value = tuple(map(subgraph, value)) if isinstance(value, tuple) else subgraph(value)
        elif key in _ENUMS and isinstance(value, int):
            if value not in _ENUM_NAMES[key]:
                raise ValueError(f"{value} is no known {key}")
            value = _ENUM_NAMES[key][value]
        options[key] = value
    return options


def encode_options(table_class: Any, options: Mapping[str, Any], numbers: Mapping[Graph, int]) -> Any:
    table = table_class()
    keys = _keys(table_class)
    for key, value in options.items():
        if value is _ABSENT:
            value = None
        elif isinstance(value, tuple | list):
            value = [numbers[item] if isinstance(item, Graph) else item for item in value]
        elif isinstance(value, Graph):
            value = numbers[value]
        elif key in _ENUMS:
            value = _ENUMS[key][value]
        setattr(table, keys[key], value)
    return table


def default_options(op_type: str) -> dict[str, Any]:
    table = options_table(op_type)
    return decode_options(table[2](), int) if table else {}
