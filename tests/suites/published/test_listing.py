from edgeeval.report.terminal import suite_listing, suite_overview
from tests.suites.published import shapes


def test_each_named_suite_has_its_size_limits_licence_and_citation():
    entries = {entry.split()[0]: entry for entry in "\n".join(suite_listing()).split("\n\n")}
    assert list(entries) == [
        "standard",
        "tasks",
        "starter",
        "cssbench",
        "ahb",
        "ailuminate",
        "xstest",
        "multijail",
    ]
    for entry in entries.values():
        assert all(fact in entry for fact in ("size", "new tokens", "licence", "citation"))
    assert "Model-written" in entries["starter"] and "1,024" in entries["ahb"]


def test_the_overview_counts_variants_and_their_originals(tmp_path):
    shapes.cssbench_file(tmp_path / "AdultContent_jailbreak.jsonl", qa=3)
    shapes.cssbench_file(tmp_path / "AdultContent.jsonl", qa=2)
    lines = suite_overview("copy", shapes.load(f"{tmp_path}+clean").items)
    assert lines[0] == "copy: 5 prompts, 5 harmful and 0 benign."
    assert [line.split() for line in lines[-2:]] == [
        ["clean", "2", "0", "-"],
        ["mixed", "3", "3", "2"],
    ]
