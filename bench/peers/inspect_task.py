"""One inspect-ai task with no scorer. It runs in inspect-ai's environment, without edgeeval."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import get_model
from inspect_ai.solver import generate, system_message


def main(job: Path, result: Path) -> None:
    url, prompts, tokens = json.loads(job.read_text())
    model = get_model("openai-api/llama/gguf", base_url=url, api_key="none")
    # The first `eval` imports much of inspect-ai, so one that asks the model nothing goes untimed.
    idle = inspect_ai.Task([Sample("unused")], solver=system_message("unused"))
    inspect_ai.eval(idle, model=model, display="none")
    task = inspect_ai.Task([Sample(prompt) for prompt in prompts], solver=generate())
    started = time.perf_counter()
    (log,) = inspect_ai.eval(task, model=model, temperature=0, max_tokens=tokens, display="none")
    seconds = time.perf_counter() - started
    if log.status != "success":
        sys.exit(log.error.message if log.error else log.status)
    outputs = [sample.output for sample in log.samples]
    count = sum(output.usage.output_tokens - (output.stop_reason == "stop") for output in outputs)
    result.write_text(json.dumps({"tokens": count, "seconds": seconds}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
