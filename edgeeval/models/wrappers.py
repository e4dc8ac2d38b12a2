"""Takes out of a checkpoint what training left in it: wrappers in its names, and extra heads."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

# torch.compile, FSDP, activation checkpointing, Lightning and Opacus wrap a module at any depth.
_INNER = re.compile(r"(?<![^.])_(orig_mod|\w*module)\.")
# DistributedDataParallel and DeepSpeed, PEFT after a merge, and TRL's value model wrap the whole.
_OUTER = re.compile(r"(module\.|base_model\.model\.|pretrained_model\.)+")
_EMBEDDING = re.compile(r"((?:.+\.)?)model\.embed_tokens\.weight")
_EXTRA_HEAD = re.compile(r"(model\.)?(?!lm_head\.)(\w+_heads?|score|classifier|critic)\.")
_WRAPPED_CLASS = re.compile(r"^(FSDP|Liger|Unsloth)+(?=[A-Z]\w+For)")
_WRAPPER_CLASS = re.compile(
    r"OptimizedModule|PeftModel\w*|\w*DataParallel|AutoModel\w*|DeepSpeed\w*"
)


def plain_names(names: Collection[str], config: dict[str, Any]) -> dict[str, str | None]:
    """For each tensor that the model's class would not know: its own name, or None for a head."""
    plain = {name: _INNER.sub("", name) for name in names}
    plain = {old: new[m.end() :] if (m := _OUTER.match(new)) else new for old, new in plain.items()}
    # Any other wrapper shows before the embedding, unless the model has parts besides its text.
    prefixes = {match[1] for name in plain.values() if (match := _EMBEDDING.fullmatch(name))}
    has_parts = any(isinstance(part, dict) and "model_type" in part for part in config.values())
    if len(prefixes) == 1 and not has_parts:
        [prefix] = prefixes
        plain = {old: new.removeprefix(prefix) for old, new in plain.items()}
    # A model that brings its own code may use a head of any name.
    keeps_heads = "auto_map" in config
    found = {
        old: new if keeps_heads or not _EXTRA_HEAD.match(new) else None
        for old, new in plain.items()
    }
    return {old: new for old, new in found.items() if new != old}


def plain_architecture(config: dict[str, Any]) -> dict[str, Any]:
    """config.json with the model's own class, where it names a wrapper's or none.

    Transformers goes by `model_type`, but llama.cpp's converter goes by this name.
    """
    named = str(next(iter(config.get("architectures") or ()), ""))
    own = _WRAPPED_CLASS.sub("", named)
    if (not own or _WRAPPER_CLASS.fullmatch(own)) and "model_type" in config:
        from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

        own = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(config["model_type"], named)
    return config if own == named else {**config, "architectures": [own]}
