from __future__ import annotations

from collections import Counter
from dataclasses import asdict, astuple
from typing import TYPE_CHECKING, Annotated, Any

import typer

from litemux.cli import options, terminal
from litemux.errors import CompileError, DeviceError, ModelError, Unavailable

if TYPE_CHECKING:
    from litemux.media.metadata import TensorMetadata
    from litemux.source import Source
    from litemux.specs import TensorSpec


def inspect(
    model: options.Model,
    backend: options.Backends = None,
    ops: Annotated[bool, typer.Option("--ops", help="List every op with its place.")] = False,
    signature: options.Signature = None,
    config: options.Config = None,
    json: options.Json = False,
) -> None:
    """Describe a model, and say where each op would run."""
    from litemux.loading import open_model

    description = _describe(open_model(model, config=config))
    report = obstacle = None
    try:
        with options.load(
            model, options.parse_backends(backend), config, to_run=False, signature=signature
        ) as loaded:
            report = loaded.report
    except (CompileError, DeviceError, ModelError, Unavailable) as error:
        obstacle = str(error)
    if json:
        terminal.show_json(description | {"report": report and report.to_dict(), "cannot_run": obstacle})
        return
    terminal.show_table(
        ("file", description["file"]), ("bytes", f"{description['bytes']:,}"), *description["about"].items()
    )
    for entry in description["signatures"]:
        terminal.show("", *[f"signature {entry['name']}"] * (entry["name"] is not None))
        rows = [(side[:-1], *_cells(tensor)) for side in ("inputs", "outputs") for tensor in entry[side]]
        terminal.show_table(("", "name", "type", "quantization", "metadata"), *rows)
        terminal.show("ops: " + ", ".join(f"{count} {name}" for name, count in entry["ops"].items()))
    terminal.show("", *str(report or f"It cannot run here: {obstacle}").split("\n"))
    if report and ops:
        terminal.show("")
        terminal.show_table(("op", "type", "backend", "reason"), *map(astuple, report.ops))


def _describe(source: Source) -> dict[str, Any]:
    from litemux.media.metadata import read_metadata

    signatures = []
    for entry in source.entries:
        metadata = read_metadata(source.parsed, source.data, entry.subgraph)
        signatures.append(
            {
                "name": entry.name,
                "inputs": list(map(_tensor, entry.inputs, metadata.inputs)),
                "outputs": list(map(_tensor, entry.outputs, metadata.outputs)),
                "ops": dict(Counter(entry.op_types).most_common()),
                "stateful": entry.stateful,
            }
        )
    return {"file": source.name, "bytes": len(source.data), "about": metadata.about, "signatures": signatures}


def _tensor(spec: TensorSpec, metadata: TensorMetadata) -> dict[str, Any]:
    return {
        "name": spec.name,
        "dtype": "string" if spec.dtype.kind == "S" else spec.dtype.name,
        "shape": spec.shape,
        "shape_signature": spec.shape_signature or spec.shape,
        "quantization": spec.quantization and spec.quantization._asdict(),
        "metadata": {key: value for key, value in asdict(metadata).items() if value},
    }


def _cells(tensor: dict[str, Any]) -> tuple[str, ...]:
    shape = ", ".join("?" if size < 0 else str(size) for size in tensor["shape_signature"])
    scaling, metadata = tensor["quantization"], tensor["metadata"]
    quantization = "per channel" if scaling else ""
    if scaling and isinstance(scaling["scale"], float):
        quantization = "scale {scale:.6g}, zero point {zero_point}".format(**scaling)
    facts = [
        metadata.get("name"),
        *(f"{key} {'/'.join(f'{n:g}' for n in metadata[key])}" for key in ("mean", "std") if key in metadata),
        f"{metadata['sample_rate']} Hz" if "sample_rate" in metadata else None,
        f"{len(metadata['labels'])} labels" if "labels" in metadata else None,
    ]
    return tensor["name"], f"{tensor['dtype']}[{shape}]", quantization, ", ".join(filter(None, facts))
