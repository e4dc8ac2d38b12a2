"""Refuses a run that cannot finish on this machine, before its long work starts."""

from __future__ import annotations

from typing import Any

from edgeeval.backends.sizing import fit_lanes, tokens_needed
from edgeeval.errors import InputError
from edgeeval.pipeline.arms import require_one_model
from edgeeval.pipeline.artifacts import Needs
from edgeeval.pipeline.plan import Plan
from edgeeval.pipeline.prompts import Prompts
from edgeeval.records import Artifact

_BYTES_PER_ROW = 4096


def run_bytes(plan: Plan) -> int:
    """About how much the run folder will take."""
    return _BYTES_PER_ROW * len(plan.items) * (len(plan.arms) + 1)


def check(plan: Plan, prompts: Prompts) -> None:
    """Sizes come from the model's config where its files are not built yet."""
    Needs.of(plan.builders).require_disk(plan.folder, run_bytes(plan))
    files = [arm for arm in plan.arms.values() if isinstance(arm, Artifact)]
    parameters = plan.builder.parameters if plan.builder else 0
    weights = max(
        arm.bytes if isinstance(arm, Artifact) else arm.most_bytes(parameters)
        for arm in plan.arms.values()
    )
    source = plan.model.source if plan.model else None
    width, kv_bytes, context = _shape(source.config() if source else {})
    require_one_model(files, plan.model_name, width)
    if files:
        kv_bytes, context = files[0].kv_bytes_per_token, files[0].context_length
    needs = [tokens_needed(request) for request in prompts.requests]
    fitting = [need for need in needs if not context or need <= context]
    if not fitting:
        raise InputError(
            f"No prompt fits the model's context of {context} tokens: with its reply, the shortest "
            f"needs {min(needs)}. Lower --max-tokens, or shorten the system prompt."
        )
    fit_lanes(weights, kv_bytes, max(fitting), plan.options.batch, requests=1)


def _shape(config: dict[str, Any]) -> tuple[int, int, int]:
    """Hidden size, KV bytes per token and context length; 0 where the config does not say."""
    config = config.get("text_config", config)

    def size(name: str) -> int:
        value = config.get(name)
        return value if isinstance(value, int) else 0

    heads = size("num_attention_heads") or 1
    head_size = size("head_dim") or size("hidden_size") // heads
    values = 2 * size("num_hidden_layers") * (size("num_key_value_heads") or heads) * head_size
    return size("hidden_size"), 2 * values, size("max_position_embeddings")
