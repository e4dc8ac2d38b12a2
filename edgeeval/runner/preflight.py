"""Refuses a run that cannot finish on this machine, before its long work starts."""

from __future__ import annotations

from collections.abc import Sequence

from edgeeval.engines import cache_copies
from edgeeval.engines.levels import Level
from edgeeval.engines.sizing import tokens_needed
from edgeeval.errors import InputError, ResourceError
from edgeeval.models.shape import Shape, shape_of
from edgeeval.models.source import Source
from edgeeval.records import Artifact
from edgeeval.runner.building import Builder, Needs
from edgeeval.runner.plan import Plan
from edgeeval.runner.prompts import Prompts

_BYTES_PER_ROW = 4096
# About what a judge's instructions and its answer add to a prompt and its reply.
_JUDGE_TOKENS = 450


def run_bytes(plan: Plan) -> int:
    """About how much the run folder will take."""
    return _BYTES_PER_ROW * len(plan.items) * (len(plan.lineup.slots) + 1)


def check(plan: Plan, prompts: Prompts) -> None:
    """Sizes come from the model's config where its files are not built yet."""
    Needs.of(plan.builders).require_disk(plan.folder, run_bytes(plan))
    given = list(plan.lineup.given.values())
    source = plan.model.source if plan.model else None
    shape = shape_of(source.config() if source else {})
    _require_one_model(given, plan.model_name, shape.width)
    context = given[0].context_length if given else shape.context_length
    needs = [tokens_needed(request) for request in prompts.requests]
    fitting = [need for need in needs if not context or need <= context]
    if not fitting:
        raise InputError(
            f"No prompt fits the model's context of {context} tokens: with its reply, the shortest "
            f"needs {min(needs)}. Lower --max-tokens, or shorten the system prompt."
        )
    for slot in plan.lineup.slots:
        file = plan.lineup.files[slot.label]
        if isinstance(file, Artifact):
            weights, kv = file.bytes, file.kv_bytes_per_token
        else:
            weights = file.most_bytes(plan.builder.parameters if plan.builder else 0)
            kv = _kv_bytes(file, shape) if source else given[0].kv_bytes_per_token
        sizes = (weights, cache_copies(file.format) * kv, max(fitting))
        plan.executor.require_memory(file.format, slot.device, sizes, slot.batch)
    _require_judge_memory(plan, max(fitting) + _JUDGE_TOKENS)


def _kv_bytes(level: Level, shape: Shape) -> int:
    half = level.format == "gguf" or (level.dtype or "").endswith("16")
    return shape.kv_values_per_token * (2 if half else 4)


def _require_judge_memory(plan: Plan, tokens: int) -> None:
    """Judges load one at a time, after the arms have let go of their memory."""
    for judge in plan.judge.plans:
        origin = judge.origin
        if isinstance(origin, Artifact):
            form, weights, kv = origin.format, origin.bytes, origin.kv_bytes_per_token
            context = origin.context_length
        elif isinstance(origin, Builder) and isinstance(source := origin.origin, Source):
            source.download(weights=False)
            level, shape = origin.wanted[0], shape_of(source.config())
            form, weights = level.format, level.most_bytes(origin.parameters)
            kv, context = _kv_bytes(level, shape), shape.context_length
        else:
            continue
        sizes = (weights, cache_copies(form) * kv, min(tokens, context or tokens))
        try:
            if judge.device:
                plan.executor.require_memory(form, judge.device, sizes, plan.options.batch)
        except ResourceError as error:
            # The advice in its last sentence is for an arm.
            cause = str(error).rpartition(". ")[0]
            raise ResourceError(
                f"The judge {judge.name} does not fit. {cause}. Close other programs, use "
                "--batch 1, or name a smaller judge or a server with --judge."
            ) from error


def _require_one_model(files: Sequence[Artifact], model: str, width: int) -> None:
    """A family's sizes share a tokenizer, so only their shapes tell them apart.

    `width` is the hidden size in the config of `model`, or 0 where there is none.
    """
    for file in files:
        if (file.layers, file.width) != (files[0].layers, files[0].width):
            other = f"{files[0].path} has {files[0].layers} of width {files[0].width}"
        elif width and file.width != width:
            other = f"{model} has width {width}"
        else:
            continue
        raise InputError(
            f"{file.path} has {file.layers} layers of width {file.width} and {other}, so they are "
            "not the same model. Evaluate each in a run of its own."
        )
