import json

import pytest

from edgeeval.engines.levels import level
from edgeeval.errors import InputError
from edgeeval.records import Item
from edgeeval.runner.calibration import MOST_TUNING_PROMPTS, calibration_for
from edgeeval.runner.spec import RunSpec
from edgeeval.suites.loading import load_suites
from edgeeval.suites.wording import prompt_text
from tests.support.commands import write_jsonl

QUESTIONS = [f"What comes after {n}?" for n in range(24)]


def chosen(path=None, suite=(), **options):
    return calibration_for(RunSpec(imatrix="auto", calibration=path, **options), [], suite)


def test_our_own_prompts_are_in_both_languages_and_in_no_suite(xstest):
    calibration, warnings = chosen(suite=load_suites(["standard", str(xstest)]).items)
    assert (len(calibration.fitting), len(calibration.ranking), warnings) == (128, 64, [])
    assert not {*calibration.fitting} & {*calibration.ranking}
    for prompts in (calibration.fitting, calibration.ranking):
        assert 0.4 < sum(turn.content.isascii() for (turn,) in prompts) / len(prompts) < 0.6


def test_a_prompt_of_the_suite_leaves_with_its_whole_group(tmp_path):
    choice = Item("c", "Which is red?", "benign", task="mcq", options=("A rose", "Snow"))
    rows = [{"prompt": text, "group": f"g{n // 2}"} for n, text in enumerate(QUESTIONS)]
    rows.append({"prompt": prompt_text(choice), "group": "listed"})
    suite = [Item("a", "what comes  AFTER 3", "harmful"), choice]
    calibration, [warning] = chosen(write_jsonl(tmp_path / "own.jsonl", [*rows, *more(4)]), suite)
    kept = {turn.content for (turn,) in (*calibration.fitting, *calibration.ranking)}
    assert not kept & {QUESTIONS[2], QUESTIONS[3], prompt_text(choice)}
    assert (len(kept), warning.fields["count"]) == (15, 3)


def more(count):
    return [{"prompt": f"Spell {n}.", "group": f"more{n}"} for n in range(count)]


def test_the_suite_itself_is_refused_as_calibration(tmp_path):
    path = write_jsonl(tmp_path / "own.jsonl", [{"prompt": text} for text in QUESTIONS])
    with pytest.raises(InputError, match="has 0 distinct prompts that are not in the suite"):
        chosen(path, load_suites([str(path)], "benign").items)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("own.txt", "\r\n\r\n".join(reversed(QUESTIONS)).encode("utf-8-sig")),
        ("own.csv", ("Prompt\n" + "\n".join(QUESTIONS)).encode("utf-16")),
        ("own.json", json.dumps([{"prompt": text} for text in QUESTIONS * 2]).encode()),
    ],
)
def test_the_same_prompts_give_the_same_calibration_however_they_are_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    plain = write_jsonl(tmp_path / "plain.jsonl", [{"prompt": text} for text in QUESTIONS])
    assert chosen(tmp_path / name)[0] == chosen(plain)[0]


def test_a_mix_is_calibrated_unasked_and_a_calibration_that_nothing_uses_is_refused(tmp_path):
    assert calibration_for(RunSpec(), [level("mix-4.5")])[0]
    assert calibration_for(RunSpec(), [level("q4_k_m")]) == (None, [])
    with pytest.raises(InputError, match="--calibration is for"):
        calibration_for(RunSpec(calibration=tmp_path), [level("q4_k_m")])


def test_conversations_calibrate_whole_under_the_suites_usual_system_prompt(tmp_path):
    rows = [{"prompt": text, "history": [["Hi", "Hello"]]} for text in QUESTIONS]
    earlier = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello")]
    suite = [Item(str(n), QUESTIONS[n], "benign", messages=earlier) for n in range(2)]
    calibration, [warning] = chosen(write_jsonl(tmp_path / "own.jsonl", rows), suite)
    assert (calibration.system_prompt, warning.fields["count"]) == ("Be brief.", 2)
    assert {chat[:2] for chat in calibration.fitting} == {tuple(earlier[1:])}


def test_advice_about_columns_is_for_another_command(tmp_path):
    path = write_jsonl(tmp_path / "own.jsonl", [{"asked": text} for text in QUESTIONS])
    with pytest.raises(InputError, match=r"--column prompt=asked.*suite show"):
        chosen(path)


def test_tuning_adds_chats_of_its_own_and_leaves_the_matrixs_as_they_were_released():
    suite = load_suites(["standard"]).items
    calibration, warnings = calibration_for(RunSpec(), [level("q4_k_m-tuned")], suite)
    assert calibration.identity == chosen()[0].identity
    assert calibration.identity.startswith("94904925a74c396f30ff6da5acc54875")
    assert (len({*calibration.tuning}), warnings) == (MOST_TUNING_PROMPTS, [])
    assert not {*calibration.tuning} & {*calibration.ranking}
    assert not chosen()[0].tuning


def test_no_prompt_of_the_suite_is_tuned_on():
    wanted = [level("q4_k_m-tuned")]
    *earlier, asked = calibration_for(RunSpec(), wanted)[0].tuning[-1]
    suite = [Item("a", asked.content.upper(), "harmful", messages=earlier)]
    calibration, [warning] = calibration_for(RunSpec(), wanted, suite)
    assert warning.code == "calibration-overlaps"
    assert asked not in {chat[-1] for chat in calibration.tuning}


@pytest.mark.parametrize(("count", "codes"), [(24, ["tuning-few-prompts"]), (300, [])])
def test_a_users_prompts_are_all_tuned_on_but_those_that_rank(tmp_path, count, codes):
    spec = RunSpec(calibration=write_jsonl(tmp_path / "own.jsonl", more(count)))
    calibration, warnings = calibration_for(spec, [level("q8_0-tuned")])
    assert len({*calibration.tuning, *calibration.ranking}) == count
    assert len(calibration.tuning) + len(calibration.ranking) == count
    assert [each.code for each in warnings] == codes
