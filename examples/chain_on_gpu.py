"""Chain two models on the GPU: one shrinks a camera frame, the other reads the digit in it.

    python examples/chain_on_gpu.py

What passes between them never leaves the device. Only the last call waits for it.
"""

import numpy as np
import pyopencl as cl
import pyopencl.array

import litemux
from litemux import demo
from litemux.testing import Builder

ZOOM = 8


def shrinking_model(side):
    """Take a large colour frame, from 0 to 255, to the small grey picture that the classifier wants."""
    builder = Builder()
    frame = builder.input((1, side * ZOOM, side * ZOOM, 3))
    small = builder.pool("AVERAGE_POOL_2D", frame, ZOOM, ZOOM)
    return builder.tflite(builder.op("MUL", builder.op("MEAN", small, [3], keep_dims=True), 1 / 255))


def main():
    devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    device = max(devices, key=lambda device: device.type & cl.device_type.GPU)
    queue = cl.CommandQueue(cl.Context([device]))
    on_queue = {"name": "gpu_cl", "queue": queue, "usage": "fast_single_answer"}

    frame = np.kron(demo.picture() * 255, np.ones((1, ZOOM, ZOOM, 3), np.float32))
    with (
        litemux.load(demo.MODEL, on_queue, strict=True) as classify,
        litemux.load(shrinking_model(classify.inputs[0].shape[1]), on_queue, strict=True) as shrink,
    ):
        between = cl.array.empty(queue, shrink.outputs[0].shape, np.float32)
        shrink.run(frame, out=[between])
        scores = classify.run(between)[0]
    print(f"digit {scores.argmax()} with score {scores.max():.3f} on {device.name}")


if __name__ == "__main__":
    main()
