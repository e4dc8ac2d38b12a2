"""Greedy decoding of a model's own weights with Transformers: the reference."""

from __future__ import annotations

import functools
import gc
import importlib.metadata
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgeeval import host
from edgeeval.engines.sizing import DEFAULT_LANES
from edgeeval.engines.stacked import StackedBackend
from edgeeval.errors import InputError, ResourceError
from edgeeval.records import Artifact, Device

if TYPE_CHECKING:
    from edgeeval.engines.cohorts import Cache, Ints, Network
    from edgeeval.engines.gguf.context import Logits

Stage = Callable[[], AbstractContextManager[Path]]
"""Gives a folder with the files of a model that may be loaded, and no others."""

_DTYPES = {"F32": "float32", "BF16": "bfloat16", "F16": "float16"}


class TorchBackend(StackedBackend):
    """A `Backend` that calls the model's `forward` alone, so no generation setting can leak in."""

    def __init__(
        self,
        artifact: Artifact,
        *,
        device: Device | None = None,
        batch: int | None = None,
        threads: int | None = None,
        stage: Stage | None = None,
        trusted: bool = False,
    ) -> None:
        super().__init__(artifact, device=device, batch=batch, threads=threads)
        self._stage = stage or (lambda: nullcontext(Path(artifact.path)))
        self._trusted = trusted

    @property
    def engine(self) -> str:
        names = ("transformers", "torch")
        return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in names)

    @contextmanager
    def _loaded(self) -> Iterator[Network]:
        import torch

        before = torch.get_num_threads()
        torch.set_num_threads(self._threads)
        network = None
        try:
            with self._stage() as folder:
                model = self._load(folder).to(self.device.handle)
            # The packed weights are a second copy, so they need the room.
            if self._batch != 1 and host.free_memory() > 2 * self._artifact.bytes:
                _pack_weights(model)
            network = _Network(model)
            del model
            yield network
        except torch.OutOfMemoryError as error:
            raise ResourceError(
                f"{self.device.name} ran out of memory. Lower --batch, or use torch-bf16."
            ) from error
        finally:
            torch.set_num_threads(before)
            if network:
                network.model = None
            gc.collect()
            # torch keeps freed device memory to itself, where the next arm's engine needs it.
            module = getattr(torch, self.device.handle.partition(":")[0])
            getattr(module, "empty_cache", lambda: None)()

    def _load(self, folder: Path) -> Any:
        import torch
        from transformers import AutoModelForCausalLM
        from transformers.utils import logging

        logging.disable_progress_bar()
        [kind] = self._artifact.tensor_types
        try:
            model, report = AutoModelForCausalLM.from_pretrained(
                folder,
                dtype=getattr(torch, _DTYPES[kind]),
                trust_remote_code=self._trusted,
                local_files_only=True,
                output_loading_info=True,
            )
        # A model's own code, and safetensors, raise what they like.
        except Exception as error:
            reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:300]
            raise InputError(f"Transformers cannot load {folder.name} ({reason}).") from error
        if missing := sorted(report["missing_keys"]):
            raise InputError(
                f"{folder.name}: its files lack {len(missing)} of the weights (first: "
                f"{missing[0]}), which Transformers would fill at random."
            )
        return model.eval()


def _pack_weights(model: Any) -> None:
    """Lay fp32 weights out once for oneDNN, where the usual product does so again at every step."""
    import torch

    ops = torch.ops.mkldnn
    usable = torch.backends.mkldnn.is_available() and hasattr(ops, "_reorder_linear_weight")
    if not usable or (model.dtype, model.device.type) != (torch.float32, "cpu"):
        return
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            packed = ops._reorder_linear_weight(layer.weight.detach(), DEFAULT_LANES)
            layer.forward = functools.partial(_product, packed, layer.bias)


def _product(packed: Any, bias: Any, rows: Any) -> Any:
    import torch

    return torch.ops.mkldnn._linear_pointwise(rows, packed, bias, "none", [], "")


def require_loadable(config: dict[str, Any], name: str, *, trusted: bool) -> None:
    """Refuse a model that Transformers has no code for, before its weights download."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    own_code = "AutoModelForCausalLM" in config.get("auto_map", {})
    if config.get("model_type") in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or (own_code and trusted):
        return
    advice = "Read its code and pass --trust-remote-code" if own_code else "Upgrade transformers"
    raise InputError(
        f"Transformers has no code of its own for {name}, so it cannot be the reference. "
        f"{advice}, or leave the torch arm out: GGUF f16 is the baseline either way."
    )


class _Network:
    """A cache that stacks is a list of each layer's keys and values; any other is the model's."""

    def __init__(self, model: Any) -> None:
        import numpy as np
        from transformers import DynamicCache

        self.model = model
        accepted = inspect.signature(model.forward).parameters
        names = (name for name in ("cache", "cache_params") if name in accepted)
        self._cache_name = next(names, "past_key_values")
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}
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
        self, tokens: Ints, positions: Ints, mask: Ints, past: Cache
    ) -> tuple[Logits, Cache]:
        import torch
        from transformers import DynamicCache

        arrays = {"input_ids": tokens}
        if self._takes_positions:
            arrays["position_ids"] = positions
        if self.stacks:
            arrays["attention_mask"] = mask
        inputs = {name: torch.from_numpy(a).to(self.model.device) for name, a in arrays.items()}
        with torch.inference_mode():
            cache = past
            if self.stacks:
                # With no config it keeps whole layers, and sliding windows are left to the mask.
                cache = DynamicCache()
                for number, (keys, values) in enumerate(past or ()):
                    cache.update(keys[:, :, :0], values[:, :, :0], number)
                    cache.layers[number].keys, cache.layers[number].values = keys, values
            inputs[self._cache_name] = cache
            output = self.model(**inputs, **self._options, use_cache=True)
            cache = getattr(output, self._cache_name)
            logits = output.logits[:, -1].float().cpu().numpy()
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
