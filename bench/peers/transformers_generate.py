"""Transformers' `generate` in fp32, on left-padded batches of our token ids."""

from __future__ import annotations

import time

from bench.workload import BATCH, Run, Workload
from edgeeval import host


def measure(workload: Workload) -> Run:
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(host.threads())
    model = AutoModelForCausalLM.from_pretrained(workload.folder, dtype=torch.float32)
    requests, stop_ids = workload.requests(), workload.chat.stop_ids
    started, count, pad = time.perf_counter(), 0, min(stop_ids)
    for first in range(0, len(requests), BATCH):
        rows = [request.ids for request in requests[first : first + BATCH]]
        width = max(map(len, rows))
        made = model.generate(
            input_ids=torch.tensor([(pad,) * (width - len(row)) + row for row in rows]),
            attention_mask=torch.tensor([[0] * (width - len(r)) + [1] * len(r) for r in rows]),
            max_new_tokens=workload.tokens,
            do_sample=False,
            repetition_penalty=1.0,
            eos_token_id=sorted(stop_ids),
            pad_token_id=pad,
        )
        count += sum(token not in stop_ids for row in made[:, width:].tolist() for token in row)
    return Run(count, time.perf_counter() - started)
