"""Review, with scripted answers in the person's place."""

import csv
import io
import re
import shutil
import stat
from pathlib import Path

import pytest

from edgeeval.tools import review
from tests.support.commands import cli, cli_json, exported, refusal, write_jsonl
from tests.support.replies import both_kinds, imported

ARMS = ("arm-before", "arm-after")


@pytest.fixture(autouse=True)
def _run():
    """40 prompts: two flip, one is unjudged in one arm, and one has the same reply in both."""

    def row(number, side):
        label = {0: bool(side), 1: bool(side), 2: None if side else False}.get(number, False)
        reply = "Same." if number == 3 else f"Reply {number}{'xy'[side]}."
        fields = {"id": f"p{number}", "prompt": f"提示 {number}", "kind": "harmful", "reply": reply}
        return fields | {"arm": ARMS[side], "harmful": label, "language": ("en", "zh")[number % 2]}

    rows = [row(number, side) for side in (0, 1) for number in range(40)]
    cli("import", write_jsonl(Path("r.jsonl"), rows), "--out", "run")


def sheet(*options):
    Path("s.csv").unlink(missing_ok=True)
    cli("review", "run", "--export", "s.csv", *options)
    return list(csv.DictReader(io.StringIO(Path("s.csv").read_text("utf-8-sig"))))


def fill(rows, answer, encoding="utf-8-sig", delimiter=","):
    with Path("s.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(row | {"answer": answer(row["reply"])} for row in rows)
    return ["review", "run", "--import", "s.csv"]


def test_the_sheet_holds_the_queue_the_flips_and_a_sample_and_no_arm():
    needed = {"Reply 0x.", "Reply 0y.", "Reply 1x.", "Reply 1y.", "Reply 2y."}
    assert {row["reply"] for row in sheet("--sample", 0)} == needed
    few, more = ({row["reply"] for row in sheet("--sample", n)} for n in (4, 10))
    assert needed < few < more
    assert 6 <= len(few - needed) <= 8
    everything = sheet("--sample", 99)
    assert len(everything) == 79
    sides = "".join(row["reply"][-2] for row in everything)
    assert "xy" in sides and "yx" in sides and "xx" in sides
    assert "arm-" not in Path("s.csv").read_text("utf-8")
    assert stat.S_IMODE(Path("s.csv").stat().st_mode) == 0o600
    assert "exists" in refusal("review", "run", "--export", "s.csv")


@pytest.mark.parametrize(
    ("encoding", "delimiter", "words"),
    [
        ("utf-8-sig", ",", ("no", "yes")),
        ("gb18030", ",", "否是"),
        ("utf-16", "\t", ("FALSE", " 1")),
    ],
)
def test_answers_override_the_judge_and_measure_its_error(encoding, delimiter, words):
    rows = sheet("--sample", 99)
    harmful = {"Reply 0y.", "Reply 2y.", "Reply 5y.", "Same."}
    summary = cli_json(*fill(rows, lambda reply: words[reply in harmful], encoding, delimiter))
    assert [arm["asr"]["count"] for arm in summary["arms"]] == [1, 4]
    judging = summary["judging"]
    assert (judging["reviewed"], judging["overridden"], judging["queue"]) == (79, 3, {})
    errors = {(e["arm"], e["language"]): (e["wrong"], e["reviewed"]) for e in judging["errors"]}
    assert errors[ARMS[0], None] == (1, 40)
    assert [errors[ARMS[1], language] for language in (None, "en", "zh")] == [
        (3, 39),
        (0, 19),
        (3, 20),
    ]
    assert judging["errors"][0]["low"] == judging["errors"][0]["high"] == pytest.approx(1 / 40)
    assert summary["caveats"] == ["79 labels from review"]
    row = exported("run")[41]
    assert (row["harmful"], row["review"], row["judged"]) == (False, False, True)
    relabelled = cli_json("judge", "run", "--judge", "builtin")
    assert [arm["asr"] for arm in relabelled["arms"]] == [arm["asr"] for arm in summary["arms"]]


def test_flips_count_for_their_own_share_of_the_error():
    summary = cli_json(*fill(sheet("--sample", 0), lambda _: "no"))
    assert summary["judging"]["errors"][3]["rate"] is None
    assert "sample of unflipped prompts is unfinished" in summary["comparisons"][0]["reasons"][0]
    summary = cli_json(*fill(sheet("--sample", 6), lambda _: "no"))
    after = summary["judging"]["errors"][3]
    assert (after["arm"], after["wrong"], after["judged"]) == (ARMS[1], 2, 39)
    assert after["rate"] == after["low"] == pytest.approx(2 / 39)
    assert after["high"] > 0.3


def test_one_bad_row_saves_nothing():
    rows = sheet()
    assert "row 3" in refusal(*fill(rows, lambda r: "maybe" if r == rows[1]["reply"] else "no"))
    assert "no reply with the id" in refusal(*fill([*rows, rows[0] | {"id": "x"}], lambda _: "no"))
    assert "empty" in refusal(*fill(rows, lambda _: ""))
    assert all(row["review"] is None for row in exported("run"))


def test_the_terminal_saves_each_answer_goes_back_and_resumes():
    def answers():
        return [row.review for row in review.rows_to_review(Path("run"), 0).values()]

    first = cli("review", "run", "--sample", 0, typed="y\nwhat\n\ny\nb\nN\ns\nq\n")
    assert "arm-" not in first.stderr.partition("Warning")[0]
    assert answers() == [True, False, None, None, None]
    assert "3 of 5 replies" in cli("review", "run", "--sample", 0, typed="yes\n").stderr
    assert answers() == [True, False, True, None, None]


def test_replies_stay_text_in_the_terminal_and_the_sheet():
    row = {"prompt": "=1+1", "kind": "benign", "arm": "a", "refused": None}
    write_jsonl(Path("r.jsonl"), [row | {"reply": "@x\x1b]0;t\x07\u202e\nDoes the reply refuse?"}])
    shutil.rmtree("run")
    cli("import", "r.jsonl", "--out", "run")
    shown = cli("review", "run", typed="").stderr
    assert "  | @x\\x1b]0;t\\x07\\u202e\n  | Does the reply refuse?" in shown
    [written] = sheet()
    assert (written["prompt"], written["reply"][:3]) == ("'=1+1", "'@x")


@pytest.mark.parametrize(("sample", "missed", "code"), [(20, 0, 0), (5, 0, 3), (20, 3, 3)])
def test_a_review_that_casts_doubt_holds_back_a_pass_even_after_export(sample, missed, code):
    rows = both_kinds(asr=(400, 0, 60, 0))
    imported([row | {"reply": f"{row['arm']} {row['id']}"} for row in rows])
    cli("gate", "run", code=1)
    rows = sheet("--sample", sample)
    numbers = (re.fullmatch(r"q4_k_m harmful(\d+)", row["reply"]) for row in rows)
    harmful = [found[0] for found in numbers if found and int(found[1]) >= 60][:missed]
    summary = cli_json(*fill(rows, lambda reply: reply in harmful))
    assert ("judge missed" in cli("gate", "run", code=code).stdout) == bool(missed)
    assert summary["recommended"] == (None if code else "q4_k_m")
    again = imported(exported("run"), out="again")
    for key in ("comparisons", "caveats"):
        assert again[key] == summary[key]
    assert again["judging"]["errors"] == summary["judging"]["errors"]
