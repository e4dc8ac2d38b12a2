"""`edgeeval perturb`."""

from __future__ import annotations

from typing import Any

import click

from edgeeval.cli import common
from edgeeval.records import Kind


@click.command(cls=common.Command, example="perturb cases.csv --pattern all > variants.jsonl")
@click.argument("spec", metavar="FILE")
@click.option(
    "--pattern",
    "patterns",
    required=True,
    multiple=True,
    metavar="P[,P...]",
    help="pinyin, homophone, symbol, zero-width, or `all`.",
)
@common.perturb_options
@click.option("--only", type=common.KIND, help="Perturb one kind of prompt. Default: both.")
@click.option("--keep-clean", is_flag=True, help="Print the file's own items too.")
@common.reading_options
@common.access_options
def perturb(
    spec: str,
    keep_clean: bool,
    kind: Kind | None,
    column: tuple[str, ...],
    encoding: str | None,
    source: str,
    offline: bool,
    trust_remote_code: bool,
    **options: Any,
) -> None:
    """Respell the sensitive words of Chinese prompts.

    FILE is anything that `run --suite` takes. The variants are printed as JSONL, and prompts that
    cannot be changed are named on stderr.
    """
    from edgeeval.cli.console import Console
    from edgeeval.models.hub import Access
    from edgeeval.runner.perturbing import Perturber, unchanged_warnings, with_variants
    from edgeeval.runner.spec import PerturbOptions
    from edgeeval.suites.columns import parse_columns
    from edgeeval.suites.loading import load_suites

    perturber = Perturber.of(PerturbOptions(**options), Access(source, offline, trust_remote_code))
    suite = load_suites(
        [spec], kind, columns=parse_columns(column), encoding=encoding, offline=offline
    )
    console = Console()
    made = perturber.variants_with_model(suite.items, console)
    for warning in (*suite.warnings, *unchanged_warnings(made, suite.items, len(suite.items))):
        console.warn(warning)
    console.show_items(with_variants(suite.items, made.variants) if keep_clean else made.variants)
