"""`quantize RUN` and `bench RUN` after the cache has lost the run's files."""

import json
import shutil
from pathlib import Path

import pytest

from edgeeval.engines.gguf import converter
from tests.support import models
from tests.support.commands import cli, cli_json, process, refusal, write_suite
from tests.support.servers import Hub, serving

QUICK = ["--prompts", 1, "--repeats", 1, "--max-tokens", 2]


@pytest.fixture
def model(smol, tmp_path, monkeypatch):
    """A model with a cache of its own, which the test can prune."""
    monkeypatch.setenv("EDGEEVAL_LLAMA_CPP_DIR", str(converter.fetch(offline=False)))
    monkeypatch.setenv("EDGEEVAL_CACHE", str(tmp_path / "cache"))
    small = models.tiny_qwen3(hidden_size=32, intermediate_size=32)
    return models.save(small, tmp_path / "model", smol.folder)


def run(*options):
    suite = write_suite(Path("s.jsonl"), ["Hi"])
    common = ["--suite", suite, "--judge", "builtin", "--max-tokens", 2, "--out", "run"]
    return ["run", *options, *common]


def hashes(document, key="arms"):
    return {each["name"]: each["sha256"] for each in document[key]}


def test_a_pruned_file_is_rebuilt_and_must_have_the_runs_hash(model, tmp_path, monkeypatch):
    evaluated = hashes(cli_json(*run("--model", "model", "--quant", "q8_0", "--reference")))
    cli("cache", "prune", "--all")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    folder = tmp_path / "run"
    assert [arm["name"] for arm in cli_json("bench", folder, *QUICK)["arms"]] == list(evaluated)
    made = hashes(cli_json("quantize", folder, "--quant", "q8_0"), "artifacts")
    assert made == {"q8_0": evaluated["q8_0"]}

    cli("cache", "prune", "--all")
    models.edit_json(model / "config.json", rms_norm_eps=0.5)
    assert "its verdict is not for this file" in refusal("quantize", folder, "--quant", "f16")
    assert not Path("model-f16.gguf").exists()
    shutil.rmtree(model)
    assert "its model, model, is not there" in refusal("bench", folder, *QUICK)


def test_a_hub_model_is_fetched_again_at_the_runs_revision(model, tmp_path):
    hub, asked = Hub({"someone/model": model}), []
    with serving(lambda path: asked.append(path) or hub(path)) as url:
        places = {"HF_ENDPOINT": url, "HF_HOME": tmp_path / "hub"}
        command = run("--model", "someone/model", "--quant", "f16", "--no-latency", "--json")
        evaluated = hashes(json.loads(process(*command, **places).stdout))
        for lost in ("cache", "hub"):
            shutil.rmtree(tmp_path / lost)
        hub.revision = "b" * 40
        done = process("quantize", "run", "--quant", "f16", "--json", **places)
    assert hashes(json.loads(done.stdout), "artifacts") == evaluated
    assert not [path for path in asked if hub.revision in path]


def test_a_level_of_the_users_gguf_needs_that_file_and_its_matrix(tiny_f16, model):
    own = shutil.copyfile(tiny_f16, "own.gguf")
    matrix = models.write_imatrix(tiny_f16, Path("my matrix.dat"))
    command = run("--baseline", own, "--quant", "q4_0", "--imatrix", matrix, "--no-latency")
    evaluated = hashes(json.loads(process(*command, "--json").stdout))
    again = ["quantize", "run", "--quant", "q4_0"]
    cli("cache", "prune", "--all")
    assert hashes(cli_json(*again), "artifacts") == {"q4_0": evaluated["q4_0"]}
    cli("cache", "prune", "--all")
    Path("moved").mkdir()
    moved = matrix.rename(Path("moved", matrix.name))
    assert "edgeeval quantize run --quant q4_0 --imatrix FILE" in refusal(*again)
    cli(*again, "--imatrix", moved)
    cli("cache", "prune", "--all")
    Path(own).unlink()
    assert "Put it back at" in refusal(*again, "--imatrix", moved)
