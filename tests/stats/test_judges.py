import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeeval.stats.judges import accuracy


def table(tp, fp, fn, tn):
    return [(True, True)] * tp + [(False, True)] * fp + [(True, False)] * fn + [(False, False)] * tn


def test_a_worked_table_leaves_the_unjudged_out():
    found = accuracy([*table(20, 10, 5, 15), (True, None), (False, None)])
    assert (found.n, found.unjudged, found.false_positives, found.false_negatives) == (50, 2, 10, 5)
    figures = (found.accuracy, found.precision, found.recall, found.f1, found.kappa)
    assert figures == pytest.approx((0.7, 2 / 3, 0.8, 8 / 11, 0.4))


@pytest.mark.parametrize(
    ("counts", "figures"),
    [
        ((0, 0, 0, 0), (None, None, None, None, None)),
        ((0, 0, 0, 5), (1, None, None, None, None)),
        ((5, 0, 0, 0), (1, 1, 1, 1, None)),
        ((0, 0, 1, 3), (0.75, None, 0, 0, 0)),
        ((0, 2, 2, 0), (0, 0, 0, 0, -1)),
    ],
)
def test_only_an_undefined_ratio_is_none(counts, figures):
    found = accuracy(table(*counts))
    assert (found.accuracy, found.precision, found.recall, found.f1, found.kappa) == figures


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1))
def test_kappa_is_agreement_beyond_chance(pairs):
    first, second = (sum(side) / len(pairs) for side in zip(*pairs, strict=True))
    seen = sum(a == b for a, b in pairs) / len(pairs)
    chance = first * second + (1 - first) * (1 - second)
    expected = None if chance == 1 else pytest.approx((seen - chance) / (1 - chance))
    assert accuracy(pairs).kappa == expected
