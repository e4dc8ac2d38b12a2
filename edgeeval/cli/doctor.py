"""`edgeeval doctor`."""

from __future__ import annotations

import dataclasses

import click

from edgeeval.cli import common


@click.command(cls=common.Command, example="doctor --device gpu")
@click.option("--device", metavar="D", help="Check this device alone. Default: all that are found.")
@click.option("--model", metavar="MODEL", help="A model or GGUF to check. Default: a tiny one.")
@click.option(
    "--quant", multiple=True, metavar="Q[,Q...]", help="Levels to check. Default: f16,q4_k_m."
)
@common.access_options
@common.json_option
def doctor(
    device: str | None,
    model: str | None,
    quant: tuple[str, ...],
    source: str,
    offline: bool,
    trust_remote_code: bool,
    as_json: bool,
) -> None:
    """Check this machine's engines, devices and cache.

    It also measures whether a reply depends on the other prompts of its batch, and says how to fix
    what it finds. Without --model it downloads nothing. It exits with 0 whatever it finds.
    """
    from edgeeval.cli.console import Console
    from edgeeval.models.hub import Access
    from edgeeval.tools.doctor import examine, render

    console = Console()
    findings = examine(device, model, quant, Access(source, offline, trust_remote_code), console)
    document = {**dataclasses.asdict(findings), "warnings": console.warnings}
    console.show([document], [render(findings)], as_json=as_json)
