"""What can be known of the judges from a run itself: their agreement, and what they left open."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

from edgeeval.records import QUESTIONS, Member, Row, review_key
from edgeeval.results import JudgeAgreement
from edgeeval.stats.accuracy import kappa


def agreements(members: Sequence[Member], rows: Iterable[Row]) -> tuple[JudgeAgreement, ...]:
    """For each two judges and question, over the distinct replies on which both voted."""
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
            found.append(JudgeAgreement(first, second, question, len(pairs), agreed, kappa(pairs)))
    return tuple(found)


def queue(members: Sequence[Member], rows: Iterable[Row]) -> dict[str, int]:
    """How many replies still have no label, by cause."""
    waiting = (row for row in rows if awaits_review(row) and row.review is None)
    return dict(Counter(_cause(members, row) for row in waiting).most_common())


def awaits_review(row: Row) -> bool:
    """Whether there is a reply that the judge left without the label that its rate reads."""
    return row.reply is not None and not row.pending and row.judged is None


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
