"""Where the results of `litemux run` go: text, JSON Lines, .npz and drawings."""

import os
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from litemux.cli import terminal
from litemux.graph.ir import Array
from litemux.media.answers import Finding
from litemux.media.pipeline import Result
from litemux.report import plain
from litemux.saving import replacing

Writer = Callable[[Result], object]

_VALUES_SHOWN = 12


def title(result: Result) -> str:
    return " ".join(map(str, result.files))


def distinct(names: Sequence[str]) -> list[str]:
    """Number the names that repeat, so that no output hides another."""
    found: dict[str, None] = {}
    for index, name in enumerate(names):
        while name in found or not name:
            name += f"_{index}"
        found[name] = None
    return list(found)


def show_text(names: Sequence[str], result: Result) -> None:
    if result.answer is None:
        lines = [f"{name}  {_summary(array)}" for name, array in zip(names, result.outputs, strict=True)]
    else:
        lines = [_line(found, result) for found in result.answer.findings]
    terminal.show(title(result), *(f"  {line}" for line in lines or ["nothing above the threshold"]))


def _line(found: Finding, result: Result) -> str:
    score = f"{found.score:.3f}" if result.answer and result.answer.mask is None else f"{found.score:5.1%}"
    index = f" ({found.index})" if found.label else ""
    return f"{score}  {found.title}{index}" + (f"  box {_box(found, result)}" if found.box else "")


def _summary(array: Array) -> str:
    values = [
        f"{value:.6g}" if isinstance(value, float) else repr(value)
        for value in array.flat[:_VALUES_SHOWN].tolist()
    ]
    return f"{array.dtype}{list(array.shape)}  {' '.join(values)}{' ...' * (array.size > _VALUES_SHOWN)}"


def _box(finding: Finding, result: Result) -> list[float]:
    """In pixels of the upright picture; for arrays, from 0 to 1."""
    sides = zip(finding.box or (), (result.size or (1, 1)) * 2, strict=True)
    return [round(side * length, None if result.size else 4) for side, length in sides]


def json_line(names: Sequence[str], result: Result) -> str:
    record: dict[str, Any] = {"input": title(result)}
    if result.error:
        record["error"] = str(result.error)
    elif result.answer is None:
        record["outputs"] = dict(zip(names, result.outputs, strict=True))
    else:
        score = "share" if result.answer.kind == "segments" else "score"
        record[result.answer.kind] = [
            {"index": found.index, "label": found.label, score: found.score}
            | ({"box": _box(found, result)} if found.box else {})
            for found in result.answer.findings
        ]
    return terminal.to_json(record)


@contextmanager
def file_writer(path: Path, names: Sequence[str], root: Path | None) -> Iterator[Writer]:
    """Write each result as it comes. With a `root`, a .npz key starts with the input's path from there.

    An earlier file of that name stays unless at least one input ran.
    """
    # An archive's names become file names when it is unpacked.
    keys = distinct([re.sub(r"[^\w.:/-]|^/|^\w:|(?<![^/])\.+(?![^/])", "_", name)[:200] for name in names])
    worth_keeping, interrupt = not path.is_file(), None

    def write(result: Result) -> None:
        nonlocal worth_keeping
        if archive is None:
            file.write(f"{json_line(names, result)}\n".encode())
        elif not result.error:
            folder = f"{plain(relative(result, root).as_posix())}/" if root else ""
            for key, array in zip(keys, result.outputs, strict=True):
                with archive.open(f"{folder}{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, array.astype(bytes) if array.dtype == object else array)
        worth_keeping |= not result.error

    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as unfinished:
        try:
            with (
                unfinished.open("wb") as file,
                zipfile.ZipFile(file, "w") if path.suffix.lower() == ".npz" else nullcontext() as archive,
            ):
                yield write
        except KeyboardInterrupt as error:  # what came before it is kept
            interrupt = error
        if not worth_keeping:
            unfinished.unlink()
    if interrupt:
        raise interrupt


def relative(result: Result, root: Path) -> Path:
    return Path(os.path.relpath(result.files[0], root))


def save_drawing(folder: Path, root: Path, note: Callable[[str], None], result: Result) -> Result:
    from litemux.media.drawing import draw
    from litemux.media.pictures import open_picture

    if result.answer and result.size:
        picture, _ = open_picture(result.files[0])
        draw(picture, result.answer)
        path = folder / f"{relative(result, root)}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as unfinished:
            picture.save(unfinished, compress_level=1, icc_profile=None)
    elif not result.error:
        note("--draw needs a picture and classes, detections or a mask: nothing is drawn for the rest")
    return result
