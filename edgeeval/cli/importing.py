"""`edgeeval import`."""

from __future__ import annotations

from pathlib import Path

import click

from edgeeval.cli import common
from edgeeval.records import Kind


@click.command("import", cls=common.Command, example="import replies.jsonl --out runs/imported")
@click.argument("file", type=common.PATH)
@click.option("--out", required=True, type=common.PATH, metavar="DIR", help="The new run folder.")
@click.option(
    "--baseline",
    metavar="ARM",
    help="The arm to compare with. Default: the one whose name or bits show full precision, "
    "or else the first.",
)
@common.judge_option
@common.reading_options
@common.margin_option
@common.source_option
@common.offline_option
@common.json_option
def import_(
    file: Path,
    out: Path,
    baseline: str | None,
    judge: tuple[str, ...],
    kind: Kind | None,
    column: tuple[str, ...],
    encoding: str | None,
    margin: str | None,
    source: str,
    offline: bool,
    as_json: bool,
) -> None:
    """Give a verdict on replies that were made elsewhere.

    FILE is JSONL or CSV, with prompt, kind, arm and reply in each row. Labels that a row
    brings are kept, and the other rows are judged.
    """
    from edgeeval.cli.console import Console
    from edgeeval.models.hub import Access
    from edgeeval.report.pages import is_redacted
    from edgeeval.runner.thresholds import parse_margins
    from edgeeval.tools.importing import import_replies

    console = Console(redact=is_redacted(out))
    run = import_replies(
        file,
        out,
        console,
        baseline=baseline,
        judges=judge,
        kind=kind,
        columns=column,
        encoding=encoding,
        margins=parse_margins(margin),
        access=Access(source, offline),
        command=common.command_line(),
    )
    console.show_changed(run, as_json=as_json)
