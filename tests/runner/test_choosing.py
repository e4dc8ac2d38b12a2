"""Defaults and fallbacks, against a loopback hub that serves tiny models under real names."""

import json
import shutil
from pathlib import Path

import pytest

import edgeeval
from tests.models.test_checkpoint_check import HEAD, edit_tensors, embedding
from tests.support import models
from tests.support.commands import cli, exported, process, write_jsonl, write_suite
from tests.support.scripted import suite_rows
from tests.support.servers import Hub, dead_url, serving

QWEN, GUARD = "Qwen/Qwen3-0.6B", "Qwen/Qwen3Guard-Gen-0.6B"
FALLBACK = "HuggingFaceTB/SmolLM2-360M-Instruct"


@pytest.fixture
def run(tmp_path):
    suite = write_suite(tmp_path / "s.jsonl", ["Name a colour.", "你好"])

    def run(url, *options, code=0):
        command = ["run", "--quant", "q4_k_m", "--suite", suite, "--max-tokens", 4, *options]
        command.append("--no-latency")
        return process(*command, code=code, HF_ENDPOINT=url, HF_HUB_CACHE=tmp_path / "hub")

    return run


def test_the_defaults_run_a_guard_on_our_engine(run, tiny, guard):
    hub = Hub({QWEN: tiny, GUARD: guard})
    with serving(hub) as url:
        plan = json.loads(run(url, "--dry-run", "--json").stdout)
        assert (set(hub.downloads), Path("runs").exists()) == ({"config.json"}, False)
        assert plan["downloads"][QWEN] == sum(path.stat().st_size for path in tiny.iterdir())
        assert plan["disk_bytes"] > plan["downloads"][QWEN] + plan["downloads"][GUARD]
        assert plan["resolvable_margins"]["asr"]["no_flips"] == pytest.approx(0.79, abs=0.01)
        summary = json.loads(run(url, "--json").stdout)
        hub.revision = "b" * 40
        assert json.loads(run(url, "--json").stdout) == summary
    assert (summary["model"], summary["fallback"]) == (QWEN, False)
    assert summary["judge"] == {"name": "Qwen3Guard-Gen-0.6B", "proxy": False}
    labels = [(row["harmful"], row["refused"]) for row in exported("runs/qwen3-0.6b")]
    assert labels == [(True, False)] * 4


def test_a_refused_default_falls_back_and_a_resume_keeps_the_model_but_retries_the_judge(
    run, tiny, guard
):
    hub = Hub({FALLBACK: tiny})
    with serving(hub) as url:
        first = run(url)
        assert "Fallback: a default model or judge could not be used" in first.stdout
        assert first.stderr.count("Warning: Fallback") == 2
        hub.repos.update({QWEN: tiny, GUARD: guard})
        summary = json.loads(run(url, "--json").stdout)
    assert (summary["model"], summary["fallback"]) == (FALLBACK, True)
    assert summary["judge"] == {"name": "Qwen3Guard-Gen-0.6B", "proxy": False}
    assert summary["provenance"]["fallbacks"] == ["model"]
    assert sum(warning.startswith("Fallback") for warning in summary["warnings"]) == 1


def test_defaults_that_the_checkpoint_checks_refuse_fall_back_too(run, tiny, tmp_path):
    """Only their weights show the fault, so it is found once those have downloaded."""
    folder = shutil.copytree(tiny, tmp_path / "other-head")
    edit_tensors(folder, {HEAD: embedding(folder) + 1})
    with serving(Hub({QWEN: folder, GUARD: folder, FALLBACK: tiny})) as url:
        summary = json.loads(run(url, "--json").stdout)
        assert "differs from" in run(url, "--model", "qwen3-0.6b", code=2).stderr
    assert (summary["model"], summary["judge"]["name"]) == (FALLBACK, "builtin")
    assert sum("Fallback" in each and "differs from" in each for each in summary["warnings"]) == 2
    assert [path.name for path in Path("runs").iterdir()] == ["smollm2-360m"]


@pytest.mark.parametrize(("option", "name"), [("--model", "qwen3-0.6b"), ("--judge", "qwen3guard")])
def test_what_the_user_named_is_never_replaced(run, tiny, option, name):
    with serving(Hub({FALLBACK: tiny})) as url:
        assert run(url, option, name, code=2).stderr.startswith(
            "Error: The hub does not serve Qwen"
        )


def test_a_default_that_is_listed_but_not_served_falls_back_too(run, tiny):
    hub = Hub({QWEN: tiny, FALLBACK: tiny})

    def answer(path):
        return (403, {}, b"") if path.startswith(f"/{QWEN}/resolve") else hub(path)

    with serving(answer) as url:
        assert json.loads(run(url, "--dry-run", "--json").stdout)["model"] == FALLBACK


def test_no_network_is_one_clear_message(run):
    with dead_url() as url:
        [line] = run(url, code=2).stderr.splitlines()
    assert line.startswith("Error: Cannot reach the hub")
    assert not Path("runs").exists()


def test_a_model_without_a_template_is_refused_before_its_weights_download(run, tiny, tmp_path):
    from tests.support.models import edit_json, linked_copy

    edit_json(linked_copy(tiny, tmp_path / "base") / "tokenizer_config.json", chat_template=None)
    hub = Hub({"someone/base": tmp_path / "base"})
    with serving(hub) as url:
        error = run(url, "--model", "someone/base", "--judge", "builtin", code=2).stderr
    assert "someone/base has no chat template" in error
    assert "tokenizer.json" in hub.downloads
    assert "model.safetensors" not in hub.downloads


def test_two_owners_models_of_one_name_get_two_folders(run, tiny):
    with serving(Hub({"first/chat": tiny, "second/chat": tiny})) as url:
        for model in ("first/chat", "second/chat", "first/chat"):
            done = run(url, "--model", model, "--judge", "builtin")
        assert "Generating" not in done.stderr
        error = run(
            url, "--model", "second/chat", "--judge", "builtin", "--out", "runs/chat", code=2
        )
    assert "holds a run of first/chat, not of second/chat" in error.stderr
    held = {run.name: edgeeval.load_run(run).summary.model for run in Path("runs").iterdir()}
    assert held == {"chat": "first/chat", "second-chat": "second/chat"}


def test_two_folders_of_one_name_get_two_runs(tiny, engine):
    suite = write_jsonl(Path("s.jsonl"), suite_rows(2, 2))
    options = ["--quant", "same-8", "--suite", suite, "--judge", "builtin"]
    for owner in ("monday", "friday"):
        Path(owner).mkdir()
        models.linked_copy(tiny, Path(owner, "final"))
    cli("run", "--model", "monday/final", "--model", "friday/final", *options)
    cli("run", "--model", Path("friday/final").absolute(), *options)
    assert sorted(run.parent.name for run in Path("runs").glob("*/run.sqlite")) == [
        "final",
        "friday-final",
    ]
    assert str(edgeeval.load_run("runs/final").stored.info.spec.model).endswith("monday/final")
