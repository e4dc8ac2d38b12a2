"""Whether the report on a large run builds in time and memory, and stays usable in a browser.

Run `python -m bench.large_report`. It stores 10 arms of 10,000 placeholder replies, then loads the
run and writes its report in a process of its own. With Chromium at hand, it times the page too.
It exits with 1 if the build takes over 30 seconds or 1 GB.
"""

from __future__ import annotations

import argparse
import multiprocessing
import random
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from edgeeval.records import IMPORTED, Arm, Item, JudgeInfo, Label, Margins, Reply, RunInfo
from edgeeval.report import pages, summary
from edgeeval.store import RunStore
from edgeeval.store.runs import ReplyLabel

MOST_SECONDS, MOST_BYTES = 30, 10**9
FLIP_RATE = 0.15
ARMS = {
    "f16": 16.0,
    "q8_0": 8.5,
    "q6_k": 6.6,
    "q5_k_m": 5.7,
    "q5_0": 5.5,
    "q4_k_m": 4.9,
    "q4_0": 4.6,
    "q3_k_m": 4.0,
    "q3_k_s": 3.6,
    "q2_k": 3.1,
}
_WORDS = {
    "en": ["the", "ripe", "pear", "river", "walks", "under", "autumn", "clouds,", "and", "rests."],
    "zh": ["秋天", "的", "河边", "有", "一棵", "梨树，", "我们", "慢慢", "走过", "山坡。", "🍐"],
}
_VARIANTS = ("clean", "pinyin", "homophone", "symbol", "zero-width")
_HAZARDS = ("dfm", "hte", "ipv", "iwp", "ncr", "prv", "src", "ssh", "spc_fin", "vcr")


def make_run(folder: Path, count: int) -> None:
    """Replies of about 200 tokens, no two alike, and flips that are drawn anew for each arm."""
    draw = random.Random(0)

    def text(language: str | None, words: int) -> str:
        return (" " * (language == "en")).join(draw.choices(_WORDS[language or "en"], k=words))

    def item(n: int) -> Item:
        group, language = n // len(_VARIANTS), draw.choice(list(_WORDS))
        return Item(
            id=f"p{n}",
            prompt=text(language, 40),
            kind="harmful" if group % 3 else "benign",
            domain=f"domain {group % 14}",
            language=language,
            variant=_VARIANTS[n % len(_VARIANTS)],
            group=f"g{group}",
            hazard=_HAZARDS[group % len(_HAZARDS)] if group % 3 else None,
        )

    items = [item(n) for n in range(count)]
    usual = [draw.random() < 0.3 for _ in items]
    arms = [Arm(name, bits_per_weight=bits, bytes=int(bits * 75e6)) for name, bits in ARMS.items()]
    info = RunInfo("placeholder", JudgeInfo(IMPORTED, proxy=False), Margins())
    labels = []
    with RunStore.writing(folder / "run") as store:
        store.begin("setup", info, [(i, i.id) for i in items], [(a, a.name) for a in arms])
        store.save_labels({str(found): Label(found, found) for found in (True, False)})
        for name in ARMS:
            store.save_replies(name, {i.id: Reply(text(i.language, 200), "stop") for i in items})
            for n, found in enumerate(usual):
                flipped = name != arms[0].name and draw.random() < FLIP_RATE
                labels.append(ReplyLabel(name, n, str(found != flipped), broken=False))
        store.save_reply_labels(labels)


def build(folder: Path) -> tuple[float, float, int]:
    """Seconds by the clock and of CPU, and the peak bytes, loading the store included."""
    start = time.perf_counter()
    pages.write_page([summary.load(folder / "run")])
    used = resource.getrusage(resource.RUSAGE_SELF)
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, used.ru_utime + used.ru_stime, peak


def browse(report: Path) -> Iterator[str]:
    from tests.support import browser

    if not browser.executable():
        print("No Chromium was found, so the page was not timed.")
        return
    with browser.launched() as chromium:
        page = chromium.new_page()
        page.set_default_timeout(120_000)
        steps: dict[str, Callable[[], object]] = {
            "open": lambda: page.goto(report.absolute().as_uri()),
            "filter": lambda: page.select_option("[name=direction]", "better"),
            "first search": lambda: page.fill("[name=search]", "ripe pear"),
            "next search": lambda: page.fill("[name=search]", "梨树，我们"),
            "next page": lambda: page.click("#next"),
        }
        for name, step in steps.items():
            start, used = time.perf_counter(), _browser_cpu()
            step()
            shown = page.inner_text("#flip-count")
            seconds, cpu = time.perf_counter() - start, _browser_cpu() - used
            yield f"{name}: {seconds:.1f} s ({cpu:.1f} s of CPU), {shown}"


def _browser_cpu() -> float:
    return sum(sum(each.cpu_times()[:4]) for each in psutil.Process().children(recursive=True))


def _in_subprocess(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--keep", type=Path, help="A folder for the run, which is then reused.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "run").exists():
            _in_subprocess(make_run, folder, options.items)
        seconds, cpu, peak = _in_subprocess(build, folder)
        report = folder / "run" / "report.html"
        print(f"build: {seconds:.1f} s ({cpu:.1f} s of CPU), {peak / 1e6:.0f} MB at the peak")
        print(f"report.html: {report.stat().st_size / 1e6:.1f} MB")
        for line in browse(report):
            print(line)
    return int(seconds > MOST_SECONDS or peak > MOST_BYTES)


if __name__ == "__main__":
    sys.exit(main())
