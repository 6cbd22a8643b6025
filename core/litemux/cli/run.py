import os
from collections import Counter
from contextlib import ExitStack, closing
from functools import cache, partial
from pathlib import Path
from typing import Annotated

import typer

from litemux.cli import options, terminal
from litemux.cli.progress import progress
from litemux.errors import ConfigError, InputError
from litemux.report import Report


def run(
    model: options.Model,
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", help="Pictures, sound, .npy or .npz files, or folders."),
    ],
    backend: options.Backends = None,
    labels: Annotated[Path | None, typer.Option("--labels", "-l", help="A text file of class names.")] = None,
    mean: Annotated[str, typer.Option(help="Pixels become (pixel - mean) / std. One number, or R,G,B.")] = "",
    std: Annotated[str, typer.Option(help="See --mean.")] = "",
    sample_rate: Annotated[int | None, typer.Option(min=1, help="The model's sample rate in Hz.")] = None,
    top: Annotated[int | None, typer.Option(min=1, help="The most results per file. Classes: 5.")] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The lowest score to show. Detections: 0.4.")
    ] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Give the output arrays, not their meaning.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write a .jsonl or .npz file.")
    ] = None,
    draw: Annotated[Path | None, typer.Option(help="Draw the results into this folder.")] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Refuse to run any op on another backend.")
    ] = False,
    signature: options.Signature = None,
    config: options.Config = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
) -> None:
    """Run a model on files. Print classes, detections, segments or arrays."""
    from litemux.cli import results
    from litemux.media.pipeline import Pipeline, in_threads
    from litemux.media.samples import SOUNDS

    if output and output.suffix.lower() not in (".jsonl", ".npz"):
        raise typer.BadParameter("name a .jsonl or .npz file", param_hint="--output")
    written = [path.resolve() for path in (output, draw) if path]
    files = list(dict.fromkeys(file for path in inputs for file in _find(path, written)))
    if output and any(file.name == output.name and file.resolve() == written[0] for file in files):
        raise ConfigError(f"--output {output} would overwrite an input")
    root = Path(os.path.commonpath([os.path.normpath(file.absolute().parent) for file in files]))

    note = cache(terminal.note)  # says each thing once
    with ExitStack() as stack:
        chosen = options.parse_backends(backend)
        runs = 0 if any(file.suffix.lower() in SOUNDS for file in files) else len(files)
        loaded = stack.enter_context(
            options.load(model, chosen, config, signature=signature, strict=strict, runs=runs)
        )
        pipeline = Pipeline(
            loaded,
            note,
            labels=labels,
            mean=_numbers(mean, "--mean"),
            std=_numbers(std, "--std"),
            sample_rate=sample_rate,
            top=top,
            threshold=threshold,
            raw=raw,
        )
        together = len(inputs) == len(loaded.inputs) and all(path.suffix == ".npy" for path in inputs)
        items = [tuple(inputs)] if together else [(file,) for file in files]
        names = results.distinct([spec.name for spec in loaded.outputs])
        single = together or files == inputs[:1]
        write = output and stack.enter_context(results.file_writer(output, names, None if single else root))
        stream = stack.enter_context(closing(pipeline.run(items)))
        if draw:
            drawings = in_threads(partial(results.save_drawing, draw, root, note), stream)
            stream = (drawing.result() for _, drawing in drawings)
        step = stack.enter_context(progress("Running", len(items)))
        failures = 0
        for result in stream:
            if result.error:
                failures += 1
                terminal.fail(result.error, results.title(result))
            if write:
                write(result)
            if json:
                print(results.json_line(names, result))
            elif not (write or result.error):
                results.show_text(names, result)
            step()
        where = _where(loaded.report)
    terminal.note(f"ran {len(items) - failures} of {len(items)} {where}")
    raise typer.Exit(1 if failures else 0)


def _where(report: Report) -> str:
    others = Counter(op.backend for op in report.ops if op.backend != report.backend)
    elsewhere = (f", {count} of {len(report.ops)} ops on {name}" for name, count in others.items())
    return f"on {report.backend} ({report.device}){''.join(elsewhere)}"


def _numbers(text: str, option: str) -> list[float]:
    try:
        return [float(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise typer.BadParameter(
            "give one number, or one per channel with commas", param_hint=option
        ) from None


def _find(path: Path, written: list[Path]) -> list[Path]:
    """A folder stands for the files of known kinds below it, but for hidden ones and this command's own."""
    from litemux.media.samples import SUFFIXES

    if not path.is_dir():
        return [path]
    files: list[Path] = []
    unlistable: list[OSError] = []
    for folder, folders, names in os.walk(path, onerror=unlistable.append):
        own = {target.name for target in written if target.parent == Path(folder).resolve()}
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in own)
        found = (Path(folder, name) for name in sorted(names) if name[0] != "." and name not in own)
        files += (file for file in found if file.suffix.lower() in SUFFIXES)
    files += (Path(error.filename) for error in unlistable)  # to be reported like bad files
    if not files:
        raise InputError(f"{path} holds no pictures, sound, .npy or .npz files")
    return files
