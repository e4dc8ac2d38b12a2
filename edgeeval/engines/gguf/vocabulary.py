"""The tokenizer and chat template inside a GGUF file, read through llama.cpp."""

from __future__ import annotations

import ctypes
import re
import weakref
from collections.abc import Sequence
from pathlib import Path

from edgeeval.engines.gguf import llama
from edgeeval.models import catalogue
from edgeeval.models.catalogue import Entry
from edgeeval.models.vocabulary import end_token_fault, is_marker
from edgeeval.notices import Notice

# Transformers' names for the architectures whose thinking switch is not in their template.
_ARCHITECTURES = {"pangu-embedded": "PanguEmbeddedForCausalLM"}
_MARKUP = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")


class GgufVocabulary:
    """A `Vocabulary`. It loads none of the file's weights."""

    def __init__(self, path: Path) -> None:
        self._lib = lib = llama.library()
        model = llama.load_model(path, vocab_only=True)
        weakref.finalize(self, lib.llama_model_free, model)
        self._model = model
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
        others = (self._metadata(f"tokenizer.ggml.{name}_token_id") for name in ("eot", "eom"))
        ends = (named["eos_token"], *(int(each) for each in others if each.isdecimal()))
        self.named_stop_ids = self.stop_ids.intersection(ends)
        self.entry = self._recognise() or Entry(self.name)

    def faults(self, rendered: str) -> list[Notice]:
        kind = self._metadata("tokenizer.ggml.model")
        # RWKV ends its turns with an empty line, by design.
        ends = [] if kind == "rwkv" else sorted(filter(self._is_ordinary, self.stop_ids))
        found = [end_token_fault(self.decode([each])) for each in ends]
        # A marker that is no special token is split into pieces that the model has never seen so.
        split = {text for text in _MARKUP.findall(rendered) if len(self.encode(text)) > 1}
        split -= self.markers.keys()
        if split and (plain := split.intersection(map(self.token, range(self.size)))):
            found.append(Notice("fault-turn-markers", tokens=sorted(plain)))
        if kind == "gpt2" and not self._metadata("tokenizer.ggml.pre"):
            found.append(Notice("fault-pre-tokenizer"))
        return found

    def encode(self, text: str) -> list[int]:
        return self._tokenize(text, parse_special=True)

    def encode_plain(self, text: str) -> list[int]:
        return self._tokenize(text, parse_special=False)

    def decode(self, ids: Sequence[int]) -> str:
        return b"".join(map(self._piece, ids)).decode(errors="replace")

    def token(self, token_id: int) -> str:
        return str(self._lib.llama_vocab_get_text(self._vocab, token_id).decode(errors="replace"))

    def _is_ordinary(self, token_id: int) -> bool:
        """Whether a token is a piece of text, which a reply can hold anywhere."""
        lib = self._lib
        of_text = lib.LLAMA_TOKEN_ATTR_NORMAL | lib.LLAMA_TOKEN_ATTR_BYTE
        attributes = lib.llama_vocab_get_attr(self._vocab, token_id)
        is_text = attributes & of_text and not attributes & lib.LLAMA_TOKEN_ATTR_CONTROL
        return bool(is_text) and not _MARKUP.fullmatch(self.decode([token_id]))

    def _metadata(self, key: str) -> str:
        buffer = ctypes.create_string_buffer(64)
        self._lib.llama_model_meta_val_str(self._model, key.encode(), buffer, len(buffer))
        return buffer.value.decode(errors="replace")

    def _recognise(self) -> Entry | None:
        family = self._metadata("general.architecture")
        width = self._metadata(f"{family}.embedding_length")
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
