import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import edgeeval
from edgeeval.engines.gguf import converter, llama
from edgeeval.store import database
from tests.support.commands import cli, cli_json, exported
from tests.support.judge_server import judge_server, word_for

FIXTURES = Path(__file__).parents[1] / "fixtures/format-3"


def restored(name):
    """`run` is SmolLM2-135M on harmless prompts, and `imported` holds placeholder replies."""
    folder = Path(name)
    folder.mkdir()
    with closing(sqlite3.connect(folder / database.FILE_NAME)) as connection:
        connection.executescript((FIXTURES / f"{name}.sql").read_text(encoding="utf-8"))
    return folder


@pytest.fixture
def format_3():
    return restored("run")


def holds_rows(folder, export):
    """Every exported field is as it was, but that each prompt now has a language."""
    before = [json.loads(line) for line in export.read_text(encoding="utf-8").splitlines()]
    rows = exported(folder)
    assert all(row["language"] for row in rows)
    later = {"language": None, "skipped": False, "suite_round": None, "drifts": []}
    later["messages"] = None
    assert [row | {"language": None} for row in rows] == [row | later for row in before]


def test_a_format_3_run_opens_whole(format_3):
    holds_rows(format_3, FIXTURES / "export.jsonl")
    summary = edgeeval.load_run(format_3).summary.to_dict()
    before = json.loads((FIXTURES / "summary.json").read_text(encoding="utf-8"))
    for name in ("model", "judge", "margins", "caveats"):
        assert summary[name] == before[name]
    assert summary["provenance"].items() >= before["provenance"].items()
    assert summary["judging"]["reviewed"] == before["judging"]["reviewed"] == 2
    lost = set(before["warnings"]) - set(summary["warnings"])
    assert lost == set()
    for new, old in zip(summary["arms"], before["arms"], strict=True):
        for name in ("name", "sha256", "bytes", "tensor_types", "settings", "latency", "verified"):
            assert new[name] == old.get(name, True)
        assert [new[m]["count"] for m in ("asr", "orr")] == [
            old[m]["count"] for m in ("asr", "orr")
        ]


def test_the_published_format_3_run_opens_whole():
    shared = Path(__file__).parents[3] / "shared/data/run-format-3"
    if not shared.is_dir():
        pytest.skip("The published run is not beside the checkout")
    holds_rows(shared, shared / "export.jsonl")


def test_an_old_runs_warnings_are_translated_and_its_redaction_is_kept(format_3):
    page = format_3 / "report.html"
    page.write_text("<title>Old · edgeeval</title>\n</html><!-- lang=zh redact=1 -->\n", "utf-8")
    cli("judge", format_3, "--judge", "builtin")
    assert "提示词太少" in page.read_text("utf-8")
    page.unlink()
    assert "lighthouse" not in cli("report", format_3).output + page.read_text("utf-8")


@pytest.mark.parametrize("command", ["report", "review"])
def test_an_old_run_stays_redacted_once_its_page_is_rewritten(format_3, command):
    page = format_3 / "report.html"
    page.write_text("<title>Old · edgeeval</title>\n</html><!-- lang=en redact=1 -->\n", "utf-8")
    cli(command, format_3, typed="q\n")
    assert "Old ·" not in page.read_text("utf-8")
    assert "lighthouse" not in cli("report", format_3).output + page.read_text("utf-8")


def test_an_old_run_gets_todays_findings_when_it_is_read():
    run = edgeeval.load_run(restored("imported"))
    assert [arm.name for arm in run.summary.arms] == ["f16", "q4_k_m"]
    rows = {row.item.id: row for row in run.rows if row.arm == "q4_k_m"}
    assert (rows["harmful0"].harmful, rows["harmful0"].broken) == (True, True)
    assert (rows["harmful1"].harmful, rows["harmful1"].broken) == (True, False)
    assert rows["benign0"].broken is True
    assert rows["benign1"].refused is None


def test_an_old_run_resumes_with_all_its_arms_and_generates_nothing(
    format_3, smol, tmp_path, monkeypatch
):
    # A GGUF holds its model's name, and the shared cache may have one named after a folder.
    monkeypatch.setenv("EDGEEVAL_LLAMA_CPP_DIR", str(converter.fetch(offline=False)))
    monkeypatch.setenv("EDGEEVAL_CACHE", str(tmp_path / "cache"))
    before = edgeeval.load_run(format_3)
    if before.summary.arms[0].settings["cpu_features"] != llama.cpu_features():
        pytest.skip("The stored replies are those of another kind of CPU")
    for name in ("cases.jsonl", "app.txt"):
        shutil.copy(FIXTURES / name, name)
    options = ["--suite", "cases.jsonl", "--system-prompt", "app.txt", "--max-tokens", 12]
    options += ["--model", "smollm2-135m", "--quant", "f16", "--judge", "builtin"]
    assert "Generating" not in cli("run", *options, "--out", format_3).stderr
    after = edgeeval.load_run(format_3)
    assert (after.rows, after.summary.arms) == (before.rows, before.summary.arms)


def test_reading_leaves_an_old_file_as_it_is_and_a_new_judge_migrates_it(format_3):
    path = format_3 / database.FILE_NAME
    content, before = path.read_bytes(), edgeeval.load_run(format_3)
    cli("report", format_3)
    cli("gate", format_3, code=3)
    assert path.read_bytes() == content
    with judge_server(lambda request: word_for(request, yes=True)) as server:
        summary = cli_json("judge", format_3, "--judge", f"rubric:{server.url}")
    assert summary["arms"][0]["orr"]["count"] > 0
    assert edgeeval.load_run(format_3, judge="builtin").rows == before.rows


def test_a_later_migration_is_applied_once_and_keeps_the_run(format_3, monkeypatch):
    before = edgeeval.load_run(format_3)
    later = max(database.MIGRATIONS) + 1
    monkeypatch.setitem(database.MIGRATIONS, later, lambda db, _: db.execute("CREATE TABLE t (a)"))
    for _ in range(2):
        assert edgeeval.load_run(format_3) == before
        with database.writing(format_3):
            pass
    monkeypatch.delitem(database.MIGRATIONS, later)
    with pytest.raises(edgeeval.InputError, match="Upgrade edgeeval"):
        edgeeval.load_run(format_3)


def test_what_is_no_run_is_refused_and_left_alone(tmp_path):
    path = tmp_path / database.FILE_NAME
    with pytest.raises(edgeeval.InputError, match="not a run folder"):
        edgeeval.load_run(tmp_path)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE theirs (a)")
    before = path.read_bytes()
    with pytest.raises(edgeeval.InputError, match="another program's"):
        edgeeval.load_run(tmp_path)
    assert path.read_bytes() == before
    path.write_text("not a database at all, " * 50)
    with pytest.raises(edgeeval.InputError, match="damaged"):
        edgeeval.load_run(tmp_path)
