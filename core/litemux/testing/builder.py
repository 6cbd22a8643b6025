"""Build small models in a few lines."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from litemux.custom_ops import resolve_custom_ops
from litemux.graph import custom_options, schema
from litemux.graph.inference import infer
from litemux.graph.ir import ELEMENTWISE_OPS, Array, Graph, Op, Quantization, Signature, Tensor, constant
from litemux.graph.writer import write

_QUANTIZED = ("int8", "uint8", "int16")
# Ops that give their result a scale of its own. Others keep their input's.
_RESCALING = {*ELEMENTWISE_OPS, "MEAN", "SUM", "REDUCE_PROD", "BATCH_MATMUL", "TRANSPOSE_CONV"}
_RESCALING |= {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"}
_RESCALING -= {"MAXIMUM", "MINIMUM", "SELECT_V2"}
# The output ranges that LiteRT's quantized kernels insist on.
_FIXED_RANGES = {
    **dict.fromkeys(("LOGISTIC", "SOFTMAX"), (0, 255 / 256)),
    **dict.fromkeys(("TANH", "L2_NORMALIZATION"), (-1, 127 / 128)),
    "LOG_SOFTMAX": (-255 / 16, 0),
}
_DATA_POSITION = {"SPLIT": 1, "FILL": 1, "SELECT": 1, "SELECT_V2": 1, "ONE_HOT": 2, "TRANSPOSE_CONV": 2}
_RESULT_TYPES = {
    **dict.fromkeys(("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"), "bool"),
    **dict.fromkeys(("DEQUANTIZE", "COMPLEX_ABS"), "float32"),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN", "SHAPE"), "int32"),
    "RFFT2D": "complex64",
}
_FIRST_VERSION = {"BROADCAST_TO": 2}


def quantization_for(dtype: DTypeLike, low: float, high: float) -> Quantization | None:
    """Parameters that span the real values from `low` to `high`; None for a type that is not quantized."""
    if np.dtype(dtype).name not in _QUANTIZED:
        return None
    info = np.iinfo(np.dtype(dtype).name)
    low, high = min(low, 0), max(high, 0)
    if info.bits == 16:  # always symmetric
        return Quantization(np.array([max(-low, high) / info.max], np.float32), np.zeros(1, np.int64))
    scale = (high - low) / 255
    return Quantization(np.array([scale], np.float32), np.array([round(info.min - low / scale)]))


class Builder:
    """Adds ops one by one, works out their shapes, and keeps a random sample of each input."""

    def __init__(self, seed: int = 0) -> None:
        self.rng = np.random.default_rng(seed)
        self.ops: list[Op] = []
        self.samples: dict[Tensor, Array] = {}

    def random(
        self,
        shape: Sequence[int],
        dtype: DTypeLike = "float32",
        low: float = -2,
        high: float = 3,
        step: float = 0,
    ) -> Tensor:
        """A constant with real values from `low` to `high`, multiples of `step` if given.

        Integers of 8 or 16 bits are quantized.
        """
        dtype = np.dtype(dtype)
        real: Any = self.rng.uniform(low, high, shape)
        if step:
            real = np.round(real / step) * step
        if quantization := quantization_for(dtype, low, high):
            stored = np.round(real / quantization.scale[0]) + quantization.zero_point[0]
            real = np.clip(stored, np.iinfo(dtype.name).min, np.iinfo(dtype.name).max)
        elif dtype.kind == "b":
            real = real > (low + high) / 2
        elif dtype.kind == "c":
            real = real + 1j * self.rng.uniform(low, high, shape)
        elif dtype.kind in "iu":
            real = np.round(real)
        return constant("constant", np.asarray(real, dtype), quantization)

    def input(
        self, shape: Sequence[int], dtype: DTypeLike = "float32", name: str = "", **values: float
    ) -> Tensor:
        """An input whose sample is drawn as by `random`."""
        sample = self.random(shape, dtype, **values)
        tensor = replace(sample, name=name or f"input_{len(self.samples)}", data=None)
        self.samples[tensor] = np.asarray(sample.data)
        return tensor

    def op(self, op_type: str, /, *inputs: Any, **settings: Any) -> Tensor:
        """Add an op and return its output. See `multi_op`."""
        return self.multi_op(op_type, 1, *inputs, **settings)[0]

    def multi_op(
        self,
        op_type: str,
        count: int,
        /,
        *inputs: Any,
        dtype: DTypeLike | None = None,
        shape: Sequence[int] | None = None,
        span: tuple[float, float] | None = None,
        **options: Any,
    ) -> list[Tensor]:
        """Add an op with `count` outputs. A name that the schema lacks makes a custom op.

        Inputs are tensors, None, or values for constants (Python's numbers become int32 or float32).
        `dtype`, `shape` and the quantized `span` of the outputs are worked out unless given.
        """
        tensors = [_as_tensor(value) for value in inputs]
        data = tensors[_DATA_POSITION.get(op_type, 0)] if tensors else None
        dtype = np.dtype(dtype or _RESULT_TYPES.get(op_type) or (data.dtype if data else "float32"))
        if span is None and op_type in _RESCALING:
            span = (self.rng.uniform(-4, -2), self.rng.uniform(3, 6))
        if span := _FIXED_RANGES.get(op_type, span):
            quantization = quantization_for(dtype, *span) if op_type != "CAST" else None
        else:
            quantization = data.quantization if data and data.dtype == dtype else None
        names = (f"{op_type.lower()}_{len(self.ops)}_{index}" for index in range(count))
        op = Op(op_type, tensors, [Tensor(name, tuple(shape or ()), dtype, quantization) for name in names])
        custom_ops = resolve_custom_ops()
        if op_type in schema.OP_CODES:
            op.options = schema.default_options(op_type) | options
            op.options |= dict.fromkeys(op.options.keys() & {"output_type", "out_type"}, dtype.name.upper())
            op.version = _FIRST_VERSION.get(op_type, 1)
        else:
            op.is_custom, op.custom_options = True, custom_options.encode(op_type, options)
            op.options = custom_options.decode(op_type, op.custom_options)
            op.version = max(custom_ops[op_type].versions or [1]) if op_type in custom_ops else 1
        if shape is None and op.is_custom and op_type not in custom_ops and data:
            for tensor in op.outputs:
                tensor.shape = data.shape
        elif shape is None:
            infer([op], custom_ops)
        op.sources = (len(self.ops),)
        self.ops.append(op)
        return op.outputs

    def conv(
        self,
        x: Tensor,
        channels: int,
        kernel: int | tuple[int, int] = 1,
        stride: int = 1,
        *,
        groups: int = 1,
        **settings: Any,
    ) -> Tensor:
        """CONV_2D with random weights. See `layer`."""
        shape = (channels, *np.broadcast_to(kernel, 2).tolist(), x.shape[-1] // groups)
        return self.layer("CONV_2D", x, shape, **{"stride_h": stride, "stride_w": stride, **settings})

    def depthwise(
        self,
        x: Tensor,
        kernel: int | tuple[int, int] = 3,
        stride: int = 1,
        depth_multiplier: int = 1,
        **settings: Any,
    ) -> Tensor:
        shape = (1, *np.broadcast_to(kernel, 2).tolist(), x.shape[-1] * depth_multiplier)
        settings = {"stride_h": stride, "stride_w": stride, "depth_multiplier": depth_multiplier, **settings}
        return self.layer("DEPTHWISE_CONV_2D", x, shape, **settings)

    def dense(self, x: Tensor, units: int, **settings: Any) -> Tensor:
        return self.layer("FULLY_CONNECTED", x, (units, x.shape[-1]), **settings)

    def pool(self, op_type: str, x: Tensor, window: int = 2, stride: int = 2, **options: Any) -> Tensor:
        square = {"filter_height": window, "filter_width": window, "stride_h": stride, "stride_w": stride}
        return self.op(op_type, x, **(square | options))

    def layer(
        self,
        op_type: str,
        x: Tensor,
        weights_shape: Sequence[int],
        *,
        weights: str | None = None,
        per_channel: bool = True,
        block_size: int = 0,
        bias: bool = True,
        gain: float = 1,
        activation: str = "NONE",
        output_size: Sequence[int] = (),
        **options: Any,
    ) -> Tensor:
        """A convolution or dense layer whose random weights multiply the spread of `x` by about `gain`.

        `weights` is their stored type: that of `x` by default, or "float16", "int8" or "int4".
        `output_size` is the height and width of a TRANSPOSE_CONV's result.
        """
        axis = 3 if op_type == "DEPTHWISE_CONV_2D" else 0
        channels = weights_shape[axis]
        peak = gain * math.sqrt(3 * channels / math.prod(weights_shape))
        stored = weights or {"int16": "int8"}.get(x.dtype.name, x.dtype.name)
        if stored.startswith("int"):
            kernel = self._symmetric_weights(
                weights_shape, stored, peak, axis if per_channel else None, block_size
            )
        else:
            kernel = self.random(weights_shape, stored, -peak * 0.9 if stored == "uint8" else -peak, peak)
        offsets = self.random([channels], "float32", -0.5, 0.5)
        if stored == "float16":
            kernel = self.op("DEQUANTIZE", kernel, shape=kernel.shape)
        elif x.quantization and kernel.quantization:
            scale = x.quantization.scale * kernel.quantization.scale
            steps = np.round(np.asarray(offsets.data) / scale).astype(
                "int64" if x.dtype == "int16" else "int32"
            )
            offsets = constant("bias", steps, Quantization(scale, np.zeros(scale.size, np.int64)))
        inputs: list[Any] = [x, kernel, offsets if bias else None]
        if op_type == "TRANSPOSE_CONV":
            inputs = [[x.shape[0], *output_size, channels], kernel, x, offsets][: 3 + bias]
        return self.op(op_type, *inputs, **{"fused_activation_function": activation, **options})

    def _symmetric_weights(
        self, shape: Sequence[int], stored: str, peak: float, axis: int | None, block_size: int
    ) -> Tensor:
        top = 7 if stored == "int4" else 127
        scales = (*shape[:-1], shape[-1] // block_size) if block_size else 1 if axis is None else shape[axis]
        scale = self.rng.uniform(0.6, 1.4, scales) * peak / top
        scale = scale.astype(np.float16 if block_size else np.float32).astype(np.float32)
        quantization = Quantization(scale, np.zeros(scale.shape, np.int64), axis or 0, block_size)
        data = self.rng.integers(-top, top + 1, shape, np.int8)
        return replace(constant("weights", data, quantization), bits=4 if stored == "int4" else 0)

    def graph(self, *outputs: Tensor) -> Graph:
        return Graph(list(self.samples), list(outputs), list(self.ops))

    def tflite(self, *outputs: Tensor, signature: str | None = None) -> bytes:
        graph = self.graph(*outputs)
        inputs, results = ({tensor.name: tensor for tensor in ends} for ends in (graph.inputs, outputs))
        return write([graph], {signature: Signature(graph, inputs, results)} if signature else None)

    @property
    def inputs(self) -> list[Array]:
        """The samples, in the order of the model's inputs."""
        return list(self.samples.values())


def _as_tensor(value: Any) -> Tensor | None:
    if value is None or isinstance(value, Tensor):
        return value
    array = np.asarray(value)
    if not isinstance(value, np.ndarray | np.generic) and array.dtype.kind in "if":
        array = array.astype(np.float32 if array.dtype.kind == "f" and array.size else np.int32)
    return constant("constant", array)
