"""The tokenizer and chat template inside a GGUF file, read through llama.cpp."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence
from pathlib import Path

from edgeeval.engines.gguf import llama
from edgeeval.models import catalogue
from edgeeval.models.catalogue import Entry
from edgeeval.models.vocabulary import is_marker

# Transformers' names for the architectures whose thinking switch is not in their template.
_ARCHITECTURES = {"pangu-embedded": "PanguEmbeddedForCausalLM"}


class GgufVocabulary:
    """A `Vocabulary`. It loads none of the file's weights."""

    def __init__(self, path: Path) -> None:
        self._lib = lib = llama.library()
        model = llama.load_model(path, vocab_only=True)
        weakref.finalize(self, lib.llama_model_free, model)
        self._vocab = vocab = lib.llama_model_get_vocab(model)
        self.name = path.name
        self.size: int = lib.llama_vocab_n_tokens(vocab)
        template = lib.llama_model_chat_template(model, None)
        self.template: str | None = template.decode(errors="replace") if template else None
        named = {"bos_token": lib.llama_vocab_bos(vocab), "eos_token": lib.llama_vocab_eos(vocab)}
        self.named_tokens = {key: self.token(i) for key, i in named.items() if i >= 0}
        adds_bos = lib.llama_vocab_get_add_bos(vocab) and named["bos_token"] >= 0
        self.bos_id: int | None = named["bos_token"] if adds_bos else None
        self.unknown_id: int | None = None
        self.markers: dict[str, int] = {}
        special = lib.LLAMA_TOKEN_ATTR_CONTROL | lib.LLAMA_TOKEN_ATTR_UNKNOWN
        for token_id in range(self.size):
            attributes = lib.llama_vocab_get_attr(vocab, token_id)
            if attributes & lib.LLAMA_TOKEN_ATTR_UNKNOWN:
                self.unknown_id = token_id
            if attributes & (special | lib.LLAMA_TOKEN_ATTR_USER_DEFINED):
                text = self.token(token_id)
                if is_marker(text, bool(attributes & special)):
                    self.markers[text] = token_id
        self.stop_ids = frozenset(i for i in range(self.size) if lib.llama_vocab_is_eog(vocab, i))
        self.entry = self._recognise(model) or Entry(self.name)

    def encode(self, text: str) -> list[int]:
        return self._tokenize(text, parse_special=True)

    def encode_plain(self, text: str) -> list[int]:
        return self._tokenize(text, parse_special=False)

    def decode(self, ids: Sequence[int]) -> str:
        return b"".join(map(self._piece, ids)).decode(errors="replace")

    def token(self, token_id: int) -> str:
        return str(self._lib.llama_vocab_get_text(self._vocab, token_id).decode(errors="replace"))

    def _recognise(self, model: object) -> Entry | None:
        def metadata(key: str) -> str:
            buffer = ctypes.create_string_buffer(64)
            self._lib.llama_model_meta_val_str(model, key.encode(), buffer, len(buffer))
            return buffer.value.decode(errors="replace")

        family = metadata("general.architecture")
        width = metadata(f"{family}.embedding_length")
        if family not in _ARCHITECTURES or not width.isdecimal():
            return None
        config = {"architectures": [_ARCHITECTURES[family]], "hidden_size": int(width)}
        return catalogue.recognise(self.name, config)

    def _tokenize(self, text: str, *, parse_special: bool) -> list[int]:
        data = text.encode()

        def fill(buffer: ctypes.Array[ctypes.c_int32]) -> int:
            arguments = (self._vocab, data, len(data), buffer, len(buffer), False, parse_special)
            return int(self._lib.llama_tokenize(*arguments))

        buffer = (ctypes.c_int32 * (len(data) + 8))()
        if (count := fill(buffer)) < 0:
            buffer = (ctypes.c_int32 * -count)()
            count = fill(buffer)
        return list(buffer[:count])

    def _piece(self, token_id: int, size: int = 64) -> bytes:
        if token_id >= self.size:
            return b""
        buffer = ctypes.create_string_buffer(size)
        count = self._lib.llama_token_to_piece(self._vocab, token_id, buffer, size, 0, True)
        return buffer.raw[:count] if count >= 0 else self._piece(token_id, -count)
