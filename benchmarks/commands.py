"""Each command from start to exit, and `litemux run` on a large folder beside a loop on stock LiteRT."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import model_path, print_header, print_row
from PIL import Image

STOCK_LOOP = """
import pathlib, sys, numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

interpreter = Interpreter(sys.argv[1])
interpreter.allocate_tensors()
(first,), (last,) = interpreter.get_input_details(), interpreter.get_output_details()
size = first["shape"][2:0:-1].tolist()
for path in sorted(pathlib.Path(sys.argv[2]).iterdir()):
    picture = Image.open(path).convert("RGB").resize(size, Image.Resampling.BILINEAR)
    interpreter.set_tensor(first["index"], np.asarray(picture, first["dtype"])[None])
    interpreter.invoke()
    print(path, np.argsort(interpreter.get_tensor(last["index"])[0])[-5:])
"""


def seconds(*arguments, cache):
    start = time.perf_counter()
    environment = os.environ | {"LITEMUX_CACHE_DIR": cache}
    subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def make_folder(folder, count):
    """Smooth noise makes a JPEG of a photograph's size."""
    folder.mkdir()
    coarse = np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)
    Image.fromarray(coarse).resize((500, 375), Image.Resampling.BICUBIC).save(folder / "0.jpg")
    for index in range(1, count):
        (folder / f"{index}.jpg").hardlink_to(folder / "0.jpg")
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="coral_mobilenet_v1_0_25_128_quant", help="a classifier")
    parser.add_argument("--pictures", type=int, default=10_000)
    parser.add_argument("--backend", default="xnnpack", help="to check and bench; the others use auto")
    arguments = parser.parse_args()
    model = model_path(arguments.model)
    print_header("Command", "Cold cache, s", "Warm cache, s", "Stock LiteRT, s")
    with tempfile.TemporaryDirectory() as scratch:
        one, many = (
            make_folder(Path(scratch, "one"), 1),
            make_folder(Path(scratch, "many"), arguments.pictures),
        )
        commands = {f"`{name}`": [name] for name in ("--help", "backends", "cache", "schema", "demo")}
        commands |= {f"`{name}`": [name, model] for name in ("inspect", "profile")}
        for name in ("check", "bench"):
            commands[f"`{name} -b {arguments.backend}`"] = [name, model, "-b", arguments.backend]
        commands["`run`, one picture"] = ["run", model, one]
        commands[f"`run`, {arguments.pictures:,} pictures"] = ["run", model, many]
        if arguments.backend != "xnnpack":
            commands[f"The same with `-b {arguments.backend}`"] = [
                "run",
                model,
                many,
                "-b",
                arguments.backend,
            ]
        for title, words in commands.items():
            cache = tempfile.mkdtemp(dir=scratch)
            cold, warm = (seconds("-m", "litemux", *words, cache=cache) for _ in range(2))
            has_peer = words[0] == "run" and "-b" not in words
            stock = seconds("-c", STOCK_LOOP, *words[1:], cache=cache) if has_peer else None
            print_row(title, cold, warm, stock)


if __name__ == "__main__":
    main()
