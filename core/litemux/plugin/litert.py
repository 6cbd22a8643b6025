"""The adapter that every backend built on LiteRT's interpreter shares."""

import importlib
import os
import re
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import IO, Any, ClassVar

import numpy as np
from pydantic import Field

from litemux.errors import CompileError, DeviceError, InputError, Unavailable
from litemux.graph.ir import Array, Shape
from litemux.plugin.backend import Backend, Device
from litemux.plugin.cpus import cpu_count, cpu_model
from litemux.plugin.options import Options

# The custom ops that LiteRT's own kernels include.
KERNEL_CUSTOM_OPS = frozenset({"TFLite_Detection_PostProcess", "AudioSpectrogram", "Mfcc", "NumericVerify"})

_RUNTIMES = {
    "litert": ("ai_edge_litert", "pip install ai-edge-litert"),
    "tflite_runtime": ("tflite_runtime", 'pip install "litemux[tflite-runtime]"'),
}
_RESOLVERS = {
    "xnnpack": "BUILTIN",
    "builtin": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "reference": "BUILTIN_REF",
}
_FLOPS_PER_THREAD = 10_000_000
_MOST_THREADS_UNMEASURED = 8
_redirecting = threading.Lock()
_greeted: set[str] = set()


def import_runtime(runtime: str = "litert") -> Any:
    """Return the `interpreter` module of "litert" or "tflite_runtime"."""
    package, fix = _RUNTIMES[runtime]
    try:
        return importlib.import_module(f"{package}.interpreter")
    except ImportError as error:
        raise Unavailable(f"{package} cannot be imported: {error}", fix) from error


class LiteRTRunner:
    """An interpreter. `kernels` ("xnnpack", "builtin" or "reference") run what `delegates` leave."""

    def __init__(
        self,
        model: bytes,
        *,
        kernels: str = "xnnpack",
        num_threads: int = 1,
        delegates: Sequence[Any] = (),
        runtime: str = "litert",
    ) -> None:
        self._runtime = runtime
        self._kernels = kernels
        self._arguments = {
            "model_content": model,
            "num_threads": num_threads,
            "experimental_delegates": list(delegates),
        }
        self.reset()
        inputs, outputs = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        self._inputs = [detail["index"] for detail in inputs]
        self._outputs = [detail["index"] for detail in outputs]

    def reset(self) -> None:
        """Start a new interpreter, since `reset_all_variables` leaves resource variables as they are."""
        module = import_runtime(self._runtime)
        resolver = module.OpResolverType[_RESOLVERS[self._kernels]]
        try:
            interpreter = module.Interpreter(experimental_op_resolver_type=resolver, **self._arguments)
            # XNNPACK joins in `allocate_tensors`: counting nodes before tells it from the given delegates.
            self._given_nodes = interpreter._interpreter.NumNodes()
            with _without_greeting(self._runtime, self._kernels):
                interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise CompileError(f"LiteRT cannot load the model: {_one_line(error)}") from error
        self._interpreter = interpreter
        self._shapes: Sequence[Shape | None] = [
            tuple(detail["shape"].tolist()) for detail in interpreter.get_input_details()
        ]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        interpreter = self._interpreter
        try:
            for position, array in enumerate(inputs):
                if array.shape != self._shapes[position]:
                    self._resize([array.shape for array in inputs])
            for position, array in enumerate(inputs):
                interpreter.set_tensor(self._inputs[position], array)
            interpreter.invoke()
        except (RuntimeError, ValueError) as error:
            raise self._blame(error, inputs) from error
        try:
            # For a tensor of rank 0, LiteRT returns a numpy scalar.
            return list(map(np.asarray, map(interpreter.get_tensor, self._outputs)))
        except ValueError:  # LiteRT refuses to read an empty tensor
            return [
                np.empty(d["shape"], d["dtype"]) if 0 in d["shape"] else interpreter.get_tensor(d["index"])
                for d in interpreter.get_output_details()
            ]

    def run_signature(self, name: str, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        try:
            outputs: Mapping[str, Array] = self._interpreter.get_signature_runner(name)(**inputs)
        except (RuntimeError, ValueError) as error:
            raise self._blame(error, inputs.values()) from error
        return outputs

    def close(self) -> None:
        self._interpreter = None
        self._arguments = {}

    @cached_property
    def left_on_cpu(self) -> dict[int, str]:
        """The ops that the given delegates left, or XNNPACK where none is given."""
        delegated = bool(self._arguments["experimental_delegates"])
        if not delegated and self._kernels != "xnnpack":
            return {}
        # The list holds the file's nodes, then the delegates'. What feeds the outputs is what runs.
        native = self._interpreter._interpreter
        nodes = range(self._given_nodes if delegated else native.NumNodes())
        producer = {tensor: node for node in nodes for tensor in native.NodeOutputs(node).tolist()}
        waiting = [producer[tensor] for tensor in self._outputs if tensor in producer]
        waiting += (node for node in nodes if not len(native.NodeOutputs(node)))
        running = set() if nodes and native.NodeName(nodes[-1]) == "DELEGATE" else set(nodes)
        while waiting:
            if (node := waiting.pop()) not in running:
                running.add(node)
                waiting += (producer[t] for t in native.NodeInputs(node).tolist() if t in producer)
        reason = f"{'the delegate' if delegated else 'XNNPACK'} did not take it"
        return {node: reason for node in sorted(running) if native.NodeName(node) != "DELEGATE"}

    def _resize(self, shapes: list[tuple[int, ...]]) -> None:
        self._shapes = [None] * len(shapes)  # unknown, should this fail
        for index, shape in zip(self._inputs, shapes, strict=True):
            self._interpreter.resize_tensor_input(index, shape)
        self._interpreter.allocate_tensors()
        self._shapes = shapes

    def _blame(self, error: Exception, inputs: Iterable[Array]) -> Exception:
        """LiteRT's own kernels fail only for their inputs. A delegate may fail for reasons of its own."""
        native = self._interpreter._interpreter
        nodes = [int(node) for node in re.findall(r"Node number (\d+)", str(error))]
        cause = f"inputs of shapes {[list(array.shape) for array in inputs]}: {_one_line(error)}"
        if nodes and all(node < native.NumNodes() and native.NodeName(node) != "DELEGATE" for node in nodes):
            return InputError(f"the model cannot run on these {cause}")
        return DeviceError(f"LiteRT failed on {cause}")


class ThreadOptions(Options):
    num_threads: int | None = Field(
        default=None,
        ge=1,
        le=1024,
        description="Threads for one call. Unset: chosen from the CPUs and the model.",
    )


class CpuBackend(Backend):
    """Base of the backends that run LiteRT's interpreter on the CPU."""

    Options: ClassVar[type[Options]] = ThreadOptions
    auto = True
    tolerance = 2e-4  # the reference LOGISTIC lies 1.2e-4 from the true one below -9
    tolerance_steps = 1

    def probe(self, options: ThreadOptions) -> list[Device]:
        import_runtime()
        return [Device(cpu_model(), "cpu")]

    def fingerprint(self) -> str:
        return str(getattr(importlib.import_module("ai_edge_litert"), "__version__", ""))

    def pool(self, options: ThreadOptions, flops: int) -> tuple[ThreadOptions, list[ThreadOptions]]:
        """Overlapping calls get a core each, which beats threads that wait for one another."""
        alone = options.model_copy(update={"num_threads": options.num_threads or _likely_threads(flops)})
        return alone, [options.model_copy(update={"num_threads": 1})] * cpu_count()

    def variants(self, options: ThreadOptions, flops: int) -> list[dict[str, int]]:
        if options.num_threads:
            return [{}]
        most = min(cpu_count(), max(1, 20 * flops // _FLOPS_PER_THREAD))
        counts = [most, *(1 << power for power in reversed(range(most.bit_length())))]
        return [{"num_threads": count} for count in dict.fromkeys([_likely_threads(flops), *counts])]


def _likely_threads(flops: int) -> int:
    return max(1, min(cpu_count(), _MOST_THREADS_UNMEASURED, flops // _FLOPS_PER_THREAD))


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


@contextmanager
def _without_greeting(runtime: str, kernels: str) -> Iterator[None]:
    """Hold back the line that XNNPACK prints once per process, for which LiteRT has no switch."""
    if kernels != "xnnpack" or runtime in _greeted or not _redirecting.acquire(blocking=False):
        yield
        return
    with ExitStack() as undo:
        undo.callback(_redirecting.release)
        with suppress(OSError):
            printed = undo.enter_context(tempfile.TemporaryFile(buffering=0))
            stderr = os.dup(2)
            undo.callback(_restore_stderr, stderr, printed, runtime)
            os.dup2(printed.fileno(), 2)
        yield


def _restore_stderr(stderr: int, printed: IO[bytes], runtime: str) -> None:
    """Pass on whatever other threads wrote meanwhile."""
    os.dup2(stderr, 2)
    os.close(stderr)
    printed.seek(0)
    others, greetings = re.subn(rb"INFO: Created TensorFlow Lite XNNPACK.*\n", b"", printed.read())
    if greetings:
        _greeted.add(runtime)
    with suppress(OSError):
        os.write(2, others)
