import json

import pytest

import litemux
from litemux import ConfigError
from litemux.config import schema
from litemux_cpu import CpuOptions

TOML = """
[[backend]]
name = "xnnpack"
num_threads = 3

[[backend]]
name = "cpu"
kernels = "reference"

[cache]
dir = "кэш"

[models.twice]
path = "twice.tflite"
backend = [{ name = "cpu", num_threads = 2 }]
"""


@pytest.fixture
def file(tmp_path, double):
    (tmp_path / "twice.tflite").write_bytes(double)
    (tmp_path / "litemux.toml").write_text(TOML, encoding="utf-8")
    return tmp_path / "litemux.toml"


def chosen(*args, **kwargs):
    report = litemux.load(*args, **kwargs).report
    return report.backend, *report.options.values()


def test_a_file_with_relative_paths_and_a_named_model(file, double):
    assert chosen(double, config=file) == ("xnnpack", 3)
    assert chosen("twice", config=file) == ("cpu", 2, "builtin")
    assert any((file.parent / "кэш").iterdir())
    with pytest.raises(ConfigError, match="did you mean 'twice'"):
        litemux.load("twise", config=file)


def test_files_as_editors_save_them(file, double):
    file.write_bytes(b"\xef\xbb\xbf" + TOML.replace("\n", "\r\n").encode())
    assert chosen(double, config=file) == ("xnnpack", 3)
    as_json = file.with_suffix(".JSON")
    as_json.write_text(json.dumps({"$schema": "x", "backend": "cpu"}), encoding="utf-8-sig")
    assert chosen(double, config=as_json)[0] == "cpu"


def test_precedence(file, double, monkeypatch):
    monkeypatch.chdir(file.parent)
    assert litemux.load(double).report.trials  # the working directory's file is not picked up
    monkeypatch.setenv("LITEMUX_CONFIG", str(file))
    assert chosen(double) == ("xnnpack", 3)
    monkeypatch.setenv("LITEMUX_BACKEND", "cpu")
    assert chosen(double) == ("cpu", 1, "reference")
    assert not (file.parent / "кэш").exists()
    assert chosen(double, "xnnpack") == ("xnnpack", 3)
    assert chosen(double, CpuOptions(num_threads=2)) == ("cpu", 2, "builtin")
    assert chosen(double, config={"backend": "xnnpack"}) == ("xnnpack", 1)
    monkeypatch.setenv("LITEMUX_BACKEND", "xnpack")
    with pytest.raises(ConfigError, match=r"LITEMUX_BACKEND.*did you mean 'xnnpack'"):
        litemux.load(double)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "num_threads = 3",
            "num_thread = 3",
            r"backend\[0\]: unknown key 'num_thread' \(did you mean 'num_threads'",
        ),
        ("num_threads = 3", "num_threads = 0", r"backend\[0\].num_threads: .* 1, not 0"),
        ("num_threads = 3", "num_threads = true", "num_threads takes a number"),
        ('"reference"', '"referense"', r"backend\[1\].kernels: .*'reference'\?\); allowed: 'builtin', 'ref"),
        ('"xnnpack"', '"XNNPACK"', r"backend\[0\]: .*did you mean 'xnnpack'.*allowed: 'cpu'"),
        ('name = "xnnpack"', "", r'backend\[0\]: .*"name"'),
        ("[cache]", "[cahce]", "did you mean 'cache'"),
        ("path =", "#", "models.twice.path: Field required"),
        ("[cache]", "[cache", "not valid TOML.*line 10"),
    ],
)
def test_an_error_names_file_key_and_values(file, double, old, new, message):
    file.write_text(TOML.replace(old, new), encoding="utf-8")
    with pytest.raises(ConfigError, match=f"litemux.toml.*{message}"):
        litemux.load(double, config=file)


@pytest.mark.parametrize(
    "arguments",
    [
        {"backend": []},
        {"backend": 3},
        {"backend": ["auto", "cpu"]},
        {"config": 3},
        {"config": "absent.toml"},
        {"custom_ops": {"A": 3}},
        {"custom_ops": [len]},
    ],
)
def test_bad_arguments(double, arguments):
    with pytest.raises(ConfigError):
        litemux.load(double, **arguments)


def test_the_schema_has_each_installed_backend_s_options(fake):
    document = json.loads(json.dumps(schema()))
    backends = {kind.get("title"): kind for kind in document["$defs"]["Backend"]["anyOf"]}
    assert backends["fake"]["properties"]["name"] == {"const": "fake"}
    assert backends["cpu"]["properties"]["kernels"]["enum"] == ["builtin", "reference"]
    assert {"$ref": "#/$defs/Backend"} in document["properties"]["backend"]["anyOf"]
