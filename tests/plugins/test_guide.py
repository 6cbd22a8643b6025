"""The plugin of docs/plugins.md, installed through the entry point that the page gives it."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

GUIDE = Path(__file__).parents[2] / "docs/plugins.md"


def test_the_guides_plugin_passes_the_guides_tests(tmp_path, install_plugin):
    for name, code in re.findall(
        r'(?ms)^```\w+ title="(.*?)"\n(.*?)^```$', GUIDE.read_text(encoding="utf-8")
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(code)
    project = tomllib.loads((tmp_path / "pyproject.toml").read_text())["project"]
    ((entry_name, package),) = project["entry-points"]["litemux"].items()
    command = [sys.executable, "-m", "pytest", "-q", "test_tiny.py"]
    environment = install_plugin(package, entry_name)
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "2 passed" in done.stdout, done.stdout
