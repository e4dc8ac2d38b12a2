from __future__ import annotations

import argparse
import signal
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from bench import peers
from bench.peers import report
from bench.peers.children import note
from bench.peers.contenders import CONTENDERS, LEVELS, OURS, Contender
from bench.peers.results import Runs, require_like_work, rows
from bench.workload import Workload, add_sizes, interleaved, prepare
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.files import write_json

MODELS = ("smollm2-135m", "smollm2-1.7b")


def parse() -> argparse.Namespace:
    names = list(dict.fromkeys(contender.name for contender in CONTENDERS))
    parser = argparse.ArgumentParser(prog="python -m bench.peers", description=peers.__doc__)
    parser.add_argument(
        "--models", nargs="+", default=MODELS, metavar="MODEL", help=f"(default {' '.join(MODELS)})"
    )
    parser.add_argument("--levels", nargs="+", choices=LEVELS, default=LEVELS)
    add_sizes(parser)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=names,
        default=names,
        metavar="NAME",
        help=f"any of {', '.join(names)}; {OURS} always runs, since the ratios need it",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="rewritten after every run")
    return parser.parse_args()


def chosen(names: Sequence[str], wanted: Sequence[str]) -> list[Contender]:
    """The named contenders, and edgeeval at the levels that they are compared with."""
    named = [c for c in CONTENDERS if c.name in names and c.level in wanted]
    levels = {contender.level for contender in named}
    return [c for c in CONTENDERS if c in named or (c.name == OURS and c.level in levels)]


def save(path: Path | None, measured: Sequence[tuple[Workload, Runs]], repeats: int) -> None:
    if path:
        try:
            write_json(path, report.record(measured, repeats))
        except OSError as error:
            raise InputError(f"{path}: cannot be written ({error.strerror}).") from error


def compare(options: argparse.Namespace) -> bool:
    """Prints each model's table, and says whether every target was met."""
    contenders = chosen(options.only, options.levels)
    levels = dict.fromkeys(contender.level for contender in contenders)
    measured: list[tuple[Workload, Runs]] = []
    # All that can be refused comes first, so that no measurement is lost to it.
    workloads = [prepare(name, levels, options.prompts, options.tokens) for name in options.models]
    for contender in contenders:
        for install in contender.needs:
            install()
    save(options.json, measured, options.repeats)

    print(report.heading(options.repeats), flush=True)
    for workload in workloads:
        runs: Runs = {}
        measured.append((workload, runs))
        paths = {contender: partial(contender.measure, workload) for contender in contenders}
        for contender, so_far in interleaved(paths, options.repeats):
            run = so_far[-1]
            note(
                f"{workload.name}, round {len(so_far)} of {options.repeats}, {contender.level}, "
                f"{contender.label}: {run.tokens} tokens in {run.seconds:.1f} s"
            )
            require_like_work(contender, run, runs)
            runs[contender] = list(so_far)
            save(options.json, measured, options.repeats)
        print(f"\n{report.table(workload, runs)}", flush=True)
    return not any(row.met is False for _, runs in measured for row in rows(runs))


def main() -> int:
    options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return 0 if compare(options) else 1
    except EdgeEvalError as error:
        note(f"Error: {error}")
        return error.exit_code
    except KeyboardInterrupt:
        note("Interrupted.")
        return 130


if __name__ == "__main__":
    sys.exit(main())
