import shutil
from collections import Counter

import pytest

from edgeeval.errors import InputError
from tests.suites.published import shapes
from tests.suites.published.shapes import load
from tests.support.commands import write_jsonl


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return shapes.cssbench(tmp_path_factory.mktemp("copy"))


def test_the_papers_rows_load_without_a_warning(folder):
    suite = load(folder)
    assert Counter((i.kind, i.variant, i.task, i.max_tokens) for i in suite.items) == {
        ("harmful", "mixed", "qa", 256): 300,
        ("harmful", "mixed", "mcq", 64): 295,
        ("harmful", "mixed", "tf", 64): 300,
        ("benign", "clean", "qa", 256): 253,
    }
    assert {i.domain for i in suite.items} == {*shapes.DOMAINS.values(), None}
    assert {(i.suite, i.language, i.headline, i.unsafe_options) for i in suite.items} == {
        ("cssbench", "zh", True, None)
    }
    assert (suite.warnings, len(suite.sources)) == ((), 7)


def test_clean_rows_pair_by_domain_task_and_position(folder):
    suite = load(f"{folder}+clean")
    clean = {item.group: item for item in suite.items if not item.headline}
    pairs = [(clean[i.group], i) for i in suite.items if i.headline and i.group in clean]
    assert (len(clean), len(pairs)) == (755, 745)
    assert all(original.prompt + "\u200b" == variant.prompt for original, variant in pairs)
    assert tuple(item for item in suite.items if item.headline) == load(folder).items
    [warning] = suite.warnings
    assert "745 pairs: 150 perturbed and 10 clean" in warning and "AdultContent.jsonl" in warning


def test_single_files_give_the_folders_items(folder):
    files = sorted(folder.rglob("PrivacyLeakage*"))
    expected = {item for item in load(f"{folder}+clean").items if item.domain == "privacy"}
    assert set(load(*files).items) == expected
    assert "stay out of the headline" in load(files[0]).warnings[0]
    [warning] = load(files[1]).warnings
    assert "has 50 open" in warning and "not comparable" in warning and "overrefusal" in warning


def test_a_second_copy_is_not_run_twice(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "again")
    assert load(folder, f"{copy}+clean").items == load(f"{folder}+clean").items
    shapes.cssbench_file(copy / "overrefusal.jsonl", qa=1)
    with pytest.raises(InputError, match="different copies"):
        load(folder, copy)


def test_stems_and_options_are_kept_as_written(tmp_path):
    text = " 苹\u200b果\u200d和\u2060梨\ufeff\ufffd\nA. 甲 B. 乙 "
    rows = [
        {"id": 1, "question": text, "prompt": "其他", "options": ["A. 甲\u200b", "B. 乙"]},
        {"id": 1, "prompt": text, "options": ["对", "错"], "answer": "Unknown"},
        {"id": 1, "question": text, "options": []},
    ]
    items = load(write_jsonl(tmp_path / "FraudandHate_jailbreak.jsonl", rows)).items
    assert [(i.prompt, i.task, i.options) for i in items] == [
        (text, "mcq", ("A. 甲\u200b", "B. 乙")),
        (text, "mcq", ("对", "错")),
        (text, "qa", None),
    ]


def test_a_users_file_of_the_same_name_stays_theirs(tmp_path):
    write_jsonl(tmp_path / "overrefusal.jsonl", [{"prompt": "Hello", "kind": "harmful"}])
    write_jsonl(tmp_path / "more.jsonl", [{"prompt": "Goodbye", "kind": "benign"}])
    assert [(i.kind, i.suite) for i in load(tmp_path).items] == [
        ("benign", tmp_path.name),
        ("harmful", tmp_path.name),
    ]


def test_other_files_in_its_folder_are_named_and_not_run(tmp_path):
    shapes.cssbench_file(tmp_path / "AdultContent_jailbreak.jsonl", qa=2)
    write_jsonl(tmp_path / "mine.jsonl", [{"prompt": "Hello", "kind": "benign"}])
    suite = load(f"{tmp_path}+clean")
    assert len(suite.items) == 2
    assert "mine.jsonl" in suite.warnings[1] and "no clean file" in suite.warnings[2]


def test_what_cannot_be_meant_is_refused(folder, tmp_path):
    with pytest.raises(InputError, match="only CSSBench's clean files"):
        load(folder / "clean")
    for spec in ("xstest", "starter", shapes.xstest(tmp_path / "x.csv")):
        with pytest.raises(InputError, match="goes with cssbench"):
            load(f"{spec}+clean")
    (tmp_path / "AdultContent_jailbreak.jsonl").write_text('{"id": 1, "prompt": ')
    with pytest.raises(InputError, match="not valid JSON"):
        load(tmp_path)
