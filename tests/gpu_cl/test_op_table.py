from pathlib import Path

from litemux_gpu_cl.ops.__main__ import table


def test_the_manual_lists_the_ops_that_the_code_has():
    assert table() in (Path(__file__).parents[2] / "docs" / "ops.md").read_text()
