import pytest

BACKENDS = {
    "cpu": "cpu",
    "xnnpack": "xnnpack",
    "gpu_cl": {"name": "gpu_cl", "usage": "fast_single_answer", "min_partition_flops": 0},
}


@pytest.fixture(params=BACKENDS)
def name(request):
    return request.param


@pytest.fixture
def backend(name):
    return BACKENDS.get(name, name)
