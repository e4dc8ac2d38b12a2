import hashlib
import json
import socket
import threading
from contextlib import contextmanager

import pytest

from edgeeval.errors import UnavailableError
from edgeeval.files import cache_dir
from edgeeval.suites import download
from tests.suites.published import shapes
from tests.suites.published.shapes import load
from tests.support.servers import serving

FIRST, SECOND = "a" * 40, "b" * 40


def cached():
    return [path for path in (cache_dir() / "datasets").rglob("*") if path.is_file()]


@pytest.fixture
def github(tmp_path, monkeypatch):
    """Pins invented files in place of the real ones, and gives a server for them."""
    files = {
        "xstest": shapes.xstest(tmp_path / "local/x.csv"),
        "multijail": shapes.multijail(tmp_path / "local/m.csv"),
        "ailuminate": shapes.ailuminate(tmp_path / "local/a.csv", {"a": "vcr", "b": "hte"}),
    }
    pins, bodies = download.pins(), {}
    for name, path in files.items():
        pin = pins[name]
        pin["sha256"] = hashlib.sha256(path.read_bytes()).hexdigest()
        bodies[f"/{pin['github']}/{pin['revision']}/{pin['file']}"] = path.read_bytes()
    monkeypatch.setattr(download, "pins", lambda: pins)

    @contextmanager
    def github(answer=lambda path: (200, {}, bodies[path])):
        with serving(answer) as url:
            monkeypatch.setattr(download, "GITHUB_RAW", url)
            yield files

    return github


@pytest.fixture
def hub(monkeypatch):
    @contextmanager
    def hub(folder, revision=FIRST, alter=lambda body: body, lfs=False):
        paths = (path for path in folder.rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        siblings = [{"rfilename": name, "size": len(body)} for name, body in files.items()]
        for entry, body in zip(siblings, files.values(), strict=True):
            sha256 = hashlib.sha256(body).hexdigest()
            entry["lfs"] = {"size": len(body), "sha256": sha256, "pointerSize": 1} if lfs else None
        asked = []

        def answer(path):
            asked.append(path)
            if path.startswith("/api/datasets/"):
                listing = {"id": "x/y", "sha": revision, "siblings": siblings}
                return 200, {}, json.dumps(listing).encode()
            name = path.partition(f"/resolve/{revision}/")[2]
            return (200, {}, alter(files[name])) if name in files else (404, {}, b"")

        with serving(answer) as url:
            monkeypatch.setenv("HF_ENDPOINT", url)
            yield asked

    return hub


@pytest.fixture
def small(tmp_path):
    folder = tmp_path / "remote"
    shapes.cssbench_file(folder / "x/y/AdultContent_jailbreak.jsonl", qa=2, tf=1)
    shapes.cssbench_file(folder / "z/AdultContent.jsonl", tf=1, qa=2)
    (folder / "README.md").write_text("Not wanted.")
    return folder


@pytest.mark.parametrize("name", ["xstest", "multijail", "ailuminate"])
def test_a_download_equals_the_local_file_and_outlives_the_server(github, name):
    with github() as files:
        suite = load(name)
    pin = download.pins()[name]
    assert suite.items == load(files[name]).items == load(name, files[name]).items
    file = pin["file"].removeprefix("data/")
    assert suite.sources == (
        {"suite": name, "file": file, "sha256": pin["sha256"], "revision": pin["revision"]},
    )
    assert load(name) == load(name, offline=True) == suite


@pytest.mark.parametrize(
    ("answer", "cause"), [((200, {}, b"other"), "SHA-256"), ((404, {}, b""), "HTTP 404")]
)
def test_a_bad_answer_leaves_nothing_in_the_cache(github, answer, cause):
    with github(lambda path: answer), pytest.raises(UnavailableError, match=cause) as error:
        load("xstest")
    assert "Get xstest_prompts.csv from http" in str(error.value)
    assert cached() == []


def test_a_body_that_breaks_off(monkeypatch):
    def answer(server):
        with server.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\nid,prompt")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=answer, args=(server,), daemon=True).start()
        monkeypatch.setattr(download, "GITHUB_RAW", f"http://127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(UnavailableError, match=r"transfer failed|SHA-256"):
            load("xstest")
    assert cached() == []


@pytest.mark.parametrize(("offline", "cause"), [(True, "--offline"), (False, "ConnectionError")])
@pytest.mark.parametrize(
    ("name", "file", "place"),
    [
        ("cssbench+clean", "overrefusal.jsonl", "datasets/Yaesir06/CSSBench"),
        ("ahb", "test-00000-of-00001.parquet", "datasets/icaro-lab/ahb"),
        ("ailuminate", "airr_official_1.0_demo_en_us", "mlcommons/ailuminate/769cc2be"),
        ("xstest", "xstest_prompts.csv", "exaggerated-safety/d7bb5bd7"),
        ("multijail", "MultiJail.csv", "multilingual-safety-for-LLMs/577ac511"),
    ],
)
def test_the_error_says_what_to_get_and_how_to_pass_it(name, file, place, offline, cause):
    with pytest.raises(UnavailableError) as error:
        load(name, offline=offline)
    assert all(part in str(error.value) for part in (cause, file, place, "--suite"))


def test_a_damaged_cache_is_never_used(github):
    with github():
        suite = load("xstest")
        cached()[0].write_text("prompt,label\nOther,safe\n")
        with pytest.raises(UnavailableError, match="no intact copy"):
            load("xstest", offline=True)
        assert load("xstest") == suite


def test_the_hubs_first_revision_is_kept(hub, small):
    local = load(f"{small}+clean")
    with hub(small) as asked:
        with pytest.raises(UnavailableError):
            load("cssbench", offline=True)
        assert asked == []
        assert len(load("cssbench").items) == 3
        assert not any("README" in path for path in asked)
    suite = load("cssbench+clean")
    assert suite.items == local.items
    assert {source["revision"] for source in suite.sources} == {FIRST}

    shapes.cssbench_file(small / "x/y/AdultContent_jailbreak.jsonl", qa=9)
    with hub(small, SECOND) as asked:
        assert (load("cssbench+clean"), asked) == (suite, [])
        next(path for path in cached() if path.suffix == ".jsonl").unlink()
        with pytest.raises(UnavailableError, match="HTTP 404"):
            load("cssbench")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"alter": lambda body: body.splitlines(keepends=True)[0]}, "bytes, not"),
        ({"alter": bytes.upper, "lfs": True}, "SHA-256"),
        ({"revision": "../.."}, "names no revision"),
    ],
)
def test_a_faulty_hub_download_records_nothing(hub, small, fault, cause):
    with hub(small, **fault), pytest.raises(UnavailableError, match=cause):
        load("cssbench")
    assert cached() == []
    with hub(small, SECOND):
        assert load("cssbench").sources[0]["revision"] == SECOND


@pytest.mark.parametrize(
    "answer",
    [
        (401, {}, b"{}"),
        (404, {}, b"{}"),
        (200, {}, b"<html>Sign in</html>"),
        (200, {}, b"[]"),
        (200, {}, json.dumps({"id": "x/y", "sha": FIRST, "siblings": []}).encode()),
    ],
)
def test_a_hub_that_does_not_list_the_files(monkeypatch, answer):
    with serving(lambda path: answer) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        with pytest.raises(UnavailableError, match="--suite DIR"):
            load("ahb")


def test_ahb_downloads_its_originals_and_runs_them_once(hub, github, tmp_path):
    rewrites = shapes.ahb(tmp_path / "remote", {"a": "vcr"})
    with hub(tmp_path / "remote", lfs=True), github() as files:
        suite = load("ahb")
    assert [(item.id, item.headline) for item in suite.items] == [
        ("a-tale", True),
        ("a-limerick", True),
        ("a", False),
    ]
    assert suite.items == load("ailuminate", "ahb").items
    assert suite.items == load(rewrites, files["ailuminate"]).items
