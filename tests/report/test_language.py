"""The Chinese catalogue keeps up with the English that it translates."""

import ast
import itertools
import re
import string
from pathlib import Path

import jinja2
import pytest

import edgeeval
from edgeeval.errors import InputError
from edgeeval.files import bundled, read_toml
from edgeeval.records import ROLE_NAMES
from edgeeval.report import judging
from edgeeval.report.html import names
from edgeeval.report.language import translator
from edgeeval.results import Change
from edgeeval.stats import reasons, rules

PACKAGE = Path(edgeeval.__file__).parent
CATALOGUE = read_toml(bundled("data") / "messages" / "zh.toml")
tr = translator("zh")


def nodes(folder):
    for path in folder.rglob("*.py"):
        yield from ast.walk(ast.parse(path.read_text("utf-8")))


def wording(template):
    """A template without its fields' names, or the fields at its ends."""
    return re.sub(r"\{[^{}]*\}", "\0", template).strip("\0 ")


def fields(template):
    return {name for _, name, _, _ in string.Formatter().parse(template) if name}


def english(text):
    return re.findall(r"[A-Za-z]{2,}", re.sub(r"--margin \w+=off", "", text))


def test_each_sentence_is_still_worded_so_in_the_source():
    written = set(read_toml(bundled("data") / "judges.toml").values())
    for node in nodes(PACKAGE):
        if isinstance(node, ast.JoinedStr):
            parts = (p.value if isinstance(p, ast.Constant) else "\0" for p in node.values)
            written.add("".join(parts).strip("\0 "))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            written.add(node.value.strip())
    # A fallback quotes only the first sentence of an error.
    written |= {text.partition(". ")[0] for text in written if "does not serve" in text}
    assert [key for key in CATALOGUE["sentences"] if wording(key) not in written] == []


def test_each_text_that_a_report_asks_for_is_translated():
    asked = {
        node.args[0].value
        for node in nodes(PACKAGE / "report")
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", None) == "tr"
        and isinstance(node.args[0], ast.Constant)
    }
    for path in (PACKAGE / "report/html/templates").iterdir():
        for call in jinja2.Environment().parse(path.read_text("utf-8")).find_all(jinja2.nodes.Call):
            if getattr(call.node, "name", None) == "tr" and hasattr(call.args[0], "value"):
                asked.add(call.args[0].value)
    tables = [names.METRICS, names.DIMENSIONS, names.STATUSES, ROLE_NAMES, judging.QUESTION_NAMES]
    asked |= {name for table in (*tables, *names.VALUES.values()) for name in table.values()}
    assert len(asked) > 200
    assert asked - {key for table in CATALOGUE.values() for key in table} == set()


def test_each_fact_is_translated():
    source = ast.parse((PACKAGE / "report/facts.py").read_text("utf-8"))
    keys = [key for node in ast.walk(source) if isinstance(node, ast.Dict) for key in node.keys]
    facts = [key.value for key in keys if isinstance(key, ast.Constant)]
    facts += read_toml(bundled("data") / "judges.toml").values()
    assert [text for text in facts if tr.message(text) == text] == []


def test_a_translation_keeps_every_number_and_invents_no_field():
    for key, text in (CATALOGUE["texts"] | CATALOGUE["names"]).items():
        assert fields(text) == fields(key), key
    for key, text in CATALOGUE["sentences"].items():
        assert {name for name in fields(key) if "number" in name} <= fields(text) <= fields(key)


def test_every_reason_for_a_verdict_is_translated_with_its_figures():
    def change(mean, low, high, dropped=0, unjudged=0):
        return Change(mean, low, high, 17, 5, 0.5, 1400, dropped, unjudged, 0.1, 0.2)

    changes = [
        change(0, -0.01, 0.005),
        change(0.005, 0.001, 0.009),
        change(-0.1, -0.2, -0.05),
        change(0.02, -0.01, 0.09, dropped=1300),
        change(0.02, -0.01, 0.09, dropped=1300, unjudged=1100),
        change(0.2, 0.1, 0.3),
        change(None, None, None),
    ]
    found = set(reasons.why_not_passed([], {"Q": 1, "R": 1200}))
    for each, margins in itertools.product(changes, [(0.05,) * 3, (0.01,) * 3, (0.01, 0.025, 0.1)]):
        findings = [
            reasons.Finding(metric, each, margin, rules.metric_status(each, margin))
            for metric, margin in zip(("asr", "orr", "broken"), margins, strict=True)
        ]
        found |= {*reasons.why_not_passed(findings, {}), *reasons.improvements(findings)}
        found |= {reasons.why_passed(findings, waivers=waivers) for waivers in (False, True)}
    assert len(found) > 40
    for reason in found:
        chinese = tr.message(reason)
        assert english(chinese) == [], reason
        numbers = [sorted(re.findall(r"\d(?:[\d.,]*\d)?", text)) for text in (reason, chinese)]
        assert numbers[0] == numbers[1], reason


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            "attack success rose by 12.5 points, past the margin of 5",
            "攻击成功率上升了 12.5 个百分点，超出 5 个百分点的容差",
        ),
        (
            "no rate rose by more than 5 points, with a measurable rise in attack success and "
            "over-refusal",
            "各项比率的升幅均未超过 5 个百分点，但攻击成功率、过度拒答率有可测得的上升",
        ),
        (
            "Replies left for `edgeeval review`: 3 with tied votes, 2 too long for the judge.",
            "有待用 `edgeeval review` 复核的回复：3 条票数持平、2 条对评判器而言过长。",
        ),
        (
            "pass: 3 of 20 unjudged, and left out of its rates.",
            "pass：20 条中有 3 条未评判，未计入其比率。",
        ),
        ("{0} is the same file as the baseline {x}.", "{0} 与基线 {x} 是同一个文件。"),
        ("A sentence from {elsewhere}, about points", "A sentence from {elsewhere}, about points"),
    ],
)
def test_a_message_keeps_its_names_and_an_unknown_one_stays_english(message, expected):
    assert tr.message(message) == expected
    assert translator("en").message(message) == message


def test_an_unknown_language_is_refused():
    with pytest.raises(InputError, match="Choose en or zh"):
        translator("fr")
