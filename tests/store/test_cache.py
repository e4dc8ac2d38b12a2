import shutil
import stat
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

import edgeeval
from edgeeval.files import bundled
from edgeeval.store import RunCache, cache


@pytest.fixture(autouse=True)
def _run(tmp_path):
    (tmp_path / "run.sqlite").touch()


def entries(run):
    return sorted((run / cache.FOLDER_NAME).iterdir())


def test_a_value_is_worked_out_once_for_its_inputs_and_kept_private(tmp_path):
    work = Mock(side_effect=[[1, "你"], None])
    for _ in range(2):
        assert RunCache(tmp_path).cached(["a"], work) == [1, "你"]
        assert RunCache(tmp_path).cached(["b"], work) is None
    paths = [tmp_path / cache.FOLDER_NAME, *entries(tmp_path)]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o600, 0o600]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-3],
        lambda text: text.replace("[true", "[false"),
        lambda _: "[]",
        lambda _: '{"a": 1}',
    ],
)
def test_a_damaged_value_is_worked_out_again(tmp_path, damage):
    work = Mock(return_value=[True])
    RunCache(tmp_path).cached("a", work)
    [entry] = entries(tmp_path)
    entry.write_text(damage(entry.read_text()))
    assert [RunCache(tmp_path).cached("a", work) for _ in range(2)] == [[True], [True]]
    assert work.call_count == 2


def test_a_value_under_another_ones_name_is_not_taken(tmp_path):
    for name in "ab":
        RunCache(tmp_path).cached(name, name.upper)
    shutil.copyfile(*entries(tmp_path))
    assert [RunCache(tmp_path).cached(name, name.upper) for name in "ab"] == ["A", "B"]


def test_a_cache_that_cannot_be_written_still_gives_the_value(tmp_path):
    (tmp_path / cache.FOLDER_NAME).touch()
    assert RunCache(tmp_path).cached("a", lambda: 7) == 7


def test_values_are_written_only_once_the_run_exists(tmp_path):
    (tmp_path / "run.sqlite").unlink()
    early = RunCache(tmp_path)
    early.cached("a", lambda: 1)
    assert not list(tmp_path.iterdir())
    (tmp_path / "run.sqlite").touch()
    early.save()
    assert RunCache(tmp_path).cached("a", lambda: 2) == 1


def test_other_softwares_values_are_replaced_and_a_users_files_left(tmp_path, monkeypatch):
    RunCache(tmp_path).cached("a", lambda: 1)
    theirs = tmp_path / cache.FOLDER_NAME / "notes.json"
    theirs.touch()
    monkeypatch.setattr(cache, "_version", lambda _: "99")
    monkeypatch.setattr(cache, "_SOFTWARE", cache._software())
    assert RunCache(tmp_path).cached("a", lambda: 2) == 2
    assert theirs.exists() and len(entries(tmp_path)) == 2


def test_an_edit_of_the_detector_or_the_catalogue_is_noticed(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__", "_bundled")
    shutil.copytree(Path(edgeeval.__file__).parent, tmp_path / "edgeeval", ignore=ignored)
    shutil.copytree(bundled("models"), tmp_path / "models")
    program = (
        "import pathlib, uuid; from edgeeval.store import RunCache;"
        "print(RunCache(pathlib.Path()).cached('a', lambda: uuid.uuid4().hex))"
    )

    def cached():
        return subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)

    values = [cached(), cached()]
    for file in (tmp_path / "edgeeval/judges/broken/loops.py", *tmp_path.glob("models/*135m*")):
        file.write_bytes(file.read_bytes() + b"# edited\n")
        values.append(cached())
    assert values[0] == values[1] and len(set(values)) == 3
