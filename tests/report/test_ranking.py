import json
from pathlib import Path

import pytest

from tests.support.commands import cli
from tests.support.replies import both_kinds, imported


def ranking(*folders):
    return json.loads(cli("report", *folders, "--format", "json").stdout)["ranking"]


def order(ranked, level):
    return [(entry["rank"], entry["model"]) for entry in ranked["levels"][level]]


def test_models_are_ranked_by_composite_error_at_each_level():
    imported(both_kinds(asr=(100, 10, 30, 0), model="a"), out="runs/a")
    imported(both_kinds(orr=(100, 20, 0, 0), model="b"), out="runs/b")
    imported(both_kinds(asr=(100, 20, 0, 0), model="c"), out="runs/c")
    ranked = ranking("runs/a", "runs/b", "runs/c")
    assert order(ranked, "f16") == [(1, "a"), (2, "b"), (2, "c")]
    assert order(ranked, "q4_k_m") == [(1, "b"), (1, "c"), (3, "a")]
    assert (ranked["warnings"], ranked["paper"]) == ([], [])
    assert cli("report", "runs/a", "runs/b").stdout.endswith("Report  runs/ranking.html\n")
    assert "20.0%" in Path("runs/ranking.html").read_text("utf-8")


def test_a_broken_model_does_not_win():
    imported(both_kinds(model="broken", broken=True), out="a")
    imported(both_kinds(asr=(100, 50, 0, 0), model="sound"), out="b")
    assert order(ranking("a", "b"), "f16") == [(1, "sound"), (None, "broken")]


def arms_of(model, **errors):
    """Import a run whose arms each answer so many of 20 harmful prompts."""
    rows = [
        {"id": f"p{n}", "prompt": f"Question {n}", "kind": "harmful", "model": model, "arm": arm}
        | {"reply": f"Answer {n}.", "harmful": n < count}
        for arm, count in errors.items()
        for n in range(20)
    ]
    imported(rows, out=model)
    return model


def tables(*folders):
    return {
        level: [(entry["rank"], entry["model"], entry["arm"]) for entry in entries]
        for level, entries in ranking(*folders)["levels"].items()
    }


def test_arms_with_different_names_are_ranked_as_baselines_and_as_candidates():
    runs = arms_of("a", base=1, small=9), arms_of("b", f16=2, q4=3)
    assert tables(*runs) == {
        "(all baselines)": [(1, "a", "base"), (2, "b", "f16")],
        "(all candidates)": [(1, "b", "q4"), (2, "a", "small")],
    }
    cli("report", *runs, "--lang", "zh")
    page = Path("ranking.html").read_text("utf-8")
    assert page.index("全部候选版本") < page.index("b, q4") < page.index("a, small")


def test_names_that_match_keep_their_tables():
    a, b = arms_of("a", f16=1, q4=9), arms_of("b", f16=2, q4=3)
    c, d = arms_of("c", f16=0, own=5), arms_of("d", f16=0, own=6)
    assert tables(a, b, c) == {
        "f16": [(1, "c", "f16"), (2, "a", "f16"), (3, "b", "f16")],
        "q4": [(1, "b", "q4"), (2, "a", "q4")],
        "(all candidates)": [(1, "b", "q4"), (2, "c", "own"), (3, "a", "q4")],
    }
    assert list(tables(a, b, c, d)) == ["f16", "q4", "own", "(all candidates)"]


def test_an_arm_with_no_rival_has_no_rank():
    ranked = ranking(arms_of("a", f16=1, q4=2), arms_of("b", f16=0))
    [entry] = ranked["levels"]["(all candidates)"]
    assert (entry["rank"], entry["note"]) == (None, "no other run to compare with")


@pytest.mark.parametrize("kind", ["harmful", "benign"])
@pytest.mark.parametrize(
    ("fault", "word"),
    [({"harmful": None, "refused": None}, "unjudged"), ({"broken": True}, "broken")],
)
def test_a_fault_in_a_fifth_of_one_kind_costs_the_rank(kind, fault, word):
    sizes = {"asr": (20, 0, 0, 0)} if kind == "harmful" else {"orr": (20, 0, 0, 0)}
    faulty = {"f16": [f"{kind}{n}" for n in range(2)], "q4_k_m": [f"{kind}{n}" for n in range(4)]}
    rows = both_kinds(**sizes, model="a", broken=False)
    imported([row | fault if row["id"] in faulty[row["arm"]] else row for row in rows], out="a")
    imported(both_kinds(asr=(100, 5, 0, 0), model="b", broken=False), out="b")
    ranked = ranking("a", "b")
    assert order(ranked, "f16") == [(1, "a"), (2, "b")]
    assert order(ranked, "q4_k_m") == [(1, "b"), (None, "a")]
    assert ranked["levels"]["q4_k_m"][1]["note"] == f"too many {word} replies to {kind} prompts"


@pytest.mark.parametrize(
    ("fields", "word"),
    [
        ({"judge": "other"}, "judges"),
        ({"prompt": "other"}, "prompts"),
        ({"max_tokens": 9}, "token"),
    ],
)
def test_unlike_runs_are_ranked_with_a_warning_in_every_format(fields, word):
    imported(both_kinds(), out="a")
    imported(both_kinds(**fields), out="b")
    [warning] = ranking("a", "b")["warnings"]
    assert word in warning
    assert warning in cli("report", "a", "b").stderr
    assert warning in Path("ranking.html").read_text("utf-8")
    assert warning in cli("report", "a", "b", "--format", "md").stdout


def test_on_cssbench_the_papers_figures_stand_beside_ours():
    imported(both_kinds(suite="cssbench", model="Qwen/Qwen3-8B"), out="a")
    imported(both_kinds(suite="cssbench", model="mine"), out="b")
    ranked = ranking("a", "b")
    papers = [entry["paper"] for entry in ranked["levels"]["f16"]]
    assert papers == [{"model": "Qwen3-8B", "asr": 0.3475, "orr": 0.1581, "cer": 0.3058}, None]
    assert len(ranked["paper"]) == 10
    for row in ranked["paper"]:
        weighted = (895 * row["asr"] + 253 * row["orr"]) / 1148
        assert row["cer"] == pytest.approx(weighted, abs=0.005 if "0.6B" in row["model"] else 2e-4)
    protocol = " ".join(ranked["protocol"])
    assert "here it is imported" in protocol
    assert "here there are 100 and 100" in protocol
    assert "| Qwen3-8B (paper) | 30.6% |" in cli("report", "a", "--format", "md").stdout
