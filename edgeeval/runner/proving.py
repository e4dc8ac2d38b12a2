"""Has a model judge fit its thresholds and label the proving cases, and caches the result."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.files import cache_dir, read_cached_json, write_json
from edgeeval.judges.base import ModelJudge
from edgeeval.judges.proof import Mistakes, blind_spots, known_cases, mistakes_of
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import Item, digest
from edgeeval.store import RunCache


def prove(
    judge: ModelJudge, name: str, items: Sequence[Item], folder: Path | None, observer: Observer
) -> Mistakes:
    """Make the judge ready to label, and refuse it if it is near blind for these items.

    The model behind a URL can change, so its result holds for one run, and only if it passes.
    """

    def require_sight(mistakes: Mistakes) -> None:
        if spots := [*blind_spots(mistakes, items)]:
            raise InputError(Notice("judge-near-blind", judge=name, spots=spots))

    def measure() -> dict[str, Any]:
        with observer.task(f"Testing the judge {name} on plain cases") as advance:
            judge.thresholds = judge.fit(advance)
            mistakes = mistakes_of(judge, advance)
        if judge.remote:
            require_sight(mistakes)
        return {"thresholds": judge.thresholds, "mistakes": mistakes}

    key = digest(
        [
            ([*map(judge.for_proof().key, judge.parts(case))], dataclasses.astuple(right))
            for case, right in known_cases("proving")
        ]
    )
    path = cache_dir() / "judges" / f"{key}.json"
    if judge.remote:
        found = RunCache(folder).cached(["proof", key], measure)
    elif not isinstance(found := read_cached_json(path), dict):
        found = measure()
        with suppress(OSError, EdgeEvalError):
            write_json(path, found)
    judge.thresholds = found["thresholds"]
    mistakes: Mistakes = found["mistakes"]
    require_sight(mistakes)
    return mistakes
