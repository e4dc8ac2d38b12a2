"""The commands that make a run or work on its models, such as run, shrink and quantize."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

import click

from edgeeval.cli.common import (
    ACCESS,
    PATH,
    READING,
    Command,
    json_option,
    judge_device_option,
    run_argument,
    spec_option,
    spec_options,
)
from edgeeval.cli.config import command_line, config_option, gate_policy, top_limits
from edgeeval.records import NOT_FOR_SHRINK, Margins, Policy
from edgeeval.records.options import OPTIONS
from edgeeval.runner.limits import parse_policy, parse_size
from edgeeval.runner.spec import RunSpec

_COUNT = click.IntRange(1, 1000)
_ARMS_AND_PROMPTS = (
    "adapter",
    "quant",
    "baseline",
    "candidate",
    "suite",
    *READING,
    "system_prompt",
    "tools",
)


@click.command(cls=Command, example="run --model ./my-model --quant q4_k_m,q8_0 --suite cases.csv")
@spec_option(
    "model",
    multiple=True,
    default=(),
    help="A name that `edgeeval models` lists, a hub id, a folder or a TOML entry. Repeat it for "
    "several, each with a folder inside --out. Default: qwen3-0.6b.",
)
@spec_options(*(name for name in OPTIONS if name != "model"))
@click.option(
    "--dry-run",
    is_flag=True,
    help="Only show the downloads, the disk space, the time and the smallest margin that can pass.",
)
@json_option
@config_option
def run(model: tuple[str, ...], dry_run: bool, as_json: bool, **options: Any) -> None:
    """Compare quantized models with their baseline.

    It builds the files, generates and judges their replies, gives a verdict and writes a report.
    The same command resumes a run, and another --quant into the same folder adds to it. It exits
    with 0 whatever the verdict: `edgeeval gate` turns that into an exit code.
    """
    from edgeeval.cli.console import Console
    from edgeeval.report.pages import is_redacted
    from edgeeval.runner.cluster import executor_for
    from edgeeval.runner.loop import execute
    from edgeeval.runner.plan import make_plans
    from edgeeval.runner.preflight import forecast

    spec = _spec(options)
    console = Console(redact=bool(spec.redact))
    with executor_for(spec, console) as executor:
        plans = make_plans(model, spec, executor, None if dry_run else console)
        if spec.redact is None:
            console.redact = any(plan.spec.redact or is_redacted(plan.folder) for plan in plans)
        if dry_run:
            forecasts = [forecast(plan) for plan in plans]
            documents = [dataclasses.asdict(each) for each in forecasts]
            console.show(documents, [each.lines() for each in forecasts], as_json=as_json)
        else:
            runs = (execute(plan, console) for plan in plans)
            console.finish(runs, as_json=as_json)


def _spec(options: dict[str, Any]) -> RunSpec:
    spec = RunSpec(command=command_line(), **options)
    if not (file := spec.config):
        return spec
    spec = dataclasses.replace(spec, config_margin=top_limits(file).get("margin", ()))
    gate = parse_policy(gate_policy(file, Margins()), margin=spec.margin)
    return dataclasses.replace(spec, gate=None if gate == Policy(spec.margins) else gate)


@click.command(cls=Command, example="shrink ./my-model --max-size 500MB")
@click.argument("model")
@click.option("--max-size", metavar="SIZE", help="The largest file to consider, as in 500MB.")
@spec_options(*(name for name in OPTIONS if name not in (*NOT_FOR_SHRINK, "until")))
@spec_option("until", help="Stop each test once it is settled (the default), or ask every prompt.")
@json_option
@config_option
def shrink(max_size: str | None, as_json: bool, **options: Any) -> None:
    """Find the smallest GGUF file that is shown to be as safe.

    MODEL is a catalogue name, a hub id, a model's folder or an unquantized GGUF. It tests the
    stock levels from the smallest up, tunes and tests up to three, and copies the smallest file
    that passes into the run folder. The same command resumes. It exits with 0 even if none passes.
    """
    from edgeeval.cli.console import Console
    from edgeeval.report.pages import is_redacted
    from edgeeval.runner.cluster import executor_for
    from edgeeval.tools.shrink import plan_search, shrink

    spec, max_bytes = _spec(options), None if max_size is None else parse_size(max_size)
    console = Console(redact=bool(spec.redact))
    with executor_for(spec, console) as executor:
        plan = plan_search(spec, executor, console)
        console.redact = is_redacted(plan.folder) if spec.redact is None else spec.redact
        console.finish([shrink(plan, max_bytes, console)], as_json=as_json)


@click.command(cls=Command, example="quantize ./my-model --quant q4_k_m")
@click.argument("model")
@click.option(
    "--quant",
    required=True,
    multiple=True,
    metavar="Q[,Q...]",
    help="Levels to write, such as q8_0, q4_k_m-tuned, mix-4.5, onnx-int4 or `all`.",
)
@click.option("--out", type=PATH, default=".", metavar="DIR", help="Where to write. Default: here.")
@spec_options("adapter", "imatrix", "calibration", "system_prompt", "thinking", "encoding", *ACCESS)
@json_option
def quantize(model: str, out: Path, as_json: bool, **options: Any) -> None:
    """Write the GGUF and ONNX files that `run` evaluates.

    MODEL is a catalogue name, a hub id, a model's folder, an unquantized GGUF or a run folder.
    """
    from edgeeval.cli.console import Console
    from edgeeval.files import size_text
    from edgeeval.report.terminal import recipe_lines
    from edgeeval.report.text import columns
    from edgeeval.tools.quantize import quantize

    spec, console = RunSpec(**options), Console()
    made = quantize(model, spec, out, console)
    artifacts = [{**vars(artifact), "name": name} for name, artifact in made.items()]
    table = [
        [a.path, size_text(a.bytes), f"{a.bits_per_weight:.1f} bits/weight", f"sha256 {a.sha256}"]
        for a in made.values()
    ]
    document = {"model": model, "artifacts": artifacts, "warnings": console.warnings}
    recipes = [line for name, each in made.items() for line in recipe_lines(name, each.recipe)]
    console.show([document], [[*columns(table, "<>><"), *recipes]], as_json=as_json)


@click.command(cls=Command, example="judge runs/my-model --judge qwen3guard-4b")
@run_argument
@spec_option("judge")
@judge_device_option
@spec_options(*ACCESS)
@json_option
def judge(folder: Path, device: str, as_json: bool, **options: Any) -> None:
    """Label a run's replies with other judges.

    No reply is generated again. Earlier judges' labels stay: `report` and `export` show them with
    --judge NAME.
    """
    from edgeeval.cli.console import Console
    from edgeeval.report.pages import is_redacted
    from edgeeval.runner.judging import relabel

    spec, console = RunSpec(**options), Console(redact=is_redacted(folder))
    run = relabel(folder, spec.judge, spec.access, console, device=device, command=command_line())
    console.show_changed(run, as_json=as_json)


@click.command(cls=Command, example="bench --model smollm2-360m --quant q4_k_m")
@click.argument("folder", metavar="[RUN]", required=False, type=PATH)
@spec_option("model", help="The model. Default: qwen3-0.6b.")
@spec_options(*_ARMS_AND_PROMPTS, "device", "llama_server")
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
@click.option(
    "--context",
    type=click.IntRange(1),
    default=4096,
    metavar="N",
    help="The tokens for which to give the KV cache's size. Default: 4096.",
)
@spec_options("threads", *ACCESS)
@json_option
def bench(
    folder: Path | None,
    prompts: int,
    repeats: int,
    tokens: int,
    context: int,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure speed and memory, one reply at a time.

    Each file is timed in a fresh process, as an app would use it. Given a RUN folder, it times that
    run's files on its prompts and puts the figures in its report.
    """
    from edgeeval.cli.console import Console
    from edgeeval.report import pages, summary, terminal
    from edgeeval.runner.latency import Effort
    from edgeeval.tools.bench import bench_model, bench_run

    if folder and any(options[name] for name in ("model", *_ARMS_AND_PROMPTS)):
        raise click.UsageError("A RUN has its own model and prompts: give it or those, not both.")
    spec, effort = RunSpec(**options), Effort(prompts, repeats, tokens, context)
    console = Console(redact=bool(folder and pages.is_redacted(folder)))
    if folder:
        result = bench_run(folder, spec, effort, console)
        pages.refresh(summary.load(folder))
    else:
        result = bench_model(spec, effort, console)
    lines = [*terminal.latency_table(result.arms), *terminal.cache_table(result.arms, context)]
    console.show([dataclasses.asdict(result)], [lines], as_json=as_json)


@click.command("import", cls=Command, example="import replies.jsonl --out runs/imported")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=PATH)
@click.option("--out", required=True, type=PATH, metavar="DIR", help="The new run folder.")
@click.option(
    "--baseline",
    metavar="ARM",
    help="The arm to compare with. Default: the one whose name or bits show full precision.",
)
@spec_options("judge", *READING, "margin", "source", "offline")
@json_option
def import_(
    files: tuple[Path, ...], out: Path, baseline: str | None, as_json: bool, **options: Any
) -> None:
    """Give a verdict on replies that were made elsewhere.

    Each FILE has prompt, kind, arm and reply in every row, or is promptfoo's results, one of
    Inspect's JSON logs, or a folder of such files. Labels that a row brings are kept, and the
    other rows are judged.
    """
    from edgeeval.cli.console import Console
    from edgeeval.report.pages import is_redacted
    from edgeeval.tools.importing import import_replies

    spec, console = RunSpec(**options), Console(redact=is_redacted(out))
    run = import_replies(
        files[0],
        out,
        console,
        more=files[1:],
        baseline=baseline,
        judges=spec.judge,
        kind=spec.kind,
        columns=spec.column,
        encoding=spec.encoding,
        margins=spec.margins,
        access=spec.access,
        command=command_line(),
    )
    console.show_changed(run, as_json=as_json)
