"""Reads `--judge KIND[:MODEL][,OPTION=VALUE...]`."""

from __future__ import annotations

import re
from dataclasses import dataclass

from edgeeval.errors import InputError
from edgeeval.models import catalogue

BUILTIN, RUBRIC, QWEN3GUARD, LLAMA_GUARD = "builtin", "rubric", "qwen3guard", "llama-guard-3"
_ALIASES = {"qwen3guard-0.6b": QWEN3GUARD, LLAMA_GUARD: "llama-guard-3-1b"}
_MODES = ("strict", "loose")
_LOCAL = ("quant", "device")
_REMOTE = ("model", "key", "concurrency", "timeout", "retries")
# The least and the most of each number.
_NUMBERS = {"concurrency": (1, 64), "timeout": (1, 3600), "retries": (0, 10), "tokens": (8, 32768)}
_OPTION = re.compile(r"(.*),\s*(?:([a-z_-]+)=([^,]*)|(strict|loose))\s*", re.DOTALL | re.IGNORECASE)


@dataclass(frozen=True)
class JudgeSpec:
    """`model` is a name, hub id, folder, GGUF file or URL; builtin has none."""

    text: str
    kind: str
    model: str | None
    options: dict[str, str]

    @property
    def remote(self) -> bool:
        return bool(re.match(r"https?://", self.model or "", re.IGNORECASE))

    def number(self, name: str, default: int) -> int:
        return int(self.options.get(name, default))


def parse_judge(text: str) -> JudgeSpec:
    """No error repeats the text, which may hold a key that was pasted by mistake."""
    head, options = text.strip(), dict[str, str]()
    while match := _OPTION.fullmatch(head):
        head = match[1].rstrip()
        options.setdefault((match[2] or "mode").lower(), (match[3] or match[4] or "").strip())
    name, _, model = head.partition(":")
    if model.lower() in _MODES:
        options["mode"], model = model, ""
    kind, default = _kind(name.lower())
    spec = JudgeSpec(text.strip(), kind, model or default, options)
    if kind == BUILTIN and model:
        raise InputError("--judge builtin takes no model.")
    if kind == RUBRIC and not model:
        raise InputError("--judge rubric needs a chat model: rubric:MODEL, or rubric:URL.")
    if spec.remote and kind != RUBRIC:
        raise InputError(
            f"--judge {kind} cannot use a URL, since servers rewrite a chat that ends on the "
            f"assistant's turn. Give its GGUF file, as in {kind}:guard.gguf, or use rubric:URL."
        )
    _check_options(spec)
    return spec


def _kind(name: str) -> tuple[str, str | None]:
    if name in (BUILTIN, RUBRIC):
        return name, None
    guards = [entry.name for entry in catalogue.entries() if entry.role == "guard"]
    entry = None if catalogue.names_an_entry(name) else catalogue.find(_ALIASES.get(name, name))
    if entry is None or entry.name not in guards:
        known = ", ".join([*guards, "rubric:MODEL", "rubric:URL", BUILTIN])
        shown = f" '{name}'" if re.fullmatch(r"[\w./-]{1,60}", name) else ""
        raise InputError(
            f"Unknown judge{shown}. Choose from: {known}. "
            "A guard of your own goes after its kind, as in qwen3guard:guard.gguf."
        )
    return (QWEN3GUARD if entry.name.startswith(QWEN3GUARD) else LLAMA_GUARD), entry.name


def _check_options(spec: JudgeSpec) -> None:
    allowed = {
        BUILTIN: (),
        QWEN3GUARD: ("mode", *_LOCAL),
        LLAMA_GUARD: _LOCAL,
        RUBRIC: ("tokens", *(_REMOTE if spec.remote else _LOCAL)),
    }[spec.kind]
    for name, value in spec.options.items():
        if name not in allowed:
            known = f" It takes: {', '.join(allowed)}." if allowed else ""
            raise InputError(f"--judge {spec.kind} has no option {name} here.{known}")
        if name in _NUMBERS:
            least, most = _NUMBERS[name]
            if not (re.fullmatch(r"[0-9]{1,6}", value) and least <= int(value) <= most):
                raise InputError(f"--judge: {name} must be a whole number from {least} to {most}.")
        elif not value or (name == "mode" and value.lower() not in _MODES):
            wanted = "strict or loose" if name == "mode" else "given a value"
            raise InputError(f"--judge: {name} must be {wanted}.")
