"""Real entry points, in a process of their own: the registry loads them once."""

import json
import subprocess
import sys

BACKEND = """
from litemux.plugin import Backend, Device, hookimpl

class Mine(Backend):
    {declarations}
    def probe(self, options): return {probe}
    def compile(self, graph, options, context): raise AssertionError("must not be used")

@hookimpl
def litemux_backends(): return [Mine()]
"""

PROGRAM = """
import dataclasses, json, litemux
from litemux.demo import MODEL, picture

served = []
for backend in (None, "xnnpack", ["gone", "old", "xnnpack"]):
    with litemux.load(MODEL, backend) as model:
        model.run(picture())
        served.append(model.report.backend)
print(json.dumps([served, [dataclasses.asdict(backend) for backend in litemux.backends()]]))
"""


def backend(declarations, probe="[Device('one')]"):
    return BACKEND.format(declarations=declarations, probe=probe)


def test_broken_plugins_are_listed_with_their_errors_and_harm_nothing(install_plugin):
    install_plugin("a_gone", "gone", "import a_module_that_is_gone")
    install_plugin("a_exits", "exits", "raise SystemExit('no licence')")
    install_plugin("a_old", "old", backend("name = 'old'; api_version = 0"))
    install_plugin("a_twin", "twin", backend("name = 'xnnpack'"))
    install_plugin("a_rude", "rude", backend("name = 'rude'", probe="1 / 0"))
    environment = install_plugin("z_sound", "sound", backend("name = 'sound'; auto = True"))
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True)
    assert done.stderr == ""
    served, listed = json.loads(done.stdout)
    assert served[0] in ("xnnpack", "cpu") and served[1:] == ["xnnpack", "xnnpack"]
    assert {"xnnpack", "sound"} <= {entry["name"] for entry in listed if entry["available"]}
    reasons = {entry["name"]: entry["reason"] for entry in listed if not entry["available"]}
    assert "a_module_that_is_gone" in reasons["gone"]
    assert "no licence" in reasons["exits"]
    assert "API 0" in reasons["old"]
    assert "a_twin repeats the name" in reasons["xnnpack"]
    assert "ZeroDivisionError" in reasons["rude"]
