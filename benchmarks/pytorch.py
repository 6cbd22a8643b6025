"""gpu_cl beside a CUDA graph of PyTorch, with the data on the device, in milliseconds. Needs torchvision."""

import itertools
from collections.abc import Callable

import harness
import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

import litemux
from litemux.graph.oracle import distance
from litemux.testing import networks
from litemux.timing import measure
from litemux_gpu_cl import OpenCLOptions
from litemux_gpu_cl.runtime.devices import open_session

BATCHES = (1, 64)
# gpu_cl's precision, PyTorch's type, and how far the logits may lie from XNNPACK's.
PRECISIONS = {"fp32": ("float32", 5e-4), "half": ("float16", 1e-2)}


def pytorch(network: str, batch: int, dtype: str) -> Callable[[object], None]:
    import torch
    import torchvision
    from torch.fx.experimental.optimization import fuse

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    place = {"device": "cuda", "dtype": getattr(torch, dtype), "memory_format": torch.channels_last}
    model = fuse(getattr(torchvision.models, network)().eval()).to(**place)
    images = torch.rand(batch, 3, 224, 224).to(**place)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        for _ in range(3):
            model(images)
        with torch.cuda.graph(graph):
            model(images)

    def run(_: object, keep: object = (model, images)) -> None:
        graph.replay()
        torch.cuda.synchronize()

    return run


def ours(data: bytes, batch: int, backend: dict[str, object], bound: float, seconds: float) -> float:
    queue: cl.CommandQueue = open_session(OpenCLOptions()).queue()
    images = np.random.default_rng(0).random((batch, 224, 224, 3), np.float32)
    on_device, logits = cl_array.to_device(queue, images), cl_array.empty(queue, (batch, 1000), np.float32)
    with (
        litemux.load(data, backend | {"queue": queue}, strict=True) as model,
        litemux.load(data, "xnnpack") as peer,
    ):
        call = model.run_batch if batch > 1 else model.run

        def run(_: object) -> None:
            call(on_device, out=[logits])
            queue.finish()

        run(None)
        if (gap := distance(logits.get()[-1:], peer.run(images[-1:])[0])) > bound:
            raise SystemExit(f"the logits are off by {gap:.2g}")
        return measure(run, [None], seconds).median


def main() -> None:
    arguments = harness.parser(__doc__, ("mobilenet_v2", "resnet50")).parse_args()
    data = {name: getattr(networks, name)() for name in arguments.models}
    cases = list(itertools.product(data, PRECISIONS, BATCHES))
    backends = {name: harness.gpu(arguments.usage, precision=name) for name in PRECISIONS}
    builds = [(data[name], backend, max(BATCHES)) for name in data for backend in backends.values()]
    harness.in_processes(harness.build, builds, arguments.jobs)
    harness.print_header("Network", "Precision", "Batch", "PyTorch", "litemux", "Ratio")
    for name, precision, batch in cases:
        dtype, bound = PRECISIONS[precision]
        mine = ours(data[name], batch, backends[precision], bound, arguments.seconds)
        theirs = measure(pytorch(name, batch, dtype), [None], arguments.seconds).median
        harness.print_row(name, precision, batch, 1e3 * theirs, 1e3 * mine, theirs / mine)


if __name__ == "__main__":
    main()
