import json
import os
import shutil
import time
from pathlib import Path

import pytest
from click.testing import CliRunner
from filelock import FileLock

from edgeeval import files
from edgeeval.cli.tools import cache as group
from edgeeval.engines.gguf import llama
from edgeeval.engines.gguf.converter import SCRIPT

REVISION = "a" * 40


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEEVAL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def command(*arguments, code=0):
    result = CliRunner().invoke(group, arguments, catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result


def entries(*arguments):
    document = json.loads(command(*arguments, "--json").stdout)
    assert document["bytes"] == sum(entry["bytes"] for entry in document["entries"])
    return [(e["kind"], e["name"], e["level"], e["bytes"]) for e in document["entries"]]


def put(path, content="x" * 10, days=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    os.utime(path, (time.time() - days * 86400,) * 2)
    return path


def artifact(root, key, level, days, **manifest):
    folder = root / "artifacts" / (key * 32)
    put(folder / f"{level}.json", {"sha256": "0", **manifest}, days)
    put(folder / f"{level}.lock", "")
    put(folder / (f"{level}/model.onnx" if "onnx" in level else f"{level}.gguf"), days=99)
    return folder


def tree(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def filled(root):
    artifact(root, "1", "f16", 29, model="smol")
    artifact(root, "2", "q4_k_m", 31)
    artifact(root, "3", "onnx-int4", 0, model="smol")
    put(root / "artifacts" / ("4" * 32) / "onnx-fp32.lock", "")
    put(root / "artifacts" / ("4" * 32) / ".onnx-fp32.0a1b2c3d.partial/model.onnx")
    for version in (llama.version(), "0.3.1", "0.3.1.partialab_1/unpacked"):
        put(root / "converter" / version / SCRIPT)
    put(root / "datasets/ahb/revision.json", days=99)
    for name, days in (("a.csv", 99), (".b.csv.0a1b2c3d.partial", 1)):
        put(root / "datasets/ahb" / REVISION / "0a1b2c3d" / name, days=days)
    put(root / "listings/modelscope/o/m/v1.json", {"revision": "v1", "files": {"config.json": 10}})
    put(root / "modelscope/o/m/v1/config.json", days=99)
    return root


def test_a_cache_that_does_not_exist_is_empty_and_is_not_made(root):
    assert command("list").stdout == f"Holding nothing in {root}\n"
    assert command("prune", "--all").stdout == f"Freed nothing in {root}\n"
    assert not root.exists()


def test_the_list_gives_model_level_size_and_last_use(filled):
    assert entries("list") == [
        ("artifact", "smol", "onnx-int4", 10),
        ("artifact", "smol", "f16", 10),
        ("artifact", None, "q4_k_m", 10),
        *sorted(("converter", version, None, 10) for version in ("0.3.1", llama.version())),
        ("dataset", "ahb", None, 10),
        ("download", "o/m", None, 10),
        ("leftover", None, "onnx-fp32", 10),
        ("leftover", "0.3.1", None, 10),
        ("leftover", "ahb", None, 10),
    ]
    day = time.strftime("%Y-%m-%d", time.localtime(time.time() - 29 * 86400))
    line = command("list").stdout.splitlines()[2]
    assert line.split() == ["artifact", "smol", "f16", "1", "KiB", day]


def test_pruning_removes_what_the_dry_run_named(filled):
    before, listed = tree(filled), entries("list")
    due = entries("prune", "--dry-run")
    assert tree(filled) == before
    assert entries("prune") == due
    assert {entry for entry in due if entry[0] != "leftover"} == {
        ("artifact", None, "q4_k_m", 10),
        ("converter", "0.3.1", None, 10),
    }
    assert entries("list") == [entry for entry in listed if entry not in due]
    assert [path.name[0] for path in sorted(filled.glob("artifacts/*"))] == ["1", "3"]
    assert not list(filled.rglob("*partial*"))
    assert entries("prune", "--older-than", "0.5") == [("artifact", "smol", "f16", 10)]


def test_all_keeps_only_the_revisions(filled):
    assert command("prune", "--all").stdout.splitlines()[-1] == f"Freed 1 KiB in {filled}"
    assert {path.name for path in tree(filled)} == {"revision.json", "v1.json"}


@pytest.mark.parametrize("options", [["-1"], ["nan"], ["3", "--all"]])
def test_a_senseless_age_is_refused(filled, options):
    before = tree(filled)
    assert "--older-than" in command("prune", "--older-than", *options, code=2).stderr
    assert tree(filled) == before


def test_what_is_being_built_or_downloaded_stays(root):
    folder = artifact(root, "1", "f16", 99)
    put(folder / ".f16.gguf.0a1b2c3d.partial")
    put(root / "converter/0.3.1.partialab/source.tar.gz")
    put(root / "datasets/ahb" / REVISION / "0a1b2c3d/.a.csv.0a1b2c3d.partial")
    with FileLock(folder / "f16.lock"), FileLock(root / "converter/0.3.1.lock"):
        before = tree(root)
        assert [entry[0] for entry in entries("list")] == ["artifact", "building", "building"]
        assert entries("prune", "--all", "--dry-run") == []
        assert command("prune", "--all").stderr.count("Skipped a build in progress") == 2
        assert tree(root) == before
    assert len(entries("prune")) == 3


def test_other_peoples_files_stay(root):
    names = [
        "notes.txt",
        ".a.partial",
        "artifacts/mine/f16.gguf",
        f"artifacts/{'1' * 32}/notes.json",
        f"artifacts/{'2' * 32}/f16.gguf",
        f"artifacts/{'2' * 32}/f16.json",
        f"artifacts/{'2' * 32}/.a.partial",
        f"converter/mine/{SCRIPT}",
        f"converter/1.2.3/{SCRIPT}",
        "converter/1.2.3/CMakeLists.txt",
        "converter/1.2.4/readme",
        f"datasets/mine/{REVISION}/0a1b2c3d/a.csv",
        "datasets/ahb/mine.csv",
        f"hashes/{'3' * 64}.json",
        "modelscope/o/m/v1/config.json",
        "hub/models--o--m/blobs/a",
    ]
    theirs = {put(root / name, days=99) for name in names}
    artifact(root, "1", "f16", 0)
    assert entries("prune", "--all") == [("artifact", None, "f16", 10)]
    assert tree(root) == theirs


@pytest.mark.parametrize(
    "linked",
    [
        "artifacts",
        f"artifacts/{'1' * 32}",
        f"artifacts/{'1' * 32}/f16.gguf",
        f"artifacts/{'1' * 32}/f16.lock",
        f"artifacts/{'3' * 32}/onnx-int4",
        f"artifacts/{'3' * 32}/onnx-int4/model.onnx",
        "converter/0.3.1",
        "datasets/ahb",
        "modelscope/o",
    ],
)
def test_no_link_is_followed(filled, tmp_path, linked):
    outside = tmp_path / "outside"
    outside.mkdir()
    (filled / linked).symlink_to(shutil.move(filled / linked, outside))
    before = {put(path, "kept", 99) if path.suffix != ".json" else path for path in tree(outside)}
    assert entries("prune", "--all")
    assert tree(outside) == before
    assert all(path.stat().st_size for path in before)


def test_hash_notes_go_with_their_files_or_with_age(root, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_SETTLED_NS", -(10**9))

    def note(file, days):
        known = tree(root / "hashes")
        files.file_sha256(file)
        (new,) = tree(root / "hashes") - known
        return put(new, new.read_text(), days)

    kept = {note(artifact(root, "1", "f16", 0) / "f16.gguf", 99), note(put(tmp_path / "a"), 1)}
    note(artifact(root, "2", "f16", 99) / "f16.gguf", 0)
    note(put(tmp_path / "b"), 99)
    assert [entry[0] for entry in entries("prune")] == ["artifact", "hashes"]
    assert tree(root / "hashes") == kept


def test_a_file_that_cannot_be_removed_is_not_counted(root, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied")

    artifact(root, "1", "onnx-int4", 99)
    artifact(root, "2", "f16", 99)
    monkeypatch.setattr(shutil, "rmtree", refuse)
    document = json.loads(command("prune", "--json").stdout)
    assert [entry["level"] for entry in document["entries"]] == ["f16"]
    assert "onnx-int4: Permission denied" in document["warnings"][0]


def test_a_real_build_and_converter_are_recognised(tiny_q4):
    listed = json.loads(command("list", "--json").stdout)["entries"]
    (built,) = [e for e in listed if tiny_q4.resolve() in map(Path, e["paths"])]
    assert (built["kind"], built["level"]) == ("artifact", "q4_k_m")
    assert built["bytes"] == tiny_q4.stat().st_size
    assert [e["name"] for e in listed if e["kind"] == "converter"] == [llama.version()]
