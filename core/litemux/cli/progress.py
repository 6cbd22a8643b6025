"""Progress on a terminal: a bar, and what the library is trying or tuning."""

import io
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout

from litemux.report import plain

_SECONDS_BETWEEN_PRINTS = 0.1


class _Relay(logging.Handler):
    def __init__(self, say: Callable[[str], object]) -> None:
        super().__init__()
        self.say = say

    def emit(self, record: logging.LogRecord) -> None:
        self.say(plain(record.getMessage()))


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Yield a function that counts one of `total` steps."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich import progress as bars
    from rich.console import Console
    from rich.segment import Segment, Segments

    columns = [bars.SpinnerColumn(), bars.TextColumn("{task.description}", markup=False)]
    if total:
        columns += [bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn()]
    console = Console(stderr=True, soft_wrap=True, emoji=False, highlight=False)
    bar = bars.Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = bar.add_task(title, total=total)
    # Each print above the bar draws the bar again, which can cost more than a step: lines are gathered.
    gathered, due = io.StringIO(), 0.0

    def release() -> None:
        if text := gathered.getvalue():
            console.print(Segments([Segment(text)]), end="")
            gathered.seek(0)
            gathered.truncate()

    def step() -> None:
        nonlocal due
        bar.advance(task)
        if time.monotonic() > due:
            release()
            due = time.monotonic() + _SECONDS_BETWEEN_PRINTS

    logger = logging.getLogger("litemux.progress")
    relay = _Relay(lambda text: bar.update(task, description=text))
    logger.setLevel(logging.INFO)
    logger.addHandler(relay)
    with bar, ExitStack() as stack:
        stack.callback(logger.removeHandler, relay)
        stack.callback(release)
        if sys.stdout.isatty():
            stack.enter_context(redirect_stdout(gathered))
        yield step
