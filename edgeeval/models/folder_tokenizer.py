"""Has Transformers read a folder's tokenizer, and keeps Transformers out of this process if it can.

With torch, which it imports, it would add 3 s to every command and 250 MiB to the engine's memory.
"""

from __future__ import annotations

import logging
import sys
from dataclasses import dataclass
from typing import Any

from edgeeval import processes
from edgeeval.errors import InputError
from edgeeval.models.checkpoint import SETTINGS
from edgeeval.models.source import Source


@dataclass(frozen=True)
class Reading:
    """What Transformers makes of the files."""

    size: int
    base_size: int
    template: str | dict[str, str] | None
    named_tokens: dict[str, str]
    added: list[tuple[int, str, bool]]
    """Each added token's id and text, and whether it is special."""
    bos_id: int | None
    eos_id: int | None
    unknown_id: int | None
    adds_bos: bool
    state: str | None
    """The JSON of a tokenizer that the tokenizers library runs."""
    splits_special: bool
    wrapper: Any
    """Transformers' own object, where its class may do more than run `state`."""


def read(source: Source) -> Reading:
    if not _is_as_written(source) or "transformers" in sys.modules:
        return _read(source)
    try:
        return processes.call(_read_without_torch, source)
    except processes.CrashError:
        return _read(source)


def _read_without_torch(source: Source) -> Reading:
    # Python then reports torch as not installed, and Transformers does without it.
    sys.modules["torch"] = None  # type: ignore[assignment]
    return _read(source)


def _read(source: Source) -> Reading:
    tokenizer = _load(source)
    # Encoding also turns off any padding and truncation that tokenizer.json sets.
    adds_bos = tokenizer.encode("a")[:1] == [tokenizer.bos_token_id]
    fast = tokenizer.backend_tokenizer if tokenizer.is_fast else None
    return Reading(
        size=len(tokenizer),
        base_size=tokenizer.vocab_size if fast is not None else 0,
        template=tokenizer.chat_template,
        named_tokens=dict(tokenizer.special_tokens_map),
        added=[(i, t.content, t.special) for i, t in tokenizer.added_tokens_decoder.items()],
        bos_id=tokenizer.bos_token_id,
        eos_id=tokenizer.eos_token_id,
        unknown_id=tokenizer.unk_token_id,
        adds_bos=adds_bos,
        state=fast.to_str() if fast is not None else None,
        splits_special=fast is not None and fast.encode_special_tokens,
        wrapper=None if _is_as_written(source) else tokenizer,
    )


def _is_as_written(source: Source) -> bool:
    """Transformers 5's named classes rebuild parts of tokenizer.json, and give other ids than 4."""
    settings = source.config(SETTINGS)
    complete = "tokenizer.json" in source.support and "eos_token" in settings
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
