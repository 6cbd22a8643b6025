"""Read the digit in each picture of a folder on Ray, and write the answers as JSON Lines.

    python examples/ray_folder.py pictures answers

It joins the cluster that RAY_ADDRESS names, whose machines must all see both folders, or starts its own.
"""

import argparse
from pathlib import Path

import ray

from litemux import demo
from litemux.media.pictures import read_pixels
from litemux.media.samples import PICTURES
from litemux.ray import Predictor


def decode(row):
    pixels, _ = read_pixels(Path(row["path"]), size=(32, 32), channels=1)
    return row | {"image": pixels / 255}


def answer(batch):
    return {
        "path": batch["path"],
        "digit": batch["scores"].argmax(axis=1),
        "score": batch["scores"].max(axis=1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("answers", type=Path)
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()
    paths = [path for path in arguments.pictures.resolve().rglob("*") if path.suffix.lower() in PICTURES]
    (
        ray.data.from_items([{"path": str(path)} for path in paths])
        .map(decode)
        .map_batches(
            Predictor,
            fn_constructor_args=[demo.MODEL.read_bytes()],  # each worker picks its own backend
            batch_size=64,
            compute=ray.data.ActorPoolStrategy(size=arguments.workers),
        )
        .map_batches(answer)
        .write_json(str(arguments.answers.resolve()))
    )


if __name__ == "__main__":
    main()
