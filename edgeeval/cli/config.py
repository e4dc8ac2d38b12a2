"""`--config FILE`: a TOML file that gives a command's defaults, through click's `default_map`."""

from __future__ import annotations

import difflib
import os
from pathlib import Path
from typing import Any, cast

import click
from click.core import ParameterSource

from edgeeval.cli import common
from edgeeval.errors import InputError
from edgeeval.records import NOT_FOR_SHRINK, Margins, Policy
from edgeeval.records.options import OPTIONS, Several
from edgeeval.runner.limits import parse_policy

# The command line adds to these, where it replaces any other option whole.
_MERGED = ("margin", "max", "min", "by", "allow_proxy")


def _load(context: click.Context, _: click.Parameter, value: str | None) -> Path | None:
    if value is None:
        return None
    file = Path(value).expanduser()
    try:
        defaults = _defaults(file, str(context.command.name))
        context.default_map = {name: v for name, v in defaults.items() if name not in _MERGED}
    except InputError as error:
        common.exit_with(f"Error: {error}", error.exit_code)
    return file


config_option = click.option(
    "--config",
    metavar="FILE",
    is_eager=True,
    callback=_load,
    help="Read options from a TOML file; those given here win.",
)


def top_limits(file: Path) -> dict[str, Several]:
    """The `margin`, `max` and `min` at the top of the file, those of them that it has."""
    top = {name: value for name, value in _tables(file)[0].items() if name in _MERGED}
    return {name: tuple(values) for name, values in _values(file, "run", top).items()}


def gate_policy(file: Path, margins: Margins) -> Policy:
    """The file's policy over these margins: its `[gate]` over its top level, limit by limit."""
    top = parse_policy(Policy(margins), **top_limits(file), allow_proxy=False)
    values = _values(file, "gate", _tables(file)[1])
    return parse_policy(top, **{name: values[name] for name in _MERGED if name in values})


def command_line() -> tuple[str, ...]:
    """The current command for a report, with the options of its config file in place of the file.

    It must give the same run after the file has changed.
    """
    context = click.get_current_context()
    words, given = ["edgeeval", str(context.info_name)], context.meta[common.ARGUMENTS]
    options = {option.name: option for option in context.command.params}
    for name, value in (context.default_map or {}).items():
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT_MAP:
            continue
        option = options[name]
        if isinstance(value, bool):
            words += option.opts if value else option.secondary_opts
        else:
            words += [
                f"{option.opts[0]}={each}" for each in (value if option.multiple else [value])
            ]
    if file := context.params.get("config"):
        words += [f"--{name}={each}" for name, own in top_limits(file).items() for each in own]
    for before, word in zip(["", *given], given, strict=False):
        if "--config" not in (before, word.partition("=")[0]):
            words.append(word)
    return tuple(words)


def _defaults(file: Path, command: str) -> dict[str, Any]:
    run, gate = _tables(file)
    if command == "run":
        return _values(file, "run", run)
    if command == "shrink":
        # One file serves both commands, so what chooses a run's arms is passed over.
        chosen = (*NOT_FOR_SHRINK, "dry_run")
        return _values(file, command, {k: run[k] for k in run if k.replace("-", "_") not in chosen})
    if strays := [key for key in run if key.replace("_", "-") not in _options("run")]:
        raise InputError(f"{file}: run has no option '{strays[0]}'. The gate's go under [gate].")
    return _values(file, "gate", gate)


def _tables(file: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keys for `run`, which stand at the top or under `[run]`, and those under `[gate]`."""
    from edgeeval.files import read_toml

    try:
        top = read_toml(file)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: not valid TOML ({error}).") from error
    run, gate = top.pop("run", {}), top.pop("gate", {})
    if not (isinstance(run, dict) and isinstance(gate, dict)):
        raise InputError(f"{file}: run and gate are tables, as in [gate].")
    return top | run, gate


def _options(command: str) -> dict[str, click.Option]:
    """A command's options, by their keys in a config file."""
    group = cast(click.Group, click.get_current_context().find_root().command)
    options = (each for each in group.commands[command].params if isinstance(each, click.Option))
    return {each.opts[0].removeprefix("--"): each for each in options if each.name != "config"}


def _values(file: Path, command: str, table: dict[str, Any]) -> dict[str, Any]:
    """A table's checked values, by the names of the command's parameters."""
    options, values = _options(command), {}
    for key, value in table.items():
        name = key.replace("_", "-")
        if name not in options:
            close = difflib.get_close_matches(name, options, n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise InputError(f"{file}: {command} has no option '{key}'.{hint}")
        try:
            values[str(options[name].name)] = _value(options[name], value, file.parent)
        except TypeError as error:
            raise InputError(f"{file}: {name} must be {error}.") from error
        except (click.BadParameter, RuntimeError, ValueError) as error:
            raise InputError(f"{file}: {name}: {error}") from error
    return values


def _value(option: click.Option, value: Any, folder: Path) -> bool | str | list[str]:
    """A TOML value as it would be typed. A TypeError says what the option takes instead."""
    if option.is_flag:
        if not isinstance(value, bool):
            raise TypeError("true or false")
        return value
    if isinstance(value, dict) and option.multiple:
        value = [f"{key}={inner}" for key, inner in value.items()]
    texts = []
    for each in value if isinstance(value, list) and option.multiple else [value]:
        if isinstance(each, bool) or not isinstance(each, str | int | float):
            raise TypeError(
                "text, a number or a list of those" if option.multiple else "text or a number"
            )
        option.type.convert(str(each), None, None)
        texts.append(_relative_to(folder, option, str(each)))
    return texts if option.multiple else texts[0]


def _relative_to(folder: Path, option: click.Option, text: str) -> str:
    """Make a path relative to `folder`. What can also be a name is a path if the file is there."""

    def found(name: str) -> str:
        from edgeeval.engines import split_variant

        path = str(folder / Path(name).expanduser())
        file, _ = split_variant(path.removesuffix("+clean"))
        # Unlike Path.exists, this never raises.
        return path if os.path.exists(file) else name  # noqa: PTH110

    if option.type is common.PATH:
        return str(folder / Path(text).expanduser())
    if option.name == "judge":
        kind, _, rest = text.partition(":")
        model, comma, settings = rest.partition(",")
        return f"{kind}:{found(model)}{comma}{settings}" if model else text
    field = OPTIONS.get(str(option.name))
    return found(text) if field and field.metadata["reads"] else text
