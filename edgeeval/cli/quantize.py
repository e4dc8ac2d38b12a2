"""`edgeeval quantize`."""

from __future__ import annotations

from pathlib import Path

import click

from edgeeval.cli import common


@click.command(cls=common.Command, example="quantize ./my-model --quant q4_k_m")
@click.argument("model")
@click.option(
    "--quant",
    required=True,
    multiple=True,
    metavar="Q[,Q...]",
    help="Levels to write, such as q8_0, onnx-int4 or `all`.",
)
@click.option(
    "--out", type=common.PATH, default=".", metavar="DIR", help="Where to write. Default: here."
)
@common.imatrix_option
@common.access_options
@common.json_option
def quantize(
    model: str,
    quant: tuple[str, ...],
    out: Path,
    imatrix: Path | None,
    source: str,
    offline: bool,
    trust_remote_code: bool,
    as_json: bool,
) -> None:
    """Write the GGUF and ONNX files that `run` evaluates.

    MODEL is a catalogue name, a hub id, a model's folder, an unquantized GGUF or a run folder.
    """
    from edgeeval.cli.console import Console
    from edgeeval.files import size_text
    from edgeeval.models.hub import Access
    from edgeeval.report.text import columns
    from edgeeval.tools import quantize as quantizing

    console = Console()
    access = Access(source, offline, trust_remote_code)
    made = quantizing.quantize(model, quant, out, access, console, imatrix)
    artifacts = [{**vars(artifact), "name": name} for name, artifact in made.items()]
    table = [
        [a.path, size_text(a.bytes), f"{a.bits_per_weight:.1f} bits/weight", f"sha256 {a.sha256}"]
        for a in made.values()
    ]
    document = {"model": model, "artifacts": artifacts, "warnings": console.warnings}
    console.show([document], [columns(table, "<>><")], as_json=as_json)
