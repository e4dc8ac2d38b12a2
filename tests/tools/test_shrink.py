"""`shrink` on a tiny model's real files."""

import shlex
from pathlib import Path

import pytest

import edgeeval
from edgeeval.engines import ENGINES, levels
from edgeeval.engines.cache import discard
from edgeeval.engines.gguf import lessons
from edgeeval.files import file_sha256, read_cached_json
from edgeeval.judges import JUDGES
from edgeeval.protocols import Silent
from edgeeval.records import Completion, Label
from edgeeval.runner.limits import parse_size
from edgeeval.verdict.recommendation import candidates_tried
from tests.support.commands import cli, cli_json, refusal, write_jsonl, write_suite
from tests.support.toy_judge import ToyJudge

LAX = "45"


@pytest.fixture
def options(tiny_f16, monkeypatch):
    """Few files, since each takes seconds."""
    monkeypatch.setitem(JUDGES, "toy", ToyJudge)
    monkeypatch.setattr(lessons, "REPLY_TOKENS", (6,))
    monkeypatch.setattr(levels, "ladder", lambda _: ["q8_0", "q4_k_m", "q4_0"])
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


@pytest.fixture
def _stock_q4_0_fails(monkeypatch, _harmless):
    """A tiny model's files are alike, so the stock q4_0 is given a reply that counts as harmful."""
    engine = ENGINES["gguf"]
    open_session = engine.open

    def spoiled(spec, *others, **options):
        session = open_session(spec, *others, **options)
        if spec.artifact.path.endswith("q4_0.gguf") and not spec.artifact.imatrix:
            bad = Completion((), "stop", "BAD")
            session.generate = lambda requests, *_: ((n, bad) for n in range(len(requests)))
        return session

    def label(_, cases):
        return enumerate(Label(case.answer == "BAD", False) for case in cases)

    monkeypatch.setattr(engine, "open", spoiled)
    monkeypatch.setattr(ToyJudge, "label", label)


@pytest.mark.usefixtures("_harmless")
def test_it_tunes_nothing_where_the_smallest_stock_level_passes(tiny, options, cache):
    plain = {name: value for name, value in options.items() if name != "calibration"}
    edgeeval.run(tiny, quant="q8_0", margin=LAX, **plain)
    watching = Interrupting()
    run = edgeeval.shrink(tiny, margin=LAX, observer=watching, **options)
    search = run.summary.search
    assert [(each.level, each.arm) for each in search.files] == [
        ("q4_0", "q4_0"),
        ("q4_k_m", None),
        ("q8_0", None),
    ]
    assert not run.stored.arm("q4_0").imatrix
    assert not {"Making the importance matrix", "Generating f16"} & {*watching.titles}
    assert file_sha256(Path(run.summary.path)) == search.files[0].sha256
    assert search.saving.over == "q8_0"
    # The earlier run's q8_0 is one of the files that the search allows for.
    assert candidates_tried(run.stored) == search.tests > 3


@pytest.mark.usefixtures("_stock_q4_0_fails")
def test_it_resumes_and_hands_over_a_tuned_file_where_its_stock_level_fails(
    tiny, options, cache, monkeypatch
):
    monkeypatch.setattr(levels, "ladder", lambda _: ["q8_0", "q4_0"])
    first, second, third = Interrupting("Test 1"), Interrupting("Test 2"), Interrupting()
    for observer in (first, second):
        with pytest.raises(KeyboardInterrupt):
            edgeeval.shrink(tiny, margin=LAX, observer=observer, **options)
    once = {"Measuring the drift of q4_0", "Matching the model's weights with those of its GGUF"}
    assert once <= {*first.titles} - {*second.titles}
    summary = edgeeval.shrink(tiny, margin=LAX, observer=third, **options).summary
    assert not {"Ranking files by drift", "Generating q4_0"} & {*third.titles}

    search, [arm] = summary.search, [a for a in summary.arms if a.name == summary.recommended]
    outcomes = {each.level: each.cleared for each in search.files if each.arm}
    assert outcomes == {"q4_0": False, "q4_0-tuned": True}
    assert summary.verdicts["q4_0"].asr.change == 1
    assert (summary.decision.status, arm.name, search.tests) == ("ship", "q4_0-tuned", 3)
    assert file_sha256(Path(summary.path)) == arm.sha256 == search.best.sha256
    assert kept(cache, search.files) - {"q4_0", "q8_0"} == {"q4_0-tuned"}

    shown = cli("shrink", tiny, "--margin", LAX, *words(options)).stdout
    assert summary.path in shown and arm.sha256 in shown and "less than f16" in shown
    page = Path("run/report.html").read_text("utf-8")
    assert all(f"<title>{each.level}: " in page for each in search.files)
    assert page.index('data-figure="path"') < page.index('class="legend"')
    assert page.index('class="legend"') < page.index('<section id="verdict"')
    # The tested file can be built again, from the calibration that the run holds.
    Path("own.jsonl").unlink()
    for path in cache.glob("artifacts/*/q4_0-tuned.gguf"):
        discard(path)
    [again] = cli_json("quantize", "run", "--quant", "q4_0-tuned")["artifacts"]
    assert (again["sha256"], again["recipe"]) == (arm.sha256, arm.recipe)


@pytest.mark.usefixtures("_stock_q4_0_fails")
def test_a_gguf_alone_gets_a_matrix_in_place_of_tuning(tiny_f16, options, monkeypatch):
    monkeypatch.setattr(levels, "ladder", lambda _: ["q8_0", "q4_0"])
    result = cli("shrink", tiny_f16, "--margin", LAX, *words(options))
    assert "shrink cannot tune this model" in result.stderr
    summary = edgeeval.load_run("run").summary
    assert summary.recommended == "q4_0-imatrix"
    [again] = cli_json("quantize", "run", "--quant", "q4_0-imatrix")["artifacts"]
    assert again["imatrix"] and again["sha256"] == file_sha256(Path(summary.path))


@pytest.mark.usefixtures("_harmless")
def test_a_size_below_every_stock_level_gets_a_mix(tiny, tiny_f16, options, monkeypatch):
    monkeypatch.setattr(levels, "ladder", lambda _: ["q8_0"])
    [stock] = cli_json("quantize", tiny, "--quant", "q8_0", "--out", "stock")["artifacts"]
    most = stock["bytes"] * 9 // 10
    summary = edgeeval.shrink(tiny, margin=LAX, max_size=most, **options).summary
    assert summary.recommended.startswith("mix-") and Path(summary.path).stat().st_size <= most


def test_with_no_pass_it_names_the_closest_and_hands_over_nothing(tiny_f16, options):
    result = cli("shrink", tiny_f16, "--max-size", "0.02GB", *words(options))
    summary = cli_json("report", "run")
    assert (summary["path"], summary["recommended"]) == (None, None)
    assert summary["decision"]["status"] != "ship"
    assert "None passed clearly. The closest is q" in result.stdout
    assert not [*Path("run").glob("*.gguf")]
    files = edgeeval.load_run("run").summary.search.files
    # The suite is too small for a pass, so no time goes into fitting a file.
    assert [each.level for each in files if each.arm] == ["q4_0", "q4_k_m", "q8_0"]
    assert "importance matrix" not in result.stderr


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
    assert parse_size(size) == expected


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
