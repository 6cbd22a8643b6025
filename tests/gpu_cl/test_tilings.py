"""The tuner may pick any candidate on any device, so those that this device would not pick are run too."""

import random

import pyopencl as cl
import pytest

from litemux.testing import Builder
from litemux_gpu_cl.compiler import choices
from litemux_gpu_cl.compiler.assembly import Assembler
from litemux_gpu_cl.compiler.target import Mode
from litemux_gpu_cl.kernels import matmul
from litemux_gpu_cl.kernels.matmul_tiling import THREAD_SHAPES, MatmulTiling
from litemux_gpu_cl.runtime.compilers import Compilers
from litemux_gpu_cl.runtime.local_memory import widened

SMALL_MOBILE_GPU = {"compute_units": 4, "threads": 64, "local_bytes": 8192, "buffer_bytes": 1 << 27}
LARGE_GPU = {"compute_units": 132}


def layers(dtype):
    b = Builder()
    x = b.input((1, 14, 14, 72), dtype)
    outputs = [b.conv(x, 37, 3, 2), b.op("ADD", x, b.conv(b.depthwise(x), 72)), b.op("MEAN", x, [1, 2])]
    outputs += [b.conv(x, 96), b.conv(b.input((1, 30, 30, 3), dtype), 40, 3)]
    wide = b.input((1, 5, 6, 780), dtype)  # so many channels that a tile takes only some
    outputs.append(b.depthwise(wide))
    if dtype == "float32":
        outputs += [b.depthwise(x, 5), b.op("BATCH_MATMUL", x, x, adj_y=True)]
    return b, outputs


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
@pytest.mark.parametrize(
    ("dtype", "precision", "bound"),
    [
        ("float32", "fp32", 1e-5),
        ("uint8", "fp32", 0),
        pytest.param("float32", "half", 2e-3, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("limits", [SMALL_MOBILE_GPU, LARGE_GPU], ids=["small", "large"])
def test_any_candidate_is_right(
    run_checked, impose, executables, monkeypatch, limits, dtype, precision, bound, seed
):
    def pick(assembler):
        rng = random.Random(seed)
        return {key: rng.choice(list(layer.candidates)) for key, layer in assembler.kinds.items()}

    impose(**limits)
    monkeypatch.setattr(choices, "STEPS_WORTH_PARTING", 0)
    monkeypatch.setattr(Assembler, "first_choices", pick)
    builder, outputs = layers(dtype)
    run_checked(builder, *outputs, bound=bound, precision=precision, single_launch=False)
    [executable] = executables
    assert executable.plan.threads <= limits.get("threads", 256)
    granted = widened(executable.session.target, Mode(), Compilers(executable.session))
    for kernel in (kernel for program in executable.programs for kernel in program.all_kernels()):
        used = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, executable.session.device)
        assert used <= granted.local_bytes


@pytest.mark.parametrize(("rows", "columns"), THREAD_SHAPES)
def test_each_shape_of_worker_keeps_its_own_row_sums(run_checked, monkeypatch, rows, columns):
    tiling = MatmulTiling(16, 16, 20, rows, columns, splits=1, buffers=1, passes=0, pixels=1)
    monkeypatch.setattr(matmul, "ranked_tilings", lambda *_: [(1.0, tuple(tiling))])
    b = Builder()
    run_checked(b, b.conv(b.input((1, 6, 6, 72), "uint8"), 32), bound=0)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_stored_operand_is_staged_by_the_widest_copies(run_checked, monkeypatch, dtype):
    problems, ranked = [], matmul.ranked_tilings
    monkeypatch.setattr(matmul, "ranked_tilings", lambda p, scope: problems.append(p) or ranked(p, scope))
    b = Builder()
    run_checked(b, b.conv(b.input((1, 6, 6, 48), dtype), 8))
    assert [(problem.left_is_copied, problem.unit_words) for problem in problems] == [(True, 4)]
