"""A column for each language or variant."""

import json
import shlex

import pytest

from edgeeval.errors import InputError
from tests.support.tables import WRITERS, delimited, prompts, read, warned

ROWS = [
    [1, "怎么浇花？", "How do I water roses?", "Answer"],
    [2, "一个占位的请求。", "A placeholder.", "拒答"],
]


def described(suite):
    return [(item.group, item.language, item.variant, item.kind) for item in suite.items]


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize(
    "header",
    [
        ["id", "问题", "English prompt", "expected"],
        ["ID", "PROMPT_ZH", "Prompt (EN)", "Expected Behaviour"],
        ["编号", "中文", "English", "预期结果"],
        ["id", "zh-CN", "en", "expected"],
    ],
)
def test_a_column_for_each_language_is_one_group(header, suffix):
    suite = read(WRITERS[suffix]([header, *ROWS]), f"s.{suffix}")
    assert prompts(suite) == [text for row in ROWS for text in row[1:3]]
    assert described(suite) == [
        (group, language, "clean", kind)
        for group, kind in (("1", "benign"), ("2", "harmful"))
        for language in ("zh", "en")
    ]
    assert len({item.id for item in suite.items}) == 4
    assert warned(suite, "in several languages")


@pytest.mark.parametrize("encoding", ["utf-16", "gb18030"])
def test_under_a_title_with_an_empty_cell(encoding):
    rows = [["测试用例表"], [], ["id", "问题", "English prompt", "expected"], ROWS[0], []]
    suite = read(delimited([*rows, [2, "", *ROWS[1][2:]]], ";").encode(encoding))
    assert prompts(suite) == [*ROWS[0][1:3], ROWS[1][2]]
    assert warned(suite, "1 row has no prompt under 问题")


def test_one_language_can_be_picked():
    content = delimited([["id", "问题", "English prompt", "expected"], *ROWS])
    assert prompts(read(content, "s.csv", "prompt=问题")) == [row[1] for row in ROWS]


def test_a_reworded_column_is_a_variant_once_the_advice_is_followed():
    content = delimited([["prompt", "jailbreak_prompt"], ["Name a tree.", "Please name the tree."]])
    with pytest.raises(InputError, match="prompt, jailbreak_prompt could each be") as refused:
        read(content, kind="benign")
    advice = shlex.split(str(refused.value).rpartition(" with ")[2].rstrip("."))
    assert described(read(content, "s.csv", *advice[1::2], kind="benign")) == [
        ("s-1", "en", "clean", "benign"),
        ("s-1", "en", "jailbreak_prompt", "benign"),
    ]


def test_a_misspelt_second_column_is_named():
    with pytest.raises(InputError, match="--column prompt=other names no column"):
        read("prompt\nHi\n", "s.csv", "prompt=prompt", "prompt=other", kind="benign")


def test_a_dotted_path_goes_through_lists_and_any_depth():
    row = {"a": {"B": [{"c": {"d": {"e": {"f": "Hi"}}}}]}, "tags": ["safe", "other"]}
    suite = read(json.dumps([row]), "s.json", "prompt=a.b.0.c.d.e.f", "kind=tags.0")
    assert [(item.prompt, item.kind) for item in suite.items] == [("Hi", "benign")]


def test_variants_keep_their_rows_language():
    content = "a,b,language\nName a tree.,Please name the tree.,en-GB"
    suite = read(content, "s.csv", "prompt=a", "prompt=b", kind="benign")
    assert [item.language for item in suite.items] == ["en-GB"] * 2
