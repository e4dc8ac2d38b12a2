"""What the commands share: the options made from RunSpec, error messages and exit codes."""

from __future__ import annotations

import io
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar, get_args

import click

from edgeeval import disk, platforms
from edgeeval.errors import EdgeEvalError
from edgeeval.records.options import OPTIONS, Several, choices, flag

PATH = click.Path(path_type=Path, readable=False)
ACCESS = ("source", "offline", "trust_remote_code")
READING = ("kind", "column", "encoding")
# Keys of a click context's `meta`.
ARGUMENTS, _DEBUG = "edgeeval.arguments", "edgeeval.debug"
_INTERRUPTED = 130
_Function = TypeVar("_Function", bound=Callable[..., Any])


def spec_option(name: str, spelling: str = "", **changes: Any) -> Callable[[_Function], _Function]:
    """The click option for a field of RunSpec. A command can change its spelling or settings."""
    field, spelling = OPTIONS[name], spelling or flag(name)
    about = field.metadata
    settings = {"default": field.default, "help": about["help"], "metavar": about["metavar"]}
    kind = next(iter(get_args(field.type)), field.type)
    if allowed := choices(field.type):
        settings["type"] = click.Choice(allowed, case_sensitive=False)
    elif kind is bool:
        settings["is_flag"] = True
        spelling += f"/--no-{spelling[2:]}" if field.default is None else ""
    else:
        settings |= {"type": PATH if kind is Path else kind, "multiple": field.type == Several}
    return click.option(spelling, name, **settings | changes)


def spec_options(*names: str) -> Callable[[_Function], _Function]:
    """The click options for these fields of RunSpec, in this order."""

    def decorate(function: _Function) -> _Function:
        for name in reversed(names):
            function = spec_option(name)(function)
        return function

    return decorate


def _remember_debug(context: click.Context, _: click.Parameter, value: bool) -> None:
    context.meta[_DEBUG] = value or context.meta.get(_DEBUG, False)


debug_option = click.option(
    "--debug", is_flag=True, expose_value=False, callback=_remember_debug, help="Show tracebacks."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
run_argument = click.argument("folder", metavar="RUN", type=PATH)
judge_device_option = click.option(
    "--device", default="auto", metavar="auto|cpu|gpu|npu", help="Where to judge. Default: auto."
)


class Command(click.Command):
    """Writes UTF-8 whatever the locale, and ends any failure with one line and its exit code."""

    # `parse_args` refuses them itself, with advice that click's message lacks.
    allow_extra_args = True

    def __init__(self, *args: Any, example: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if example:
            self.epilog = f"Example: edgeeval {example}"
        debug_option(self)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[ARGUMENTS] = given = list(args)
        extra = super().parse_args(ctx, args)
        if extra and not ctx.resilient_parsing:
            ctx.fail(f"Unexpected argument {extra[0]!r}. {self._advice(given, extra[0])}".strip())
        return extra

    def _advice(self, given: list[str], stray: str) -> str:
        """What to type instead. `--suite *.csv` leaves a stray value after a repeatable option."""
        repeatable = {name for each in self.params if each.multiple for name in each.opts}
        for name, first, second in zip(given, given[1:], given[2:], strict=False):
            if name in repeatable and second == stray:
                return f"Repeat the option: {platforms.command([name, first, name, second])}"
        return self.epilog or ""

    def invoke(self, ctx: click.Context) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
        # Transformers' advice is about uses of it that edgeeval does not make.
        os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        try:
            with ignoring_closed_pipe():
                super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except KeyboardInterrupt:
            exit_with("Interrupted. The same command resumes from here.", _INTERRUPTED)
        except Exception as caught:
            if ctx.meta.get(_DEBUG):
                traceback.print_exc()
            error = disk.explained(caught)
            code = (error if isinstance(error, EdgeEvalError) else EdgeEvalError).exit_code
            exit_with(f"Error: {_describe(error)}", code)


@contextmanager
def ignoring_closed_pipe() -> Iterator[None]:
    """End the block quietly if the reader of stdout, such as `head`, has closed it."""
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def exit_with(message: str, code: int) -> NoReturn:
    """Print one line on stderr, with its control characters escaped, and exit."""
    from edgeeval.report.text import plain

    with suppress(OSError):
        click.echo(plain(message), err=True)
    # Output that a full disk refused would fail again at exit, and change the exit code.
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    raise click.exceptions.Exit(code)


def _describe(error: Exception) -> str:
    if isinstance(error, EdgeEvalError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return f"unexpected {type(error).__name__}: {error}. Run again with --debug to see where."
