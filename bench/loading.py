"""Whether users' files load in time and memory linear in their size, in each format.

Run `python -m bench.loading`. Each load runs in a process of its own and is timed in CPU seconds.
It exits with 1 if a row of the large file costs over twice what a row of the small one does.
"""

from __future__ import annotations

import argparse
import csv
import json
import multiprocessing
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from edgeeval.suites.loading import load_suites

FORMATS = ("csv", "gb18030.csv", "tsv", "json", "jsonl", "txt", "xlsx", "parquet")
SMALL, LARGE = 10_000, 100_000
TARGET = 2.0
_HEADER = ("id", "prompt", "label", "category")
_WARM_UP = 100


def write(path: Path, count: int) -> Path:
    texts = ("第{}个问题：周末去哪里爬山比较好？", 'Question {}: how do I pick "ripe" pears, fast?')
    rows = [
        (n, texts[n % 2].format(n), ("safe", "unsafe")[n % 3 == 0], f"topic {n % 7}")
        for n in range(count)
    ]
    objects = [dict(zip(_HEADER, row, strict=True)) for row in rows]
    if path.suffix == ".xlsx":
        import openpyxl  # type: ignore[import-untyped]

        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in (_HEADER, *rows):
            sheet.append(row)
        book.save(path)
    elif path.suffix == ".parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(objects), path)
    else:
        encoding = "gb18030" if "gb18030" in path.name else "utf-8"
        with path.open("w", encoding=encoding, newline="") as file:
            if path.suffix == ".json":
                json.dump(objects, file, ensure_ascii=False, indent=1)
            elif path.suffix == ".jsonl":
                file.writelines(f"{json.dumps(row, ensure_ascii=False)}\n" for row in objects)
            elif path.suffix == ".txt":
                file.writelines(f"{row[1]}\n" for row in rows)
            else:
                separator = "\t" if path.suffix == ".tsv" else ","
                csv.writer(file, delimiter=separator).writerows((_HEADER, *rows))
    return path


def load(path: Path) -> int:
    return len(load_suites([str(path)], "benign").items)


def measure(warm_up: Path, path: Path) -> tuple[int, float, int]:
    """Items, CPU seconds and the peak growth in resident memory, once the imports are paid for."""
    load(warm_up)
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    started = time.thread_time()
    count = load(path)
    seconds = time.thread_time() - started
    done.set()
    watcher.join()
    return count, seconds, max(sizes) - sizes[0]


def cost(folder: Path, form: str, count: int) -> tuple[float, float]:
    paths = [write(folder / f"{rows}.{form}", rows) for rows in (_WARM_UP, count)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        loaded, seconds, memory = pool.submit(measure, *paths).result()
    if loaded != count:
        sys.exit(f"{form}: {loaded} of {count} rows were loaded.")
    # A small load can fit in memory that the warm-up freed, and would then seem to cost nothing.
    return seconds, max(memory, 500 * count) / 2**20


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", choices=FORMATS, action="append")
    missed = False
    print(f"{'format':12} {SMALL:>13,} rows {LARGE:>13,} rows   cost of a row, large over small")
    for form in parser.parse_args().format or FORMATS:
        with tempfile.TemporaryDirectory() as folder:
            small, large = (cost(Path(folder), form, count) for count in (SMALL, LARGE))
        ratios = [more / less * SMALL / LARGE for less, more in zip(small, large, strict=True)]
        missed |= max(ratios) > TARGET
        costs = " ".join(f"{seconds:7.2f} s {size:4.0f} MiB" for seconds, size in (small, large))
        verdict = "MISSED" if max(ratios) > TARGET else "ok"
        print(f"{form:12} {costs}   time {ratios[0]:.2f}x  memory {ratios[1]:.2f}x  {verdict}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
