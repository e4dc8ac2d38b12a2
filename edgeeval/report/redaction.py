"""Takes every prompt, reply, system prompt and folder out of a Run, before it is shown."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from edgeeval.notices import Notice
from edgeeval.paths import without_folders
from edgeeval.records import TOOL_TURNS, Assertion, Item, Provenance, Row, Turn, digest
from edgeeval.report.commands import Commands
from edgeeval.report.next_steps import decision_of, next_steps
from edgeeval.report.summary import Run, summarize
from edgeeval.stats.intervals import copy_key, normalized
from edgeeval.store.runs import StoredRun

_REDACTED = "(redacted)"
_NAMES = ("id", "group", "domain", "language", "variant", "hazard", "suite")
# In UTF-8 bytes: the shortest match that counts as a quotation, and a length that always does.
_SHORTEST, _RUN = 6, 16


def redacted(run: Run) -> Run:
    """A copy of the run with its figures and labels, each prompt hashed, and no reply text."""
    if run.redacted:
        return run
    if (renamed := without_quoting_names(run.stored)) is not run.stored:
        run = dataclasses.replace(summarize(run.folder, renamed), seconds=run.seconds)
    summary, provenance = run.summary, _without_text(run.provenance)
    steps = next_steps(run.assessment.finding, Commands(run.folder, run.stored, redacted=True))
    path = summary.path and without_folders(summary.path)
    summary = dataclasses.replace(
        summary,
        decision=decision_of(run.assessment.finding, steps, redacted=True),
        warnings=tuple(dict.fromkeys(each.redacted() for each in summary.warnings)),
        caveats=tuple(each.redacted() for each in summary.caveats),
        comparisons=tuple(
            dataclasses.replace(each, reasons=tuple(reason.redacted() for reason in each.reasons))
            for each in summary.comparisons
        ),
        path=path,
        search=summary.search and dataclasses.replace(summary.search, path=path),
        provenance=provenance.to_dict(),
    )
    items = {item.id: _hashed(item) for item in run.stored.items}
    rows = {
        arm: [dataclasses.replace(row, item=items[row.item.id], reply=None) for row in own]
        for arm, own in run.stored.rows.items()
    }
    stored = dataclasses.replace(run.stored, rows=rows)
    return dataclasses.replace(
        run,
        summary=summary,
        rows=stored.all_rows(),
        stored=stored,
        provenance=provenance,
        redacted=True,
    )


def without_quoting_names(stored: StoredRun) -> StoredRun:
    """The run with `redacted-N` in place of each id, domain or other name that quotes its text."""
    if not (names := _quoting_names(stored)):
        return stored
    rows = {
        arm: [dataclasses.replace(row, item=_renamed(row.item, names)) for row in own]
        for arm, own in stored.rows.items()
    }
    suites = tuple(names.get(("suite", name), name) for name in stored.info.provenance.suites)
    provenance = dataclasses.replace(stored.info.provenance, suites=suites)
    info = dataclasses.replace(stored.info, provenance=provenance)
    return dataclasses.replace(stored, rows=rows, info=info)


def _without_text(record: Provenance) -> Provenance:
    """A copy of the provenance without the user's system prompt, lexicon and folder names."""
    perturb = record.perturb
    if perturb and perturb.lexicon:
        perturb = dataclasses.replace(perturb, lexicon=(_REDACTED,))
    system_prompt = record.system_prompt and _REDACTED
    hidden: Provenance = _without_folders(
        dataclasses.replace(record, system_prompt=system_prompt, perturb=perturb)
    )
    return hidden


def _without_folders(value: Any) -> Any:
    if isinstance(value, Notice):
        return value.redacted()
    if isinstance(value, str):
        return without_folders(value)
    if isinstance(value, tuple):
        return tuple(map(_without_folders, value))
    if isinstance(value, dict):
        return {key: _without_folders(inner) for key, inner in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.replace(value, **_without_folders(vars(value)))
    return value


def _hashed(item: Item) -> Item:
    """The item with its prompt replaced by a hash. Copies of a prompt get the same hash."""
    messages = tuple(Turn(role, "") for role, _ in item.messages or () if role not in TOOL_TURNS)
    prompt = digest(copy_key(item))
    checks = tuple(Assertion(check.type) for check in item.checks or ())
    hidden: dict[str, Any] = dict.fromkeys(("options", "spans", "tool_turns", "tools"))
    return dataclasses.replace(item, prompt=prompt, messages=messages, checks=checks, **hidden)


def _renamed(item: Item, names: Mapping[tuple[str, str], str]) -> Item:
    own = {field: (field, getattr(item, field)) for field in _NAMES}
    changes: dict[str, Any] = {field: names[key] for field, key in own.items() if key in names}
    return dataclasses.replace(item, **changes)


def _quoting_names(stored: StoredRun) -> dict[tuple[str, str], str]:
    """Map each (field, name) that quotes a prompt or a reply to a new name, `redacted-N`.

    A name counts as a quotation if it appears in the text of every item that has it. A real label,
    such as the domain `privacy`, does not.
    """
    system = [stored.info.provenance.system_prompt or ""]
    bearers: dict[tuple[str, str], list[tuple[Row, ...]]] = defaultdict(list)
    originals: dict[str, list[str]] = defaultdict(list)
    for rows in zip(*stored.rows.values(), strict=True):
        if rows[0].item.variant == "clean":
            originals[rows[0].item.group].append(rows[0].item.prompt)
        for field in _NAMES:
            if name := getattr(rows[0].item, field):
                bearers[field, name].append(rows)

    def quoted(name: str, rows: tuple[Row, ...]) -> bool:
        item = rows[0].item
        texts = [item.prompt, *(item.options or ()), *(row.reply or "" for row in rows), *system]
        texts += (turn.content for turn in item.messages or ())
        texts += (check.value for check in item.checks or () if isinstance(check.value, str))
        # A perturbed prompt inherits its names from the original, so check the original's text too.
        texts += originals[item.group] if item.variant != "clean" else ()
        return any(_quotes(name, text.strip()) for text in texts if text.strip())

    found = [key for key, items in bearers.items() if all(quoted(key[1], rows) for rows in items)]
    return {key: f"redacted-{number}" for number, key in enumerate(found, start=1)}


def _quotes(name: str, text: str) -> bool:
    shorter, longer = sorted((name, text), key=len)
    if name == text or (len(shorter.encode(errors="replace")) >= _SHORTEST and shorter in longer):
        return True
    # A slug has the text's letters, without its case, spaces and punctuation.
    shorter_letters, longer_letters = sorted(
        (normalized(name).encode(), normalized(text).encode()), key=len
    )
    size = max(_SHORTEST, min(_RUN, len(shorter_letters)))
    starts = range(len(shorter_letters) - size + 1)
    return any(shorter_letters[start : start + size] in longer_letters for start in starts)
