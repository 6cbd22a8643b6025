"""Every way of calling a model, on small and large models that nothing was tuned for, beside stock LiteRT."""

import asyncio
import itertools
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import harness
import numpy as np
from ai_edge_litert import interpreter as stock
from interpreter import inference

import litemux
from litemux.graph.ir import Tensor
from litemux.interpreter import Interpreter
from litemux.testing import Builder
from litemux.timing import measure

CUSTOM_OPS = {"Softsign": lambda inputs, _: inputs[0] / (1 + np.abs(inputs[0]))}
LENGTHS = (32, 77, 128)


def deep(b: Builder, ops: int) -> Tensor:
    x = b.input((1, 8, 8, 8))
    for _ in range(ops // 4):
        x = b.op("TANH", b.op("ADD", x, b.conv(b.depthwise(x), 8)))
    return x


def heavy(b: Builder, megabytes: int) -> Tensor:
    x = b.input((1, 1000))
    for _ in range(megabytes // 4):
        x = b.dense(x, 1000, activation="RELU", gain=1.4)
    return x


def full_hd(b: Builder) -> Tensor:
    x = b.conv(b.input((1, 1080, 1920, 3)), 16, 3, 2, activation="RELU")
    return b.conv(b.depthwise(b.conv(x, 32, 3, 2, activation="RELU")), 4)


def encoder(b: Builder, width: int = 256, heads: int = 4) -> Tensor:
    def normalize(x: Tensor) -> Tensor:
        centred = b.op("SUB", x, b.op("MEAN", x, [1], keep_dims=True))
        variance = b.op("MEAN", b.op("SQUARE", centred), [1], keep_dims=True)
        return b.op("MUL", centred, b.op("RSQRT", b.op("ADD", variance, 1e-5)))

    x = b.input((LENGTHS[0], width))
    x.shape_signature = (-1, width)
    for _ in range(4):
        parts = (b.op("RESHAPE", b.dense(x, width), [-1, heads, width // heads]) for _ in range(3))
        q, k, v = (b.op("TRANSPOSE", part, [1, 0, 2]) for part in parts)
        weights = b.op("SOFTMAX", b.op("BATCH_MATMUL", q, k, adj_y=True), beta=0.125)
        mixed = b.op("RESHAPE", b.op("TRANSPOSE", b.op("BATCH_MATMUL", weights, v), [1, 0, 2]), [-1, width])
        x = normalize(b.op("ADD", x, b.dense(mixed, width)))
        x = normalize(b.op("ADD", x, b.dense(b.op("GELU", b.dense(x, 4 * width)), width)))
    return x


def interrupted(b: Builder, middle: Callable[[Tensor], Tensor]) -> Tensor:
    return b.conv(middle(b.conv(b.input((1, 64, 64, 32)), 32, 3)), 32, 3)


def largest(b: Builder, x: Tensor) -> Tensor:
    values, indices = b.multi_op("TOPK_V2", 2, x, 16)
    indices.dtype = np.dtype(np.int32)
    return values


MODELS: dict[str, Callable[[Builder], Tensor]] = {
    "one op": lambda b: b.op("ABS", b.input((1, 16))),
    "500 ops": lambda b: deep(b, 500),
    "5,000 ops": lambda b: deep(b, 5000),
    "40 MB": lambda b: heavy(b, 40),
    "400 MB": lambda b: heavy(b, 400),
    "1080p": full_hd,
    "encoder, 3 lengths": encoder,
    "CPU op in the middle": lambda b: interrupted(b, lambda x: largest(b, x)),
    "numpy op in the middle": lambda b: interrupted(b, lambda x: b.op("Softsign", x, shape=x.shape)),
}


def time_stock(path: Path, feeds: list[list[np.ndarray]], seconds: float) -> tuple[float | None, ...]:
    start = time.perf_counter()
    try:
        infer = resizing(stock.Interpreter(str(path)), feeds)
    except RuntimeError:
        return None, None
    return time.perf_counter() - start, 1e3 * measure(infer, feeds, seconds).median


def resizing(interpreter: Interpreter, feeds: list[list[np.ndarray]]) -> Callable[..., object]:
    infer, index = inference(interpreter), interpreter.get_input_details()[0]["index"]

    def resize_and_infer(feed: list[np.ndarray]) -> object:
        interpreter.resize_tensor_input(index, feed[0].shape)
        interpreter.allocate_tensors()
        return infer(feed)

    return infer if feeds[0][0].shape == feeds[1][0].shape else resize_and_infer


def timed_load(path: Path, backend: object) -> tuple[float, litemux.Model, list[list[np.ndarray]]]:
    """Return the seconds beyond starting the backend's driver, the model, and inputs for it."""
    os.environ["LITEMUX_CACHE_DIR"] = str(path.with_suffix(".cache"))
    harness.start_driver(backend)
    start = time.perf_counter()
    model = litemux.load(path, backend, custom_ops=CUSTOM_OPS)
    seconds, feeds = time.perf_counter() - start, harness.feeds(model, len(LENGTHS))
    if -1 in (spec := model.inputs[0]).shape_signature:
        feeds = [[np.resize(x, (n, *spec.shape[1:]))] for [x], n in zip(feeds, LENGTHS, strict=True)]
    return seconds, model, feeds


def first_use(path: Path, backend: object) -> tuple[float, int]:
    """Return the cold load's seconds and peak megabytes, and leave every plan in the cache."""
    seconds, model, feeds = timed_load(path, backend)
    megabytes = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) >> 10
    for feed in feeds:
        model.run(*feed)
    model.run_batch(feeds[1] * 4)
    return seconds, megabytes


def time_model(path: Path, backend: object, seconds: float) -> tuple[float | None, ...]:
    warm_load, model, feeds = timed_load(path, backend)
    count = int(np.clip((64 << 20) // feeds[1][0].nbytes, 8, 64))
    items = [feeds[1][0]] * count

    async def gathered() -> None:
        await asyncio.gather(*map(model.run_async, items))

    many = (
        lambda _: model.run_batch(items),
        lambda _: list(model.map(items)),
        lambda _: [future.result() for future in list(map(model.submit, items))],
        lambda _: asyncio.run(gathered()),
    )
    for feed in feeds:
        model.run(*feed)
    one = [measure(lambda feed: model.run(*feed), feeds, seconds).median, None]
    if "numpy" not in {op.backend for op in model.report.ops}:
        one[1] = measure(resizing(Interpreter(path, backend=backend), feeds), feeds, seconds).median
    each = [fastest(call) / count for call in many]
    return (
        warm_load,
        *(time and 1e3 * time for time in (*one, *each)),
        *time_stock(path, feeds, seconds),
    )


def fastest(call: Callable[[None], object]) -> float:
    stamps = [time.perf_counter(), *((call(None), time.perf_counter())[1] for _ in range(3))]
    return min(end - start for start, end in itertools.pairwise(stamps))


def main() -> None:
    parser = harness.parser(__doc__, list(MODELS))
    parser.add_argument("--backend", default="xnnpack")
    parser.set_defaults(usage="fast_single_answer", seconds=0.2, jobs=1)
    arguments = parser.parse_args()
    backend = harness.gpu(arguments.usage) if arguments.backend == "gpu_cl" else arguments.backend
    with tempfile.TemporaryDirectory() as scratch:
        calls = []
        for number, name in enumerate(arguments.models):
            builder, path = Builder(), Path(scratch, f"{number}.tflite")
            path.write_bytes(builder.tflite(MODELS[name](builder)))
            calls.append((path, backend))
        cold = harness.in_processes(first_use, calls, arguments.jobs)
        ways = ("`run`", "Drop-in", "`run_batch`", "`map`", "`submit`", "`run_async`")
        loads = ("Cold load, s", "Peak MB", "Warm load, s")
        harness.print_header("Model", *loads, *ways, "Stock load, s", "Stock run")
        for name, call, first in zip(arguments.models, calls, cold, strict=True):
            [later] = harness.in_processes(time_model, [(*call, arguments.seconds)], jobs=1)
            harness.print_row(name, *first, *later)


if __name__ == "__main__":
    main()
