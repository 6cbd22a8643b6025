"""Label files: one name a line, with or without its class index."""

import re
from pathlib import Path

from litemux.errors import InputError

Labels = dict[int, str]

# "17 dog", "17: dog", and what spreadsheets make of two columns.
_INDEXED = re.compile(
    r'"?([0-9]{1,9})(?:\.0)?"?(?:\s*[:,;]\s*|\s+)(?P<quote>"?)(?P<name>\S.*?)(?P=quote)[,;]?'
)


def read_labels(path: Path, classes: int | None = None) -> Labels:
    """Read a label file. `classes` is the model's number of classes, where its outputs show it."""
    try:
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").rstrip().split("\n")]
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    names = [line for line in lines if line]
    if not names:
        raise InputError(f"{path} holds no labels")

    indexed = {int(match[1]): match["name"] for match in map(_INDEXED.fullmatch, names) if match}
    # Numbers that cannot be class indices are part of the names, as in "20 km/h".
    if len(indexed) == len(names) and (classes is None or max(indexed) < classes):
        return indexed
    if classes is None and len(names) / 2 < len(indexed) < len(names):
        odd = next((n for n, line in enumerate(lines, 1) if line and not _INDEXED.fullmatch(line)), None)
        raise InputError(f"{path}: " + (f"line {odd} has no class index" if odd else "a class index repeats"))
    if classes is None and len(names) < len(lines):
        raise InputError(
            f"{path}: line {lines.index('') + 1} is blank, and may or may not stand for a class; "
            "remove it, give it a name, or start each line with its class index"
        )
    if classes not in (None, len(names), len(lines)):
        raise InputError(
            f"{path} holds {len(names)} labels but the model has {classes} classes; look for a title or a "
            "missing background class, or start each line with its class index"
        )
    return {index: name for index, name in enumerate(lines if classes == len(lines) else names) if name}
