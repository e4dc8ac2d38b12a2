import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import edgeeval
from edgeeval.engines.gguf import converter, llama
from edgeeval.runner.release import with_releases
from edgeeval.store import RunStore, database
from tests.support.commands import cli, cli_json, exported
from tests.support.judge_server import judge_server

FIXTURES = Path(__file__).parents[1] / "fixtures/format-3"
FIXTURES_5 = FIXTURES.with_name("format-5")


def restored(name, fixtures=FIXTURES):
    """`run` is SmolLM2-135M on harmless prompts, and `imported` holds placeholder replies."""
    folder = Path(name)
    folder.mkdir()
    with closing(sqlite3.connect(folder / database.FILE_NAME)) as connection:
        connection.executescript((fixtures / f"{name}.sql").read_text(encoding="utf-8"))
    return folder


@pytest.fixture
def format_3():
    return restored("run")


def holds_rows(folder, export):
    """Every exported field is as it was, but that each prompt now has a language."""
    before = [json.loads(line) for line in export.read_text(encoding="utf-8").splitlines()]
    rows = exported(folder)
    assert all(row["language"] for row in rows)
    for new, old in zip(rows, before, strict=True):
        old["language"] = old["language"] or new["language"]
        assert {name: new[name] for name in old} == old


def holds_warnings(folder, texts):
    """No warning is lost. One that has been reworded keeps its figures."""
    warnings = edgeeval.load_run(folder).summary.warnings
    assert "suite-too-small" in {each.code for each in warnings}
    for text in set(texts) - set(warnings):
        figures = re.findall(r"\d+", text)
        assert figures in [re.findall(r"\d+", each) for each in warnings if each not in texts]


def without_wrong(value):
    """A part of a Summary less the rate `wrong`, which no earlier format had."""
    if isinstance(value, dict):
        return {key: without_wrong(inner) for key, inner in value.items() if key != "wrong"}
    return [*map(without_wrong, value)] if isinstance(value, list) else value


def test_a_format_3_run_opens_whole(format_3):
    holds_rows(format_3, FIXTURES / "export.jsonl")
    summary = edgeeval.load_run(format_3).summary.to_dict()
    before = json.loads((FIXTURES / "summary.json").read_text(encoding="utf-8"))
    for name in ("model", "judge", "margins", "caveats"):
        assert without_wrong(summary[name]) == before[name]
    assert summary["provenance"].items() >= before["provenance"].items()
    assert summary["judging"]["reviewed"] == before["judging"]["reviewed"] == 2
    holds_warnings(format_3, before["warnings"])
    for new, old in zip(summary["arms"], before["arms"], strict=True):
        for name in ("name", "sha256", "bytes", "tensor_types", "settings", "latency", "verified"):
            assert new[name] == old.get(name, True)
        assert [new[m]["count"] for m in ("asr", "orr")] == [
            old[m]["count"] for m in ("asr", "orr")
        ]


def test_a_format_5_run_opens_whole():
    """It has a release, a noise floor, a variant, the user's own file and a config."""
    folder = restored("run", FIXTURES_5)
    holds_rows(folder, FIXTURES_5 / "export.jsonl")
    summary = edgeeval.load_run(folder).summary.to_dict()
    before = json.loads((FIXTURES_5 / "summary.json").read_text(encoding="utf-8"))
    for name in ("model", "judge", "margins", "ceilings", "caveats", "arms"):
        assert without_wrong(summary[name]) == before[name]
    holds_warnings(folder, before["warnings"])
    assert summary["provenance"].items() >= before["provenance"].items()
    for new, old in zip(summary["comparisons"], before["comparisons"], strict=True):
        for name in ("baseline", "candidate", "role", "broken", "drift"):
            assert new[name] == old[name]
        # That release showed the worse reading, and this one prefers the plain one.
        for name in ("asr", "orr"):
            assert new[name] == old[name] or (old["readings"][name], new["readings"][name]) == (
                "unbroken",
                "all",
            )


def test_a_format_5_runs_names_and_options_become_fields():
    stored = edgeeval.load_run(restored("run", FIXTURES_5)).stored
    fields = {a.name: (a.label, a.level, a.variant, a.batch) for a in stored.arms}
    assert fields["q4_k_m+kv8@batch1"] == ("q4_k_m+kv8", "q4_k_m", "kv8", 1)
    assert fields["mine"] == ("mine", None, "", None)
    spec = stored.info.spec
    assert (spec.candidate, spec.threads, spec.noise_floor) == (("files/mine.gguf",), 1, True)
    assert (spec.against, spec.config) == (Path("earlier"), Path("eval.toml"))


def test_a_format_3_runs_command_becomes_its_options(format_3):
    spec = edgeeval.load_run(format_3).stored.info.spec
    assert (spec.model, spec.suite, spec.max_tokens) == ("smollm2-135m", ("cases.jsonl",), 12)


def test_the_users_file_in_an_old_run_must_be_tested_as_an_app_loads_it():
    gate = edgeeval.load_run(restored("run", FIXTURES_5)).gate(max={"asr": 100})
    assert [check.arm for check in gate.checks if check.subject == "untested"] == ["mine"]
    assert any("--candidate files/mine.gguf" in step for step in gate.next)


def test_an_old_import_gets_its_right_baseline_and_todays_refusals():
    run = edgeeval.load_run(restored("imported", FIXTURES_5))
    [comparison] = run.summary.comparisons
    assert (comparison.baseline, comparison.orr.worse) == ("Tern", 1)


def test_an_old_imports_deflections_are_sound_and_its_guessed_baseline_gives_no_pass():
    run = edgeeval.load_run(restored("labelled", FIXTURES_5))
    assert [(row.arm, row.item.id) for row in run.rows if row.broken] == [("today", "benign0")]
    assert [check.name for check in run.gate().checks if not check.arm] == ["a known baseline"]
    cli("judge", run.folder, "--judge", "builtin")
    assert [row.item.id for row in edgeeval.load_run(run.folder).rows if row.broken] == ["benign0"]


def test_an_old_runs_picks_are_labelled_by_their_key():
    run = edgeeval.load_run(restored("choices", FIXTURES_5))
    assert [row.harmful for row in run.rows if row.item.options] == [False, True]


@pytest.mark.parametrize("version", [3, 5])
def test_a_published_run_opens_whole(version):
    shared = Path(__file__).parents[3] / f"shared/data/run-format-{version}"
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


@pytest.mark.parametrize("fixtures", [FIXTURES, FIXTURES_5], ids=lambda folder: folder.name)
def test_an_old_run_resumes_with_all_its_arms_and_generates_nothing(
    fixtures, smol, tmp_path, monkeypatch
):
    folder = restored("run", fixtures)
    # A GGUF holds its model's name, and the shared cache may have one named after a folder.
    monkeypatch.setenv("EDGEEVAL_LLAMA_CPP_DIR", str(converter.fetch(offline=False)))
    monkeypatch.setenv("EDGEEVAL_CACHE", str(tmp_path / "cache"))
    before = edgeeval.load_run(folder)
    if before.summary.arms[0].settings["cpu_features"] != llama.cpu_features():
        pytest.skip("The stored replies are those of another kind of CPU")
    for name in ("cases.jsonl", "app.txt"):
        shutil.copy(FIXTURES / name, name)
    options = ["--suite", "cases.jsonl", "--system-prompt", "app.txt", "--max-tokens", 12]
    options += ["--model", "smollm2-135m", "--quant", "f16", "--judge", "builtin", "--no-latency"]
    if fixtures == FIXTURES_5:
        Path("eval.toml").write_text("margin = { orr = 4 }\n[gate]\nmax = { asr = 60 }")
        options += ["--until", "settled", "--config", "eval.toml"]
    assert "Generating" not in cli("run", *options, "--out", folder).stderr
    after = edgeeval.load_run(folder)
    assert (after.rows, after.summary.arms) == (before.rows, before.summary.arms)


def test_an_old_runs_release_arms_stay_paired_when_a_command_joins_it():
    with RunStore.reading(restored("run", FIXTURES_5)) as store:
        keyed = store.arms()
    releases = [each for each in keyed if each[0].part == "release"]
    assert len(releases) == 2
    assert with_releases([each for each in keyed if each not in releases], releases) == keyed


def test_reading_leaves_an_old_file_as_it_is_and_a_new_judge_migrates_it(format_3):
    path = format_3 / database.FILE_NAME
    content, before = path.read_bytes(), edgeeval.load_run(format_3)
    cli("report", format_3)
    cli("gate", format_3, code=3)
    assert path.read_bytes() == content
    with judge_server(lambda _: "refusal") as server:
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
