"""The bytes of a .tflite file to a validated `ModelFile`."""

import struct
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as tflite

from litemux.errors import ModelError
from litemux.graph import buffers, custom_options, limits, schema
from litemux.graph.files import require_tflite
from litemux.graph.ir import Array, Graph, ModelFile, Op, Quantization, Signature, Tensor
from litemux.graph.validation import validate

# What the generated accessors raise when an offset in the file leads nowhere.
_BAD_OFFSET = (struct.error, TypeError, IndexError, AttributeError, OverflowError)


def read(data: bytes, name: str = "the model") -> ModelFile:
    """Parse and validate a model. Its constants are views of `data`."""
    require_tflite(data, name)
    try:
        return replace(_Reader(data).model(), name=name)
    except ModelError as error:
        raise ModelError(f"{name} is not a usable model: {error}") from None
    except (*_BAD_OFFSET, ValueError) as error:
        raise ModelError(
            f"{name} is cut off or damaged: it refers to data outside its {len(data):,} bytes. "
            "Download or copy it again."
        ) from error


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _vector(found: Any) -> Any:
    """An absent vector is read as 0."""
    return found if isinstance(found, np.ndarray) else np.empty(0, np.uint8)


def _index(index: int, count: int, what: str) -> int:
    if not 0 <= index < count:
        raise ModelError(f"it refers to {what} {index}, but has {count}")
    return index


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.root = tflite.Model.GetRootAs(data)
        self.totals: Counter[limits.Limit] = Counter()
        self.repaired = False
        self.buffer_count = self.root.BuffersLength()
        self.codes: dict[int, tuple[str, bool, int]] = {}
        self.graphs: dict[int, Graph] = {}
        self.tensors: dict[int, list[Tensor]] = {}
        self.call_stack: list[int] = []

    def spend(self, limit: limits.Limit, amount: int) -> None:
        self.totals[limit] += amount
        limit.check(self.totals[limit])

    def model(self) -> ModelFile:
        root = self.root
        if root.Version() != 3:
            raise ModelError(f"its schema version is {root.Version()}, and only 3 is known")
        count = root.SubgraphsLength()
        _index(0, count, "subgraph")
        limits.SUBGRAPHS.check(max(count, root.SignatureDefsLength(), root.MetadataLength()))
        for index in range(count):  # before any real work, so that a refusal is quick
            self.spend(limits.OPS, root.Subgraphs(index).OperatorsLength())
            self.spend(limits.TENSORS, root.Subgraphs(index).TensorsLength())
        graphs = [self.graph(index) for index in range(count)]
        signatures = dict(self.signature(root.SignatureDefs(i)) for i in range(root.SignatureDefsLength()))
        metadata = dict(self.metadata(root.Metadata(i)) for i in range(root.MetadataLength()))
        model = ModelFile(graphs, signatures, metadata, [self.tensors[i] for i in range(count)], self.data)
        if self.repaired:
            model.data = model.to_tflite()
        return model

    def metadata(self, table: Any) -> tuple[str, bytes]:
        raw = self.buffer(table.Buffer())
        self.spend(limits.METADATA_BYTES, raw.size)
        return _text(table.Name()), raw.tobytes()

    def signature(self, table: Any) -> tuple[str, Signature]:
        graph = self.graph(table.SubgraphIndex())

        def named(entry: Any, count: int, tensors: list[Tensor]) -> dict[str, Tensor]:
            self.spend(limits.OPERANDS, count)
            by_index = {tensor.index: tensor for tensor in tensors}
            indices = {_text(item.Name()): item.TensorIndex() for item in map(entry, range(count))}
            if not by_index.keys() >= set(indices.values()):
                raise ModelError("a signature names a tensor that is no input or output of its subgraph")
            return {name: by_index[index] for name, index in indices.items()}

        inputs = named(table.Inputs, table.InputsLength(), graph.inputs)
        outputs = named(table.Outputs, table.OutputsLength(), graph.outputs)
        return _text(table.SignatureKey()), Signature(graph, inputs, outputs)

    def graph(self, index: int) -> Graph:
        if index in self.call_stack:
            raise ModelError(f"subgraph {index} calls itself")
        if index not in self.graphs:
            table = self.root.Subgraphs(_index(index, self.root.SubgraphsLength(), "subgraph"))
            self.call_stack.append(index)
            limits.CALL_DEPTH.check(len(self.call_stack))
            tensors = self.tensors[index] = [self.tensor(table, i) for i in range(table.TensorsLength())]
            graph = self.graphs[index] = Graph(
                self.pick(tensors, table.InputsAsNumpy()),
                self.pick(tensors, table.OutputsAsNumpy()),
                [self.op(table.Operators(i), i, tensors) for i in range(table.OperatorsLength())],
            )
            self.call_stack.pop()
            limits.CALL_DEPTH.check(graph.depth)  # callees that were read earlier never showed on the stack
            self.settle_constants(graph)
            validate(graph)
        return self.graphs[index]

    def settle_constants(self, graph: Graph) -> None:
        """An input is never a constant, and an empty tensor that nothing computes needs no buffer."""
        computed = {*graph.inputs, *(tensor for op in graph.ops for tensor in op.outputs)}
        for tensor in graph.inputs:
            self.repaired |= tensor.data is not None
            tensor.data = None
        for tensor in (tensor for op in graph.ops for tensor in op.operands):
            if tensor.size == 0 and tensor not in computed:
                tensor.data = np.empty(tensor.shape, tensor.dtype)

    def pick(self, tensors: list[Tensor], indices: Any, optional: bool = False) -> list[Any]:
        indices = _vector(indices)
        self.spend(limits.OPERANDS, indices.size)
        count = len(tensors)
        return [
            None if optional and i == -1 else tensors[_index(i, count, "tensor")] for i in indices.tolist()
        ]

    def span(self, offset: int, size: int) -> Array:
        return np.frombuffer(self.data, np.uint8, size, offset)

    def buffer(self, index: int) -> Array:
        if index == 0:
            return self.span(0, 0)
        table = self.root.Buffers(_index(index, self.buffer_count, "buffer"))
        offset = table.Offset()  # set where the bytes lie past the flatbuffer, as in files over 2 GB
        return self.span(offset, table.Size()) if offset > 1 else _vector(table.DataAsNumpy())

    def tensor(self, subgraph: Any, index: int, quantized: bool = True) -> Tensor:
        table = subgraph.Tensors(_index(index, subgraph.TensorsLength(), "tensor"))
        name = _text(table.Name())
        shape, signature = _vector(table.ShapeAsNumpy()), _vector(table.ShapeSignatureAsNumpy())
        limits.RANK.check(max(shape.size, signature.size))
        if (element := schema.ELEMENT_TYPES.get(table.Type())) is None:
            raise ModelError(f"tensor {name!r} has the unknown type {table.Type()}")
        tensor = Tensor(name, tuple(shape.tolist()), element[0], index=index, bits=element[1])
        tensor.shape_signature = tuple(signature.tolist()) or None
        tensor.is_variable = bool(table.IsVariable())
        if table.ExternalBuffer():
            raise ModelError(f"tensor {name!r} is stored in another file; export the model as one file")
        limits.check_shape(tensor.shape)
        self.spend(limits.TENSOR_BYTES, tensor.nbytes)
        raw, sparsity = self.buffer(table.Buffer()), table.Sparsity()
        if sparsity:
            self.spend(limits.SPARSE_BYTES, tensor.nbytes)
            limits.RANK.check(sparsity.DimMetadataLength() // 2)
            sparsity = tflite.SparsityParametersT.InitFromObj(sparsity)
            tensor.sparse = sparsity, raw
        if raw.size or sparsity:
            try:
                tensor.data = buffers.decode(tensor, raw, sparsity)
            except ValueError as error:
                raise ModelError(f"constant {name!r} is wrong: {error}") from None
        else:
            limits.COMPUTED_BYTES.check(tensor.nbytes)
        if quantized and (quantization := table.Quantization()):
            tensor.quantization = self.quantization(subgraph, quantization, tensor)
        return tensor

    def quantization(self, subgraph: Any, table: Any, tensor: Tensor) -> Quantization | None:
        kind = table.DetailsType()
        if kind == tflite.QuantizationDetails.BlockwiseQuantization:
            details = tflite.QuantizationDetailsCreator(kind, table.Details())
            scale = self.block_parameters(subgraph, details.scales).astype(np.float32)
            zero = self.block_parameters(subgraph, details.zeroPoints) if details.zeroPoints >= 0 else 0
            block = details.blockSize
            if block < 1 or tensor.shape[-1] % block or scale.size * block != tensor.size:
                raise ModelError(f"the quantization blocks of {tensor.name!r} do not fit its shape")
            scale = scale.reshape(*tensor.shape[:-1], -1)
            return Quantization(scale, np.resize(zero, scale.shape).astype(np.int64), block_size=block)
        if kind > tflite.QuantizationDetails.BlockwiseQuantization:
            raise ModelError(f"tensor {tensor.name!r} has an unsupported kind of quantization ({kind})")
        scale, zero = _vector(table.ScaleAsNumpy()), _vector(table.ZeroPointAsNumpy())
        if not scale.size:
            return None
        axis = table.QuantizedDimension()
        if axis and len(tensor.shape) == 1:  # some converters copy the weights' axis to their bias
            axis, self.repaired = 0, True
        if scale.size == 1:
            axis = 0
        elif axis < 0 or tensor.shape[axis : axis + 1] != scale.shape:
            raise ModelError(f"tensor {tensor.name!r} has {scale.size} scales, which fit no axis {axis}")
        if zero.size not in (1, scale.size):
            raise ModelError(f"tensor {tensor.name!r} has {scale.size} scales and {zero.size} zero points")
        return Quantization(scale, zero if zero.size == scale.size else np.repeat(zero, scale.size), axis)

    def block_parameters(self, subgraph: Any, index: int) -> Array:
        data = self.tensor(subgraph, index, quantized=False).data
        if data is None:
            raise ModelError(f"tensor {index} should hold quantization parameters, but is no constant")
        return data

    def code(self, index: int) -> tuple[str, bool, int]:
        if index not in self.codes:
            table = self.root.OperatorCodes(_index(index, self.root.OperatorCodesLength(), "op code"))
            number = max(table.BuiltinCode(), table.DeprecatedBuiltinCode())
            if number not in schema.OP_NAMES:
                raise ModelError(f"op code {number} is unknown; a newer ai-edge-litert may know it")
            is_custom = number == tflite.BuiltinOperator.CUSTOM
            name = _text(table.CustomCode()) if is_custom else schema.OP_NAMES[number]
            if is_custom and name in schema.OP_CODES:
                raise ModelError(f"a custom op bears the name of the built-in {name}")
            self.codes[index] = name, is_custom, table.Version()
        return self.codes[index]

    def op(self, table: Any, index: int, tensors: list[Tensor]) -> Op:
        name, is_custom, version = self.code(table.OpcodeIndex())
        inputs = self.pick(tensors, table.InputsAsNumpy(), optional=True)
        op = Op(name, inputs, self.pick(tensors, table.OutputsAsNumpy()), {}, is_custom, version, (index,))
        op.intermediates = self.pick(tensors, table.IntermediatesAsNumpy())
        if is_custom:
            offset = table.LargeCustomOptionsOffset()
            raw = self.span(offset, table.LargeCustomOptionsSize()) if offset > 1 else None
            op.custom_options = _vector(table.CustomOptionsAsNumpy() if raw is None else raw).tobytes()
            self.spend(limits.FILE_BYTES, len(op.custom_options))
            op.options = custom_options.decode(name, op.custom_options)
        elif layout := schema.options_table(name):
            union, code, table_class = layout
            stored = getattr(table, f"BuiltinOptions{union}")()
            present = stored is not None and getattr(table, f"BuiltinOptions{union}Type")() == code
            options = table_class.InitFromBuf(stored.Bytes, stored.Pos) if present else table_class()
            try:
                op.options = schema.decode_options(options, self.graph)
            except ValueError as error:
                raise ModelError(f"op {index} ({name}): {error}") from None
        return op
