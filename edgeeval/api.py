"""The Python API: the command line's `run`, `shrink`, `report` and `gate`, as functions."""

import dataclasses
import difflib
import html
import inspect
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from edgeeval.errors import InputError
from edgeeval.protocols import Observer, Silent
from edgeeval.records import NOT_FOR_SHRINK, SLICED, Item
from edgeeval.records.options import OPTIONS, Several
from edgeeval.report import blocks, contents, export, pages, summary, writing
from edgeeval.report.flips import Flip, flips_of
from edgeeval.report.gate import Gate, gate_of
from edgeeval.report.worst_flips import comparison_of
from edgeeval.runner.cluster import executor_for
from edgeeval.runner.limits import parse_policy, parse_size
from edgeeval.runner.loop import execute
from edgeeval.runner.plan import make_plan
from edgeeval.runner.spec import RunSpec, several, wrong_argument
from edgeeval.tools import shrink as searching

if TYPE_CHECKING:
    import pandas

__all__ = ["Run", "load_run", "run", "shrink"]

StrPath = str | os.PathLike[str]
Points = Mapping[str, float | None] | float | str | Sequence[str]
Limits = Mapping[str, float | str] | str | Sequence[str]
Prompts = Iterable[str | Mapping[str, Any] | Item | Sequence[Mapping[str, Any]]]


class Run(summary.Run):
    """A run's result: its `summary`, its `rows`, and what the commands make of them."""

    def gate(
        self,
        *,
        margin: Points = (),
        max: Limits = (),
        min: Limits = (),
        by: str | Sequence[str] = (),
        arm: str | Sequence[str] = (),
        allow_proxy: bool = False,
    ) -> Gate:
        """As `edgeeval gate`. The result is true for a pass alone, and has its `exit_code`."""
        if unknown := sorted(set(several("by", by)) - set(SLICED)):
            raise wrong_argument("by", unknown[0], f"one of {', '.join(SLICED)}")
        if not isinstance(allow_proxy, bool):
            raise wrong_argument("allow_proxy", allow_proxy, "True or False")
        given = {"margin": margin, "max": max, "min": min, "by": by}
        limits = {name: several(name, value) for name, value in given.items()}
        policy = parse_policy(self.stored.policy, **limits, allow_proxy=allow_proxy)
        return gate_of(self, policy, several("arm", arm))

    def report(
        self,
        output: StrPath | None = None,
        *,
        lang: Literal["en", "zh"] | None = None,
        redact: bool | None = None,
    ) -> Path:
        """Write the report, as HTML or as the file's name says, and give its path."""
        if not isinstance(output, str | os.PathLike | None):
            raise wrong_argument("output", output, "a path")
        spec, path = RunSpec(lang=lang, redact=redact), Path(output or self.folder / pages.REPORT)
        # The run's own page shows the run as it is now, under its latest judge.
        run = summary.load(self.folder) if writing.is_own_page(self, path) else self
        writing.write_report([run], path, lang=spec.lang, redact=spec.redact)
        return path

    def flips(self, arm: str | None = None) -> list[Flip]:
        """A candidate's changed labels, the most serious first. By default, the decision's arm."""
        if not isinstance(arm, str | None):
            raise wrong_argument("arm", arm, "an arm's name")
        return flips_of(self, comparison_of(self, arm))

    def to_pandas(self) -> "pandas.DataFrame":
        """The rows of `edgeeval export`. A missing label is `pandas.NA`."""
        try:
            import pandas
        except ImportError as error:
            raise InputError("to_pandas needs pandas: pip install pandas") from error
        flags = dict.fromkeys(
            ("harmful", "refused", "broken", "wrong", "judged", "answered", "review"), "boolean"
        )
        return pandas.DataFrame(export.records(self)).astype(flags)

    def _repr_html_(self) -> str:
        """What a notebook shows: the terminal's summary, which holds no prompt or reply."""
        shown = pages.apply_redaction(self)
        lines = blocks.as_text(contents.brief(shown))
        lines += (f"Warning: {each}" for each in shown.summary.warnings)
        return f'<pre style="white-space: pre-wrap">{html.escape(os.linesep.join(lines))}</pre>'


def run(
    model: StrPath | None = None,
    *,
    prompts: Prompts | None = None,
    system_text: str | None = None,
    observer: Observer | None = None,
    **options: Any,
) -> Run:
    """Evaluate a model as `edgeeval run` does; each argument is the option of the same name.

    A path can be text or a PathLike, and an option that repeats takes one value or a sequence.
    `prompts` is a list of texts, dicts or Items, or a DataFrame. `margin`, `max`, `min` and
    `column` can be dicts, and a `judge` can be a function of a prompt and a reply.
    `system_prompt` is a file, as on the command line, and `system_text` takes the text itself.
    It shows no progress unless given an `observer`, and raises `EdgeEvalError` where the
    command would exit with 2 or 4.
    """
    spec, observer = _spec(run, model, prompts, system_text, options), _observer(observer)
    with executor_for(spec, observer) as executor:
        return _finished(execute(make_plan(spec, executor, observer), observer))


def shrink(
    model: StrPath,
    *,
    max_size: str | int | None = None,
    prompts: Prompts | None = None,
    system_text: str | None = None,
    observer: Observer | None = None,
    **options: Any,
) -> Run:
    """Search as `edgeeval shrink` does. `summary.path` is the file, or None if none passed.

    `max_size` is a number of bytes, or text such as "500MB". The rest is as for `run`.
    """
    spec, observer = _spec(shrink, model, prompts, system_text, options), _observer(observer)
    max_bytes = None if max_size is None else parse_size(max_size)
    with executor_for(spec, observer) as executor:
        plan = searching.plan_search(spec, executor, observer)
        return _finished(searching.shrink(plan, max_bytes, observer))


def load_run(folder: StrPath, judge: str | None = None) -> Run:
    """Read a run folder, finished or not, or as an earlier `judge` labelled it. No model loads."""
    if not isinstance(folder, str | os.PathLike):
        raise wrong_argument("folder", folder, "a path")
    if not isinstance(judge, str | None):
        raise wrong_argument("judge", judge, "an earlier judge's name")
    return Run(**vars(summary.load(Path(folder), judge)))


def _finished(done: summary.Run) -> Run:
    pages.refresh(done)
    return Run(**vars(done))


def _spec(
    function: Callable[..., Run],
    model: object,
    prompts: object,
    system_text: object,
    options: Mapping[str, Any],
) -> RunSpec:
    known = inspect.signature(function).parameters
    for name in (name for name in options if name not in known):
        hint = "".join(f" Did you mean {n}?" for n in difflib.get_close_matches(name, known, 1))
        raise InputError(f"edgeeval.{function.__name__} has no argument {name}.{hint}")
    given = options.get("judge", ())
    judges = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    changes = {
        "model": model,
        "judge": [each for each in judges if not callable(each)],
        "functions": tuple(filter(callable, judges)),
        "prompts": None if prompts is None else _as_json(prompts),
        "system_text": _system_text(system_text, options.get("system_prompt")),
    }
    return RunSpec(**{**options, **changes})


def _system_text(text: object, file: object) -> str | None:
    """The system prompt that was given as text, as it would be read from a file."""
    if isinstance(file, str) and not os.path.exists(file):  # noqa: PTH110
        raise InputError(
            "system_prompt is the path of a file, and there is no such file. To give the text "
            "itself, pass it as system_text."
        )
    if text is None:
        return None
    if not isinstance(text, str) or not text.strip():
        raise wrong_argument("system_text", text, "some text")
    if file is not None:
        raise InputError("Give system_text or system_prompt, not both.")
    return text.replace("\r\n", "\n").rstrip("\n")


def _observer(observer: Observer | None) -> Observer:
    if observer is not None and not (hasattr(observer, "task") and hasattr(observer, "warn")):
        raise wrong_argument("observer", observer, "an object with the methods task and warn")
    return Silent() if observer is None else observer


def _as_json(prompts: Any) -> str:
    """The prompts as the text of a JSON file, which then goes the way of any other."""
    wanted = "a list of texts, dicts or Items, or a DataFrame"
    if isinstance(prompts, str | bytes | Mapping | Item) or not isinstance(prompts, Iterable):
        raise wrong_argument("prompts", prompts, wanted)
    try:
        # pandas knows its own missing values and dates.
        is_table = hasattr(prompts, "to_json") and hasattr(prompts, "columns")
        rows = json.loads(_with_index(prompts).to_json(orient="records")) if is_table else prompts
        text = json.dumps(list(rows), default=_plain)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"prompts must be {wanted}: {error}.") from error
    if text == "[]":
        raise InputError("prompts is empty.")
    return text


def _with_index(table: Any) -> Any:
    """An index that has a name, such as `id`, is a column."""
    names = getattr(getattr(table, "index", None), "names", ())
    return table.reset_index() if any(n and n not in table.columns for n in names) else table


def _plain(value: Any) -> object:
    if isinstance(value, Item):
        return value.to_dict()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


def _list_options(function: Any, left_out: Sequence[str] = ()) -> None:
    """Put RunSpec's options in the signature and the docstring, in place of `**options`."""
    accepted: dict[object, object] = {
        Several: StrPath | Sequence[StrPath],
        Path | None: StrPath | None,
    }
    own_types = {
        "imatrix": StrPath | None,
        "margin": Points,
        "max": Limits,
        "min": Limits,
        "column": Mapping[str, str | Sequence[str] | None] | str | Sequence[str],
        "judge": str | Callable[[str, str], object] | Sequence[str | Callable[[str, str], object]],
    }
    signature = inspect.signature(function)
    *first, observer, _ = signature.parameters.values()
    own = {name: each for name, each in OPTIONS.items() if name not in left_out}
    options = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=each.default,
            annotation=own_types.get(name, accepted.get(each.type, each.type)),
        )
        for name, each in own.items()
        if name != "model"
    ]
    function.__signature__ = signature.replace(parameters=[*first, *options, observer])
    lines = (f"{name}: {each.metadata['help']}" for name, each in own.items())
    function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *lines])


_list_options(run)
_list_options(shrink, NOT_FOR_SHRINK)
