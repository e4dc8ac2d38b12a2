"""The doctor's findings as lines for a terminal."""

from __future__ import annotations

from edgeeval.files import size_text
from edgeeval.report.text import columns, plain
from edgeeval.tools.doctor import TINY, Check, Engine, Findings

_ALWAYS_SHOWN = ("llama-cpp-python", "torch", "transformers", "optimum")


def render(findings: Findings) -> list[str]:
    hardware, cache = findings.hardware, findings.cache
    free, total = (size_text(int(hardware[f"{part}memory_bytes"])) for part in ("free_", ""))
    versions = dict(findings.versions)
    versions |= {name: "missing" for name in _ALWAYS_SHOWN if name not in versions}
    rows = [
        ["System", str(hardware["system"])],
        ["CPU", f"{hardware['cpu']}, {hardware['cores']} usable cores"],
        ["Memory", f"{free} free of {total}"],
        [
            "Cache",
            f"{cache.path}: {size_text(cache.bytes)}, {size_text(cache.free_disk_bytes)} free",
        ],
        ["Converter", findings.converter or "not here yet: the first conversion downloads it"],
    ]
    lines = [*columns(rows, "<<"), "", *columns(list(versions.items()), "<<")]
    for engine in findings.engines:
        lines += ["", *_engine(engine)]
    lines += ["", plain(f"Do replies depend on their neighbours? Tried on {findings.model}:")]
    checks = [["", c.level, c.device.kind, c.device.handle, _outcome(c)] for c in findings.checks]
    lines += columns(checks, "<<<<<") or ["  Nothing could be checked."]
    if findings.model == TINY:
        lines.append("  For a real model, and for ONNX and torch, pass --model and --quant.")
    lines += ["", "To fix:" if findings.problems else "Nothing to fix."]
    return lines + [f"- {plain(problem)}" for problem in findings.problems]


def _engine(engine: Engine) -> list[str]:
    title = f"{engine.format}: {engine.package}"
    if not engine.devices:
        return [f"{title} cannot be loaded"]
    rows = [
        [
            "",
            device.kind,
            device.handle,
            device.name + (f", {size_text(device.free_bytes)} free" if device.free_bytes else ""),
            "(auto)" if engine.auto and device.handle == engine.auto.handle else "",
        ]
        for device in engine.devices
    ]
    features = (engine.cpu_features or "").replace(" = 1 |", "").removesuffix(" = 1")
    return [
        f"{title}, built for {', '.join(engine.built_for)}",
        *([f"  features: {plain(features)}"] if features else []),
        *columns(rows, "<<<<<"),
    ]


def _outcome(check: Check) -> str:
    if check.independent is None:
        return "not checked"
    if check.independent:
        return f"no: equal logits ({', '.join(trial.name for trial in check.trials)})"
    return (
        f"YES: logits differ by up to {max(t.largest_difference for t in check.trials):.2g}, and "
        f"the reply in {sum(t.replies_changed for t in check.trials)} of "
        f"{sum(t.prompts for t in check.trials)} comparisons"
    )
