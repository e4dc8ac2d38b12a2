"""A model with a LoRA adapter, which peft merges into its weights each time they are staged."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import importlib.util
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeeval import processes
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.files import file_sha256
from edgeeval.models import source, tensors
from edgeeval.models.catalogue import Entry
from edgeeval.models.checkpoint import SETTINGS, ModelFiles, lacking_weights, ties_embeddings
from edgeeval.models.hub import Access
from edgeeval.models.source import Source
from edgeeval.notices import Notice
from edgeeval.records import digest

CONFIG = "adapter_config.json"
_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_TEMPLATES = ("chat_template.jinja", "chat_template.json")
_TOKENIZER = (
    *(SETTINGS, "tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt"),
    *("special_tokens_map.json", "added_tokens.json", *_TEMPLATES),
)
_TIED = ("embed_tokens", "embed_in", "embed_out", "wte", "word_embeddings", "lm_head")
# Raise this whenever a change to `_merge` can change a weight.
_MERGE_VERSION = 1

Resolve = Callable[[str, "str | None"], Source]
"""Finds a model by its name, at a revision if one is given."""


@dataclass(frozen=True, kw_only=True)
class Adapted(Source):
    """A `base` and an `adapter`'s folder, whose `own` tokenizer files replace the base's."""

    base: Source
    base_spec: str
    adapter: Path
    own: frozenset[str]
    warnings: tuple[Notice, ...]

    @property
    def entry(self) -> Entry:
        return self.base.entry

    def path(self, name: str) -> Path:
        return self.adapter / name if name in self.own else self.base.path(name)

    def missing(self) -> dict[str, int]:
        return self.base.missing()

    def download(self, *, weights: bool) -> None:
        self.base.download(weights=False)
        if weights:
            self.check()
            self.base.download(weights=True)

    def check(self) -> None:
        super().check()
        names = (tensor.name.split(".") for tensor in tensors.read([_weights(self.adapter)]))
        tied = next((part for parts in names for part in parts if part in _TIED), None)
        if tied and self.config() and ties_embeddings(self.config()):
            raise InputError(
                f"{self.adapter} changes {tied}, and {self.base.name} shares one matrix between "
                "its embedding and its head, so a merge would change both. Untie them, merge it "
                "yourself, and pass that folder."
            )

    def content_hash(self) -> str:
        files = [file_sha256(path) for path in (self.adapter / CONFIG, _weights(self.adapter))]
        peft = importlib.metadata.version("peft")
        return digest(super().content_hash(), files, peft, _MERGE_VERSION)

    @contextmanager
    def staged(self, *, weights: bool = True) -> Iterator[Path]:
        with super().staged(weights=weights) as stage:
            if weights:
                try:
                    processes.call(_merge, stage, self.adapter, self.base.name, self.trusted)
                except processes.CrashError as error:
                    raise EdgeEvalError(f"Merging {self.adapter} failed: {error}.") from error
            yield stage

    def staged_bytes(self) -> int:
        return super().staged_bytes() + sum(self.weights.values())


def is_adapter(spec: str) -> bool:
    """Whether a name is a folder that holds an adapter, and no model's own weights."""
    folder = Path(spec).expanduser()
    has_base = any(folder.glob("model*.safetensors")) or any(folder.glob("pytorch_model*.bin"))
    return bool(spec) and (folder / CONFIG).is_file() and not has_base


def resolve(spec: str, access: Access, adapter: Path | None = None) -> Source:
    """A model with the `adapter`, or with the one that `spec` itself names, if there is one."""
    if adapter is None and not is_adapter(spec):
        return source.resolve(spec, access)
    return adapted(spec, adapter, lambda name, revision: source.resolve(name, access, revision))


def adapted(spec: str | None, adapter: Path | None, find: Resolve) -> Adapted:
    """`adapter` on the base `spec`. Given only one of them, it is an adapter on its own base."""
    if adapter and spec and is_adapter(spec):
        raise InputError(f"{spec} is an adapter too. With --adapter, the model is its base.")
    given, folder = spec if adapter else None, Path(adapter or spec or "").expanduser().resolve()
    config = _config(folder)
    named = str(config.get("base_model_name_or_path") or "")
    if not (given or named):
        raise InputError(f"{folder / CONFIG} names no base. Pass --model BASE --adapter {folder}.")
    try:
        base = find(given, None) if given else find(named, config.get("revision"))
    except InputError as error:
        if given:
            raise
        raise InputError(
            f"The base of {folder.name}, {named}, cannot be used. {error} To name another copy of "
            f"it, pass --model BASE --adapter {folder}."
        ) from error
    own = {name for name in _TOKENIZER if (folder / name).is_file()}
    support = {**base.support, **{name: (folder / name).stat().st_size for name in own}}
    # The base's template would outrank one inside the adapter's settings.
    if own.intersection(_TEMPLATES) or "chat_template" in _files(folder).config(SETTINGS):
        support = {name: size for name, size in support.items() if name not in {*_TEMPLATES} - own}
        own.update(_TEMPLATES)
    is_other = given and named and Path(named).name.lower() != base.short_name.lower()
    warning = Notice("adapter-on-other-base", adapter=folder.name, base=base.name, named=named)
    fields = {each.name: getattr(base, each.name) for each in dataclasses.fields(Source)}
    fields.update(name=folder.name, support=support)
    return Adapted(
        **fields,
        base=base,
        base_spec=given or named,
        adapter=folder,
        own=frozenset(own),
        warnings=(warning,) if is_other else (),
    )


def _files(folder: Path) -> ModelFiles:
    return ModelFiles(folder.name, folder, {}, {}, trusted=False)


def _config(folder: Path) -> dict[str, Any]:
    config = _files(folder).config(CONFIG)
    if not (config and _weights(folder).is_file()):
        raise InputError(f"{folder}: no PEFT adapter. That has {CONFIG} and {_WEIGHTS[0]}.")
    if config.get("peft_type") != "LORA":
        raise InputError(
            f"{folder}: an adapter of the type {config.get('peft_type')}. Only LoRA is merged."
        )
    if not importlib.util.find_spec("peft"):
        raise InputError(
            'An adapter needs peft. In a clone of edgeeval, run: pip install ".[lora]"'
        )
    return config


def _weights(folder: Path) -> Path:
    return next((folder / n for n in _WEIGHTS if (folder / n).is_file()), folder / _WEIGHTS[0])


def _merge(stage: Path, adapter: Path, base: str, trusted: bool) -> None:
    """Replace the staged weights with merged ones."""
    import torch
    from peft import LoraConfig, PeftModel
    from transformers import AutoModelForCausalLM, GenerationConfig

    config = _files(stage).config()
    # bfloat16 would round much of a small update away, and float16 takes no more memory.
    wide = "float32" in (config.get("dtype"), config.get("torch_dtype"))
    model, report = AutoModelForCausalLM.from_pretrained(
        stage,
        dtype=torch.float32 if wide else torch.float16,
        trust_remote_code=trusted,
        local_files_only=True,
        output_loading_info=True,
        # Transformers refuses to save some settings that it loads, and only weights are wanted.
        generation_config=GenerationConfig(),
    )
    # Transformers fills a missing weight at random, and the saved file would hide that.
    if lacking := lacking_weights(report):
        raise InputError(f"{base} lacks the weight {lacking[0]}.")
    try:
        tuned = PeftModel(model, LoraConfig.from_pretrained(str(adapter)))
        loaded = tuned.load_adapter(str(adapter), "default", torch_device="cpu")
        # peft itself only warns of these, and would leave that part of the model as it was.
        if stray := [*loaded.unexpected_keys, *loaded.missing_keys]:
            raise ValueError(f"{len(stray)} tensors have no match, such as {stray[0]}")
        merged = tuned.merge_and_unload(safe_merge=True)
    except (ValueError, RuntimeError, NotImplementedError, TypeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{adapter} does not fit {base}: {cause}") from None
    # Older checkpoints keep those settings in config.json.
    for setting in config.keys() & GenerationConfig().to_dict().keys():
        vars(merged.config).pop(setting, None)
    merged.save_pretrained(stage / "merged")
    del model, tuned, merged
    for old in (*stage.glob("model*.safetensors*"), *stage.glob("pytorch_model*.bin*")):
        old.unlink()
    for new in (stage / "merged").glob("model*.safetensors*"):
        new.rename(stage / new.name)
    shutil.rmtree(stage / "merged")
