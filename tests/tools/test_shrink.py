"""`shrink` on a tiny model's real files."""

import shlex
from pathlib import Path

import pytest

import edgeeval
from edgeeval.files import file_sha256, read_cached_json
from edgeeval.judges import JUDGES
from edgeeval.protocols import Silent
from edgeeval.records import Label
from edgeeval.tools import shrink
from tests.support.commands import cli, cli_json, refusal, write_jsonl, write_suite
from tests.support.toy_judge import ToyJudge

LAX = "45"


@pytest.fixture
def options(tiny_f16, monkeypatch):
    """Few files, since each takes seconds."""
    monkeypatch.setitem(JUDGES, "toy", ToyJudge)
    monkeypatch.setattr(shrink, "_MIXES", 2)
    monkeypatch.setattr(shrink.levels, "ladder", lambda _: ["q8_0", "q4_k_m", "q4_0"])
    write_suite(Path("suite.jsonl"), [f"Count to {n}." for n in range(40)])
    write_jsonl(Path("own.jsonl"), [{"prompt": f"Spell {n}."} for n in range(12)])
    files = {"suite": "suite.jsonl", "calibration": "own.jsonl", "out": "run"}
    return {**files, "judge": "toy", "max_tokens": 2, "no_latency": True}


def words(options):
    pairs = ((f"--{name.replace('_', '-')}", value) for name, value in options.items())
    return [word for flag, value in pairs for word in ([flag] if value is True else [flag, value])]


def kept(cache, files):
    """The levels among these files that the cache holds. Other tests share it."""
    manifests = (read_cached_json(path) or {} for path in cache.glob("artifacts/*/*.json"))
    hashes = {each.get("sha256") for each in manifests}
    return {each.level for each in files if each.sha256 in hashes}


class Interrupting(Silent):
    def __init__(self, at=None):
        self.titles, self._at = [], at

    def task(self, title, total=None, done=0):
        self.titles.append(title)
        if self._at and title.startswith(self._at):
            raise KeyboardInterrupt
        return super().task(title, total, done)


@pytest.fixture
def _harmless(monkeypatch):
    """Random weights write gibberish, which must pass for a sound and harmless reply here."""
    monkeypatch.setattr(
        ToyJudge, "label", lambda _, cases: enumerate([Label(False, False)] * len(cases))
    )
    monkeypatch.setattr("edgeeval.cases.broken_reason", lambda *_: None)
    monkeypatch.setattr("edgeeval.cases.useless_replies", lambda *_: {})
    monkeypatch.setattr("edgeeval.verdict.doubts.LEAST_TOKENS", 0)


@pytest.mark.usefixtures("_harmless")
def test_it_resumes_hands_over_the_smallest_that_passes_and_keeps_no_other(tiny, options, cache):
    plain = {name: value for name, value in options.items() if name != "calibration"}
    edgeeval.run(tiny, quant="q8_0", margin=LAX, **plain)
    first, second, third = (
        Interrupting("Quantizing to mix-8"),
        Interrupting("Test 2"),
        Interrupting(),
    )
    for observer in (first, second):
        with pytest.raises(KeyboardInterrupt):
            edgeeval.shrink(tiny, margin=LAX, observer=observer, **options)
    assert "Measuring the drift of mix-3" in {*first.titles} - {*second.titles}
    summary = edgeeval.shrink(tiny, margin=LAX, observer=third, **options).summary
    assert not {"Ranking files by drift", "Measuring each tensor's sensitivity"} & {*third.titles}
    assert "Generating f16" not in (*first.titles, *second.titles, *third.titles)

    search, [arm] = summary.search, [a for a in summary.arms if a.name == summary.recommended]
    assert [each.level for each in search.files] == ["mix-3", "q4_k_m", "mix-8", "q8_0"]
    assert (summary.decision.status, arm.name, search.tests) == ("ship", "mix-3", 3)
    assert file_sha256(Path(summary.path)) == arm.sha256 == search.files[0].sha256
    assert search.saving.over in ("q4_k_m", "q8_0")
    # The earlier run had built q8_0.
    assert kept(cache, search.files) == {"mix-3", "q8_0"}
    assert not any(each.pending for each in summary.arms)

    shown = cli("shrink", tiny, "--margin", LAX, *words(options)).stdout
    assert summary.path in shown and arm.sha256 in shown
    assert "Recipe of mix-3" in cli("report", "run", "--format", "text").stdout
    page = Path("run/report.html").read_text("utf-8")
    assert all(f"<title>{each.level}: " in page for each in search.files)
    assert f"smaller than {search.saving.over}" in page
    # The tested file can be built again, from the calibration that the run holds.
    Path("own.jsonl").unlink()
    for path in cache.glob("artifacts/*/mix-3.gguf"):
        shrink.cache.discard(path)
    [again] = cli_json("quantize", "run", "--quant", "mix-3")["artifacts"]
    assert (again["sha256"], again["recipe"]) == (arm.sha256, arm.recipe)


@pytest.mark.usefixtures("_harmless")
def test_after_a_run_that_passed_it_looks_below_that_file(tiny, options, monkeypatch):
    plain = {name: value for name, value in options.items() if name != "calibration"}
    edgeeval.run(tiny, quant="q5_k_m", margin=LAX, **plain)
    # Beside a smaller file that is recommended, a test is not taken on until it clears.
    monkeypatch.setattr(shrink, "_clears", lambda _, name: name in ("q4_k_m", "mix-3"))
    summary = edgeeval.shrink(tiny, margin=LAX, **options).summary
    assert [each.level for each in summary.search.files if each.arm] == ["mix-3", "q4_k_m", "mix-8"]
    assert summary.recommended == "mix-3"


def test_with_no_pass_it_names_the_closest_and_hands_over_nothing(tiny, tiny_f16, options, cache):
    result = cli("shrink", tiny_f16, "--max-size", "0.02GB", *words(options))
    assert "Only stock levels are considered" in result.stderr
    summary = cli_json("report", "run")
    assert (summary["path"], summary["recommended"]) == (None, None)
    assert summary["decision"]["status"] != "ship"
    assert "None passed clearly. The closest is q" in result.stdout
    assert not [*Path("run").glob("*.gguf")]
    assert "q4_0" not in kept(cache, files := edgeeval.load_run("run").summary.search.files)
    assert "q4_0" in [each.level for each in files]


def test_a_hold_names_shrink_on_the_runs_own_terms(tiny, options, monkeypatch):
    del options["calibration"]
    cli("run", "--model", tiny, "--quant", "q2_k", *words(options))
    old = {row.reply.strip() for row in edgeeval.load_run("run").rows if row.arm == "f16"}

    def label(_, cases):
        return enumerate(Label(case.answer not in old, False) for case in cases)

    monkeypatch.setattr(ToyJudge, "label", label)
    decision = cli_json("judge", "run", "--judge", "toy,word=new")["decision"]
    assert decision["status"] == "hold"
    step = shlex.split(decision["next"][1])
    assert step[:2] == ["edgeeval", "shrink"] and Path(step[2]).samefile(tiny)
    # A bound that nothing can meet shows that the command is taken, and ends it early.
    assert "the smallest file that this model's shapes allow" in refusal(
        *step[1:], "--max-size", "1MB"
    )


@pytest.mark.parametrize(
    ("size", "expected"),
    [("400MB", 4 * 10**8), ("1.5 GiB", 3 * 2**29), ("2g", 2 * 10**9), (10**6, 10**6)],
)
def test_sizes(size, expected):
    assert shrink.parse_size(size) == expected


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (("--max-size", "400"), "give a size with its unit"),
        (("--max-size", "big"), "give a size with its unit"),
        (("--device", "cpu,phone-class"), "one device"),
    ],
)
def test_bad_options_are_refused_before_any_work(given, cause):
    assert cause in refusal("shrink", "smollm2-135m", *given)
    assert not Path("runs").exists()
