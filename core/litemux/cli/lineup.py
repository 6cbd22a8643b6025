"""One model on several backends at once, for the commands that compare them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import litemux
from litemux.cli import options
from litemux.errors import CompileError, DeviceError, Unavailable


@contextmanager
def lineup(
    model: str | Path, backends: list[str] | None, config: Path | None = None, **settings: Any
) -> Iterator[tuple[dict[str, "litemux.Model"], dict[str, str]]]:
    """Yield the model by backend, and why the others cannot serve. Named backends must serve."""
    named: list[Any] | None = options.parse_backends(backends)
    loaded, skipped = {}, {}
    with ExitStack() as stack:
        for backend in named or [backend.name for backend in litemux.backends() if backend.available]:
            title = options.backend_title(backend)
            try:
                loaded[title] = stack.enter_context(options.load(model, backend, config, **settings))
            except (CompileError, DeviceError, Unavailable) as error:
                if named:
                    raise
                skipped[title] = str(error)
        if not loaded:
            reasons = (f"\n  {title}: {reason}" for title, reason in skipped.items())
            raise CompileError(f"no backend can run {model}{''.join(reasons)}")
        yield loaded, skipped
