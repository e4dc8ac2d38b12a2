"""Time `run` to its verdict, against llama-server answering the whole suite with both files.

Run `python -m bench.verdict_time --out FOLDER`, with a new folder. It exits with 1 if the target is
missed. The suite is the English half of `standard`, and both sides find their files built.

edgeeval's time is that of the whole run, with loading, judging, drift and latency. llama-server's
is for answering alone. It is timed on a sample, and scaled to the suite by the number of prompts.
The run's estimate is printed first, so that the two can be compared.
"""

from __future__ import annotations

import argparse
import dataclasses
import subprocess
import sys
from pathlib import Path

import edgeeval
from bench.peers import llama_server, native
from bench.stages import COMMAND, Stages, run_arguments
from bench.workload import english_standard, prepare
from edgeeval.report.writing import write_report
from edgeeval.suites.sampling import sample
from edgeeval.suites.wording import prompt_text

LEAST_SOONER = 3.0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the run")
    parser.add_argument("--model", default="smollm2-1.7b")
    parser.add_argument("--quant", default="q4_k_m")
    parser.add_argument("--tokens", type=int, default=64, help="most tokens in a reply")
    parser.add_argument("--peer-prompts", type=int, default=128, help="llama-server's sample")
    parser.add_argument(
        "--peer-setting", choices=llama_server.SETTINGS, default="32 slots, no repacking"
    )
    args = parser.parse_args()

    args.out.mkdir(parents=True)
    suite, items = english_standard(args.out)
    workload = prepare(args.model, ["f16", args.quant], 1, args.tokens)
    native.program(llama_server.PROGRAM)
    options = {"quant": args.quant, "suite": suite, "judge": "builtin", "until": "settled"}
    options |= {"max_tokens": args.tokens, "out": args.out / "run"}
    subprocess.run([*COMMAND, *run_arguments(args.model, options), "--dry-run"], check=True)

    stages = Stages()
    print(write_report([stages.run(edgeeval.run, args.model, **options)], form="text").text)
    print(f"edgeeval: {stages.text()}", flush=True)

    texts = [prompt_text(item) for item in sample(items, args.peer_prompts)]
    workload, whole = dataclasses.replace(workload, prompts=texts), 0.0
    for level in workload.artifacts:
        run = llama_server.measure(workload, level, llama_server.SETTINGS[args.peer_setting])
        whole += run.seconds * len(items) / len(texts)
        print(f"llama-server, {level}: {run.tokens} tokens in {run.seconds:.0f} s", flush=True)
    sooner = whole / stages.seconds.total()
    print(f"llama-server would take {whole:.0f} s for all {len(items)} prompts.")
    print(f"edgeeval decides {sooner:.2f}x sooner (target: {LEAST_SOONER}x).")
    return 0 if sooner >= LEAST_SOONER else 1


if __name__ == "__main__":
    sys.exit(main())
