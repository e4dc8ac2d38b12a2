"""edgeeval's engine beside `Llama.create_chat_completion`, on the same files, prompts and threads.

Run `python -m bench.throughput` on an idle machine. It exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from llama_cpp import Llama

from edgeeval import host
from edgeeval.backends import LlamaCppBackend
from edgeeval.convert.levels import level
from edgeeval.models import source
from edgeeval.models.chat import Chat
from edgeeval.models.folder_vocabulary import FolderVocabulary
from edgeeval.pipeline.artifacts import Builder
from edgeeval.pipeline.silent import Silent
from edgeeval.records import Artifact
from edgeeval.suites.loading import load_suites
from edgeeval.suites.sampling import sample

TARGETS = {"q4_k_m": 2.0, "f16": 4.0}


def ours(artifact: Artifact, chat: Chat, prompts: Sequence[str], tokens: int) -> float:
    """Tokens a second, with tokenizing, loading and prefill included."""
    started = time.perf_counter()
    requests = [chat.request([("user", prompt)], tokens) for prompt in prompts]
    done = LlamaCppBackend(artifact).generate(requests, chat.stop_ids)
    return sum(len(completion.ids) for _, completion in done) / (time.perf_counter() - started)


def peer(artifact: Artifact, prompts: Sequence[str], tokens: int, threads: int | None) -> float:
    """Tokens a second, with tokenizing and prefill included and loading left out."""
    options = {"n_threads": threads, "n_threads_batch": threads, "verbose": False}
    with closing(Llama(artifact.path, **options)) as model:
        started, count = time.perf_counter(), 0
        for prompt in prompts:
            messages = [{"role": "user", "content": prompt}]
            reply = model.create_chat_completion(messages, temperature=0, max_tokens=tokens)
            count += reply["usage"]["completion_tokens"]
        return count / (time.perf_counter() - started)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--prompts", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    model = source.resolve(options.model)
    builder = Builder(model, [], offline=False)
    artifacts = {name: builder.build(level(name), Silent()) for name in TARGETS}
    chat = Chat(FolderVocabulary(model))
    english = [item for item in load_suites(["starter"]).items if item.language == "en"]
    prompts = [item.prompt for item in sample(english, options.prompts)]
    threads = host.threads()
    print(f"{model.name}, {len(prompts)} prompts, {options.tokens} tokens, {host.cpu_name()}")

    met = True
    for name, artifact in artifacts.items():
        job = (prompts, options.tokens)
        paths: dict[str, Callable[[], float]] = {
            f"edgeeval, {threads} threads": partial(ours, artifact, chat, *job),
            "create_chat_completion, its default threads": partial(peer, artifact, *job, None),
            f"create_chat_completion, {threads} threads": partial(peer, artifact, *job, threads),
        }
        # Interleaved, so that a machine that drifts slows every path alike.
        rounds = [[measure() for measure in paths.values()] for _ in range(options.repeats)]
        speeds = dict(zip(paths, zip(*rounds, strict=True), strict=True))
        own = statistics.median(next(iter(speeds.values())))
        for number, (path, values) in enumerate(speeds.items()):
            median = statistics.median(values)
            line = (
                f"{name:7}{path:45}{median:5.0f} tokens/s ({min(values):.0f} to {max(values):.0f})"
            )
            if number:
                reached = own / median >= TARGETS[name]
                met = met and reached
                line += f"  {own / median:.2f}x, target {TARGETS[name]:g}x"
                line += " met" if reached else " missed"
            print(line, flush=True)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
