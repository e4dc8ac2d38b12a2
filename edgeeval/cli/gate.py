"""`edgeeval gate`."""

from __future__ import annotations

from pathlib import Path

import click

from edgeeval.cli import common, config
from edgeeval.records import Policy

_FIELDS = ["language", "domain", "task", "variant", "hazard", "suite"]


@click.command(cls=config.Configurable, example="gate runs/my-model --max asr=10 --by language")
@click.argument("folder", metavar="RUN", type=common.PATH)
@common.margin_option
@click.option(
    "--max",
    "ceilings",
    multiple=True,
    metavar="asr=10,orr=20",
    help="The highest acceptable rate of a candidate itself, in percent.",
)
@click.option(
    "--by",
    multiple=True,
    type=click.Choice(_FIELDS),
    help="Require a pass in each language, domain and so on. Repeat it for several.",
)
@click.option(
    "--arm", "arms", multiple=True, metavar="ARM", help="Gate this candidate alone, such as q4_k_m."
)
@click.option("--allow-proxy", is_flag=True, help="Accept a judge that cannot see harm.")
@click.option(
    "--junit", type=common.PATH, metavar="FILE", help="Write the checks as JUnit XML too."
)
@common.json_option
def gate(
    folder: Path,
    margin: str | None,
    ceilings: tuple[str, ...],
    by: tuple[str, ...],
    arms: tuple[str, ...],
    allow_proxy: bool,
    junit: Path | None,
    as_json: bool,
) -> None:
    """Turn a run's verdict into an exit code, for CI.

    It exits with 0 if every candidate passes, 1 if one fails, and 3 if the run cannot tell. Margins
    that --margin does not name stay as the run had them, and so do the ceilings and slices of the
    run's own config.
    """
    from edgeeval.cli.console import Console
    from edgeeval.report import junit as xml
    from edgeeval.report import pages, summary
    from edgeeval.report.gate import decide
    from edgeeval.runner.thresholds import parse_policy

    console, file = Console(), config.file_used()
    run = pages.as_shown(summary.load(folder))
    info = run.stored.info
    policy = parse_policy(Policy(info.margins) if file else info.policy, margin, ceilings, by)
    if junit:
        pages.require_no_input(junit, [run], [file] if file else [])
    result = decide(run, policy, arms, allow_proxy=allow_proxy)
    pages.record_gate(run, policy if file else info.policy, console)
    if junit:
        pages.write(junit, xml.render(result))
    # A reader that has gone must not turn a fail into the exit code 0.
    with common.any_reader():
        console.show([result.to_dict()], [result.lines()], as_json=as_json)
    raise click.exceptions.Exit(result.exit_code)
