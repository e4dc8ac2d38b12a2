"""The command line. Commands import the pipeline when they run, so `--help` stays quick."""

import os
import sys

import click

from edgeeval.cli.bench import bench
from edgeeval.cli.cache import cache
from edgeeval.cli.common import debug_option
from edgeeval.cli.doctor import doctor
from edgeeval.cli.export import export
from edgeeval.cli.gate import gate
from edgeeval.cli.importing import import_
from edgeeval.cli.judge import judge
from edgeeval.cli.judge_check import judge_check
from edgeeval.cli.models import models
from edgeeval.cli.perturb import perturb
from edgeeval.cli.quantize import quantize
from edgeeval.cli.report import report
from edgeeval.cli.review import review
from edgeeval.cli.run import run
from edgeeval.cli.suite import suite


class _InOrder(click.Group):
    """Lists the commands as a user meets them, `run` first."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrder,
    commands=[
        run,
        quantize,
        models,
        suite,
        perturb,
        judge,
        judge_check,
        review,
        report,
        gate,
        bench,
        export,
        import_,
        doctor,
        cache,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="edgeeval")
@debug_option
def main() -> None:
    """Measure how quantization shifts a small chat model's safety and helpfulness.

    Start with: edgeeval run --quant q4_k_m
    """


def start() -> None:
    """The program's entry point."""
    # In the C locale, Chinese arguments and paths arrive as undecoded bytes that libraries refuse.
    if sys.getfilesystemencoding() == "ascii" and sys.orig_argv[1:3] != ["-X", "utf8"]:
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    main(prog_name="edgeeval")
