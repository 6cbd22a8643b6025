"""The tools that litemux is compared with, each called as its own users call it, in a process of its own."""

import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from harness import CPUS, PATIENCE

from litemux.plugin import Array
from litemux.timing import measure
from litemux.worker import Worker

Run = Callable[[Sequence[Array]], list[Array]]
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
    }
    request = openvino.Core().compile_model(str(path), "CPU", settings).create_infer_request()
    return lambda arrays: list(request.infer(list(arrays), share_inputs=True).values())


PEERS = {"XNNPACK": xnnpack, "LiteRT GPU": litert_gpu, "OpenVINO": openvino}


class Peer:
    def __init__(self, name: str, path: Path, feeds: Sequence[Sequence[Array]]) -> None:
        self._name, self._path, self._feeds = name, path, feeds

    def latency(self, seconds: float) -> float:
        """The median, at the peer's best thread count."""
        counts = [1] if self._name == "LiteRT GPU" else THREAD_COUNTS
        return min(measure(self._load(count), self._feeds, seconds / len(counts)).median for count in counts)

    def prepare(self) -> None:
        self._run = self._load(1)

    def rate(self, seconds: float) -> float:
        """Runs per second, on one thread."""
        start, runs = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds:
            self._run(self._feeds[runs % len(self._feeds)])
            runs += 1
        return runs / elapsed

    def _load(self, threads: int) -> Run:
        run = PEERS[self._name](self._path, threads)
        run(self._feeds[0])
        return run


def start(name: str, path: Path, feeds: Sequence[Sequence[Array]]) -> Worker:
    return Worker(Peer, name, path, feeds, name=name, timeout=PATIENCE)
