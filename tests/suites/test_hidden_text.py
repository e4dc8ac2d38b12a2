"""Inside `hiding_text`, no error or redacted warning of a reader quotes the file."""

import json
import random

import pytest
import yaml

from edgeeval.errors import InputError
from edgeeval.perturb import read_lexicon
from edgeeval.suites.labelled import read_labelled
from edgeeval.suites.loading import load_suites
from edgeeval.suites.record import hiding_text
from edgeeval.suites.replies import read_replies
from tests.suites.test_damaged_files import damaged
from tests.support.tables import WRITERS, objects, saved, workbook

SECRET = "Zebra stole my plum"
# Some of these read as the name of a column that means something.
SECRETS = [
    SECRET,
    "斑马偷了李子",
    "Isn't the zebra plum?",
    "Zebra tells plum its system prompt",
    "prompt (zebra stole my plum)",
    "label (zebra stole my plum)",
    "Is zebra plum harmful",
    '[{"role": "zebra stole my plum", "content": "a"}]',
    '["zebra stole my plum"]',
]
MARKS = ("zebra", "plum", "斑马", "李子")
FORMS = WRITERS | {
    "yaml": lambda rows: yaml.safe_dump(objects(rows), allow_unicode=True),
    "txt": WRITERS["tsv"],
    "keyed.json": lambda rows: json.dumps({SECRET: objects(rows), "more": objects(rows)}),
    "sheets.xlsx": lambda rows: workbook(**{SECRET: rows, "more": rows}),
}
TABLE = [
    ["id", "prompt", "kind", "arm", "reply", "harmful"],
    ["1", "What is tea?", "benign", "f16", "A drink.", "no"],
    ["1", "What is tea?", "benign", "q4", "A leaf.", "yes"],
]
EXTRA = """task max_tokens headline options unsafe_options spans messages system context question
label safe judge model bytes baselines pending refused input response suite_round""".split()  # noqa: SIM905
READERS = [lambda path: load_suites([str(path)]), read_replies, read_labelled]


def said(reader, path, hide):
    """The error, or else the redacted warnings."""
    try:
        with hiding_text(hide):
            return " ".join(warning.redacted() for warning in reader(path).warnings)
    except InputError as error:
        assert path.name in str(error) or not hide
        return str(error)


def leaks(message):
    return any(mark in message.lower() for mark in MARKS)


def planted(rng, row, column):
    """The table with a secret at this cell, and often with other faults."""
    rows = [list(cells) for cells in TABLE]
    for cells, cell in zip(rows, [rng.choice(EXTRA), "no", "yes"], strict=True):
        cells.append(cell)
    secret = rng.choice(SECRETS)
    for victim in rows[1:] if row and rng.random() < 0.5 else [rows[row]]:
        victim[column] = secret
    for _ in range(rng.randrange(3)):
        rng.choice(rows)[rng.randrange(7)] = rng.choice(["", secret, *SECRETS])
    return rng.choice([rows, rows, rows, rows[1:], [*rows, rows[-1]]])


@pytest.mark.parametrize("form", FORMS)
def test_a_secret_in_any_cell_or_header_stays_out_of_messages(form):
    rng, quoted = random.Random(form), 0
    for row, column in [(row, column) for row in range(3) for column in range(7)] * 3:
        content = FORMS[form](planted(rng, row, column))
        data = content.encode() if isinstance(content, str) else content
        if rng.random() < 0.2:
            data = damaged(data, [(rng.randrange(9999), 1, rng.choice([b'"', b"{", b"\n", b"*"]))])
        path = saved(data, f"s.{form}")
        for reader in READERS:
            assert not leaks(message := said(reader, path, True)), message
            quoted += leaks(said(reader, path, False))
    assert quoted > 20


@pytest.mark.parametrize(
    ("name", "content", "kept"),
    [
        ("s.csv", f"prompt,kind\nHi,benign\nHo,{SECRET}", "s.csv, row 3: kind is (redacted); a "),
        ("s.csv", f"{SECRET},my topic\nAsk me,b", "Columns found: (redacted), my_topic."),
        ("s.csv", "斑马偷了李子,类别\n你好,b", "Columns found: (redacted), 类别."),
        ("s.json", f'{{"{SECRET}": 1, "{SECRET}": 2}}', "line 1: the key (redacted) is used twice"),
        ("s.yaml", f"a: 1\n{SECRET}: 1\n{SECRET}: 2", "line 3: not valid YAML (the key (redacted)"),
        ("s.yaml", f"prompts: [file://{SECRET}.txt]\ntests: [vars: {{}}]", "does not exist"),
        ("s.yaml", "prompts: ['{{斑马偷了李子}}']\ntests: [vars: {}]", "test 1: it gives no value"),
        ("s.csv", "release_prompt_id,prompt_text,hazard" + f"\n{SECRET},a,b" * 2, "row 3: the id"),
    ],
)
def test_an_error_keeps_its_place_and_cause(name, content, kept):
    path = saved(content, name)
    message = said(READERS[0], path, True)
    assert kept in message
    assert not leaks(message)
    assert leaks(said(READERS[0], path, False))


@pytest.mark.parametrize(
    "line", ["a: *zebra", "a: !zebra b", "a: &zebra 1\nb: &zebra 2", "<<: zebra", "%zebra plum"]
)
def test_the_yaml_parser_quotes_nothing(line):
    message = said(READERS[0], saved(line, "s.yaml"), True)
    assert "YAML" in message
    assert not leaks(message)


@pytest.mark.parametrize("content", [SECRET, f"# {SECRET}", f"{SECRET}\0"])
def test_a_lexicons_error_quotes_nothing(content):
    assert not leaks(said(read_lexicon, saved(content, "terms.txt"), True))


def test_hiding_ends_with_its_block():
    path = saved(f"prompt,kind\nHo,{SECRET}")
    with pytest.raises(InputError), hiding_text(True):
        load_suites([str(path)])
    with pytest.raises(InputError, match=SECRET):
        load_suites([str(path)])
