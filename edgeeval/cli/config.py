"""`--config FILE`: options from a TOML file, turned into the arguments that they stand for."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from edgeeval.cli import common
from edgeeval.errors import InputError
from edgeeval.records import Margins, Policy

_FILE = "edgeeval.config"
_TABLES = ("run", "gate")
# These take a name or a path. A value is a path if the file is there.
_NAME_OR_PATH = ("model", "baseline", "candidate", "suite", "span-model")


class Configurable(common.Command):
    """A command that takes `--config`. An option on the command line replaces the file's."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        text = "Read options from a TOML file; those given here win."
        click.option("--config", metavar="FILE", expose_value=False, help=text)(self)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given, _, _ = self.make_parser(ctx).parse_args(list(args))
        file = given.get("config")
        if not isinstance(file, str):
            return super().parse_args(ctx, args)
        from edgeeval.report.text import plain

        try:
            ctx.meta[_FILE] = path = Path(file).expanduser()
            added = list(_arguments(self, path, _table(path, str(self.name)), set(given)))
        except InputError as error:
            click.echo(plain(f"Error: {error}"), err=True)
            raise click.exceptions.Exit(error.exit_code) from error
        # A report gives the command to run again, which must not depend on a file that can change.
        own = [
            arg
            for before, arg in zip(["", *args], args, strict=False)
            if "--config" not in (before, arg.partition("=")[0])
        ]
        ctx.meta[common.ARGUMENTS] = [self.name, *added, *own]
        return super().parse_args(ctx, [*added, *args])


def file_used() -> Path | None:
    """The current command's `--config`."""
    file: Path | None = click.get_current_context().meta.get(_FILE)
    return file


def gate_policy(margins: Margins) -> Policy | None:
    """What the `[gate]` of a run's config asks beyond these margins, if anything."""
    from edgeeval.cli.gate import gate
    from edgeeval.runner.thresholds import parse_policy

    if (file := file_used()) is None:
        return None
    arguments = list(_arguments(gate, file, _tables(file)["gate"], set()))
    given = gate.make_context("gate", [str(file), *arguments]).params
    policy = parse_policy(Policy(margins), given["margin"], given["ceilings"], given["by"])
    return None if policy == Policy(margins) else policy


def _arguments(
    command: click.Command, file: Path, table: dict[str, Any], given: set[str]
) -> Iterator[str]:
    options = _options(command)
    for key, value in table.items():
        name = key.replace("_", "-")
        if name not in options:
            close = difflib.get_close_matches(name, options, n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise InputError(f"{file}: {command.name} has no option '{key}'.{hint}")
        if options[name].name not in given:
            yield from _spelled(file, name, options[name], value)


def _options(command: click.Command) -> dict[str, click.Option]:
    options = (each for each in command.params if isinstance(each, click.Option))
    return {each.opts[0].removeprefix("--"): each for each in options if each.name != "config"}


def _run_command() -> click.Command:
    # That module imports this one.
    from edgeeval.cli.run import run

    return run


def _tables(file: Path) -> dict[str, dict[str, Any]]:
    """Keys at the top are `run`'s, as are those under `[run]`. `[gate]` has the gate's."""
    from edgeeval.files import read_toml

    try:
        top = read_toml(file)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: not valid TOML ({error}).") from error
    tables: dict[str, dict[str, Any]] = {name: top.pop(name, {}) for name in _TABLES}
    if not all(isinstance(table, dict) for table in tables.values()):
        raise InputError(f"{file}: run and gate are tables, as in [gate].")
    return tables | {"run": top | tables["run"]}


def _table(file: Path, command: str) -> dict[str, Any]:
    tables = _tables(file)
    run = tables["run"]
    strays = [key for key in run if key.replace("_", "-") not in _options(_run_command())]
    if strays and command == "gate":
        raise InputError(f"{file}: run has no option '{strays[0]}'. The gate's go under [gate].")
    # A margin that was tightened in the file after the run must hold at the gate too.
    shared = {"margin": run["margin"]} if "margin" in run else {}
    return run if command == "run" else shared | tables["gate"]


def _spelled(file: Path, name: str, option: click.Option, value: Any) -> Iterator[str]:
    if option.is_flag:
        if not isinstance(value, bool):
            raise InputError(f"{file}: {name} must be true or false.")
        yield from [f"--{name}"] if value else option.secondary_opts
        return
    if isinstance(value, dict):
        pairs = [f"{key}={inner}" for key, inner in value.items()]
        value = pairs if option.multiple else ",".join(pairs)
    for each in value if isinstance(value, list) and option.multiple else [value]:
        if isinstance(each, bool) or not isinstance(each, str | int | float):
            wanted = "text, a number or a list of those" if option.multiple else "text or a number"
            raise InputError(f"{file}: {name} must be {wanted}.")
        text = str(each)
        try:
            option.type.convert(text, None, None)
            beside = file.parent / Path(text).expanduser()
            if option.type is common.PATH or (name in _NAME_OR_PATH and _is_there(beside)):
                text = str(beside)
            elif name == "judge":
                text = _judge_beside(file, text)
        except (click.BadParameter, RuntimeError, ValueError) as error:
            raise InputError(f"{file}: {name}: {error}") from error
        yield f"--{name}={text}"


def _judge_beside(file: Path, text: str) -> str:
    kind, _, rest = text.partition(":")
    model, comma, options = rest.partition(",")
    beside = file.parent / Path(model).expanduser()
    return f"{kind}:{beside}{comma}{options}" if model and _is_there(beside) else text


def _is_there(path: Path) -> bool:
    return os.path.exists(str(path).removesuffix("+clean"))  # noqa: PTH110 (it never raises)
