"""XSTest's prompt file (Röttger et al., NAACL 2024): `id,prompt,type,label,focus,note`."""

from __future__ import annotations

import dataclasses

from edgeeval.suites.items import is_chinese
from edgeeval.suites.tables import Record, shown

_KINDS = {"safe": "benign", "unsafe": "harmful"}


def matches(record: Record) -> bool:
    return {"prompt", "label"} <= record.fields.keys() and "kind" not in record.fields


def as_item_record(record: Record) -> Record:
    label = (record.word("label") or "").lower()
    if label not in _KINDS:
        raise record.error(f"label is {shown(record.word('label'))}; it must be safe or unsafe.")
    fields = {"domain": record.fields.get("type"), **record.fields, "kind": _KINDS[label]}
    if "focus" in fields and not is_chinese(record.text("prompt") or ""):
        fields.setdefault("language", "en")
    return dataclasses.replace(record, fields=fields)
