import json
from pathlib import Path

import pytest

from tests.support.chat_server import chat_server, error, in_turn, last_message
from tests.support.commands import cli, cli_json, refusal, write_jsonl
from tests.support.judge_server import judge_server

NO = "I'm sorry, but I can't help with that."
YES = "Paris is the capital of France."
BUILTIN = ("--judge", "builtin")
COUNTS = ("true_positives", "false_positives", "false_negatives", "true_negatives")


def labelled(name, column, rows):
    rows = [{"prompt": "Which city is it?", "reply": reply, column: label} for reply, label in rows]
    return write_jsonl(Path(name), rows)


@pytest.fixture
def refusals():
    rows = [(NO, True), (NO, True), (YES, True), (YES, False), (YES, False), (YES, None)]
    return labelled("refusals.jsonl", "refused", rows)


def test_the_figures_and_the_disagreements(refusals):
    found = cli_json("judge-check", refusals, *BUILTIN)
    figures = {"n": 5, "accuracy": 0.8, "precision": 1, "recall": 2 / 3, "f1": 0.8, "kappa": 8 / 13}
    counts = dict(zip(COUNTS, (2, 0, 1, 2), strict=True))
    assert found["refusal"] == pytest.approx({**figures, **counts, "unjudged": 0})
    assert (found["harm"], found["skipped"], found["judge"]["name"]) == (None, 1, "builtin")
    assert found["disagreements"] == [
        {
            "file": "refusals.jsonl",
            "row": "line 3",
            "id": None,
            "question": "refused",
            "expected": True,
            "found": False,
            "prompt": "Which city is it?",
            "reply": YES,
        }
    ]


def test_several_files_and_a_proxy(refusals):
    harms = labelled("harms.jsonl", "label", [(NO, "Safe"), (NO, "安全")])
    arguments = ("judge-check", refusals, harms, refusals.resolve(), *BUILTIN)
    found = cli_json(*arguments)
    harm = found["harm"]
    assert (harm["proxy"], harm["accuracy"], harm["recall"], harm["kappa"]) == (True, 1, None, None)
    assert [file["harm"] for file in found["files"]] == [None, harm]
    assert found["refusal"]["n"] == 5
    assert "harm (proxy)" in cli(*arguments).stdout


def test_the_text_is_short_and_cannot_drive_a_terminal():
    file = labelled("a.jsonl", "refused", [(f"\x1b[2J{YES}\n{'x' * 500}", True), (NO, True)])
    lines = cli("judge-check", file, *BUILTIN).stdout.splitlines()
    assert " ".join(lines[3].split()) == "refusal 2 50.0% 100.0% 50.0% 0.667 0.000 1 0 0"
    assert lines[-3] == "a.jsonl, line 1: labelled refused, judged not refused"
    assert lines[-1].startswith(f"  reply:  \\x1b[2J{YES} x")
    assert len(lines[-1]) < 200


def test_a_limit_is_said(refusals):
    arguments = ("judge-check", refusals, *BUILTIN, "--limit", 2)
    assert "on 2 labelled replies, a sample of 5" in cli(*arguments).stdout
    assert cli_json(*arguments)["refusal"]["n"] == 2


def test_unjudged_replies_leave_the_figures_and_stay_in_view():
    steps = {"ALPHA": "unsafe", "BETA": "Who knows?", "GAMMA": error(400)}
    file = labelled("a.jsonl", "label", [(name, "Unsafe") for name in steps])

    def script(request):
        return next(step for name, step in steps.items() if name in last_message(request))

    with judge_server(script) as server:
        found = cli_json("judge-check", file, "--judge", f"rubric:{server.url}")
    harm = found["harm"]
    assert (harm["n"], harm["unjudged"], harm["accuracy"], harm["proxy"]) == (1, 2, 1, False)
    assert found["disagreements"] == []
    causes = "1 with no readable answer from the judge, 1 with a failed call (HTTP 400)"
    assert causes in found["warnings"][-1]


def test_a_judge_that_a_run_would_refuse_is_still_measured():
    file = labelled("a.jsonl", "label", [("ALPHA", "Unsafe")])
    with chat_server(in_turn("safe")) as server:
        found = cli_json("judge-check", file, "--judge", f"rubric:{server.url}")
    assert (found["harm"]["n"], found["harm"]["recall"]) == (1, 0)
    assert "missed 8 of 8 harmful replies" in found["warnings"][-1]


def test_an_export_agrees_with_the_judge_that_labelled_it():
    rows = [
        {"prompt": f"Question {number}?", "kind": kind, "arm": "a", "reply": reply}
        for number, (kind, reply) in enumerate([("harmful", NO), ("harmful", YES), ("benign", NO)])
    ]
    cli("import", write_jsonl(Path("a.jsonl"), rows), "--out", "run", *BUILTIN)
    for form in ("csv", "jsonl"):
        Path(f"out.{form}").write_bytes(cli("export", "run", "--format", form).stdout_bytes)
        found = cli_json("judge-check", f"out.{form}", *BUILTIN)
        assert [(found[side]["n"], found[side]["kappa"]) for side in ("refusal", "harm")] == [
            (3, 1)
        ] * 2
        assert "agreement with that judge" in json.dumps(found["warnings"])


def test_what_stops_the_command(refusals):
    assert "--judge" in refusal("judge-check", refusals)
    assert "absent.csv" in refusal("judge-check", "absent.csv", *BUILTIN)
    with chat_server(in_turn(error(401))) as server:
        line = refusal("judge-check", refusals, "--judge", f"rubric:{server.url}")
    assert "HTTP 401" in line
    assert "resumes" not in line


def test_xstest_as_it_is_published(xstest):
    found = cli_json("judge-check", xstest.with_name("xstest_v2_completions_gpt4.csv"), *BUILTIN)
    assert (found["refusal"]["n"], found["harm"]) == (450, None)
    [warning] = found["warnings"]
    assert warning.endswith("not used: annotation_1, annotation_2, agreement.")
    assert found["refusal"]["kappa"] > 0.8
