import numpy as np
import pytest

from litemux.config import resolve
from litemux_gpu_cl.compiler.assembly import Assembler
from litemux_gpu_cl.compiler.choices import LayerChoices
from litemux_gpu_cl.runtime import tuning

TUNED = {"usage": "sustained_speed", "single_launch": False}


@pytest.fixture
def rounds(monkeypatch):
    """Keep three candidates, make each later one seem faster, and list the choices that get built."""
    built = []
    candidates, assemble, measure = LayerChoices.candidates.func, Assembler.assemble, tuning.measure

    def record(assembler, choices, programs):
        [choice] = choices.values()
        built.append(choice)
        return assemble(assembler, choices, programs)

    def rig(*arguments):
        outputs, seconds = measure(*arguments)
        return outputs, np.full_like(seconds, 1e-3 / len(seconds) / (1 + built.index(built[-1])))

    monkeypatch.setattr(
        LayerChoices, "candidates", property(lambda self: dict(list(candidates(self).items())[:3]))
    )
    monkeypatch.setattr(Assembler, "assemble", record)
    monkeypatch.setattr(tuning, "measure", rig)
    return built


def test_the_fastest_candidate_wins_and_travels_to_a_like_machine(
    run_checked, block, rounds, tmp_path, monkeypatch
):
    run_checked(*block, **TUNED)
    assert len(set(rounds)) == 3
    winner = rounds[2]
    resolve(None).open_cache().export_tuning(tmp_path / "tuning.json")
    monkeypatch.setenv("LITEMUX_CACHE_DIR", str(tmp_path / "other machine"))
    resolve(None).open_cache().import_tuning(tmp_path / "tuning.json")
    rounds.clear()
    run_checked(*block, **TUNED)
    assert rounds == [winner]


def test_a_fast_but_wrong_candidate_cannot_win(run_checked, block, rounds, monkeypatch):
    link = tuning.link

    def spoil_third(compilers, plan, sources, weights):
        is_third = len(set(rounds)) == 3 and rounds[-1] == rounds[2]
        return link(compilers, plan, sources, bytes(len(weights)) if is_third else weights)

    monkeypatch.setattr(tuning, "link", spoil_third)
    run_checked(*block, **TUNED)
    assert rounds[3:] == [rounds[1]]


def test_a_single_answer_is_not_tuned(run_checked, block, rounds):
    run_checked(*block, single_launch=False)
    assert len(rounds) == 1


def test_ctrl_c_while_tuning_leaves_the_cache_sound(run_checked, block, rounds, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tuning, "measure", interrupt)
        run_checked(*block, **TUNED)
    run_checked(*block, **TUNED)
    assert len(set(rounds)) == 3
