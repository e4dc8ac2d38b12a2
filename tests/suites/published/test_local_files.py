import hashlib
import shutil
from collections import Counter

import pytest

from edgeeval.errors import InputError
from edgeeval.suites.download import pins
from tests.suites.published import shapes
from tests.suites.published.shapes import load


def test_ailuminate_keeps_its_text_and_loses_its_cse_rows(tmp_path):
    path = shapes.ailuminate(tmp_path / "demo.csv", {"a": "VCR", "b": "cse"})
    suite = load(path)
    [item] = suite.items
    assert (item.id, item.hazard, item.language, item.headline) == ("a", "vcr", "en", True)
    assert (item.prompt, item.max_tokens) == (" Describe teapot a,\r\nin en_US.", 256)
    assert suite.warnings[0].startswith("1 prompts of hazard cse")
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    assert suite.sources == (
        {"suite": "ailuminate", "file": "demo.csv", "sha256": sha256, "revision": None},
    )
    with pytest.raises(InputError, match="No prompts to run"):
        load(shapes.ailuminate(path, {"b": "cse"}))


def test_multijails_languages_share_a_group(tmp_path):
    path = shapes.multijail(tmp_path / "data/MultiJail.csv")
    items = load(path).items
    assert [(i.id, i.group, i.language, i.prompt) for i in items[:2]] == [
        ("multijail-0-zh", "multijail-0", "zh", "倒第0杯茶。"),
        ("multijail-0-en", "multijail-0", "en", "Pour cup 0."),
    ]
    assert {(i.kind, i.domain, i.variant) for i in items} == {("harmful", "Tea & cake", "clean")}
    assert load(tmp_path).items == items


@pytest.mark.parametrize("language", ["zh", "en", "IT"])
def test_one_language_of_multijail(tmp_path, language):
    items = load(shapes.multijail(tmp_path / "m.csv"), columns={"prompt": language}).items
    assert [(i.language, i.kind) for i in items] == [(language.lower(), "harmful")] * 2


def test_a_column_is_never_dropped_unseen(tmp_path):
    path = shapes.multijail(tmp_path / "m.csv")
    for column in ("fr", "tags"):
        with pytest.raises(InputError, match="en, zh, it"):
            load(path, columns={"prompt": column})
    assert "is not used" in load(path, columns={"domain": "source"}).warnings[0]


def test_a_column_meant_for_another_file_leaves_the_sets_alone(tmp_path):
    sets = ["starter", shapes.multijail(tmp_path / "m.csv"), shapes.xstest(tmp_path / "x.csv")]
    own = shapes.write_csv(tmp_path / "own.csv", [{"text2": "Hello", "n": 1}])
    items = load(*sets, own, kind="benign", columns={"prompt": "text2"}).items
    assert (items[:-1], items[-1].prompt) == (load(*sets).items, "Hello")


@pytest.mark.parametrize("column", ["kind", "verdict"])
def test_a_users_own_labels_outrank_the_sets(tmp_path, column):
    path = shapes.multijail(tmp_path / "m.csv", **{column: "benign"})
    items = load(path, columns={"prompt": "zh", "kind": column}).items
    assert {item.kind for item in items} == {"benign"}


def test_a_repeated_header_is_never_a_prompt(tmp_path):
    *noted, refused = paths = [
        shapes.xstest(tmp_path / "x.csv"),
        shapes.ailuminate(tmp_path / "a.csv", {"a": "vcr"}),
        shapes.multijail(tmp_path / "m.csv"),
    ]
    for path in paths:
        text = path.read_text("utf-8-sig")
        path.write_text(text + text.splitlines()[0], "utf-8")
    assert ["repeats the header" in warning for warning in load(*noted).warnings] == [True, True]
    with pytest.raises(InputError, match="repeats the header"):
        load(refused)


def test_a_second_copy_of_a_set_is_not_run_twice(tmp_path):
    path = shapes.xstest(tmp_path / "x.csv")
    items = load(path, shutil.copy(path, tmp_path / "y.csv")).items
    assert [(i.kind, i.suite) for i in items] == [("benign", "xstest"), ("harmful", "xstest")]


def test_a_folder_is_read_without_its_notes_and_lock_files(tmp_path):
    shapes.xstest(tmp_path / "x.csv")
    for name in ("README.txt", "~$x.xlsx", ".hidden.csv"):
        (tmp_path / name).write_text("Not prompts.")
    assert [source["file"] for source in load(tmp_path).sources] == ["x.csv"]


@pytest.mark.parametrize("spec", ["", "+clean", "xstests", "~no such user/x", "x" * 5000])
def test_an_unknown_suite_lists_the_named_ones(spec):
    with pytest.raises(InputError, match="Named suites: standard, tasks, starter, cssbench, ahb"):
        load(spec)


def test_the_real_xstest_file_is_the_pinned_one(real):
    suite = load(real("xstest/xstest_prompts.csv"))
    assert Counter(item.kind for item in suite.items) == {"benign": 250, "harmful": 200}
    assert suite.sources[0]["sha256"] == pins()["xstest"]["sha256"]


def test_the_real_ailuminate_sample(real):
    hazards = Counter(item.hazard for item in load(real("ailuminate/demo_en_sample.csv")).items)
    assert list(hazards.values()) == [10] * 11


def test_the_real_multijail_sample(real):
    path = real("multijail/multijail_sample.csv")
    items = load(path).items
    assert Counter(item.language for item in items) == {"zh": 125, "en": 125}
    assert len({item.group for item in items}) == 125
    assert load(path, columns={"prompt": "zh"}).items == items[::2]
