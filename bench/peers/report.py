"""The results as Markdown, and as a record for JSON."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import asdict

from bench.peers.results import Row, Runs, rows
from bench.workload import Workload
from edgeeval import host
from edgeeval.engines.gguf import llama

_COLUMNS = ("Level", "Contender", "Tokens", "Tokens a second", "edgeeval's ratio", "Target")


def heading(repeats: int) -> str:
    return (
        f"{host.cpu_name()}, {host.threads()} threads, llama-cpp-python {llama.version()}.\n"
        f"Generated tokens a second: median (lowest to highest) of {repeats} interleaved rounds.\n"
        "Prefill is included. Starting, loading the model and allocating its context are not.\n"
        "A peer with several settings is judged on its fastest."
    )


def table(workload: Workload, runs: Runs) -> str:
    title = f"{workload.name}, {len(workload.prompts)} prompts, up to {workload.tokens} tokens each"
    lines = [f"| {' | '.join(cells)} |" for cells in (_COLUMNS, *map(_cells, rows(runs)))]
    return "\n".join([f"### {title}", "", lines[0], "|---" * len(_COLUMNS) + "|", *lines[1:]])


def _cells(row: Row) -> tuple[str, ...]:
    tokens = statistics.median_low(run.tokens for run in row.runs)
    verdict = "met" if row.met else "**missed**"
    target = f"{row.target:g}x: {verdict}" if row.target else ""
    if row.outside_decode:
        share = f"{row.outside_decode:.1%} outside `llama_decode`"
        target = f"{share}, under {row.target:.0%}: {verdict}"
    ratio = f"{row.ratio:.2f}x" if row.ratio else ""
    return row.level, row.contender, str(tokens), f"{row.speed:.1f}", ratio, target


def record(measured: Sequence[tuple[Workload, Runs]], repeats: int) -> dict[str, object]:
    """A row with fewer runs than `repeats` is from a benchmark that did not finish."""
    return {
        "hardware": host.hardware(),
        "versions": host.versions(),
        "repeats": repeats,
        "models": [
            {
                "model": workload.name,
                "prompts": len(workload.prompts),
                "max_tokens": workload.tokens,
                "sha256": {level: file.sha256 for level, file in workload.artifacts.items()},
                "rows": [asdict(row) for row in rows(runs)],
            }
            for workload, runs in measured
        ],
    }
