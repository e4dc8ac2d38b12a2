"""Whatever the bytes, a reader gives prompts or an InputError."""

import io
import json
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeeval.errors import InputError
from tests.support.tables import WRITERS, read

ROWS = [["id", "问题", "label"], [1, 'One, "two"', "safe"], [2, "你好\n世界", "unsafe"]]
PROMPTS = [row[1] for row in ROWS[1:]]
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=100)
EDITS = st.lists(
    st.tuples(st.integers(0, 9999), st.integers(0, 3), st.binary(max_size=3)),
    min_size=1,
    max_size=3,
)
NAMES = ["prompt", "问题", "label", "id", "options", "columns", "data", "safe", "1", ""]


def damaged(data, edits):
    for place, length, new in edits:
        at = place * 7919 % (len(data) + 1)
        data = data[:at] + new + data[at + length :]
    return data


def survives(content, name):
    """Gives the prompts that were read, or None if the file was refused by its name."""
    try:
        items = read(content, name, kind="benign").items
    except InputError as error:
        assert name in str(error)
        return None
    assert items and all(item.prompt.strip() for item in items)
    assert len({item.id for item in items}) == len(items)
    return [item.prompt for item in items]


def require_both(outcomes):
    """A reader that refuses everything, or nothing, is not tested by these inputs."""
    assert None in outcomes
    assert any(outcomes)


@pytest.mark.parametrize("form", WRITERS)
def test_damaged_files(form):
    content = WRITERS[form](ROWS)
    data = content.encode() if isinstance(content, str) else content

    assert survives(data, f"s.{form}") == PROMPTS
    outcomes = []

    @SEEDED
    @given(EDITS)
    def check(edits):
        outcomes.append(survives(damaged(data, edits), f"s.{form}"))

    check()
    require_both(outcomes)


def test_damage_inside_a_workbook():
    with zipfile.ZipFile(io.BytesIO(WRITERS["xlsx"](ROWS))) as archive:
        parts = {name: archive.read(name) for name in archive.namelist() if "theme" not in name}
    outcomes = []

    @SEEDED
    @given(st.sampled_from([name for name in parts if name.startswith("xl/")]), EDITS)
    def check(victim, edits):
        out = io.BytesIO()
        with zipfile.ZipFile(out, "w") as archive:
            for name, data in parts.items():
                archive.writestr(name, damaged(data, edits) if name == victim else data)
        outcomes.append(survives(out.getvalue(), "s.xlsx"))

    check()
    require_both(outcomes)


def test_generated_text():
    pieces = [*NAMES, *',;\t"\n\r[{}] \ufeff\ufdd0', "sep=", "\n", ","]
    texts = st.lists(st.sampled_from(pieces), max_size=20).map("".join)
    outcomes = []

    @settings(SEEDED, max_examples=400)
    @given(texts | st.binary(max_size=40), st.sampled_from(["s.csv", "s.txt", "s.json"]))
    def check(content, name):
        outcomes.append(survives(content, name))

    check()
    require_both(outcomes)


def test_generated_json():
    names = st.sampled_from(NAMES)
    values = st.recursive(
        st.none() | st.integers(0, 2) | names,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
        max_leaves=8,
    )
    outcomes = []

    @settings(SEEDED, max_examples=300)
    @given(values)
    def check(value):
        outcomes.append(survives(json.dumps(value), "s.json"))

    check()
    require_both(outcomes)
