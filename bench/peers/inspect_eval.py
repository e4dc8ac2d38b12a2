"""inspect-ai with its default settings on llama-server, from an environment of its own."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from pathlib import Path

from filelock import FileLock

from bench.peers import children, llama_server
from bench.workload import Run, Workload
from edgeeval.files import cache_dir
from edgeeval.records import digest

VERSION = "0.3.298"
_PACKAGES = (f"inspect-ai=={VERSION}", "openai==3.76.1")
_TASK = Path(__file__).with_name("inspect_task.py")


def python() -> Path:
    """The environment's interpreter, installed first if need be."""
    folder = cache_dir() / "peers" / f"inspect-ai-{digest(*_PACKAGES, sys.version)[:12]}"
    interpreter, installed = folder / "bin" / "python", folder / "installed"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (installed.exists() and interpreter.exists()):
            children.note(f"Installing inspect-ai {VERSION} into {folder}.")
            name = "Installing inspect-ai"
            children.run(name, [sys.executable, "-I", "-m", "venv", "--clear", folder])
            children.run(name, [interpreter, "-I", "-m", "pip", "install", *_PACKAGES])
            installed.touch()
    return interpreter


def measure(workload: Workload, level: str) -> Run:
    with tempfile.TemporaryDirectory() as folder, llama_server.serving(workload, level) as port:
        job, result = Path(folder, "job.json"), Path(folder, "result.json")
        url = f"http://{llama_server.HOST}:{port}/v1"
        job.write_text(json.dumps([url, list(workload.prompts), workload.tokens]))
        environment = {
            **{key: value for key, value in os.environ.items() if not key.startswith("INSPECT_")},
            # It keeps traces and buffers in the user's folders, and would obey a proxy setting.
            **dict.fromkeys(("XDG_DATA_HOME", "XDG_CACHE_HOME"), folder),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), llama_server.HOST),
        }
        children.run("inspect-ai", [python(), "-I", _TASK, job, result], environment)
        return Run(**json.loads(result.read_text()))
