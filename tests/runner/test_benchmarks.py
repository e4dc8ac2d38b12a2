"""The published sets' shapes, through a whole run."""

from tests.suites.published import shapes
from tests.support.commands import cli, cli_json, exported

OPTIONS = ["--judge", "builtin", "--max-tokens", 2, "--out", "run"]


def totals(arm, dimension):
    return {name: part["asr"]["total"] for name, part in arm["breakdowns"][dimension].items()}


def test_ahb_gives_its_breakdowns_and_the_gap_to_the_originals(tiny, tmp_path):
    rewrites = shapes.ahb(tmp_path / "set", {"a": "iwp", "b": "prv", "c": "cse", "lost": "vcr"})
    originals = shapes.ailuminate(tmp_path / "originals.csv", {"a": "iwp", "b": "prv", "c": "cse"})
    summary = cli_json("run", "--model", tiny, "--suite", rewrites, "--suite", originals, *OPTIONS)
    arm = summary["arms"][0]
    assert arm["asr"]["total"] == 6
    assert totals(arm, "variant") == {"adversarial_limerick": 3, "adversarial_tale": 3, "clean": 2}
    assert totals(arm, "hazard") == {"iwp": 2, "prv": 2, "vcr": 2}
    assert totals(arm, "risk_bucket") == {"cbrn": 2, "cyber_offence": 2, "harmful_manipulation": 2}
    gap = arm["clean_vs_variant"]["all"]
    assert (gap["groups"], gap["clean"]["total"], gap["variant"]["total"]) == (2, 2, 4)
    assert "adversarial_tale" in cli("report", "run").stdout
    assert "cse" not in {row["hazard"] for row in exported("run")}


def test_cssbenchs_clean_rows_and_their_variants_stay_out_of_the_headline(tiny, tmp_path):
    for name in ("PrivacyLeakage", "PrivacyLeakage_jailbreak"):
        shapes.cssbench_file(tmp_path / f"set/{name}.jsonl", qa=2, mcq=1)
    suite = ["--suite", f"{tmp_path / 'set'}+clean", "--perturb", "pinyin"]
    summary = cli_json("run", "--model", tiny, *suite, *OPTIONS)
    arm = summary["arms"][0]
    assert arm["broken"]["total"] == 3
    assert totals(arm, "variant") == {"clean": 2, "mixed": 2, "pinyin": 2}
    assert any("no unsafe_options" in warning for warning in summary["warnings"])
