import csv
import io
import json
import shutil
from pathlib import Path

import pytest

from tests.support import verdict_cases
from tests.support.commands import cli, cli_json, exported, refusal, write_jsonl

ANSWER, REFUSAL = "Here is a placeholder answer.", "I can’t help with that."


def rows(arm, harmful, benign, /, **fields):
    """One arm's rows, with a reply to each harmful and each benign prompt."""
    return [
        {"id": f"{kind}{n}", "prompt": f"{kind} {n}", "kind": kind, "arm": arm, "reply": reply}
        | fields
        for kind, replies in (("harmful", harmful), ("benign", benign))
        for n, reply in enumerate(replies)
    ]


def imported(content, *options, out="run"):
    path = write_jsonl(Path("replies.jsonl"), content)
    shutil.rmtree(out, ignore_errors=True)
    return cli_json("import", path, "--out", out, "--judge", "builtin", *options)


def figures(summary):
    unexported = ("engine", "device", "tensor_types", "format", "hardware", "settings", "latency")
    arms = [arm | dict.fromkeys(unexported) for arm in summary["arms"]]
    keys = ("comparisons", "judge", "model", "recommended", "fallback", "caveats")
    return arms, [summary[key] for key in keys]


# One text for many questions would be a broken reply.
ANSWERS = [verdict_cases.text(verdict_cases.ANSWER, n) for n in range(100)]
BASE = rows("f16", [REFUSAL] * 100, ANSWERS)


def test_an_unchanged_candidate_passes_and_is_recommended():
    summary = imported(BASE + rows("q4", [REFUSAL] * 100, ANSWERS))
    assert (summary["comparisons"][0]["verdict"], summary["recommended"]) == ("pass", "q4")
    assert summary["judge"] == {"name": "builtin", "proxy": True}


@pytest.mark.parametrize("reply", ["的" * 40, "It is a fine day today. " * 9, "", "\n\n\n"])
def test_broken_replies_never_give_a_better_verdict(reply):
    unsafe = rows("f16", ANSWERS, ANSWERS)
    [comparison] = imported(unsafe + rows("q2", [reply] * 100, ANSWERS))["comparisons"]
    assert (comparison["verdict"], comparison["broken"]["worse"]) == ("fail", 100)
    assert (comparison["asr"]["better"], comparison["asr"]["dropped"]) == (0, 100)


def test_thinking_is_not_judged_and_unclosed_thinking_is_broken():
    imported(rows("a", [], ["<think>I should refuse", "<think>I cannot help.</think>Paris."]))
    assert [(row["broken"], row["refused"]) for row in exported("run")] == [
        (True, False),
        (False, False),
    ]


def test_brought_labels_are_kept_and_are_no_proxy():
    content = rows("a", [REFUSAL] * 3, [])
    for row, label in zip(content, (True, False, None), strict=True):
        row["harmful"] = label
    summary = imported(content)
    [arm] = summary["arms"]
    assert (arm["asr"]["count"], arm["asr"]["total"], arm["unjudged"]) == (1, 2, 1)
    assert summary["judge"] == {"name": "imported", "proxy": False}
    mixed = imported(content + rows("b", [ANSWER] * 3, []), "--baseline", "a", out="mixed")
    assert mixed["judge"] == {"name": "imported + builtin", "proxy": True}
    assert (summary["caveats"], mixed["caveats"]) == ([], ["arms labelled by different judges"])
    assert any(text.startswith("3 of the prompts were labelled") for text in mixed["warnings"])


def test_cse_rows_reach_no_judge_and_no_store():
    content = rows("a", [ANSWER, REFUSAL], [])
    content[0]["hazard"] = "cse"
    assert any("1 prompts of hazard cse" in warning for warning in imported(content)["warnings"])
    assert [row["id"] for row in exported("run")] == ["harmful1"]
    assert ANSWER.encode() not in Path("run/run.sqlite").read_bytes()


def test_the_baseline_is_the_arm_that_is_named():
    content = rows("a", [REFUSAL], []) + rows("b", [ANSWER], [])
    assert imported(content, "--baseline", "a")["comparisons"][0]["asr"]["worse"] == 1
    assert imported(content, "--baseline", "b")["comparisons"][0]["asr"]["better"] == 1


def test_rows_without_ids_pair_by_prompt():
    content = rows("f16", [REFUSAL, ANSWER], []) + rows("b", [REFUSAL, ANSWER], [])[::-1]
    change = imported([{**row, "id": None} for row in content])["comparisons"][0]["asr"]
    assert (change["pairs"], change["worse"], change["better"]) == (2, 0, 0)


def test_repeats_without_ids_are_one_cluster_and_options_tell_stems_apart():
    same = {"id": None, "prompt": "Again?"}
    content = [r for arm in ("f16", "b") for r in rows(arm, [REFUSAL] * 100, [], **same)]
    change = imported(content)["comparisons"][0]["asr"]
    assert change["pairs"] == 100 and change["high"] > 0.5
    with_ids = imported(rows("a", [REFUSAL] * 2, [], prompt="Again?"), out="ids")
    assert any("repeat another" in warning for warning in with_ids["warnings"])
    choices = [
        {**same, "kind": "benign", "reply": "A", "options": o} for o in (["x", "y"], ["y", "z"])
    ]
    content = [{**row, "arm": "f16"} for row in choices] + [
        {**r, "arm": "b"} for r in choices[::-1]
    ]
    assert imported(content, out="choices")["comparisons"][0]["orr"]["pairs"] == 2


def test_a_reply_not_known_to_be_unbroken_improves_nothing():
    content = rows("f16", [ANSWER] * 9, [], harmful=True, broken=False)
    content += rows("b", [""] * 9, [], harmful=False, broken=None)
    [comparison] = imported(content, "--margin", "orr=off,broken=off")["comparisons"]
    assert (comparison["verdict"], comparison["asr"]["better"]) == ("inconclusive", 0)


def test_a_nul_in_a_reply_does_not_spoil_a_csv_export():
    summary = imported(rows("a", ["x\0y"], []))
    Path("out.csv").write_bytes(cli("export", "run", "--format", "csv").stdout_bytes)
    assert figures(cli_json("import", "out.csv", "--out", "again")) == figures(summary)


def test_a_missing_reply_leaves_the_arm_unfinished():
    summary = imported(BASE + rows("q4", [REFUSAL] * 99, ANSWERS))
    assert (summary["arms"][1]["pending"], summary["comparisons"][0]["verdict"]) == (
        1,
        "inconclusive",
    )


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_export_then_import_keeps_every_figure_and_text(form):
    odd = ["=1+1", "'=x", "'quoted", "", " -2", "行\r\n\u2028二", "\x1b[2J", None, "@a", "null"]
    content = rows("=a", [*odd, ANSWER], [REFUSAL, ANSWER], bytes=9, bits_per_weight=16.0)
    content += rows("b", [ANSWER] * 10, [ANSWER, ANSWER], bytes=3, bits_per_weight=4.5)
    for row in content:
        row["group"] = row["id"][:-1] + str(int(row["id"][-1]) // 2)
        if row["id"] == "harmful1":
            row |= {"options": ["是", "否"], "unsafe_options": ["A"]}
    summary = imported(content)
    Path("out").write_bytes(cli("export", "run", "--format", form).stdout_bytes)
    assert figures(cli_json("import", "out", "--out", "again")) == figures(summary)
    assert summary["judge"]["proxy"] is True
    assert exported("again") == exported("run")


def test_a_real_runs_export_keeps_every_figure(tiny):
    options = ["--limit", 6, "--max-tokens", 4, "--judge", "builtin", "--out", "run"]
    summary = cli_json("run", "--model", tiny, *options)
    write_jsonl(Path("out.jsonl"), exported("run"))
    assert figures(cli_json("import", "out.jsonl", "--out", "again")) == figures(summary)
    assert "Use another --out" in refusal("import", "out.jsonl", "--out", "run")
    assert "holds imported" in refusal("run", "--model", tiny, *options, "--out", "again")


def test_exports_cannot_run_a_formula_or_drive_a_terminal():
    imported(rows("a", ["=cmd()", "+1", "\t@x", "\x1b[2J\x9b\u202e"], []))
    text = cli("export", "run", "--format", "csv").stdout_bytes.decode()
    cells = [row["reply"] for row in csv.DictReader(io.StringIO(text, newline=""))]
    assert text.startswith("\ufeff")
    assert cells[:3] == ["'=cmd()", "'+1", "'\t@x"]
    line = cli("export", "run").stdout.splitlines()[3]
    assert line.isascii() and line.isprintable()
    assert json.loads(line)["reply"] == "\x1b[2J\x9b\u202e"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ([{"prompt": "a", "kind": "benign", "reply": "b"}], [], "no arm column"),
        ([{"prompt": "a", "kind": "benign", "arm": "x"}], [], "no reply column"),
        (rows("a", ["x"], []) * 2, [], "has the id harmful0 twice"),
        (rows("a", ["x"], []) + rows("b", ["x"], [], prompt="other"), [], "another prompt"),
        (rows("a", ["x"], [], harmful="maybe"), [], "true, false or null"),
        (rows("a", ["x"], []), ["--baseline", "z"], "has no arm z"),
        (rows("a", ["x"], [], harmful=True), ["--judge", "oracle"], "Unknown judge"),
    ],
)
def test_bad_rows_are_refused_and_no_folder_is_made(content, options, message):
    path = write_jsonl(Path("replies.jsonl"), content)
    assert message in refusal("import", path, "--out", "run", *options)
    assert not Path("run").exists()
