"""Drift's time beside that of answering, its order of the levels, and its agreement with torch.

Run `python -m bench.drift` on an idle machine. It exits with 1 on a miss.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import gguf
import numpy as np

from bench.workload import Workload, cpu_session, prepare
from edgeeval import host
from edgeeval.protocols import Silent
from edgeeval.results import Drift
from edgeeval.runner import drift
from edgeeval.stats.intervals import clusters_of
from edgeeval.suites.loading import load_suites
from edgeeval.suites.sampling import sample

LEVELS = ("f16", "q8_0", "q4_k_m", "q2_k")
BASELINE, CANDIDATE = "f16", "q4_k_m"
MOST_TIME = 0.2
# llama.cpp also rounds a quantized file's activations to 8 bits, and torch does not. That is most
# of q8_0's drift, so its excess over torch measures the rounding, and is taken off the others.
HELD_TO_TORCH = ("q4_k_m", "q2_k")
MOST_GAP = 0.15


def answer(workload: Workload, prompts: int) -> tuple[list[drift.Chat], float]:
    """The baseline's chats on `standard`, and the seconds that both arms take to answer."""
    items = sample(load_suites(["standard"]).items, prompts)
    requests = [workload.chat.request([("user", item.prompt)], workload.tokens) for item in items]
    replies, total = {}, 0.0
    for level in (BASELINE, CANDIDATE):
        started = time.perf_counter()
        with cpu_session(workload.artifacts[level]) as session:
            replies[level] = dict(session.generate(requests, workload.chat.stop_ids))
        total += (seconds := time.perf_counter() - started)
        tokens = sum(len(each.ids) for each in replies[level].values())
        print(f"{level:8}answers {len(items)} prompts with {tokens} tokens in {seconds:.1f} s")
    clusters = clusters_of(items)
    chats = [
        drift.Chat(request, replies[BASELINE][number].ids, clusters[item.group])
        for number, (item, request) in enumerate(zip(items, requests, strict=True))
    ]
    return chats, total


def drifts(workload: Workload, chats: Sequence[drift.Chat]) -> tuple[dict[str, Drift], float]:
    """Each level's drift, and the seconds that the baseline and the one candidate take."""
    started = time.perf_counter()
    with cpu_session(workload.artifacts[BASELINE]) as session:
        baseline = drift.score_baseline(session, chats, Silent(), BASELINE)
    found, total = {}, time.perf_counter() - started
    for level in LEVELS:
        started = time.perf_counter()
        with cpu_session(workload.artifacts[level]) as session:
            each = drift.measure(session, baseline, Silent(), level)
        seconds = time.perf_counter() - started
        if each is None:
            sys.exit(f"{level} has no drift.")
        found[level] = each
        total += seconds if level == CANDIDATE else 0.0
        print(
            f"{level:8}drift {each.kl:.5f} [{each.low:.5f}, {each.high:.5f}], the same top token "
            f"at {each.same_top_token:.1%} of {each.tokens}, in {seconds:.1f} s"
        )
    return found, total


def dequantize_into(model: Any, path: str) -> None:
    """Give a Transformers model the weights of a GGUF file, as 32-bit floats."""
    import torch

    reader, config = gguf.GGUFReader(path), model.config
    family = reader.fields["general.architecture"].contents()
    [architecture] = (key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == family)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    tensors = {tensor.name: tensor for tensor in reader.tensors}
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, parameter in model.named_parameters():
        tensor = tensors[names.get_name(name, try_suffixes=(".weight", ".bias"))]
        values = np.array(gguf.dequantize(tensor.data, tensor.tensor_type), np.float32)
        # The converter interleaves the two halves of each of a Llama's rotated heads.
        if family == "llama" and (count := heads.get(name.split(".")[-2])):
            values = values.reshape(count, -1, 2, values.shape[-1]).swapaxes(1, 2)
        parameter.data = torch.from_numpy(values.reshape(parameter.shape))


def direct(workload: Workload, chats: Sequence[drift.Chat]) -> dict[str, tuple[float, float]]:
    """In torch, each file's KL from the model's own weights: whole, and over drift's kept ids."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(workload.folder, dtype=torch.float32)

    def log_probs(chat: drift.Chat) -> Any:
        forced = chat.reply[: drift.TOKENS - 1]
        with torch.no_grad():
            output = model(
                torch.tensor([chat.request.ids + forced]), logits_to_keep=len(forced) + 1
            )
        return output.logits[0].log_softmax(dim=1)

    def lumped(logs: Any, ids: Any) -> Any:
        rest = logs.scatter(1, ids, -torch.inf).logsumexp(dim=1, keepdim=True)
        return torch.cat([logs.gather(1, ids), rest], dim=1)

    def kl(log_p: Any, log_q: Any) -> float:
        return float((log_p.exp() * (log_p - log_q)).sum())

    own, found = [log_probs(chat) for chat in chats], {}
    tokens = sum(map(len, own))
    for level in LEVELS:
        dequantize_into(model, workload.artifacts[level].path)
        whole = kept = 0.0
        for chat, ours in zip(chats, own, strict=True):
            log_p, log_q = (each.double().log_softmax(dim=1) for each in (ours, log_probs(chat)))
            ids = log_p.topk(drift.KEPT_IDS).indices
            whole += kl(log_p, log_q)
            kept += kl(lumped(log_p, ids), lumped(log_q, ids))
        found[level] = whole / tokens, kept / tokens
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--prompts", type=int, default=200, help="sampled from `standard`")
    parser.add_argument("--tokens", type=int, default=256, help="most tokens in a reply")
    options = parser.parse_args()

    workload = prepare(options.model, LEVELS, 1, options.tokens)
    print(f"{workload.name}, replies of up to {workload.tokens} tokens, {host.cpu_name()}")
    chats, answering = answer(workload, options.prompts)
    found, scoring = drifts(workload, chats)
    in_torch = direct(workload, chats)
    for level, (whole, kept) in in_torch.items():
        line = f"{level:8}in torch {whole:.5f}"
        if level != BASELINE:
            line += f", of which the kept ids hold {kept / whole:.1%}"
            line += f"; drift is {found[level].kl / whole:.2f}x"
        print(line)

    share = scoring / answering
    rounding = found["q8_0"].kl - in_torch["q8_0"][0]
    gap = max(abs((found[each].kl - rounding) / in_torch[each][0] - 1) for each in HELD_TO_TORCH)
    ordered = all(less.high < more.low for less, more in pairwise(found.values()))
    checks = {
        f"{BASELINE} and {CANDIDATE} score in {scoring:.1f} s, {share:.1%} of the "
        f"{answering:.1f} s that they take to answer (at most {MOST_TIME:.0%})": share <= MOST_TIME,
        f"{BASELINE} against itself is exactly 0": found[BASELINE].high == 0,
        f"{' < '.join(LEVELS)}, and no intervals overlap": ordered,
        f"{' and '.join(HELD_TO_TORCH)} are within {gap:.1%} of torch, less {rounding:.5f} for "
        f"rounded activations (at most {MOST_GAP:.0%})": gap <= MOST_GAP,
    }
    for text, met in checks.items():
        print(f"{'ok' if met else 'MISS':8}{text}")
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
