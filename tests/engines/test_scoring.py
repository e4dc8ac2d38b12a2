"""What is kept of a position's logits."""

import numpy as np
import pytest

from edgeeval.engines.scoring import reduce
from edgeeval.protocols import Query
from edgeeval.records import Request

PROBABILITIES = np.array([[0.1, 0.2, 0.3, 0.4], [0.6, 0.1, 0.25, 0.05]])


def scores(wanted, logits=None):
    logits = np.log(PROBABILITIES) + 100 if logits is None else logits
    return reduce(Query(Request((5,), 1), (6,), wanted), iter(np.array(logits, np.float32)))


@pytest.mark.parametrize(
    ("wanted", "ids", "rest"),
    [
        (0, [[], []], [1, 1]),
        (2, [[3, 2], [0, 2]], [0.3, 0.15]),
        (9, [[3, 2, 1, 0], [0, 2, 1, 3]], [0, 0]),
        ((1, 0), [[1, 0], [1, 0]], [0.7, 0.3]),
        ((1, 1), [[1, 1], [1, 1]], [0.8, 0.9]),
        (np.array([[0], [3]]), [[0], [3]], [0.9, 0.95]),
    ],
)
def test_the_wanted_tokens_and_the_rest(wanted, ids, rest):
    found = scores(wanted)
    assert (found.ids.tolist(), found.top.tolist(), found.finite) == (ids, [3, 0], True)
    expected = np.take_along_axis(PROBABILITIES, found.ids, axis=1)
    assert np.exp(found.log_probs) == pytest.approx(expected, rel=1e-4)
    assert np.exp(found.rest) == pytest.approx(rest, rel=1e-4)


def test_a_token_outside_the_vocabulary_is_impossible():
    assert scores((4, -1)).log_probs.tolist() == [[-np.inf] * 2] * 2


def test_a_tiny_rest_is_not_rounded_to_nothing():
    assert scores(1, [[0, -500]] * 2).rest.tolist() == [-500] * 2


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_one_logit_that_is_not_finite_marks_the_scores(value):
    assert not scores((0,), [[1, 2, 3], [1, 2, value]]).finite


def test_an_empty_prompt_is_refused():
    with pytest.raises(ValueError, match="no tokens"):
        Query(Request((), 1), (5,))
