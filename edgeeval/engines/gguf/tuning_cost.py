"""Estimates the time and memory that tuning takes from a model's config, and chooses a device."""

from __future__ import annotations

import functools
import math
import time
from dataclasses import dataclass

from edgeeval import host
from edgeeval.engines import ENGINES
from edgeeval.engines.base import import_package
from edgeeval.engines.gguf import lessons, tuning
from edgeeval.engines.torch.student import PACK_TOKENS, computing_on, product_type
from edgeeval.errors import ResourceError
from edgeeval.files import size_text
from edgeeval.models.checkpoint import shape_of
from edgeeval.models.source import Source
from edgeeval.notices import Notice
from edgeeval.records import Calibration, Device

_BYTES_PER_TOKEN, _TEMPLATE_TOKENS = 3, 32
_LIBRARY_BYTES = 2**30
# What the backward pass keeps of one token in one layer, in fp32 values for each unit of the
# model's width and of its feed-forward width, and how many copies of the logits it holds.
_KEPT_PER_WIDTH, _KEPT_PER_INNER, _LOGIT_COPIES = 12, 6, 5
# The share of a plain product's speed that a whole model reaches, in llama.cpp and in torch.
_LLAMA_SHARE, _TORCH_SHARE = 0.8, 0.5


@dataclass(frozen=True)
class Cost:
    """`shared_seconds` are for the matrix and the baseline's replies, which all levels share."""

    device: Device
    memory_bytes: int
    shared_seconds: float
    level_seconds: float

    def notice(self, arms: list[str]) -> Notice:
        minutes = math.ceil((self.shared_seconds + len(arms) * self.level_seconds) / 60)
        saved, memory = math.floor(self.shared_seconds / 60), size_text(self.memory_bytes)
        device = self.device.name
        return Notice(
            "tuning-cost", arms=arms, minutes=minutes, saved=saved, device=device, memory=memory
        )

    def require_memory(self) -> None:
        free = self.device.free_bytes or host.free_memory()
        if self.memory_bytes > free:
            raise ResourceError(
                f"Too little memory: tuning needs about {size_text(self.memory_bytes)}, and "
                f"{size_text(free)} is free. Close other programs, or use the level without "
                "-tuned, with --imatrix auto."
            )


def estimate(model: Source, calibration: Calibration) -> Cost:
    """On the first card that has room for it, or else on the CPU."""
    engine, memory = ENGINES["torch"], memory_needed(model, calibration)
    roomy = (card for card in engine.accelerators() if (card.free_bytes or math.inf) >= memory)
    device = next(roomy, engine.cpu())
    chats = len(calibration.tuning)
    reply = sum(lessons.REPLY_TOKENS) / len(lessons.REPLY_TOKENS)
    per_chat = reply + sum(_prompt_tokens(calibration)) / max(chats, 1)
    held = min(chats, tuning.MOST_HELD) * per_chat
    # In passes of one token through the model. llama.cpp answers the matrix's chats and then reads
    # them, and scores the held-out ones twice. Rounding and training each cost two passes a token.
    shared = (chats + 2 * len(calibration.fitting)) * per_chat
    rounded = min(chats * per_chat, tuning.ROUNDING_TOKENS)
    in_torch = 2 * (rounded + min(chats, tuning.TRAINING_CHATS) * per_chat) + 3 * held
    operations = 2 * model.parameters
    llama_s = operations / (_LLAMA_SHARE * _operations_per_second(engine.cpu(), wide=True))
    torch_s = operations / (_TORCH_SHARE * _operations_per_second(device, wide=False))
    return Cost(device, memory, shared * llama_s, in_torch * torch_s + 2 * held * llama_s)


def memory_needed(model: Source, calibration: Calibration) -> int:
    config = model.config()
    shape = shape_of(config)
    inner = (config.get("text_config") or config).get("intermediate_size")
    inner = inner if isinstance(inner, int) else 4 * shape.width
    start = _tokens(calibration.system_prompt or "") + _TEMPLATE_TOKENS
    longest = max(_prompt_tokens(calibration), default=0)
    tokens = max(PACK_TOKENS, longest + max(lessons.REPLY_TOKENS)) + start
    tokens = min(tokens, lessons.LONGEST_CHAT + PACK_TOKENS)
    kept = shape.layers * (_KEPT_PER_WIDTH * shape.width + _KEPT_PER_INNER * inner)
    training = 4 * (tokens * kept + PACK_TOKENS * _LOGIT_COPIES * shape.vocabulary)
    # The widest input's moments with their factors, and one layer's output for each token.
    rounding = 4 * (4 * inner**2 + 2 * tuning.ROUNDING_TOKENS * shape.width)
    weights = max(2 * model.parameters, sum(model.weights.values()))
    return _LIBRARY_BYTES + weights + max(training, rounding)


def _prompt_tokens(calibration: Calibration) -> list[int]:
    return [_tokens(*(text for _, text in chat)) for chat in calibration.tuning]


def _tokens(*texts: str) -> int:
    return sum(len(text.encode(errors="replace")) for text in texts) // _BYTES_PER_TOKEN


@functools.cache
def _operations_per_second(device: Device, *, wide: bool) -> float:
    """The best of a few products of a pack's size, in fp32 if `wide`, or else as training has."""
    torch, size, best = import_package("torch"), 2048, math.inf
    kind = torch.float32 if wide else product_type(device.handle)
    with computing_on(device):
        inputs, weight = (
            torch.ones(rows, size, dtype=kind, device=device.handle) for rows in (PACK_TOKENS, size)
        )
        for _ in range(4):
            started = time.perf_counter()
            (inputs @ weight.T)[0, 0].item()
            best = min(best, time.perf_counter() - started)
    return 2 * PACK_TOKENS * size**2 / best
