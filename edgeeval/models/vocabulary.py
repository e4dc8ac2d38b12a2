"""A model's tokenizer and chat template: what chats need of them, and a reader for folders."""

from __future__ import annotations

import functools
import json
import logging
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

from edgeeval import processes
from edgeeval.errors import InputError
from edgeeval.files import file_sha256
from edgeeval.models.catalogue import Entry
from edgeeval.models.checkpoint import CONFIG, SETTINGS, TOKENIZER
from edgeeval.models.source import Source
from edgeeval.notices import Notice
from edgeeval.records import digest

_CONFIGS = (CONFIG, "generation_config.json")
_GENAI_CONFIG = "genai_config.json"
_MARKUP = re.compile(r"<.+>|\[.+\]", re.DOTALL)
_COMPARED_TOKENS = 2000


class Vocabulary(Protocol):
    """A tokenizer and chat template, from a model's folder or a GGUF file."""

    name: str
    size: int
    template: str | None
    named_tokens: dict[str, str]
    """The variables that a template may print, such as `bos_token`."""
    markers: dict[str, int]
    """Tokens that give a chat its structure, by their text."""
    bos_id: int | None
    """The BOS that the tokenizer puts before a text, if it puts one."""
    unknown_id: int | None
    stop_ids: frozenset[int]
    """Every token at which an app that loads it ends a reply."""
    named_stop_ids: frozenset[int]
    """Those of them that its files name. An engine can add others that look like end tokens."""
    entry: Entry
    """What the catalogue knows of the model, such as its thinking switch."""

    def encode(self, text: str) -> list[int]:
        """Tokenize, reading markers as markers and adding no BOS."""

    def encode_plain(self, text: str) -> list[int]:
        """Tokenize, reading markers as text as far as the tokenizer can."""

    def decode(self, ids: Sequence[int]) -> str: ...

    def token(self, token_id: int) -> str: ...

    def faults(self, rendered: str) -> list[Notice]:
        """Why it cannot work in any app. `rendered` is a chat as its template writes it."""


def is_marker(text: str, special: bool) -> bool:
    """Added tokens such as `<think>` are markers; added words and runs of spaces are not."""
    return bool(text.strip()) and (special or bool(_MARKUP.fullmatch(text)))


def end_token_fault(text: str) -> Notice:
    return Notice("fault-end-token", token=json.dumps(text, ensure_ascii=False))


def same_tokens(first: Vocabulary, second: Vocabulary) -> bool:
    """Whether ids mean the same in both, apart from the few tokens that a converter respells."""
    size = min(first.size, second.size)
    sample = range(0, size, max(1, size // _COMPARED_TOKENS))
    return sum(first.token(i) != second.token(i) for i in sample) <= 0.02 * len(sample)


class FolderVocabulary:
    """A `Vocabulary` from a Transformers tokenizer, which it keeps only if it has to."""

    def __init__(self, source: Source, tokenizer: Any) -> None:
        # Encoding also turns off any padding and truncation that tokenizer.json sets.
        adds_bos = tokenizer.encode("a")[:1] == [tokenizer.bos_token_id]
        # The setting outranks tokenizer.json, as it does in llama.cpp's converter.
        if isinstance(setting := source.config(SETTINGS).get("add_bos_token"), bool):
            adds_bos = setting
        self._wrapper = None if _is_as_written(source) else tokenizer
        # The JSON of a tokenizer that the tokenizers library can run by itself.
        self._state: str | None = None
        if tokenizer.is_fast:
            fast = tokenizer.backend_tokenizer
            self._state, self._splits_special = fast.to_str(), fast.encode_special_tokens
            self._base_size = tokenizer.vocab_size
        self.name, self.size, template = source.name, len(tokenizer), tokenizer.chat_template
        self.template = template.get("default") if isinstance(template, dict) else template
        self.named_tokens = dict(tokenizer.special_tokens_map)
        added = tokenizer.added_tokens_decoder.items()
        self.markers = {t.content: i for i, t in added if is_marker(t.content, t.special)}
        self.bos_id: int | None = tokenizer.bos_token_id if adds_bos else None
        self.unknown_id: int | None = tokenizer.unk_token_id
        self.entry = entry = source.entry
        if entry.file and "stop_ids" in entry.stated and max(entry.stop_ids or [0]) >= self.size:
            raise InputError(
                f"{entry.file}: stop_ids has {max(entry.stop_ids)}, but the model's ids end at "
                f"{self.size - 1}."
            )
        named = [tokenizer.eos_token_id, *entry.stop_ids]
        for file in _CONFIGS:
            eos = source.config(file).get("eos_token_id")
            named += eos if isinstance(eos, list) else [eos]
        # onnxruntime-genai reads its own config alone.
        if eos := source.config(_GENAI_CONFIG).get("model", {}).get("eos_token_id"):
            named = eos if isinstance(eos, list) else [eos]
        self.stop_ids = frozenset(token for token in named if isinstance(token, int))
        self.named_stop_ids = self.stop_ids

    def faults(self, rendered: str) -> list[Notice]:
        ordinary = sorted(self.stop_ids - {*self.markers.values()})
        tokens = (self.decode([each]) for each in ordinary if each < self.size)
        return [end_token_fault(text) for text in tokens if not _MARKUP.fullmatch(text)]

    def encode(self, text: str) -> list[int]:
        if self._wrapper is None:
            return list(self._bare.encode(text, add_special_tokens=False).ids)
        return list(self._wrapper.encode(text, add_special_tokens=False, verbose=False))

    def encode_plain(self, text: str) -> list[int]:
        if self._state is None:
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

        tokenizer = Tokenizer.from_str(self._state)
        tokenizer.encode_special_tokens = self._splits_special
        return tokenizer

    @functools.cached_property
    def _without_markers(self) -> Any:
        from tokenizers import Tokenizer

        state = json.loads(self._state or "")
        # An added token outside the base vocabulary would be renumbered, so it goes too.
        state["added_tokens"] = [
            token
            for token in state["added_tokens"]
            if token["content"] not in self.markers and token["id"] < self._base_size
        ]
        return Tokenizer.from_str(json.dumps({**state, "truncation": None, "padding": None}))


def read_vocabulary(source: Source) -> FolderVocabulary:
    """Reads a source's tokenizer, which needs its small files and not its weights.

    Transformers runs in a subprocess where it can. With torch, which it imports, it would add 3 s
    to every command and 250 MiB to the engine's memory.
    """
    if _is_as_written(source) and "transformers" not in sys.modules:
        with suppress(processes.CrashError):
            return processes.call(_read_without_torch, source)
    return FolderVocabulary(source, _load(source))


def identity_of(source: Source) -> str | None:
    """A hash of all that `read_vocabulary` reads. None if another repository's code may run."""
    maps = [source.config(name).get("auto_map") for name in (SETTINGS, CONFIG)]
    if source.trusted and "--" in json.dumps(maps):
        return None
    paths = {name: source.path(name) for name in (*source.support, SETTINGS, *_CONFIGS)}
    hashes = {name: file_sha256(path) for name, path in paths.items() if path.is_file()}
    entry = {**vars(source.entry), "stated": sorted(source.entry.stated)}
    return digest(sorted(source.support), hashes, source.trusted, repr(entry))


def _read_without_torch(source: Source) -> FolderVocabulary:
    # Python then reports torch as not installed, and Transformers does without it.
    sys.modules["torch"] = None  # type: ignore[assignment]
    return FolderVocabulary(source, _load(source))


def _is_as_written(source: Source) -> bool:
    """Whether tokenizer.json is run as it is, without the class that the settings name.

    Transformers 5's named classes rebuild parts of that file, and give other ids than 4.
    """
    settings = source.config(SETTINGS)
    complete = TOKENIZER in source.support and "eos_token" in settings
    return complete and not ("auto_map" in settings and source.trusted)


def _load(source: Source) -> Any:
    import transformers

    settings = source.config(SETTINGS)
    own_code = "auto_map" in settings
    needs_trust = InputError(
        f"{source.name}: its tokenizer needs the model's own Python code. "
        "Read that code, then pass --trust-remote-code."
    )
    # Transformers 5 would put a generic tokenizer in the place of one that it does not know.
    named = settings.get("tokenizer_class")
    if own_code and not source.trusted and named and not hasattr(transformers, str(named)):
        raise needs_trust
    as_written = _is_as_written(source)
    loader: Any = transformers.PreTrainedTokenizerFast if as_written else transformers.AutoTokenizer
    logging.getLogger("transformers.tokenization_utils_base").addFilter(_is_not_about_the_class)
    with source.staged(weights=False) as folder:
        try:
            return loader.from_pretrained(
                folder, trust_remote_code=source.trusted, local_files_only=True
            )
        # The tokenizers library raises bare Exception on a damaged file.
        except Exception as error:
            if not (as_written or source.trusted) and (own_code or "auto_map" in source.config()):
                raise needs_trust from error
            reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
            raise InputError(
                f"{source.name}: its tokenizer files are missing or damaged ({reason})."
            ) from error


def _is_not_about_the_class(record: logging.LogRecord) -> bool:
    """Transformers 4 warns when tokenizer.json is read by another class than the named one."""
    return "is called from is 'PreTrainedTokenizerFast'" not in record.getMessage()
