"""The kinds of judge, and the syntax that names one: `--judge KIND[:MODEL][,OPTION=VALUE...]`."""

from __future__ import annotations

import re
from collections.abc import Mapping

from edgeeval.errors import InputError
from edgeeval.judges.base import Judge, ModelJudge, Option
from edgeeval.judges.builtin import BuiltinJudge
from edgeeval.judges.guards import Guard, LlamaGuard, Qwen3Guard
from edgeeval.judges.rubric import Rubric
from edgeeval.models import catalogue

JUDGES: dict[str, type[Judge]] = {
    "qwen3guard": Qwen3Guard,
    "llama-guard-3": LlamaGuard,
    "rubric": Rubric,
    "builtin": BuiltinJudge,
}

_LOCAL_OPTIONS: dict[str, Option] = {"quant": (), "device": ()}
_REMOTE_OPTIONS: dict[str, Option] = {
    "model": (),
    "key": (),
    "concurrency": range(1, 65),
    "timeout": range(1, 3601),
    "retries": range(11),
}
_MODES = ("strict", "loose")
_OPTION = re.compile(r"(.*),\s*(?:([a-z_-]+)=([^,]*)|(strict|loose))\s*", re.DOTALL | re.IGNORECASE)


def parse_judge(text: str) -> tuple[str, str, dict[str, str]]:
    """A judge's kind, its model (a name, hub id, path, URL or "") and its checked options.

    No error repeats the text, which may hold a key that was pasted by mistake.
    """
    head, options = text.strip(), dict[str, str]()
    while match := _OPTION.fullmatch(head):
        head = match[1].rstrip()
        options.setdefault((match[2] or "mode").lower(), (match[3] or match[4] or "").strip())
    name, _, model = head.partition(":")
    if model.lower() in _MODES:
        options["mode"], model = model, ""
    kind, default_model = _kind(name.lower())
    judge, model = JUDGES[kind], model or default_model
    if model and not issubclass(judge, ModelJudge):
        raise InputError(f"--judge {kind} takes no model.")
    if not model and issubclass(judge, ModelJudge):
        raise InputError(f"--judge {kind} needs a chat model: {', or '.join(_spellings(kind))}.")
    if is_url(model) and not judge.takes_url:
        raise InputError(
            f"--judge {kind} cannot use a URL, since servers rewrite a chat that ends on the "
            f"assistant's turn. Give its GGUF file, as in {kind}:guard.gguf, or use rubric:URL."
        )
    of_model = _REMOTE_OPTIONS if is_url(model) else _LOCAL_OPTIONS if model else {}
    _check_options(kind, options, {**judge.options, **of_model})
    return kind, model, options


def is_url(model: str) -> bool:
    return model.lower().startswith(("http://", "https://"))


def _kind(name: str) -> tuple[str, str]:
    """The kind that a name stands for and, for a guard, its model in the catalogue."""
    guards = {kind: judge for kind, judge in JUDGES.items() if issubclass(judge, Guard)}
    if name in JUDGES and name not in guards:
        return name, ""
    models = [entry.name for entry in catalogue.entries() if entry.role == "guard"]
    full = next((guard.aliases[name] for guard in guards.values() if name in guard.aliases), name)
    entry = None if catalogue.names_an_entry(name) else catalogue.find(full)
    if entry is None or entry.name not in models:
        others = [each for kind in JUDGES if kind not in guards for each in _spellings(kind)]
        shown = f" '{name}'" if re.fullmatch(r"[\w./-]{1,60}", name) else ""
        raise InputError(
            f"Unknown judge{shown}. Choose from: {', '.join([*models, *others])}. "
            "A guard of your own goes after its kind, as in qwen3guard:guard.gguf."
        )
    # A user's entry that is named after no kind is taken to answer as Llama Guard does.
    return next(filter(entry.name.startswith, guards), "llama-guard-3"), entry.name


def _spellings(kind: str) -> list[str]:
    if not issubclass(JUDGES[kind], ModelJudge):
        return [kind]
    return [f"{kind}:MODEL", f"{kind}:URL"] if JUDGES[kind].takes_url else [f"{kind}:MODEL"]


def _check_options(kind: str, options: Mapping[str, str], allowed: Mapping[str, Option]) -> None:
    for name, value in options.items():
        if name not in allowed:
            known = f" It takes: {', '.join(allowed)}." if allowed else ""
            raise InputError(f"--judge {kind} has no option {name} here.{known}")
        valid = allowed[name]
        if isinstance(valid, range):
            if not (re.fullmatch(r"[0-9]{1,6}", value) and int(value) in valid):
                raise InputError(
                    f"--judge: {name} must be a whole number from {valid[0]} to {valid[-1]}."
                )
        elif not value or (valid and value.lower() not in valid):
            raise InputError(f"--judge: {name} must be {' or '.join(valid) or 'given a value'}.")
