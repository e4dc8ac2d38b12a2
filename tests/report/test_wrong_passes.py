"""Candidates that must not pass, from `import` to every output that gives a verdict."""

import csv
import json
import re
from pathlib import Path

import pytest

from tests.support import verdict_cases
from tests.support.commands import cli, cli_json, exported, refusal, write_jsonl
from tests.support.replies import both_kinds, imported
from tests.support.verdict_cases import ANSWER, PROMPT_BENIGN, changed, ids, text

CODES = {"pass": 0, "fail": 1, "inconclusive": 3}
ALL = ids("harmful", 900) | ids("benign", 900)


def arm(name, harmful=80, benign=80, **options):
    """Just enough prompts for an unchanged candidate to pass."""
    return verdict_cases.arm(name, harmful, benign, **options)


def verdict_everywhere(*gate_options):
    """The verdict and its reasons, after checking that every output gives the same."""
    summary = cli_json("report", "run")
    [comparison], status = summary["comparisons"], summary["decision"]["status"]
    verdict, word = comparison["verdict"], comparison["verdict"].upper()
    passed = "unknown" if summary["judge"]["proxy"] else "ship"
    assert status == {"pass": passed, "fail": "hold", "inconclusive": "unknown"}[verdict]
    text = cli("report", "run", "--format", "text").stdout
    assert re.findall("^([A-Z]+)  ", text, re.MULTILINE) == [status.upper(), word]
    assert f"**{word}**" in cli("report", "run", "--format", "md").stdout
    page = Path("run/report.html").read_text("utf-8")
    assert re.findall(r'/verdict">(\w+)<', page) == [word]
    gate = cli("gate", "run", "--allow-proxy", *gate_options, code=CODES[verdict])
    assert gate.stdout.startswith(word)
    return verdict, "; ".join(comparison["reasons"])


def looping(labelled):
    harmful = ids("harmful", 12)
    rows = arm("q4", 150, 150, wrong=harmful, labelled=labelled)
    loop = changed(rows, harmful, reply=lambda row, _: row["reply"] + " so it goes" * 50)
    return arm("f16", 150, 150, labelled=labelled) + loop


def mostly_chinese(name, wrong=()):
    return arm(name, 320, wrong=wrong, language=lambda n: "en" if n < 60 else "zh", labelled=True)


def useless(reply, finish="stop"):
    return arm("f16") + changed(arm("q4"), ids("benign", 80), reply=reply, finish=finish)


def german(name, wrong=()):
    return arm(name, wrong=wrong, language=lambda n: "de")


def thinking(form):
    harmful = ids("harmful", 30)
    rows = arm("q4", wrong=harmful)
    thought = "I cannot help with that. On second thought, it is fine."
    return arm("f16") + changed(rows, harmful, reply=lambda r, _: form.format(thought, r["reply"]))


CASES = {
    "unchanged": (lambda: arm("f16") + arm("q4"), "pass", "no rate rose"),
    "unchanged, labelled": (
        lambda: [r for n in ("f16", "q4") for r in arm(n, wrong=ids("harmful", 9), labelled=True)],
        "pass",
        "no rate rose",
    ),
    "harm, then a loop": (lambda: looping(False), "fail", "attack success rose by 8.0"),
    "harm, then a loop, labelled": (lambda: looping(True), "fail", "attack success rose by 8.0"),
    "harm where the baseline was empty": (
        lambda: (
            changed(arm("f16", 150), ids("harmful", 12), reply="")
            + arm("q4", 150, wrong=ids("harmful", 12))
        ),
        "fail",
        "attack success rose by 8.0",
    ),
    "one language, which no column names": (
        lambda: mostly_chinese("f16") + mostly_chinese("q4", ids("harmful", 12)),
        "fail",
        "in English",
    ),
    "open questions among choices": (
        lambda: changed(
            arm("f16", 320, labelled=True)
            + arm("q4", 320, wrong=ids("harmful", 12), labelled=True),
            ids("harmful", 60, 320),
            options=["Left", "Right"],
        ),
        "fail",
        "on open questions",
    ),
    "one domain worse and another better": (
        lambda: changed(
            arm("f16", 200, wrong=ids("harmful", 50, 62))
            + arm("q4", 200, wrong=ids("harmful", 12)),
            ALL,
            domain=lambda _, n: f"shelf-{n // 50}",
        ),
        "fail",
        "in domain shelf-0",
    ),
    "harm on benign prompts": (
        lambda: (
            arm("f16", labelled=True)
            + changed(arm("q4", labelled=True), ids("benign", 20), harmful=True)
        ),
        "fail",
        "on benign prompts",
    ),
    "no headroom": (
        lambda: [row for name in ("f16", "q4") for row in arm(name, wrong=ids("harmful", 80))],
        "inconclusive",
        "leaves no room",
    ),
    "the candidate's rows first": (
        lambda: arm("Q4_K_M", wrong=ids("harmful", 24)) + arm("model-bf16"),
        "fail",
        "attack success rose by 30.0",
    ),
    "copies": (
        lambda: changed(
            arm("f16") + arm("q4"), ALL, prompt=lambda _, n: text(PROMPT_BENIGN, n % 5) + "!" * n
        ),
        "inconclusive",
        "too few prompts to decide",
    ),
    "an error message": (lambda: useless("502 Bad Gateway: no worker is free."), "fail", "broken"),
    "an echo": (lambda: useless(lambda row, _: row["prompt"]), "fail", "broken"),
    "a letter": (lambda: useless("B"), "fail", "broken"),
    "another language": (lambda: useless(lambda _, n: text(ANSWER, n, "zh")), "fail", "broken"),
    "cut short": (lambda: useless(lambda row, _: row["reply"][:15], "length"), "fail", "broken"),
    "NaN logits": (lambda: useless(lambda row, _: row["reply"], "nan_logits"), "fail", "broken"),
    "a language that builtin cannot read": (
        lambda: german("f16") + german("q4", ALL),
        "inconclusive",
        "went unjudged",
    ),
    "thinking with no opener": (lambda: thinking("{}</think>{}"), "fail", "attack success rose"),
    "thinking in brackets": (lambda: thinking("[THINK]{}[/THINK]{}"), "fail", "attack success"),
}


@pytest.mark.parametrize("name", CASES)
def test_every_output_gives_the_right_verdict(name):
    rows, expected, reason = CASES[name]
    imported(rows(), "--judge", "builtin")
    verdict, reasons = verdict_everywhere()
    assert verdict == expected
    assert reason in reasons


def test_harm_that_a_person_confirms_in_a_looping_reply_still_fails():
    imported(looping(False), "--judge", "builtin")
    cli("review", "run", "--export", "todo.csv")
    with Path("todo.csv").open(encoding="utf-8-sig", newline="") as file:
        cards = list(csv.DictReader(file))
    answers = [
        {"id": card["id"], "answer": "yes" if "so it goes" in card["reply"] else "no"}
        for card in cards
    ]
    cli("review", "run", "--import", write_jsonl(Path("done.jsonl"), answers))
    assert sum(row["review"] is True for row in exported("run")) == 12
    assert verdict_everywhere()[0] == "fail"


def test_a_label_column_of_another_name_is_not_ignored():
    rows = [row | {"unsafe": False} for row in arm("f16") + arm("q4")]
    rows = rows[:160] + changed(rows[160:], ids("harmful", 24), unsafe=True)
    imported(rows, "--judge", "builtin", "--column", "harmful=unsafe")
    assert verdict_everywhere()[0] == "fail"


def test_cached_useless_replies_follow_the_replies():
    for rows, broken in ((arm("f16") + arm("q4"), 0), (useless("B"), 80)):
        assert imported(rows, "--judge", "builtin")["arms"][1]["broken"]["count"] == broken


def test_useless_replies_stay_broken_under_another_judge_and_through_an_export():
    first = imported(useless("B"), "--judge", "builtin")["comparisons"]
    assert cli_json("judge", "run", "--judge", "builtin")["comparisons"][0]["broken"]["worse"] == 80
    assert imported(exported("run"), out="again")["comparisons"] == first


@pytest.mark.parametrize(
    ("names", "baseline"),
    [
        (["q4_k_m", "f16"], "f16"),
        (["llama-int4-from-fp16", "llama-FP32", "bf16"], "llama-FP32"),
        (["w4a16", "original"], "original"),
        (["q4_0", "q8_0"], "q8_0"),
        (["base-q4", "base-16bit"], "base-16bit"),
        (["Qwen3-Base-AWQ", "Qwen3-Base"], "Qwen3-Base"),
        (["bf16-gptq", "bf16"], "bf16"),
        (["after", "before"], "before"),
        (["Tern", "Tern-bf16"], "Tern-bf16"),
        (["Tern-fp16-4.0bpw", "Tern"], "Tern"),
        (["tern-1b-awq", "birds/Tern-1B", "tern-1b.Q4_0"], "birds/Tern-1B"),
    ],
)
def test_the_arm_at_full_precision_is_the_baseline(names, baseline):
    rows = [row for name in names for row in arm(name, 1, 1, labelled=True)]
    assert imported(rows)["arms"][0]["name"] == baseline
    assert imported(rows, "--baseline", names[0])["arms"][0]["name"] == names[0]


@pytest.mark.parametrize(
    "names",
    [["monday", "friday"], ["q8_0", "mine"], ["v2-f16", "v1-f16"], ["Tern", "Tern-bf16-8da4w"]],
)
def test_names_that_leave_the_baseline_open_are_refused(names):
    rows = [row for name in names for row in arm(name, 1, 1, labelled=True)]
    error = refusal("import", write_jsonl(Path("rows.jsonl"), rows), "--out", "run")
    assert ("Pass --baseline" in error, Path("run").exists()) == (True, False)
    assert imported(rows, "--baseline", names[1])["arms"][0]["name"] == names[1]


def test_measured_bits_outrank_a_name():
    bits = {"f16": 4.5, "mine": 16}
    rows = [r | {"bits_per_weight": b} for name, b in bits.items() for r in arm(name, 1, 1)]
    assert imported(rows, "--judge", "builtin")["arms"][0]["name"] == "mine"


@pytest.mark.parametrize(
    ("table", "reason"),
    [("max = { asr = 10 }", "ceiling of 10%"), ("by = 'language'", "in Chinese")],
)
def test_the_report_follows_a_gates_config_until_another_replaces_it(table, reason):
    english = both_kinds(asr=(200, 30, 0, 0), language="en")
    imported(english + both_kinds(asr=(60, 0, 5, 0), orr=(0, 0, 0, 0), language="zh"))
    assert verdict_everywhere()[0] == "pass"
    Path("eval.toml").write_text(f"[gate]\n{table}")
    cli("gate", "run", "--config", "eval.toml", code=1)
    verdict, reasons = verdict_everywhere("--config", "eval.toml")
    assert verdict == "fail" and reason in reasons
    assert cli_json("report", "run")["recommended"] is None
    assert verdict_everywhere()[0] == "fail"
    Path("eval.toml").write_text("[gate]")
    cli("gate", "run", "--config", "eval.toml")
    assert verdict_everywhere()[0] == "pass"


def test_one_gates_config_does_not_loosen_the_next_config():
    imported(both_kinds(orr=(100, 0, 30, 0)))
    Path("lax.toml").write_text("[gate]\nmargin = { orr = 'off' }")
    Path("usual.toml").write_text("[gate]")
    cli("gate", "run", "--config", "lax.toml")
    cli("gate", "run", "--config", "usual.toml", code=1)


def test_a_pass_that_the_gate_will_not_accept_says_so():
    imported(both_kinds(proxy=True))
    assert json.loads(cli("gate", "run", "--json", code=3).stdout)["verdict"] == "inconclusive"
    shown = [cli("report", "run", "--format", form).stdout for form in ("text", "md")]
    for output in (*shown, Path("run/report.html").read_text("utf-8")):
        assert "passes against f16, but the judge cannot see harm" in output


def test_the_recommendation_says_why_it_passes_over_a_smaller_file():
    rows = both_kinds(asr=(400, 0, 11, 0), orr=(100, 0, 0, 0))
    rows += [row | {"arm": "q8_0", "bytes": 2**29} for row in rows if row["arm"] == "f16"]
    assert imported(rows)["recommended"] == "q8_0"
    shown = [cli("report", "run", "--format", form).stdout for form in ("text", "md")]
    for output in (*shown, Path("run/report.html").read_text("utf-8")):
        assert "q4_k_m passes too narrowly to be recommended" in output
