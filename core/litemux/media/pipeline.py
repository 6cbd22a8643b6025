"""Run a model over files: read in threads, keep the model busy, answer in order."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from litemux.errors import DeviceError, InputError
from litemux.graph.ir import Array
from litemux.media.answers import Answer, AnswerReader, class_count
from litemux.media.labels import read_labels
from litemux.media.metadata import BoxFormat
from litemux.media.samples import Sample, SampleReader, read_arrays
from litemux.model import Model
from litemux.plugin.cpus import cpu_count
from litemux.specs import Outputs

Item = TypeVar("Item")
Done = TypeVar("Done")
Files = tuple[Path, ...]  # one file, or a .npy file for each of the model's inputs

_AHEAD_PER_THREAD = 8


@dataclass(frozen=True)
class Result:
    """A sound that took several runs has their outputs stacked, and an answer from their mean."""

    files: Files
    error: Exception | None = None
    outputs: Sequence[Array] = ()
    answer: Answer | None = None
    size: tuple[int, int] | None = None


class Pipeline:
    def __init__(
        self,
        model: Model,
        note: Callable[[str], None],
        *,
        labels: Path | None = None,
        mean: Sequence[float] = (),
        std: Sequence[float] = (),
        sample_rate: int | None = None,
        top: int | None = None,
        threshold: float | None = None,
        raw: bool = False,
    ) -> None:
        self.model = model
        self.raw = raw
        self.samples = SampleReader(model.file, model._entry, note, mean, std, sample_rate)
        outputs = self.samples.described.outputs
        layout = self.samples.layout
        channels_first = layout is not None and layout.channels_first
        if labels:
            names = read_labels(labels, class_count([spec.shape for spec in model.outputs], channels_first))
        else:
            names = next((output.labels for output in outputs if output.labels), {})
        boxes = next((output.boxes for output in outputs if output.boxes), BoxFormat())
        self.answers = AnswerReader(
            names, boxes, layout.size if layout else None, channels_first, top, threshold
        )
        self._state = threading.Lock()

    def run(self, items: Iterable[Files]) -> Generator[Result, None, None]:
        """Yield a result for each item. A bad file gives a result with an error, and the rest go on."""
        for files, started in in_threads(self._start, items):
            try:
                yield self._finish(files, *started.result())
            except (InputError, DeviceError, OSError) as error:
                yield Result(files, error)

    def _start(self, files: Files) -> tuple[Sample, list[Callable[[], Outputs]]]:
        if len(files) == 1:
            sample = self.samples.read(files[0])
        else:
            sample = Sample("arrays", [[read_arrays(file, self.model.inputs)[0] for file in files]])
        if not self.model.stateful:
            return sample, [self.model.submit(*feed).result for feed in sample.feeds]
        with self._state:  # one file's answer must not depend on the files before it
            self.model.reset()
            futures = [self.model.submit(*feed) for feed in sample.feeds]
            futures[-1].exception()
        return sample, [future.result for future in futures]

    def _finish(self, files: Files, sample: Sample, waits: list[Callable[[], Outputs]]) -> Result:
        runs = [wait() for wait in waits]
        outputs, reals = list(runs[0]), list(runs[0].dequantized())
        if len(runs) > 1:
            outputs = [np.stack(parts) for parts in zip(*runs, strict=True)]
            reals = [
                np.mean(parts, axis=0) for parts in zip(*(run.dequantized() for run in runs), strict=True)
            ]
        # Of a model fed with bare arrays, only labels tell that its outputs are more than numbers.
        readable = not self.raw and (sample.kind != "arrays" or self.answers.labels)
        return Result(files, None, outputs, self.answers.read(reals) if readable else None, sample.size)


def in_threads(
    function: Callable[[Item], Done], items: Iterable[Item]
) -> Iterator[tuple[Item, Future[Done]]]:
    """Yield each item with the future of `function(item)`, in order, starting a bounded number ahead."""
    threads = cpu_count()
    pool = ThreadPoolExecutor(threads)
    started: deque[tuple[Item, Future[Done]]] = deque()
    try:
        for item in items:
            started.append((item, pool.submit(function, item)))
            if len(started) > threads * _AHEAD_PER_THREAD:
                yield started.popleft()
        yield from started
    finally:
        pool.shutdown(cancel_futures=True)
