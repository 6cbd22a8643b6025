import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from litemux import demo

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    *sorted(ROOT.glob("docs/*.md")),
    ROOT / "examples/README.md",
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def run_page(page, folder):
    shutil.copy(demo.MODEL, folder / "model.tflite")
    np.save(folder / "input.npy", demo.picture())
    (folder / "pictures").mkdir()
    for name in ("digit.png", "pictures/a.png", "pictures/b.jpg"):
        Image.fromarray(np.load(demo.PICTURE).squeeze()).save(folder / name)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable, Path(__file__).with_name("page.py"), page]
    return subprocess.run(
        command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )


@each_page
def test_every_snippet_and_command_runs(page, tmp_path):
    done = run_page(page, tmp_path)
    assert done.returncode == 0, done.stdout[-1000:] + done.stderr[-3000:]


@pytest.mark.parametrize("block", ["python\n1 / 0", "sh\nlitemux run missing.tflite x", "sh\nmake nothing"])
def test_a_broken_block_is_noticed(block, tmp_path):
    (tmp_path / "page.md").write_text(f"```{block}\n```\n")
    assert run_page(tmp_path / "page.md", tmp_path).returncode


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], anchor


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
