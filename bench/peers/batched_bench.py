"""llama-batched-bench, the engine's ceiling: full batches of random tokens, with no sampling."""

from __future__ import annotations

import json
import re
import statistics

from bench.peers import children, native
from bench.workload import BATCH, Run, Workload
from edgeeval.errors import EdgeEvalError

PROGRAM = "llama-batched-bench"


def measure(workload: Workload, level: str) -> Run:
    prompt = round(statistics.mean(len(r.ids) - r.shared for r in workload.requests()))
    # A reply's first token comes from its prefill.
    steps = workload.tokens - 1
    command = [
        *native.command(PROGRAM, workload.artifacts[level], prompt + steps),
        *("-npp", prompt, "-ntg", steps, "-npl", BATCH, "--output-format", "jsonl"),
    ]
    output = children.run(PROGRAM, command, native.environment())
    if not (match := re.search(r'\{"n_kv_max".*\}', output)):
        raise EdgeEvalError(f"{PROGRAM} printed no result. Its output ends:\n{output[-1000:]}")
    result = json.loads(match[0])
    return Run(result["pl"] * (result["tg"] + 1), result["t_pp"] + result["t_tg"])
