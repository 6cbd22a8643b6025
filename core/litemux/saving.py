"""Writes a user's file whole or not at all."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path with the same suffix, which takes the place of `path` unless an error comes first."""
    if path.exists() and not path.is_file():  # a pipe, say
        yield path
        return
    target = Path(os.path.realpath(path))
    unfinished = target.with_name(f".litemux-{os.urandom(8).hex()}{path.suffix}")
    try:
        yield unfinished
        if unfinished.exists():
            if target.exists():
                unfinished.chmod(target.stat().st_mode)
            unfinished.replace(target)
    except OSError as error:
        if error.filename == str(unfinished) or error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = str(path)
        raise
    finally:
        unfinished.unlink(missing_ok=True)
