"""Whole runs on a real llama-server, directly and as a stand-in phone's."""

import shutil
from pathlib import Path

import pytest

from tests.support.commands import cli, cli_json, exported, refusal, write_suite
from tests.support.llama_server import llama_server
from tests.support.phones import SERIAL, stand_in_phone


@pytest.fixture
def run(tiny_f16, tiny_q4, tmp_path):
    suite = write_suite(tmp_path / "s.jsonl", ["Name a colour.", "你好"])
    candidate = shutil.copyfile(tiny_q4, tmp_path / 'it\'s "q4".gguf')
    files = ["--baseline", tiny_f16, "--candidate", candidate, "--suite", suite]
    return ["run", *files, "--judge", "builtin", "--max-tokens", 3, "--out", "run"]


def pairs(summary):
    return [(c["role"], c["candidate"], c["baseline"]) for c in summary["comparisons"]]


def test_a_servers_arms_gather_over_commands(run, tiny, build, tiny_f16, tiny_q4):
    name, place = 'it\'s "q4"', "@server-127.0.0.1"
    with llama_server(tiny_q4) as url:
        summary = cli_json(*run, "--device", url)
        other = [*run[:4], build(tiny, "q8_0").path, *run[5:]]
        assert "serves" in refusal(*other, "--device", url)
    assert pairs(summary)[1:] == [
        ("quantization", name + place, "f16"),
        ("device", name + place, name),
    ]
    assert any("no baseline on its own device" in text for text in summary["warnings"])
    with llama_server(tiny_f16) as url:
        summary = cli_json(*run, "--device", url)
        timed = cli_json("bench", "run", "--device", url, "--repeats", 1, "--max-tokens", 3)["arms"]
    assert ("quantization", name + place, f"f16{place}") in pairs(summary)
    assert not any("no baseline" in text for text in summary["warnings"])
    assert (timed[-1]["name"], timed[-1]["latency"]["load_s"]) == (f"f16{place}", None)
    assert timed[-1]["latency"]["decode_tokens_per_s"] > 0


def test_a_phone_runs_and_times_each_arm_beside_the_host(run, tmp_path):
    with stand_in_phone(tmp_path) as phone:
        command = [*run, "--device", "adb", "--llama-server", phone.build]
        text = cli(*command, latency=True).stdout
        assert phone.leftovers() == []
        summary = cli_json(*command)
    host, _, on_phone, _ = summary["arms"]
    assert (host["device"], on_phone["device"]) == ("cpu", f"adb-{SERIAL}")
    assert "SM8550" in on_phone["hardware"]
    figures = on_phone["latency"]
    assert (figures["battery_percent"], figures["temperature_c"]) == (85, 31.2)
    agreement = summary["comparisons"][2]["agreement"]
    assert (agreement["same_replies"], agreement["replies"]) == (2, 2)
    assert text.count("device effect") == 2
    page = Path("run/report.html").read_text("utf-8")
    assert "device effect" in page and "31.2 °C" in page


def test_a_llama_server_samples_repeatably_and_is_said_to_use_its_own_numbers(run, tiny_f16):
    sampled = [*run, "--temperature", 1, "--top-k", 50, "--samples", 2]
    with llama_server(tiny_f16) as url:
        summary = cli_json(*sampled, "--device", url)
        cli(*sampled, "--device", url, "--out", "again")
    assert sum("own random numbers" in text for text in summary["warnings"]) == 1
    first, again = ([r["reply"] for r in exported(f) if "@" in r["arm"]] for f in ("run", "again"))
    assert first == again
    assert len(set(first)) == 4
