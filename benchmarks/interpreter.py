"""The drop-in Interpreter's speed as a share of `Model.run`'s, on the same backend."""

import argparse
import statistics

from ai_edge_litert import interpreter as stock
from harness import LATENCY_SUITE, feeds, model_path, print_header, print_row, require_right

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
            "stock": inference(stock.Interpreter(str(path))),
        }
        require_right(path, inputs[0], calls["drop-in"](inputs[0]))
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
    arguments = parser.parse_args()
    print_header("Model", "Backend", "`Model.run`, ms", "Drop-in, ms", "Stock LiteRT's default, ms", "Share")
    shares = []
    for name in arguments.models:
        backend, (run, drop_in, default) = time_model(model_path(name), arguments.backend, arguments.seconds)
        shares.append(run / drop_in)
        print_row(name, backend, run, drop_in, default, f"{shares[-1]:.0%}")
    print(f"\nGeometric mean {statistics.geometric_mean(shares):.0%}, worst {min(shares):.0%}")


if __name__ == "__main__":
    main()
