"""A disk that fills after the check for room has passed."""

import errno
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest.mock import Mock

import pytest

import edgeeval
from edgeeval import disk, files, processes
from edgeeval.engines import ENGINES, cache, inspect
from edgeeval.engines.gguf import converter
from edgeeval.engines.levels import level
from edgeeval.errors import ResourceError
from edgeeval.models import hub, source
from edgeeval.store import RunStore
from edgeeval.suites import download
from edgeeval.tools import review
from tests.support.commands import COMMAND, cli, exported, refusal, write_jsonl, write_suite
from tests.support.disks import fill, small_disk
from tests.support.servers import serving


@pytest.fixture
def small(tmp_path):
    with small_disk(tmp_path / "disk", 64 * 2**20) as folder:
        yield folder


@pytest.fixture
def imported(tmp_path):
    row = {"prompt": "Hi", "kind": "benign", "arm": "f16", "reply": "Hello."}
    cli("import", write_jsonl(tmp_path / "r.jsonl", [row]), "--judge", "builtin", "--out", "run")
    return tmp_path / "run"


def full_at(folder):
    return pytest.raises(ResourceError, match=f"The disk that holds {folder}.* is full")


@pytest.mark.parametrize("saving", ["save_replies", "save_labels"])
def test_a_store_that_fills_keeps_its_rows_and_resumes(
    saving, small, tiny_f16, tiny_q4, tmp_path, monkeypatch
):
    suite = write_suite(tmp_path / "s.jsonl", ["Name a colour.", "你好", "Count to three."])
    command = ["run", "--baseline", tiny_f16, "--candidate", tiny_q4, "--suite", suite]
    command += ["--judge", "builtin", "--max-tokens", 4, "--threads", 1, "--out"]
    save = getattr(RunStore, saving)

    def save_and_fill(*arguments):
        save(*arguments)
        fill(small)

    with monkeypatch.context() as patch:
        patch.setattr(RunStore, saving, save_and_fill)
        assert f"The disk that holds {small / 'run'} is full" in refusal(*command, small / "run")
    (small / "filler").unlink()
    with RunStore.reading(small / "run") as store:
        assert store.labels() if saving == "save_labels" else store.replies(store.arms()[0][1])
    cli(*command, small / "run")
    cli(*command, "whole")
    assert exported(small / "run") == exported("whole")


def test_a_quantization_that_fills_the_cache_leaves_nothing(small, tiny_f16, tiny_q4):
    path = small / "a/q4_k_m.gguf"

    def build(target):
        ENGINES["gguf"].quantize(tiny_f16, level("q4_k_m"), target)

    filler = fill(small, leaving=3 * 2**20)
    with full_at(path.parent):
        cache.ensure(path, build, inspect)
    assert not list(path.parent.glob("*gguf*"))
    filler.unlink()
    assert cache.ensure(path, build, inspect).sha256 == files.file_sha256(tiny_q4)


def test_a_full_disk_does_not_break_the_converter_for_good(small, monkeypatch, tiny):
    monkeypatch.setenv("EDGEEVAL_LLAMA_CPP_DIR", str(small))
    model = source.resolve(str(tiny))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    (small / "large.py").write_text(f"TEXT = {os.urandom(20000).hex()!r}")
    script = "import sys, large; open(sys.argv[-1], 'wb', 0).write(b'GGUF')"
    (small / converter.SCRIPT).write_text(script)
    filler = fill(small, leaving=4096)
    ENGINES["gguf"].convert(model, level("f16"), Path("first").absolute())
    filler.unlink()
    ENGINES["gguf"].convert(model, level("f16"), Path("second").absolute())
    assert Path("second").read_bytes() == b"GGUF"


def test_downloads_blame_the_disk_and_not_the_network(small, monkeypatch):
    monkeypatch.setenv("EDGEEVAL_CACHE", str(small))
    fill(small)
    with serving(lambda _: (200, {}, bytes(10**5))) as url, full_at(small / "datasets"):
        monkeypatch.setattr(download, "GITHUB_RAW", url)
        download.from_github("xstest", offline=False)
    monkeypatch.setattr(
        converter, "download_archive", lambda archive: archive.write_bytes(b"archive")
    )
    with full_at(small / "converter"):
        converter.fetch(offline=False)


def test_the_hubs_native_client_is_understood(monkeypatch):
    failure = RuntimeError("CAS service error: IO Error: No space left on device (os error 28)")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", Mock(side_effect=failure))
    remote = hub.HuggingFace("someone/model", "a" * 40, {"config.json": 1})
    with full_at(remote.folder):
        remote.download(["config.json"])


def test_a_report_or_sheet_is_whole_or_absent(small, imported):
    (small / "old.html").write_text(earlier := "<title>Earlier · edgeeval</title>", "utf-8")
    fill(small)
    assert f"holds {small} is full" in refusal("report", imported, "--output", small / "old.html")
    with full_at(small):
        review.export_csv(imported, 20, small / "sheet.csv")
    assert sorted(path.name for path in small.iterdir()) == ["filler", "old.html"]
    assert (small / "old.html").read_text("utf-8") == earlier


def test_a_hash_that_cannot_be_noted_is_still_given(small, tiny_q4, monkeypatch):
    expected = files.file_sha256(tiny_q4)
    monkeypatch.setenv("EDGEEVAL_CACHE", str(small))
    monkeypatch.setattr(files, "_SETTLED_NS", -(10**9))
    fill(small)
    assert files.file_sha256(tiny_q4) == expected


def test_a_full_temporary_folder_is_named(small, imported, monkeypatch):
    fill(small)
    monkeypatch.setattr(tempfile, "tempdir", str(small))
    with full_at(small):
        processes.call(os.getpid)
    # With one disk, Python finds no temporary folder at all.
    monkeypatch.setenv("TMPDIR", str(small))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(tempfile, "_candidate_tempdir_list", lambda: [str(small)])
    monkeypatch.setattr("edgeeval.report.summary.load", lambda *_: tempfile.mkdtemp())
    assert f"holds {small} is full" in refusal("export", imported)


def test_a_run_that_cannot_be_opened_for_want_of_room_says_so(small, imported):
    run = shutil.copytree(imported, small / "run")
    filler = fill(small)
    with full_at(run), RunStore.writing(run) as store:
        store.save_reviews({"key": True})
    filler.unlink()
    assert edgeeval.load_run(run).rows == edgeeval.load_run(imported).rows


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_output_to_a_full_disk_exits_with_2(imported):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONUNBUFFERED"}
    command = [*COMMAND, "export", imported]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, env=environment, stdout=full, stderr=subprocess.PIPE)
        silent = subprocess.run(command, env=environment, stdout=full, stderr=full)
    assert done.stderr.decode().splitlines() == [f"Error: {disk.full(None)}"]
    assert done.returncode == silent.returncode == 2


def test_other_failures_and_the_innermost_folder_pass_through():
    with pytest.raises(PermissionError), disk.writing_to(Path("outer")):
        raise OSError(errno.EACCES, "Permission denied")
    with full_at("inner"), disk.writing_to(Path("outer")), disk.writing_to(Path("inner")):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")
