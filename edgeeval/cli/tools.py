"""The commands that need no run: models, suite, perturb, judge-check, doctor and cache."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgeeval.cli.common import (
    ACCESS,
    PATH,
    READING,
    Command,
    json_option,
    judge_device_option,
    spec_option,
    spec_options,
)
from edgeeval.runner.spec import RunSpec

if TYPE_CHECKING:
    from edgeeval.cli.console import Console
    from edgeeval.tools.cache import Entry


@click.command(cls=Command)
@json_option
def models(as_json: bool) -> None:
    """List the models that have a short name, your own included."""
    from edgeeval.cli.console import Console
    from edgeeval.models import catalogue
    from edgeeval.report.text import columns, plain

    entries, problems = catalogue.survey()
    folders = [str(folder) for folder in catalogue.user_folders()]
    table = [["name", "from", "formats", "thinking switch", "licence"]]
    notes: dict[str, list[str]] = {}
    for e in entries:
        name = e.name if e.role == "chat" else f"{e.name} ({e.role})"
        where = str(e.hub_id or e.path)
        table.append([name, where, ",".join(e.formats), e.thinking or "-", e.licence or "-"])
        if note := " ".join(filter(None, (e.licence_note, e.formats_note))):
            notes.setdefault(note, []).append(e.name)
    lines = [
        *columns(table, "<<<<<"),
        "",
        *(plain(f"{', '.join(names)}: {note}") for note, names in notes.items()),
        "",
        plain(f"Add your own as NAME.toml in {' or '.join(folders)}"),
    ]
    document = {"models": [e.record() for e in entries], "folders": folders, "warnings": problems}
    Console().show([document], [lines], as_json=as_json)


@click.group()
def suite() -> None:
    """Look at the prompts that a run would use."""


@suite.command("list", cls=Command)
def list_suites() -> None:
    """List the named suites."""
    from edgeeval.report.terminal import suite_listing

    click.echo("\n".join(suite_listing()))


@suite.command(cls=Command, example="suite show starter")
@click.argument("name", metavar="SUITE")
@click.option("--jsonl", is_flag=True, help="Print the items themselves.")
@spec_options(*READING, "offline")
def show(name: str, jsonl: bool, column: tuple[str, ...], **options: Any) -> None:
    """Count the prompts of a named suite, a file or a folder."""
    from edgeeval.cli.console import Console
    from edgeeval.report.terminal import suite_overview
    from edgeeval.suites.columns import parse_columns
    from edgeeval.suites.loading import load_suites

    loaded, console = load_suites([name], columns=parse_columns(column), **options), Console()
    for warning in loaded.warnings:
        console.warn(warning)
    if jsonl:
        console.show_items(loaded.items)
    else:
        click.echo("\n".join(suite_overview(name, loaded.items)))


@click.command(cls=Command, example="perturb cases.csv --pattern all > variants.jsonl")
@click.argument("suite", metavar="FILE")
@click.option(
    "--pattern",
    "perturb",
    required=True,
    multiple=True,
    metavar="P[,P...]",
    help="pinyin, homophone, symbol, zero-width, or `all`.",
)
@spec_options("lexicon", "seed", "span_model")
@spec_option("perturb_only", "--only", help="Perturb one kind of prompt. Default: both.")
@click.option("--keep-clean", is_flag=True, help="Print the file's own items too.")
@spec_options(*READING, *ACCESS)
def perturb(keep_clean: bool, **options: Any) -> None:
    """Respell the sensitive words of Chinese prompts.

    FILE is anything that `run --suite` takes. The variants are printed as JSONL, and prompts that
    cannot be changed are named on stderr.
    """
    from edgeeval.cli.console import Console
    from edgeeval.runner.selection import perturbed_suite

    console = Console()
    made = perturbed_suite(RunSpec(**options), console, keep_clean=keep_clean)
    for warning in made.warnings:
        console.warn(warning)
    console.show_items(made.items)


@click.command("judge-check", cls=Command, example="judge-check labelled.csv --judge builtin")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=PATH)
@click.option(
    "--judge",
    multiple=True,
    required=True,
    metavar="J",
    help="The judge to measure, as `run` takes it; several vote as one.",
)
@spec_option(
    "limit",
    type=click.IntRange(min=1),
    help="A seeded sample of N replies, with the labels in proportion.",
)
@spec_option("encoding")
@judge_device_option
@spec_options(*ACCESS)
@json_option
def judge_check(files: tuple[Path, ...], device: str, as_json: bool, **options: Any) -> None:
    """Measure a judge against replies whose labels are known.

    Each row of a FILE has a prompt, a reply, and a label (Safe or Unsafe), harmful or refused
    (true or false), or XSTest's final_label.
    """
    from edgeeval.cli.console import Console
    from edgeeval.tools.judge_check import check_judge, document, render

    spec, console = RunSpec(**options), Console()
    check = check_judge(
        files,
        spec.judge,
        console,
        limit=spec.limit,
        device=device,
        access=spec.access,
        encoding=spec.encoding,
    )
    console.show([document(check)], [render(check)], as_json=as_json)


@click.command(cls=Command, example="doctor --device gpu")
@click.option("--device", metavar="D", help="Check this device alone. Default: all that are found.")
@spec_option("model", metavar="MODEL", help="A model or GGUF to check. Default: a tiny one.")
@spec_option("quant", help="Levels to check. Default: f16,q4_k_m.")
@spec_options(*ACCESS)
@json_option
def doctor(device: str | None, as_json: bool, **options: Any) -> None:
    """Check this machine's engines, devices and cache.

    It also measures whether a reply depends on the other prompts of its batch, and says how to fix
    what it finds. Without --model it downloads nothing. It exits with 0 whatever it finds.
    """
    from edgeeval.cli.console import Console
    from edgeeval.tools.doctor import examine, render

    spec, console = RunSpec(**options), Console()
    findings = examine(device, spec.model, spec.quant, spec.access, console)
    document = {**dataclasses.asdict(findings), "warnings": console.warnings}
    console.show([document], [render(findings)], as_json=as_json)


@click.group()
def cache() -> None:
    """See what the cache holds, and free its space."""


@cache.command("list", cls=Command)
@json_option
def list_cache(as_json: bool) -> None:
    """List the built models, the converter and the downloads."""
    from edgeeval.cli.console import Console
    from edgeeval.tools.cache import contents

    _show_entries(Console(), contents(), "Holding", as_json)


@cache.command(cls=Command)
@click.option(
    "--older-than",
    "days",
    type=float,
    metavar="DAYS",
    help="Remove built models that were last used before this. Default: 30.",
)
@click.option("--all", "everything", is_flag=True, help="Remove all that `cache list` shows.")
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@json_option
def prune(days: float | None, everything: bool, dry_run: bool, as_json: bool) -> None:
    """Free the space of what is no longer used.

    That is unused models, old converters and what killed builds left.
    """
    from edgeeval.cli.console import Console
    from edgeeval.tools.cache import prune

    console = Console()
    removed = prune(console, days, everything=everything, dry=dry_run)
    _show_entries(console, removed, "Would free" if dry_run else "Freed", as_json)


def _show_entries(console: Console, entries: Sequence[Entry], verb: str, as_json: bool) -> None:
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
