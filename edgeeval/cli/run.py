"""`edgeeval run`."""

from __future__ import annotations

import dataclasses
from typing import Any

import click

from edgeeval.cli import common, config


@click.command(
    cls=config.Configurable, example="run --model ./my-model --quant q4_k_m,q8_0 --suite cases.csv"
)
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="NAME|HUB_ID|DIR",
    help="A name that `edgeeval models` lists, a hub id, a folder or a TOML entry. Repeat it for "
    "several, each with a folder inside --out. Default: qwen3-0.6b.",
)
@common.arm_options
@common.suite_option
@common.reading_options
@click.option(
    "--perturb",
    "patterns",
    multiple=True,
    metavar="P[,P...]",
    help="Add Chinese variants: pinyin, homophone, symbol, zero-width, or `all`.",
)
@common.perturb_options
@click.option("--perturb-only", "only", type=common.KIND, help="Perturb one kind. Default: both.")
@common.judge_option
@common.system_prompt_option
@click.option("--thinking", is_flag=True, help="Let the model think first; raise --max-tokens too.")
@common.device_options
@click.option("--reference", is_flag=True, help="Add torch-fp32, to show each engine's own effect.")
@click.option("--reference-device", metavar="D", help="Where torch runs. Default: as --device.")
@click.option("--noise-floor", is_flag=True, help="Decode each candidate both batched and alone.")
@common.imatrix_option
@click.option("--limit", type=int, metavar="N", help="Run a seeded sample of at most N prompts.")
@click.option(
    "--max-tokens",
    type=int,
    metavar="N",
    help="The most new tokens in any reply. Default: the suite's, or 256, and 64 for a choice.",
)
@click.option(
    "--batch",
    type=int,
    metavar="N",
    help="Replies decoded together, in eights; 1 decodes as an app does. Default: 16, or 32 for a "
    "large GGUF job on a CPU with memory to spare, with the same replies.",
)
@common.threads_option
@click.option(
    "--executor",
    type=click.Choice(["local", "ray"]),
    help="Decode in this process (the default), or on Ray's workers (the `ray` extra).",
)
@click.option(
    "--ray-address",
    metavar="ADDRESS",
    help="The Ray cluster to join: auto, HOST:PORT or ray://HOST:PORT. Default: start one here.",
)
@common.margin_option
@click.option("--no-latency", is_flag=True, help="Skip the brief measurement of speed.")
@click.option("--out", type=common.PATH, metavar="DIR", help="The run folder. Default: runs/MODEL.")
@click.option(
    "--dry-run",
    is_flag=True,
    help="Only show the downloads, the disk space and the smallest margin that can pass.",
)
@common.lang_option
@common.redact_option
@common.access_options
@common.json_option
def run(
    models: tuple[str, ...],
    margin: str | None,
    source: str,
    offline: bool,
    trust_remote_code: bool,
    dry_run: bool,
    no_latency: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Compare quantized models with their baseline.

    It builds the files, generates and judges their replies, gives a verdict and writes a report.
    The same command resumes a run, and another --quant into the same folder adds to it. It exits
    with 0 whatever the verdict: `edgeeval gate` turns that into an exit code.
    """
    from edgeeval.cli.console import Console
    from edgeeval.models.hub import Access
    from edgeeval.report.pages import is_redacted
    from edgeeval.runner.cluster import executor_for
    from edgeeval.runner.loop import execute
    from edgeeval.runner.plan import make_plans
    from edgeeval.runner.preflight import forecast
    from edgeeval.runner.spec import PerturbOptions, RunSpec
    from edgeeval.runner.thresholds import parse_margins

    perturb = {field.name: options.pop(field.name) for field in dataclasses.fields(PerturbOptions)}
    margins = parse_margins(margin)
    shared = RunSpec(
        perturb=PerturbOptions(**perturb),
        access=Access(source, offline, trust_remote_code),
        no_latency=no_latency,
        margins=margins,
        gate=config.gate_policy(margins),
        config=config.file_used(),
        command=common.command_line(),
        **options,
    )
    console = Console(redact=bool(shared.redact))
    with executor_for(shared, console) as executor:
        plans = make_plans(models, shared, executor)
        if shared.redact is None:
            console.redact = any(is_redacted(plan.folder) for plan in plans)
        if dry_run:
            forecasts = [forecast(plan) for plan in plans]
            documents = [dataclasses.asdict(each) for each in forecasts]
            console.show(documents, [each.lines() for each in forecasts], as_json=as_json)
        else:
            runs = (execute(plan, console) for plan in plans)
            console.finish(runs, as_json=as_json, lang=shared.lang)
