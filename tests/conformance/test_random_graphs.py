import pytest

import litemux
from litemux.graph.oracle import model_bounds, model_gaps
from litemux.testing import Builder, distance, mobilenet_v2, oracle, random_graph, resnet50


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(n, marks=pytest.mark.slow) for n in range(8, 60))]
)
def test_random_graph_equals_the_oracle(name, backend, seed):
    with_rare_ops = seed % 3 == 2
    b, outputs = random_graph(seed, with_rare_ops=with_rare_ops)
    graph = b.graph(*outputs)
    expected = oracle(graph, b.inputs)
    with litemux.load(graph.to_tflite(), backend) as model:
        model.run(*(x[..., ::-1] for x in b.inputs))  # leaves other values in any memory that is reused
        found = list(model.run(*b.inputs))
        elsewhere = {op.op for op in model.report.ops if op.backend != name}
    if name == "gpu_cl":  # whose integer kernels are exact
        assert elsewhere == ({"REVERSE_SEQUENCE"} if with_rare_ops else set())
        bounds = [0 if tensor.quantization else 5e-5 for tensor in outputs]
    else:
        bounds = model_bounds(graph, b.inputs, expected)
    assert [str(gap) for gap in model_gaps(graph, found, expected, bounds) if not gap.ok] == []


@pytest.mark.parametrize(("network", "weights"), [(mobilenet_v2, 3.5e6), (resnet50, 25.5e6)])
def test_network_has_its_known_size_and_responds_to_its_input(network, weights):
    data = network(batch=2, size=32, dtype="int8")
    assert len(data) == pytest.approx(weights, rel=0.15)
    with litemux.load(data, "xnnpack") as model:
        (logits,) = model.run(Builder().random((2, 32, 32, 3), "int8").data)
    assert logits.shape == (2, 1000)
    assert distance(logits[0], logits[1]) > 0.02
