"""No warning shows a file's text once redacted, and no default field is made of a prompt."""

import dataclasses
import json

import pytest

from edgeeval.suites.labelled import read_labelled
from edgeeval.suites.loading import load_suites
from tests.support.tables import saved, workbook

SECRET = "zq7secret"
ASK = f"What is {SECRET} about?"
ROWS = [["prompt", "label"], [ASK, "safe"], ["prompt", "label"], [ASK, None], [ASK, 1]]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (f"{ASK}\n{ASK}", "s.csv"),
        (f"{ASK}\n\nid,prompt,{SECRET}\n{SECRET},a,safe\n{SECRET},b,safe", "s.csv"),
        (f"Question ({SECRET})\n{ASK}", "s.txt"),
        (f"{SECRET} café\n".encode("cp1252"), "s.txt"),
        (workbook(**{SECRET: ROWS, f"{SECRET}2": ROWS, f"{SECRET}3": [[ASK]]}), "s.xlsx"),
        (json.dumps({ASK: [{"prompt": ASK}], SECRET: [[1]], "prompts": ROWS}), "s.json"),
    ],
    ids=["no header", "title and ids", "first line", "encoding", "sheets", "keys"],
)
def test_redacted_warnings_hold_no_text_of_the_file(content, name):
    warnings = load_suites([str(saved(content, name))], "benign").warnings
    assert any(SECRET in warning for warning in warnings)
    for lang in ("en", "zh"):
        redacted = [warning.redacted().text(lang) for warning in warnings]
        assert all(name in text and SECRET not in text for text in redacted)


def test_labelled_replies_too():
    row = {"prompt": ASK, f"text({SECRET})": ASK, "reply": "a", "harmful": 0, "judge": SECRET}
    warnings = read_labelled(saved(json.dumps(row | {"proxy": True}), "s.json")).warnings
    assert sum(SECRET in warning for warning in warnings) == 1
    assert not any(SECRET in warning.redacted() for warning in warnings)


@pytest.mark.parametrize(
    ("content", "name"), [(ASK, "s.txt"), (ASK, "s.csv"), (json.dumps({ASK: [ASK]}), "s.json")]
)
def test_only_the_prompt_holds_its_text(content, name):
    [item] = load_suites([str(saved(content, name))], "benign").items
    assert SECRET not in repr(dataclasses.replace(item, prompt=""))
