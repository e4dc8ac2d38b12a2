"""`make install`'s choice between a prebuilt wheel and a compile.

The real pip runs in a new environment, against two local indexes of tiny packages. The source
archive's build records its CMAKE_ARGS and compiles nothing.
"""

import os
import shlex
import socket
import subprocess
import sys
import tarfile
import threading
import venv
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from pathlib import Path

import pip
import pytest

from install import runtime

NAME, VERSION = "llama_cpp_python", version("llama-cpp-python")
PREBUILT = "import needed\nBUILD = 'prebuilt'\ndef llama_backend_init(): pass"
PROJECT = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']"
BACKEND = """
import os, shutil, zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    name = next(name for name in os.listdir() if name.endswith(".whl"))
    with zipfile.ZipFile(shutil.copy(name, folder), "a") as wheel:
        wheel.writestr("llama_cpp/__init__.py", f"BUILD = {os.environ['CMAKE_ARGS']!r}")
    return name
"""
needs_avx2 = pytest.mark.skipif(
    runtime.lacks_avx2(Path("/proc/cpuinfo")), reason="No wheel is sought on this processor."
)


def write_wheel(index, files, name=NAME, release=VERSION, requires=""):
    path = index / name.replace("_", "-") / f"{name}-{release}-py3-none-any.whl"
    path.parent.mkdir(parents=True, exist_ok=True)
    about = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {release}\n{requires}",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(path, "w") as wheel:
        for file, text in about.items():
            wheel.writestr(f"{name}-{release}.dist-info/{file}", text)
        for file, text in files.items():
            wheel.writestr(file, text)
    return path


def write_source(index, scratch):
    source = write_wheel(scratch, {}).parent
    (source / "pyproject.toml").write_text(PROJECT)
    (source / "backend.py").write_text(BACKEND)
    (index / source.name).mkdir(parents=True)
    with tarfile.open(index / source.name / f"{NAME}-{VERSION}.tar.gz", "w:gz") as archive:
        archive.add(source, f"{NAME}-{VERSION}")


class Machine:
    """An empty environment, whose usual index has the source archive and one dependency."""

    def __init__(self, folder, url, requests):
        self.folder, self.url, self.requests = folder, url, requests
        write_source(folder / "usual", folder / "scratch")
        write_wheel(folder / "usual", {"needed.py": ""}, "needed", "1")
        venv.create(folder / "venv", symlinks=True)
        self.python = folder / "venv/bin/python"
        (next(folder.glob("venv/lib/*/site-packages")) / "pip").symlink_to(pip.__path__[0])

    def publish(self, code=PREBUILT, release=VERSION):
        files = {"llama_cpp/__init__.py": code}
        write_wheel(self.folder / "makers", files, NAME, release, "Requires-Dist: needed\n")

    def install(self, index=None, **variables):
        """Runs the installer, and returns how the installed package was built."""
        environment = {
            "PATH": os.environ["PATH"],
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_CACHE_DIR": str(self.folder / "cache"),
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_INDEX_URL": f"{self.url}/usual",
        }
        run = partial(subprocess.run, env=environment | variables, capture_output=True, text=True)
        done = run(
            [self.python, runtime.__file__, f"{self.url}/makers" if index is None else index]
        )
        assert (done.returncode, done.stderr) == (0, "")
        show = [self.python, "-c", "import llama_cpp; print(llama_cpp.BUILD)"]
        return shlex.split(run(show, check=True).stdout)

    def asked_of_makers(self):
        return [path for path in self.requests if path.startswith("/makers")]


@pytest.fixture
def machine(tmp_path):
    if sys.platform == "win32":
        pytest.skip("make does not run on Windows.")
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield Machine(tmp_path, f"http://127.0.0.1:{server.server_port}", requests)
        server.shutdown()


CORE = [
    "-DLLAVA_BUILD=OFF",
    f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={Path(runtime.__file__).with_name('core_only.cmake')}",
]


@needs_avx2
def test_a_wheel_is_taken_once_and_nothing_else_comes_from_its_index(machine):
    machine.publish()
    write_wheel(machine.folder / "makers", {"needed.py": "raise ImportError"}, "needed", "2")
    assert machine.install() == ["prebuilt"]
    assert all(path.startswith("/makers/llama-cpp-python/") for path in machine.asked_of_makers())
    machine.requests.clear()
    assert machine.install() == ["prebuilt"]
    assert machine.requests == []


@needs_avx2
def test_a_wheel_that_does_not_load_gives_way_to_a_compile(machine):
    machine.publish("raise RuntimeError('Failed to load shared library')")
    assert machine.install() == CORE
    assert machine.asked_of_makers()[-1].endswith(".whl")


@needs_avx2
def test_neither_another_version_nor_a_source_archive_is_taken(machine):
    machine.publish(release="0.0.1")
    source = next(machine.folder.glob("usual/*/*.tar.gz"))
    (machine.folder / "makers/llama-cpp-python" / source.name).write_bytes(source.read_bytes())
    assert machine.install() == CORE
    assert machine.asked_of_makers() == ["/makers/llama-cpp-python/"]


def test_an_unreachable_index_gives_way_to_a_compile(machine):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert machine.install(f"http://127.0.0.1:{closed.getsockname()[1]}") == CORE


def test_own_cmake_arguments_beat_the_wheel_and_a_kept_build(machine):
    machine.publish()
    assert machine.install("") == CORE
    subprocess.run([machine.python, "-m", "pip", "uninstall", "--yes", NAME], check=True)
    own = ["-DGGML_CUDA=on", "-DCUDAToolkit_ROOT=/a folder"]
    assert machine.install(CMAKE_ARGS=shlex.join(own)) == CORE + own
    assert machine.asked_of_makers() == []


@pytest.mark.parametrize(
    ("line", "lacks"),
    [("flags\t: sse4_2 avx", True), ("flags\t: avx avx2", False), ("Features\t: asimd", False)],
)
def test_only_x86_needs_avx2(tmp_path, line, lacks):
    (tmp_path / "cpuinfo").write_text(f"processor\t: 0\n{line}\n")
    assert runtime.lacks_avx2(tmp_path / "cpuinfo") is lacks
