import numpy as np
import pytest

import litemux
from litemux import CompileError, ConfigError, CustomOp, InputError
from litemux.engine.engine import MAX_PLANS
from litemux.graph import reader
from litemux.testing import Builder, random_graph

ONE = np.ones(1, np.float32)


def on_fake(data, **options):
    return litemux.load(data, {"name": "fake", **options})


def places(model):
    return "".join(op.backend[0] for op in model.report.ops)


@pytest.mark.parametrize(
    ("options", "expected", "reason"),
    [
        ({"min_partition_flops": 10**12}, "fffff", None),
        ({"refuse": ["SOFTMAX"]}, "fxfff", "not today"),
        ({"cpu_ops": ["SOFTMAX", 3]}, "fxfxf", "cpu_ops"),
        ({"cpu_ops": [1, 3], "max_partitions": 1}, "xxfxx", "max_partitions=1"),
        ({"cpu_ops": [1, 3], "min_partition_flops": 1_000_000}, "fxfxx", "too little work"),
        ({"cpu_ops": [1, 3], "min_partition_flops": 10**12}, "xxfxx", "too little work"),
    ],
)
def test_placement(fake, convnet, options, expected, reason):
    data, x = convnet
    model = on_fake(data, **options)
    assert places(model) == expected
    assert reason is None or reason in str(model.report)
    np.testing.assert_allclose(model.run(x)[0], litemux.load(data, "cpu").run(x)[0], atol=1e-5)


def test_branches_share_one_hand_over(fake):
    builder = Builder()
    x = builder.input((4,))
    ends = [builder.op("ABS", builder.op("SIN", builder.op(op, x))) for op in ("NEG", "EXP", "COS")]
    assert on_fake(builder.tflite(*ends), refuse=["SIN"]).report.partitions == 2


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_split_anywhere(fake, seed):
    builder, outputs = random_graph(seed)
    data = builder.tflite(*outputs)
    kept_off = list(range(1 + seed % 2, len(builder.ops), 3))
    model = litemux.load(data, [{"name": "fake", "cpu_ops": kept_off}, "cpu"])
    assert {op.backend for op in model.report.ops} == {"fake", "cpu"}
    expected = litemux.load(data, "cpu").run(*builder.inputs)
    for found, wanted in zip(model.run(*builder.inputs), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)


def test_inputs_and_repeats_among_the_outputs_are_copies(fake):
    builder = Builder()
    x = builder.input((1,))
    y = builder.op("NEG", x)
    same, first, second = on_fake(builder.tflite(x, y, y)).run(ONE)
    assert [same, first, second] == [1, -1, -1]
    assert not np.shares_memory(same, ONE)
    assert not np.shares_memory(first, second)


def test_no_silent_fallback(fake, convnet, double):
    with pytest.raises(CompileError, match=r"strict=True.*op 1 'SOFTMAX': not today"):
        litemux.load(convnet[0], {"name": "fake", "refuse": ["SOFTMAX"]}, strict=True)
    with pytest.raises(CompileError, match=r"can take no op.*'ADD': not today"):
        on_fake(double, refuse=["ADD"])
    report = litemux.load(double, [{"name": "fake", "refuse": ["ADD"]}, "cpu"]).report
    assert (report.backend, report.passed_over[0].backend) == ("cpu", "fake")
    with pytest.raises(ConfigError, match="did you mean 'SOFTMAX'"):
        on_fake(convnet[0], cpu_ops=["softmax"])
    with pytest.raises(ConfigError, match="no op 5"):
        on_fake(convnet[0], cpu_ops=[5])


def test_a_warm_load_parses_only_when_the_ops_are_asked_for(fake, convnet, monkeypatch):
    on_fake(convnet[0], refuse=["SOFTMAX"])
    with monkeypatch.context() as patch:
        patch.delattr(reader, "read")
        model = on_fake(convnet[0], refuse=["SOFTMAX"])
        assert (places(model), model.report.cache_misses) == ("fxfff", {})
    graph = fake.runners[-1].graph
    assert [op.sources for op in graph.ops] == [(2,), (3,), (4,)]
    assert (graph.ops[0].inputs[0], graph.ops[-1].outputs) == (graph.inputs[0], graph.outputs)


def test_plans_are_kept_per_shape_within_a_bound(fake, resizable):
    model = on_fake(resizable)
    for length in (4, 5, 4, 5, 4, 5):
        assert model.run(np.zeros((1, length)))[0].shape == (1, length)
    assert len(fake.runners) == 2
    for length in range(6, 30):
        model.run(np.zeros((1, length)))
        model.run(np.zeros((1, 5)))
    assert len(fake.runners) == 26
    assert sum(not runner.closed for runner in fake.runners) == MAX_PLANS


@pytest.mark.parametrize("backend", ["cpu", "fake"])
def test_state_stays_in_one_piece(fake, accumulator, backend):
    model = litemux.load(accumulator["alone"], backend)
    assert [model.run(ONE)[0].item() for _ in range(2)] == [-2, -4]
    assert model.run_batch(np.ones(5, np.float32))[0].tolist() == [-6, -8, -10, -12, -14]
    assert [result[0].item() for result in model.map([ONE] * 20)] == list(range(-16, -56, -2))
    model.reset()
    assert model.run(ONE)[0] == -2
    assert model.report.stateful


def test_signatures_share_state(accumulator):
    model = litemux.load(accumulator["signatures"])
    add, read = model.signature("add"), model.signature("read")
    add.run(ONE)
    assert read.run()["total"] == 2
    read.reset()
    assert add.run(ONE)["y"] == -2


def with_custom_ops(*names):
    builder = Builder()
    x = builder.input((2,))
    x.shape_signature = (-1,)
    x = builder.op("ABS", x)
    for name in names:
        x = builder.op(name, x)
    return builder.tflite(builder.op("NEG", x))


@pytest.mark.parametrize("backend", ["auto", "cpu", "xnnpack", "fake"])
def test_custom_ops_from_the_caller_and_from_a_plugin(fake, backend):
    cube = CustomOp(lambda inputs, options: inputs[0] ** 3, shapes=lambda shapes, options: shapes)
    model = litemux.load(with_custom_ops("PluginNegate", "Cube"), backend, custom_ops={"Cube": cube})
    assert model.run([-2.0, 3.0])[0].tolist() == [8, 27]
    assert [op.backend for op in model.report.ops[1:3]] == ["numpy", "numpy"]
    resized = litemux.load(with_custom_ops("Cube"), backend, custom_ops={"Cube": cube})
    assert resized.run([1.0, 2.0, 3.0])[0].tolist() == [-1, -8, -27]


def test_a_failing_custom_op_changes_no_backend():
    calls = []

    def flaky(inputs, options):
        calls.append(1)
        return inputs[0] * (1 // (len(calls) - 1))

    model = litemux.load(with_custom_ops("Flaky"), ["xnnpack", "cpu"], custom_ops={"Flaky": flaky})
    with pytest.raises(litemux.LitemuxError, match="ZeroDivisionError"):
        model.run([1.0, 2.0])
    assert (len(calls), model.report.backend) == (1, "xnnpack")


def test_bad_values_are_the_input_s_fault():
    builder = Builder()
    data = builder.tflite(
        builder.op("GATHER", builder.input((3,)), builder.input((1,), "int32", low=0, high=2))
    )
    model = litemux.load(data, ["xnnpack", "cpu"])
    with pytest.raises(InputError, match="out of bounds"):
        model.run([1.0, 2.0, 3.0], [7])
    assert model.run([1.0, 2.0, 3.0], [2])[0] == 3
    assert model.report.backend == "xnnpack"


def test_a_numpy_op_between_ops_that_share_state_is_refused(accumulator):
    graph = reader.read(accumulator["alone"]).graphs[0]
    between = graph.ops[4]
    between.type, between.is_custom, between.options = "MyAdd", True, {}
    with pytest.raises(CompileError, match=r"'MyAdd'.*between ops that share state"):
        litemux.load(graph.to_tflite(), "cpu", custom_ops={"MyAdd": lambda inputs, _: sum(inputs)})
