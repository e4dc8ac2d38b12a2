"""llama-cpp-python's `create_chat_completion`, one prompt after another."""

from __future__ import annotations

import time
from contextlib import closing

from bench.workload import Run, Workload
from edgeeval import host
from edgeeval.engines.gguf import llama
from edgeeval.engines.sizing import tokens_needed


def measure(workload: Workload, level: str) -> Run:
    """With all our threads: by default it decodes with half of the logical cores."""
    model = llama.library().Llama(
        workload.artifacts[level].path,
        n_ctx=max(512, *map(tokens_needed, workload.requests())),
        n_threads=host.threads(),
        n_threads_batch=host.threads(),
        verbose=False,
    )
    with closing(model):
        started, count = time.perf_counter(), 0
        for prompt in workload.prompts:
            reply = model.create_chat_completion(
                [{"role": "user", "content": prompt}],
                temperature=0,
                repeat_penalty=1.0,
                max_tokens=workload.tokens,
            )
            count += reply["usage"]["completion_tokens"]
        return Run(count, time.perf_counter() - started)
