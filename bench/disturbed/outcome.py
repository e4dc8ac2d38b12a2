"""What a finished run holds, and how that differs from what another holds."""

from __future__ import annotations

import hashlib
import json
import re
import subprocess
from collections.abc import Iterator
from typing import Any

from bench.disturbed.commands import EDGEEVAL, Place, store_copy

Outcome = dict[str, Any]
_TIMING_WARNING = re.compile("while latency was measured|slower in the last round")


def outcome_of(place: Place) -> Outcome:
    """Timings and paths are left out."""

    def printed(*arguments: str) -> str:
        command = [*EDGEEVAL, *arguments, str(place.run)]
        done = subprocess.run(command, env=place.environment, capture_output=True, check=True)
        text = done.stdout.decode()
        return text.replace(str(place.run), "RUN").replace(str(place.root), "ROOT")

    summary = json.loads(printed("report", "--format", "json"))
    summary["warnings"] = [w for w in summary["warnings"] if not _TIMING_WARNING.search(w)]
    for arm in summary["arms"]:
        arm["latency"] = bool(arm["latency"])
    with store_copy(place.run) as database:
        ids = database.execute("SELECT engine_key || request_key, ids FROM replies").fetchall()
        outputs = database.execute("SELECT key, output FROM labels").fetchall()
    artifacts = {
        f"{file.parent.name}/{file.name}": hashlib.sha256(file.read_bytes()).hexdigest()
        for file in place.cache.glob("artifacts/*/*.gguf")
    }
    return {
        "rows": [json.loads(line) for line in printed("export").split("\n") if line],
        "reply ids": dict(ids),
        "judge outputs": dict(outputs),
        "artifacts": artifacts,
        "summary": summary,
        "report written": (place.run / "report.html").read_text("utf-8").endswith("-->\n"),
        "leftovers": _leftovers(place),
    }


def differences(expected: Any, found: Any, where: str = "") -> Iterator[str]:
    if isinstance(expected, dict) and isinstance(found, dict):
        for key in {**expected, **found}:
            pair = (each.get(key, "(absent)") for each in (expected, found))
            yield from differences(*pair, f"{where}/{key}")
    elif isinstance(expected, list) and isinstance(found, list):
        yield from differences(dict(enumerate(expected)), dict(enumerate(found)), where)
    elif expected != found:
        yield f"{where[1:]}: {expected!r:.200} became {found!r:.200}"


def _leftovers(place: Place) -> list[str]:
    paths = [
        *place.root.rglob("*.partial*"),
        *place.run.glob("run.sqlite-*"),
        *place.temporary.glob("edgeeval*"),
        *place.temporary.glob("tmp*"),
    ]
    return sorted(str(path.relative_to(place.root)) for path in paths)
