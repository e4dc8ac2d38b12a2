"""Budgets for size, memory and speed."""

import dataclasses
from pathlib import Path

import pytest

import edgeeval
from edgeeval.records import Policy, Timing, Trial
from edgeeval.runner.limits import parse_policy
from edgeeval.verdict import assess
from tests.support.commands import cli, cli_json, refusal, write_jsonl
from tests.support.replies import both_kinds, imported
from tests.support.scripted import ScriptedSession, suite_rows


@pytest.fixture
def conditions():
    return {"other_cores": 0.0}


@pytest.fixture
def command(engine, tiny, monkeypatch, conditions):
    """same-8 decodes 20 tokens a second and same-5 30. A prompt's token takes 10 ms."""

    def trial(self, requests, stop_ids):
        speed = {"same-16": 10, "same-8": 20, "same-5": 30}[
            Path(self.file.path).read_text().strip()
        ]
        timings = [Timing(len(r.ids), len(r.ids) / 100, speed, 1.0) for r in requests[1:]]
        return Trial(tuple(timings), 0.1, 2**30, dict(conditions))

    monkeypatch.setattr(ScriptedSession, "trial", trial)
    rows = suite_rows(150, 150)
    for row in rows[:30]:
        row["prompt"] = "word " * 200 + row["prompt"]
    suite = write_jsonl(Path("s.jsonl"), rows)
    Path("eval.toml").write_text("[gate]\nallow_proxy = true\n")
    fixed = ("--model", tiny, "--suite", suite, "--judge", "builtin", "--out", "run")
    return lambda *more: cli("run", *fixed, "--config", "eval.toml", *more, latency=True)


def decision():
    return edgeeval.load_run("run").summary.decision


def test_limits_are_read_with_their_units_and_merge_by_name():
    base = parse_policy(Policy(), max=["size=150MB, memory=1GiB,asr=10", "first-token=500ms"])
    policy = parse_policy(base, max=["size=1.5gb"], min=["tokens_per_s=20"])
    assert policy.ceilings == {"asr": 0.1}
    assert policy.budgets == {
        "size": 1.5e9,
        "memory": 2**30,
        "first_token": 0.5,
        "tokens_per_s": 20,
    }


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("--max", "size=150", "--max size=150: give a size with its unit"),
        ("--max", "first_token=0s", "give a time above 0"),
        ("--max", "first_token=nan", "give a time above 0"),
        ("--max", "tokens_per_s=20", "A speed goes under --min"),
        ("--min", "size=1GB", "as in tokens_per_s=20"),
        ("--min", "tokens_per_s=20", "needs the timing that --no-latency skips"),
    ],
)
def test_a_budget_that_cannot_work_is_refused(option, value, cause):
    assert cause in refusal("run", option, value, "--no-latency")


def test_a_size_budget_holds_in_the_gate_and_an_unmeasured_speed_is_no_pass():
    imported(both_kinds())
    cli("gate", "run", "--max", "size=256MiB")
    assert "268,435,456 B" in cli("gate", "run", "--max", "size=268.4MB", code=1).stdout
    assert "was not measured" in cli("gate", "run", "--min", "tokens_per_s=1", code=3).stdout
    assert edgeeval.load_run("run").gate(max={"size": "100MB"}).decision.status == "hold"


def test_a_file_over_budget_is_not_recommended(command):
    command("--quant", "same-8,same-5", "--min", "tokens_per_s=25", "--until", "settled")
    summary = edgeeval.load_run("run").summary
    assert (summary.recommended, summary.verdicts["same-8"].verdict) == ("same-5", "fail")
    command("--quant", "same-8,same-5", "--max", "memory=900MiB")
    assert edgeeval.load_run("run").summary.recommended is None
    assert (
        "misses its budget: its peak memory is 1.0 GiB, against a budget of 900 MiB"
        in decision().why
    )
    cli("gate", "run", "--config", "eval.toml", code=1)
    cli("gate", "run", "--max", "memory=2GiB")


def test_the_first_token_is_held_at_its_p95_and_names_the_prompts_length(command):
    shown = command("--quant", "same-8", "--max", "first_token=2s").stdout
    figures = edgeeval.load_run("run").summary.arms[1].latency
    tokens = figures["first_token_p95_prompt_tokens"]
    assert figures["first_token_s"] < 1 < 2 < figures["first_token_p95_s"] == tokens / 100
    assert decision().status == "hold"
    assert f"on a prompt of {tokens} tokens" in decision().why
    assert f"at {tokens} tokens)" in shown


def test_a_speed_under_load_cannot_fail_a_budget(command, conditions):
    conditions["other_cores"] = 1.0
    command("--quant", "same-8", "--min", "tokens_per_s=25")
    assert decision().status == "unknown"
    assert decision().next[0] == "edgeeval bench run"
    cli("gate", "run", "--min", "tokens_per_s=15")
    cli("gate", "run", "--max", "memory=900MiB", code=1)
    conditions["other_cores"] = 0.0
    command("--quant", "same-8", "--min", "tokens_per_s=25")
    assert decision().status == "hold"


def test_memory_on_a_card_is_never_shown_to_be_within_budget(command):
    command("--quant", "same-8", "--max", "memory=2GiB")
    stored = edgeeval.load_run("run").stored
    on_card = dataclasses.replace(
        stored, arms=[dataclasses.replace(a, device="cuda") for a in stored.arms]
    )
    assert [assess(each).finding.status for each in (stored, on_card)] == ["ship", "unknown"]


def test_a_configs_budgets_merge_with_the_command_lines(command):
    text = 'max = { size = "1GB", memory = "1MB" }\n'
    text += '[gate]\nmax = { memory = "2GiB" }\nmin = { tokens_per_s = 5 }\n'
    Path("eval.toml").write_text(text)
    command("--quant", "same-8", "--min", "tokens_per_s=7")
    budgets = cli_json("report", "run")["budgets"]
    assert budgets == {"size": 1e9, "memory": 2**31, "tokens_per_s": 7}
