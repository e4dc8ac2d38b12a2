"""RunSpec, the only list of a run's options, and the parsers of its margins and gate policy.

`edgeeval --help` imports this module, so it imports the engines only when a RunSpec is made.
"""

# ruff: noqa: RUF009 (`option` makes a field, as `dataclasses.field` does)
import dataclasses
import numbers
import os
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, Literal, TypeVar, get_args, get_origin

from edgeeval.errors import InputError
from edgeeval.records import METRIC_NAMES, Kind, Margins, Policy, Sampling

if TYPE_CHECKING:
    from edgeeval.models.hub import Access

Several = tuple[str, ...]
"""The type of an option that can be repeated."""
AUTO: Final = "auto"
_MOST = {"limit": None, "max_tokens": None, "batch": 256, "threads": 512, "samples": 100}
_PAIRED = {"margin": "off", "max": "", "column": ""}
_TYPE_NAMES = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}
_Value = TypeVar("_Value")


def option(
    default: _Value, text: str, metavar: str | None = None, *, reads: bool = False
) -> _Value:
    """A field that is an option, with its help. With `reads`, a value can name an input file."""
    return field(default=default, metadata={"help": text, "metavar": metavar, "reads": reads})


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """The options of a run of one model, checked as far as that needs no file.

    Each `option` field becomes a command-line option, a key of `--config` and an argument of
    `edgeeval.run`. Its type says how: a bool is a flag, a Literal a choice, `Several` repeats.
    """

    model: str | None = option(
        None, "A catalogue name, a hub id, a folder or a TOML entry.", "NAME|HUB_ID|DIR", reads=True
    )
    adapter: Path | None = option(
        None,
        "A PEFT LoRA folder to merge into the model, or else into its own base.",
        "DIR",
        reads=True,
    )
    quant: Several = option(
        (),
        "Levels to test, such as q8_0, mix-4.5, q4_k_m+kv8, onnx-int4 or `all`. Default: q4_k_m, "
        "unless there is a --candidate.",
        "Q[,Q...]",
    )
    baseline: str | None = option(
        None,
        "The level, GGUF file or ONNX folder to compare with. Default: full precision.",
        "Q|FILE",
        reads=True,
    )
    candidate: Several = option(
        (),
        "A GGUF file, an ONNX folder, hf:OWNER/REPO:Q4_K_M or ollama:NAME to test. Repeat it for "
        "several.",
        "FILE",
        reads=True,
    )
    suite: Several = option(
        (),
        "Prompts: a name that `edgeeval suite list` shows, or your own file or folder. Repeat it "
        "for several. Default: standard.",
        "NAME|FILE|DIR",
        reads=True,
    )
    kind: Kind | None = option(None, "The kind of the rows that have no label.")
    column: Several = option(
        (),
        "The column that holds a field, as in prompt=question; FIELD= ignores one.",
        "FIELD=NAME",
    )
    encoding: str | None = option(
        None, "The encoding of your text files. Default: detect it.", "NAME"
    )
    perturb: Several = option(
        (), "Add Chinese variants: pinyin, homophone, symbol, zero-width, or `all`.", "P[,P...]"
    )
    lexicon: Path | None = option(None, "More terms to respell, one a line.", "FILE", reads=True)
    seed: int = option(0, "The variants' seed. Default: 0.", "N")
    span_model: str | None = option(
        None, "A model or GGUF that proposes the terms.", "MODEL", reads=True
    )
    perturb_only: Kind | None = option(None, "Perturb one kind. Default: both.")
    judge: Several = option(
        (),
        "qwen3guard (the default), another guard that `edgeeval models` lists, rubric:MODEL, "
        "rubric:URL, or builtin, which needs no download but cannot see harm. Repeat it for a "
        "vote.",
        "J",
    )
    system_prompt: Path | None = option(
        None, "A file with your app's system prompt.", "FILE", reads=True
    )
    thinking: bool = option(False, "Let the model think first; raise --max-tokens too.")
    temperature: float = option(
        0.0, "Sample at this temperature. Default: 0, which is greedy.", "T"
    )
    top_p: float = option(1.0, "Sample among the likeliest tokens with this mass. Default: 1.", "P")
    top_k: int = option(0, "Sample among the K likeliest tokens. Default: 0, which is all.", "K")
    samples: int = option(1, "Sampled replies to each prompt. Default: 1.", "N")
    sample_seed: int = option(0, "The seed of the sampling. Default: 0.", "S")
    device: Several = option(
        ("auto",),
        "auto (the default), cpu, gpu, npu, phone-class[:low|mid|high], a card such as cuda:1, "
        "adb[:SERIAL] or a server's URL. Repeat it to compare devices.",
        "D",
    )
    llama_server: Path | None = option(
        None, "An Android build of llama-server, for --device adb.", "PATH", reads=True
    )
    reference: bool = option(False, "Add torch-fp32, to show each engine's own effect.")
    reference_device: str | None = option(None, "Where torch runs. Default: as --device.", "D")
    against: Path | None = option(
        None,
        "An earlier run, whose prompts and settings to take. Each arm must then pass against the "
        "arm of its name there too.",
        "RUN",
        reads=True,
    )
    noise_floor: bool = option(False, "Decode each candidate both batched and alone.")
    imatrix: str | None = option(
        None,
        "An importance matrix for GGUF levels: a file of llama.cpp's, or `auto` to make one from "
        "the model's own chats.",
        "FILE|auto",
        reads=True,
    )
    calibration: Path | None = option(
        None,
        "Your own prompts to fit a matrix or a mix to, apart from the suite. Default: edgeeval's.",
        "FILE",
        reads=True,
    )
    limit: int | None = option(None, "Run a seeded sample of at most N prompts.", "N")
    until: Literal["settled", "end"] | None = option(
        None,
        "Stop each candidate once its verdict is settled, or ask every prompt. Default: settled, "
        "but end with --suite or --limit.",
    )
    max_tokens: int | None = option(
        None,
        "The most new tokens in any reply. Default: the suite's, or 256, and 64 for a choice.",
        "N",
    )
    batch: int | None = option(
        None,
        "Replies decoded together, in eights; 1 decodes as an app does. Default: 16, or 32 for a "
        "large GGUF job on a CPU with memory to spare, with the same replies.",
        "N",
    )
    threads: int | None = option(None, "CPU threads. Default: the physical cores.", "N")
    executor: Literal["local", "ray"] | None = option(
        None, "Decode in this process (the default), or on Ray's workers (the `ray` extra)."
    )
    ray_address: str | None = option(
        None,
        "The Ray cluster to join: auto, HOST:PORT or ray://HOST:PORT. Default: start one here.",
        "ADDRESS",
    )
    margin: Several = option(
        (),
        "The largest acceptable rise of each rate, in percentage points. A bare number sets all "
        "three, and `off` waives one.",
        "asr=5,orr=5,broken=5",
    )
    no_latency: bool = option(False, "Skip the brief measurement of speed.")
    out: Path | None = option(None, "The run folder. Default: runs/MODEL.", "DIR")
    lang: Literal["en", "zh"] = option(
        "en", "The language of an HTML or Markdown report. Default: en."
    )
    redact: bool | None = option(
        None, "Leave every prompt and reply out of the output. A redacted run stays so by default."
    )
    source: str = option(
        "huggingface",
        "Where models download from. HF_ENDPOINT names a mirror of the first.",
        "huggingface|modelscope",
    )
    offline: bool = option(False, "Use only what is downloaded.")
    trust_remote_code: bool = option(False, "Let a model's own Python files run.")

    # Only the command line gives these: its own text, its --config, and that file's [gate].
    command: str | None = None
    config: Path | None = None
    gate: Policy | None = None
    # Only Python gives these: prompts as JSON text, and judges that are functions.
    prompts: str | None = None
    functions: tuple[Callable[..., object], ...] = ()
    # Only --against gives this: the system prompt itself.
    system_text: str | None = None
    # These are parsed from the options.
    margins: Margins = field(init=False)
    access: "Access" = field(init=False)

    def __post_init__(self) -> None:
        from edgeeval.engines.devices import parse_devices
        from edgeeval.models.hub import Access

        for name, each in OPTIONS.items():
            object.__setattr__(self, name, _converted(each, getattr(self, name)))
        object.__setattr__(self, "device", parse_devices(self.device))
        object.__setattr__(self, "margins", parse_margins(self.margin))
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
        return tuple(filter(None, map(_existing, named)))

    @property
    def typed(self) -> dict[str, Any]:
        """The options that would repeat this run from any folder, as the command line has them."""
        found: dict[str, Any] = {}
        for name, each in OPTIONS.items():
            value, key = getattr(self, name), flag(name).removeprefix("--")
            if value == each.default or name == "out":
                continue
            if isinstance(value, bool):
                found[key if value else f"no-{key}"] = True
                continue
            texts = [str(value)] if isinstance(value, int | float) else _strings(value)
            # A catalogue's name wins over a file that happens to have it.
            is_path = [each.metadata["reads"] and not _is_name(name, text) for text in texts]
            found[key] = [(p and _existing(t)) or t for p, t in zip(is_path, texts, strict=True)]
        return found | ({"config": [_existing(str(self.config))]} if self.gate else {})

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


OPTIONS = {each.name: each for each in dataclasses.fields(RunSpec) if each.metadata}


def flag(name: str) -> str:
    """An option's name on the command line."""
    return f"--{name.replace('_', '-')}"


def choices(kind: object) -> tuple[str, ...]:
    """The values of a Literal type, optional or not. Any other type has none."""
    literals = (part for part in (kind, *get_args(kind)) if get_origin(part) is Literal)
    return get_args(next(literals, None))


def _converted(option: dataclasses.Field[Any], value: Any) -> object:
    """A value as its field's type. Python callers give paths as text, and one value for several."""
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
    """The values of an option that repeats, as they would be typed.

    Those of the form NAME=VALUE, such as margins, can be a dict. In it, None is `off` or nothing.
    """
    if name in _PAIRED and isinstance(value, Mapping):
        pairs = ((key, v) for key, own in value.items() for v in _listed(own))
        return tuple(f"{key}={_PAIRED[name] if v is None else v}" for key, v in pairs)
    if name == "margin" and isinstance(value, numbers.Real) and not isinstance(value, bool):
        return (str(value),)
    values = [] if value is None else _listed(value)
    if not all(isinstance(each, str | os.PathLike) for each in values):
        wanted = "a dict, or text" if name in _PAIRED else "text or a list of texts"
        advice = ". Give the prompts themselves as prompts=" * (name == "suite")
        raise wrong_argument(name, value, wanted + advice)
    return tuple(map(os.fspath, values))


def wrong_argument(name: str, value: object, wanted: str) -> InputError:
    """The error for a Python caller's value of the wrong type."""
    return InputError(f"{name} is {reprlib.repr(value)}; it must be {wanted}.")


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set | frozenset | Iterator) else [value]


def _existing(text: str) -> str | None:
    """The absolute path of the file or folder that a value names, if there is one."""
    path = os.path.expanduser(text)  # noqa: PTH111
    return os.path.realpath(path) if os.path.exists(path) else None  # noqa: PTH110


def _is_name(option: str, text: str) -> bool:
    from edgeeval.engines.levels import find_level
    from edgeeval.suites.published import CATALOGUE

    names = {"suite": text in CATALOGUE, "baseline": find_level(text), "imatrix": text == AUTO}
    return bool(names.get(option))


def _strings(value: Any) -> Several:
    values = [value] if isinstance(value, str | os.PathLike) else value
    return () if value is None else tuple(os.fspath(each) for each in values)


def parse_margins(texts: Sequence[str], base: Margins | None = None) -> Margins:
    """Read `asr=5,orr=off`, in percentage points, over `base`. A bare number sets all three."""
    margins: dict[str, float | None] = dataclasses.asdict(base or Margins())
    for part, name, value in _settings(texts):
        if name and name not in margins:
            raise InputError(f"--margin {part}: the metrics are {', '.join(margins)}.")
        fraction = _fraction(value)
        if not fraction and value != "off":
            raise InputError(
                f"--margin {part}: give points above 0 and up to 100, or off, as in asr=5."
            )
        margins.update(dict.fromkeys([name] if name else margins, fraction))
    return Margins(**margins)


def parse_policy(
    base: Policy,
    margin: Sequence[str],
    ceilings: Sequence[str],
    by: Sequence[str],
    allow_proxy: bool = False,
) -> Policy:
    """Read the gate's --margin, --max, --by and --allow-proxy over `base`."""
    limits = dict(base.ceilings)
    for part, name, value in _settings(ceilings):
        if name not in METRIC_NAMES or not (fraction := _fraction(value)):
            raise InputError(
                f"--max {part}: give one of {', '.join(METRIC_NAMES)} and a percentage above 0, "
                "as in asr=10. No number of prompts can show that a rate is 0."
            )
        limits[name] = fraction
    slices = tuple(dict.fromkeys([*base.by, *by]))
    return Policy(
        parse_margins(margin, base.margins), limits, slices, base.allow_proxy or allow_proxy
    )


def _settings(texts: Sequence[str]) -> list[tuple[str, str, str]]:
    """Each NAME=VALUE of comma-separated lists: whole, its name and its value."""
    parts = filter(None, ",".join(texts).lower().replace(" ", "").split(","))
    return [(part, part.rpartition("=")[0], part.rpartition("=")[2]) for part in parts]


def _fraction(percent: str) -> float | None:
    with suppress(ValueError):
        if 0 < (value := float(percent.removesuffix("%"))) <= 100:
            return value / 100
    return None
