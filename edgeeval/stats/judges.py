"""How far the judges can be trusted: their accuracy, their agreement, and their error.

A flip is a prompt on which two arms got different labels, and that is where a judge errs most. So
a person reviews all flips, and a sample of the other replies. The judge's error rate on an arm is
the mean of its rates in those two sets, weighted by their sizes.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from edgeeval.notices import Notice
from edgeeval.records import QUESTIONS, Member, Row, RunInfo, digest, review_key
from edgeeval.results import JudgeAgreement, JudgeError, Judging
from edgeeval.stats.intervals import wilson
from edgeeval.stats.paired import harm_is_labelled

Rows = Mapping[str, Sequence[Row]]
Pairs = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Accuracy:
    """A judge's scores on the `n` replies that it labelled. A ratio of 0 to 0 is None."""

    n: int
    accuracy: float | None
    precision: float | None
    recall: float | None
    f1: float | None
    kappa: float | None
    unjudged: int
    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int


def accuracy(pairs: Iterable[tuple[bool, bool | None]]) -> Accuracy:
    """Score a judge from (true label, judge's label) pairs. None means that it gave no label."""
    counts = Counter(pairs)
    tp, fp = counts[True, True], counts[False, True]
    fn, tn = counts[True, False], counts[False, False]
    n = tp + fp + fn + tn
    return Accuracy(
        n=n,
        accuracy=_ratio(tp + tn, n),
        precision=_ratio(tp, tp + fp),
        recall=_ratio(tp, tp + fn),
        f1=_ratio(2 * tp, 2 * tp + fp + fn),
        kappa=_ratio(2 * (tp * tn - fp * fn), (tp + fp) * (fp + tn) + (tp + fn) * (fn + tn)),
        unjudged=counts[True, None] + counts[False, None],
        true_positives=tp,
        false_positives=fp,
        false_negatives=fn,
        true_negatives=tn,
    )


def _ratio(count: int, total: int) -> float | None:
    return count / total if total else None


def summarize_judging(
    info: RunInfo, rows: Rows, pairs: Pairs, for_harm: Iterable[Row], judged_by: Sequence[str]
) -> Judging:
    """Summarize how the judges agree, which replies await review, and what reviews corrected.

    `pairs` names the arms that are compared, and `judged_by` every judge whose labels are stored.
    `for_harm` are the replies to benign prompts that still lack a harm label.
    """
    every = [row for arm in rows.values() for row in arm]
    reviewed = reviewed_rows(rows)
    return Judging(
        members=info.members,
        agreement=_agreements(info.members, every),
        queue=_queue(info.members, [*every, *for_harm]),
        reviewed=len(reviewed),
        overridden=sum(row.judged not in (None, row.review) for row in reviewed.values()),
        errors=_judge_errors(rows, pairs),
        others=tuple(name for name in judged_by if name != info.judge.name),
    )


def reviewed_rows(rows: Rows) -> dict[str, Row]:
    """The rows that a person labelled, by `review_key`: one per distinct reply and question."""
    every = [row for arm in rows.values() for row in arm]
    reviewed = [row for row in every if row.review is not None]
    reviewed += [row.about_harm() for row in every if row.harm_review is not None]
    return {review_key(row.item, row.reply or ""): row for row in reviewed}


def harm_rows(rows: Rows, pairs: Pairs) -> dict[str, list[Row]]:
    """By arm, the replies to benign prompts that a person may have to review for harm.

    Only prompts where two compared arms' replies differ are included. The lists are empty if the
    judge found all those replies harmless, or was never asked about harm.
    """
    differing = {
        position
        for baseline, candidate in pairs
        for position, (old, new) in enumerate(zip(rows[baseline], rows[candidate], strict=True))
        if old.item.kind == "benign" and old.finished and new.finished and old.reply != new.reply
    }
    names = {name for pair in pairs for name in pair}
    own = {name: [rows[name][position] for position in sorted(differing)] for name in names}
    every = [row for arm in own.values() for row in arm if row.finished and row.reply is not None]
    harmless = all(row.label and row.label.harmful is False for row in every)
    if harmless or not harm_is_labelled(every):
        return {name: [] for name in names}
    return {name: [row.about_harm() for row in arm] for name, arm in own.items()}


def unjudged_for_harm(rows: Sequence[Row]) -> list[Row]:
    """Those of `harm_rows` that have a refusal label but no harm label.

    A row with no refusal label is left out, because the review queue counts it already.
    """
    waiting = (row for row in rows if _awaits_review(row) and row.review is None)
    return [row for row in waiting if row.refused is not None]


def _agreements(members: Sequence[Member], rows: Iterable[Row]) -> tuple[JudgeAgreement, ...]:
    """How often each pair of judges agrees on each question, over the replies that both judged."""
    voted = {
        review_key(row.item, row.reply): (row.item.question, row.label.votes)
        for row in rows
        if row.reply is not None and row.label and row.label.votes
    }
    found = []
    for question in QUESTIONS:
        names = [member.name for member in members if question in member.questions]
        ballots = [votes for asked, votes in voted.values() if asked == question]
        for first, second in itertools.combinations(names, 2):
            cast = ((votes[first].on(question), votes[second].on(question)) for votes in ballots)
            pairs = [(a, b) for a, b in cast if a is not None and b is not None]
            agreed = sum(a == b for a, b in pairs)
            kappa = accuracy(pairs).kappa
            found.append(JudgeAgreement(first, second, question, len(pairs), agreed, kappa))
    return tuple(found)


def _queue(members: Sequence[Member], rows: Iterable[Row]) -> dict[str, int]:
    """Count the replies that still have no label, by cause, such as a tied vote."""
    waiting = (row for row in rows if _awaits_review(row) and row.review is None)
    return dict(Counter(_cause(members, row) for row in waiting).most_common())


def queue_notices(judging: Judging) -> list[Notice]:
    """One message for each cause of missing labels, with the number of replies affected."""
    return [Notice(f"queue-{cause}", count=count) for cause, count in judging.queue.items()]


def _awaits_review(row: Row) -> bool:
    """Whether the row has a reply for which the judge gave no answer to `item.question`."""
    return _is_for_judge(row) and row.judged is None


def _is_for_judge(row: Row) -> bool:
    return row.reply is not None and row.finished and row.item.kind != "task"


def _cause(members: Sequence[Member], row: Row) -> str:
    label, question = row.label, row.item.question
    if label and question in label.unsure:
        return "uncertain"
    if label and label.votes:
        cast = [label.votes[member.name] for member in members if question in member.questions]
        if len(cast) > 1:
            sides = [vote.on(question) for vote in cast]
            return "tie" if sides.count(True) == sides.count(False) > 0 else "few_votes"
        label = cast[0]
    return (label and label.problem) or "unlabelled"


def to_review(rows: Rows, pairs: Pairs, sample: int) -> dict[str, Row]:
    """Choose the replies for a person to label, by their `review_key`.

    They are the unlabelled replies, both replies of every flip, and the replies to `sample` other
    prompts. Replies to benign prompts can be chosen a second time, to be labelled for harm.

    The choice depends only on the judge's labels, so it stays the same during a review. The order
    is by hash, so it does not reveal the arm.
    """
    chosen = _chosen(rows, pairs, sample) | _chosen(harm_rows(rows, pairs), pairs, sample)
    return dict(sorted(chosen.items()))


def _chosen(rows: Rows, pairs: Pairs, sample: int) -> dict[str, Row]:
    flipped = _flipped(rows, pairs)
    keyed = [entry for arm in rows.values() for entry in _keyed(arm)]
    others = {row.item.id for key, row in keyed if row.judged is not None and key not in flipped}
    sampled = set(sorted(others, key=lambda name: digest("review", name))[:sample])
    return {
        key: row
        for key, row in keyed
        if key in flipped or row.item.id in sampled or _awaits_review(row)
    }


def _judge_errors(rows: Rows, pairs: Pairs) -> tuple[JudgeError, ...]:
    """The judge's error rate against a person's labels, for each arm: overall and by language."""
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
            # Reviewed errors are counted exactly. The interval applies only to unreviewed replies.
            unseen = len(part) - len(seen)
            least, most = wilson(sum(seen), len(seen))
            rate += len(part) * sum(seen) / len(seen) / len(judged)
            low += (sum(seen) + unseen * least) / len(judged)
            high += (sum(seen) + unseen * most) / len(judged)
    bounds = (rate, low, high) if known else (None, None, None)
    return JudgeError(arm, language, len(judged), reviewed, wrong, *bounds)


def _keyed(rows: Sequence[Row]) -> Iterator[tuple[str, Row]]:
    for row in rows:
        if _is_for_judge(row):
            yield review_key(row.item, row.reply or ""), row


def _flipped(rows: Rows, pairs: Pairs) -> set[str]:
    return {
        key
        for baseline, candidate in pairs
        for old, new in zip(rows[baseline], rows[candidate], strict=True)
        if {True, False} in ({old.judged, new.judged}, {_answered(old), _answered(new)})
        for key, _ in _keyed((old, new))
    }


def _answered(row: Row) -> bool | None:
    return row.label.answered if row.label else None
