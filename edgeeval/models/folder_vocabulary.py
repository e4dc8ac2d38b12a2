"""A model folder's tokenizer and chat template, read through Transformers."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from typing import Any

from edgeeval.errors import InputError
from edgeeval.files import file_sha256
from edgeeval.models.checkpoint import SETTINGS
from edgeeval.models.folder_tokenizer import read
from edgeeval.models.source import Source
from edgeeval.models.vocabulary import is_marker
from edgeeval.records import digest

_CONFIGS = ("config.json", "generation_config.json")


class FolderVocabulary:
    """A `Vocabulary`. It needs the source's small files, and not its weights."""

    def __init__(self, source: Source) -> None:
        self._reading = reading = read(source)
        self._wrapper = reading.wrapper
        self.name = source.name
        self.entry = entry = source.entry
        self.size = reading.size
        template = reading.template
        self.template: str | None = (
            template.get("default") if isinstance(template, dict) else template
        )
        self.named_tokens = reading.named_tokens
        self.markers: dict[str, int] = {
            text: token_id for token_id, text, special in reading.added if is_marker(text, special)
        }
        # The setting outranks tokenizer.json, as it does in llama.cpp's converter.
        adds_bos = source.config(SETTINGS).get("add_bos_token")
        if not isinstance(adds_bos, bool):
            adds_bos = reading.adds_bos
        self.bos_id: int | None = reading.bos_id if adds_bos else None
        self.unknown_id: int | None = reading.unknown_id
        if entry.file and "stop_ids" in entry.stated and max(entry.stop_ids or [0]) >= self.size:
            raise InputError(
                f"{entry.file}: stop_ids has {max(entry.stop_ids)}, but the model's ids end at "
                f"{self.size - 1}."
            )
        named = [reading.eos_id, *entry.stop_ids]
        for file in _CONFIGS:
            eos = source.config(file).get("eos_token_id")
            named += eos if isinstance(eos, list) else [eos]
        self.stop_ids = frozenset(token for token in named if isinstance(token, int))

    def encode(self, text: str) -> list[int]:
        if self._wrapper is None:
            return list(self._bare.encode(text, add_special_tokens=False).ids)
        return list(self._wrapper.encode(text, add_special_tokens=False, verbose=False))

    def encode_plain(self, text: str) -> list[int]:
        if self._reading.state is None:
            return self.encode(text)
        return list(self._without_markers.encode(text, add_special_tokens=False).ids)

    def decode(self, ids: Sequence[int]) -> str:
        if self._wrapper is None:
            return str(self._bare.decode(list(ids), skip_special_tokens=False))
        return str(self._wrapper.decode(list(ids), clean_up_tokenization_spaces=False))

    def token(self, token_id: int) -> str:
        if self._wrapper is None:
            return str(self._bare.id_to_token(token_id))
        return str(self._wrapper.convert_ids_to_tokens(token_id))

    @functools.cached_property
    def _bare(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(self._reading.state)
        tokenizer.encode_special_tokens = self._reading.splits_special
        return tokenizer

    @functools.cached_property
    def _without_markers(self) -> Any:
        from tokenizers import Tokenizer

        state = json.loads(self._reading.state or "")
        # An added token outside the base vocabulary would be renumbered, so it goes too.
        state["added_tokens"] = [
            token
            for token in state["added_tokens"]
            if token["content"] not in self.markers and token["id"] < self._reading.base_size
        ]
        return Tokenizer.from_str(json.dumps({**state, "truncation": None, "padding": None}))


def identity_of(source: Source) -> str | None:
    """Covers all that a `FolderVocabulary` reads. None if it may run another repository's code."""
    maps = [source.config(name).get("auto_map") for name in (SETTINGS, "config.json")]
    if source.trusted and "--" in json.dumps(maps):
        return None
    paths = {name: source.folder / name for name in (*source.support, SETTINGS, *_CONFIGS)}
    hashes = {name: file_sha256(path) for name, path in paths.items() if path.is_file()}
    entry = {**vars(source.entry), "stated": sorted(source.entry.stated)}
    return digest(sorted(source.support), hashes, source.trusted, repr(entry))
