"""All that the commands print. Data goes to standard output, everything else to standard error."""

import json
import math
import sys
from collections.abc import Sequence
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
