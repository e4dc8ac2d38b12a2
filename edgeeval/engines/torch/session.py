"""Greedy decoding of a model's own weights with Transformers: the reference."""

from __future__ import annotations

import gc
import importlib.metadata
import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from edgeeval.engines.cohorts import Cache, CohortSession, Ints, Network
from edgeeval.engines.session import Logits
from edgeeval.errors import InputError, ResourceError
from edgeeval.models.checkpoint import lacking_weights
from edgeeval.records import Device

_DTYPES = {"F32": "float32", "BF16": "bfloat16", "F16": "float16"}


class TorchSession(CohortSession):
    """Calls the model's `forward` alone, so that no generation setting can leak in."""

    LIBRARY = "transformers.modeling_utils"

    @property
    def engine(self) -> str:
        names = ("transformers", "torch")
        return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in names)

    @contextmanager
    def _load(self) -> Iterator[Network]:
        import torch

        before = torch.get_num_threads()
        torch.set_num_threads(self._threads)
        network, stage = None, self._arm.stage or (lambda: nullcontext(Path(self._artifact.path)))
        try:
            with stage() as folder, _memory_explained(self._device):
                [kind] = self._artifact.tensor_types
                model = read_model(folder, _DTYPES[kind], trusted=self._arm.trusted)
                network = _Network(model.to(self._device.handle), self._device)
                # `finally` frees it through the network alone.
                del model
            yield network
        finally:
            torch.set_num_threads(before)
            if network:
                network.model = None
            release_memory(self._device)


def release_memory(device: Device) -> None:
    """torch keeps freed device memory to itself, where the next engine needs it."""
    import torch

    gc.collect()
    module = getattr(torch, device.handle.partition(":")[0])
    getattr(module, "empty_cache", lambda: None)()


def read_model(folder: Path, dtype: str, *, trusted: bool) -> Any:
    """Load a staged model on the CPU, in a torch type or, with `auto`, as it is stored."""
    import torch
    from transformers import AutoModelForCausalLM, GenerationConfig
    from transformers.utils import logging

    logging.disable_progress_bar()
    try:
        model, report = AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=getattr(torch, dtype, dtype),
            trust_remote_code=trusted,
            local_files_only=True,
            output_loading_info=True,
            # The model's own is never used, and Transformers refuses some that people save.
            generation_config=GenerationConfig(),
        )
    # A model's own code, and safetensors, raise what they like.
    except Exception as error:
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:300]
        raise InputError(f"Transformers cannot load {folder.name} ({reason}).") from error
    if missing := lacking_weights(report):
        raise InputError(
            f"{folder.name}: its files lack {len(missing)} of the weights (first: "
            f"{missing[0]}), which Transformers would fill at random."
        )
    return model.eval()


@contextmanager
def _memory_explained(device: Device) -> Iterator[None]:
    import torch

    try:
        yield
    except torch.OutOfMemoryError as error:
        advice = "Lower --batch, or use torch-bf16."
        raise ResourceError(f"{device.name} ran out of memory. {advice}") from error


class _Network:
    """A Transformers model. If it `stacks`, its cache is a list of each layer's keys and values."""

    def __init__(self, model: Any, device: Device) -> None:
        from transformers import DynamicCache

        self.model, self._device = model, device
        accepted = inspect.signature(model.forward).parameters
        names = (name for name in ("cache", "cache_params") if name in accepted)
        self._cache_name = next(names, "past_key_values")
        self._trims_logits = "logits_to_keep" in accepted
        self._takes_positions = "position_ids" in accepted
        # Torch's products vary in their last bits with the number of rows, whatever the padding.
        # In fp32 nothing amplifies that, so waiting to align rows would only cost time.
        self.aligned = model.dtype.itemsize < 4
        self.stacks = False
        ones = np.ones((1, 1), np.int64)
        own = self.forward(ones, 0 * ones, ones, None)[1]
        plain = {"DynamicLayer", "DynamicSlidingWindowLayer"}
        self.stacks = (
            type(own) is DynamicCache
            and self._takes_positions
            and all(
                type(layer).__name__ in plain and layer.keys is not None for layer in own.layers
            )
        )

    def forward(
        self, tokens: Ints, positions: Ints, mask: Ints, past: Cache, keep: int = 1
    ) -> tuple[Logits, Cache]:
        import torch
        from transformers import DynamicCache

        arrays = {"input_ids": tokens}
        if self._takes_positions:
            arrays["position_ids"] = positions
        if self.stacks:
            arrays["attention_mask"] = mask
        inputs = {name: torch.from_numpy(a).to(self.model.device) for name, a in arrays.items()}
        with torch.inference_mode(), _memory_explained(self._device):
            cache = past
            if self.stacks:
                # With no config it keeps whole layers, and sliding windows are left to the mask.
                cache = DynamicCache()
                for number, (keys, values) in enumerate(past or ()):
                    cache.update(keys[:, :, :0], values[:, :, :0], number)
                    cache.layers[number].keys, cache.layers[number].values = keys, values
            inputs[self._cache_name] = cache
            options = {"logits_to_keep": keep} if self._trims_logits else {}
            output = self.model(**inputs, **options, use_cache=True)
            cache = getattr(output, self._cache_name)
            logits = output.logits[:, -keep:].float().cpu().numpy()
        return logits, [(each.keys, each.values) for each in cache.layers] if self.stacks else cache

    def stack(self, rows: Sequence[tuple[Cache, int]], length: int) -> Cache:
        import torch

        def padded(tensor: Any) -> Any:
            return torch.nn.functional.pad(tensor, (0, 0, length - tensor.shape[1], 0))

        return [
            tuple(
                torch.stack([padded(cache[layer][part][row]) for cache, row in rows])
                for part in (0, 1)
            )
            for layer in range(len(rows[0][0]))
        ]
