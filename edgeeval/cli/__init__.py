"""The command line. Commands import the runner when they run, so `--help` stays quick."""

import os
import sys

import click

from edgeeval.cli import common, results, running, tools


class _InOrder(click.Group):
    """Lists the commands in the order in which they were added."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrder,
    commands=[
        running.run,
        running.shrink,
        running.quantize,
        tools.models,
        tools.suite,
        tools.perturb,
        running.judge,
        tools.judge_check,
        results.review,
        results.report,
        results.gate,
        running.bench,
        results.export,
        running.import_,
        tools.doctor,
        tools.cache,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="edgeeval")
@common.debug_option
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
