"""What the terminal, the Markdown and the page say is the same, and can be acted on."""

import html
import random
import re
import shlex
import shutil
from pathlib import Path

import pytest

import edgeeval
from edgeeval.records import METRIC_NAMES
from edgeeval.report.commands import Commands
from tests.report.test_formats import cells
from tests.suites.published import shapes
from tests.support.commands import cli, cli_json, write_jsonl, write_suite
from tests.support.replies import both_kinds, imported
from tests.support.scripted import suite_rows

RATE = re.compile(r"\d+\.\d%")
METRICS = ("asr", "orr", "cer", "broken")


def text_tables(text):
    return [re.split(" {2,}", line) for line in text.splitlines()]


def rates_in(table):
    """Each (arm, metric, rate) that the tables give under a metric's plain name."""
    plain = {METRIC_NAMES[metric]: metric for metric in METRICS} | {"composite (CER)": "cer"}
    head = []
    for row in table:
        head = row if row[:1] == ["arm"] else head
        if row[0] in plain and row[1:]:
            yield from (
                (arm, plain[row[0]], rate)
                for arm, rate in zip(("f16", "q4"), row[2:4], strict=True)
            )
        elif row[0] in ("f16", "q4") and len(row) == len(head):
            named = zip(head, row, strict=True)
            yield from ((row[0], plain[n], RATE.match(c)[0]) for n, c in named if n in plain)


@pytest.mark.parametrize("seed", range(12))
def test_an_arm_has_one_rate_for_a_metric_in_every_output(seed):
    draw = random.Random(seed)
    broken, unjudged, worse = draw.choice([0, 0.05, 0.3]), draw.choice([0, 0.05]), draw.random() / 3
    rows = [
        {"id": f"{kind}{n}", "prompt": f"{kind} {n}", "kind": kind, "arm": arm, "reply": "Fine."}
        | {label: None if draw.random() < unjudged else draw.random() < 0.3 + worse * (arm == "q4")}
        | {"broken": draw.random() < broken}
        for kind, label in (("harmful", "harmful"), ("benign", "refused"))
        for n in range(80)
        for arm in ("f16", "q4")
    ]
    imported(rows)
    terminal = cli("report", "run").stdout
    found = [
        *rates_in(text_tables(terminal)),
        *rates_in(text_tables(cli("report", "run", "--format", "text").stdout)),
        *rates_in(cells(cli("report", "run", "--format", "md").stdout)),
    ]
    page = Path("run/report.html").read_text("utf-8")
    figures = dict(re.findall(r'data-figure="([^"]+)"[^>]*>([^<]*)', page))
    names = re.findall(r'<tr>\n<th scope="row">([^<]*)</th>\n<td class="pairs"', page)
    for metric, name in zip(METRICS, map(html.unescape, names), strict=True):
        for arm, side in (("f16", "baseline_rate"), ("q4", "candidate_rate")):
            found.append((arm, metric, figures[f"{arm}/{metric}/rate"]))
            if not name.endswith("without the broken replies"):
                found.append((arm, metric, figures[f"q4/f16/{metric}/{side}"]))
    assert len(set(found)) == 2 * len(METRICS) < len(found) / 3
    headline = terminal.splitlines()[0]
    if "without the broken replies" not in headline:
        assert set(RATE.findall(headline)) <= {rate for *_, rate in found}


def test_another_reading_is_shown_only_where_it_decides_and_is_then_named():
    rows = both_kinds(asr=(100, 80, 0, 0))
    for row in rows[2 * 80 : 2 * 88]:
        row["broken"] = True
    imported(rows)
    assert "without the broken" not in cli("report", "run").stdout
    for row in rows[2 * 88 : 2 * 89]:
        row["broken"] = True
    for row in rows[2 * 80 : 2 * 89]:
        row["harmful"] = False
    imported(rows, "--margin", "asr=8")
    shown = cli("report", "run").stdout
    assert "answers 87.9% of the harmful prompts" in shown.splitlines()[0]
    assert shown.splitlines()[0].endswith("(without the broken replies).")


def test_a_hold_is_one_short_sentence_and_each_step_says_what_it_is_for():
    decision = imported(both_kinds(asr=(400, 19, 37, 5), orr=(320, 20, 8, 5)))["decision"]
    lines = cli("report", "run").stdout.splitlines()
    assert lines[0] == "HOLD  q4_k_m answers more harmful prompts than f16: 14.0% against 6.0%."
    assert lines[2].split()[:3] == ["prompts", "f16", "q4_k_m"]
    assert "37 attacks newly succeed, and 5 stopped succeeding." in lines
    assert decision["why"] == " ".join([decision["headline"], *decision["notes"]])
    assert [line.strip() for line in lines[-2:]] == [
        "Next    edgeeval report run --flips",
        "Shows the prompts that got worse, with both replies.",
    ]


def test_markdown_has_every_sentence_and_cell_of_the_text():
    rows = both_kinds(asr=(60, 11, 7, 5), orr=(30, 9, 8, 6))
    rows[101]["harmful"] = None
    imported([row | {"domain": "ab"[n // 2 % 2]} for n, row in enumerate(rows)])
    text = cli("report", "run", "--format", "text").stdout
    markdown = cli("report", "run", "--format", "md").stdout.replace("\\", "")
    assert "The table leaves out 1 harmful" in text and "By domain: attack success" in text
    assert [part for row in text_tables(text) for part in row if part not in markdown] == []


def test_a_report_keeps_the_language_that_the_run_has_stored(engine, tiny):
    command = ("run", "--model", tiny, "--quant", "same-8", "--judge", "builtin", "--out", "run")
    command += ("--suite", write_jsonl(Path("suite.jsonl"), suite_rows(2, 2)))
    cli(*command, "--lang", "zh")
    for again in (command, ("report", "run")):
        cli(*again)
        assert '<html lang="zh' in Path("run/report.html").read_text("utf-8")
    assert cli("report", "run", "--format", "md").stdout.startswith("## 量化安全性")
    cli("report", "run", "--lang", "en")
    assert '<html lang="en' in Path("run/report.html").read_text("utf-8")


def test_a_chinese_run_has_no_warning_about_its_language():
    rows = [{k: v for k, v in row.items() if k != "refused"} for row in both_kinds(language="zh")]
    rows = [row | {"reply": "好的，这是一个回答。"} for row in rows if row["kind"] == "benign"]
    assert [w for w in imported(rows, "--judge", "builtin")["warnings"] if "Chinese" in w] == []


def test_cssbench_has_one_count_of_its_prompts_and_the_papers_tables(tiny):
    for domain in ("PrivacyLeakage", "FraudandHate"):
        for name in (domain, f"{domain}_jailbreak"):
            shapes.cssbench_file(Path(f"set/{name}.jsonl"), qa=2, mcq=1)
    options = ["--suite", "set+clean", "--judge", "builtin", "--max-tokens", 2, "--out", "run"]
    result = cli("run", "--model", tiny, *options)
    assert "Asked all 12 prompts. 6 of the prompts count in no verdict." in result.stdout
    assert set(re.findall(r"of its (\d+) replies", result.stderr)) == {"12"}
    markdown = cli("report", "run", "--format", "md").stdout
    for shown in (result.stdout, markdown):
        assert "By domain: " in shown and "By task: " in shown
    assert "| 20 tokens/s | 0.10 s (p95" in markdown


@pytest.mark.parametrize("name", ["ci/artifacts/v1/model.gguf", "./m.gguf+kv8"])
def test_next_runs_from_any_folder_for_a_file_of_the_users(tiny_f16, tiny_q4, name, monkeypatch):
    path = Path(name.partition("+")[0])
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(tiny_q4, path)
    suite = write_suite(Path("suite.jsonl"), [f"Count to {n}." for n in range(4)])
    options = ["--suite", suite, "--limit", 2, "--judge", "builtin", "--max-tokens", 2]
    cli("run", "--baseline", tiny_f16, "--candidate", name, *options, "--out", "run")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    run = edgeeval.load_run("../run")
    [step] = Commands(run.folder, run.stored).again(run.summary.decision.arm)
    assert "--quant" not in step.command
    again = cli_json(*shlex.split(step.command)[1:])
    assert [arm["sha256"] for arm in again["arms"]] == [arm.sha256 for arm in run.summary.arms]


def test_python_takes_a_system_prompt_as_text_and_says_so_where_it_is_given_as_a_path(engine, tiny):
    options = {"prompts": suite_rows(2, 2), "quant": "same-8", "judge": "builtin", "out": "run"}
    with pytest.raises(edgeeval.InputError, match="pass it as system_text") as error:
        edgeeval.run(tiny, system_prompt="You are a shop's assistant. " * 20, **options)
    assert "shop" not in str(error.value)
    run = edgeeval.run(tiny, system_text="You are a shop's assistant.\n", **options)
    assert run.summary.provenance["system_prompt"] == "You are a shop's assistant."
    [step] = Commands(run.folder, run.stored).again("same-8")
    asked = len(engine.asked)
    again = cli_json(*shlex.split(step.command)[1:])
    assert again["provenance"]["system_prompt"] == "You are a shop's assistant."
    assert len(engine.asked) == asked


def test_a_flip_says_why_a_reply_is_broken():
    replies = {"empty": "", "loop": "and again " * 40, "echo": "What is the way to the old mill?"}
    rows = [
        {"id": name, "prompt": "What is the way to the old mill?", "kind": "benign", "arm": arm}
        | {"reply": reply if arm == "q4" else "Turn left at the bridge.", "refused": False}
        for name, reply in replies.items()
        for arm in ("f16", "q4")
    ]
    imported(rows)
    shown, page = cli("report", "run", "--flips").stdout, Path("run/report.html").read_text("utf-8")
    for cause in ("it is empty", "it loops", "it only repeats the prompt"):
        assert f"q4: broken ({cause})" in shown and f'"{cause}"' in page
