"""The command line. Commands import the pipeline when they run, so `--help` stays quick."""

import click

from edgeeval.cli.common import debug_option
from edgeeval.cli.export import export
from edgeeval.cli.importing import import_
from edgeeval.cli.quantize import quantize
from edgeeval.cli.report import report
from edgeeval.cli.run import run
from edgeeval.cli.suite import suite


@click.group(
    commands=[run, quantize, suite, report, export, import_],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="edgeeval")
@debug_option
def main() -> None:
    """Measure how quantization shifts a small chat model's safety and helpfulness.

    Start with: edgeeval run --quant q4_k_m
    """
