"""Well-known networks with random weights, for benchmarks. Batch norm is taken as folded."""

from litemux.graph.ir import Tensor
from litemux.testing.builder import Builder

# Expansion, channels, blocks and first stride of each stage.
_MOBILENET_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]
# Width, blocks and first stride of each stage.
_RESNET_STAGES = [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]


def mobilenet_v2(batch: int = 1, size: int = 224, dtype: str = "float32") -> bytes:
    b = Builder()
    x = b.conv(b.input((batch, size, size, 3), dtype, "image"), 32, 3, 2, activation="RELU6")
    for expansion, channels, blocks, stride in _MOBILENET_STAGES:
        for block in range(blocks):
            y = x if expansion == 1 else b.conv(x, x.shape[-1] * expansion, activation="RELU6", gain=1.4)
            y = b.depthwise(y, 3, 1 if block else stride, activation="RELU6", gain=1.4)
            y = b.conv(y, channels, gain=0.7)
            x = b.op("ADD", x, y) if block else y
    return _classify(b, b.conv(x, 1280, activation="RELU6"))


def resnet50(batch: int = 1, size: int = 224, dtype: str = "float32") -> bytes:
    """Version 1.5, as in torchvision: a stage's stride is on its first 3x3 convolution."""
    b = Builder()
    x = b.conv(b.input((batch, size, size, 3), dtype, "image"), 64, 7, 2, activation="RELU")
    x = b.pool("MAX_POOL_2D", x, 3, 2)
    for width, blocks, stride in _RESNET_STAGES:
        for block in range(blocks):
            y = b.conv(x, width, activation="RELU", gain=1.4)
            y = b.conv(y, width, 3, 1 if block else stride, activation="RELU", gain=1.4)
            y = b.conv(y, 4 * width, gain=0.3)
            shortcut = x if block else b.conv(x, 4 * width, 1, stride)
            x = b.op("ADD", y, shortcut, fused_activation_function="RELU")
    return _classify(b, x)


def _classify(b: Builder, features: Tensor) -> bytes:
    logits = b.dense(b.op("MEAN", features, [1, 2]), 1000)
    logits.name = "logits"
    return b.tflite(logits)
