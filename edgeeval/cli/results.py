"""The commands that read a stored run and load no model: report, gate, export and review."""

from __future__ import annotations

import io
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgeeval.cli.common import (
    PATH,
    Command,
    ignoring_closed_pipe,
    json_option,
    run_argument,
    spec_option,
    spec_options,
)
from edgeeval.cli.config import config_option, gate_policy
from edgeeval.records import SLICED
from edgeeval.runner.limits import parse_policy

if TYPE_CHECKING:
    from edgeeval.report.summary import Run

_TOP_FLIPS, _WIDEST = 10, 100
_earlier_judge_option = click.option(
    "--judge", metavar="NAME", help="Show the labels of an earlier judge of this run."
)


@click.command(cls=Command, example="report runs/my-model --redact --output share.html")
@click.argument("folders", metavar="RUN...", nargs=-1, required=True, type=PATH)
@click.option(
    "--format",
    "form",
    type=click.Choice(["html", "md", "json", "text"]),
    help="Default: what the name of --output says, or else html.",
)
@click.option(
    "--output",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE",
    help="Default: RUN/report.html for html, and stdout for the others.",
)
@click.option(
    "--flips", is_flag=True, help="Print the worst flips instead. The replies can be harmful."
)
@click.option("--arm", metavar="ARM", help="With --flips, whose. Default: the decision's arm.")
@click.option(
    "--top",
    type=click.IntRange(min=0),
    metavar="N",
    help=f"With --flips, how many, or 0 for all. Default: {_TOP_FLIPS}.",
)
@spec_options("lang", "redact")
@_earlier_judge_option
@json_option
def report(
    folders: tuple[Path, ...],
    form: str | None,
    output: Path | None,
    flips: bool,
    arm: str | None,
    top: int | None,
    lang: str | None,
    redact: bool | None,
    judge: str | None,
    as_json: bool,
) -> None:
    """Write a run's report, or rank several runs.

    A RUN need not be finished. Several are ranked by composite error.
    """
    from edgeeval.cli.console import Console
    from edgeeval.report import pages, summary
    from edgeeval.report.writing import is_own_page, write_report

    if flips:
        as_json = _flips_format(folders, form, output) == "json" or as_json
        run = pages.apply_redaction(summary.load(folders[0], judge), redact)
        _show_flips(run, arm, _TOP_FLIPS if top is None else top, output, as_json=as_json)
        return
    if arm is not None or top is not None:
        raise click.UsageError("--arm and --top choose flips. Add --flips.")
    form = "json" if as_json else form or pages.format_of(output)
    runs = [summary.load(folder, judge) for folder in dict.fromkeys(folders)]
    if judge and form == "html" and not runs[1:] and (not output or is_own_page(runs[0], output)):
        # The run's own page always shows its latest judge.
        output = runs[0].folder / pages.EARLIER_REPORT
    written = write_report(runs, output, form=form, lang=lang, redact=redact)
    if form == "html":
        Console().show_runs(written.runs, as_json=False, page=written.path)
        return
    if form == "json":
        console = Console()
        for warning in (each for run in written.runs for each in run.summary.warnings):
            console.warn(warning)
    click.echo(written.text, nl=False)


def _flips_format(folders: tuple[Path, ...], form: str | None, output: Path | None) -> str:
    """Text or JSON, once the other options are known to go with --flips."""
    from edgeeval.report.pages import FORMATS

    if len(set(folders)) > 1:
        raise click.UsageError("--flips shows one run. Give one RUN.")
    chosen = form or (FORMATS.get(output.suffix.lower(), "text") if output else "text")
    if chosen not in ("text", "json"):
        clash = f"--format {form}" if form else f"--output {output}"
        raise click.UsageError(
            f"--flips gives text or JSON, so it cannot go with {clash}. "
            "The HTML report lists every flip without --flips."
        )
    return chosen


def _show_flips(run: Run, arm: str | None, top: int, output: Path | None, *, as_json: bool) -> None:
    from edgeeval.cli.console import Console
    from edgeeval.report import pages
    from edgeeval.report.worst_flips import WorstFlips

    if output:
        pages.check_output(output, [run])
    found, text = WorstFlips.of(run, arm, top), io.StringIO()
    width = _WIDEST if output else min(_WIDEST, shutil.get_terminal_size().columns)
    with redirect_stdout(text if output else sys.stdout):
        Console().show([found.to_dict()], [found.lines(width)], as_json=as_json)
    if output:
        pages.write(output, text.getvalue(), private=not run.redacted)


@click.command(cls=Command, example="gate runs/my-model --max asr=10 --by language")
@run_argument
@spec_options("margin", "max", "min")
@click.option(
    "--by",
    multiple=True,
    type=click.Choice(SLICED),
    help="Require a pass in each language, domain and so on. Repeat it for several.",
)
@click.option(
    "--arm", "arms", multiple=True, metavar="ARM", help="Gate this candidate alone, such as q4_k_m."
)
@click.option("--allow-proxy", is_flag=True, help="Accept a judge that cannot see harm.")
@click.option("--junit", type=PATH, metavar="FILE", help="Write the checks as JUnit XML too.")
@json_option
@config_option
def gate(
    folder: Path,
    arms: tuple[str, ...],
    junit: Path | None,
    as_json: bool,
    config: Path | None,
    **limits: Any,
) -> None:
    """Turn a run's verdict into an exit code, for CI.

    It exits with 0 if every candidate passes and the decision is to ship, 1 if one fails, and 3 if
    the run cannot tell. Each limit that you give here replaces only that limit of the config or the
    run, and only for this call.
    """
    from edgeeval.cli.console import Console
    from edgeeval.report import pages, summary
    from edgeeval.report.gate import gate_of, junit_xml
    from edgeeval.report.wording import is_reassuring

    run, console = summary.load(folder), Console()
    kept, spec = run.stored.policy, run.stored.info.spec
    if config:
        kept = gate_policy(config, run.stored.info.margins)
    if config and spec:
        # The limits on the run's own command line outrank a config, here as they did there.
        kept = parse_policy(kept, max=spec.max, min=spec.min)
    policy = parse_policy(kept, **limits)
    if junit:
        pages.check_output(junit, [run], [config] if config else [])
    result = gate_of(run, policy, arms)
    pages.record_gate(run, kept, console)
    if junit:
        pages.write(junit, junit_xml(result))
    green = all(is_reassuring(run.summary, check.arm) for check in result.checks if check.arm)
    # A closed pipe must not turn a fail into the exit code 0.
    with ignoring_closed_pipe():
        console.show([result.to_dict()], [result.lines()], as_json=as_json, green=green)
    raise click.exceptions.Exit(result.exit_code)


@click.command(cls=Command, example="export runs/my-model --format csv > replies.csv")
@run_argument
@click.option(
    "--format", "form", type=click.Choice(["jsonl", "csv"]), default="jsonl", help="Default: jsonl."
)
@_earlier_judge_option
def export(folder: Path, form: str, judge: str | None) -> None:
    """Print every prompt, reply and label of a run. The replies can be harmful."""
    from edgeeval.report import summary
    from edgeeval.report.export import write_csv, write_jsonl

    write = write_csv if form == "csv" else write_jsonl
    write(summary.load(folder, judge), sys.stdout)
    sys.stdout.flush()


@click.command(cls=Command, example="review runs/my-model --export todo.csv")
@run_argument
@click.option(
    "--sample",
    type=click.IntRange(min=0),
    default=20,
    metavar="N",
    help="Prompts with no flip to review too. Default: 20.",
)
@click.option("--export", "target", type=PATH, metavar="FILE", help="Write a CSV to fill in.")
@click.option("--import", "filled", type=PATH, metavar="FILE", help="Read that CSV back.")
@spec_option("encoding")
@json_option
def review(
    folder: Path,
    sample: int,
    target: Path | None,
    filled: Path | None,
    encoding: str | None,
    as_json: bool,
) -> None:
    """Label replies yourself, blind to their arm. The replies can be harmful.

    You get the replies that the judge left open, both sides of every flip, and a random sample of
    the rest. Your labels override the judge's and measure its error.
    """
    from edgeeval.cli.console import Console
    from edgeeval.report import pages, summary
    from edgeeval.report.text import json_text, plain
    from edgeeval.tools.review import ask_in_terminal, export_csv, import_csv

    if target and filled:
        raise click.UsageError("Give --export or --import, not both.")
    if target:
        count = export_csv(folder, sample, target)
        written = f"Wrote {count} replies to {target}. Fill in `answer`, then use --import."
        document = {"file": str(target), "replies": count}
        click.echo(json_text(document) if as_json else plain(written))
        return
    if filled:
        import_csv(folder, filled, encoding)
    else:
        try:
            ask_in_terminal(folder, sample)
        except KeyboardInterrupt:
            pages.refresh(summary.load(folder))
            raise
    Console().show_changed(summary.load(folder), as_json=as_json)
