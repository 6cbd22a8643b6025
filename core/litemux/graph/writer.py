"""Graphs to the bytes of a .tflite file."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as tflite

from litemux.graph import buffers, schema
from litemux.graph.ir import Array, Graph, Op, Quantization, Signature, Tensor, constant

_ALIGNMENT = 16
_MAX_FLATBUFFER_DATA = 2**31 - 2**27  # offsets are 32 bits, and the tables need room too


def write(
    graphs: Sequence[Graph],
    signatures: Mapping[str, Signature] | None = None,
    metadata: Mapping[str, bytes] | None = None,
) -> bytes:
    """The first graph is the main one. Graphs that they call are written too."""
    every_graph = list(dict.fromkeys([*graphs, *(g for graph in graphs for g in graph.with_callees())]))
    return _Writer(every_graph).model(signatures or {}, metadata or {})


class _Packer:
    """Stands in for an object of the schema's API, to pack a table in a way of its own."""

    def __init__(self, pack: Callable[[Any], int]) -> None:
        self.Pack = pack


class _Writer:
    def __init__(self, graphs: list[Graph]) -> None:
        self.numbers = {graph: number for number, graph in enumerate(graphs)}
        self.indices = {graph: {t: i for i, t in enumerate(graph.tensors())} for graph in graphs}
        self.codes: dict[tuple[str, bool, int], int] = {}
        self.buffers = [tflite.BufferT()]
        self.buffer_numbers: dict[tuple[int, int], int] = {}
        # Constants follow the tables, so that they are copied once, by the final join.
        self.tail: list[Any] = []
        self.tail_size = 0
        self.head_size = 0

    def model(self, signatures: Mapping[str, Signature], metadata: Mapping[str, bytes]) -> bytes:
        model = tflite.ModelT(version=3, buffers=self.buffers)
        model.subgraphs = [self.graph(graph) for graph in self.numbers]
        model.signatureDefs = [self.signature(*item) for item in signatures.items()]
        model.metadata = [
            tflite.MetadataT(name, self.buffer(np.frombuffer(raw, np.uint8)))
            for name, raw in metadata.items()
        ]
        model.operatorCodes = []
        for name, is_custom, version in self.codes:
            code = schema.OP_CODES["CUSTOM" if is_custom else name]
            custom_code = name if is_custom else None
            model.operatorCodes.append(tflite.OperatorCodeT(min(code, 127), custom_code, version, code))
        head = self.pack(model)
        if self.tail_size > _MAX_FLATBUFFER_DATA:  # buffers hold absolute offsets, which are known only now
            self.head_size = len(head)
            head = self.pack(model)
        return b"".join([head, *self.tail])

    def pack(self, model: Any) -> Any:
        builder = flatbuffers.Builder(1 << 12)
        builder.Prep(_ALIGNMENT, 0)
        builder.Finish(model.Pack(builder), b"TFL3")
        return builder.Output()

    def buffer(self, raw: Array) -> int:
        key = raw.ctypes.data, raw.size  # `tail` keeps each array alive, so an address names its bytes
        if key not in self.buffer_numbers:
            padding = -(self.tail_size + 4) % _ALIGNMENT
            start = self.tail_size + padding + 4
            self.tail += [bytes(padding) + (raw.size % 2**32).to_bytes(4, "little"), raw]
            self.tail_size = start + raw.size

            def pack(builder: Any) -> int:
                if self.tail_size > _MAX_FLATBUFFER_DATA:
                    return int(tflite.BufferT(offset=self.head_size + start, size=raw.size).Pack(builder))
                tflite.BufferStart(builder)
                tflite.BufferAddData(builder, 4 - start)  # the builder counts backwards from the head's end
                return int(tflite.BufferEnd(builder))

            self.buffer_numbers[key] = len(self.buffers)
            self.buffers.append(_Packer(pack))
        return self.buffer_numbers[key]

    def signature(self, key: str, signature: Signature) -> Any:
        index = self.indices[signature.graph]
        inputs, outputs = (
            [tflite.TensorMapT(name, index[tensor]) for name, tensor in named.items()]
            for named in (signature.inputs, signature.outputs)
        )
        return tflite.SignatureDefT(inputs, outputs, key, self.numbers[signature.graph])

    def graph(self, graph: Graph) -> Any:
        index = self.indices[graph]
        tensors = list(index)  # grows, as block-wise scales are tensors too
        return tflite.SubGraphT(
            tensors=[self.tensor(tensor, tensors) for tensor in tensors],
            inputs=[index[tensor] for tensor in graph.inputs],
            outputs=[index[tensor] for tensor in graph.outputs],
            operators=[self.op(op, index) for op in graph.ops],
        )

    def tensor(self, tensor: Tensor, tensors: list[Tensor]) -> Any:
        has_bytes = tensor.data is not None and tensor.size
        return tflite.TensorT(
            shape=tensor.shape,
            type=schema.TYPE_CODES[tensor.dtype, tensor.bits],
            buffer=self.buffer(buffers.encode(tensor, tensor.data)) if has_bytes else 0,  # type: ignore[arg-type]
            name=tensor.name,
            quantization=tensor.quantization and _quantization(tensor.quantization, tensors),
            isVariable=tensor.is_variable,
            sparsity=tensor.sparse and tensor.sparse[0],
            shapeSignature=tensor.shape_signature,
            hasRank=True,
        )

    def op(self, op: Op, index: Mapping[Tensor, int]) -> Any:
        table = tflite.OperatorT(
            opcodeIndex=self.codes.setdefault((op.type, op.is_custom, op.version), len(self.codes)),
            inputs=[-1 if tensor is None else index[tensor] for tensor in op.inputs],
            outputs=[index[tensor] for tensor in op.outputs],
            intermediates=[index[tensor] for tensor in op.intermediates] or None,
        )
        if op.is_custom:
            table.customOptions = np.frombuffer(op.custom_options, np.uint8) if op.custom_options else None
        elif layout := schema.options_table(op.type):
            union, code, table_class = layout
            options = schema.encode_options(table_class, op.options, self.numbers)
            setattr(table, f"builtinOptions{union}Type", code)
            setattr(table, f"builtinOptions{union}", options)
        return table


def _quantization(q: Quantization, tensors: list[Tensor]) -> Any:
    if not q.block_size:
        scale, zero_point = q.scale.astype(np.float32), q.zero_point.astype(np.int64)
        return tflite.QuantizationParametersT(scale=scale, zeroPoint=zero_point, quantizedDimension=q.axis)
    details = tflite.BlockwiseQuantizationT(scales=len(tensors), zeroPoints=-1, blockSize=q.block_size)
    tensors.append(constant("block_scales", q.scale.astype(np.float16)))
    if q.zero_point.any():
        details.zeroPoints = len(tensors)
        tensors.append(constant("block_zero_points", q.zero_point.astype(np.int32)))
    kind = tflite.QuantizationDetails.BlockwiseQuantization
    return tflite.QuantizationParametersT(detailsType=kind, details=details)
