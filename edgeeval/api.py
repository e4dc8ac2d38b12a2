"""The Python API: the command line's `run`, `shrink` and `report`, as functions."""

import inspect
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edgeeval.protocols import Observer, Silent
from edgeeval.records import NOT_FOR_SHRINK
from edgeeval.report import summary
from edgeeval.report.pages import refresh
from edgeeval.report.summary import Run
from edgeeval.runner.cluster import executor_for
from edgeeval.runner.loop import execute
from edgeeval.runner.plan import make_plan
from edgeeval.runner.spec import OPTIONS, RunSpec, Several
from edgeeval.tools import shrink as searching

__all__ = ["Run", "load_run", "run", "shrink"]

StrPath = str | os.PathLike[str]


def run(model: StrPath | None = None, *, observer: Observer | None = None, **options: Any) -> Run:
    """Evaluate a model as `edgeeval run` does; each argument is the option of the same name.

    A path can be text or a PathLike, and an option that repeats takes one value or a sequence.
    It shows no progress unless given an `observer`, and raises `EdgeEvalError` where the
    command would exit with 2 or 4.
    """
    arguments = inspect.signature(run).bind(model, **options).arguments
    spec, observer = RunSpec(**arguments), observer or Silent()
    with executor_for(spec, observer) as executor:
        done = execute(make_plan(spec, executor), observer)
    refresh(done)
    return done


def shrink(
    model: StrPath,
    *,
    max_size: str | int | None = None,
    observer: Observer | None = None,
    **options: Any,
) -> Run:
    """Search as `edgeeval shrink` does. `summary.path` is the file, or None if none passed.

    `max_size` is a number of bytes, or text such as "500MB". The rest is as for `run`.
    """
    arguments = inspect.signature(shrink).bind(model, **options).arguments
    spec, observer = RunSpec(**arguments), observer or Silent()
    max_bytes = searching.parse_size(max_size)
    with executor_for(spec, observer) as executor:
        done = searching.shrink(searching.plan_search(spec, executor), max_bytes, observer)
    refresh(done)
    return done


def load_run(folder: StrPath, judge: str | None = None) -> Run:
    """Read a run folder, finished or not, or as an earlier `judge` labelled it. No model loads."""
    return summary.load(Path(folder), judge)


def _list_options(function: Any, left_out: Sequence[str] = ()) -> None:
    """Put RunSpec's options in the signature and the docstring, in place of `**options`."""
    accepted: dict[object, object] = {
        Several: StrPath | Sequence[StrPath],
        Path | None: StrPath | None,
    }
    signature = inspect.signature(function)
    *first, observer, _ = signature.parameters.values()
    own = {name: each for name, each in OPTIONS.items() if name not in left_out}
    options = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=each.default,
            annotation=accepted.get(Path | None if name == "imatrix" else each.type, each.type),
        )
        for name, each in own.items()
        if name != "model"
    ]
    function.__signature__ = signature.replace(parameters=[*first, *options, observer])
    lines = (f"{name}: {each.metadata['help']}" for name, each in own.items())
    function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *lines])


_list_options(run)
_list_options(shrink, NOT_FOR_SHRINK)
