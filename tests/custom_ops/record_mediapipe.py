"""Record what MediaPipe itself computes for its custom ops, into recordings.npz.

MediaPipe needs an old numpy, so give it an environment of its own (Python 3.11 or 3.12):

    python -m venv /tmp/recorder && /tmp/recorder/bin/pip install . mediapipe==0.10.14 "numpy<2"
    /tmp/recorder/bin/python tests/custom_ops/record_mediapipe.py
"""

import importlib
import tempfile
from pathlib import Path

import mediapipe as mp
import numpy as np

from litemux.custom_ops import resolve_custom_ops
from litemux.graph.reader import read
from litemux.testing import CASES

for options in ("tensor.inference", "tensor.tensor_converter", "core.split_vector"):
    importlib.import_module(f"mediapipe.calculators.{options}_calculator_pb2")  # registers them

GRAPH = """
input_stream: "matrix"
output_stream: "floats"
node { calculator: "TensorConverterCalculator" input_stream: "MATRIX:matrix" output_stream: "TENSORS:input"
  options { [mediapipe.TensorConverterCalculatorOptions.ext] { row_major_matrix: true } } }
node { calculator: "TfLiteCustomOpResolverCalculator" output_side_packet: "OP_RESOLVER:resolver" }
node { calculator: "InferenceCalculatorCpu" input_stream: "TENSORS:input" output_stream: "TENSORS:outputs"
  input_side_packet: "OP_RESOLVER:resolver"
  options { [mediapipe.InferenceCalculatorOptions.ext] { model_path: "%s" delegate { tflite {} } } } }
node { calculator: "SplitTensorVectorCalculator" input_stream: "outputs" output_stream: "output"
  options { [mediapipe.SplitVectorCalculatorOptions.ext] { ranges { begin: %d end: %d } } } }
node { calculator: "TensorsToFloatsCalculator" input_stream: "TENSORS:output" output_stream: "FLOATS:floats" }
"""


def run_in_mediapipe(path, x):
    """Return all outputs, flat and end to end."""
    found = []
    for index in range(len(read(path.read_bytes()).graphs[0].outputs)):
        graph = mp.CalculatorGraph(graph_config=GRAPH % (path, index, index + 1))
        graph.observe_output_stream("floats", lambda _, p: found.extend(mp.packet_getter.get_float_list(p)))
        graph.start_run()
        graph.add_packet_to_input_stream("matrix", mp.packet_creator.create_matrix(x.reshape(1, -1)).at(0))
        graph.close()
    return np.array(found, np.float32)


def record(scratch):
    for number, case in enumerate(case for case in CASES if case.op in resolve_custom_ops()):
        builder = case.build()
        for tensor in list(builder.samples)[1:]:  # the graph above feeds one input
            tensor.data = builder.samples.pop(tensor)
        path = scratch / f"{number}.tflite"
        path.write_bytes(builder.tflite(*builder.ops[-1].outputs))
        yield f"{case.op}_{number}.model", np.fromfile(path, np.uint8)
        yield f"{case.op}_{number}.input", builder.inputs[0]
        yield f"{case.op}_{number}.output", run_in_mediapipe(path, builder.inputs[0])
    path = next(Path(mp.__file__).parent.rglob("face_landmark_with_attention.tflite"))
    tile = np.random.default_rng(0).random((1, 12, 12, 3), np.float32)
    yield "face.tile", tile
    yield "face.output", run_in_mediapipe(path, tile.repeat(16, 1).repeat(16, 2))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        np.savez_compressed(Path(__file__).with_name("recordings.npz"), **dict(record(Path(folder))))
