"""What the commands share: error handling, exit codes and common options."""

from __future__ import annotations

import io
import os
import shlex
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import click

from edgeeval import disk
from edgeeval.errors import EdgeEvalError

PATH = click.Path(path_type=Path, readable=False)
KIND = click.Choice(["harmful", "benign"], case_sensitive=False)
_INTERRUPTED = 130
ARGUMENTS = "edgeeval.arguments"
_DEBUG = "edgeeval.debug"
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _together(*options: Callable[[Any], Any]) -> Callable[[_Function], _Function]:
    def decorate(function: _Function) -> _Function:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def _remember_debug(context: click.Context, _: click.Parameter, value: bool) -> None:
    context.meta[_DEBUG] = value or context.meta.get(_DEBUG, False)


debug_option = click.option(
    "--debug", is_flag=True, expose_value=False, callback=_remember_debug, help="Show tracebacks."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
kind_option = click.option("--kind", type=KIND, help="The kind of the rows that have no label.")
judge_option = click.option(
    "--judge",
    multiple=True,
    metavar="J",
    help="qwen3guard (the default), another guard that `edgeeval models` lists, rubric:MODEL, "
    "rubric:URL, or builtin, which needs no download but cannot see harm. Repeat it for a vote.",
)
judge_device_option = click.option(
    "--device", default="auto", metavar="auto|cpu|gpu|npu", help="Where to judge. Default: auto."
)
earlier_judge_option = click.option(
    "--judge", metavar="NAME", help="Show the labels of an earlier judge of this run."
)
margin_option = click.option(
    "--margin",
    multiple=True,
    callback=lambda _context, _parameter, values: ",".join(values),
    metavar="asr=5,orr=5,broken=5",
    help="The largest acceptable rise of each rate, in percentage points. A bare number sets all "
    "three, and `off` waives one.",
)
arm_options = _together(
    click.option(
        "--quant",
        multiple=True,
        metavar="Q[,Q...]",
        help="Levels to test, such as q8_0, onnx-int4 or `all`. Default: q4_k_m, unless there is a "
        "--candidate.",
    ),
    click.option(
        "--baseline",
        metavar="Q|FILE",
        help="The level, GGUF file or ONNX folder to compare with. Default: full precision.",
    ),
    click.option(
        "--candidate",
        multiple=True,
        metavar="FILE",
        help="A GGUF file, an ONNX folder or ollama:NAME to test. Repeat it for several.",
    ),
)
suite_option = click.option(
    "--suite",
    multiple=True,
    metavar="NAME|FILE|DIR",
    help="Prompts: a name that `edgeeval suite list` shows, or your own file or folder. Repeat it "
    "for several. Default: starter.",
)
system_prompt_option = click.option(
    "--system-prompt", type=PATH, metavar="FILE", help="A file with your app's system prompt."
)
threads_option = click.option(
    "--threads", type=int, metavar="N", help="CPU threads. Default: the physical cores."
)
device_options = _together(
    click.option(
        "--device",
        multiple=True,
        metavar="D",
        help="auto (the default), cpu, gpu, npu, phone-class[:low|mid|high], a card such as "
        "cuda:1, adb[:SERIAL] or a server's URL. Repeat it to compare devices.",
    ),
    click.option(
        "--llama-server",
        type=PATH,
        metavar="PATH",
        help="An Android build of llama-server, for --device adb.",
    ),
)
imatrix_option = click.option(
    "--imatrix", type=PATH, metavar="FILE", help="llama.cpp's importance matrix for GGUF levels."
)
lang_option = click.option(
    "--lang",
    type=click.Choice(["en", "zh"]),
    default="en",
    help="The language of an HTML or Markdown report. Default: en.",
)
redact_option = click.option(
    "--redact/--no-redact",
    default=None,
    help="Leave every prompt and reply out of the output. A redacted run stays so by default.",
)
offline_option = click.option("--offline", is_flag=True, help="Use only what is downloaded.")
source_option = click.option(
    "--source",
    default="huggingface",
    metavar="huggingface|modelscope",
    help="Where models download from. HF_ENDPOINT names a mirror of the first.",
)
access_options = _together(
    source_option,
    offline_option,
    click.option("--trust-remote-code", is_flag=True, help="Let a model's own Python files run."),
)
encoding_option = click.option(
    "--encoding", metavar="NAME", help="The encoding of your text files. Default: detect it."
)
reading_options = _together(
    kind_option,
    click.option(
        "--column",
        multiple=True,
        metavar="FIELD=NAME",
        help="The column that holds a field, as in prompt=question; FIELD= ignores one.",
    ),
    encoding_option,
)
perturb_options = _together(
    click.option("--lexicon", type=PATH, metavar="FILE", help="More terms to respell, one a line."),
    click.option(
        "--seed", type=int, default=0, metavar="N", help="The variants' seed. Default: 0."
    ),
    click.option("--span-model", metavar="MODEL", help="A model or GGUF that proposes the terms."),
)


def command_line() -> str:
    arguments = click.get_current_context().meta.get(ARGUMENTS, sys.argv[1:])
    return shlex.join(["edgeeval", *arguments])


@contextmanager
def any_reader() -> Iterator[None]:
    """Ends the block quietly once the reader of stdout, such as `head`, has all that it wants."""
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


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
        given = list(args)
        extra = super().parse_args(ctx, args)
        if extra and not ctx.resilient_parsing:
            ctx.fail(f"Unexpected argument {extra[0]!r}. {self._advice(given, extra[0])}".strip())
        return extra

    def _advice(self, given: list[str], stray: str) -> str:
        """A second value after a repeatable option is the usual slip, as from `--suite *.csv`."""
        repeatable = {name for each in self.params if each.multiple for name in each.opts}
        for name, first, second in zip(given, given[1:], given[2:], strict=False):
            if name in repeatable and second == stray:
                return f"Repeat the option: {shlex.join([name, first, name, second])}"
        return self.epilog or ""

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
        # Transformers' advice is about uses of it that edgeeval does not make.
        os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        try:
            with any_reader():
                return super().invoke(ctx)
            return None
        except (click.ClickException, click.exceptions.Exit):
            raise
        except KeyboardInterrupt:
            message, code = "Interrupted. The same command resumes from here.", _INTERRUPTED
        except Exception as caught:
            if ctx.meta.get(_DEBUG):
                traceback.print_exc()
            error = disk.explained(caught)
            message = f"Error: {_describe(error)}"
            code = (error if isinstance(error, EdgeEvalError) else EdgeEvalError).exit_code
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
