import os
import signal
import subprocess
from pathlib import Path

import pytest

from litemux.testing import data

# PoCL would compile each kernel a second time, for its launch's size.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
# Read once: the fixtures below clear litemux's variables, and tests change directory.
TEST_DATA = os.environ.get("LITEMUX_TEST_DATA") and Path(os.environ["LITEMUX_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def test_data():
    """The folder with the public `models/` and `inputs/`."""
    if not TEST_DATA:
        pytest.skip("LITEMUX_TEST_DATA does not name the folder of public models and inputs")
    return TEST_DATA


@pytest.fixture(scope="session")
def mediapipe_models():
    """The folder with MediaPipe's 14 models."""
    try:
        return data.mediapipe_models()
    except subprocess.CalledProcessError:
        pytest.skip("pip could not download the mediapipe wheel, which holds the models")


@pytest.fixture(scope="session", autouse=True)
def _clean_environment(tmp_path_factory):
    """Keep the user's settings and cache away from fixtures that outlive one test, too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("LITEMUX_CONFIG", raising=False)
        patch.delenv("LITEMUX_BACKEND", raising=False)
        patch.setenv("LITEMUX_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_interrupts():
    """A job that a script starts in the background ignores the signal, and so would its children."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def cache_dir(tmp_path_factory, monkeypatch):
    """An empty cache for each test."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("LITEMUX_CACHE_DIR", str(folder))
    return folder
