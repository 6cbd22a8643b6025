import subprocess
import sys

import numpy as np

import litemux
from litemux.testing import Builder

SECOND_PROCESS = """
import sys, litemux
model = litemux.load(sys.argv[1], {"name": "gpu_cl", "usage": "fast_single_answer"})
model.run(*(spec.sample(__import__("numpy").random.default_rng(0)) for spec in model.inputs))
compiler = "jinja2", "litemux_gpu_cl.compiler.lowering", "litemux.graph.reader"
print([name for name in compiler if name in sys.modules])
"""


def test_a_second_process_compiles_nothing(run_checked, block, tmp_path):
    builder, output = block
    run_checked(builder, output)
    (tmp_path / "block.tflite").write_bytes(builder.tflite(output))
    second = subprocess.run(
        [sys.executable, "-c", SECOND_PROCESS, tmp_path / "block.tflite"], capture_output=True, text=True
    )
    assert (second.stdout, second.stderr) == ("[]\n", "")


def test_a_garbled_cache_is_repaired(run_checked, block, cache_dir):
    run_checked(*block)
    entries = {
        path: path.read_bytes()
        for path in cache_dir.rglob("*")
        if path.is_file() and path.stat().st_size > 64
    }
    for path, content in entries.items():
        path.write_bytes(content[: len(content) // 2])
    run_checked(*block)
    assert all(path.stat().st_size > len(content) // 2 for path, content in entries.items())


def test_retrained_weights_never_get_the_old_answers(gpu):
    x = np.ones((1, 8), np.float32)
    answers = []
    for seed in (0, 1):
        b = Builder(seed)
        data = b.tflite(b.dense(b.input((1, 8)), 4))
        with litemux.load(data, gpu()) as model, litemux.load(data, "cpu") as reference:
            answers.append(model.run(x)[0])
            np.testing.assert_allclose(answers[-1], reference.run(x)[0], rtol=1e-5)
    assert not np.allclose(*answers)
