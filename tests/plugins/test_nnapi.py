import pytest

import litemux
from litemux.demo import MODEL
from litemux.errors import ConfigError, Unavailable

OPTIONS = {
    "name": "nnapi",
    "cache_dir": "c",
    "model_token": "t",
    "accelerator_name": "dsp",
    "allow_fp16": True,
}


def test_it_never_runs_and_says_why():
    (listed,) = (backend for backend in litemux.backends() if backend.name == "nnapi")
    assert not listed.available and "Android" in listed.reason and listed.fix
    with pytest.raises(Unavailable, match="Android"):
        litemux.load(MODEL, OPTIONS)


def test_a_list_moves_on_and_reports_it():
    with litemux.load(MODEL, [OPTIONS, "xnnpack"]) as model:
        assert model.report.backend == "xnnpack" and "Android" in str(model.report)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cache_dir": "c"}, "model_token"),
        ({"model_token": "t"}, "cache_dir"),
        ({"allow_fp16": "maybe"}, "allow_fp16"),
        ({"accelerator": "dsp"}, "accelerator_name"),
    ],
)
def test_wrong_options_are_errors_even_in_a_list(options, message):
    with pytest.raises(ConfigError, match=message):
        litemux.load(MODEL, [{"name": "nnapi", **options}, "xnnpack"])
