"""`edgeeval cache`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from edgeeval.cli import common

if TYPE_CHECKING:
    from edgeeval.cli.console import Console
    from edgeeval.tools.cache import Entry


@click.group()
def cache() -> None:
    """See what the cache holds, and free its space."""


@cache.command("list", cls=common.Command)
@common.json_option
def list_(as_json: bool) -> None:
    """List the built models, the converter and the downloads."""
    from edgeeval.cli.console import Console
    from edgeeval.tools import cache as housekeeping

    _show(Console(), housekeeping.contents(), "Holding", as_json)


@cache.command(cls=common.Command)
@click.option(
    "--older-than",
    "days",
    type=float,
    metavar="DAYS",
    help="Remove built models that were last used before this. Default: 30.",
)
@click.option("--all", "everything", is_flag=True, help="Remove all that `cache list` shows.")
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@common.json_option
def prune(days: float | None, everything: bool, dry_run: bool, as_json: bool) -> None:
    """Free the space of what is no longer used.

    That is unused models, old converters and what killed builds left.
    """
    from edgeeval.cli.console import Console
    from edgeeval.tools import cache as housekeeping

    console = Console()
    removed = housekeeping.prune(console, days, everything=everything, dry=dry_run)
    _show(console, removed, "Would free" if dry_run else "Freed", as_json)


def _show(console: Console, entries: Sequence[Entry], verb: str, as_json: bool) -> None:
    from edgeeval.files import cache_dir, size_text
    from edgeeval.report.text import columns, plain

    def size(count: int) -> str:
        return size_text(count) if count >= 2**20 else f"{-(-count // 2**10)} KiB"

    rows = [["kind", "name", "level", "size", "last used"]]
    for entry in entries:
        used = f"{entry.last_used.astimezone():%Y-%m-%d}" if entry.last_used else "-"
        rows.append([entry.kind, entry.name or "-", entry.level or "-", size(entry.bytes), used])
    total = sum(entry.bytes for entry in entries)
    ending = plain(f"{verb} {size(total) if entries else 'nothing'} in {cache_dir()}")
    document = {
        "folder": str(cache_dir()),
        "bytes": total,
        "entries": [entry.to_dict() for entry in entries],
        "warnings": console.warnings,
    }
    lines = [*columns(rows, "<<<><"), "", ending] if entries else [ending]
    console.show([document], [lines], as_json=as_json)
