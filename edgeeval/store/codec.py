"""Turns records into JSON and back, by the types of their fields."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from edgeeval.notices import Notice

_Record = TypeVar("_Record")


def encode(record: object) -> str:
    return json.dumps(msgspec.to_builtins(record, enc_hook=_plain))


def decode(text: str, kind: type[_Record]) -> _Record:
    # Python's parser, since a user's text can hold a lone surrogate, which msgspec's refuses.
    return msgspec.convert(json.loads(text), kind, dec_hook=_typed, str_keys=True)


def _plain(value: Notice | Path) -> object:
    return value.to_json() if isinstance(value, Notice) else str(value)


def _typed(kind: type, value: Any) -> object:
    return Notice.from_json(value) if kind is Notice else kind(value)
