"""A real Ollama server on loopback, with a store of its own and its cloud features off."""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager

import pytest

from tests.support.servers import dead_url

VARIABLE = "EDGEEVAL_TEST_OLLAMA"


@contextmanager
def ollama_server(folder, monkeypatch):
    """Yield a function that creates a model from a Modelfile's text."""
    named = os.environ.get(VARIABLE)
    if not (program := shutil.which(named or "ollama")):
        (pytest.fail if named else pytest.skip)(f"no ollama on PATH or in {VARIABLE}")
    folder.mkdir()
    with dead_url() as url:
        monkeypatch.setenv("OLLAMA_HOST", url.removeprefix("http://"))
    monkeypatch.setenv("OLLAMA_MODELS", str(folder / "models"))
    environment = {**os.environ, "HOME": str(folder), "OLLAMA_NO_CLOUD": "1"}

    def ollama(*arguments):
        return subprocess.run([program, *arguments], env=environment, capture_output=True)

    def create(name, modelfile):
        (folder / "Modelfile").write_text(modelfile)
        done = ollama("create", name, "--file", folder / "Modelfile")
        assert done.returncode == 0, done.stderr

    with (folder / "log").open("w") as log:
        server = subprocess.Popen([program, "serve"], env=environment, stdout=log, stderr=log)
    try:
        while ollama("list").returncode:
            assert server.poll() is None, (folder / "log").read_text()
            time.sleep(0.1)
        yield create
    finally:
        server.terminate()
        server.wait()
