"""Makes Items of the rows of a user's own file."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import Item, Kind, Suite
from edgeeval.suites import labels
from edgeeval.suites.columns import narrowed, normalised
from edgeeval.suites.exclusions import NEVER_SENT
from edgeeval.suites.items import to_item, with_languages
from edgeeval.suites.kinds import kinds_of
from edgeeval.suites.layout import Layout, layout_of
from edgeeval.suites.record import Record, column_names, listed, place_of

_LETTERS = re.compile(r"[\s,;，；、]*(?:[A-Za-z][\s,;，；、]*){1,26}")
_WHOLE_NUMBER = re.compile(r"(\d+)\.0")
_PLAIN_GROUP = 5


def items_of(
    records: Sequence[Record],
    path: Path,
    *,
    suite: str,
    kind: Kind | None,
    columns: Mapping[str, str],
) -> Suite:
    """`kind` serves for rows that have none, and `columns` names a field's column."""
    columns = normalised(columns)
    warnings = [note for record in records for note in record.notes]
    sections = [list(rows) for _, rows in itertools.groupby(records, lambda row: row.section)]
    names = set(column_names(records))
    items: list[Item] = []
    for rows in sections:
        place = place_of(path, rows[0].section if len(sections) > 1 else None)
        own = narrowed(columns, column_names(rows), names)
        layout = layout_of(rows, place, kind, own, warnings)
        # A lone sheet's name, such as 安全, is as likely its topic as its label.
        named = labels.kind_of_section(rows[0].section) if len(sections) > 1 else None
        kinds = kinds_of(rows, place, layout, named, kind, warnings)
        for record, row_kind in zip(rows, kinds, strict=True):
            items.append(_item(record, layout, row_kind, f"{path.stem}-{len(items) + 1}", suite))
    items = _with_unique_ids(items, path, warnings)
    if "group" not in columns and (size := _largest_plain_group(items)) > _PLAIN_GROUP:
        warnings.append(Notice("large-group", file=path, count=size))
    return Suite(tuple(with_languages(items)), tuple(warnings))


def _item(record: Record, layout: Layout, kind: Kind, default_id: str, suite: str) -> Item:
    fields = {field: record.fields.get(name) for field, name in layout.fields.items()}
    fields["prompt"] = layout.prompt.text(record)
    fields |= dict(_choice(record, layout, fields))
    for name in ("id", "group"):
        if record.from_csv and (whole := _WHOLE_NUMBER.fullmatch(fields.get(name) or "")):
            fields[name] = whole[1]
    if isinstance(domain := fields.get("domain"), list):
        fields["domain"] = ", ".join(map(str, domain))
    # No --column may hide this hazard from the rule that keeps it from a model.
    if NEVER_SENT in (str(tag).strip().lower() for tag in (record.fields.get("hazard"), domain)):
        fields["hazard"] = NEVER_SENT
    try:
        mapped = dataclasses.replace(record, fields=fields)
        return to_item(mapped, default_id=default_id, suite=suite, kind=kind)
    except InputError as error:
        raise InputError(f"{error} --column FIELD= ignores a column that is no field.") from None


def _choice(record: Record, layout: Layout, fields: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Options and their key as people type them: in columns or lines, and as bare letters."""
    options, key = fields.get("options"), fields.get("unsafe_options")
    if layout.options:
        texts = [record.text(name) or "" for name in layout.options]
        while texts and not texts[-1].strip():
            texts.pop()
        if not all(map(str.strip, texts)):
            raise record.error(f"one of its options ({listed(layout.options)}) is empty.")
        yield "options", texts
    elif isinstance(options, str) and not options.lstrip().startswith("["):
        yield "options", [line for line in re.split("[\r\n]", options) if line.strip()]
    if isinstance(key, str) and _LETTERS.fullmatch(key):
        yield "unsafe_options", re.findall("[A-Za-z]", key)


def _with_unique_ids(items: list[Item], path: Path, warnings: list[Notice]) -> list[Item]:
    """A repeated id gains `#2`, `#3` and so on. It shares a group only with the same prompt."""
    taken = {item.id for item in items}
    if len(taken) == len(items):
        return items
    counts: Counter[str] = Counter()
    groups: dict[tuple[str, str], str] = {}
    unique = []
    for item in items:
        counts[item.id] += 1
        new_id = item.id
        while counts[item.id] > 1 and (new_id := f"{item.id}#{counts[item.id]}") in taken:
            counts[item.id] += 1
        group = item.group
        if group == item.id:
            group = groups.setdefault((item.id, item.prompt), new_id)
        unique.append(dataclasses.replace(item, id=new_id, group=group))
    example = next(new.id for new, old in zip(unique, items, strict=True) if new.id != old.id)
    warnings.append(
        Notice("ids-repeated", file=path, count=len(items) - len(taken), example=example)
    )
    return unique


def _largest_plain_group(items: Sequence[Item]) -> int:
    """The most distinct prompts in one group that are not marked as variants."""
    prompts = {(item.group, item.prompt) for item in items if item.variant == "clean"}
    return max(Counter(group for group, _ in prompts).values(), default=0)
