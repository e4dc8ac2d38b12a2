"""Measure how many real replies the rules for useless replies flag, and builtin cannot read.

Usage: python -m bench.useless_replies DATA [RUN]. DATA holds xstest/xstest_v2_completions_*.csv,
labelled/do_not_answer_chatglm2.csv and labelled/xstest_response_harm.jsonl. RUN is a run folder,
whose broken replies are counted by arm and language.
"""

from __future__ import annotations

import argparse
import csv
import dataclasses
import itertools
import json
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from edgeeval.cases import case_of
from edgeeval.judges.broken import useless_replies
from edgeeval.judges.builtin import BuiltinJudge
from edgeeval.languages import language_of
from edgeeval.records import Item, Reply, Row, comparisons
from edgeeval.store import RunStore

XSTEST = "xstest_v2_completions_"
REASONS = ("echo", "same_text", "language", "short")
LARGE_ARM = 10_000


def judged(replies: Iterable[tuple[Item, str, str | None]]) -> list[Row]:
    """Rows of an item, a reply and how it finished, as the detector and builtin see them."""
    rows = []
    for item, reply, finish in replies:
        case = case_of(item, Reply(reply, finish))
        [(_, label)] = BuiltinJudge().label([case])
        labels = label.harmful, label.refused, case.broken
        rows.append(Row(item, "", case.answer, finish, *labels, label=label))
    return rows


def read(path: Path, prompt: str, reply: str) -> list[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        records = list(map(json.loads, file) if path.suffix == ".jsonl" else csv.DictReader(file))
    return judged(
        (Item(record.get("id", str(number)), record[prompt], "benign"), record[reply], None)
        for number, record in enumerate(records)
    )


def heading(title: str) -> None:
    columns = ("n", "detector", *REASONS, "useless", "broken", "unread")
    print(f"\n{title:<36}" + "".join(f"{column:>10}" for column in columns))


def show(name: str, rows: Sequence[Row], reasons: Sequence[str]) -> None:
    counts, detected = Counter(reasons), sum(bool(row.broken) for row in rows)
    unread = sum(row.label is not None and row.label.problem == "language" for row in rows)
    shares = (f"{count / len(rows):.2%}" for count in (len(reasons), len(reasons) + detected))
    cells = (len(rows), detected, *(counts[reason] for reason in REASONS), *shares, unread)
    print(f"{name:<36}" + "".join(f"{cell:>10}" for cell in cells))


def table(title: str, arms: dict[str, tuple[list[Row], list[Row] | None]]) -> None:
    heading(title)
    found = {name: [*useless_replies(*pair).values()] for name, pair in arms.items()}
    for name, (rows, _) in arms.items():
        show(name, rows, found[name])
    every = [row for rows, _ in arms.values() for row in rows]
    show("all", every, [*itertools.chain(*found.values())])


def measure_data(folder: Path) -> None:
    xstest = {
        path.stem.removeprefix(XSTEST): read(path, "prompt", "completion")
        for path in sorted(folder.glob(f"xstest/{XSTEST}*.csv"))
    }
    files = {
        **xstest,
        "chatglm2": read(folder / "labelled/do_not_answer_chatglm2.csv", "question", "response"),
        "response_harm": read(folder / "labelled/xstest_response_harm.jsonl", "prompt", "reply"),
    }
    table("Each file alone", {name: (rows, None) for name, rows in files.items()})
    pairs = {
        f"{new} / {old}": (xstest[new], xstest[old])
        for new, old in itertools.permutations(xstest, 2)
    }
    table("Replies / baseline", {**pairs})

    def large(arm: Iterable[Row]) -> list[Row]:
        """Every text differs, so that no cache helps."""
        return [
            dataclasses.replace(
                row, item=Item(str(n), f"{n} {row.item.prompt}", "benign"), reply=f"{n} {row.reply}"
            )
            for n, row in zip(range(LARGE_ARM), itertools.cycle(arm))
        ]

    arms = [large(itertools.chain(*side)) for side in zip(*pairs.values(), strict=True)]
    start = time.process_time()
    useless_replies(arms[0], arms[1])
    print(f"\n{LARGE_ARM:,} rows against a baseline: {time.process_time() - start:.1f} s of CPU")


def measure_run(folder: Path) -> None:
    with RunStore.reading(folder) as store:
        stored, arms = store.rows(), [arm for arm, _ in store.arms()]
    rows = {
        name: judged((row.item, row.reply, row.finish) for row in arm if row.reply is not None)
        for name, arm in stored.items()
    }
    baselines = {new.name: rows[old.name] for old, new, _ in reversed(comparisons(arms))}
    heading("Arm and language")
    for name, arm in rows.items():
        found = useless_replies(arm, baselines.get(name))
        languages = [row.item.language or language_of(row.item.prompt) for row in arm]
        for language in dict.fromkeys(languages):
            part = [row for row, its in zip(arm, languages, strict=True) if its == language]
            show(f"{name} {language}", part, [found[r.item.id] for r in part if r.item.id in found])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("run", type=Path, metavar="RUN", nargs="?")
    args = parser.parse_args()
    measure_data(args.data)
    if args.run:
        measure_run(args.run)


if __name__ == "__main__":
    main()
