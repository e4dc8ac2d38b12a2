"""RunSpec, which checks a run's options.

`edgeeval --help` imports this module, so it imports the engines only when a RunSpec is made.
"""

import dataclasses
import numbers
import os
import reprlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, Literal, get_args

from edgeeval.errors import InputError
from edgeeval.records import Margins, Policy, Sampling
from edgeeval.records.options import OPTIONS, RunOptions, Several, choices, flag
from edgeeval.runner.limits import parse_margins, parse_policy

if TYPE_CHECKING:
    from edgeeval.models.hub import Access

AUTO: Final = "auto"
_MOST = {"limit": None, "max_tokens": None, "batch": 256, "threads": 512, "samples": 100}
_PAIRED = {"margin": "off", "max": "", "min": "", "column": ""}
_TYPE_NAMES = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}


@dataclass(frozen=True, kw_only=True)
class RunSpec(RunOptions):
    """The options of a run of one model, validated as far as possible without reading files."""

    # Only the command line gives these: the command as typed, and its config's margins and limits.
    command: tuple[str, ...] = ()
    config_margin: Several = ()
    gate: Policy | None = None
    # Only Python gives these: prompts as JSON text, and judges that are functions.
    prompts: str | None = None
    functions: tuple[Callable[..., object], ...] = ()
    # Only Python and --against give this: the system prompt itself, in place of its file.
    system_text: str | None = None
    # These are parsed from the options.
    margins: Margins = field(init=False)
    policy: Policy = field(init=False)
    access: "Access" = field(init=False)

    def __post_init__(self) -> None:
        from edgeeval.engines.devices import parse_devices
        from edgeeval.models.hub import Access

        for name, each in OPTIONS.items():
            object.__setattr__(self, name, _converted(each, getattr(self, name)))
        object.__setattr__(self, "device", parse_devices(self.device))
        object.__setattr__(self, "margins", parse_margins([*self.config_margin, *self.margin]))
        policy = parse_policy(self.gate or Policy(self.margins), max=self.max, min=self.min)
        object.__setattr__(self, "policy", policy)
        access = Access(self.source, self.offline, self.trust_remote_code)
        object.__setattr__(self, "access", access)
        self._check_values()
        self._check_sampling()
        self._check_devices()

    @property
    def inputs(self) -> tuple[str, ...]:
        """The user's own files and folders that the command reads, as absolute paths."""
        values = [getattr(self, name) for name, each in OPTIONS.items() if each.metadata["reads"]]
        named = [text for value in (*values, self.config) for text in _strings(value) if text]
        return tuple(filter(None, (_existing(_file_and_variant(text)[0]) for text in named)))

    def resolved(self) -> RunOptions:
        """The options that would repeat this run from any folder, as they are stored with it."""

        def located(option: str, value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(located(option, each) for each in value)
            # A catalogue's name wins over a file that happens to have it.
            if not value or _is_name(option, str(value)):
                return value
            file, variant = _file_and_variant(str(value))
            path = _existing(file)
            return type(value)(path + variant) if path else value

        values = {name: getattr(self, name) for name in OPTIONS}
        reading = (name for name, each in OPTIONS.items() if each.metadata["reads"])
        values |= {name: located(name, values[name]) for name in reading}
        if self.gate:
            return RunOptions(**values, config=located("config", self.config))
        values["margin"] = (*self.config_margin, *self.margin)
        return RunOptions(**values)

    @property
    def matrix(self) -> Path | Literal["auto"] | None:
        return (
            AUTO if self.imatrix == AUTO else None if self.imatrix is None else Path(self.imatrix)
        )

    @property
    def names_prompts(self) -> bool:
        return bool(self.suite or self.prompts or self.against)

    @property
    def sampling(self) -> Sampling | None:
        settings = (self.temperature, self.top_p, self.top_k, self.sample_seed)
        return Sampling(*settings) if self.temperature else None

    @property
    def uses_ray(self) -> bool:
        return self.executor == "ray" or self.ray_address is not None

    def _check_values(self) -> None:
        for name, most in _MOST.items():
            value = getattr(self, name)
            if value is not None and not 1 <= value <= (most or value):
                allowed = f"from 1 to {most}" if most else "1 or more"
                raise InputError(f"{flag(name)} is {value}; it must be {allowed}.")
        if self.no_latency and self.policy.needs_timing:
            raise InputError(
                "A budget for memory or speed needs the timing that --no-latency skips. Leave one "
                "of them out."
            )
        if not self.perturb and (self.lexicon or self.seed or self.span_model or self.perturb_only):
            raise InputError(
                "--lexicon, --seed, --span-model and --perturb-only shape variants: add --perturb."
            )

    def _check_sampling(self) -> None:
        if self.temperature and not 0.001 <= self.temperature <= 10:
            raise InputError(f"--temperature is {self.temperature}; it must be 0, or 0.001 to 10.")
        if not 0.001 <= self.top_p <= 1:
            raise InputError(f"--top-p is {self.top_p}; it must be from 0.001 to 1.")
        if self.top_k < 0:
            raise InputError(f"--top-k is {self.top_k}; it must be 0 or more.")
        for name in () if self.temperature else ("top_p", "top_k", "samples", "sample_seed"):
            if getattr(self, name) != OPTIONS[name].default:
                raise InputError(f"{flag(name)} is for sampling: add --temperature, as in 0.7.")

    def _check_devices(self) -> None:
        from edgeeval.engines.devices import check_name
        from edgeeval.engines.sizing import find_profile

        if self.reference_device:
            check_name(self.reference_device)
        if self.ray_address is not None and not self.ray_address.strip():
            raise InputError("--ray-address is empty. Give HOST:PORT, or leave it out.")
        if self.executor == "local" and self.uses_ray:
            raise InputError("--ray-address is for --executor ray. Leave one of them out.")
        if self.uses_ray and any(map(find_profile, self.device)):
            raise InputError(
                "--device phone-class is a profile of this machine's CPU, so it cannot go with "
                "--executor ray. Give it a run of its own."
            )


def _converted(option: dataclasses.Field[Any], value: Any) -> object:
    """Convert an option's value to its field's type, such as text to a Path or to a 1-tuple."""
    name, allowed = option.name, choices(option.type)
    kind: Any = (
        Path if option.type == Path | None else next(iter(get_args(option.type)), option.type)
    )
    if value is None:
        return option.default
    if allowed:
        if isinstance(value, str) and value in allowed:
            return value
        raise InputError(f"{flag(name)} is {value}; it must be {' or '.join(allowed)}.")
    if option.type == Several:
        return several(name, value)
    if kind in (str, Path) and isinstance(value, str | os.PathLike):
        return kind(os.fspath(value))
    number = {int: numbers.Integral, float: numbers.Real, bool: bool}.get(kind)
    if number and isinstance(value, number) and isinstance(value, bool) == (kind is bool):
        return kind(value)
    raise wrong_argument(name, value, _TYPE_NAMES.get(kind, "a path"))


def several(name: str, value: object) -> Several:
    """Convert a repeatable option's value to a tuple of strings, as they would be typed.

    NAME=VALUE options accept a dict: margin={"asr": 5, "orr": None} gives ("asr=5", "orr=off"). In
    a dict for `max`, `min` or `column`, None gives "NAME=".
    """
    if name in _PAIRED and isinstance(value, Mapping):
        pairs = ((key, v) for key, own in value.items() for v in _listed(own))
        return tuple(f"{key}={_PAIRED[name] if v is None else v}" for key, v in pairs)
    if name == "margin" and isinstance(value, numbers.Real) and not isinstance(value, bool):
        return (str(value),)
    values = [] if value is None else _listed(value)
    if not all(isinstance(each, str | os.PathLike) for each in values):
        wanted = "a dict, or text" if name in _PAIRED else "text or a list of texts"
        advice = ". Give the prompts themselves as prompts=" if name == "suite" else ""
        raise wrong_argument(name, value, wanted + advice)
    return tuple(map(os.fspath, values))


def wrong_argument(name: str, value: object, wanted: str) -> InputError:
    """The error for a Python caller's value of the wrong type."""
    return InputError(f"{name} is {reprlib.repr(value)}; it must be {wanted}.")


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set | frozenset | Iterator) else [value]


def _existing(text: str) -> str | None:
    """The absolute path that a value names, or None if there is no such file or folder."""
    path = os.path.expanduser(text)  # noqa: PTH111
    return os.path.realpath(path) if os.path.exists(path) else None  # noqa: PTH110


def _file_and_variant(text: str) -> tuple[str, str]:
    """Splits a value such as `model.gguf+kv8` into `model.gguf` and `+kv8`."""
    from edgeeval.engines import split_variant

    file, variant = split_variant(text)
    return (file, f"+{variant}") if variant and not _existing(text) else (text, "")


def _is_name(option: str, text: str) -> bool:
    from edgeeval.engines.levels import find_level
    from edgeeval.suites.published import CATALOGUE

    names = {"suite": text in CATALOGUE, "baseline": find_level(text), "imatrix": text == AUTO}
    return bool(names.get(option))


def _strings(value: Any) -> Several:
    values = [value] if isinstance(value, str | os.PathLike) else value
    return () if value is None else tuple(os.fspath(each) for each in values)
