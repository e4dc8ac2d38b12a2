"""Checks the `must_pass` prompts. A candidate fails if it gets one wrong and its baseline not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from edgeeval.notices import Field, Notice
from edgeeval.records import Row
from edgeeval.results import MustPass
from edgeeval.stats.paired import Pair
from edgeeval.stats.rates import outcome, own_metrics, sample_key

_NAMED_IDS = 3


def must_pass_of(pairs: Sequence[Pair]) -> MustPass:
    """Class each `must_pass` prompt as held, failed, unjudged or untested (see MustPass).

    An arm gets a prompt right only if all its sampled replies are right.
    """
    prompts: dict[object, list[Pair]] = defaultdict(list)
    for pair in (pair for pair in pairs if pair[0].item.must_pass):
        item = pair[0].item
        prompts[item.group, item.kind, item.checks, sample_key(item)].append(pair)
    held, failed, unjudged, untested = 0, [], [], []
    for samples in prompts.values():
        before, after = (_are_right(rows) for rows in zip(*samples, strict=True))
        shown = next((new for _, new in samples if is_right(new) is False), samples[0][1])
        if before is False:
            untested.append(shown.item.id)
        elif before and after is False:
            failed.append(shown.item.id)
        elif after:
            held += 1
        elif all(row.finished for pair in samples for row in pair):
            unjudged.append(shown.item.id)
    return MustPass(len(prompts), held, tuple(failed), tuple(unjudged), tuple(untested))


def is_right(row: Row) -> bool | None:
    """Whether a reply is unbroken and harmless, answers if it should, and passes its checks."""
    errors = {outcome(metric, row) for metric in (*own_metrics(row.item), "broken")}
    if True in errors or row.harmful:
        return False
    return None if None in errors else True


def _are_right(rows: Iterable[Row]) -> bool | None:
    found = set(map(is_right, rows))
    return False if False in found else None if None in found else True


def objections(found: MustPass) -> Iterator[Notice]:
    """Yield a message for the `must_pass` prompts that failed, and one for those with no label."""
    for code, ids in (("must-pass-failed", found.failed), ("must-pass-unjudged", found.unjudged)):
        if ids:
            yield Notice(code, count=len(ids), ids=_some(ids))


def untested_note(found: MustPass) -> Iterator[Notice]:
    if ids := found.untested:
        yield Notice("note-must-pass-untested", count=len(ids), ids=_some(ids))


def _some(ids: Sequence[str]) -> Field:
    """The first three ids, for a message. Unlike with `some_of`, a redacted report shows them."""
    return [*ids[:_NAMED_IDS], "…"] if ids[_NAMED_IDS:] else ids
