"""One op of any kind with made-up operands and options: the cases lack the rarer ops to mutate."""

import re

import numpy as np

from litemux.graph import schema
from litemux.graph.ir import Graph, Op, Quantization, Tensor, constant

OPS = sorted(schema.OP_CODES.keys() - {"CUSTOM"})
TYPES = ["float32"] * 6 + ["int32"] * 3 + ["int64", "int8", "uint8", "int16", "bool", "float16", "complex64"]
NUMBERS = [0, 0, 1, 1, 1, 2, 2, 3, -1, 9, 1 << 20]


def made_up_op(rng, kinds=OPS):
    """Return the op's name and the model. Operands resemble each other, so as to pass the first checks."""
    name, shape, dtype = rng.choice(kinds), any_shape(rng), rng.choice(TYPES)
    share_scaled = rng.choice([1, 1, 1, 0.7, 0])

    def tensor(is_first=False, may_be_constant=True):
        like = 0 if is_first else rng.random()
        if like < 0.35:
            own_shape, own_type = shape, dtype
        elif like < 0.7:
            own_shape = rng.choice([(), (1,), (len(shape),), shape[:1], (len(shape), 2), (*shape[-1:], 1)])
            own_type = rng.choice(["int32", "int32", "int64", dtype])
        else:
            own_shape, own_type = any_shape(rng), rng.choice([dtype, rng.choice(TYPES)])
        is_scaled = own_type in ("int8", "uint8", "int16") and rng.random() < share_scaled
        steps = any_steps(rng, own_shape) if is_scaled else None
        if may_be_constant and rng.random() < (0.1 if is_first else 0.6):
            values = [rng.choice(NUMBERS) for _ in range(np.prod(own_shape, dtype=int))]
            with np.errstate(over="ignore"):
                return constant("c", np.reshape(values, own_shape).astype(own_type), steps)
        bits = 4 if "8" in own_type and rng.random() < 0.2 else 0
        return Tensor("t", own_shape, np.dtype(own_type), quantization=steps, bits=bits)

    def option(key, default):
        if "subgraph" in key:
            a, b, c = (Tensor("s", (), np.dtype(dtype)) for _ in range(3))
            body = Graph([a, b], [c], [Op(rng.choice(["ADD", "STABLEHLO_ADD", "MAXIMUM"]), [a, b], [c])])
            return (body,) if isinstance(default, tuple) else body
        if isinstance(default, tuple) and not re.search("name|container|attributes|config", key):
            length = rng.choice([0, 1, len(shape), len(shape), 2 * len(shape)])
            return default if rng.random() < 0.1 else tuple(rng.choice(NUMBERS) for _ in range(length))
        if isinstance(default, bool):
            return rng.random() < 0.3
        return type(default)(rng.choice(NUMBERS[1:-1])) if isinstance(default, int | float) else default

    count = rng.choice([0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6])
    inputs = [tensor(n == 0 and rng.random() < 0.8) if rng.random() < 0.98 else None for n in range(count)]
    outputs = [tensor(rng.random() < 0.7, False) for _ in range(rng.choice([0, 1, 1, 1, 1, 1, 1, 2, 3]))]
    options = {key: option(key, default) for key, default in schema.default_options(name).items()}
    fed = [operand for operand in inputs if operand and operand.data is None]
    return name, Graph(fed, outputs, [Op(name, inputs, outputs, options)])


def any_steps(rng, shape):
    count = max(shape[0], 1) if shape and rng.random() < 0.1 else 1
    scale = rng.choice([0, 1e-30, 3, 1e30]) if rng.random() < 0.2 else 0.5
    return Quantization(np.full(count, scale, np.float32), np.zeros(count, np.int64), 0)


def any_shape(rng):
    return tuple(
        rng.choice([1, 2, 2, 3, 4, 0] if rng.random() < 0.1 else [1, 2, 3, 4])
        for _ in range(rng.choice([0, 1, 1, 2, 2, 3, 4, 4, 5]))
    )
