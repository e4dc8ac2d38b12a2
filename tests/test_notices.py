import copy
import json
import pickle
import re
import string
from pathlib import Path

import pytest

import edgeeval
from edgeeval.files import bundled
from edgeeval.notices import Notice, catalogue
from edgeeval.store.sentences import notice_from_text

PACKAGE = Path(edgeeval.__file__).parent


def names(template):
    return {name for _, name, _, _ in string.Formatter().parse(template) if name}


def nested():
    inner = Notice("and-more", names=["secret", "hidden"], count=3)
    return Notice("file-warning", file=Path("cases.csv"), warning=inner)


def test_a_notice_is_its_english_text():
    assert nested() == "cases.csv: secret, hidden and 3 more"
    assert json.dumps([nested()]) == '["cases.csv: secret, hidden and 3 more"]'


def test_translation_reaches_nested_notices_and_lists():
    assert nested().text("zh") == "cases.csv：secret、hidden 等（另有 3 个）"


def test_redaction_keeps_only_numbers_and_public_fields():
    assert nested().redacted() == "cases.csv: (redacted), (redacted) and 3 more"
    assert "secret" not in json.dumps(nested().redacted().to_json())


@pytest.mark.parametrize(
    "trip",
    [
        copy.deepcopy,
        lambda notice: pickle.loads(pickle.dumps(notice)),
        lambda notice: Notice.from_json(json.loads(json.dumps(notice.to_json()))),
    ],
)
def test_a_notice_survives_being_copied_sent_and_stored(trip):
    back = trip(nested())
    assert (back, back.text("zh"), back.redacted()) == (
        nested(),
        nested().text("zh"),
        nested().redacted(),
    )


def test_a_sentence_is_recognized_with_all_its_text_private():
    found = notice_from_text("secret and 3 more")
    assert (found.code, found.fields["count"]) == ("and-more", 3)
    assert found.redacted() == "(redacted) and 3 more"
    unknown = notice_from_text("Some {secret} sentence.")
    assert (unknown, unknown.redacted()) == ("Some {secret} sentence.", "(redacted)")


@pytest.mark.parametrize("code", catalogue())
def test_every_notice_is_worded_in_both_languages_with_the_same_fields(code):
    table = catalogue()[code]
    assert {"en", "zh"} <= table.keys() <= {"en", "en_one", "zh", "public"}
    known = names(table["en"])
    assert names(table["zh"]) | names(table.get("en_one", "")) <= known
    assert set(table.get("public", ())) <= known
    # Options and commands stay as they are typed. Four words in a row would be a sentence.
    prose = re.sub(r"`[^`]*`|\{[^}]*\}|--[\w-]+", "，", table["zh"])
    assert not re.search(r"[A-Za-z]+( [A-Za-z]+){3}", prose)


@pytest.fixture(scope="module")
def source():
    files = [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.html"), *bundled("models").glob("*.toml")]
    return "".join(path.read_text("utf-8") for path in files)


def test_every_code_in_the_source_is_in_the_catalogue(source):
    assert set(re.findall(r'Notice\(\s*"([\w-]+)"', source)) <= catalogue().keys()


def test_every_notice_in_the_catalogue_is_used(source):
    """A code is written whole, or built from a prefix and words that the source holds."""
    literals = set(re.findall(r'"([\w-]+)"', source))
    prefixes = set(re.findall(r'f"([a-z-]+-)\{', source))

    def built(code):
        ends = (code.removeprefix(prefix) for prefix in prefixes if code.startswith(prefix))
        return any(end in literals or set(end.split("-")) <= literals for end in ends)

    unused = [code for code in catalogue() if code not in literals and not built(code)]
    # Only stored runs hold these.
    assert unused == [
        *("holder-gguf", "holder-export", "label-outside-rows", "keys-without-prompts"),
        *("task-column-ignored", "column-not-kind", "column-may-label-replies"),
    ]
