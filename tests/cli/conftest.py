import json
import shutil
from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image

from litemux import demo
from litemux.cli import main


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in a folder with the demo's model.tflite, digit.png and input.npy."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LITEMUX_BACKEND", "xnnpack")
    shutil.copy(demo.MODEL, "model.tflite")
    np.save("input.npy", demo.picture())
    Image.fromarray(np.load(demo.PICTURE).squeeze()).save("digit.png")

    def cli(words, *more, status=0):
        with pytest.raises(SystemExit) as stop:
            main([*words.split(), *map(str, more)])
        done = Done(stop.value.code, *capsys.readouterr())
        assert done.status == status, done.err
        return done

    return cli
