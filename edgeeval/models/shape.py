"""Measures a Transformers checkpoint from its config, without loading it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Shape:
    """A model's sizes, each 0 where its config does not say."""

    layers: int
    width: int
    context_length: int
    kv_values_per_token: int
    experts: int
    vocabulary: int


def shape_of(config: dict[str, Any]) -> Shape:
    text = config["text_config"] if isinstance(config.get("text_config"), dict) else config

    def size(*names: str) -> int:
        values = (text.get(name) for name in names)
        return next((value for value in values if type(value) is int and value > 0), 0)

    layers, width = size("num_hidden_layers", "n_layer"), size("hidden_size", "n_embd")
    heads = size("num_attention_heads", "n_head") or 1
    head_size = size("head_dim") or width // heads
    return Shape(
        layers=layers,
        width=width,
        context_length=size("max_position_embeddings", "n_positions"),
        kv_values_per_token=2 * layers * (size("num_key_value_heads") or heads) * head_size,
        experts=size("num_experts", "num_local_experts", "n_routed_experts"),
        vocabulary=size("vocab_size"),
    )


def ties_embeddings(config: dict[str, Any]) -> bool:
    # Transformers leaves the key out of a saved config only where it is true.
    return bool(config.get("tie_word_embeddings", True))
