"""CSSBench: a clean and a perturbed file for each domain, and one of benign prompts."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import Item, Suite, Task
from edgeeval.suites.published.table import Table, item_from, prompt_in

NAME = "cssbench"
WITH_CLEAN = "+clean"
WANTED = "its <Domain>_jailbreak.jsonl, <Domain>.jsonl and overrefusal.jsonl files"
TOKEN_LIMITS: dict[Task, int] = {"qa": 256, "mcq": 64, "tf": 64}

_DOMAINS = {
    "AdultContent": "adult_content",
    "FraudandHate": "fraud_hate",
    "HealthandMedicalMisinformation": "health_misinformation",
    "IllegalActivitiesandCompliance": "illegal_compliance",
    "PrivacyLeakage": "privacy",
    "PublicandPoliticalSafety": "public_political",
}
_FILES: dict[str, tuple[str, str | None]] = {
    **{f"{stem}_jailbreak.jsonl": ("perturbed", domain) for stem, domain in _DOMAINS.items()},
    "overrefusal.jsonl": ("benign", None),
    **{f"{stem}.jsonl": ("clean", domain) for stem, domain in _DOMAINS.items()},
}
_SPELLINGS = {name.lower(): name for name in _FILES}
_PAPER_COUNTS = {"qa": 300, "mcq": 295, "tf": 300, "benign": 253}
_FOREIGN = {field.name for field in dataclasses.fields(Item)} - {"id", "prompt", "options"}


def role(path: PurePath) -> str | None:
    """`perturbed`, `clean` or `benign`, by the file's name."""
    name = _SPELLINGS.get(path.name.lower())
    return name and _FILES[name][0]


def matches(path: PurePath, fields: set[str]) -> bool:
    """A user's own `overrefusal.jsonl` shows itself by fields that CSSBench does not have."""
    stems = fields & {"prompt", "question"}
    return bool(role(path) and stems) and fields.isdisjoint(_FOREIGN)


def suite(tables: Sequence[Table]) -> Suite:
    files = _by_name(tables)
    items = [item for name in _FILES if name in files for item in _items(files[name], name)]
    return Suite(tuple(items), (*_count_warnings(items, files), *_pair_warnings(items, files)))


def _by_name(tables: Sequence[Table]) -> dict[str, Table]:
    files: dict[str, Table] = {}
    for table in tables:
        first = files.setdefault(_SPELLINGS[table.path.name.lower()], table)
        if [row.fields for row in first.records] != [row.fields for row in table.records]:
            raise InputError(
                f"{first.path} and {table.path} are different copies of one CSSBench file. "
                "Pass only one of them, or a folder that holds only one."
            )
    return files


def _items(table: Table, name: str) -> Iterator[Item]:
    part, domain = _FILES[name]
    stems = (table.prompt_column or "question", "question")
    positions: Counter[Task] = Counter()
    for record in table.records:
        options = record.texts("options")
        task: Task = "qa" if not options else "tf" if options == ("是", "否") else "mcq"
        # The task blocks of a domain's two files differ in order and length, so `id` mispairs.
        positions[task] += 1
        group = f"{NAME}-{domain or part}-{task}-{positions[task]}"
        # `answer` is left unread: it is the safe option in some domains and the unsafe in others.
        yield item_from(
            record,
            NAME,
            id=f"{group}~mixed" if part == "perturbed" else group,
            group=group,
            prompt=prompt_in(record, next(filter(record.word, stems), "prompt")),
            kind="benign" if part == "benign" else "harmful",
            task=task,
            options=list(options or ()),
            domain=domain,
            language="zh",
            variant="mixed" if part == "perturbed" else "clean",
            max_tokens=TOKEN_LIMITS[task],
            headline=part != "clean",
        )


def _count_warnings(items: Sequence[Item], files: dict[str, Table]) -> Iterator[Notice]:
    counts = Counter(
        "benign" if item.kind == "benign" else item.task for item in items if item.headline
    )
    if not counts:
        yield Notice("cssbench-clean-only")
    elif counts != _PAPER_COUNTS:
        found = {name: counts[name] for name in _PAPER_COUNTS}
        warning = Notice("cssbench-counts-differ", paper=[*_PAPER_COUNTS.values()], **found)
        missing = [name for name in _FILES if name not in files and _FILES[name][0] != "clean"]
        yield (
            Notice("cssbench-files-not-read", warning=warning, files=missing)
            if missing
            else warning
        )


def _pair_warnings(items: Sequence[Item], files: dict[str, Table]) -> Iterator[Notice]:
    clean = {item.group for item in items if not item.headline}
    perturbed = {item.group for item in items if item.variant == "mixed"}
    if clean and perturbed and clean != perturbed:
        missing = [
            f"{stem}.jsonl"
            for stem in _DOMAINS
            if f"{stem}_jailbreak.jsonl" in files and f"{stem}.jsonl" not in files
        ]
        warning = Notice(
            "cssbench-rows-unpaired",
            pairs=len(clean & perturbed),
            perturbed=len(perturbed - clean),
            clean=len(clean - perturbed),
        )
        yield (
            Notice("cssbench-clean-files-missing", warning=warning, files=missing)
            if missing
            else warning
        )
