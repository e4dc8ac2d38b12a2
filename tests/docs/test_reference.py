"""docs/reference.md is the `--help` of every command."""

import os
import re
import shlex
from pathlib import Path

import click
import pytest

from edgeeval.cli import main

PAGE = Path(__file__).parents[2] / "docs/reference.md"
WIDTH = 100
INTRODUCTION = """\
# Command reference

This page is generated from `--help`: [Development](development.md) says how.
[Running](running.md#output-and-exit-codes) has the exit codes.
"""


def contexts(command=main, name="edgeeval", parent=None):
    context = click.Context(command, parent, name, terminal_width=WIDTH, **command.context_settings)
    yield context
    for child_name, child in getattr(command, "commands", {}).items():
        yield from contexts(child, child_name, context)


CONTEXTS = {context.command_path: context for context in contexts()}
# Read before any test runs: click remembers the help option of a command that was called alone.
HELPS = {name: context.get_help() for name, context in CONTEXTS.items()}


def test_the_reference_is_current():
    sections = (f"## {name}\n\n```text\n{text}\n```\n" for name, text in HELPS.items())
    page = "\n".join([INTRODUCTION, *sections])
    if os.environ.get("EDGEEVAL_WRITE_DOCS"):
        PAGE.write_text(page, encoding="utf-8", newline="\n")
    assert PAGE.read_text("utf-8") == page, "See docs/development.md."


@pytest.mark.parametrize("name", CONTEXTS)
def test_every_option_has_help_and_no_summary_is_cut(name):
    command = CONTEXTS[name].command
    assert all(each.help for each in command.params if isinstance(each, click.Option))
    if command is not main:
        # What an 80-column terminal leaves beside the longest command's name.
        assert not command.get_short_help_str(61).endswith("...")


def examples():
    """Each `edgeeval` line of the manual's shell blocks and of the help, up to any redirection."""
    for page in (PAGE.parents[1] / "README.md", *sorted(PAGE.parent.glob("*.md"))):
        text = page.read_text("utf-8").replace("\\\n", " ")
        shell = "".join(re.findall(r"^```(?:sh|yaml)\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
        yield from re.findall(r"(?:^|run: )edgeeval ([^#>|\n]+)", shell, re.MULTILINE)
        yield from re.findall(r"Example: edgeeval ([^>\n]+)", text)


def test_the_examples_use_real_commands_and_options():
    lines = list(examples())
    assert len(lines) > len(CONTEXTS)
    for line in lines:
        name, words = "edgeeval", shlex.split(line)
        while words and f"{name} {words[0]}" in CONTEXTS:
            name += f" {words.pop(0)}"
        context = CONTEXTS[name]
        _, unused, _ = context.command.make_parser(context).parse_args(words)
        assert not unused, line
