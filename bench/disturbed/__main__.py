"""Disturbs real runs of SmolLM2-135M, and compares how each ends with an undisturbed run.

Run `python -m bench.disturbed` on Linux. The full disk is a tmpfs, so unless you are root, put
`unshare --map-root-user --mount` before it. It exits with 1 on any difference.
"""

from __future__ import annotations

import argparse
import os
import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from bench.disturbed import full_disk, guard, kills, reference, shared_cache
from bench.disturbed.commands import OPTIONS

PARTS = ("damage", "kills", "full-disk", "shared-cache")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="for the moments of the kills")
    parser.add_argument("--only", choices=PARTS, action="append")
    options = parser.parse_args()

    # The commands lead sessions of their own, so only our clean-up ends them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    failed = False
    with tempfile.TemporaryDirectory(prefix="disturbed-") as scratch:
        print("edgeeval run", *OPTIONS, "--judge qwen3guard:guard-q8_0.gguf")
        base = Path(scratch).resolve()
        plain = reference.make(guard.build(base / "judge").with_empty_cache(base / "undisturbed"))
        times = ", ".join(f"{phase} {seconds:.0f} s" for phase, seconds in plain.seconds.items())
        print(f"undisturbed: {plain.saved.replies} replies, {plain.saved.labels} labels; {times}")
        checks = {
            "damage": lambda root: reference.unseen_damage(plain, root),
            "kills": lambda root: kills.check(plain, root, random.Random(options.seed)),
            "full-disk": lambda root: full_disk.check(plain, root),
            "shared-cache": lambda root: shared_cache.check(plain, root),
        }
        for part in options.only or PARTS:
            print(f"{part}:", flush=True)
            root = base / part
            problems = list(checks[part](root))
            good = "all is detected" if part == "damage" else "same as the undisturbed run"
            print(*([f"  FAILED: {text}" for text in problems] or [f"  ok: {good}"]), sep="\n")
            failed |= bool(problems)
            shutil.rmtree(root)
    print(f"{'FAILED' if failed else 'Passed'} in {sum(os.times()[:4]) / 60:.1f} CPU-minutes")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
