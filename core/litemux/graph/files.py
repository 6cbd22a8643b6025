"""Get a model's bytes from a path or from memory, and say what a file is when it is no model."""

import io
import os
import re
import stat
from pathlib import Path
from typing import Any

from litemux.errors import ModelError
from litemux.graph import limits
from litemux.startup import prepare_heap

_CONVERT = "Convert it to .tflite first"
_UNPACK = "Unpack it, and load the .tflite file inside."
# What a file is, by how it starts, and what to do about it.
_OTHER_KINDS = {
    rb"\Z": "is empty. Download or copy it again.",
    rb"version https://git-lfs": "is a Git LFS pointer, not the model itself. Run `git lfs pull`.",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml|!--)": (
        "is a saved web page, not a model. Download the raw file, not the page that shows it."
    ),
    rb"\x89HDF": f"is a Keras HDF5 model. {_CONVERT}, with tf.lite.TFLiteConverter.",
    rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]": f"is an ONNX model. {_CONVERT}, as onnx2tf does.",
    rb"\x1f\x8b|\xfd7zXZ|(?s:.{257})ustar": f"is a compressed file or tar archive. {_UNPACK}",
    rb"GGUF": "is a GGUF model, which is made for llama.cpp.",
    rb"LITERTLM": "is a LiteRT-LM container, which is made for the LiteRT-LM runtime.",
}


def read_source(source: Any) -> tuple[bytes, str]:
    """Return a private copy of a model's bytes, and its name for messages.

    `source` is a path or a bytes-like object. A path may lead into a zip bundle: "hands.task/a.tflite".
    """
    if isinstance(source, str | os.PathLike):
        name = os.fsdecode(source)
        try:
            data = _read_path(Path(name).expanduser())
        except OSError as error:
            raise ModelError(f"cannot read {name}: {error.strerror}") from error
    else:
        name = "the model in memory"
        try:
            data = source if isinstance(source, bytes) else memoryview(source).tobytes()
        except TypeError:
            raise ModelError(
                f"a model is a path or a bytes-like object, not {type(source).__name__}"
            ) from None
    require_tflite(data, name)
    return data, name


def require_tflite(data: bytes, name: str) -> None:
    if data[4:8] == b"TFL3":
        limits.FILE_BYTES.check(len(data))
    elif b"PK\x03\x04" in data[:8]:  # MediaPipe pads the start of its bundles, to align their models
        raise ModelError(_describe_zip(data, name))
    else:
        kinds = (kind for start, kind in _OTHER_KINDS.items() if re.match(start, data[:512]))
        unknown = f"is not a .tflite model: it starts with {data[:12]!r}, without the mark TFL3."
        raise ModelError(f"{name} {next(kinds, unknown)}")


def _read_path(path: Path) -> bytes:
    if path.is_dir():
        raise ModelError(_describe_folder(path))
    if not path.exists() and (bundle := next((p for p in path.parents if p.is_file()), None)):
        return _read_member(_read_path(bundle), str(bundle), path.relative_to(bundle).as_posix())
    status = path.stat()
    if stat.S_ISCHR(status.st_mode):
        raise ModelError(f"{path} is a device, not a model")
    limits.FILE_BYTES.check(status.st_size)
    prepare_heap(status.st_size)
    return path.read_bytes()


def _describe_folder(path: Path) -> str:
    if (path / "saved_model.pb").exists():
        return (
            f"{path} is a directory with a TensorFlow SavedModel. {_CONVERT}, with tf.lite.TFLiteConverter."
        )
    models = ", ".join(sorted(model.name for model in path.glob("*.tflite"))[:20])
    return f"{path} is a directory. Name a .tflite file" + (f", such as one of: {models}" if models else ".")


def _open_zip(data: bytes, name: str) -> Any:
    import zipfile

    try:
        return zipfile.ZipFile(io.BytesIO(data))
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise ModelError(f"{name} is no sound zip bundle ({error}). Download or copy it again.") from error


def _describe_zip(data: bytes, name: str) -> str:
    members = _open_zip(data, name).namelist()
    if models := [member for member in members if member.endswith((".tflite", ".task"))]:
        listed = ", ".join(map(repr, models))
        return f"{name} is a bundle of models: {listed}. Choose one by its path: {name + '/' + models[0]!r}."
    if "config.json" in members:
        return f"{name} is a Keras model. {_CONVERT}, with tf.lite.TFLiteConverter."
    if any(member.endswith("data.pkl") for member in members):
        return f"{name} is a PyTorch checkpoint. {_CONVERT}."
    return f"{name} is a zip archive that holds no .tflite file."


def _read_member(data: bytes, name: str, wanted: str, depth: int = 1) -> bytes:
    limits.CALL_DEPTH.check(depth)
    bundle = _open_zip(data, name)
    entry = next((e for e in bundle.infolist() if f"{wanted}/".startswith(f"{e.filename}/")), None)
    if entry is None:
        raise ModelError(f"{wanted!r} is not in the bundle. {_describe_zip(data, name)}")
    limits.BUNDLED_BYTES.check(entry.file_size)
    name = f"{name}/{entry.filename}"
    try:
        with bundle.open(entry) as member:
            data = member.read(entry.file_size)
    except Exception as error:  # each compression method has errors of its own
        raise ModelError(f"cannot unpack {name}: {error}") from error
    rest = wanted[len(entry.filename) + 1 :]
    return _read_member(data, name, rest, depth + 1) if rest else data  # bundles may hold bundles
