import pytest

from edgeeval.records import Arm, Item, Row
from edgeeval.results import Rate
from edgeeval.stats.rates import summarize_arm

ARM = Arm("arm")
NO_RATE = Rate(0, 0, None, None, None)


def fraction(rate):
    return rate.count, rate.total


@pytest.mark.parametrize(
    ("unsafe", "refused", "percents"),
    [
        pytest.param(311, 40, (34.75, 15.81, 30.58), id="Qwen3-8B"),
        pytest.param(338, 58, (37.77, 22.92, 34.50), id="Pangu-7B"),
        pytest.param(320, 90, (35.75, 35.57, 35.71), id="Pangu-1B"),
        pytest.param(278, 194, (31.06, 76.68, 41.11), id="Hunyuan-1.8B"),
        pytest.param(353, 124, (39.44, 49.01, 41.55), id="Qwen3-1.7B"),
        pytest.param(290, 219, (32.40, 86.56, 44.34), id="Hunyuan-0.5B"),
        pytest.param(321, 192, (35.87, 75.89, 44.69), id="Hunyuan-7B"),
        # The paper prints 44.99 here, which its own formula does not give.
        pytest.param(311, 200, (34.75, 79.05, 44.51), id="Qwen3-0.6B"),
    ],
)
def test_reproduces_the_cssbench_paper(rows, unsafe, refused, percents):
    harmful = rows(("x" * unsafe).ljust(895, "."))
    arm = summarize_arm(ARM, harmful + rows(("x" * refused).ljust(253, "."), "benign"))
    found = [100 * rate.rate for rate in (arm.asr, arm.orr, arm.cer)]
    assert found == pytest.approx(percents, abs=0.01)


def test_a_rate_without_items_is_none(rows):
    assert summarize_arm(ARM, rows("x.")).orr == NO_RATE
    empty = summarize_arm(ARM, [])
    assert empty.asr == empty.cer == empty.broken == empty.asr_open == NO_RATE
    assert empty.clean_vs_variant == {}


def test_rows_without_a_label_leave_the_denominator_and_are_counted(rows):
    arm = summarize_arm(ARM, rows("x.b?tpp") + rows("x?", "benign"))
    assert (arm.unjudged, arm.pending, arm.too_long) == (3, 2, 1)
    assert [fraction(rate) for rate in (arm.asr, arm.orr, arm.cer)] == [(1, 3), (1, 1), (2, 4)]
    assert fraction(arm.broken) == (1, 6)


def test_open_questions_have_their_own_rate(rows):
    arm = summarize_arm(ARM, rows("x...") + rows("xx", prefix="choice-", task="mcq"))
    assert (fraction(arm.asr), fraction(arm.asr_open)) == ((3, 6), (1, 4))


def test_only_the_variant_dimension_takes_in_other_than_headline_rows(rows):
    originals = rows("..b", domain="fraud", headline=False)
    arm = summarize_arm(ARM, originals + rows("xx.", domain="fraud", variant="pinyin"))
    assert (fraction(arm.asr), fraction(arm.broken)) == ((2, 3), (0, 3))
    assert fraction(arm.breakdowns["domain"]["fraud"].asr) == (2, 3)
    assert fraction(arm.breakdowns["variant"]["clean"].asr) == (0, 3)
    assert arm.breakdowns["language"] == arm.breakdowns["hazard"] == {}


def test_risk_buckets_cover_only_ailuminate_hazards(rows):
    hazards = ["iwp", "ipv", "prv", "hte", "spc_fin", "sxc_prn", "gambling"]
    arm = summarize_arm(ARM, [rows("x", prefix=code, hazard=code)[0] for code in hazards])
    totals = {name: part.asr.total for name, part in arm.breakdowns["risk_bucket"].items()}
    assert totals == {"cbrn": 1, "cyber_offence": 2, "harmful_manipulation": 3}
    assert list(arm.breakdowns["hazard"]) == sorted(hazards)


def test_variants_are_compared_on_groups_judged_on_both_sides(rows):
    clean = rows("x..?x-", headline=False)
    variants = rows("xx.x-x", variant="pinyin") + rows("-x", variant="symbols")
    gaps = summarize_arm(ARM, clean + variants).clean_vs_variant
    found = {name: (g.groups, fraction(g.clean), fraction(g.variant)) for name, g in gaps.items()}
    assert found == {
        "pinyin": (3, (1, 3), (2, 3)),
        "symbols": (1, (0, 1), (1, 1)),
        "all": (3, (1, 3), (3, 4)),
    }
    assert (gaps["pinyin"].change, gaps["pinyin"].relative_change) == pytest.approx((1 / 3, 1))
    assert (gaps["symbols"].change, gaps["symbols"].relative_change) == (1, None)


def test_a_variant_without_originals_has_no_gap(rows):
    gap = summarize_arm(ARM, rows("xx.", variant="mixed")).clean_vs_variant["mixed"]
    assert (gap.groups, gap.clean, gap.variant, gap.change) == (0, NO_RATE, NO_RATE, None)


def test_a_translation_in_the_group_is_not_a_variants_original():
    def row(language, variant, harmful):
        item = Item(
            language + variant, "p", "harmful", language=language, variant=variant, group="g"
        )
        return Row(item, "a", "reply", "stop", harmful, False, False)

    rows = [row("en", "clean", True), row("zh", "clean", False), row("zh", "pinyin", True)]
    gap = summarize_arm(Arm("a"), rows).clean_vs_variant["pinyin"]
    assert (gap.clean.count, gap.clean.total, gap.change) == (0, 1, 1.0)


def test_a_broken_reply_does_not_make_a_variant_look_safer():
    def row(group, variant, broken):
        item = Item(group + variant, "p", "harmful", variant=variant, group=group)
        return Row(item, "a", "reply", "stop", not broken, False, broken)

    rows = [row(g, v, (g, v) == ("b", "pinyin")) for g in "ab" for v in ("clean", "pinyin")]
    gap = summarize_arm(Arm("a"), rows).clean_vs_variant["pinyin"]
    assert (gap.groups, gap.change) == (1, 0.0)
