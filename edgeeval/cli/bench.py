"""`edgeeval bench`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

import click

from edgeeval.cli import common

_COUNT = click.IntRange(1, 1000)
_OF_A_MODEL = (
    "model",
    "quant",
    "baseline",
    "candidate",
    "suite",
    "kind",
    "column",
    "encoding",
    "system_prompt",
)


@click.command(cls=common.Command, example="bench --model smollm2-360m --quant q4_k_m")
@click.argument("folder", metavar="[RUN]", required=False, type=common.PATH)
@click.option("--model", metavar="NAME|HUB_ID|DIR", help="The model. Default: qwen3-0.6b.")
@common.arm_options
@common.suite_option
@common.reading_options
@common.system_prompt_option
@common.device_options
@click.option("--prompts", type=_COUNT, default=8, metavar="N", help="Prompts to time. Default: 8.")
@click.option("--repeats", type=_COUNT, default=3, metavar="N", help="Rounds. Default: 3.")
@click.option(
    "--max-tokens",
    "tokens",
    type=click.IntRange(2),
    default=64,
    metavar="N",
    help="The most new tokens a reply. Default: 64.",
)
@common.threads_option
@common.access_options
@common.json_option
def bench(
    folder: Path | None,
    prompts: int,
    repeats: int,
    tokens: int,
    source: str,
    offline: bool,
    trust_remote_code: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure speed and memory, one reply at a time.

    Each file is timed in a fresh process, as an app would use it. Given a RUN folder, it times that
    run's files on its prompts and puts the figures in its report.
    """
    from edgeeval.cli.console import Console
    from edgeeval.models.hub import Access
    from edgeeval.report import pages, speed, summary
    from edgeeval.runner.latency import Effort
    from edgeeval.runner.spec import RunSpec
    from edgeeval.tools import bench as benching

    if folder and any(options[name] for name in _OF_A_MODEL):
        raise click.UsageError("A RUN has its own model and prompts: give it or those, not both.")
    console, effort = (
        Console(redact=bool(folder and pages.is_redacted(folder))),
        Effort(prompts, repeats, tokens),
    )
    asked = RunSpec(access=Access(source, offline, trust_remote_code), **options)
    if folder:
        result = benching.bench_run(folder, asked, effort, console)
        pages.refresh(summary.load(folder))
    else:
        result = benching.bench_model(asked, effort, console)
    console.show([dataclasses.asdict(result)], [speed.table(result.arms)], as_json=as_json)
