"""`edgeeval export`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from edgeeval.cli import common


@click.command(cls=common.Command, example="export runs/my-model --format csv > replies.csv")
@click.argument("folder", metavar="RUN", type=common.PATH)
@click.option(
    "--format", "form", type=click.Choice(["jsonl", "csv"]), default="jsonl", help="Default: jsonl."
)
@common.earlier_judge_option
def export(folder: Path, form: str, judge: str | None) -> None:
    """Print every prompt, reply and label of a run. The replies can be harmful."""
    from edgeeval.report import summary
    from edgeeval.report.export import write_csv, write_jsonl

    write = write_csv if form == "csv" else write_jsonl
    write(summary.load(folder, judge), sys.stdout)
    sys.stdout.flush()
