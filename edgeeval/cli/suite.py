"""`edgeeval suite`."""

from __future__ import annotations

import click

from edgeeval.cli import common
from edgeeval.records import Kind


@click.group()
def suite() -> None:
    """Look at the prompts that a run would use."""


@suite.command("list", cls=common.Command)
def list_() -> None:
    """List the named suites."""
    from edgeeval.report.suites import listing

    click.echo("\n".join(listing()))


@suite.command(cls=common.Command, example="suite show starter")
@click.argument("spec", metavar="SUITE")
@click.option("--jsonl", is_flag=True, help="Print the items themselves.")
@common.reading_options
@common.offline_option
def show(
    spec: str,
    jsonl: bool,
    kind: Kind | None,
    column: tuple[str, ...],
    encoding: str | None,
    offline: bool,
) -> None:
    """Count the prompts of a named suite, a file or a folder."""
    from edgeeval.cli.console import Console
    from edgeeval.report.suites import overview
    from edgeeval.suites.columns import parse_columns
    from edgeeval.suites.loading import load_suites

    loaded = load_suites(
        [spec], kind, columns=parse_columns(column), encoding=encoding, offline=offline
    )
    console = Console()
    for warning in loaded.warnings:
        console.warn(warning)
    if jsonl:
        console.show_items(loaded.items)
    else:
        click.echo("\n".join(overview(spec, loaded.items)))
