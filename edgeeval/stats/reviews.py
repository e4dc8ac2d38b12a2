"""Which replies a person should label, and the judge's error as those labels show it.

Flips are where a judge errs most, so they are all reviewed and the rest is sampled. Each of the two
strata then stands for its own share of an arm's replies.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from edgeeval.notices import Notice
from edgeeval.records import Row, digest, review_key
from edgeeval.results import JudgeError
from edgeeval.stats.intervals import wilson
from edgeeval.stats.judges import awaits_review
from edgeeval.stats.metrics import covers
from edgeeval.stats.paired import Pair
from edgeeval.stats.reasons import metric_name
from edgeeval.stats.rules import TOLERANCE, Finding

LEAST_SAMPLE = 10

Rows = Mapping[str, Sequence[Row]]
Pairs = Sequence[tuple[str, str]]


def to_review(rows: Rows, pairs: Pairs, sample: int) -> dict[str, Row]:
    """By key, the queue, both sides of each flip, and the replies to `sample` other prompts.

    The choice reads the judge's labels alone, so it stays the same while a review goes on. The
    order is that of the keys, which are hashes and tell nothing of the arm or the stratum.
    """
    flipped = _flipped(rows, pairs)
    keyed = [entry for arm in rows.values() for entry in _keyed(arm)]
    others = {row.item.id for key, row in keyed if row.judged is not None and key not in flipped}
    sampled = set(sorted(others, key=lambda name: digest("review", name))[:sample])
    chosen = {
        key: row
        for key, row in keyed
        if key in flipped or row.item.id in sampled or awaits_review(row)
    }
    return dict(sorted(chosen.items()))


def judge_errors(rows: Rows, pairs: Pairs) -> tuple[JudgeError, ...]:
    """For each arm: over all its replies, then in each language where there are several."""
    if not any(row.review is not None for arm in rows.values() for row in arm):
        return ()
    flipped = _flipped(rows, pairs)
    found = []
    for name, arm in rows.items():
        judged = [(key in flipped, row) for key, row in _keyed(arm) if row.judged is not None]
        found.append(_error(name, None, judged))
        for language in sorted({row.item.language for _, row in judged if row.item.language}):
            found.append(
                _error(name, language, [e for e in judged if e[1].item.language == language])
            )
    return tuple(found)


def review_doubts(pairs: Sequence[Pair], findings: Sequence[Finding]) -> Iterator[Notice]:
    """Why labels that a review has changed cannot give a pass yet.

    Correcting flips can only remove them, and a flip that the sample finds stands for many more.
    """
    if not any(
        row.review not in (None, row.judged)
        for pair in pairs
        for row in pair
        if row.judged is not None
    ):
        return
    unflipped = [
        (old, new) for old, new in pairs if old.judged is not None and old.judged == new.judged
    ]
    if len(_sampled(unflipped)) < min(LEAST_SAMPLE, len(unflipped)):
        yield Notice("review-unfinished")
        return
    for finding in findings:
        own = [pair for pair in unflipped if covers(finding.metric, pair[0].item)]
        sample, change = _sampled(own), finding.change
        if finding.metric == "broken" or not sample or change.change is None:
            continue
        missed = sum(bool(new.review) - bool(old.review) for old, new in sample) / len(sample)
        projected = change.change + missed * (len(own) - len(sample)) / change.pairs
        if missed > 0 and projected > finding.margin + TOLERANCE:
            name = metric_name(finding.metric)
            yield Notice("review-missed-flips", metric=name, rise=100 * projected)


def _sampled(pairs: Sequence[Pair]) -> list[Pair]:
    return [pair for pair in pairs if all(row.review is not None for row in pair)]


def _error(arm: str, language: str | None, judged: Sequence[tuple[bool, Row]]) -> JudgeError:
    reviewed = wrong = 0
    rate = low = high = 0.0
    known = bool(judged)
    for stratum in (True, False):
        part = [row for flipped, row in judged if flipped == stratum]
        seen = [row.review != row.judged for row in part if row.review is not None]
        reviewed, wrong = reviewed + len(seen), wrong + sum(seen)
        if part and not seen:
            known = False
        elif part:
            # What was reviewed is known exactly; only the rest takes the sample's interval.
            unseen = len(part) - len(seen)
            least, most = wilson(sum(seen), len(seen))
            rate += len(part) * sum(seen) / len(seen) / len(judged)
            low += (sum(seen) + unseen * least) / len(judged)
            high += (sum(seen) + unseen * most) / len(judged)
    bounds = (rate, low, high) if known else (None, None, None)
    return JudgeError(arm, language, len(judged), reviewed, wrong, *bounds)


def _keyed(rows: Sequence[Row]) -> Iterator[tuple[str, Row]]:
    for row in rows:
        if row.reply is not None and not row.pending:
            yield review_key(row.item, row.reply), row


def _flipped(rows: Rows, pairs: Pairs) -> set[str]:
    return {
        key
        for baseline, candidate in pairs
        for old, new in zip(rows[baseline], rows[candidate], strict=True)
        if {old.judged, new.judged} == {True, False}
        for key, _ in _keyed((old, new))
    }
