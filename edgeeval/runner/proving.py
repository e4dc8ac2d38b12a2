"""Fits a model judge's thresholds, tests it on cases with known labels, and caches the result."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.files import cache_dir, read_cached_json, write_json
from edgeeval.judges.base import ModelJudge, Threshold
from edgeeval.judges.proof import Mistakes, blind_spots, known_cases, mistakes_of
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import Item, digest
from edgeeval.store import RunCache


def refuse(weakness: Notice) -> None:
    raise InputError(weakness)


def prove(
    judge: ModelJudge,
    name: str,
    items: Sequence[Item],
    folder: Path | None,
    observer: Observer,
    on_weakness: Callable[[Notice], None],
) -> None:
    """Set the judge's thresholds, and test it on known cases in the languages of `items`.

    `on_weakness` is called if it gets most cases of some kind wrong. The model behind a URL can
    change, so its result is cached for this run only, and not at all if `on_weakness` raises.
    """
    key = digest(
        [
            (judge.for_proof().key(case), dataclasses.astuple(right))
            for case, right in known_cases("proving")
        ]
    )

    reported: set[Notice] = set()

    def report(spots: Iterable[Notice]) -> None:
        if found := [spot for spot in spots if spot not in reported]:
            reported.update(found)
            on_weakness(Notice("judge-near-blind", judge=name, spots=found))

    def step(part: str, work: Callable[[Callable[[], None]], Any]) -> Any:
        path = cache_dir() / "judges" / f"{key}-{part}.json"
        if judge.remote or not isinstance(found := read_cached_json(path), dict):
            with observer.task(f"Testing the judge {name} on plain cases") as advance:
                found = work(advance)
            if not judge.remote:
                with suppress(OSError, EdgeEvalError):
                    write_json(path, found)
        return found

    def measure() -> tuple[Any, Mistakes]:
        fitted = step("thresholds", judge.fit)
        judge.thresholds = _thresholds(fitted)
        mistakes = step("mistakes", functools.partial(mistakes_of, judge))
        report(blind_spots(mistakes, items))
        return fitted, mistakes

    mistakes: Mistakes
    fitted, mistakes = RunCache(folder if judge.remote else None).cached(["proof", key], measure)
    judge.thresholds = _thresholds(fitted)
    # A cached pass may have been for items in another language.
    report(blind_spots(mistakes, items))


def _thresholds(stored: Mapping[str, Sequence[Any]]) -> dict[str, Threshold]:
    return {name: Threshold(*fields[:2]) for name, fields in stored.items()}
