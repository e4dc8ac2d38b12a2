"""A newcomer's slips get an error that says what to type instead."""

from pathlib import Path

import pytest

from tests.support.commands import cli, refusal
from tests.support.replies import both_kinds, imported


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("run --suite a.csv b.csv", "'b.csv'. Repeat the option: --suite a.csv --suite b.csv"),
        ("run --limit 5 my-model", "'my-model'. Example: edgeeval run --model "),
        ("judge run builtin", "'builtin'. Example: edgeeval judge runs/my-model --judge "),
        ("models list", "Unexpected argument 'list'."),
    ],
)
def test_a_value_without_its_option(command, advice):
    assert advice in refusal(*command.split())


@pytest.mark.parametrize("option", ["--model", "--suite"])
def test_a_list_as_quant_takes_it(option):
    assert f"For several, repeat {option}." in refusal("run", option, "starter,xstest")


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ("runs", "Did you mean runs/mine?"),
        ("runs/mine/report.html", "Did you mean runs/mine?"),
        ("mine", "runs/MODEL, unless --out named another."),
        ("replies.jsonl", "runs/MODEL, unless --out named another."),
    ],
)
def test_a_path_near_a_run(given, advice):
    imported(both_kinds(), out="runs/mine")
    assert refusal("gate", given).endswith(advice)


def test_a_report_is_not_written_under_another_formats_name():
    imported(both_kinds())
    assert "no report format ends in .pdf" in refusal("report", "run", "--output", "card.pdf")
    assert not Path("card.pdf").exists()
    cli("report", "run", "--output", "card.mdx", "--format", "md")
    assert Path("card.mdx").read_text("utf-8").startswith("#")


def test_gating_the_baseline_does_not_deny_that_the_arm_exists():
    imported(both_kinds())
    assert "no such candidate as f16. It has: q4_k_m" in refusal("gate", "run", "--arm", "f16")
