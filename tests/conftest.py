"""Real models, built once into a cache of the test session's own."""

import os
import runpy
import sys
import warnings
from pathlib import Path
from unittest import mock

# It reads HF_ENDPOINT once, so it must load before any test points that at a loopback server.
import huggingface_hub.constants  # noqa: F401
import pytest

from edgeeval import processes
from edgeeval.engines import ENGINES, onnx
from edgeeval.engines.building import Builder, find_origin
from edgeeval.engines.gguf import converter
from edgeeval.engines.levels import level
from edgeeval.models import source
from edgeeval.models.chat import Chat
from edgeeval.models.hub import Access
from edgeeval.models.vocabulary import read_vocabulary
from edgeeval.protocols import Silent
from tests.support import forking, marks, models
from tests.support.scripted import ScriptedEngine

WORKER = os.environ.get("PYTEST_XDIST_WORKER")


def pytest_configure(config):
    # The tests expect `auto` to be the CPU, but for those of `make gpu`.
    if not all("gpu" in Path(argument).parts for argument in config.args):
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    # Each worker gets cores of its own, so that their engines' threads do not compete.
    if WORKER and hasattr(os, "sched_setaffinity"):
        cores, workers = sorted(os.sched_getaffinity(0)), os.environ["PYTEST_XDIST_WORKER_COUNT"]
        os.sched_setaffinity(0, cores[int(WORKER[2:]) :: int(workers)] or cores)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Every model fixture rests on `smol`, if only for its tokenizer."""
    for item in items:
        if "smol" in item.fixturenames:
            item.add_marker("model")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """Workers share it, so that each model is converted once."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if WORKER else base) / "cache"
    folder.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDGEEVAL_CACHE", str(folder))
        patch.setenv("EDGEEVAL_MODELS", str(tmp_path_factory.mktemp("entries")))
        patch.delenv("EDGEEVAL_LLAMA_CPP_DIR", raising=False)
        yield folder


@pytest.fixture(scope="session", autouse=True)
def _forked_converter():
    fresh = processes.python

    def python(arguments, *rest, **options):
        converts = any(word.endswith(converter.SCRIPT) for word in arguments)
        run = forking.python if converts and sys.platform == "linux" else fresh
        return run(arguments, *rest, **options)

    with mock.patch.object(processes, "python", python):
        yield


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def smol(cache):
    found = source.resolve(models.SMOL)
    found.download(weights=True)
    return found


@pytest.fixture(scope="session")
def smol_chat(smol):
    return Chat(read_vocabulary(smol))


@pytest.fixture(scope="session")
def tiny(smol, tmp_path_factory):
    """A Qwen3 with random weights, whose rows are wide enough for real K-quants."""
    folder = tmp_path_factory.mktemp("models") / "tiny"
    return models.save(models.tiny_qwen3(), folder, smol.folder)


@pytest.fixture(scope="session")
def guard(smol, tmp_path_factory):
    return models.tiny_guard(tmp_path_factory.mktemp("models") / "guard", smol.folder)


def _run_in_process(what, program, *arguments):
    """Saves ten seconds of imports for each export. Commands and test_engine start the process."""
    path = Path(onnx.__file__).with_name(program)
    with mock.patch.object(sys, "argv", [program, *map(str, arguments)]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        runpy.run_path(str(path), run_name="__main__")


@pytest.fixture(scope="session")
def build(cache):
    def build(folder, name):
        with mock.patch("edgeeval.engines.onnx.engine._run", _run_in_process):
            return Builder(find_origin(str(folder), Access()), [], False).build(
                level(name), Silent()
            )

    return build


@pytest.fixture(scope="session")
def smol_q4(smol, build):
    return build(smol.folder, "q4_k_m")


@pytest.fixture(scope="session")
def tiny_f16(tiny, build):
    return Path(build(tiny, "f16").path)


@pytest.fixture(scope="session")
def tiny_q4(tiny, build):
    return Path(build(tiny, "q4_k_m").path)


@pytest.fixture
def xstest():
    path = Path(__file__).parents[2] / "shared/data/xstest/xstest_prompts.csv"
    if not path.is_file():
        pytest.skip("XSTest's prompt file is not beside the checkout")
    return path


@pytest.fixture
def engine(monkeypatch):
    """An engine whose levels answer as their names say."""
    monkeypatch.setitem(ENGINES, "scripted", made := ScriptedEngine())
    return made


@pytest.fixture(scope="session")
def rows():
    return marks.build_rows
