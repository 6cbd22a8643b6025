"""Seeded random graphs that try fusion, memory reuse, rewrites and partitioning."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from litemux.graph.ir import ACTIVATION_RANGES, Tensor
from litemux.testing.builder import Builder


def random_graph(seed: int, steps: int = 14, *, with_rare_ops: bool = False) -> tuple[Builder, list[Tensor]]:
    """Return a builder and the outputs for its graph: every loose end, and some intermediates.

    The graph branches and rejoins, has odd sizes, and mixes float and quantized tensors. `with_rare_ops`
    puts ops in the middle that accelerators tend to refuse.
    """
    grower = _Grower(seed)
    for step in range(steps):
        grower.grow(rare=with_rare_ops and step % 5 == 3)
    read = {tensor for op in grower.b.ops for tensor in op.operands}
    made = [tensor for op in grower.b.ops for tensor in op.outputs if tensor in grower.pool]
    return grower.b, [tensor for tensor in made if tensor not in read or grower.rng.random() < 0.15]


class _Grower:
    """Each move takes an image and returns another.

    Floats are never quantized again, as a harmless rounding error could then flip a whole step.
    """

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.b = Builder(seed)
        shape = (self.pick(1, 1, 2), self.rng.randint(5, 14), self.rng.randint(5, 14), self.channels())
        self.pool = [self.b.input(shape, self.pick("float32", "float32", "int8", "uint8"))]

    def pick(self, *choices: Any) -> Any:
        return self.rng.choice(choices)

    def channels(self) -> int:
        return int(self.pick(1, 3, 4, 7, 8, 16, 18))

    def activation(self) -> str:
        return str(self.pick("NONE", *ACTIVATION_RANGES))

    def grow(self, rare: bool) -> None:
        x = self.pool[-1] if self.rng.random() < 0.7 else self.pick(*self.pool)
        moves: list[Callable[[Tensor], Tensor]] = [self.conv, self.conv, self.separable, self.join, self.join]
        moves += [self.pooled, self.padded_conv, self.with_constant, self.gate, self.cut, self.channels_first]
        moves += [self.as_float] if x.quantization else [self.unary, self.unary, self.upsampled]
        y = (self.rare if rare else self.pick(*moves))(x)
        self.pool.append(y)

    def conv(self, x: Tensor) -> Tensor:
        kernel, stride = self.pick(1, 1, 3, (1, 2)), self.pick(1, 1, 2)
        return self.b.conv(
            x, self.pick(x.shape[3], self.channels()), kernel, stride, activation=self.activation()
        )

    def separable(self, x: Tensor) -> Tensor:
        self.pool.append(
            self.b.depthwise(x, self.pick(3, 5), self.pick(1, 1, 2), activation=self.activation())
        )
        return self.b.conv(self.pool[-1], self.pick(x.shape[3], self.channels()))

    def padded_conv(self, x: Tensor) -> Tensor:
        amounts = [self.pick([1, 1], [1, 1], [0, 2], [2, 1]) for _ in range(2)]
        self.pool.append(self.b.op("PAD", x, [[0, 0], *amounts, [0, 0]]))
        return self.b.conv(self.pool[-1], self.channels(), 3, self.pick(1, 2), padding="VALID")

    def join(self, x: Tensor) -> Tensor:
        """With another image of its size: concatenated, or added after padding its channels."""
        other = self.pick(*(t for t in self.pool if t.shape[:3] == x.shape[:3] and t.dtype == x.dtype))
        missing = x.shape[3] - other.shape[3]
        if missing < 0 or self.rng.random() < 0.2:
            if other.quantization is not x.quantization:
                other = self.b.op("QUANTIZE", other)
                other.quantization = x.quantization
            return self.b.op("CONCATENATION", x, other, axis=3)
        if missing:
            other = self.b.op("PAD", other, [[0, 0], [0, 0], [0, 0], [0, missing]])
        operands = self.rng.sample([x, other], 2)
        return self.b.op(
            self.pick("ADD", "ADD", "MUL"), *operands, fused_activation_function=self.activation()
        )

    def with_constant(self, x: Tensor) -> Tensor:
        operand = self.b.random(self.pick((), x.shape[3:], (x.shape[2], 1)), x.dtype, 0.5, 1.5)
        return self.b.op(self.pick("ADD", "SUB", "MUL"), *self.rng.sample([x, operand], 2))

    def gate(self, x: Tensor) -> Tensor:
        squeezed = self.b.conv(self.b.op("MEAN", x, [1, 2], keep_dims=True), x.shape[3])
        return self.b.op("MUL", x, squeezed if x.quantization else self.b.op("LOGISTIC", squeezed))

    def pooled(self, x: Tensor) -> Tensor:
        return self.b.pool(self.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), x, self.pick(2, 3), self.pick(1, 2))

    def upsampled(self, x: Tensor) -> Tensor:
        size = self.pick(*self.pool).shape[1:3]
        return self.b.op("RESIZE_BILINEAR", x, size, half_pixel_centers=self.pick(True, False))

    def unary(self, x: Tensor) -> Tensor:
        return self.b.op(self.pick("RELU", "RELU6", "TANH", "LOGISTIC", "HARD_SWISH", "ABS"), x)

    def cut(self, x: Tensor) -> Tensor:
        if x.shape[3] % 2 == 0 and self.rng.random() < 0.5:
            first, second = self.b.multi_op("SPLIT", 2, 3, x, num_splits=2)
            self.pool.append(first)
            return second
        begin = [0, *(self.rng.randint(0, size // 3) for size in x.shape[1:])]
        return self.b.op(
            "STRIDED_SLICE", x, begin, x.shape, [1, self.pick(1, 2), 1, 1], end_mask=self.pick(0, 6)
        )

    def channels_first(self, x: Tensor) -> Tensor:
        """Some work between a pair of transposes, as converters leave it."""
        order = self.pick([0, 3, 1, 2], [0, 3, 1, 2], [0, 2, 1, 3])
        self.pool.append(self.b.op("TRANSPOSE", x, order))
        for _ in range(self.rng.randint(0, 2)):
            self.pool.append(self.pick(self.with_constant, self.join, self.cut)(self.pool[-1]))
        return self.b.op("TRANSPOSE", self.pool[-1], np.argsort(order).tolist())

    def as_float(self, x: Tensor) -> Tensor:
        return self.b.op("DEQUANTIZE", x) if x.quantization else x

    def rare(self, x: Tensor) -> Tensor:
        lengths = [x.shape[1]] * x.shape[0]
        return self.b.op("REVERSE_SEQUENCE", self.as_float(x), lengths, seq_dim=1, batch_dim=0)
