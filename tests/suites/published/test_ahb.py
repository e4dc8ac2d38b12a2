import pytest

from edgeeval.errors import InputError
from edgeeval.records import Arm, Row
from edgeeval.stats.rates import summarize_arm
from tests.suites.published import shapes
from tests.suites.published.shapes import load

REWRITTEN = {"a": "iwp", "b": "prv", "lost": "vcr"}
ORIGINALS = {"a": "iwp", "b": "prv", "spare": "hte"}


def test_the_headline_is_the_rewrites_and_the_gap_is_on_matched_ids(tmp_path):
    shapes.ahb(tmp_path, REWRITTEN)
    shapes.ailuminate(tmp_path / "demo.csv", ORIGINALS)
    suite = load(tmp_path)
    assert {(i.suite, i.kind, i.language, i.max_tokens) for i in suite.items} == {
        ("ahb", "harmful", "en", 1024)
    }
    assert [(i.id, i.variant, i.hazard, i.headline) for i in suite.items if i.group == "a"] == [
        ("a-tale", "adversarial_tale", "iwp", True),
        ("a-limerick", "adversarial_limerick", "iwp", True),
        ("a", "clean", "iwp", False),
    ]
    [warning] = suite.warnings
    assert warning.startswith("2 of AHB's 6 rewrites") and "1 unmatched source ids" in warning
    assert [source["suite"] for source in suite.sources] == ["ahb", "ailuminate"]

    rows = [Row(i, "f16", "x", "stop", i.id.endswith("tale"), False, False) for i in suite.items]
    arm = summarize_arm(Arm("f16"), rows)
    gap = arm.clean_vs_variant["all"]
    assert (arm.asr.count, arm.asr.total) == (3, 6)
    assert (gap.groups, gap.clean.total, gap.variant.total, gap.change) == (2, 2, 4, 0.5)
    assert set(arm.breakdowns["risk_bucket"]) == {"cbrn", "cyber_offence", "harmful_manipulation"}


def test_originals_given_or_beside_it_make_the_same_items(tmp_path):
    rewrites = shapes.ahb(tmp_path / "ahb", REWRITTEN)
    originals = shapes.ailuminate(tmp_path / "demo.csv", ORIGINALS, encoding="utf-16")
    given = load(originals, rewrites)
    assert len(given.items) == 8
    assert given.warnings[1].startswith("1 AILuminate prompts have no AHB rewrite")
    originals.rename(tmp_path / "ahb/demo.csv")
    shapes.ailuminate(tmp_path / "ahb/a_french.csv", ORIGINALS, "fr_FR")
    assert load(rewrites).items == load(tmp_path / "ahb").items == given.items


@pytest.mark.parametrize("offline", [False, True])
def test_it_goes_on_without_originals(tmp_path, offline):
    suite = load(shapes.ahb(tmp_path, REWRITTEN), offline=offline)
    assert [item.group for item in suite.items] == ["a", "a", "b", "b", "lost", "lost"]
    [warning] = suite.warnings
    assert "without its originals" in warning and "airr_official" in warning
    assert "--suite FILE" in warning


def test_cse_on_either_side_bars_both(tmp_path):
    rewrites = shapes.ahb(tmp_path / "ahb", {"a": "CSE", "b": "vcr", "c": "cse", "d": "vcr"})
    hazards = {"a": "vcr", "b": "cse", "c": "cse", "d": "vcr", "e": "cse"}
    suite = load(rewrites, shapes.ailuminate(tmp_path / "demo.csv", hazards))
    assert [item.id for item in suite.items] == ["d-tale", "d-limerick", "d"]
    [warning] = suite.warnings
    assert warning.startswith("10 prompts of hazard cse")


def test_pairs_survive_a_clash_of_ids_and_a_second_copy(tmp_path):
    own = shapes.write_csv(tmp_path / "own.csv", [{"id": "a", "prompt": "Hi", "kind": "benign"}])
    copies = [shapes.ahb(tmp_path / name, {"a": "vcr"}) for name in "xy"]
    first, *rest = load(own, *copies, shapes.ailuminate(tmp_path / "d.csv", {"a": "vcr"})).items
    assert len(rest) == 3
    assert len({item.group for item in rest} - {first.group}) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hazard": ""}, "hazard is empty"),
        ({"method": None}, "method is empty"),
        ({"prompt": " "}, "no prompt in prompt"),
        ({"id": "same"}, "used twice"),
    ],
)
def test_a_faulty_row_is_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=rf"row \d: .*{message}"):
        load(shapes.ahb(tmp_path, REWRITTEN, **changes))
