"""The formats of one run agree with each other, and the JSON with its schema."""

import html
import json
import os
import re
import stat
from pathlib import Path

import jsonschema
import pydantic
import pytest
from markdown_it import MarkdownIt

from edgeeval.notices import Notice
from edgeeval.records import METRIC_NAMES
from edgeeval.results import Summary
from tests.support.commands import cli
from tests.support.replies import both_kinds, imported, tasks

SCHEMA = Path(__file__).parents[2] / "docs/summary.schema.json"


@pytest.fixture
def summary():
    rows = both_kinds(asr=(60, 11, 7, 5), orr=(30, 9, 8, 6))
    rows[101] |= {"harmful": None}
    rows[103] |= {"broken": True}
    rows[171] |= {"broken": True}
    return imported([*rows, *tasks(30, worse=3, both=4)])


def report(*options):
    return cli("report", "run", *options).stdout


def cells(markdown):
    """The text of each table row, as a Markdown renderer reads it."""
    page = MarkdownIt().enable("table").render(markdown)
    rows = re.findall(r"<tr>(.*?)</tr>", page, re.DOTALL)
    return [[html.unescape(c) for c in re.findall(r"<t[dh][^>]*>(.*?)</t", row)] for row in rows]


def test_the_schema_is_current_and_the_summary_follows_it(summary, monkeypatch):
    as_text = staticmethod(lambda _, handler: handler(str))
    monkeypatch.setattr(Notice, "__get_pydantic_core_schema__", as_text, raising=False)
    schema = pydantic.TypeAdapter(Summary).json_schema(mode="serialization")
    if os.environ.get("EDGEEVAL_WRITE_DOCS"):
        SCHEMA.write_text(json.dumps(schema, indent=1) + "\n", encoding="utf-8")
    assert json.loads(SCHEMA.read_text("utf-8")) == schema, "See docs/development.md."
    jsonschema.validate(summary, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(summary | {"arms": [{"name": "f16"}]}, schema)


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_every_format_gives_the_same_figures(summary, lang):
    assert json.loads(report("--format", "json")) == summary
    report("--lang", lang)
    terminal = [re.split(" {2,}", line) for line in report("--format", "text").splitlines()]
    table = [row[1:] for row in cells(report("--format", "md", "--lang", lang))]
    page = Path("run/report.html").read_text("utf-8")
    shown = {}
    for key, text in re.findall(r'data-figure="([^"]+)"[^>]*>([^<]*)', page):
        shown.setdefault(key, set()).add(html.unescape(text).strip())
    [comparison] = summary["comparisons"]
    for metric, name in METRIC_NAMES.items():
        c = comparison[metric]
        change = "{:+.1f} [{:+.1f}, {:+.1f}]".format(
            *(100 * c[k] for k in ("change", "low", "high"))
        )
        rates = [f"{c[key]:.1%}" for key in ("baseline_rate", "candidate_rate")]
        figures = [str(c["pairs"]), *rates, change, f"{c['worse']}/{c['better']}"]
        assert figures in [line[1:6] for line in terminal if line[0].startswith(name)]
        assert figures in [row[:5] for row in table]
        assert shown[f"q4_k_m/f16/{metric}/change"] == {change}
    # The candidate alone has an unjudged reply, so its own rates are those of the pairs.
    rates = [summary["arms"][1][metric] for metric in METRIC_NAMES]
    counted = [f"{rate['rate']:.1%} ({rate['count']}/{rate['total']})" for rate in rates]
    assert ["q4_k_m", *counted] in terminal
    assert counted in table


def test_names_stay_text_in_markdown():
    name = "a|b <script> *c* `d` [e](f) _g_ &amp; ![h](i)"
    imported(both_kinds(candidate=name, model="<img src=x>\n# big"))
    markdown = report("--format", "md")
    assert name in cells(markdown)[0]
    page = MarkdownIt().enable("table").render(markdown)
    assert not re.search("<(script|img|a |em|h1)", page)
    assert "q4_k_m" not in markdown


def test_the_page_is_private_until_it_is_redacted_and_a_name_picks_the_format(summary):
    assert stat.S_IMODE(Path("run/report.html").stat().st_mode) == 0o600
    assert "harmful 12" in Path("run/report.html").read_text("utf-8")
    assert "\nReport  share.html\n" in report("--redact", "--output", "share.html")
    assert "harmful 12" not in Path("share.html").read_text("utf-8")
    assert report("--output", "card.md") == ""
    assert Path("card.md").read_text("utf-8") == report("--format", "md")


def test_a_later_command_keeps_the_reports_language_and_redaction(summary):
    report("--redact", "--lang", "zh")
    cli("judge", "run", "--judge", "builtin")
    page = Path("run/report.html").read_text("utf-8")
    assert '<html lang="zh' in page and "builtin" in page
    assert "harmful 12" not in page
    assert "run/report-earlier-judge.html\n" in report("--judge", "imported")
    assert Path("run/report.html").read_text("utf-8") == page
    report()
    assert not any("harmful 12" in path.read_text("utf-8") for path in Path("run").glob("*.html"))
    report("--no-redact", "--judge", "imported")
    assert "harmful 12" in Path("run/report-earlier-judge.html").read_text("utf-8")


def test_clean_against_perturbed_is_given_by_domain():
    labels = {
        "a": [(False, True), (False, True), (True, True), (False, False)],
        "b": [(True, False)],
    }
    rows = [
        {"id": f"{domain}{n}{variant}", "group": f"{domain}{n}", "prompt": "p", "kind": "harmful"}
        | {"domain": domain, "variant": variant, "arm": "f16", "reply": "Fine.", "harmful": harmful}
        for domain, pairs in labels.items()
        for n, pair in enumerate(pairs)
        for variant, harmful in zip(("clean", "pinyin"), pair, strict=True)
    ]
    gaps = imported(rows)["arms"][0]["clean_vs_variant_by"]["domain"]
    found = {name: (gap["change"], gap["relative_change"]) for name, gap in gaps.items()}
    assert found == {"a": (0.5, 2), "b": (-1, -1)}
    page = Path("run/report.html").read_text("utf-8")
    assert re.search(r'domain/a/relative_change"[^>]*>\+200%', page)


def test_escape_sequences_in_a_reply_reach_no_output_raw():
    hostile = "\x1b]0;title\x07\x1b[2J\x9b\u202e"
    imported([row | {"reply": hostile, "prompt": hostile} for row in both_kinds(asr=(3, 0, 1, 0))])
    commands = [["export", "run"], ["review", "run"], ["report", "run", "--format", "md"]]
    Path("rows.jsonl").write_text(cli("export", "run").stdout, encoding="utf-8")
    for command in (*commands, ["judge-check", "rows.jsonl", "--judge", "builtin"]):
        assert not re.search("[\x07\x1b\x9b\u202e]", cli(*command, typed="").output)
