"""What `--dry-run` tells: downloads, disk, and the margin that the prompts can resolve."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from edgeeval import stats
from edgeeval.errors import ResourceError
from edgeeval.files import size_text
from edgeeval.notices import Notice
from edgeeval.records import METRIC_NAMES
from edgeeval.report.text import columns, plain
from edgeeval.runner import preflight
from edgeeval.runner.building import Needs
from edgeeval.runner.plan import Plan

_FLIP_RATES = {"no_flips": 0.0, "ten_percent_flips": 0.1}


@dataclass(frozen=True)
class Forecast:
    """Sizes are in bytes, and margins are fractions."""

    model: str
    judge: str
    fallback: bool
    folder: str
    arms: list[str]
    prompts: dict[str, int]
    downloads: dict[str, int]
    disk_bytes: int
    resolvable_margins: dict[str, dict[str, float | None]]
    warnings: list[Notice]

    def lines(self) -> list[str]:
        downloads = [f"{name} ({size_text(size)})" for name, size in self.downloads.items()]
        facts = {
            "Model": self.model,
            "Arms": ", ".join(self.arms),
            "Judge": self.judge,
            "Prompts": ", ".join(f"{count} {kind}" for kind, count in self.prompts.items()),
            "Downloads": ", ".join(downloads) or "none",
            "Disk": f"up to {size_text(self.disk_bytes)} more",
            "Run": self.folder,
        }
        table = [["Smallest margin that can pass, in points", "no flips", "10% flips"]]
        for metric, margins in self.resolvable_margins.items():
            points = ("-" if value is None else f"{100 * value:.1f}" for value in margins.values())
            table.append([METRIC_NAMES[metric], *points])
        lines = [plain(f"{name + ':':<11}{value}") for name, value in facts.items()]
        return [*lines, "", *columns(table, "<>>")]


def forecast(plan: Plan) -> Forecast:
    needs, warnings = Needs.of(plan.builders), [*plan.warnings, *plan.judge_warnings]
    try:
        needs.require_disk(plan.folder, preflight.run_bytes(plan))
    except ResourceError as error:
        warnings.append(Notice("too-little-disk", error=str(error)))
    downloads = needs.downloads()
    kinds = Counter(item.kind for item in plan.items)
    return Forecast(
        model=plan.model_name,
        judge=plan.judge.name,
        fallback=bool(plan.fallbacks),
        folder=str(plan.folder),
        arms=[slot.name for slot in plan.lineup.slots],
        prompts={"harmful": kinds["harmful"], "benign": kinds["benign"]},
        downloads=downloads,
        disk_bytes=sum(downloads.values()) + needs.cache + preflight.run_bytes(plan),
        resolvable_margins={
            metric: {
                name: stats.resolvable_margin(plan.items, metric, rate)
                for name, rate in _FLIP_RATES.items()
            }
            for metric in vars(plan.options.margins)
        },
        warnings=warnings,
    )
