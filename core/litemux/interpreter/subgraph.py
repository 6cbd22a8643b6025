"""One subgraph as the stock interpreter shows it: tensors by the file's index, to fill and to read."""

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from litemux.errors import InputError, LitemuxError
from litemux.graph.ir import Array, Graph, Shape, Tensor
from litemux.interpreter.handover import Handover
from litemux.model import Model
from litemux.plugin import errands

_SHAPES_KEPT = 64
_SMALLEST_HANDOVER = 16 << 10  # bytes: a copy of fewer costs less than a second input in the CPU's cache
_RUNS_BEFORE_STAGING = 2  # with the same shapes, as pinning memory takes longer than a run


class InterpreterError(LitemuxError, RuntimeError):
    """Raised where the stock interpreter raises a RuntimeError."""


class Subgraph:
    def __init__(self, graph: Graph, tensors: Sequence[Tensor], load: Callable[[], Model]) -> None:
        self.graph = graph
        self.tensors = tensors
        self.signature_lock = threading.Lock()  # a call passes through the tensors, which all threads share
        self._load = load
        self._has_variables = any(tensor.is_variable for tensor in tensors)
        self._model: Model | None = None  # None until allocated
        self._inputs = [tensor.index for tensor in graph.inputs]
        self._outputs = [tensor.index for tensor in graph.outputs]
        self._output_shapes = lru_cache(_SHAPES_KEPT)(partial(_output_shapes, load))
        self._shapes: dict[int, Shape] = {tensor.index: tensor.shape for tensor in graph.inputs}
        self._values: dict[int, Array] = {}
        self._runs = 0
        self._can_begin = self._has_begun = False
        self._handover: Handover | None = None
        self._lent: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()

    def details(self, index: int) -> dict[str, Any]:
        tensor = self._tensor(index)
        known = self._model is not None and index in self._outputs
        if known and self._handover:
            shape = self._handover.shapes[index]
        else:
            shape = self._shapes.get(index, self.get(index).shape if known else tensor.shape)
        q = tensor.quantization
        scales = np.array(q.scale if q else (), np.float32).ravel()
        zero_points = np.array(q.zero_point if q else (), np.int32).ravel()
        return {
            "name": tensor.name,
            "index": tensor.index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(tensor.shape_signature or shape, np.int32),
            "dtype": np.object_ if tensor.dtype.kind == "V" else tensor.dtype.type,
            "quantization": (scales.item(), zero_points.item()) if scales.size == 1 else (0.0, 0),
            "quantization_parameters": {
                "scales": scales,
                "zero_points": zero_points,
                "quantized_dimension": q.axis if q else 0,
                "block_size": q.block_size if q else 0,
            },
            "sparsity_parameters": {},
        }

    def resize(self, index: int, size: Any, strict: bool = False) -> None:
        self._require_no_views()
        tensor, sizes = self._input(index), np.array(size, np.int32)
        if sizes.ndim != 1:
            raise InputError(f"a shape is a list of sizes, not {size!r}")
        shape, allowed = tuple(sizes.tolist()), tensor.shape_signature or tensor.shape
        if min(shape, default=0) < 0 or (strict and not _fits(shape, allowed)):
            raise InterpreterError(
                f"cannot resize {tensor.name!r}, of shape {list(allowed)}, to {list(shape)}"
            )
        if shape != self._shapes[index]:
            self._shapes[index], self._model = shape, None

    def allocate(self) -> None:
        self._require_no_views()
        if self._model is not None:
            return
        shapes = tuple(self._shapes[index] for index in self._inputs)
        with _as_runtime_error():
            model = self._load()
            if not all(map(_fits, shapes, (spec.shape_signature for spec in model.inputs))):
                model.resize(*shapes)
        if self._values:  # resized
            self.reset()
        self._values = {index: _blank(self.tensors[index], self._shapes[index]) for index in self._inputs}
        self._model, self._runs, self._handover = model, 0, None
        self._can_begin = self._has_begun = False

    def reset(self) -> None:
        """As in LiteRT, a model whose state is all in resource variables keeps it."""
        if self._has_variables:
            self._load().reset()

    def set(self, index: int, value: Any) -> None:
        tensor, target = self._input(index), self.get(index)
        array = np.asarray(value)
        if tensor.dtype.kind == "S" and array.dtype.kind in "SUO":  # strings bring their own shape
            self._values[index], self._shapes[index] = np.array(value, object), array.shape
            return
        same_type = array.dtype == target.dtype or array.dtype.str[1:] == target.dtype.str[1:]
        if not same_type or array.shape != target.shape:
            raise InputError(
                f"Cannot set tensor {index}: {tensor.name!r} is {tensor.dtype.name}{list(target.shape)}, "
                f"but got {array.dtype.name}{list(array.shape)}"
            )
        if self._handover:
            target = self._values[index] = self._handover.writable(target)
        # A device starts on its only input at once, as in `run`, unless a view could still change that.
        if self._can_begin and self._model and not self._lent:
            self._has_begun = True
            if self._model._begin(target, np.asarray(array, target.dtype, "C")):
                return
        elif self._has_begun:
            target = self._abandon_run(index)
        errands.copy(target, array)

    def get(self, index: int) -> Array:
        """The tensor's own memory."""
        if self._model is not None and index in self._values:
            return self._values[index]
        tensor = self._tensor(index)
        if self._model is not None and index in self._outputs:
            if self._handover:
                self._keep_outputs()
                return self._values[index]
            # It is wanted before the first run.
            shapes = self._output_shapes(tuple(self._shapes[index] for index in self._inputs))
            return self._values.setdefault(index, _blank(tensor, shapes[self._outputs.index(index)]))
        if tensor.data is not None:
            return tensor.data
        if self._model is None:
            raise InputError(f"tensor {index} ({tensor.name!r}) has no memory: call allocate_tensors()")
        raise InputError(
            f"tensor {index} ({tensor.name!r}) is inside the model, and is not kept: "
            "pass experimental_preserve_all_tensors=True"
        )

    def copy(self, index: int) -> Any:
        """An array, or a numpy scalar for a tensor of rank 0."""
        if self._handover and self._model and index in self._outputs and index in self._values:
            return self._values.pop(index)[()]
        return self.get(index).copy()[()]

    def lend(self, index: int) -> Array:
        self._keep_outputs()
        if self._has_begun and index in self._inputs:
            self._abandon_run(index)
        # Slices of such a view keep the view itself alive, where those of a plain one refer to its base.
        view: Array = as_strided(self.get(index))
        self._lent[id(view)] = view
        return view

    def invoke(self) -> None:
        self._require_no_views()
        if self._model is None:
            raise InterpreterError("the model is not ready: call allocate_tensors() first")
        inputs = [self._values[index] for index in self._inputs]
        try:  # not `_as_runtime_error`, whose generator every frame would pay for
            outputs = self._model.run(*inputs)
        except ValueError as error:
            raise InterpreterError(str(error)) from error
        self._values.update(zip(self._outputs, outputs, strict=True))
        self._runs, self._has_begun = self._runs + 1, False
        if self._handover:
            self._handover.last_input = inputs[0]
        elif self._runs == _RUNS_BEFORE_STAGING:
            self._stage(self._model, inputs)

    def _stage(self, model: Model, inputs: Sequence[Array]) -> None:
        """Spare a device's fast runs the copies that `set_tensor` and `get_tensor` would add."""
        if [array.shape for array in inputs] != [spec.shape for spec in model.inputs]:
            return
        if not set(self._inputs).isdisjoint(self._outputs) or not (staged := model.staged_inputs()):
            return
        for index, target, array in zip(self._inputs, staged, inputs, strict=True):
            target[...] = array
            self._values[index] = target
        self._can_begin = len(inputs) == 1
        is_large = sum(self._values[index].nbytes for index in self._outputs) >= _SMALLEST_HANDOVER
        if self._can_begin and is_large and (spare := model.staged_inputs()):
            shapes = {index: self._values[index].shape for index in self._outputs}
            self._handover = Handover(staged[0], spare[0], shapes)

    def _abandon_run(self, index: int) -> Array:
        """Move the input out of its staged array, so that the run begun there cannot pass for the next."""
        self._values[index], self._can_begin, self._has_begun = self.get(index).copy(), False, False
        return self._values[index]

    def _keep_outputs(self) -> None:
        """Hand no more outputs over, and compute again those that were."""
        if self._handover and self._model and not self._values.keys() >= set(self._outputs):
            again = zip(self._outputs, self._model.run(self._handover.last_input), strict=True)
            self._values = dict(again) | self._values
        self._handover = None

    def _require_no_views(self) -> None:
        if self._lent:
            raise InterpreterError(
                "There is at least 1 reference to internal data: keep the function that tensor() returns, "
                "not its array, which would go stale"
            )

    def _tensor(self, index: int) -> Tensor:
        if not 0 <= index < len(self.tensors):
            raise InputError(f"there is no tensor {index}: the subgraph has {len(self.tensors)}")
        return self.tensors[index]

    def _input(self, index: int) -> Tensor:
        if index not in self._shapes:
            raise InputError(f"tensor {index} is not one of the inputs, {self._inputs}")
        return self.tensors[index]


def _fits(shape: Shape, signature: Shape) -> bool:
    return len(shape) == len(signature) and all(a in (-1, n) for a, n in zip(signature, shape, strict=True))


def _blank(tensor: Tensor, shape: Shape) -> Array:
    return np.full(shape, b"", object) if tensor.dtype.kind == "S" else np.zeros(shape, tensor.dtype)


def _output_shapes(load: Callable[[], Model], input_shapes: tuple[Shape, ...]) -> list[Shape]:
    """This takes a pass over the graph, which a program that only runs each new shape is spared."""
    model = load()
    if input_shapes != tuple(spec.shape for spec in model.inputs):
        with _as_runtime_error():
            model.resize(*input_shapes)
    return [spec.shape for spec in model.outputs]


@contextmanager
def _as_runtime_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InterpreterError(str(error)) from error
