"""Public models for tests and benchmarks. Fetching them is the only network use in the package."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import platformdirs
from filelock import FileLock

_WHEEL = "mediapipe==0.10.14"  # later wheels hold no models
_DOWNLOAD = (
    "download --quiet --no-deps --only-binary=:all: --python-version=3.11 --platform=manylinux2014_x86_64"
)


def mediapipe_models() -> Path:
    """Return a folder with MediaPipe's 14 models, unpacking them from Google's wheel on first use."""
    home = platformdirs.user_cache_path("litemux-test-data", ensure_exists=True)
    folder = home / _WHEEL.replace("==", "-")
    with FileLock(home / "lock"), tempfile.TemporaryDirectory(dir=home) as scratch:
        if not folder.exists():
            subprocess.run(
                [sys.executable, "-m", "pip", *_DOWNLOAD.split(), "-d", scratch, _WHEEL], check=True
            )
            models = Path(scratch, "models")
            models.mkdir()
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                for member in wheel.namelist():
                    if member.endswith(".tflite"):
                        (models / Path(member).name).write_bytes(wheel.read(member))
            models.rename(folder)
    return folder
