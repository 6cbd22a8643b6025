"""What the GPU benchmarks share: the models, their inputs, building ahead, and printing."""

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import litemux
from litemux import demo
from litemux.graph import oracle
from litemux.graph.reader import read
from litemux.graph.shapes import resolve
from litemux.plugin import Array
from litemux.testing.data import mediapipe_models

LATENCY_SUITE = (
    "face_detection_short_range",
    "face_landmark",
    "hand_landmark_full",
    "palm_detection_full",
    "pose_landmark_full",
    "selfie_segmentation",
    "support_deeplabv3_f32_metadata",
    "yolox_nano_float16",
    "coral_mobilenet_v2_1_0_224_quant",
    "coral_movenet_single_pose_lightning_ptq",
)
# MediaPipe's other models. No estimate or default was fitted to these.
HELD_OUT = (
    "face_detection_full_range_sparse",
    "face_landmark_with_attention",
    "hand_landmark_lite",
    "hand_recrop",
    "iris_landmark",
    "palm_detection_lite",
    "pose_detection",
    "selfie_segmentation_landscape",
)
THROUGHPUT_SUITE = (
    "face_landmark",
    "hand_landmark_full",
    "coral_mobilenet_v2_1_0_224_quant",
    "yolox_nano_float16",
)
CPUS = len(os.sched_getaffinity(0))
PATIENCE = 600.0


def parser(description: str | None, models: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("models", nargs="*", default=models, help="names or paths (default: the suite)")
    parser.add_argument("--usage", default="sustained_speed", help="gpu_cl's usage (default: %(default)s)")
    parser.add_argument("--jobs", type=int, default=max(CPUS // 4, 1), help="models to build at a time")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each measurement")
    return parser


def model_path(name: str) -> Path:
    if name.endswith(".tflite"):
        return Path(name)
    public = Path(os.environ.get("LITEMUX_TEST_DATA", "."), "models", f"{name}.tflite")
    if (path := public if public.exists() else mediapipe_models() / public.name).exists():
        return path
    raise SystemExit(
        f"{public.name} is not MediaPipe's: set LITEMUX_TEST_DATA to the folder that holds models/"
    )


def gpu(usage: str, **options: Any) -> dict[str, Any]:
    return {"name": "gpu_cl", "usage": usage, **options}


def feeds(model: litemux.Model, count: int = 4) -> list[list[Array]]:
    rng = np.random.default_rng(0)
    return [[spec.sample(rng) for spec in model.inputs] for _ in range(count)]


def require_right(path: Path, inputs: Sequence[Array], outputs: Iterable[Array]) -> None:
    graph = resolve(read(path.read_bytes()).graphs[0])
    expected = oracle.oracle(graph, inputs)
    for gap in oracle.model_gaps(
        graph, list(outputs), expected, oracle.model_bounds(graph, inputs, expected)
    ):
        if not gap.ok:
            raise SystemExit(f"{path.stem}: an output is {gap}")


def start_driver(backend: Any) -> None:
    """Load a CPU backend's libraries, or create the OpenCL context."""
    if isinstance(backend, str):
        litemux.load(demo.MODEL, backend).close()
    else:
        from litemux_gpu_cl import OpenCLOptions
        from litemux_gpu_cl.runtime.devices import open_session

        open_session(OpenCLOptions())


def build(model: Path | bytes, backend: dict[str, Any], items: int = 0) -> float:
    """Load a model, so that the cache has its kernels. Return the seconds beyond creating the context."""
    start_driver(backend)
    start = time.perf_counter()
    with litemux.load(model, backend) as loaded:
        seconds = time.perf_counter() - start
        if items:
            loaded.run_batch(*(np.concatenate([array] * items) for array in feeds(loaded, 1)[0]))
    return seconds


def calls_per_second(call: Callable[[Any], object], feeds: Sequence[Any], seconds: float) -> float:
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        call(feeds[calls % len(feeds)])
        calls += 1
    return calls / elapsed


def in_processes(function: Callable[..., Any], calls: Sequence[tuple[Any, ...]], jobs: int) -> list[Any]:
    """Call `function` with each tuple of arguments, each time in a new process."""
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        return list(processes.map(function, *zip(*calls, strict=True)))


def print_row(*cells: object) -> None:
    texts = (
        "-"
        if cell is None
        else np.format_float_positional(cell, 3, fractional=False, trim="-")
        if isinstance(cell, float)
        else f"{cell:,}"
        if isinstance(cell, int)
        else str(cell)
        for cell in cells
    )
    print("| " + " | ".join(texts) + " |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")


def summary(ratios: Sequence[float]) -> str:
    return f"geometric mean {statistics.geometric_mean(ratios):.1f}x, worst {min(ratios):.1f}x"
