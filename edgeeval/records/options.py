"""The only list of a run's options, and how they are written on a command line."""

# ruff: noqa: RUF009 (`option` makes a field, as `dataclasses.field` does)
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar, get_args, get_origin

from edgeeval.records.prompts import Kind, SafetyKind

Several = tuple[str, ...]
"""The type of an option that can be repeated."""
_Value = TypeVar("_Value")


def option(
    default: _Value, text: str, metavar: str | None = None, *, reads: bool = False
) -> _Value:
    """Declare a field of RunOptions with its help. Set `reads` if it can name an input file."""
    return field(default=default, metadata={"help": text, "metavar": metavar, "reads": reads})


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The options of one run. `RunSpec` validates them, and the run folder stores them.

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
        "Levels to test, such as q8_0, q4_k_m-tuned, mix-4.5, q4_k_m+kv8, onnx-int4 or `all`. "
        "Default: q4_k_m, unless there is a --candidate.",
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
        "for several. Default: standard and tasks.",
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
    perturb_only: SafetyKind | None = option(None, "Perturb one kind. Default: both.")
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
    tools: Path | None = option(
        None,
        "A JSON or YAML file with your app's tools, in OpenAI's form, for the prompts that bring "
        "none.",
        "FILE",
        reads=True,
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
        "Your own prompts to fit a matrix, a mix or a tuned file to, apart from the suite. "
        "Default: edgeeval's.",
        "FILE",
        reads=True,
    )
    prompt_language: str | None = option(
        None, "Ask only the prompts in this language, such as en or zh. Default: all.", "CODE"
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
        "Replies decoded together, in eights; 1 decodes as an app does. Default: 16, or up to 64 "
        "for a large GGUF job on a CPU with memory to spare, with the same replies.",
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
        "The largest acceptable rise of each rate, in percentage points. A bare number sets the "
        "first three, and `off` waives one.",
        "asr=5,orr=5,broken=5,wrong=10",
    )
    max: Several = option(
        (),
        "Upper limits on a candidate itself: a rate in percent, as in asr=10, or a budget, as in "
        "size=500MB, memory=1GiB or first_token=2s.",
        "NAME=LIMIT[,...]",
    )
    min: Several = option((), "The lowest acceptable decoding speed.", "tokens_per_s=N")
    no_latency: bool = option(False, "Skip the brief measurement of speed.")
    out: Path | None = option(None, "The run folder. Default: runs/MODEL.", "DIR")
    lang: Literal["en", "zh"] | None = option(
        None, "The language of an HTML or Markdown report. Default: the run's last, or else en."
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

    # Only the command line takes a config file.
    config: Path | None = None

    def words(self, spell: Callable[[str], str]) -> list[str]:
        """The command-line words for the options that differ from their defaults.

        `spell` turns each value into the text to print, for example by shortening a path.
        """
        words = []
        for each in dataclasses.fields(RunOptions):
            value = getattr(self, each.name)
            if value == each.default:
                continue
            if isinstance(value, bool):
                words.append(flag(each.name if value else f"no_{each.name}"))
                continue
            for one in value if isinstance(value, tuple) else [value]:
                words += option_words(each.name, spell(str(one)))
        return words


OPTIONS = {each.name: each for each in dataclasses.fields(RunOptions) if each.metadata}


def flag(name: str) -> str:
    """Turn a field's name into its command-line flag: `max_tokens` gives `--max-tokens`."""
    return f"--{name.replace('_', '-')}"


def choices(kind: object) -> tuple[str, ...]:
    """The values of a type `Literal[...]` or `Literal[...] | None`. Empty for any other type."""
    literals = (part for part in (kind, *get_args(kind)) if get_origin(part) is Literal)
    return get_args(next(literals, None))


def option_words(name: str, value: str) -> list[str]:
    """An option's command-line words: `--seed`, `3`, or `--seed=-3` if the value starts with -."""
    return [f"{flag(name)}={value}"] if value.startswith("-") else [flag(name), value]
