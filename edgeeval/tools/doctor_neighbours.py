"""Measures whether a reply's logits depend on the other prompts of its batch."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeeval import engines
from edgeeval.engines.gguf.context import Logits
from edgeeval.errors import EdgeEvalError
from edgeeval.models.source import Source
from edgeeval.records import Artifact, Device, Request

# Every model has these ids, so the prompts need no tokenizer.
_TOKENS = range(3, 256)
_PROMPTS, _ALONE, _SHARED = 20, 2, 12
# Past one prefill call, yet short enough to share a context with the other prompts.
_LONG = 600

_Traces = dict[Request, list[Logits]]


@dataclass(frozen=True)
class Trial:
    """The same prompts decoded in two ways, and for how many the logits or the reply changed."""

    name: str
    prompts: int
    logits_changed: int
    replies_changed: int
    largest_difference: float


def measure(artifact: Artifact, device: Device, source: Source | None = None) -> list[Trial]:
    """Compare logits bit for bit across order, lane count and company. Torch needs `source`."""
    stage, trusted = (source.staged, source.trusted) if source else (None, False)

    def trace(requests: Sequence[Request], batch: int = 16) -> _Traces:
        seen: _Traces = {request: [] for request in requests}
        backend = engines.open_backend(
            artifact, device=device, batch=batch, stage=stage, trusted=trusted
        )
        list(
            backend.generate(requests, frozenset(), lambda i, x: seen[requests[i]].append(x.copy()))
        )
        if not all(steps and not np.isnan(steps).any() for steps in seen.values()):
            raise EdgeEvalError("The model gave no logits that can be compared.")
        return seen

    rng = random.Random(0)
    prefix = rng.choices(_TOKENS, k=_SHARED)

    def request(length: int, max_tokens: int) -> Request:
        return Request((*prefix, *rng.choices(_TOKENS, k=length)), max_tokens, _SHARED)

    short = [request(rng.randint(2, 40), 8 - number % 5) for number in range(_PROMPTS)]
    long = request(min(_LONG, artifact.context_length - 2 * _SHARED), 8)
    together = trace(short)
    alone = {one: trace([one])[one] for one in short[:_ALONE]}
    return [
        _compare("order", together, trace(short[::-1])),
        _compare("lane count", together, trace(short, batch=8)),
        _compare("alone", alone, together),
        _compare("beside a long prompt", alone, trace([long, *alone])),
    ]


def _compare(name: str, first: _Traces, second: _Traces) -> Trial:
    differences, replies = [], 0
    for request, steps in first.items():
        largest = 0.0
        for one, other in zip(steps, second[request], strict=True):
            unequal = one != other
            largest = max(largest, float(abs(one[unequal] - other[unequal]).max(initial=0)))
            # From here on the two have read different tokens.
            if one.argmax() != other.argmax():
                replies += 1
                break
        differences.append(largest)
    return Trial(name, len(first), sum(map(bool, differences)), replies, max(differences))


def write_tiny_model(path: Path) -> None:
    """An f16 Llama with random weights and no vocabulary, in rows wide enough for K-quants."""
    import gguf

    layers, width, hidden, heads, kv_heads, tokens = 2, 256, 768, 4, 2, 512
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(tokens)
    writer.add_context_length(1024)
    writer.add_block_count(layers)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    block = {
        **dict.fromkeys(("attn_norm", "ffn_norm"), (width,)),
        **dict.fromkeys(("attn_q", "attn_output"), (width, width)),
        **dict.fromkeys(("attn_k", "attn_v"), (width // heads * kv_heads, width)),
        **dict.fromkeys(("ffn_gate", "ffn_up"), (hidden, width)),
        "ffn_down": (width, hidden),
    }
    shapes = {"token_embd": (tokens, width), "output_norm": (width,), "output": (tokens, width)}
    shapes |= {f"blk.{n}.{name}": shape for n in range(layers) for name, shape in block.items()}
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        if name.endswith("norm"):
            writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
        else:
            writer.add_tensor(f"{name}.weight", rng.normal(0, 0.1, shape).astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
