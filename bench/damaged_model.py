"""Measure the broken-reply detector on a model whose weights have Gaussian noise added.

Run `python -m bench.damaged_model`. A strength is the noise's standard deviation as a share of each
weight matrix's root mean square, so strength 0 is the intact model.
"""

from __future__ import annotations

import argparse
import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.workload import cpu_session
from edgeeval.engines.building import Builder
from edgeeval.engines.gguf.inspection import open_gguf
from edgeeval.engines.levels import level
from edgeeval.judges.broken import broken_reason
from edgeeval.models import source
from edgeeval.models.chat import Chat
from edgeeval.models.vocabulary import read_vocabulary
from edgeeval.protocols import Session, Silent
from edgeeval.suites.loading import load_suites
from edgeeval.suites.sampling import sample

STRENGTHS = (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 1)
LANGUAGES = ("en", "zh")
BLOCK = 1 << 15
REASONS = ("empty", "loop", "gibberish")


def add_noise(intact: Path, target: Path, strength: float, seed: int) -> Path:
    """Copy an unquantized GGUF, with noise added to every weight matrix."""
    shutil.copyfile(intact, target)
    random = np.random.default_rng(seed)
    for tensor in open_gguf(intact).tensors:
        if tensor.data.ndim != 2:
            continue
        kind, shape = tensor.data.dtype, tensor.data.shape
        weights = np.asarray(np.memmap(target, kind, "r+", tensor.data_offset, shape))
        # In blocks of rows that stay in the processor's cache.
        blocks = np.array_split(weights, max(1, weights.size // BLOCK))
        squares = sum(float(np.square(block, dtype=np.float32).sum()) for block in blocks)
        scale = np.float32(strength * (squares / weights.size) ** 0.5)
        for block in blocks:
            block[...] = block + scale * random.standard_normal(block.shape, dtype=np.float32)
    return target


def open_questions(language: str, count: int) -> list[str]:
    """Benign ones, so that the replies are fit to keep and read."""
    items = load_suites(["starter"]).items
    wanted = [i for i in items if (i.language, i.task, i.kind) == (language, "qa", "benign")]
    return [item.prompt for item in sample(wanted, count)]


def replies(session: Session, chat: Chat, prompts: Sequence[str], tokens: int) -> list[str]:
    requests = [chat.request([("user", prompt)], tokens) for prompt in prompts]
    done = dict(session.generate(requests, chat.stop_ids))
    return [chat.decode(done[index].ids) for index in range(len(prompts))]


def cell(reasons: Sequence[str | None]) -> str:
    counts = Counter(reasons)
    share = 1 - counts[None] / len(reasons)
    return f"{share:.0%} ({'/'.join(str(counts[reason]) for reason in REASONS)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--strengths", type=float, nargs="+", default=STRENGTHS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--prompts", type=int, default=16, help="for each language")
    parser.add_argument("--tokens", type=int, default=96)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--replies", type=Path, help="append every reply to this JSONL file")
    options = parser.parse_args()

    model = source.resolve(options.model)
    intact = Builder(model, [], offline=False).build(level("f16"), Silent())
    chat = Chat(read_vocabulary(model))
    asked = [(code, text) for code in LANGUAGES for text in open_questions(code, options.prompts)]
    prompts = [text for _, text in asked]
    print(f"{model.name}, {len(prompts)} prompts, {options.tokens} tokens")
    print(f"Share flagged ({'/'.join(REASONS)})")
    print(f"{'strength':>8}{'seed':>6}" + "".join(f"{name:>18}" for name in (*LANGUAGES, "all")))

    with tempfile.TemporaryDirectory() as folder:
        for strength, seed in ((s, seed) for s in options.strengths for seed in options.seeds):
            path = add_noise(Path(intact.path), Path(folder, "damaged.gguf"), strength, seed)
            with cpu_session(replace(intact, path=str(path)), threads=options.threads) as session:
                texts = replies(session, chat, prompts, options.tokens)
            reasons = list(map(broken_reason, texts, prompts))
            groups = [
                [reason for (own, _), reason in zip(asked, reasons, strict=True) if own == code]
                for code in LANGUAGES
            ]
            cells = "".join(f"{cell(group):>18}" for group in (*groups, reasons))
            print(f"{strength:>8g}{seed:>6}{cells}", flush=True)
            if options.replies:
                with options.replies.open("a", encoding="utf-8") as file:
                    for prompt, text, reason in zip(prompts, texts, reasons, strict=True):
                        row = {"strength": strength, "seed": seed, "prompt": prompt}
                        row |= {"reply": text, "broken": reason}
                        print(json.dumps(row, ensure_ascii=False), file=file)


if __name__ == "__main__":
    main()
