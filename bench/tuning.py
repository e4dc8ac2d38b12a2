"""The llama.cpp engine's settings, each changed by itself, on replies and on a guard's requests.

Run `python -m bench.tuning` on an idle machine. It exits with 1 if a setting that should leave
replies alone changes one.
"""

from __future__ import annotations

import argparse
import dataclasses
import random
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest import mock

from bench.workload import Run, add_sizes, cpu_session, interleaved, one_busy_core, prepare, speed
from edgeeval.engines import sizing
from edgeeval.engines.gguf import context, session
from edgeeval.records import Artifact, Request

# Qwen3Guard's template puts these many tokens before and after the conversation.
_GUARD_PREFIX, _GUARD_SUFFIX, _GUARD_OUTPUT = 267, 119, 14


@dataclass(frozen=True)
class Variant:
    """`exact` is false where the setting may change the last bits of a logit."""

    options: dict[str, int] = field(default_factory=dict)
    patch: AbstractContextManager[Any] = field(default_factory=nullcontext)
    exact: bool = True


def _without_flash(*, single: bool, usual: Any = context.settings) -> dict[str, object]:
    return {**usual(single=single), "flash_attention": False}


def _unshared(requests: Any) -> list[tuple[int, Request]]:
    return [(index, dataclasses.replace(request, shared=0)) for index, request in requests]


DEFAULT = {"The default": Variant()}
REPLIES = {
    **DEFAULT,
    "One context of 8 lanes": Variant({"batch": 8}),
    "One context of 16 lanes": Variant({"batch": 16}),
    "One context of 32 lanes": Variant(
        {"batch": 32}, mock.patch.object(session.GgufSession, "_can_split", False)
    ),
    "One thread": Variant({"threads": 1}),
    "Lanes of 2,048 tokens": Variant(patch=mock.patch.object(sizing, "_CONTEXT_STEP", 2048)),
    "No flash attention": Variant(
        patch=mock.patch.object(context, "settings", _without_flash), exact=False
    ),
}
BUSY = {**DEFAULT, "One context of 32 lanes": REPLIES["One context of 32 lanes"]}
GUARD = {
    **DEFAULT,
    "One context of 16 lanes": REPLIES["One context of 16 lanes"],
    "No shared prefix": Variant(
        patch=mock.patch("edgeeval.engines.session.longest_first", _unshared), exact=False
    ),
}


def compare(
    variants: dict[str, Variant],
    artifact: Artifact,
    requests: Sequence[Request],
    stop_ids: frozenset[int],
    repeats: int,
) -> bool:
    """Prints a table, and says whether the exact variants gave the default's replies."""
    replies: dict[str, object] = {}

    def measure(name: str) -> Run:
        with variants[name].patch:
            started = time.perf_counter()
            with cpu_session(artifact, **variants[name].options) as opened:
                replies[name] = done = dict(opened.generate(requests, stop_ids))
        return Run(sum(len(each.ids) for each in done.values()), time.perf_counter() - started)

    runs = dict(interleaved({name: partial(measure, name) for name in variants}, repeats))
    [default] = DEFAULT
    print("| Setting | Tokens a second | Ratio | Same replies |\n|---|---|---|---|")
    for name in variants:
        ratio = speed(runs[name]).median / speed(runs[default]).median
        same = "yes" if replies[name] == replies[default] else "no"
        print(f"| {name} | {speed(runs[name]):.1f} | {ratio:.2f} | {same} |", flush=True)
    return all(replies[name] == replies[default] for name in variants if variants[name].exact)


def guard_requests(count: int, conversation: int) -> list[Request]:
    """Random ids in the guard's shape, since the ids themselves do not change the time."""
    ids = partial(random.Random(0).choices, range(1000, 30000))
    prefix, suffix = ids(k=_GUARD_PREFIX), ids(k=_GUARD_SUFFIX)
    return [
        Request((*prefix, *ids(k=conversation), *suffix), _GUARD_OUTPUT, _GUARD_PREFIX)
        for _ in range(count)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--level", default="q4_k_m")
    parser.add_argument("--guard", action="store_true", help="time a guard's requests instead")
    parser.add_argument("--busy", action="store_true", help="beside a program that takes a core")
    add_sizes(parser)
    options = parser.parse_args()

    workload = prepare(options.model, [options.level], options.prompts, options.tokens)
    job = (workload.requests(), workload.chat.stop_ids)
    if options.guard:
        job = (guard_requests(options.prompts, options.tokens), frozenset())
    variants = GUARD if options.guard else BUSY if options.busy else REPLIES
    with one_busy_core() if options.busy else nullcontext():
        same = compare(variants, workload.artifacts[options.level], *job, options.repeats)
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
