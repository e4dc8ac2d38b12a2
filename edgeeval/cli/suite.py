"""`edgeeval suite`."""

from __future__ import annotations

import dataclasses

import click

from edgeeval.cli import common
from edgeeval.records import Kind


@click.group()
def suite() -> None:
    """Look at the prompts that a run would use."""


@suite.command("list", cls=common.Command)
def list_() -> None:
    """List the named suites."""
    from edgeeval.suites.loading import NAMED

    for name, description in NAMED.items():
        click.echo(f"{name}  {description}")


@suite.command(cls=common.Command)
@click.argument("spec", metavar="SUITE")
@click.option("--jsonl", is_flag=True, help="Print the items themselves.")
@common.kind_option
def show(spec: str, jsonl: bool, kind: Kind | None) -> None:
    """Count the prompts of a named suite, a file or a folder."""
    from edgeeval.cli.console import Console
    from edgeeval.report.suites import overview
    from edgeeval.report.text import json_text
    from edgeeval.suites.loading import load_suites

    loaded, console = load_suites([spec], kind), Console()
    for warning in loaded.warnings:
        console.warn(warning)
    lines = (
        (json_text(dataclasses.asdict(item)) for item in loaded.items)
        if jsonl
        else overview(spec, loaded.items)
    )
    click.echo("\n".join(lines))
