import os
import subprocess
import sys

import pytest


@pytest.fixture
def run_on_ray(tmp_path):
    """Runs a script whose Ray cluster is its own, listens on loopback alone, and calls no other host."""
    home = tmp_path / "home"
    home.mkdir()
    # Without this file Ray asks the cloud providers' metadata addresses, even with usage stats off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    private = {
        "HOME": str(home),
        "RAY_ADDRESS": "local",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps to loopback
    }
    start = (
        "import ray, runpy, sys; "
        "ray.init(num_cpus=4, num_gpus=0, include_dashboard=False, "
        "log_to_driver=False, object_store_memory=200 << 20); "
        "sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
    )

    def run(*script_and_arguments):
        command = [sys.executable, "-c", start, *script_and_arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | private, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stderr[-4000:]
        return done.stdout

    return run
