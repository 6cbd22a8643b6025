import gc
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def double_library(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("the stand-in for libedgetpu needs Linux and a C compiler")
    library = tmp_path_factory.mktemp("lib") / "libedgetpu.so.1"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("double.c")], check=True
    )
    return library


class Double:
    """Steers double.c, and reads its log."""

    def __init__(self, folder, library):
        self.folder = folder
        self.library = library
        (folder / "log").touch()
        self.plug("usb1")

    def plug(self, *names):
        (self.folder / "devices").write_text("".join(f"{int('usb' in name)} {name}\n" for name in names))

    def set(self, name, text=""):
        (self.folder / name).write_text(text)

    def clear(self, name):
        (self.folder / name).unlink()

    def events(self, kind):
        lines = (self.folder / "log").read_text().splitlines()
        return [line.partition(" ")[2] for line in lines if line.startswith(kind)]

    def wait_for(self, *invoked):
        for _ in range(3000):
            if sorted(self.events("invoke")) == sorted(invoked):
                return
            time.sleep(0.01)
        pytest.fail(f"expected calls on {invoked}, saw {self.events('invoke')}")


@pytest.fixture
def double(double_library, tmp_path_factory, monkeypatch):
    """The double is the system's libedgetpu for every worker, with one USB device plugged in."""
    gc.collect()  # a traceback may hold an earlier test's model, whose worker this test would then share
    folder = tmp_path_factory.mktemp("double")
    monkeypatch.setenv("DOUBLE_DIR", str(folder))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(double_library.parent), prepend=os.pathsep)
    return Double(folder, double_library)


@pytest.fixture
def install_plugin(tmp_path):
    """Lay a plugin out as pip would, and return the environment in which it counts as installed."""

    def install(package, entry_name, source=None):
        info = tmp_path / f"{package}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[litemux]\n{entry_name} = {package}\n")
        if source:
            (tmp_path / f"{package}.py").write_text(source)
        return {**os.environ, "PYTHONPATH": str(tmp_path)}

    return install
