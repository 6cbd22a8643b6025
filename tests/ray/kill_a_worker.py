"""Predict rows.npy on two workers, the first of which to reach its third batch is killed."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import numpy as np
import ray

import litemux
from litemux import demo
from litemux.ray import Predictor

KILLED = Path("killed").resolve()


class Doomed(Predictor):
    batches = 0

    def __call__(self, batch):
        self.batches += 1
        with suppress(FileExistsError):
            if self.batches == 3:
                KILLED.touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
        return super().__call__(batch) | {"pid": np.full(len(batch["id"]), os.getpid())}


rows = [{"id": index, "image": image} for index, image in enumerate(np.load("rows.npy"))]
with litemux.load(demo.MODEL) as model:
    workers = ray.data.ActorPoolStrategy(size=2)
    dataset = ray.data.from_items(rows, override_num_blocks=40)
    found = dataset.map_batches(
        Doomed, fn_constructor_args=[model], batch_size=10, compute=workers
    ).take_all()
np.savez("found.npz", **{column: [row[column] for row in found] for column in ("id", "scores", "pid")})
