import math

import numpy as np
import pytest

from litemux.check import check
from litemux.graph.ir import Quantization
from litemux.graph.reader import read
from litemux.graph.reference import run_reference
from litemux.plugin import Backend, Device
from litemux.registry import registry
from litemux.testing import CASES, Builder, distance, run_suite


class Faulty(Backend):
    """Runs the reference kernels on a graph that `spoil` has changed."""

    name = "faulty"

    def __init__(self, spoil):
        self.spoil = spoil

    def probe(self, options):
        return [Device("none")]

    def compile(self, graph, options, context):
        copy = read(graph.to_tflite()).graphs[0]
        self.spoil(copy)
        return FaultyRunner(copy)


class FaultyRunner:
    def __init__(self, graph):
        self.graph = graph

    def run(self, inputs):
        return run_reference(self.graph, inputs)

    def close(self):
        pass


@pytest.fixture
def install(monkeypatch):
    return lambda spoil: monkeypatch.setitem(registry().by_name, "faulty", Faulty(spoil))


def chain(*ops):
    b = Builder()
    x = b.input((4, 8))
    for op in ops:
        x = b.op(op, x)
    return b.tflite(x)


def sine_as_cosine(graph):
    for op in graph.ops:
        op.type = op.type.replace("SIN", "COS")


def test_first_wrong_op_is_named(install):
    install(sine_as_cosine)
    right, wrong = check(chain("NEG", "EXP", "SIN", "TANH", "SIN"), ["cpu", "faulty"])
    assert (right.status, right.first_divergence) == ("ok", None)
    assert (wrong.status, wrong.first_divergence) == ("mismatch", "op 2 (SIN)")
    assert wrong.distance > wrong.bound == 5e-4


def test_wrong_fusion_is_found_though_each_op_is_right_alone(install):
    def fuse_badly(graph):
        negated = {op.outputs[0]: op.inputs for op in graph.ops if op.type == "NEG"}
        for op in graph.ops:
            if op.type == "EXP":
                op.inputs = negated.get(op.inputs[0], op.inputs)

    install(fuse_badly)
    (verdict,) = check(chain("SIN", "TANH", "NEG", "EXP", "SQRT"), ["faulty"])
    assert (verdict.status, verdict.first_divergence) == ("mismatch", "op 3 (EXP)")


def test_loose_bound_does_not_hide_a_wrong_op(install, monkeypatch):
    install(sine_as_cosine)
    monkeypatch.setattr("litemux.check.model_bounds", lambda *_: [99.0])
    (verdict,) = check(chain("NEG", "SIN"), ["faulty"])
    assert verdict.distance < verdict.bound
    assert (verdict.status, verdict.first_divergence) == ("mismatch", "op 1 (SIN)")


def test_suite_names_the_wrong_case_among_right_ones(install):
    install(sine_as_cosine)
    results = run_suite("faulty", [case for case in CASES if case.op in ("COS", "SIN", "SQUARE")])
    assert {r.case.op: r.status for r in results} == {"COS": "passed", "SIN": "failed", "SQUARE": "passed"}


def test_backend_that_cannot_serve_is_skipped():
    (verdict,) = check(chain("NEG"), ["nnapi"])
    assert verdict.status == "skipped"
    assert "Android" in verdict.detail


def test_model_that_the_oracle_cannot_run_is_unverified(install, monkeypatch):
    def supply(graph):
        graph.ops[0].type, graph.ops[0].is_custom = "NEG", False

    install(supply)
    monkeypatch.setattr(Faulty, "takes_unknown_ops", True)
    assert check(chain("VendorOp"), ["faulty"])[0].status == "unverified"


def test_distance():
    x = np.array([3, 4], np.float32)
    assert distance(x + np.float32([0, 0.5]), x) == pytest.approx(0.1)
    assert distance(x * 0, x * 0) == distance(x * np.nan, x * np.nan) == 0
    assert distance(x * np.nan, x) == distance(x, x * 0) == distance(x[None], x) == math.inf
    around_128 = Quantization(np.float32([0.5]), np.array([128]))
    assert distance(np.uint8([129]), np.uint8([130]), around_128) == 0.5
