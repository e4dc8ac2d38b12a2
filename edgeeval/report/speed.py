"""Latency as the terminal shows it."""

from __future__ import annotations

from collections.abc import Sequence

from edgeeval.files import size_text
from edgeeval.records import Figures, Timed
from edgeeval.report.text import columns


def table(arms: Sequence[Timed]) -> list[str]:
    head = ["", "device", "file", "memory", "load", "first token", "prefill/s", "decode/s (range)"]
    rows = [[*head, "reply p50", "p95"]]
    for arm in arms:
        figures = arm.latency or {}
        low, high = (speed(figures.get(f"decode_tokens_per_s_{end}")) for end in ("low", "high"))
        spread = f" ({low} to {high})" if (figures.get("repeats") or 0) > 1 else ""
        peak = figures.get("peak_memory_bytes")
        rows.append(
            [
                arm.name,
                arm.device + {True: ", fits", False: ", does not fit", None: ""}[arm.fits],
                size_text(arm.bytes),
                size_text(peak) if peak else "-",
                *(seconds(figures.get(name)) for name in ("load_s", "first_token_s")),
                speed(figures.get("prefill_tokens_per_s")),
                speed(figures.get("decode_tokens_per_s")) + spread + _load_mark(figures),
                *(seconds(figures.get(name)) for name in ("reply_p50_s", "reply_p95_s")),
            ]
        )
    return columns(rows, "<<>>>>>>>>")


def brief(figures: Figures | None, baseline: Figures | None) -> str:
    """One arm's speed, and its ratio to a baseline that was timed alike, neither under load."""
    if not figures:
        return ""
    own, other = figures.get("decode_tokens_per_s"), (baseline or {}).get("decode_tokens_per_s")
    alike = baseline and all(figures.get(k) == baseline.get(k) for k in ("prompts", "threads"))
    loaded = any(each.get("under_load") for each in (figures, baseline or {}))
    ratio = f" ({own / other:.1f}x)" if own and other and alike and not loaded else ""
    first = seconds(figures.get("first_token_s"))
    return f"{speed(own)} tokens/s{ratio}{_load_mark(figures)}, first token {first}"


def _load_mark(figures: Figures) -> str:
    return " (under load)" if figures.get("under_load") else ""


def speed(value: float | None) -> str:
    return "-" if value is None else f"{value:.{0 if value >= 10 else 1}f}"


def seconds(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f} s"
