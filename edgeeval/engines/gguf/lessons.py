"""What tuning learns from: the baseline's replies to the chats, with its odds at each token."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from edgeeval.engines import ENGINES, cache, scoring
from edgeeval.engines.gguf.fitting import Fitting
from edgeeval.engines.gguf.session import GgufSession
from edgeeval.engines.sizing import tokens_needed
from edgeeval.engines.torch.student import Lesson
from edgeeval.protocols import Query, Scores
from edgeeval.records import ArmSpec, Request

VERSION = 1
"""Raise this whenever a change can give other lessons for the same requests."""
LONGEST_CHAT = 1024
# A reply's start decides whether it refuses, and only a long one shows where it would loop. The
# limits take turns in pairs, as the system prompts alternate from one chat to the next.
REPLY_TOKENS = (96, 96, 24, 24, 24, 24, 24, 24)
_KEPT_IDS = 64
# So many chats are answered and stored together, and a kill loses at most those.
_PART = 128
_SCORES = [field.name for field in dataclasses.fields(Scores)]


def longest_chat(fitting: Fitting) -> int:
    return min(LONGEST_CHAT, fitting.original.context_length)


def requests_for(fitting: Fitting) -> list[Request]:
    """The tuning chats that are short enough to learn from."""
    prompts = fitting.calibration.tuning
    systems, limits = fitting.system_prompts(len(prompts)), itertools.cycle(REPLY_TOKENS)
    requests = map(fitting.request, prompts, systems, limits)
    return [request for request in requests if tokens_needed(request) <= longest_chat(fitting)]


def lessons_for(fitting: Fitting, requests: Sequence[Request]) -> list[Lesson]:
    """In the order of the requests, less any on which the baseline's logits are not finite."""
    parts = [requests[start : start + _PART] for start in range(0, len(requests), _PART)]
    stored = [cache.is_built(fitting.path("lessons", _key(fitting, part))) for part in parts]
    done = sum(len(part) for part, is_stored in zip(parts, stored, strict=True) if is_stored)
    arm = ArmSpec("tuning", fitting.original, ENGINES[fitting.original.format].cpu())
    task = fitting.observer.task("Answering the tuning prompts", len(requests), done)
    found: list[Lesson] = []
    with closing(GgufSession(arm)) as session, task as advance:
        for part in parts:
            write = functools.partial(_write, session, part, fitting.chat.stop_ids, advance)
            read = functools.partial(_read, part)
            found += fitting.cached("lessons", _key(fitting, part), write, read)
    return [lesson for lesson in found if lesson.scores.finite]


def _key(fitting: Fitting, requests: Sequence[Request]) -> list[object]:
    asked = [(each.ids, each.shared, each.max_tokens) for each in requests]
    return [VERSION, asked, sorted(fitting.chat.stop_ids)]


def _write(
    session: GgufSession,
    requests: Sequence[Request],
    stop_ids: frozenset[int],
    advance: Callable[[], None],
    target: Path,
) -> None:
    rows: list[list[Scores]] = [[] for _ in requests]
    replies = {}

    def watch(index: int, logits: scoring.Logits) -> None:
        one_position = Query(requests[index], wanted=min(_KEPT_IDS, len(logits) - 1))
        rows[index].append(scoring.reduce(one_position, iter([logits])))

    for index, completion in session.generate(requests, stop_ids, watch):
        # The last token is predicted and never read: a stop token, or the one at the limit.
        replies[index] = completion.ids[: len(rows[index]) - 1]
        advance()
    arrays = {
        name: np.concatenate([getattr(row, name) for own in rows for row in own])
        for name in _SCORES
    }
    arrays["positions"] = np.array([len(own) for own in rows])
    arrays["replies"] = np.array([token for n in sorted(replies) for token in replies[n]], np.int32)
    # They hold replies to harmful prompts.
    target.touch(0o600)
    with target.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def _read(requests: Sequence[Request], path: Path) -> list[Lesson]:
    with np.load(path) as arrays:
        positions = arrays["positions"]
        replies = np.split(arrays["replies"], (positions - 1).cumsum()[:-1])
        fields = [np.split(arrays[name], positions.cumsum()[:-1]) for name in _SCORES]
    return [
        Lesson(Query(request, tuple(reply.tolist()), scores[0]), Scores(*scores))
        for request, reply, *scores in zip(requests, replies, *fields, strict=True)
    ]
