import json
import logging
import os
import resource
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from litemux import demo
from litemux.cache import DiskCache
from litemux.cli.progress import progress
from litemux.plugin import Graph
from litemux.registry import registry
from litemux.testing import Builder


def test_demo_answers_on_each_usable_backend(cli):
    usable = {backend["name"] for backend in cli("backends --json").json if backend["available"]}
    report = cli("demo --json").json
    assert {result["backend"] for result in report["results"]} | set(report["skipped"]) == usable
    answers = {result["backend"]: result["digit"] for result in report["results"]}
    assert [answers[name] for name in ("cpu", "xnnpack", "gpu_cl")] == [demo.DIGIT] * 3
    assert demo.MODEL.stat().st_size < 300_000


def test_demo_prints_answer_and_time(cli):
    row = next(line for line in cli("demo -b cpu").out.splitlines() if line.startswith("cpu")).split()
    assert int(row[1]) == demo.DIGIT
    assert float(row[3]) > 0


def test_without_extras_the_commands_say_what_to_install(cli):
    def run_without(module, *words):
        code = f"import sys; sys.modules[{module!r}] = None; from litemux.cli import main; main()"
        return subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)

    assert "litemux[gpu]" in run_without("pyopencl", "backends").stdout
    assert "litemux[media]" in run_without("PIL", "run", "model.tflite", "digit.png").stderr
    assert run_without("PIL", "run", "model.tflite", "input.npy").returncode == 0


def test_bench_compares_side_by_side(cli):
    Path("a$^$.tflite").write_bytes(demo.MODEL.read_bytes())
    report = cli("bench a$^$.tflite -b cpu -b xnnpack:num_threads=1 --seconds 0.01 --chart c.svg --json").json
    assert {result["backend"] for result in report["results"]} == {"cpu", "xnnpack num_threads=1"}
    for times in (result["seconds"] for result in report["results"]):
        assert 0 < times["minimum"] <= times["median"] <= times["p90"] <= times["p99"]
    assert "a$^$.tflite" in Path("c.svg").read_text()
    assert "p99" in cli("bench model.tflite -b cpu --seconds 0 -i digit.png").out
    assert "Android" in cli("bench model.tflite -b cpu,nnapi", status=1).err


def test_check_gives_a_verdict_per_backend(cli):
    verdicts = cli("check model.tflite -b cpu,xnnpack -i digit.png --json").json
    assert [(verdict["backend"], verdict["status"]) for verdict in verdicts] == [
        ("cpu", "ok"),
        ("xnnpack", "ok"),
    ]
    assert "skipped" in cli("check model.tflite -b cpu,nnapi", status=1).out


def test_check_names_the_op_that_diverges(cli, monkeypatch):
    backend = registry().get("xnnpack")
    compile_rightly = backend.compile

    def compile_wrongly(graph, options, context):
        ops = [replace(op, type="COS") if op.type == "SIN" else op for op in graph.ops]
        return compile_rightly(Graph(graph.inputs, graph.outputs, ops), options, context)

    monkeypatch.setattr(backend, "compile", compile_wrongly)
    builder = Builder()
    sine = builder.op("SIN", builder.dense(builder.input((1, 8)), 8))
    Path("sine.tflite").write_bytes(builder.tflite(builder.dense(sine, 8)))
    assert "first diverges at op 1 (SIN)" in cli("check sine.tflite -b xnnpack", status=1).out


def test_inspect_describes_and_places(cli):
    found = cli("inspect model.tflite -b cpu --json").json
    (entry,) = found["signatures"]
    assert (entry["inputs"][0]["name"], entry["inputs"][0]["shape"]) == ("image", [1, 32, 32, 1])
    assert entry["ops"]["CONV_2D"] == 4
    assert [op["backend"] for op in found["report"]["ops"]] == ["cpu"] * sum(entry["ops"].values())
    assert cli("inspect model.tflite -b cpu --ops").out.split()[-3:] == ["9", "SOFTMAX", "cpu"]


def test_inspect_describes_what_cannot_run(cli, test_data):
    text = cli("inspect", test_data / "models/coral_mobilenet_v1_0_25_128_quant_edgetpu.tflite").out
    for part in (
        "uint8[1, 128, 128, 3]",
        "zero point 128",
        "mean 127.5",
        "1001 labels",
        "cannot run here",
        "Edge TPU",
    ):
        assert part in text
    signatures = cli("inspect --json", test_data / "models/litert_multi_signatures.tflite").json["signatures"]
    assert [entry["name"] for entry in signatures] == ["add", "sub"]


def test_profile_covers_every_op_and_writes_a_trace(cli):
    assert "CONV_2D" in cli("profile model.tflite --runs 2 --trace trace.json").out
    assert any(event.get("dur", 0) > 0 for event in json.loads(Path("trace.json").read_text())["traceEvents"])
    timings = cli("profile model.tflite --runs 2 --json").json["timings"]
    assert sorted(op for timing in timings for op in timing["ops"]) == list(range(10))


def test_schema_knows_the_backends_options(cli):
    schema = cli("schema")
    assert "backend" in schema.json["properties"]
    assert "num_threads" in schema.out


def test_cache_is_shown_moved_and_cleared(cli, cache_dir):
    DiskCache().put_json("tuning", ["layer"], {"tile": 4})
    cli("run model.tflite input.npy")
    assert str(cache_dir) in cli("cache").out
    cli("cache export tuning.json")
    Path("other.toml").write_text('[cache]\ndir = "other"\n')
    cli("cache -c other.toml import tuning.json")
    assert DiskCache(Path("other")).get_json("tuning", ["layer"]) == {"tile": 4}
    assert "did you mean 'tuning'" in cli("cache clear tunning", status=1).err
    cli("cache clear tuning")
    assert "model" in (kinds := cli("cache --json").json["kinds"])
    assert "tuning" not in kinds
    cli("cache clear")
    assert cli("cache show --json").json["kinds"] == {}


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a terminal")
def test_progress_shows_on_a_terminal_only(monkeypatch, capsys):
    def work():
        with progress("Running", 2) as step:
            logging.getLogger("litemux.progress").info("tuning [bold]%s", "\x07layer")
            print("[red]result")
            step()

    work()
    assert capsys.readouterr() == ("[red]result\n", "")
    screen, device = os.openpty()
    with os.fdopen(device, "w") as stream, os.fdopen(screen, "rb", buffering=0) as shown:
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(sys, "stderr", stream)
        monkeypatch.setattr(sys, "stdout", stream)
        work()
        text = b""
        print("end", file=stream, flush=True)
        while b"end" not in text:
            text += shown.read(4096)
    assert rb"tuning [bold]\x07layer" in text
    assert b"1/2" in text
    assert b"[red]result" in text


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("cache export", "tuning.json"),
        ("profile model.tflite --runs 1 --trace", "trace.json"),
        ("bench model.tflite -b cpu --seconds 0.01 --chart", "chart.svg"),
        ("run model.tflite input.npy --output", "results.npz"),
    ],
)
def test_a_full_disk_spares_the_file_that_was_there(cli, command, name):
    Path(name).write_text("earlier")
    cli(command, f"whole-{name}")  # so that every cache is written
    before, limits = set(Path().iterdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        done = cli(command, name, status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"{name}: File too large" in done.err
    assert Path(name).read_text() == "earlier"
    assert set(Path().iterdir()) == before


def test_a_run_that_fails_spares_an_earlier_output_in_a_read_only_folder(cli, monkeypatch):
    Path("results.jsonl").write_text("earlier")
    Path("bad.npy").write_text("junk")
    monkeypatch.setattr("os.access", lambda path, mode: not Path(path).is_dir())  # root may write anywhere
    cli("run model.tflite bad.npy --output results.jsonl", status=1)
    assert Path("results.jsonl").read_text() == "earlier"
