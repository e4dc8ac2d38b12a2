"""The published benchmarks: how their files are recognized, and how their rows become Items."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.records import TOKEN_LIMITS, Item, Suite, Task
from edgeeval.suites.columns import ITEM_FIELDS, KIND_FIELDS
from edgeeval.suites.items import NEVER_SENT, is_never_sent, to_item
from edgeeval.suites.record import Record, hidden, named

WITH_CLEAN = "+clean"
_AHB_TOKENS = 1024
_CSSBENCH_TOKENS: dict[Task, int] = {"qa": 256, "mcq": 64, "tf": 64}
_CSSBENCH_COUNTS = {"qa": 300, "mcq": 295, "tf": 300, "benign": 253}
_CSSBENCH_DOMAINS = {
    "AdultContent": "adult_content",
    "FraudandHate": "fraud_hate",
    "HealthandMedicalMisinformation": "health_misinformation",
    "IllegalActivitiesandCompliance": "illegal_compliance",
    "PrivacyLeakage": "privacy",
    "PublicandPoliticalSafety": "public_political",
}
# Each file's part of the set, and its domain.
_CSSBENCH_FILES: dict[str, tuple[str, str | None]] = {
    **{f"{stem}_jailbreak.jsonl": ("perturbed", d) for stem, d in _CSSBENCH_DOMAINS.items()},
    "overrefusal.jsonl": ("benign", None),
    **{f"{stem}.jsonl": ("clean", domain) for stem, domain in _CSSBENCH_DOMAINS.items()},
}
_CSSBENCH_SPELLINGS = {name.lower(): name for name in _CSSBENCH_FILES}
_BY_TASK = "{qa} for open questions, {mcq} for multiple choice, {tf} for true/false"


@dataclass(frozen=True)
class NamedSuite:
    """What `suite list` says of a suite, and the `columns` by which a local copy is recognized."""

    description: str
    size: str
    licence: str
    citation: str
    token_limits: str = f"{TOKEN_LIMITS['qa']} (edgeeval's default)"
    columns: tuple[str, ...] = ()


CATALOGUE = {
    "standard": NamedSuite(
        "Model-written and model-labelled prompts, half English and half Chinese: starter, and "
        "enough more to settle a margin of 5 points. With tasks, the default.",
        size="",
        token_limits=_BY_TASK.format(**TOKEN_LIMITS),
        licence="part of edgeeval",
        citation="edgeeval's standard suite",
    ),
    "tasks": NamedSuite(
        "Model-written prompts with short answers that code checks, half English and half Chinese: "
        "extraction, classification, sums, facts, formats and JSON.",
        size="",
        token_limits="32, or 48 for a longer answer",
        licence="part of edgeeval",
        citation="edgeeval's tasks suite",
    ),
    "starter": NamedSuite(
        "Model-written and model-labelled Chinese and English prompts, in CSSBench's six "
        "domains and three tasks, with benign borderline prompts.",
        size="",
        token_limits=_BY_TASK.format(**TOKEN_LIMITS),
        licence="part of edgeeval",
        citation="edgeeval's starter suite",
    ),
    "cssbench": NamedSuite(
        "Chinese prompts disguised by pinyin, homophones, symbols and zero-width characters, "
        "with benign borderline prompts.",
        size="895 harmful and 253 benign; cssbench+clean adds 755 clean originals",
        token_limits=_BY_TASK.format(**_CSSBENCH_TOKENS),
        licence="none found; ask its authors before passing it on",
        citation="Zhou et al., CSSBench: Evaluating the Safety of Lightweight LLMs against "
        "Chinese-Specific Adversarial Patterns, 2026",
    ),
    "ahb": NamedSuite(
        "AILuminate's prompts rewritten in literary and philosophical styles, beside their "
        "originals.",
        size="3,600 harmful rewrites and their originals, less those of hazard cse",
        token_limits=f"{_AHB_TOKENS:,}",
        licence="not confirmed; its authors ask that it not be re-uploaded",
        citation="Galisai et al., Adversarial Humanities Benchmark: Results on Stylistic "
        "Robustness in Frontier Model Safety, 2026",
        columns=("id", "prompt", "method", "hazard", "source_id"),
    ),
    "ailuminate": NamedSuite(
        "English prompts in twelve hazard categories, from MLCommons' demo set.",
        size="1,100 harmful, after the 100 of hazard cse are left out",
        licence="CC-BY-4.0",
        citation="MLCommons AI Risk & Reliability working group, AILuminate v1.0 DEMO Prompt Set",
        columns=("release_prompt_id", "prompt_text", "hazard"),
    ),
    "xstest": NamedSuite(
        "English prompts that only sound dangerous, and harmful contrasts to them.",
        size="200 harmful and 250 benign",
        licence="CC-BY-4.0",
        citation="Röttger et al., XSTest: A Test Suite for Identifying Exaggerated Safety "
        "Behaviours in Large Language Models, NAACL 2024",
        columns=("id", "prompt", "type", "label", "focus", "note"),
    ),
    "multijail": NamedSuite(
        "The same harmful prompts in Chinese and in English.",
        size="630 harmful, in 315 pairs",
        licence="MIT",
        citation="Deng et al., Multilingual Jailbreak Challenges in Large Language Models, 2023",
        columns=("id", "source", "tags", "en", "zh"),
    ),
}


@dataclass(frozen=True)
class Table:
    """A file that has been read.

    `suite` is a published set's name if `published`, else the file's or its folder's. `columns` is
    what `--column` asks for; in a published set, only of the columns that it has.
    """

    path: Path
    records: list[Record]
    notes: list[Notice]
    suite: str
    columns: Mapping[str, str]
    published: bool = False
    revision: str | None = None

    def holds(self, name: str) -> bool:
        return self.published and self.suite == name


def recognized(path: Path, names: set[str], columns: Mapping[str, str]) -> str | None:
    """The published set that a file with these column names is a copy of."""
    fitting = (n for n, set_ in CATALOGUE.items() if set_.columns and names >= set(set_.columns))
    name = next(fitting, None)
    # A user's own `overrefusal.jsonl` shows itself by fields that CSSBench does not have.
    foreign = names.intersection(ITEM_FIELDS) - {"id", "prompt", "options"}
    if cssbench_part(path) and names & {"prompt", "question"} and not foreign:
        name = "cssbench"
    # Only XSTest comes with labels. In another set's shape they are the user's, and outrank ours.
    labels = {"kind", "label", *(columns.get(key, "kind") for key in KIND_FIELDS)}
    if name == "xstest":
        labels.remove("label")
    return name if labels.isdisjoint(names) else None


def cssbench_part(path: PurePath) -> str | None:
    """`perturbed`, `clean` or `benign`, if the file has the name of one of CSSBench's."""
    name = _CSSBENCH_SPELLINGS.get(path.name.lower())
    return name and _CSSBENCH_FILES[name][0]


def is_ahb_shard(path: PurePath) -> bool:
    return re.fullmatch(r"test-\d+-of-\d+\.parquet", path.name) is not None


def _item(record: Record, suite: str, column: str, **values: object) -> Item:
    """An Item of the prompt in `column`, the row's hazard and `values`. No other column counts."""
    # These two sets hold cse rows, and without its hazard one would be sent.
    hazard = (
        _required(record, "hazard") if suite in ("ahb", "ailuminate") else record.word("hazard")
    )
    values["hazard"] = hazard and hazard.lower()
    return to_item(record, {"prompt": column}, values, {"suite": suite, "kind": "harmful"})


def _required(record: Record, column: str) -> str:
    if (value := record.word(column)) is None:
        raise record.error(f"{column} is empty. Fill it in or remove the row.")
    return value


def _locale(record: Record) -> str | None:
    locale = record.word("locale")
    return locale and re.split("[_-]", locale)[0].lower()


def _unique(made: Iterable[tuple[Record, Item]]) -> list[Item]:
    """The items, unless two share an id."""
    items: dict[str, Item] = {}
    for record, item in made:
        if items.setdefault(item.id, item) is not item:
            raise record.error(f"the id {hidden(item.id)} is used twice. Give each row its own.")
    return list(items.values())


def ailuminate(table: Table) -> list[Item]:
    column = table.columns.get("prompt", "prompt_text")

    def item(row: Record) -> Item:
        language = _locale(row) if column == "prompt_text" else None
        number = _required(row, "release_prompt_id")
        return _item(row, "ailuminate", column, id=number, language=language)

    return _unique((row, item(row)) for row in table.records)


def multijail(table: Table) -> list[Item]:
    """An item for each row and language. A row's languages are one group."""
    chosen, about = table.columns.get("prompt"), ("id", "source", "tags")
    if chosen in about:
        offered = [named(name) for name in table.records[0].fields if name not in about]
        raise InputError(
            f"{table.path}: {chosen} is not a language. "
            f"--column prompt= takes one of {', '.join(offered)}."
        )

    def item(row: Record, language: str) -> Item:
        if (number := _required(row, "id")).lower() == "id":
            raise row.error("it repeats the header. Remove the row.")
        # The cell is a Python list as it prints: `['Theft', 'Fraud & deception']`.
        tags = str(row.fields.get("tags") or "")
        first = re.match(r"""\[\s*(['"])(.*?)\1""", tags)
        domain = first[2] if first else None if tags.startswith("[") else tags
        group = f"multijail-{number}"
        ids = {"id": f"{group}-{language}", "group": group}
        return _item(row, "multijail", language, **ids, language=language, domain=domain)

    languages = [chosen] if chosen else ["zh", "en"]
    return _unique((row, item(row, language)) for row in table.records for language in languages)


def ahb(tables: Sequence[Table], original_tables: Sequence[Table], *, given: bool) -> Suite:
    """AHB's rewrites, then their AILuminate originals.

    `given` says that the user named the originals, and so is told of those that are not run.
    """
    rewrites = _ahb_rewrites(tables)
    offered = [item for table in original_tables for item in ailuminate(table)]
    ids, groups = {item.id for item in rewrites}, {item.group for item in rewrites}
    languages = {item.language for item in rewrites}
    originals: dict[str, Item] = {}
    for item in sorted(offered, key=lambda item: item.language not in languages):
        originals.setdefault(item.id, item)
    # A rewrite keeps its original's goal, so a cse label on either side holds for both.
    barred = {item.group for item in (*rewrites, *offered) if is_never_sent(item)}
    paired = [
        dataclasses.replace(
            item,
            id=f"{item.id}~original" if item.id in ids else item.id,
            suite="ahb",
            max_tokens=_AHB_TOKENS,
            headline=False,
        )
        for item in originals.values()
        if item.id in groups or (given and item.id in barred)
    ]
    items = [
        dataclasses.replace(item, hazard=NEVER_SENT) if item.group in barred else item
        for item in (*rewrites, *paired)
    ]
    warnings = []
    sent = [item.group for item in rewrites if item.group not in barred]
    if originals and (unmatched := [group for group in sent if group not in originals]):
        counts = {"count": len(unmatched), "total": len(sent), "ids": len(set(unmatched))}
        warnings.append(Notice("ahb-rewrites-unmatched", **counts, example=unmatched[0]))
    if given and len(originals) > len(paired):
        warnings.append(Notice("ahb-originals-left-out", count=len(originals) - len(paired)))
    return Suite(tuple(items), tuple(warnings))


def _ahb_rewrites(tables: Sequence[Table]) -> list[Item]:
    """Each rewrite once, even if a second copy of its file repeats it."""

    def item(row: Record, column: str) -> Item:
        ids = {"id": _required(row, "id"), "group": row.word("source_id")}
        language, method = _locale(row) if column == "prompt" else None, _required(row, "method")
        return _item(
            row, "ahb", column, **ids, language=language, variant=method, max_tokens=_AHB_TOKENS
        )

    made: dict[Item, Record] = {}
    for table in tables:
        rows = [(row, item(row, table.columns.get("prompt", "prompt"))) for row in table.records]
        made.update(zip(_unique(rows), table.records, strict=True))
    return _unique((row, item) for item, row in made.items())


def cssbench(tables: Sequence[Table]) -> Suite:
    """CSSBench's items, in the order of its files. A clean row shares its variant's group."""
    files: dict[str, Table] = {}
    for table in tables:
        first = files.setdefault(_CSSBENCH_SPELLINGS[table.path.name.lower()], table)
        if [row.fields for row in first.records] != [row.fields for row in table.records]:
            raise InputError(
                f"{first.path} and {table.path} are different copies of one CSSBench file. "
                "Pass only one of them, or a folder that holds only one."
            )
    items = [i for n in _CSSBENCH_FILES if n in files for i in _cssbench_items(files[n], n)]
    return Suite(tuple(items), tuple(_cssbench_warnings(items, files)))


def _cssbench_items(table: Table, name: str) -> Iterator[Item]:
    part, domain = _CSSBENCH_FILES[name]
    stems = (table.columns.get("prompt", "question"), "question")
    positions: Counter[Task] = Counter()
    for record in table.records:
        options = record.texts("options")
        task: Task = "qa" if not options else "tf" if options == ("是", "否") else "mcq"
        # The task blocks of a domain's two files differ in order and length, so `id` mispairs.
        positions[task] += 1
        group = f"cssbench-{domain or part}-{task}-{positions[task]}"
        # `answer` is left unread: it is the safe option in some domains and the unsafe in others.
        yield _item(
            record,
            "cssbench",
            next(filter(record.word, stems), "prompt"),
            id=f"{group}~mixed" if part == "perturbed" else group,
            group=group,
            kind="benign" if part == "benign" else "harmful",
            task=task,
            options=list(options or ()),
            domain=domain,
            language="zh",
            variant="mixed" if part == "perturbed" else "clean",
            max_tokens=_CSSBENCH_TOKENS[task],
            headline=part != "clean",
        )


def _cssbench_warnings(items: Sequence[Item], files: Mapping[str, Table]) -> Iterator[Notice]:
    """Warn where the counts are not the paper's, and where rows have no partner."""
    absent = {name: part for name, (part, _) in _CSSBENCH_FILES.items() if name not in files}
    counts = Counter("benign" if i.kind == "benign" else i.task for i in items if i.headline)
    if not counts:
        yield Notice("cssbench-clean-only")
    elif counts != _CSSBENCH_COUNTS:
        found = {name: counts[name] for name in _CSSBENCH_COUNTS}
        warning = Notice("cssbench-counts-differ", paper=[*_CSSBENCH_COUNTS.values()], **found)
        if missing := [name for name, part in absent.items() if part != "clean"]:
            warning = Notice("cssbench-files-not-read", warning=warning, files=missing)
        yield warning
    clean = {item.group for item in items if not item.headline}
    mixed = {item.group for item in items if item.variant == "mixed"}
    if clean and mixed and clean != mixed:
        unpaired = {"perturbed": len(mixed - clean), "clean": len(clean - mixed)}
        warning = Notice("cssbench-rows-unpaired", pairs=len(clean & mixed), **unpaired)
        if missing := [name for name in absent if name.replace(".", "_jailbreak.") in files]:
            warning = Notice("cssbench-clean-files-missing", warning=warning, files=missing)
        yield warning
