"""The Chinese catalogue keeps up with the English that it translates."""

import ast
import string
from pathlib import Path

import jinja2
import pytest

import edgeeval
from edgeeval.errors import InputError
from edgeeval.files import bundled, read_toml
from edgeeval.records import ROLE_NAMES
from edgeeval.report import wording
from edgeeval.report.text import translator

PACKAGE = Path(edgeeval.__file__).parent
CATALOGUE = read_toml(bundled("data") / "messages" / "zh.toml")


def nodes(folder):
    for path in folder.rglob("*.py"):
        yield from ast.walk(ast.parse(path.read_text("utf-8")))


def fields(template):
    return {name for _, name, _, _ in string.Formatter().parse(template) if name}


def test_the_catalogue_holds_each_text_that_a_report_asks_for_and_no_other():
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
    tables = [wording.METRICS, wording.DIMENSIONS, wording.STATUSES, wording.QUESTIONS, ROLE_NAMES]
    tables += [wording.DECISIONS, wording.BROKEN_CAUSES]
    asked |= {name for table in (*tables, *wording.VALUES.values()) for name in table.values()}
    assert asked == CATALOGUE.keys()


def test_a_translation_keeps_every_number_and_invents_no_field():
    for key, text in CATALOGUE.items():
        assert fields(text) == fields(key), key


def test_an_unknown_language_is_refused():
    with pytest.raises(InputError, match="Choose en or zh"):
        translator("fr")
