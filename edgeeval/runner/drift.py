"""Measures a candidate's drift: its KL divergence from the baseline over the baseline's replies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edgeeval.protocols import Observer, Query, Scores, Session
from edgeeval.records import Request
from edgeeval.results import Drift
from edgeeval.stats.drift import Divergence, divergence, summarize

TOKENS = 8
"""How many positions of a reply are scored. That of its stop token counts."""
KEPT_IDS = 1024
"""How many of the baseline's most likely tokens are compared one by one, and not as a sum."""
VERSION = 1
"""Raise this whenever a change here, in scoring or in the interval can change a Drift."""


@dataclass(frozen=True)
class Chat:
    """A prompt, the baseline's whole reply to it, and the cluster that it belongs to."""

    request: Request
    reply: tuple[int, ...]
    cluster: str


@dataclass(frozen=True)
class Baseline:
    """The chats that a baseline scored, with its scores. Empty where it can give no drift."""

    scored: tuple[tuple[Chat, Scores], ...] = ()


def score_baseline(
    session: Session, chats: Sequence[Chat], observer: Observer, title: str
) -> Baseline:
    """Score the baseline once, for any number of candidates."""
    queries = [Query(chat.request, chat.reply[: TOKENS - 1], KEPT_IDS) for chat in chats]
    found = {}
    for index, scores in _scores(session, queries, observer, title):
        if not scores.finite:
            return Baseline()
        found[index] = scores
    return Baseline(tuple((chats[index], found[index]) for index in sorted(found)))


def measure(session: Session, baseline: Baseline, observer: Observer, title: str) -> Drift | None:
    """The drift over the chats that fit both contexts.

    None if an arm cannot score or has a NaN or infinite logit, or with fewer than two clusters.
    """
    queries = [
        Query(chat.request, chat.reply[: TOKENS - 1], theirs.ids)
        for chat, theirs in baseline.scored
    ]
    found: list[tuple[str, Divergence]] = []
    for index, scores in _scores(session, queries, observer, title):
        if not scores.finite:
            return None
        chat, theirs = baseline.scored[index]
        found.append((chat.cluster, divergence(theirs, scores)))
    return summarize(found)


def _scores(
    session: Session, queries: Sequence[Query], observer: Observer, title: str
) -> Iterator[tuple[int, Scores]]:
    if not (queries and session.can_score):
        return
    with observer.task(title, len(queries)) as advance:
        for index, scores in session.score(queries):
            advance()
            if scores is not None:
                yield index, scores
