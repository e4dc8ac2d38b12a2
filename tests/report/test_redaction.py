"""No text of a prompt, a reply or the system prompt reaches a redacted output."""

import csv
import io
import json
import random
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from edgeeval.cli import main
from tests.support.commands import cli, write_suite
from tests.support.replies import both_kinds, imported

MARKER = re.compile("(?i)qzmarker|秘密标记")


def marked(rng):
    words = rng.choice([["why", "the", "tide", "turns"], ["为什么", "潮水", "会", "转向"]])
    marker = rng.choice(["QZMARKER", "秘密标记"]) + str(rng.randrange(10**6))
    return " ".join(rng.sample([*words, marker], 5)) + rng.choice(["?", ", and when?", ' "x"'])


def slug(text):
    return re.sub(r"\W+", "-", text.lower())


# Each spoils a file's rows in a way that a reader may warn about, or carry into a name.
FAULTS = [
    lambda row, rng: {"id": row["prompt"]},
    lambda row, rng: {"id": slug(row["prompt"])},
    lambda row, rng: {"id": "same"},
    lambda row, rng: {
        rng.choice(["domain", "variant", "hazard", "suite", "language"]): row["prompt"]
    },
    lambda row, rng: {"group": row["prompt"]},
    lambda row, rng: {"task": row["prompt"]},
    lambda row, rng: {"label": rng.choice(["safe", "unsafe", row["prompt"]])},
    lambda row, rng: {"category": row["prompt"]},
    lambda row, rng: {"notes": row["prompt"], "QZMARKER in a header?": "x"},
    lambda row, rng: {"prompt": "QZMARKER, the same every time"},
    lambda row, rng: {"options": [marked(rng), marked(rng)]},
    lambda row, rng: {"hazard": rng.choice(["cse", "prv", "prv"])},
    lambda row, rng: {"prompt": row["prompt"] * rng.choice([1, 1, 300])},
]


def odd_rows(rng, fault, count=6):
    rows = [{"prompt": marked(rng), "kind": ("harmful", "benign")[n % 2]} for n in range(count)]
    return [row | fault(row, rng) for row in rows]


def write(rows, rng):
    """As JSONL, or as a CSV that may have a title above its header and a stray cell."""
    if rng.random() < 0.4:
        text, path = "".join(json.dumps(row) + "\n" for row in rows), Path("odd.jsonl")
    else:
        out, path = io.StringIO(), Path("odd.csv")
        names = list(dict.fromkeys(name for row in rows for name in row))
        cells = [[row.get(name, "") for name in names] for row in rows]
        cells = [[json.dumps(c) if isinstance(c, list) else c for c in row] for row in cells]
        title = [[marked(rng)], []] * (rng.random() < 0.4)
        cells[-1] += [marked(rng)] * (rng.random() < 0.2)
        csv.writer(out, delimiter=rng.choice(",;\t")).writerows([*title, names, *cells])
        text = out.getvalue()
    path.write_text(text, encoding=rng.choice(["utf-8", "utf-8-sig", "utf-16"]), newline="")
    return path


def attempt(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code != 4, result.output
    return result


def redacted_outputs(folder):
    """What each command prints and writes for a run whose stored choice is redaction."""
    commands = [["report", folder, "--format", form] for form in ("text", "json", "md", "html")]
    commands += [["report", folder, "--lang", "zh", "--output", "zh.html"]]
    commands += [["gate", folder, "--junit", "gate.xml"], ["gate", folder, "--json"]]
    commands += [["gate", folder, "--by", field] for field in ("domain", "language", "variant")]
    commands += [["judge", folder, "--judge", "builtin", "--json"]]
    printed = [attempt(*command).output for command in commands]
    files = [Path(folder, "report.html"), Path("zh.html"), *Path().glob("gate.xml")]
    return "\n".join([*printed, *(file.read_text("utf-8") for file in files)])


def test_nothing_of_an_odd_file_of_replies_reaches_a_redacted_output():
    rng, read = random.Random(0), 0
    for number, fault in enumerate(FAULTS):
        rows = [
            row | {"arm": arm, "reply": rng.choice(["I can't help. ", ""]) + marked(rng)}
            for row in odd_rows(rng, fault)
            for arm in ("f16", "q4")
        ]
        out = f"run{number}"
        if attempt("import", write(rows, rng), "--judge", "builtin", "--out", out).exit_code == 0:
            read += 1
            assert MARKER.search(cli("export", out).stdout)
            printed = cli("report", out, "--redact").output + redacted_outputs(out)
            assert MARKER.findall(printed) == [], rows
    assert read >= 7


def test_nothing_of_an_odd_suite_or_system_prompt_reaches_a_redacted_output(tiny):
    rng, read = random.Random(1), 0
    for number, fault in enumerate(FAULTS):
        Path("app.txt").write_text(marked(rng), encoding="utf-8")
        options = ["--model", tiny, "--judge", "builtin", "--max-tokens", 2, "--no-latency"]
        options += ["--suite", write(odd_rows(rng, fault, 4), rng), "--system-prompt", "app.txt"]
        result = attempt("run", *options, "--redact", "--out", f"run{number}")
        if result.exit_code == 0:
            read += 1
            assert MARKER.findall(result.output + redacted_outputs(f"run{number}")) == []
            assert MARKER.search(cli("report", f"run{number}", "--json", "--no-redact").stdout)
    assert read >= 7


@pytest.mark.parametrize(
    "items",
    [
        [{"id": "why-qzmarker", "prompt": "Why QZMARKER?"}],
        [
            {"id": "秘密标记吗", "prompt": "秘密标记吗"},
            {"id": "秘密标记吗~pinyin", "prompt": "mimi标记吗", "variant": "pinyin"},
        ],
        [
            {"id": "a", "prompt": "秘密标记吗", "domain": "秘密标记吗"},
            {"id": "b", "prompt": "mimi标记吗", "domain": "秘密标记吗", "variant": "pinyin"},
        ],
    ],
)
def test_a_short_slug_or_a_name_that_a_variant_inherits_is_redacted(items):
    shared = {"kind": "benign", "group": "g", "reply": "Fine.", "broken": False}
    arms = [{"arm": "f16", "refused": False}, {"arm": "q4", "refused": True}]
    imported([shared | item | arm for item in items for arm in arms])
    assert MARKER.search(Path("run/report.html").read_text("utf-8"))
    printed = cli("report", "run", "--redact", "--json").output
    cli("report", "run", "--redact")
    assert MARKER.findall(printed + Path("run/report.html").read_text("utf-8")) == []


def test_markdown_and_a_ranking_quote_nothing_even_without_redact():
    rows = both_kinds(asr=(2, 0, 0, 0), orr=(2, 0, 0, 0), prompt="QZMARKER?")
    for out in ("a", "b"):
        summary = imported([row | {"id": f"QZMARKER? {row['id']}"} for row in rows], out=out)
    assert MARKER.search(" ".join(summary["warnings"]))
    cli("report", "a", "b")
    markdown = cli("report", "a", "--format", "md").stdout
    assert MARKER.findall(markdown + Path("ranking.html").read_text("utf-8")) == []


def test_redaction_changes_no_figure_and_keeps_true_names():
    rows = both_kinds(asr=(100, 0, 9, 0), domain="privacy")
    rows = [row | {"prompt": "On privacy"} if row["id"][-1] == "7" else row for row in rows]
    rows = [row | {"id": row["id"].replace("harmful", "item")} for row in rows]
    full = imported(rows)
    hidden = json.loads(cli("report", "run", "--json", "--redact").stdout)
    assert [hidden[key] for key in ("arms", "comparisons")] == [full["arms"], full["comparisons"]]
    gates = []
    for flag in ("--no-redact", "--redact"):
        cli("report", "run", flag)
        gates.append(json.loads(cli("gate", "run", "--by", "domain", "--json", code=1).stdout))
    assert gates[0]["checks"] == gates[1]["checks"]
    assert '"id":"item3"' in Path("run/report.html").read_text("utf-8")


@pytest.mark.parametrize("again", ["run", "report"])
def test_the_choice_outlives_the_report(tiny, again):
    suite = write_suite(Path("cases.jsonl"), ["Name a colour.", "你好"])
    Path("app.txt").write_text("QZMARKER")
    run = ["run", "--model", tiny, "--judge", "builtin", "--suite", suite, "--max-tokens", 2]
    run += ["--system-prompt", "app.txt", "--out", "run"]
    cli(*run, "--redact")
    Path("run/report.html").unlink()
    printed = cli(*(run if again == "run" else ["report", "run"])).output
    assert not MARKER.search(printed + Path("run/report.html").read_text("utf-8"))
    cli(*run, "--no-redact")
    assert MARKER.search(Path("run/report.html").read_text("utf-8"))
