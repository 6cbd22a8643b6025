"""All that the commands print. Data goes to standard output, everything else to standard error."""

import json
import logging
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from litemux.report import plain, table


def show(*lines: object) -> None:
    text = "\n".join(plain(str(line)) for line in lines)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def note(text: object) -> None:
    sys.stderr.write(f"{plain(str(text))}\n")


def fail(error: object, subject: object = None) -> None:
    if isinstance(error, OSError) and error.strerror:
        subject, error = subject or error.filename, error.strerror
    for line in f"error: {f'{subject}: ' if subject else ''}{error}".split("\n"):
        note(line)


def to_json(data: Any, indent: int | None = None) -> str:
    """JSON has no NaN or infinity: they become null."""
    try:
        return json.dumps(data, indent=indent, allow_nan=False, default=_jsonable)
    except ValueError:
        loose = json.dumps(data, default=_jsonable)
        return json.dumps(json.loads(loose, parse_constant=lambda _: None), indent=indent)


def _jsonable(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.tolist() if hasattr(value, "tolist") else str(value)


def show_json(data: Any) -> None:
    print(to_json(data, indent=2))


def show_table(*rows: Sequence[object]) -> None:
    show(*table([["" if cell is None else str(cell) for cell in row] for row in rows]).split("\n"))


def show_skipped(reasons: dict[str, str]) -> None:
    for backend, reason in reasons.items():
        show(f"{backend} cannot run it: {' '.join(reason.split())}")


def milliseconds(seconds: float) -> str:
    """At least three significant digits."""
    return f"{seconds * 1e3:.{max(0, -1 - math.floor(math.log10(seconds or 1e-3)))}f}"


class _Relay(logging.Handler):
    def __init__(self, say: Callable[[str], object]) -> None:
        super().__init__()
        self.say = say

    def emit(self, record: logging.LogRecord) -> None:
        self.say(plain(record.getMessage()))


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """On a terminal, show a bar and what is being tried or tuned. Yield a function that counts a step."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = [bars.SpinnerColumn(), bars.TextColumn("{task.description}", markup=False)]
    if total:
        columns += [bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn()]
    console = Console(stderr=True, soft_wrap=True, emoji=False, highlight=False)
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(plain(title), total=total)
        logger = logging.getLogger("litemux.progress")
        relay = _Relay(lambda text: bar.update(task, description=text))
        logger.setLevel(logging.INFO)
        logger.addHandler(relay)
        try:
            yield lambda: bar.advance(task)
        finally:
            logger.removeHandler(relay)
