"""Load and run mutants of our test models, or of the given ones.

Each runs in a forked child with bounded time and memory. Anything but a result or a LitemuxError is printed.
"""

import argparse
import contextlib
import math
import os
import random
import resource
import signal
import sys
import traceback
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as tflite
from made_up_ops import made_up_op

import litemux
from litemux import demo
from litemux.errors import LitemuxError
from litemux.graph.reference import run_reference
from litemux.graph.rewrites import optimize
from litemux.graph.shapes import resolve
from litemux.loading import open_model
from litemux.testing import CASES, random_graph

NUMBERS = [0, 0, 1, 2, 3, 5, 7, 64, -1, -1, -2, -7, 1 << 16, 2**31 - 1, -(2**31)]
CPU_BACKENDS = ["cpu", "xnnpack"]
NO_CACHE = {"cache": {"mode": "off"}}
SECONDS = 10
MEMORY = 3 << 30


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def changed(rng, values, choices=NUMBERS):
    """The list with one item replaced, removed or added."""
    values = [] if values is None else np.asarray(values).tolist()
    at = rng.randint(0, max(0, len(values) - 1))
    removed, added = rng.choice([(1, 1), (1, 1), (1, 1), (1, 0), (0, 1)])
    return values[:at] + [rng.choice(choices)] * added + values[at + removed :]


def change_shape(rng, model, graph):
    tensor = rng.choice(graph.tensors)
    tensor.shape = changed(rng, tensor.shape)


def constants(model, graph):
    buffers = {tensor: model.buffers[tensor.buffer].data for tensor in graph.tensors}
    return [tensor for tensor, data in buffers.items() if data is not None and len(data)]


def resize_constant(rng, model, graph):
    """Another shape with a buffer to match, so that only the op can object."""
    if tensors := constants(model, graph):
        buffer = model.buffers[(tensor := rng.choice(tensors)).buffer]
        item = len(buffer.data) // math.prod([] if tensor.shape is None else tensor.shape.tolist())
        tensor.shape = changed(rng, tensor.shape, [0, 1, 2, 3, 9])
        buffer.data = np.resize(buffer.data, item * math.prod(tensor.shape))


def change_constant(rng, model, graph):
    if integers := [t for t in constants(model, graph) if t.type == tflite.TensorType.INT32]:
        buffer = model.buffers[rng.choice(integers).buffer]
        buffer.data = buffer.data.copy()
        buffer.data.view(np.int32)[rng.randrange(buffer.data.size // 4)] = rng.choice(NUMBERS)


def change_type(rng, model, graph):
    rng.choice(graph.tensors).type = rng.randrange(24)


def change_computed_types(rng, model, graph):
    """All at once, so that they still agree with each other."""
    code, fixed = rng.randrange(24), constants(model, graph)
    for tensor in graph.tensors:
        if tensor not in fixed:
            tensor.type = code


def change_quantization(rng, model, graph):
    tensor = rng.choice(graph.tensors)
    if (q := tensor.quantization) is None or rng.random() < 0.2:
        tensor.quantization = None
    elif rng.random() < 0.5:
        q.scale = changed(rng, q.scale, [0.0, -1.0, 1e-30, 1e30, 3.0, 1e-4, np.nan, np.inf])
    else:
        q.zeroPoint, q.quantizedDimension = (
            changed(rng, q.zeroPoint),
            rng.choice([q.quantizedDimension, 1, -1, 9]),
        )


def change_wiring(rng, model, graph):
    owner, ends = rng.choice([graph, *graph.operators * 3]), rng.choice(["inputs", "inputs", "outputs"])
    setattr(owner, ends, changed(rng, getattr(owner, ends), range(-2, len(graph.tensors) + 1)))


def change_op(rng, model, graph):
    code = rng.choice(model.operatorCodes)
    code.builtinCode = rng.randrange(212)
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)


def change_option(rng, model, graph):
    op = rng.choice(graph.operators)
    if op.customOptions is not None:
        op.customOptions = changed(rng, op.customOptions, range(256))
    elif (table := op.builtinOptions or op.builtinOptions2) and vars(table):
        key, value = rng.choice(list(vars(table).items()))
        if isinstance(value, np.ndarray):
            setattr(table, key, changed(rng, value))
        elif isinstance(value, int | float):
            setattr(table, key, not value if isinstance(value, bool) else rng.choice(NUMBERS))


CHANGES = [change_shape, resize_constant, change_constant, change_type, change_quantization, change_wiring]
CHANGES += [change_shape, change_computed_types, change_op, change_option]


def mutant(seed, paths=()):
    """Return what was done, and the bytes."""
    rng = random.Random(seed)
    if paths:
        path = rng.choice(paths)
        return mutate(rng, path.stem, path.read_bytes())
    if seed % 8 == 7:
        with contextlib.suppress(TypeError):  # a value does not fit its field
            name, graph = made_up_op(rng)
            return f"making up {name}", graph.to_tflite()
    if rng.random() < 0.1:
        name, (builder, outputs) = "random_graph", random_graph(seed, 4)
    else:
        case = rng.choice(CASES)
        name, builder = case.name, case.build()
        outputs = builder.ops[-1].outputs
    return mutate(rng, name, builder.tflite(*outputs, signature="main"))


def mutate(rng, name, data):
    model = tflite.ModelT.InitFromPackedBuf(data)
    graphs = [graph for graph in model.subgraphs if graph.operators]
    if rng.random() < 0.15 or not graphs:
        garbled = bytearray(data)
        for _ in range(rng.randint(1, 4)):
            garbled[rng.randrange(min(len(data), 1500))] = rng.choice([0, 255, rng.randrange(256)])
        return f"bytes of {name}", bytes(garbled[: rng.choice([None, None, rng.randrange(len(data))])])
    change = rng.choice(CHANGES)
    change(rng, model, rng.choice(graphs))
    try:
        return f"{change.__name__} of {name}", pack(model)
    except TypeError:  # the value does not fit its field
        return name, data


def exercise(data, backends):
    """Run it on each backend as a user would, and on the reference kernels after the rewrites."""
    graph = open_model(data, config=NO_CACHE).parsed.graphs[0]
    static = None
    with contextlib.suppress(LitemuxError):
        static = optimize(resolve(graph))
    if sum(tensor.nbytes for tensor in (static or graph).tensors()) > 1 << 24:
        return  # not wrong, but slow
    inputs = [np.ones(tensor.shape, tensor.dtype) for tensor in graph.inputs]
    for backend in backends:
        with contextlib.suppress(LitemuxError), litemux.load(data, backend, config=NO_CACHE) as model:
            model.run(*inputs)
    if static:
        run_reference(static, inputs)


def outcome(data, backends):
    """None if all went well."""
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return code and (signal.Signals(-code).name if code < 0 else "exception")
    signal.alarm(SECONDS)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        exercise(data, backends)
    except LitemuxError:
        pass
    except Exception:
        print(traceback.format_exc(-1), flush=True)
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--backends", nargs="+", default=CPU_BACKENDS)
    parser.add_argument("--models", nargs="+", type=Path, help="small files to mutate")
    arguments = parser.parse_args()
    exercise(demo.MODEL.read_bytes(), CPU_BACKENDS)  # so that no child has to import anything
    findings = 0
    for seed in range(arguments.first, arguments.first + arguments.count):
        what, data = mutant(seed, arguments.models)
        if found := outcome(data, arguments.backends):
            findings += 1
            print(f"seed {seed}: {found} after {what}", flush=True)
    print(f"{findings} findings in {arguments.count} mutants")
    sys.exit(findings > 0)
