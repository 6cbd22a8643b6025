"""The drop-in Interpreter's speed as a share of `Model.run`'s, on the same backend."""

import argparse
import statistics

import numpy as np
from harness import LATENCY_SUITE, feeds, gpu, model_path, print_header, print_row

import litemux
from litemux.interpreter import Interpreter
from litemux.timing import compare


def inference(interpreter):
    """The calls that a program makes for each frame."""
    interpreter.allocate_tensors()
    inputs = [detail["index"] for detail in interpreter.get_input_details()]
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def infer(arrays):
        for index, array in zip(inputs, arrays, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return infer


def time_model(path, backend, seconds):
    with litemux.load(path, backend) as model:
        inputs = feeds(model)
        calls = {
            "run": lambda arrays: model.run(*arrays),
            "drop-in": inference(Interpreter(path, backend=backend)),
        }
        for arrays in inputs:
            if not all(map(np.array_equal, *(call(arrays) for call in calls.values()))):
                raise SystemExit(f"{path.stem}: the drop-in's outputs differ from those of run")
        return model.report.backend, [
            found.median * 1e3 for found in compare(calls, inputs, seconds).values()
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=LATENCY_SUITE, help="names or paths (default: the suite)"
    )
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each measurement")
    parser.add_argument("--usage", default="sustained_speed", help="gpu_cl's usage (default: %(default)s)")
    arguments = parser.parse_args()
    wanted = gpu(arguments.usage) if arguments.backend == "gpu_cl" else arguments.backend
    print_header("Model", "Backend", "`Model.run`, ms", "Drop-in, ms", "Share")
    shares = []
    for name in arguments.models:
        backend, (run, drop_in) = time_model(model_path(name), wanted, arguments.seconds)
        shares.append(run / drop_in)
        print_row(f"`{name}`", backend, run, drop_in, f"{shares[-1]:.0%}")
    print(f"\nGeometric mean {statistics.geometric_mean(shares):.0%}, worst {min(shares):.0%}")


if __name__ == "__main__":
    main()
