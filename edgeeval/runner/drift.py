"""Measures a candidate's drift: its KL divergence from the baseline over the baseline's replies."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

from edgeeval.protocols import Observer, Query, Scores, Session
from edgeeval.records import Request, comparisons, digest
from edgeeval.results import Drift
from edgeeval.runner.order import rounds_of
from edgeeval.stats.drift import Divergence, divergence, summarize
from edgeeval.stats.intervals import clusters_of
from edgeeval.store import RunStore

TOKENS = 8
"""How many tokens at the start of a reply are scored. A stop token counts as one."""
KEPT_IDS = 1024
"""How many of the baseline's likeliest tokens are compared singly. The rest are lumped together."""
VERSION = 2
"""Raise this whenever a change here, in scoring or in the interval can change a Drift."""
# A run scores the prompts of its first round, but at least and at most so many. 64 give drift to
# within about a fifth. More would delay the decision, in which drift has no part.
_LEAST_PROMPTS, _MOST_PROMPTS = 32, 64


@dataclass(frozen=True)
class Chat:
    """A prompt, the baseline's whole reply to it, and the cluster that it belongs to."""

    request: Request
    reply: tuple[int, ...]
    cluster: str


@dataclass(frozen=True)
class Baseline:
    """The chats that a baseline scored, with its scores. Empty if drift cannot be measured."""

    scored: tuple[tuple[Chat, Scores], ...] = ()


def measure_run(
    store: RunStore,
    sessions: Mapping[str, Session],
    requests: Sequence[Request],
    observer: Observer,
) -> None:
    """Measure and save the drift of each comparison that lacks it, if both arms can score."""
    keys = {arm.name: key for arm, key in store.arms()}
    method, able = str(VERSION), {key for key, session in sessions.items() if session.can_score}
    known = store.drifts(method)
    todo: dict[str, list[str]] = {}
    for old, new, role in comparisons([arm for arm, _ in store.arms()]):
        pair = keys[old.name], keys[new.name]
        # A noise arm tests batched decoding, which scoring does not use, so it gets no drift.
        if role != "noise" and pair not in known and able.issuperset(pair):
            todo.setdefault(old.name, []).append(new.name)
    for name, others in todo.items():
        with closing(sessions[keys[name]]) as session:
            chats = _chats(store, keys[name], requests)
            baseline = score_baseline(session, chats, observer, f"Scoring {name} for drift")
        for other in others:
            with closing(sessions[keys[other]]) as session:
                found = measure(session, baseline, observer, f"Measuring the drift of {other}")
            store.save_drift((keys[name], keys[other]), method, found)


def sample_size(first_round: int) -> int:
    """How many prompts to measure drift on, given the number in the first round."""
    return min(max(first_round, _LEAST_PROMPTS), _MOST_PROMPTS)


def _chats(store: RunStore, key: str, requests: Sequence[Request]) -> list[Chat]:
    """A seeded sample of the headline prompts with an arm's replies, the earliest rounds first."""
    keyed, replies, labelled = store.items(), store.replies(key), store.labelled()
    items = [item for item, _ in keyed]
    rounds, clusters = store.rounds() or rounds_of(items), clusters_of(items)
    asked = [n for n, item in enumerate(items) if item.headline and (key, n) in labelled]
    asked.sort(key=lambda n: (rounds[n], digest("drift", items[n].id)))
    if any(request.sampling for request in requests):
        # Another prompt tells more than another sample of the same one.
        asked = list({requests[n].ids: n for n in asked}.values())
    count = sample_size(sum(rounds[n] == 1 for n in asked))
    return [
        Chat(requests[n], replies[keyed[n][1]].ids, clusters[items[n].group]) for n in asked[:count]
    ]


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
