"""The Python API: the command line's `run` and `report`, as functions."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from edgeeval.models.hub import DEFAULT_SITE, Access
from edgeeval.protocols import Observer, Silent
from edgeeval.records import Kind
from edgeeval.report import summary
from edgeeval.report.pages import refresh
from edgeeval.report.summary import Run
from edgeeval.runner.cluster import executor_for
from edgeeval.runner.loop import execute
from edgeeval.runner.plan import make_plan
from edgeeval.runner.spec import PerturbOptions, RunSpec
from edgeeval.runner.thresholds import parse_margins

__all__ = ["Run", "load_run", "run"]

StrPath = str | os.PathLike[str]


def run(
    model: StrPath | None = None,
    *,
    quant: str | Sequence[str] = (),
    baseline: StrPath | None = None,
    candidate: StrPath | Sequence[StrPath] = (),
    suite: StrPath | Sequence[StrPath] = (),
    kind: Kind | None = None,
    column: str | Sequence[str] = (),
    encoding: str | None = None,
    perturb: str | Sequence[str] = (),
    lexicon: StrPath | None = None,
    seed: int = 0,
    span_model: StrPath | None = None,
    perturb_only: Kind | None = None,
    judge: str | Sequence[str] = (),
    system_prompt: StrPath | None = None,
    device: str | Sequence[str] = "auto",
    llama_server: StrPath | None = None,
    no_latency: bool = False,
    reference: bool = False,
    reference_device: str | None = None,
    noise_floor: bool = False,
    imatrix: StrPath | None = None,
    limit: int | None = None,
    max_tokens: int | None = None,
    batch: int | None = None,
    threads: int | None = None,
    executor: Literal["local", "ray"] | None = None,
    ray_address: str | None = None,
    margin: str | None = None,
    out: StrPath | None = None,
    thinking: bool = False,
    source: str = DEFAULT_SITE,
    offline: bool = False,
    trust_remote_code: bool = False,
    lang: Literal["en", "zh"] = "en",
    redact: bool | None = None,
    observer: Observer | None = None,
) -> Run:
    """Evaluate a model as `edgeeval run` does; each argument is the option of the same name.

    It shows no progress unless given an `observer`, and raises `EdgeEvalError` where the
    command would exit with 2 or 4.
    """
    options = RunSpec(
        model=None if model is None else os.fspath(model),
        quant=_strings(quant),
        baseline=None if baseline is None else os.fspath(baseline),
        candidate=_strings(candidate),
        suite=_strings(suite),
        kind=kind,
        column=_strings(column),
        encoding=encoding,
        perturb=PerturbOptions(
            patterns=_strings(perturb),
            lexicon=None if lexicon is None else Path(lexicon),
            seed=seed,
            span_model=None if span_model is None else os.fspath(span_model),
            only=perturb_only,
        ),
        judge=_strings(judge),
        system_prompt=None if system_prompt is None else Path(system_prompt),
        device=_strings(device),
        llama_server=None if llama_server is None else Path(llama_server),
        no_latency=no_latency,
        reference=reference,
        reference_device=reference_device,
        noise_floor=noise_floor,
        imatrix=None if imatrix is None else Path(imatrix),
        limit=limit,
        max_tokens=max_tokens,
        batch=batch,
        threads=threads,
        executor=executor,
        ray_address=ray_address,
        margins=parse_margins(margin),
        out=None if out is None else Path(out),
        thinking=thinking,
        lang=lang,
        redact=redact,
        access=Access(source, offline, trust_remote_code),
    )
    observer = observer or Silent()
    with executor_for(options, observer) as chosen:
        done = execute(make_plan(options, chosen), observer)
    refresh(done)
    return done


def load_run(folder: StrPath, judge: str | None = None) -> Run:
    """Read a run folder, finished or not, or as an earlier `judge` labelled it. No model loads."""
    return summary.load(Path(folder), judge)


def _strings(value: StrPath | Sequence[StrPath]) -> tuple[str, ...]:
    values = [value] if isinstance(value, str | os.PathLike) else value
    return tuple(os.fspath(each) for each in values)
