import importlib
import sys
from pathlib import Path

import pytest

from litemux import registry
from litemux.engine import stopwatch
from litemux.testing import Builder


@pytest.fixture
def install(tmp_path_factory, monkeypatch):
    """Install a plugin's module as a distribution with a real entry point."""

    def install(module, source=None):
        site = tmp_path_factory.mktemp("site")
        info = site / f"{module}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[litemux]\n{module} = {module}\n")
        if source:
            (site / f"{module}.py").write_text(source)
        monkeypatch.syspath_prepend(site)
        monkeypatch.delitem(sys.modules, module, raising=False)
        registry.registry.cache_clear()

    yield install
    registry.registry.cache_clear()
    registry._started.difference_update({"fake", "bound"})


@pytest.fixture
def fake(install, monkeypatch):
    """The module of the backends "fake" and "bound"."""
    monkeypatch.syspath_prepend(Path(__file__).parent / "site")
    install("fake_plugin")
    module = importlib.import_module("fake_plugin")
    yield module
    module.gate.set()


@pytest.fixture(autouse=True)
def _brief_trials_without_real_devices(monkeypatch):
    monkeypatch.setattr(stopwatch, "_SECONDS", 0.005)
    for name in ("gpu_cl", "gpu_litert"):
        monkeypatch.setattr(type(registry.registry().get(name)), "auto", False)


@pytest.fixture(scope="session")
def double():
    """y = 2x for float32[1, 4]."""
    builder = Builder()
    x = builder.input((1, 4), name="x")
    y = builder.op("ADD", x, x)
    y.name = "y"
    return builder.tflite(y)


@pytest.fixture(scope="session")
def resizable():
    """y = tanh(2x) for float32[1, ?]."""
    builder = Builder()
    x = builder.input((1, 4), name="x")
    x.shape_signature = (1, -1)
    return builder.tflite(builder.op("TANH", builder.op("ADD", x, x)))


@pytest.fixture(scope="session")
def convnet():
    """CONV_2D, SOFTMAX, CONV_2D, TANH, CONV_2D, and an input for it."""
    builder = Builder()
    x = builder.op("SOFTMAX", builder.conv(builder.input((1, 32, 32, 8)), 32, 3), beta=1.0)
    return builder.tflite(builder.conv(builder.op("TANH", builder.conv(x, 32, 3)), 4)), builder.inputs[0]


@pytest.fixture(scope="session")
def accumulator():
    """A model with state: "add" adds 2x to a total and returns -total, and "read" returns the total."""
    import numpy as np

    from litemux.graph.ir import Graph, ModelFile, Op, Signature, Tensor, constant
    from litemux.graph.schema import ELEMENT_TYPES

    resource = next(dtype for dtype, _ in ELEMENT_TYPES.values() if dtype.names == ("resource",))

    def value(name):
        return Tensor(name, (1,), np.dtype("float32"))

    def opened():
        handle = Tensor("handle", (), resource)
        return handle, Op("VAR_HANDLE", [], [handle], {"container": "", "shared_name": "total"})

    handle, first = opened()
    init = Graph(
        [], [], [first, Op("ASSIGN_VARIABLE", [handle, constant("zero", np.zeros(1, "float32"))], [])]
    )
    start = Op("CALL_ONCE", [], [], {"init_subgraph_index": init})
    (handle, first), (x, twice, old, new, y) = opened(), map(value, ["x", "twice", "old", "new", "y"])
    ops = [start, first, Op("ADD", [x, x], [twice]), Op("READ_VARIABLE", [handle], [old])]
    ops += [Op("ADD", [old, twice], [new]), Op("ASSIGN_VARIABLE", [handle, new], []), Op("NEG", [new], [y])]
    add = Graph([x], [y], ops)
    (handle, first), total = opened(), value("total")
    read = Graph([], [total], [start, first, Op("READ_VARIABLE", [handle], [total])])
    signatures = {"add": Signature(add, {"x": x}, {"y": y}), "read": Signature(read, {}, {"total": total})}
    return {"alone": add.to_tflite(), "signatures": ModelFile([add, read], signatures).to_tflite()}
