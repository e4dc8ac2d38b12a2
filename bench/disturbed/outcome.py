"""What a finished run holds, and how that differs from what another holds."""

from __future__ import annotations

import hashlib
import json
import re
import subprocess
from collections.abc import Iterator
from typing import Any

from bench.disturbed.commands import EDGEEVAL, Workspace, store_copy

Outcome = dict[str, Any]
_TIMING_WARNING = re.compile("while latency was measured|slower in the last round")


def outcome_of(workspace: Workspace) -> Outcome:
    """Timings and paths are left out."""

    def printed(*arguments: str) -> str:
        command = [*EDGEEVAL, *arguments, str(workspace.run)]
        done = subprocess.run(command, env=workspace.environment, capture_output=True, check=True)
        text = done.stdout.decode()
        return text.replace(str(workspace.run), "RUN").replace(str(workspace.root), "ROOT")

    summary = json.loads(printed("report", "--format", "json"))
    summary["warnings"] = [w for w in summary["warnings"] if not _TIMING_WARNING.search(w)]
    for arm in summary["arms"]:
        arm["latency"] = bool(arm["latency"])
    with store_copy(workspace.run) as database:
        ids = database.execute("SELECT engine_key || request_key, ids FROM replies").fetchall()
        outputs = database.execute("SELECT key, output FROM labels").fetchall()
    artifacts = {
        f"{file.parent.name}/{file.name}": hashlib.sha256(file.read_bytes()).hexdigest()
        for file in workspace.cache.glob("artifacts/*/*.gguf")
    }
    page = (workspace.run / "report.html").read_text("utf-8")
    return {
        "rows": [json.loads(line) for line in printed("export").split("\n") if line],
        "reply ids": dict(ids),
        "judge outputs": dict(outputs),
        "artifacts": artifacts,
        "summary": summary,
        "report written": page.rstrip().endswith("</html>"),
        "leftovers": _leftovers(workspace),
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


def _leftovers(workspace: Workspace) -> list[str]:
    paths = [
        *workspace.root.rglob("*.partial*"),
        *workspace.run.glob("run.sqlite-*"),
        *workspace.temporary.glob("edgeeval*"),
        *workspace.temporary.glob("tmp*"),
    ]
    return sorted(str(path.relative_to(workspace.root)) for path in paths)
