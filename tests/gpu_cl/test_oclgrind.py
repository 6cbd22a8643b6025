"""Each family of kernels, under a simulator that finds races and out-of-bounds accesses."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed"),
]

# Oclgrind cannot interpret the markers that inlining a `restrict` parameter leaves.
OCLGRIND = [
    "oclgrind",
    "--data-races",
    "--max-wgsize",
    "64",
    "--local-mem-size",
    "8192",
    "--build-options",
    "-Drestrict=",
]


def run_under_oclgrind(tmp_path, *arguments):
    log = tmp_path / "findings"
    done = subprocess.run(
        [*OCLGRIND, "--log", log, sys.executable, "-m", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert log.read_text()[:3000] == ""


def test_every_op(tmp_path):
    run_under_oclgrind(tmp_path, "litemux.testing", '{"name": "gpu_cl", "device": "oclgrind"}')


def test_fused_kernels_other_tilings_and_batches(tmp_path):
    here = Path(__file__).parent
    files = [here / f"test_{name}.py" for name in ("fusion", "batches", "tilings")]
    run_under_oclgrind(tmp_path, "pytest", "-q", "-m", "not slow", "-k", "not large", *files)
