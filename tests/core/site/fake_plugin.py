"""An accelerator made of LiteRT's kernels, whose behaviour the tests choose through its options."""

import os
import threading
import time

import numpy as np

from litemux.plugin import Backend, Device, DeviceError, PartitionOptions, Unavailable, hookimpl
from litemux.plugin.litert import LiteRTRunner

runners = []  # every runner built in this process
probes = []
broken = threading.Event()  # set: every run fails
gate = threading.Event()  # cleared: every run waits
gate.set()
entered = threading.Semaphore(0)


class FakeOptions(PartitionOptions):
    min_partition_flops: int = 0
    refuse: tuple[str, ...] = ()
    present: bool = True
    batching: bool = False
    instant: bool = False  # repeats its first answer, to be the fastest in a trial
    offset: float = 0
    half: bool = False
    fault: str = ""


class DeviceArray:
    def __init__(self, array):
        self.array, self.shape, self.dtype, self.copies = array, array.shape, array.dtype, 0

    def get(self):
        self.copies += 1
        return self.array.copy()

    def set(self, array):
        self.copies += 1
        self.array[...] = array


class Runner:
    def __init__(self, graph, options):
        self.graph, self.options = graph, options
        self.inner = LiteRTRunner(graph.to_tflite(), kernels="builtin")
        self.threads = {threading.get_ident()}
        self.calls, self.batches, self.closed, self.answer = 0, [], False, None
        runners.append(self)

    def run(self, inputs):
        self.threads.add(threading.get_ident())
        entered.release()
        gate.wait()
        assert not self.closed
        if broken.is_set():
            raise DeviceError("the device fell off the bus")
        self.calls += 1
        if not (self.options.instant and self.answer):
            self.answer = [y + y.dtype.type(self.options.offset) for y in self.inner.run(inputs)]
        return [np.asarray(y) for y in self.answer]

    def close(self):
        self.threads.add(threading.get_ident())
        self.closed = True


class BatchingRunner(Runner):
    def run_batch(self, inputs):
        self.batches.append(len(inputs[0]))
        results = [self.run(list(item)) for item in zip(*inputs, strict=True)]
        return [np.stack(column) for column in zip(*results, strict=True)]

    def is_device_array(self, value):
        return isinstance(value, DeviceArray)

    def run_on_device(self, inputs, out, items):
        lead = () if items is None else (items,)
        pairs = zip(inputs, self.graph.inputs, strict=True)
        arrays = [np.reshape(getattr(x, "array", x), (*lead, *tensor.shape)) for x, tensor in pairs]
        for target, result in zip(out, (self.run_batch if lead else self.run)(arrays), strict=True):
            getattr(target, "array", target).flat = result


class Fake(Backend):
    name = "fake"
    Options = FakeOptions
    static_shapes = True
    auto = True
    survives_fork = False

    def probe(self, options):
        probes.append(self.name)
        if not options.present:
            raise Unavailable("no fake device", "plug one in")
        return [Device("Fake 1")]

    def claim(self, graph, options):
        return {op: "not today" for op in graph.ops if op.type in options.refuse or op.stateful}

    def compile(self, graph, options, context):
        if options.fault == "crash":
            os._exit(3)
        if options.fault == "hang":
            time.sleep(60)
        if options.fault == "raise":
            raise MemoryError("no device memory")
        return (BatchingRunner if options.batching else Runner)(graph, options)

    def keeps_arithmetic(self, options):
        return not options.half


class BoundOptions(FakeOptions):
    pass


class Bound(Fake):
    name = "bound"
    Options = BoundOptions
    auto = False
    bound_to_thread = True


@hookimpl
def litemux_backends():
    return [Fake(), Bound()]


@hookimpl
def litemux_custom_ops():
    return {"PluginNegate": lambda inputs, options: -inputs[0]}
