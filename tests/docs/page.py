"""Run the code blocks of one Markdown page in the current folder: `python page.py PAGE`."""

import importlib.util
import re
import subprocess
import sys
import types
from pathlib import Path

import litemux

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(
    r"(?:<!-- needs: (?P<needs>[^>]+?) -->\s*)?^```(?P<language>\w*)(?P<info>[^\n]*)\n(?P<code>.*?)^```$",
    re.DOTALL | re.MULTILINE,
)
OURS = re.compile(r"(\w+=\S+ )*(litemux |python -c |python -m litemux)")
# These install things or take minutes. CI runs make and pip itself, and the examples have their own tests.
LEFT_TO_CI = re.compile(
    r"(\w+=\S+ )*(make|pip|git|cd|sudo|apt|python|pytest|export|\.ci/run|\.venv/\S+|\.)( |$)"
)


def available(need):
    backends = {backend.name: backend.available for backend in litemux.backends()}
    return backends[need] if need in backends else importlib.util.find_spec(need) is not None


def run_commands(code, runnable):
    for command in filter(None, map(str.strip, code.replace("\\\n", " ").splitlines())):
        if OURS.match(command):
            subprocess.run(["bash", "-eo", "pipefail", "-c" if runnable else "-nc", command], check=True)
        elif not command.startswith("#"):
            assert LEFT_TO_CI.match(command), f"no test runs: {command}"
            for script in re.findall(r"(?:benchmarks|examples|scripts|tests)/[\w./-]+", command):
                assert (ROOT / script).exists(), f"{script} does not exist"
            for target in re.findall(r"\bmake (\w+)", command):
                assert f"\n{target}:" in (ROOT / "Makefile").read_text(), f"no make target {target}"


def run_page(page):
    text = page.read_text(encoding="utf-8")
    module = sys.modules["snippets"] = types.ModuleType("snippets")
    sys.path.insert(0, str(Path.cwd()))
    for block in BLOCK.finditer(text):
        runnable = all(map(available, (block["needs"] or "").replace(",", " ").split()))
        if title := re.search(r'title="([^"]+)"', block["info"]):
            Path(title[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(title[1]).write_text(block["code"], encoding="utf-8")
        elif block["language"] == "python":
            # Blank lines in front make a traceback name the page's own line.
            code = compile("\n" * text.count("\n", 0, block.start("code")) + block["code"], page, "exec")
            if runnable:
                exec(code, vars(module))
        elif block["language"] in ("sh", "bash"):
            run_commands(block["code"], runnable)


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
