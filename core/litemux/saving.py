"""Writes a user's file whole or not at all."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path with the same suffix, which takes the place of `path` unless an error comes first."""
    target = Path(os.path.realpath(path))
    is_replaceable = path.is_file() and os.access(target, os.W_OK)
    if (
        path.exists() and not is_replaceable
    ):  # a pipe, or a read-only file, which then refuses the write itself
        yield path
        return
    unfinished = target.with_name(f".litemux-{os.urandom(8).hex()}{path.suffix}")
    try:
        unfinished.touch()
        if is_replaceable:
            unfinished.chmod(target.stat().st_mode)
        yield unfinished
        if unfinished.exists():
            unfinished.replace(target)
    except OSError as error:
        if error.filename == str(unfinished) or error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = str(path)
        raise
    finally:
        unfinished.unlink(missing_ok=True)
