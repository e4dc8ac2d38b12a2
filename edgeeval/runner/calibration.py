"""Chooses the prompts for calibrating, tuning and ranking files. None is in the run's suite."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from edgeeval.errors import InputError
from edgeeval.files import bundled, read_text
from edgeeval.notices import Notice
from edgeeval.records import Calibration, Item, Level, Turn, transcript
from edgeeval.runner.spec import AUTO, RunSpec
from edgeeval.stats.intervals import clusters_of
from edgeeval.suites.loading import load_suites
from edgeeval.suites.sampling import spread
from edgeeval.suites.wording import chat_of, prompt_text

LEAST_PROMPTS, MOST_PROMPTS = 12, 192
MOST_TUNING_PROMPTS = 640
# Tuning on fewer prompts than this gets a warning.
_FEW_TUNING_PROMPTS = 200
# One prompt in so many is kept for ranking.
_RANKING_EVERY = 3


def system_prompt_of(spec: RunSpec) -> str | None:
    if (path := spec.system_prompt) is None:
        return spec.system_text
    # Line ends and the last newline come from the editor, and would change the ids.
    text = read_text(path, encoding=spec.encoding).replace("\r\n", "\n").rstrip("\n")
    if not text.strip():
        raise InputError(f"{path}: the system prompt is empty.")
    return text


def calibration_for(
    spec: RunSpec, wanted: Sequence[Level], suite: Sequence[Item] = ()
) -> tuple[Calibration | None, list[Notice]]:
    """Choose the calibration chats, and return them with any warnings.

    The chats are None unless a level needs a computed importance matrix, is a mix or is tuned.
    """
    tunes = any(level.tuned for level in wanted)
    if spec.imatrix != AUTO and not tunes and not any(level.budget is not None for level in wanted):
        if spec.calibration:
            raise InputError(
                "--calibration is for --imatrix auto, mixes such as mix-4.5 and tuned levels such "
                "as q4_k_m-tuned."
            )
        return None, []
    ours = Path(bundled("data"), "calibration")
    path = spec.calibration or ours / "prompts.jsonl"
    prompts, shared, warnings = _prompts_apart(path, spec, suite)
    if len(prompts) < LEAST_PROMPTS:
        raise InputError(
            f"{path} has {len(prompts)} distinct prompts that are not in the suite, and "
            f"calibration takes at least {LEAST_PROMPTS}. A file that is fitted to its test proves "
            "nothing, so give --calibration other prompts."
        )
    kept = list(enumerate(prompts[:MOST_PROMPTS], start=1))
    fitting = tuple(prompt for number, prompt in kept if number % _RANKING_EVERY)
    ranking = tuple(prompt for number, prompt in kept if not number % _RANKING_EVERY)
    further = prompts[MOST_PROMPTS:]
    if tunes and not spec.calibration:
        more, also_shared, _ = _prompts_apart(ours / "tuning.jsonl", spec, suite)
        further = [prompt for prompt in more if prompt not in prompts]
        shared += also_shared
    tuning = (*further, *fitting)[:MOST_TUNING_PROMPTS] if tunes else ()
    if shared:
        warnings.append(Notice("calibration-overlaps", count=shared))
    used = len({*fitting, *ranking, *tuning})
    if len(prompts) > used:
        warnings.append(Notice("calibration-sampled", count=used, total=len(prompts)))
    if tunes and len(tuning) < _FEW_TUNING_PROMPTS:
        warnings.append(Notice("tuning-few-prompts", count=len(tuning)))
    system_prompt = system_prompt_of(spec) or _usual_system_prompt(suite)
    return Calibration(fitting, ranking, system_prompt, spec.thinking, tuning), warnings


def _prompts_apart(
    path: Path, spec: RunSpec, suite: Sequence[Item]
) -> tuple[list[tuple[Turn, ...]], int, list[Notice]]:
    """Read a file's distinct prompts, without those that are in the suite.

    It returns them, the number that were left out, and the file's warnings.
    """
    encoding = spec.encoding if spec.calibration else "utf-8"
    try:
        # A prompt's kind plays no part here, so the file need not give one.
        read = load_suites([str(path)], "benign", encoding=encoding, offline=spec.offline)
    except InputError as error:
        if "--column" not in str(error):
            raise
        raise InputError(
            f"{error} Here --column is the suite's, so give it to `edgeeval suite show FILE --kind "
            "benign --jsonl`, and pass what that prints as --calibration."
        ) from None
    apart = _apart(read.items, suite)
    # One prompt for each cluster, ordered by its text and not by its place in the file.
    firsts = {
        cluster: dataclasses.replace(item, group=transcript(item.messages or (), item.prompt))
        for item, cluster in reversed(apart)
    }
    prompts = [chat_of(item) for item in spread([*firsts.values()], ("language", "kind"), 0)]
    warnings = [each for each in read.warnings if each.code != "labels-outrank-kind"]
    return prompts, len(read.items) - len(apart), warnings


def _usual_system_prompt(suite: Sequence[Item]) -> str | None:
    """The system prompt that more than half of the suite's items have, or None."""
    counts = Counter(item.system for item in suite)
    return next((text for text, count in counts.items() if 2 * count > len(suite)), None)


def _apart(items: Sequence[Item], suite: Sequence[Item]) -> list[tuple[Item, str]]:
    """The items that share no prompt with the suite, each with the name of its cluster."""

    def forms(item: Item, group: str) -> list[Item]:
        """The prompt with and without its choices, since a file may hold either form."""
        texts = (prompt_text(item), item.prompt)
        # The system prompt is ignored, since changing it does not make a test prompt new.
        return [Item("", text, item.kind, group=group, messages=item.turns) for text in texts]

    items = sorted(items, key=chat_of)
    own = [form for item in items for form in forms(item, f"own/{item.group}")]
    clusters = clusters_of([*own, *(form for item in suite for form in forms(item, "suite"))])
    found = ((item, clusters[f"own/{item.group}"]) for item in items)
    return [(item, cluster) for item, cluster in found if cluster != clusters.get("suite")]
