"""Test auto-round's GGUF files on the terms on which `bench.tuned_files` tests tuned ones.

Install auto-round, then run `python -m bench.auto_round_files RUN`, which resumes in that folder.
auto-round is calibrated on the chats that tuning learns from, each with the baseline's reply. It
takes rows of one length, so the chats are joined and cut. It cannot write `iq4_xs`.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

import torch
from auto_round import AutoRound

import edgeeval
from bench import tuned_files
from edgeeval.engines import levels
from edgeeval.engines.building import Builder
from edgeeval.engines.gguf import lessons
from edgeeval.models import source
from edgeeval.runner.calibration import calibration_for
from edgeeval.runner.spec import RunSpec

ROW_TOKENS, ROWS_IN_A_STEP = 256, 2


def calibration_rows(model: source.Source, count: int) -> list[torch.Tensor]:
    wanted, timer = [levels.level("q4_0-tuned")], tuned_files.Timer()
    calibration, _ = calibration_for(RunSpec(), wanted)
    fitting = Builder(model, wanted, calibration=calibration).fitting(timer)
    chats = [each.chat for each in lessons.lessons_for(fitting, lessons.requests_for(fitting))]
    ids = torch.tensor([token for chat in chats for token in (*chat.request.ids, *chat.forced)])
    return [row[None] for row in ids.split(ROW_TOKENS)[:-1]][:count]


def write(
    model: source.Source, level: str, rows: list[torch.Tensor], steps: int, out: Path
) -> None:
    started, form = time.perf_counter(), f"gguf:{level}"
    sizes = {"nsamples": len(rows), "seqlen": ROW_TOKENS, "batch_size": ROWS_IN_A_STEP}
    peer = AutoRound(str(model.folder), scheme=form, dataset=rows, iters=steps, **sizes)
    with tempfile.TemporaryDirectory(dir=out.parent) as folder:
        peer.quantize_and_save(folder, format=form)
        next(Path(folder).rglob("*.gguf")).rename(out)
    print(f"auto-round took {time.perf_counter() - started:.0f} s for {level}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--model", default="smollm2-360m")
    parser.add_argument("--levels", nargs="+", default=["q4_k_m", "q4_0"])
    parser.add_argument("--rows", type=int, default=128, help="of 256 tokens, to calibrate on")
    parser.add_argument("--steps", type=int, default=200, help="for each layer")
    args = parser.parse_args()

    args.run.mkdir(parents=True, exist_ok=True)
    model = source.resolve(args.model)
    files = {level: args.run / f"auto-round-{level}.gguf" for level in args.levels}
    rows = calibration_rows(model, args.rows)
    for level, file in files.items():
        if not file.exists():
            write(model, level, rows, args.steps, file)
    options = tuned_files.run_options(tuned_files.half_of_standard("en"), args.run / "run")
    summary = edgeeval.run(args.model, candidate=[*files.values()], **options).summary
    print("\n".join(tuned_files.table(summary)))


if __name__ == "__main__":
    main()
