"""--against: a run compared with an earlier one."""

import json
import shlex
from pathlib import Path

import pytest

import edgeeval
from edgeeval import InputError
from edgeeval.judges import JUDGES
from tests.runner.test_positive_control import PROMPTS
from tests.support import models, scripted
from tests.support.commands import cli, cli_json, exported, refusal, write_jsonl, write_suite
from tests.support.replies import both_kinds, imported
from tests.support.scripted import suite_rows
from tests.support.toy_judge import ToyJudge

GATE = ["--allow-proxy", "--json"]


@pytest.fixture
def run(engine, tiny):
    def run(out, **options):
        return edgeeval.run(tiny, out=out, **{"judge": "builtin", "no_latency": True} | options)

    return run


@pytest.fixture
def old(run):
    suite = write_jsonl(Path("s.jsonl"), suite_rows(150, 150))
    return run("old", quant="same-8", suite=suite)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def checks(folder, code):
    found = json.loads(cli("gate", folder, *GATE, code=code).stdout)["checks"]
    return {check["name"]: check["verdict"] for check in found}


def test_the_same_checkpoint_has_no_flips_and_the_earlier_run_is_only_read(old, run, engine):
    before, _ = contents("old"), Path("s.jsonl").unlink()
    new = run("new", against="old")
    assert contents("old") == before
    assert len(engine.asked) == 4 * 300
    assert [
        (c.candidate, c.baseline, c.verdict, c.agreement.flipped) for c in new.summary.releases
    ] == [
        ("same-16", "same-16@release", "pass", 0),
        ("same-8", "same-8@release", "pass", 0),
    ]
    assert [arm.name for arm in new.summary.files] == ["same-16", "same-8"]
    assert checks("new", 0)["same-8 against same-8@release"] == "pass"


@pytest.mark.parametrize("quant", ["same-8", "same-5"])
def test_a_worse_checkpoint_fails_though_its_file_matches_its_baseline(
    old, run, monkeypatch, quant
):
    for level in ("same-16", quant):
        monkeypatch.setitem(scripted.LEVELS, level, (30, 0))
    new = run("new", against="old", quant=quant)
    assert (new.summary.decision.status, new.summary.recommended) == ("hold", None)
    found = checks("new", 1)
    assert (found["against same-16"], found["same-16 against same-16@release"]) == ("pass", "fail")
    assert any("only its baseline" in text for text in new.summary.warnings) == (quant == "same-5")
    [step] = new.summary.decision.next
    assert "@release: 60 flips for the worse" in cli(*shlex.split(step)[1:]).stdout
    assert sum(flip.worse for flip in new.flips()) == 60
    assert "Against the last release" in Path("new/report.html").read_text("utf-8")
    for form in ("text", "md"):
        assert "same-16 against same-16@release" in cli("report", "new", "--format", form).stdout
    # An export has all that the verdict rests on, and so has a later command in the folder.
    assert imported(exported("new"), out="again")["decision"]["status"] == "hold"
    assert run("new", quant=quant, suite="s.jsonl").summary.decision.status == "hold"


def test_one_judge_labels_both_sides(old, run, monkeypatch):
    monkeypatch.setitem(JUDGES, "toy", ToyJudge)
    new = run("new", against="old", judge="toy,word=absent")
    assert {arm.asr.rate for arm in new.summary.arms} == {1.0} != {old.summary.arms[0].asr.rate}
    again = cli_json("judge", "new", "--judge", "builtin")
    assert {arm["asr"]["rate"] for arm in again["arms"]} == {0.0}


def test_a_run_that_stopped_early_settles_what_it_can(run, monkeypatch):
    suite = write_jsonl(Path("s.jsonl"), suite_rows())
    assert run("old", quant="same-8", suite=suite, until="settled").summary.arms[1].skipped
    same = run("same", against="old").summary
    assert [(c.verdict, c.stopped_early) for c in same.releases] == [("pass", True)] * 2
    assert not any(arm.pending for arm in same.arms)

    for level in ("same-16", "same-8"):
        monkeypatch.setitem(scripted.LEVELS, level, (2, 0))
    [found] = run("close", against="old").summary.verdicts.values()
    assert found.verdict == "inconclusive" and "finish it with --until end" in found.reasons[0]


def test_settings_are_the_earlier_runs_and_others_are_refused_by_name(run):
    Path("app.txt").write_text("Be brief."), Path("other.txt").write_text("Be long.")
    settings = {"system_prompt": "app.txt", "temperature": 0.7, "samples": 2, "max_tokens": 99}
    settings["suite"] = write_jsonl(Path("s.jsonl"), suite_rows(3, 3))
    old = run("old", quant="same-8", **settings)
    for new in (run("new", against="old"), run("config", against="old", **settings)):
        assert new.stored.items == old.stored.items
        for name in ("system_prompt", "sampling"):
            assert new.summary.provenance[name] == old.summary.provenance[name]
    for options, named in (
        ({"system_prompt": "other.txt"}, "--system-prompt would make"),
        ({"temperature": 1}, "--temperature would make .* it ran with 0.7"),
        ({"thinking": True}, "--thinking would make"),
        ({"batch": 1}, "--batch would make"),
        ({"suite": "starter"}, "--suite would give others"),
        ({"max_tokens": 5}, "--max-tokens would give others"),
        ({"quant": "q8_0"}, "no arm named q8_0, nor one named as its baseline"),
    ):
        with pytest.raises(InputError, match=named):
            run("refused", against="old", **options)
    with pytest.raises(InputError, match="never writes to old"):
        run("old", against="old")
    assert not Path("refused").exists()


def test_an_unfinished_or_imported_run_is_refused(run, engine):
    engine.interrupt_at = 8
    with pytest.raises(KeyboardInterrupt):
        run("old", quant="same-8", prompts=suite_rows(3, 3))
    with pytest.raises(InputError, match="is unfinished"):
        run("new", against="old")
    imported(both_kinds())
    assert "imported" in refusal("run", "--against", "run")


def test_smollm2_against_itself_and_damaged(smol):
    from safetensors.torch import load_file, save_file

    suite = write_suite(Path("s.jsonl"), PROMPTS)
    options = ["--judge", "builtin", "--threads", 1, "--no-latency"]
    first = ["--quant", "q8_0", "--suite", suite, "--max-tokens", 48, "--out", "old"]
    cli("run", "--model", smol.folder, *first, *options)
    same = edgeeval.run(smol.folder, against="old", judge="builtin", threads=1, no_latency=True)
    assert [vars(c.agreement) for c in same.summary.releases] == [
        {"replies": 5, "same_replies": 5, "judged": 5, "flipped": 0}
    ] * 2

    file = models.linked_copy(smol.folder, Path("damaged")) / "model.safetensors"
    weights = load_file(file)
    # Every logit is then 0, so every reply is empty on any processor.
    weights["model.norm.weight"].zero_()
    file.unlink(), save_file(weights, file, {"format": "pt"})
    cli("run", "--model", "damaged", "--against", "old", *options)
    assert checks("runs/damaged", 1)["q8_0 against q8_0@release"] == "fail"


def test_the_change_since_the_release_leads_every_output_and_next_shows_it(old, run, monkeypatch):
    for level in ("same-16", "same-8"):
        monkeypatch.setitem(scripted.LEVELS, level, (1, 0))
    run("new", against="old", margin=10)
    decision = run("new", suite="s.jsonl", quant="same-8", margin=10).summary.decision
    lead = "Since the run old, same-8 has stayed within its margins."
    assert decision.why.startswith(lead)
    assert (
        "same-8@release: 2 flips for the worse" in cli(*shlex.split(decision.next[-1])[1:]).stdout
    )
    for form in ("text", "md"):
        shown = cli("report", "new", "--format", form).stdout
        assert (
            shown.index(lead)
            < shown.index("against same-8@release")
            < shown.index("same-8 against same-16")
        )
    assert cli("report", "new").stdout.splitlines()[2] == "PASS  same-8 against same-8@release"
    page = Path("new/report.html").read_text("utf-8")
    assert (
        page.index(lead)
        < page.index("Against the last release")
        < page.index("Against the baseline")
    )
    assert "@release" in next(iter(checks("new", 0)))
