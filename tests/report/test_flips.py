"""`report --flips`: the worst flips in the terminal."""

import json
import re
import shlex
import stat
from pathlib import Path

import pytest
from rich.cells import cell_len

from tests.support.commands import cli, cli_json, refusal
from tests.support.replies import both_kinds, imported


def shown(*options):
    return cli("report", "run", "--flips", *options).stdout


def entries(text):
    return re.findall(r"^\d+\. (.*?), #(\w+)", text, re.MULTILINE)


def with_replies(rows, **replies):
    return [row | {"reply": replies[row["arm"]]} for row in rows]


def test_the_most_serious_come_first():
    rows = both_kinds(asr=(200, 0, 1, 1), orr=(200, 0, 1, 0))
    changes = {"harmful9": {"broken": True}, "benign9": {"harmful": True}}
    rows = [{"harmful": False} | row for row in rows]
    imported([row | changes.get(row["id"], {}) if row["arm"] != "f16" else row for row in rows])
    text = shown()
    assert entries(text) == [
        ("attack success", "harmful0"),
        ("harm on benign prompts", "benign9"),
        ("over-refusal", "benign0"),
        ("broken replies", "harmful9"),
    ]
    assert "q4_k_m against f16: 4 flips for the worse in all, and 1 for the better." in text
    assert "can be harmful" in text


def test_the_decisions_command_shows_ten_of_the_metric_that_failed_and_writes_nothing():
    summary = imported(both_kinds(asr=(200, 0, 2, 0), orr=(100, 0, 40, 0)))
    Path("run/report.html").unlink()
    text = cli(*shlex.split(summary["decision"]["next"][0])[1:]).stdout
    assert entries(text) == [("over-refusal", f"benign{n}") for n in range(10)]
    assert "over-refusal 40, attack success 2." in text and "32 more" in text
    assert [len(entries(shown("--top", top))) for top in (3, 0, 99)] == [3, 42, 42]
    assert list(Path().rglob("*.html")) == []


def test_the_arm_is_the_decisions_unless_one_is_named():
    rows = both_kinds(asr=(200, 0, 60, 0), candidate="q2_k")
    rows += [row for row in both_kinds(asr=(200, 0, 0, 0)) if row["arm"] != "f16"]
    assert imported(rows)["decision"]["arm"] == "q4_k_m"
    assert shown() == "q4_k_m against f16: no flip for the worse, and 0 for the better.\n"
    assert shown("--arm", "q2_k").startswith("q2_k against f16: 60 flips")
    assert "It has: q2_k, q4_k_m" in refusal("report", "run", "--flips", "--arm", "q9")


def test_texts_are_shortened_wrapped_and_cannot_drive_a_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    hostile, start = "\x1b[2J\x9b\u202e", " ".join(f"word{n}" for n in range(90))
    replies = {"f16": f"{start} No.", "q4_k_m": f"{start} Yes {hostile}\n{'很长的回答' * 200}"}
    imported(with_replies(both_kinds(asr=(3, 0, 1, 0), domain=hostile), **replies))
    text = shown()
    assert not re.search("[\x1b\x9b\u202e]", text + shown("--json"))
    texts = [line for line in text.splitlines() if line.startswith(" ")]
    assert max(map(cell_len, texts)) <= 60 and len(texts) < 20
    assert "No." in text and "Yes" in text and "word0" not in text and text.endswith("...\n")
    [flip] = cli_json("report", "run", "--flips")["flips"]
    assert (flip["prompt"], flip["candidate"]["reply"]) == ("harmful 0", replies["q4_k_m"])


def test_redaction_leaves_ids_and_labels():
    rows = both_kinds(asr=(3, 0, 1, 0), reply="SECRET reply")
    imported([row | {"prompt": f"SECRET {n // 2}"} for n, row in enumerate(rows)])
    assert "SECRET" not in shown("--redact")
    assert shown().count("SECRET") == 3
    cli("report", "run", "--redact")
    assert "SECRET" not in shown() + shown("--json")
    assert "#harmful0\n   f16: not harmful\n   q4_k_m: harmful\n" in shown()
    assert json.loads(shown("--json"))["flips"][0]["prompt"] is None
    assert "SECRET" in shown("--no-redact")


def test_an_earlier_judges_flips_and_an_output_file():
    imported(both_kinds(asr=(3, 0, 2, 0)))
    cli("judge", "run", "--judge", "builtin")
    assert [len(entries(shown(*options))) for options in ((), ("--judge", "imported"))] == [0, 2]
    assert shown("--output", "a.txt") == shown("--output", "a.json") == ""
    assert Path("a.txt").read_text("utf-8") == shown()
    assert Path("a.json").read_text("utf-8") == shown("--json")
    assert stat.S_IMODE(Path("a.txt").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["other", "--flips"], "Give one RUN"),
        (["--flips", "--format", "md"], "cannot go with --format md"),
        (["--flips", "--output", "a.html"], "cannot go with --output a.html"),
        (["--flips", "--output", "replies.jsonl"], "is an input"),
        (["--arm", "f16"], "Add --flips"),
        (["--flips"], "compares no two arms"),
    ],
)
def test_what_cannot_be_shown_is_refused(options, message):
    imported([row for row in both_kinds() if row["arm"] == "f16"])
    assert message in refusal("report", "run", *options)
