"""Find the true shapes of ops' outputs, by asking LiteRT to prepare them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from litemux.custom_ops import CustomOp
from litemux.errors import ModelError
from litemux.graph import limits
from litemux.graph.ir import Graph, Op, Shape, Tensor
from litemux.graph.op_checks import check_op

_UNKNOWN = (0,)  # see `_probe`
# The operand that states the output's shape outright, if it is a constant without -1.
_STATED_SHAPE = {"RESHAPE": 1, "BROADCAST_TO": 1, "SLICE": 2}
_NEEDS_DECLARED_SHAPE = {"STABLEHLO_GATHER", "STABLEHLO_RNG_BIT_GENERATOR"}  # the first only for its rank
# Ops that LiteRT prepares without a look at their weights' values, which then need not be copied.
_HEAVY = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL", "GATHER", "EMBEDDING_LOOKUP"}


class Unprepared(ModelError):
    """LiteRT's own kernels refuse an op, and do so without crashing."""


def infer(ops: Sequence[Op], custom_ops: Mapping[str, CustomOp], resized: bool = False) -> None:
    """Set the shape of each output, or mark it dynamic. The inputs of the sequence are already settled.

    `resized` says that the model's inputs have other shapes than the file declares.
    """
    if len(ops) == 1:
        _infer_one(ops[0], custom_ops, resized)
    elif ops and not (all(map(_can_probe, ops)) and _probe_quietly(ops)):
        middle = len(ops) // 2  # some op needs a closer look
        infer(ops[:middle], custom_ops, resized)
        infer(ops[middle:], custom_ops, resized)


def _can_probe(op: Op) -> bool:
    # Opaque types include handles to variables and tables, whose contents LiteRT learns only in a run.
    return not op.is_custom and not any(t.dynamic or t.dtype.kind == "V" for t in (*op.operands, *op.outputs))


def _probe_quietly(ops: Sequence[Op]) -> bool:
    try:
        for op in ops:  # by their declared shapes, which may be stale: a failure here is no verdict yet
            check_op(op)
        return _probe(ops)
    except ModelError:
        return False


def _infer_one(op: Op, custom_ops: Mapping[str, CustomOp], resized: bool) -> None:
    check_op(op)
    if any(tensor.dynamic for tensor in op.operands):
        _mark_dynamic(op)
    elif op.is_custom and op.type in custom_ops:
        shapes = custom_ops[op.type].output_shapes(op)
        if shapes is None:
            _trust_file(op, resized)
        else:
            _settle(op.outputs, shapes)
    elif op.is_custom or _can_probe(op):
        try:
            if not _probe([op]):
                _mark_dynamic(op)
        except Unprepared as error:
            if not op.is_custom:  # which may be one that only a backend knows
                given = ", ".join(f"{t.dtype}{list(t.shape)}" for t in op.operands)
                raise Unprepared(f"{op.label} cannot take {given}: {error}") from error
            _trust_file(op, resized)
    else:
        _trust_file(op, resized)


def _trust_file(op: Op, resized: bool) -> None:
    for tensor in op.outputs:
        # No shape at all may stand for an unknown rank.
        unsure = resized or not tensor.shape or -1 in (tensor.shape_signature or ())
        tensor.dynamic = unsure and tensor.dtype.kind != "V"


def _mark_dynamic(op: Op) -> None:
    stated = op.value(_STATED_SHAPE[op.type]) if op.type in _STATED_SHAPE else None
    if stated is not None and stated.ndim == 1 and stated.dtype.kind == "i" and (stated >= 0).all():
        _settle(op.outputs, [tuple(stated.tolist())])
    else:
        for tensor in op.outputs:
            tensor.dynamic = True


def _settle(tensors: Sequence[Tensor], shapes: Sequence[Shape]) -> None:
    for tensor, shape in zip(tensors, shapes, strict=True):
        tensor.shape, tensor.shape_signature = shape, None
        limits.check_shape(shape)


def _without_weights(op: Op) -> Op:
    weights = (
        t for t in op.operands if op.type in _HEAVY and t.data is not None and not (t.bits or t.sparse)
    )
    return op.on({tensor: replace(tensor, data=None) for tensor in weights})


def _blank(op: Op, output: Tensor) -> Tensor:
    """Some kernels believe a declared shape, so declare none where they can do without."""
    if op.type in _NEEDS_DECLARED_SHAPE:
        return replace(output)
    return replace(output, shape=_UNKNOWN, shape_signature=(-1,))


def _probe(ops: Sequence[Op]) -> bool:
    """Settle the outputs of `ops`, unless one of them depends on values.

    LiteRT stops preparing at such an op, so a last op of our own tells whether it came to the end.
    """
    blank = {tensor: _blank(op, tensor) for op in ops for tensor in op.outputs}
    copies = [_without_weights(op.on(blank)) for op in ops]
    start, end = (Tensor("end", shape, np.dtype(np.float32)) for shape in ((1,), _UNKNOWN))
    graph = Graph.of([*copies, Op("NEG", [start], [end])], {end})
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    try:
        interpreter = Interpreter(model_content=graph.to_tflite(), experimental_op_resolver_type=kernels)
        interpreter.allocate_tensors()
    except (RuntimeError, ValueError, MemoryError) as error:
        raise Unprepared(" ".join(str(error).split())) from error
    details = {found["index"]: found for found in interpreter.get_tensor_details()}
    found = {tensor: details[index] for index, tensor in enumerate(graph.tensors()) if index in details}
    if tuple(found[end]["shape"]) == _UNKNOWN:
        return False
    _settle(list(blank), [tuple(found[copy]["shape"].tolist()) for copy in blank.values()])
    for tensor, copy in blank.items():
        if not tensor.bits:  # kernels overrule a declared type too
            tensor.dtype = np.dtype(found[copy]["dtype"])
    for op in ops:
        check_op(op)
    return True
