"""The tools that litemux is compared with, each called as its own users call it, in a process of its own."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from harness import CPUS, PATIENCE, calls_per_second

from litemux.plugin import Array, LitemuxError
from litemux.timing import measure
from litemux.worker import Worker

Run = Callable[[Sequence[Array]], list[Array]]
Feeds = Sequence[Sequence[Array]]
THREAD_COUNTS = sorted({min(count, CPUS) for count in (2, 4, 8, 16)})


def xnnpack(path: Path, threads: int) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    inputs = [detail["index"] for detail in interpreter.get_input_details()]
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def run(arrays: Sequence[Array]) -> list[Array]:
        for index, array in zip(inputs, arrays, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run


def litert_gpu(path: Path, _threads: int) -> Run:
    from ai_edge_litert import compiled_model as litert
    from ai_edge_litert.interpreter import Interpreter

    both = litert.HardwareAccelerator.GPU | litert.HardwareAccelerator.CPU
    options = litert.Options(both, gpu_options=litert.GpuOptions(enforce_f32=True))
    model = litert.CompiledModel.from_file(str(path), options=options)
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    results = [
        (int(detail["shape"].prod()), detail["dtype"])
        for detail in Interpreter(str(path)).get_output_details()
    ]

    def run(arrays: Sequence[Array]) -> list[Array]:
        for buffer, array in zip(inputs, arrays, strict=True):
            buffer.write(array)
        model.run_by_index(0, inputs, outputs)
        return [buffer.read(*result) for buffer, result in zip(outputs, results, strict=True)]

    return run


def openvino(path: Path, threads: int) -> Run:
    sys.modules["openvino.tools.ovc"] = None  # its import would send telemetry
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": threads > 1,  # processes of one thread would all be pinned to the same core
    }
    request = openvino.Core().compile_model(str(path), "CPU", settings).create_infer_request()
    return lambda arrays: list(request.infer(list(arrays), share_inputs=True).values())


PEERS = {"XNNPACK": xnnpack, "LiteRT GPU": litert_gpu, "OpenVINO": openvino}


class Peer:
    """One model, loaded once for each thread count."""

    def __init__(self, name: str, path: Path, feeds: Feeds, thread_counts: Sequence[int]) -> None:
        self._feeds = feeds
        self._runs = [PEERS[name](path, count) for count in ([1] if name == "LiteRT GPU" else thread_counts)]
        for run in self._runs:
            run(feeds[0])

    def latency(self, seconds: float) -> float:
        """The median, at the best thread count."""
        return min(measure(run, self._feeds, seconds / len(self._runs)).median for run in self._runs)

    def rate(self, seconds: float) -> float:
        return calls_per_second(self._runs[0], self._feeds, seconds)


def start(name: str, path: Path, feeds: Feeds, thread_counts: Sequence[int] = THREAD_COUNTS) -> Worker | None:
    """None if the peer is not installed, or cannot run this model."""
    try:
        return Worker(Peer, name, path, feeds, thread_counts, name=name, timeout=PATIENCE)
    except LitemuxError:
        return None
