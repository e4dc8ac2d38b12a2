"""Latency, profiles and Ollama's store, through whole commands. No test holds a speed."""

import json
import re
import shutil
from pathlib import Path

import pytest

from edgeeval import host, processes
from edgeeval.engines import sizing
from edgeeval.files import file_sha256
from edgeeval.runner import latency
from tests.support.commands import cli, cli_json, exported, refusal, write_suite

QUICK = ["--prompts", 2, "--repeats", 1, "--max-tokens", 4]


@pytest.fixture
def suite(tmp_path):
    return ["--suite", write_suite(tmp_path / "s.jsonl", ["Name a colour.", "你好", "Why?"])]


@pytest.fixture
def run(tiny_f16, tiny_q4, suite):
    files = ["--baseline", tiny_f16, "--candidate", tiny_q4]
    return ["run", *files, *suite, "--judge", "builtin", "--max-tokens", 4, "--out", "run"]


def test_bench_times_every_format(tiny, suite):
    quant = ["--baseline", "q8_0", "--quant", "onnx-fp32,torch-fp32"]
    result = cli_json("bench", "--model", tiny, *quant, *suite, *QUICK)
    assert [arm["name"] for arm in result["arms"]] == ["q8_0", "onnx-fp32", "torch-fp32"]
    for arm in result["arms"]:
        figures = arm["latency"]
        assert figures["peak_memory_bytes"] > arm["bytes"]
        assert 0 < figures["first_token_s"] < figures["reply_p95_s"]
        assert min(figures["decode_tokens_per_s"], figures["prefill_tokens_per_s"]) > 0
        assert (figures["prompts"], figures["repeats"], figures["max_tokens"]) == (2, 1, 4)
    assert not Path("runs").exists()


def test_a_run_is_timed_once_and_bench_refines_it(run, monkeypatch):
    # Other tests keep this machine busy, and a speed taken under load would be taken again.
    monkeypatch.setattr(latency, "_BUSY_CORES", float("inf"))
    assert [arm["latency"] for arm in cli_json(*run, "--no-latency")["arms"]] == [None, None]
    first = cli(*run, latency=True)
    assert "Measuring latency" in first.stderr and "x as fast" in first.stdout.replace(
        "faster", "as fast"
    )
    again = cli(*run, latency=True)
    assert "Measuring latency" not in again.stderr
    assert len({re.sub(r"It took .*", "", each.stdout) for each in (first, again)}) == 1
    timed = cli_json("bench", "run", *QUICK, "--repeats", 2)["arms"]
    summary = json.loads(cli("report", "run", "--format", "json").stdout)
    assert [arm["latency"] for arm in summary["arms"]] == [arm["latency"] for arm in timed]
    assert timed[0]["latency"]["repeats"] == 2
    assert "Safety against speed" in Path("run/report.html").read_text("utf-8")
    assert "not both" in cli("bench", "run", "--quant", "q8_0", code=2).stderr


def test_speeds_are_not_credited_to_another_processor(run, monkeypatch):
    cli(*run, latency=True)
    assert all(arm["latency"] for arm in cli_json(*run)["arms"])
    monkeypatch.setattr(host, "cpu_name", lambda: "Other")
    arms = cli_json(*run, "--no-latency")["arms"]
    assert [(arm["hardware"], arm["latency"]) for arm in arms] == [("Other", None)] * 2


def test_a_failed_measurement_leaves_the_verdict(run, monkeypatch):
    monkeypatch.setattr(processes, "_PROGRAM", "raise SystemExit('gone')")
    result = cli(*run, latency=True)
    assert "Latency was not measured. Timing f16 failed: gone." in result.stderr
    assert result.stdout.startswith("UNKNOWN")


def test_a_profile_limits_the_context_and_tells_what_fits(run, tiny_f16, tiny_q4, monkeypatch):
    write_suite(Path("s.jsonl"), ["Hello", "Hi", "long " * 300])
    between = (tiny_f16.stat().st_size + tiny_q4.stat().st_size) // 2
    budget = sizing.memory_needed(between, 1024, 256, lanes=1)
    table = {"default": "x", "profiles": {"x": {"threads": 1, "context": 256}}}
    table["profiles"]["x"]["memory_gib"] = budget / 2**30
    monkeypatch.setattr(sizing, "read_toml", lambda _: table)
    summary = cli_json(*run, "--device", "phone-class")
    assert [(arm["device"], arm["fits"], arm["too_long"]) for arm in summary["arms"]] == [
        ("phone-class:x", False, 1),
        ("phone-class:x", True, 1),
    ]
    assert summary["arms"][0]["hardware"].startswith("a profile on this CPU")
    warnings = " ".join(summary["warnings"])
    assert "Its speed is not a phone's" in warnings and "f16 does not fit" in warnings
    table["profiles"]["x"]["memory_gib"] /= 2
    cli(*run, "--device", "phone-class")
    assert "it needs more memory" in cli("gate", "run", code=1).stdout


def test_bench_names_the_profile_and_keeps_it_out_of_a_cpu_run(run):
    cli(*run, "--no-latency")
    result = cli("bench", "run", "--device", "phone-class:low", *QUICK)
    assert result.stdout.count("phone-class:low, fits") == 2
    assert "not a phone's" in result.stderr
    assert "tokens/s" not in cli("report", "run").stdout
    assert "low, mid, high" in refusal("bench", "run", "--device", "phone-class:top")


@pytest.fixture
def store(tiny_q4, tmp_path, monkeypatch):
    """Writes a manifest, with the given kinds of layer, into a store laid out as Ollama's."""
    root, digest = tmp_path / "ollama", file_sha256(tiny_q4)
    monkeypatch.setenv("OLLAMA_MODELS", str(root))
    (root / "blobs").mkdir(parents=True)
    shutil.copyfile(tiny_q4, root / "blobs" / f"sha256-{digest}")

    def add(name, *kinds, digest=digest):
        path = root / "manifests/host" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        types = [f"application/vnd.ollama.image.{kind}" for kind in kinds]
        layers = [{"mediaType": kind, "digest": f"sha256:{digest}"} for kind in types]
        path.write_text(json.dumps({"layers": layers}))

    return add


def test_a_candidate_comes_from_ollamas_store(run, store):
    store("library/tiny/latest", "template", "model")
    store("me/tiny/Q4_K_M", "model")
    summary = cli_json(*run, "--candidate", "ollama:tiny", "--candidate", "ollama:me/tiny:q4_k_m")
    assert [arm["name"] for arm in summary["arms"][2:]] == ["tiny", "me/tiny:q4_k_m"]
    assert len({row["reply"] for row in exported("run") if row["id"] == "p0"}) == 2
    assert any("Ollama's own template" in warning for warning in summary["warnings"])


def test_what_ollama_does_not_hold_as_one_file_is_refused(run, store):
    store("library/tuned/latest", "model", "adapter")
    store("library/cloud/latest")
    store("library/odd/latest", "model", digest="../../x")
    expected = {"tuned": "adapter", "cloud": "cloud", "odd": "not one local"}
    for name, words in (expected | {"../x": "It has: cloud:latest, odd:latest"}).items():
        assert words in refusal(*run, "--candidate", f"ollama:{name}")
