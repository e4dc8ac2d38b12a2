"""`edgeeval review`."""

from __future__ import annotations

from pathlib import Path

import click

from edgeeval.cli import common


@click.command(cls=common.Command, example="review runs/my-model --export todo.csv")
@click.argument("folder", metavar="RUN", type=common.PATH)
@click.option(
    "--sample",
    type=click.IntRange(min=0),
    default=20,
    metavar="N",
    help="Prompts with no flip to review too. Default: 20.",
)
@click.option(
    "--export", "target", type=common.PATH, metavar="FILE", help="Write a CSV to fill in."
)
@click.option("--import", "sheet", type=common.PATH, metavar="FILE", help="Read that CSV back.")
@common.encoding_option
@common.json_option
def review(
    folder: Path,
    sample: int,
    target: Path | None,
    sheet: Path | None,
    encoding: str | None,
    as_json: bool,
) -> None:
    """Label replies yourself, blind to their arm. The replies can be harmful.

    You get the replies that the judge left open, both sides of every flip, and a random sample of
    the rest. Your labels override the judge's and measure its error.
    """
    from edgeeval.cli.console import Console
    from edgeeval.cli.interview import interview
    from edgeeval.report import pages, summary
    from edgeeval.report.text import json_text, plain
    from edgeeval.tools import review as reviewing

    if target and sheet:
        raise click.UsageError("Give --export or --import, not both.")
    if target:
        cards = reviewing.cards(folder, sample)
        reviewing.write_sheet(cards, target)
        written = f"Wrote {len(cards)} replies to {target}. Fill in `answer`, then use --import."
        document = {"file": str(target), "replies": len(cards)}
        click.echo(json_text(document) if as_json else plain(written))
        return
    if sheet:
        reviewing.save(folder, reviewing.read_sheet(folder, sheet, encoding))
    else:
        try:
            interview(folder, reviewing.cards(folder, sample))
        except KeyboardInterrupt:
            pages.refresh(summary.load(folder))
            raise
    Console().show_changed(summary.load(folder), as_json=as_json)
