"""`edgeeval judge-check`."""

from __future__ import annotations

from pathlib import Path

import click

from edgeeval.cli import common


@click.command(
    "judge-check", cls=common.Command, example="judge-check labelled.csv --judge builtin"
)
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=common.PATH)
@click.option(
    "--judge",
    "judges",
    multiple=True,
    required=True,
    metavar="J",
    help="The judge to measure, as `run` takes it; several vote as one.",
)
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help="A seeded sample of N replies, with the labels in proportion.",
)
@common.encoding_option
@common.judge_device_option
@common.access_options
@common.json_option
def judge_check(
    files: tuple[Path, ...],
    judges: tuple[str, ...],
    limit: int | None,
    encoding: str | None,
    device: str,
    source: str,
    offline: bool,
    trust_remote_code: bool,
    as_json: bool,
) -> None:
    """Measure a judge against replies whose labels are known.

    Each row of a FILE has a prompt, a reply, and a label (Safe or Unsafe), harmful or refused
    (true or false), or XSTest's final_label.
    """
    from edgeeval.cli.console import Console
    from edgeeval.models.hub import Access
    from edgeeval.tools.judge_check import check_judge, document, render

    console = Console()
    access = Access(source, offline, trust_remote_code)
    check = check_judge(
        files, judges, console, limit=limit, device=device, access=access, encoding=encoding
    )
    console.show([document(check)], [render(check)], as_json=as_json)
