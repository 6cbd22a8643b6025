"""A model's bytes, and what a load must know of them, cached so that a later load parses nothing."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from litemux.cache import DiskCache, code_version
from litemux.errors import LitemuxError, UnknownName, unknown
from litemux.graph.ir import Graph, ModelFile, Quantization, Signature, Tensor
from litemux.specs import TensorSpec
from litemux.work import total_flops


@dataclass(frozen=True, eq=False)
class Entry:
    """A subgraph that can be called: a signature's, or the first."""

    name: str | None
    subgraph: int
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    op_types: list[str]
    custom_ops: list[str]  # also those in the subgraphs that it calls
    flops: int
    stateful: bool
    loops: bool


class Source:
    """`data` is the file's own bytes. `entries` starts with the first subgraph's."""

    def __init__(self, data: bytes, name: str, cache: DiskCache) -> None:
        self.data = data
        self.name = name
        self.key = (xxhash.xxh3_128_hexdigest(data), code_version(__name__))
        summary = cache.get_json("model", self.key)
        if summary is None:
            from litemux.graph.shapes import verify

            verify(self.parsed)
            summary = _summarize(self.parsed, repaired=self.parsed.data is not data)
            cache.put_json("model", self.key, summary)
        self.repaired: bool = summary["repaired"]
        self.entries = [_read_entry(entry) for entry in summary["entries"]]
        self.signatures = {entry.name: entry for entry in self.entries if entry.name is not None}

    def entry(self, signature: str | None) -> Entry:
        """Without a name, the only signature, or else the first subgraph."""
        if signature is None:
            return next(iter(self.signatures.values())) if len(self.signatures) == 1 else self.entries[0]
        if signature not in self.signatures:
            raise UnknownName(unknown("signature", signature, self.signatures))
        return self.signatures[signature]

    @cached_property
    def parsed(self) -> ModelFile:
        from litemux.graph.reader import read

        return read(self.data, self.name)


def tensor_to_json(tensor: Tensor) -> dict[str, Any]:
    """Describe a tensor that is no constant."""
    q = tensor.quantization
    return {
        **{
            key: getattr(tensor, key)
            for key in ("name", "shape", "index", "shape_signature", "bits", "dynamic")
        },
        "dtype": tensor.dtype.str,
        "quantization": q and [q.scale.tolist(), q.zero_point.tolist(), q.axis, q.block_size],
    }


def tensor_from_json(stored: dict[str, Any]) -> Tensor:
    q, signature = stored["quantization"], stored["shape_signature"]
    return replace(
        Tensor(**stored),
        shape=tuple(stored["shape"]),
        shape_signature=signature and tuple(signature),
        dtype=np.dtype(stored["dtype"]),
        quantization=q and Quantization(np.array(q[0], np.float32), np.array(q[1], np.int64), *q[2:]),
    )


def _summarize(file: ModelFile, repaired: bool) -> dict[str, Any]:
    named: list[tuple[str | None, Signature]] = list(file.signatures.items())
    if all(signature.graph is not file.graphs[0] for _, signature in named):
        named.append((None, Signature(file.graphs[0], {}, {})))
    entries = [_describe(name, signature, file.graphs.index(signature.graph)) for name, signature in named]
    return {"repaired": repaired, "entries": sorted(entries, key=lambda entry: entry["subgraph"])}


def _describe(name: str | None, signature: Signature, subgraph: int) -> dict[str, Any]:
    graph = signature.graph
    input_names = {tensor: name for name, tensor in signature.inputs.items()}
    output_names = {tensor: name for name, tensor in signature.outputs.items()}
    outputs = zip(graph.outputs, _with_true_shapes(graph), strict=True)
    ops = list(graph.all_ops())
    return {
        "name": name,
        "subgraph": subgraph,
        "inputs": [(tensor_to_json(t), input_names.get(t, t.name)) for t in graph.inputs],
        "outputs": [(tensor_to_json(shaped), output_names.get(t, t.name)) for t, shaped in outputs],
        "op_types": [op.type for op in graph.ops],
        "custom_ops": sorted({op.type for op in ops if op.is_custom}),
        "flops": total_flops(ops),
        "stateful": graph.stateful,
        "loops": any(op.type.endswith("WHILE") for op in ops),
    }


def _with_true_shapes(graph: Graph) -> list[Tensor]:
    """Some converters leave the outputs' shapes empty, for the runtime to work out."""
    if all(tensor.shape for tensor in graph.outputs):
        return graph.outputs
    from litemux.graph.shapes import resolve

    try:
        return [replace(t, shape=r.shape) for t, r in zip(graph.outputs, resolve(graph).outputs, strict=True)]
    except LitemuxError:  # for the backend to report
        return graph.outputs


def _read_entry(stored: dict[str, Any]) -> Entry:
    specs: dict[str, Any] = {
        side: tuple(TensorSpec.of(tensor_from_json(tensor), name) for tensor, name in stored[side])
        for side in ("inputs", "outputs")
    }
    return Entry(**stored | specs)
