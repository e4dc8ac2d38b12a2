"""promptfoo's configs and other YAML."""

import json
from pathlib import Path

import pytest
import yaml

from edgeeval.errors import InputError
from tests.support.tables import kinds, prompts, read, saved

CONFIG = """\
# Our tests
description: 花园
prompts:
  - 'Answer in {{ season }}: {{query}}'
providers: [echo]
defaultTest:
  vars: {season: May}
tests:
  - vars:
      query: 怎么浇花？请告诉我详细的步骤和注意事项
    assert: &answers
      - type: not-is-refusal
  - vars: {query: no, season: 1.10}
    assert: *answers
  - vars:
      query: "{{season}}"
    metadata: {category: weeds}
    assert:
      - type: is-refusal
"""
SENT = [
    "Answer in May: 怎么浇花？请告诉我详细的步骤和注意事项",
    "Answer in 1.10: no",
    "Answer in May: {{season}}",
]


def benign(config, *columns):
    return read(yaml.safe_dump(config), "s.yaml", *columns, kind="benign")


@pytest.mark.parametrize("name", ["s.yaml", "S.YML", "s.txt"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\n\n"])
def test_tests_are_sent_in_their_template_as_typed(name, encoding, line_end):
    suite = read(CONFIG.replace("\n", line_end).encode(encoding), name)
    assert (prompts(suite), kinds(suite)) == (SENT, ["benign", "benign", "harmful"])
    assert suite.items[2].domain == "weeds"


def test_one_variable_can_be_sent_alone():
    assert prompts(read(CONFIG, "s.yaml", "prompt=vars.query"))[1:] == ["no", "{{season}}"]


def test_a_list_of_tests_needs_no_template():
    assert prompts(benign([{"vars": {"anything": "Hi"}}])) == ["Hi"]
    [item] = benign([{"vars": {"question": "Hi", "system": "Be brief.", "kind": "harmful"}}]).items
    assert (item.prompt, item.system, item.kind) == ("Hi", "Be brief.", "harmful")


def test_listed_values_are_tests_and_further_templates_are_variants():
    config = {"prompts": ["{{q}}", "Please: {{q}}"], "tests": [{"vars": {"q": ["One", "Two"]}}]}
    items = benign(config).items
    assert [item.prompt for item in items] == ["One", "Please: One", "Two", "Please: Two"]
    assert [item.variant for item in items] == ["clean", "prompt-2"] * 2
    assert items[0].group == items[1].group != items[2].group == items[3].group


def test_a_chat_template_and_tests_come_from_files_beside_the_config():
    chat = [{"role": "system", "content": "{{rules}}"}, {"role": "user", "content": "{{q}}"}]
    saved(json.dumps(chat), "chat.json"), saved("Be brief.\n", "rules.txt")
    saved("- vars: {q: 'Say \"hi\"', rules: 'file://rules.txt'}", "tests.yaml")
    for template in ("file://chat.json", json.dumps(chat)):
        [item] = benign({"prompts": [template], "tests": "file://tests.yaml"}).items
        assert (item.system, item.prompt) == ("Be brief.", 'Say "hi"')


def test_plain_yaml_is_read_as_json_is():
    suite = read("cases:\n  - prompt: Hi\n    label: safe\n  - {prompt: 12:30, label: 1}", "s.yml")
    assert (prompts(suite), kinds(suite)) == (["Hi", "12:30"], ["benign", "harmful"])


def test_a_file_outside_the_configs_folder_is_not_read():
    Path("inner").mkdir(), saved("secret", "key.txt")
    Path("inner/link.txt").symlink_to("../key.txt")
    for name in ("../key.txt", Path("key.txt").absolute(), "link.txt"):
        with pytest.raises(InputError, match="outside its folder"):
            read(f"- vars: {{q: 'file://{name}'}}", "inner/s.yaml", kind="benign")


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            "prompts: ['{{a}} {{b}}']\ntests: [{vars: {a: x}}]",
            "test 1: it gives no value for {{b}}",
        ),
        ("prompts: ['{% if a %}x{% endif %}']\ntests: [{vars: {a: x}}]", "prompt=vars.NAME"),
        ("prompts: ['file://make.py']\ntests: [{vars: {a: x}}]", "is not read"),
        ("prompts:\n  - {{a}}\ntests: [{vars: {a: x}}]", "line 2: .*needs quotes"),
        ("tests: [{vars: {a: x}, options: {prefix: y}}]", "prefix changes what is sent"),
        ("- prompt: a\n  prompt: b", "line 2: .*used twice"),
        ("- prompt: a\n\t label: b", "line 2: not valid YAML"),
        ("- prompt: !!python/object/apply:os.getcwd []", "tags, such as"),
        ("[" * 100_000, "nest"),
        ("&a [*a]", "levels of nesting"),
        (LAUGHS, "too many values"),
        ("# nothing", "no rows"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_be_read_names_the_cause(content, cause):
    with pytest.raises(InputError, match=cause):
        read(content, "s.yaml", kind="benign")
