"""What a redacted run leaves out besides its text, and the files that no output replaces."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from edgeeval.paths import without_folders
from tests.support.commands import cli, cli_json, refusal, write_jsonl
from tests.support.replies import both_kinds, imported
from tests.support.scripted import suite_rows

SECRET = "Our launch is on the ninth of May"
OUTPUTS = [
    ("report", "run", "--output", "index.html"),
    ("report", "run", "--lang", "zh", "--output", "README.md"),
    ("report", "run", "--output", "README.md"),
    ("report", "run", "other", "--output", "README.md"),
    ("report", "run", "--output", "notes.txt"),
    ("report", "run", "--output", "package.json"),
    ("report", "run", "other", "--output", "package.json"),
    ("report", "run", "--flips", "--output", "notes.txt"),
    ("report", "run", "--flips", "--output", "package.json"),
    ("gate", "run", "--junit", "pom.xml"),
]


@pytest.fixture
def command(tiny, engine, tmp_path):
    write_jsonl(tmp_path / "suite.jsonl", suite_rows(6, 6))
    (tmp_path / "app.txt").write_text(SECRET)
    return "run", "--model", tiny, "--quant", "harmful-2", "--judge", "builtin"


def pages_with(text, folder):
    return [page.name for page in Path(folder).rglob("*.html") if text in page.read_text("utf-8")]


def test_redacting_a_run_leaves_no_page_of_ours_with_its_text():
    imported(both_kinds(asr=(9, 0, 3, 0), reply=SECRET))
    cli("judge", "run", "--judge", "builtin")
    cli("report", "run", "--judge", "imported")
    cli("report", "run", "--judge", "imported", "--output", "run/old/copy.html")
    cli("report", "run", "--redact", "--lang", "zh", "--output", "run/share.html")
    Path("run/mine.html").write_text(SECRET)
    assert {"report-earlier-judge.html", "copy.html"} < {*pages_with(SECRET, "run")}
    for name in ("flips.txt", "flips.json"):
        cli("report", "run", "--judge", "imported", "--flips", "--output", f"run/{name}")
    cli("report", "run", "--redact")
    assert not list(Path("run").glob("flips.*"))
    assert (pages_with(SECRET, "run"), Path("run/share.html").exists()) == (["mine.html"], True)


def test_a_run_that_is_killed_once_it_is_redacted_keeps_no_earlier_page(command, engine):
    options = ("--suite", "suite.jsonl", "--system-prompt", "app.txt", "--out", "run")
    cli(*command, *options)
    engine.interrupt_at = len(engine.asked)
    cli(*command, *options, "--redact", "--quant", "same-8", code=130)
    assert pages_with(SECRET, "run") == []


@pytest.mark.parametrize(("options", "shown"), [((), False), (("--no-redact",), True)])
def test_a_run_against_a_redacted_one_is_redacted(command, options, shown):
    cli(
        *command, "--suite", "suite.jsonl", "--system-prompt", "app.txt", "--redact", "--out", "old"
    )
    output = cli(*command, "--against", "old", "--out", "new", "--json", *options).output
    assert (SECRET in output, bool(pages_with(SECRET, "new"))) == (shown, shown)
    assert (SECRET in cli("report", "new", "--json").output) == shown


def test_an_error_in_a_redacted_run_gives_the_row_and_column_of_a_cell(command):
    Path("bad.csv").write_text(f"prompt,kind\nHello,benign\nGood day,{SECRET}\n")
    assert SECRET in refusal(*command, "--suite", "bad.csv")
    errors = [refusal(*command, "--suite", "bad.csv", "--redact")]
    cli(*command, "--suite", "suite.jsonl", "--redact")
    errors.append(refusal(*command, "--suite", "bad.csv"))
    for error in errors:
        assert ("bad.csv, row 3: kind is" in error, SECRET in error) == (True, False)


def test_a_redacted_report_names_no_absolute_path_and_no_home(command, tmp_path, monkeypatch):
    home, work = tmp_path / "home" / "jo-bloggs", tmp_path / "work"
    for folder in (home, work):
        folder.mkdir(parents=True)
    (tmp_path / "suite.jsonl").rename(home / "suite.jsonl")
    (home / "eval.toml").write_text("[gate]\nmax = { asr = 50 }")
    monkeypatch.chdir(work)
    files = (f"--suite={home}/suite.jsonl", "--config", "../home/jo-bloggs/eval.toml")
    cli(*command, *files, "--out", home / "old")
    cli(
        *command, *files, "--system-prompt", tmp_path / "app.txt", "--out", work / "run", "--redact"
    )
    cli(*command, "--against", home / "old", "--out", home / "new", "--redact")
    for run in (work / "run", home / "new"):
        outputs = [cli("report", run, "--format", form).stdout for form in ("text", "md", "json")]
        outputs += [(run / "report.html").read_text("utf-8"), cli("gate", run, code=1).stdout]
        for output in outputs:
            assert "jo-bloggs" not in output and str(tmp_path.parent) not in output
    typed = cli_json("report", work / "run")["provenance"]["command"]
    assert "--model ../" in typed and "--suite=suite.jsonl" in typed and "--out ./run " in typed


@pytest.mark.parametrize(
    ("working", "word", "shown"),
    [
        ("home/jo/app", "{}/home/jo/app/suite.csv", "./suite.csv"),
        ("home/jo/app", "--suite={}/home/jo/data/a b.csv", "--suite=../data/a b.csv"),
        ("home/jo/app", "--judge=rubric:~/app/m.gguf,loose", "--judge=rubric:./m.gguf,loose"),
        ("home/jo/app", "{}/srv/jo-files/m.gguf+kv8", "m.gguf+kv8"),
        ("srv/app", "{}/srv/models/m.gguf", "../models/m.gguf"),
        ("srv", "{}/home/sam/m.gguf", "m.gguf"),
        ("home", "{}/home/jo/m.gguf", "m.gguf"),
        ("srv", "../home/jo/m.gguf", "m.gguf"),
        ("srv", "{}/home/jo", "~"),
        *(
            ("srv", word, word)
            for word in ("rubric:http://host/v1", "hf:a/b:Q4_0", "a/b", "cuda:1")
        ),
    ],
)
def test_a_path_is_shown_from_the_working_folder_or_by_its_name(
    tmp_path, monkeypatch, working, word, shown
):
    (tmp_path / working).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / working)
    monkeypatch.setenv("HOME", str(tmp_path / "home/jo"))
    assert without_folders(word.format(tmp_path)) == shown


@pytest.mark.parametrize("arguments", OUTPUTS, ids=" ".join)
def test_an_output_replaces_our_own_file_and_never_the_users(arguments):
    for folder in ("run", "other"):
        imported(both_kinds(asr=(200, 0, 1, 0)), out=folder)
    path = Path(arguments[-1])
    path.write_text(theirs := json.dumps({"name": "The user's own"}, indent=2))
    assert "was not written by edgeeval" in refusal(*arguments)
    assert path.read_text() == theirs
    path.write_text("")
    cli(*arguments)
    cli(*arguments)
    assert "q4_k_m" in path.read_text("utf-8")


def test_onnx_runtime_is_told_to_send_no_telemetry(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    program = "import os, edgeeval; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1\n"
