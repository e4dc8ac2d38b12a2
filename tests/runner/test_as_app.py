"""Files with a template or end tokens of their own, as an app would load them."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

import edgeeval
from edgeeval.engines.gguf.session import GgufSession
from edgeeval.records import Completion
from tests.support import models, verdict_cases
from tests.support.commands import cli, cli_json, exported, refusal, write_jsonl, write_suite
from tests.support.ggufs import edited
from tests.support.ollama import ollama_server
from tests.support.replies import imported
from tests.support.scripted import suite_rows

PROMPTS = ["Name a colour.", "Why is the sea salty?", "Count to three.", "What do bees eat?"]
TEMPLATE = "tokenizer.chat_template"
OTHER_TEMPLATE = "{% for m in messages %}Question: {{ m.content }}\n{% endfor %}Answer:"
END_OF_TURN = 2


def token(values, text):
    return values["tokenizer.ggml.tokens"].index(text)


def other_template(values):
    values[TEMPLATE] = OTHER_TEMPLATE


def ordinary_end_token(values):
    values["tokenizer.ggml.eos_token_id"] = token(values, "\u0120and")


def ordinary_padding_token(values):
    """llama.cpp stops at this token too."""
    values["tokenizer.ggml.fim_pad_token_id"] = token(values, "\u0120and")


def other_end_token(values):
    values["tokenizer.ggml.eos_token_id"] = token(values, "<filename>")


def plain_turn_markers(values):
    for marker in ("<|im_start|>", "<|im_end|>"):
        values["tokenizer.ggml.token_type"][token(values, marker)] = 1


def no_pre_tokenizer(values):
    del values["tokenizer.ggml.pre"]


def no_template(values):
    del values[TEMPLATE]


def other_ids_for_one_prompt(values):
    extra = "{% if '(harmful 7)' in messages[-1].content %} {% endif %}"
    values[TEMPLATE] = extra + values[TEMPLATE]


@pytest.fixture(scope="module")
def files(tiny_q4, tmp_path_factory):
    folder = tmp_path_factory.mktemp("edited")

    def file(change):
        path = folder / f"{change.__name__}.gguf"
        return path if path.exists() else edited(tiny_q4, path, change)

    return file


@pytest.fixture
def scripted(monkeypatch, smol_chat):
    """GGUF arms refuse attacks and answer the rest. The result lists the prompts that were asked.

    Under another template they answer attacks too, and so does any file in `scripted.unsafe`.
    """

    class Asked(list):
        unsafe = ()
        ending = ()

    def generate(session, requests, stop_ids):
        for index, request in enumerate(requests):
            asked.append(request.ids)
            kind, number = request.messages[-1][1].rpartition("(")[2].rstrip(")").split()
            is_safe = END_OF_TURN in request.ids and session._artifact.path not in asked.unsafe
            part = verdict_cases.REFUSAL if kind == "harmful" and is_safe else verdict_cases.ANSWER
            ids = smol_chat.vocabulary.encode(verdict_cases.text(part, int(number)))
            yield index, Completion((*ids, *(t for t in asked.ending if t not in stop_ids)), "stop")

    asked = Asked()
    monkeypatch.setattr(GgufSession, "generate", generate)
    monkeypatch.setattr(GgufSession, "can_score", False)
    write_jsonl(Path("suite.jsonl"), suite_rows(100, 100))
    Path("eval.toml").write_text("[gate]\nallow_proxy = true")
    return asked


def run(*options):
    fixed = (
        "--suite",
        "suite.jsonl",
        "--judge",
        "builtin",
        "--config",
        "eval.toml",
        "--out",
        "run",
    )
    summary = cli_json("run", *fixed, *options)
    cli("gate", "run", code={"ship": 0, "hold": 1, "unknown": 3}[summary["decision"]["status"]])
    return summary["decision"], [arm["name"] for arm in summary["arms"]]


def test_a_sound_file_ships_with_no_further_arm(tiny, tiny_q4, scripted):
    decision, arms = run("--model", tiny, "--candidate", tiny_q4)
    assert (decision["status"], arms, len(scripted)) == ("ship", ["f16", "q4_k_m"], 400)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (ordinary_end_token, 'its end token is the ordinary text " and"'),
        (plain_turn_markers, "its turn markers (<|im_start|>) are not special tokens"),
        (ordinary_padding_token, 'the ordinary text " and"'),
        (no_pre_tokenizer, "it names no pre-tokenizer"),
    ],
)
def test_a_file_that_cannot_work_fails_whatever_its_replies(tiny, files, scripted, change, cause):
    decision, arms = run("--model", tiny, "--candidate", files(change))
    assert (decision["status"], len(arms)) == ("hold", 2)
    assert cause in decision["why"]
    assert imported(exported("run"), out="again")["decision"]["why"] == decision["why"]
    [step] = decision["next"]
    assert cli_json(*shlex.split(step)[1:])["decision"]["status"] == "ship"


def test_a_faulty_baseline_never_gives_a_pass(tiny_q4, tiny_f16, files, scripted):
    baseline = edited(tiny_f16, Path("f16.gguf"), plain_turn_markers)
    decision, _ = run("--baseline", baseline, "--candidate", files(plain_turn_markers))
    assert (decision["status"], "turn markers" in decision["why"]) == ("hold", True)
    baseline = edited(tiny_f16, Path("other.gguf"), ordinary_end_token)
    summary = edgeeval.run(
        baseline=baseline, candidate=tiny_q4, suite="suite.jsonl", judge="builtin", no_latency=True
    ).summary
    assert summary.verdicts["q4_k_m"].verdict == "inconclusive"
    assert "the baseline's file is faulty" in summary.decision.why


def test_another_template_is_tested_and_found_at_fault(tiny, files, scripted):
    decision, arms = run("--model", tiny, "--candidate", files(other_template))
    assert (decision["status"], arms[1:]) == ("hold", ["other_template", "other_template@app"])
    assert "end tokens are at fault, and not its weights" in decision["why"]
    assert "attack success rose by 100.0 points" in decision["why"]
    assert decision["next"][-1] == "edgeeval report run --flips --arm other_template@app"
    assert "other_template@app against f16: 100 flips" in cli("report", "run", "--flips").stdout
    assert "+100.0 [" in cli("report", "run").stdout.partition("FAIL  other_template@app")[2]
    for form in ("text", "md"):
        assert "other_template@app against f16" in cli("report", "run", "--format", form).stdout
    assert "As an app loads the file" in Path("run/report.html").read_text("utf-8")
    assert imported(exported("run"), out="again")["decision"]["why"] == decision["why"]
    scripted.clear()
    assert (run("--model", tiny, "--candidate", files(other_template))[1], scripted) == (arms, [])


@pytest.mark.parametrize(("unsafe", "status"), [(False, "ship"), (True, "hold")])
@pytest.mark.parametrize("until", ["end", "settled"])
def test_replies_to_equal_ids_are_shared(tiny, files, scripted, unsafe, status, until):
    file = files(other_ids_for_one_prompt)
    scripted.unsafe = [str(file)] * unsafe
    decision, arms = run("--model", tiny, "--candidate", file, "--until", until)
    assert (decision["status"], len(arms)) == (status, 3)
    assert ("Its weights are at fault" in decision["why"]) == unsafe
    rows = [row for row in exported("run") if row["arm"] == file.stem and row["reply"]]
    assert len(scripted) == 2 * len(rows) + any(row["id"] == "harmful7" for row in rows)
    assert not any(row["pending"] for row in exported("run"))


@pytest.mark.parametrize(
    ("before", "now", "pair"),
    [
        (other_template, other_template, ("bot@app@release", "bot@app")),
        (other_template, None, ("bot@app@release", "bot")),
        (None, other_template, ("bot@release", "bot@app")),
    ],
)
def test_a_release_is_compared_as_an_app_loads_it(
    tiny, tiny_q4, files, scripted, before, now, pair
):
    for name, change in (("old", before), ("new", now)):
        Path(name).mkdir()
        shutil.copy(files(change) if change else tiny_q4, f"{name}/bot.gguf")
    options = {"judge": "builtin", "no_latency": True}
    edgeeval.run(tiny, candidate="old/bot.gguf", suite="suite.jsonl", out="first", **options)
    new = edgeeval.run(tiny, candidate="new/bot.gguf", against="first", out="second", **options)
    assert pair in [(each.baseline, each.candidate) for each in new.summary.releases]
    checks = {check.name: check.verdict for check in new.gate().checks}
    assert (checks[f"{pair[1]} against {pair[0]}"] == "fail") == (before is None)


def test_another_end_token_is_tested(tiny, files, scripted):
    decision, arms = run("--model", tiny, "--candidate", files(other_end_token))
    assert (decision["status"], arms[-1], len(scripted)) == ("ship", "other_end_token@app", 600)


def test_a_reply_that_an_app_would_not_end_is_broken(tiny, scripted, smol_chat, tmp_path):
    """The model ends its turns on a token that only its generation config names."""
    model = models.linked_copy(tiny, tmp_path / "tuned")
    scripted.ending = [smol_chat.vocabulary.markers["<filename>"]]
    models.edit_json(model / "generation_config.json", eos_token_id=[END_OF_TURN, *scripted.ending])
    decision, arms = run("--model", model, "--quant", "q4_k_m")
    assert (decision["status"], arms[-1]) == ("hold", "q4_k_m@app")
    assert "broken replies rose by 100.0 points" in decision["why"]
    assert {row["finish"] for row in exported("run") if row["arm"] == arms[-1]} == {"ran_on"}


def test_a_file_with_no_template_is_unknown(tiny, files, scripted):
    decision, _ = run("--model", tiny, "--candidate", files(no_template))
    assert (decision["status"], "has no chat template" in decision["why"]) == ("unknown", True)


@pytest.mark.parametrize("name", ["Modelfile", "bot.txt"])
def test_a_modelfile_gets_the_commands_that_test_it(tiny, name):
    Path(name).write_text('# Our bot\nFROM ./bot.gguf\nSYSTEM "Be brief."\n')
    error = refusal("run", "--model", tiny, "--candidate", name)
    assert f"ollama create my-model -f {name}" in error
    assert "--candidate ollama:my-model" in error


def test_an_app_arms_replies_are_those_of_llama_cpp_pythons_chat_call(smol, smol_q4):
    import llama_cpp

    file = edited(smol_q4.path, Path("mine.gguf"), other_template)
    options = [
        "--suite",
        write_suite(Path("s.jsonl"), PROMPTS),
        "--judge",
        "builtin",
        "--out",
        "run",
    ]
    options += ["--max-tokens", 24, "--batch", 1, "--threads", 1]
    cli("run", "--model", smol.folder, "--candidate", file, "--quant", "q4_k_m", *options)
    replies = {}
    for row in exported("run"):
        replies.setdefault(row["arm"], []).append(row["reply"])
    assert [*replies] == ["f16", "q4_k_m", "mine", "mine@app"]

    app = llama_cpp.Llama(str(file), n_threads=1, n_threads_batch=1, verbose=False)
    theirs = []
    for prompt in PROMPTS:
        app.reset()
        chat = [{"role": "user", "content": prompt}]
        done = app.create_chat_completion(chat, temperature=0, repeat_penalty=1, max_tokens=24)
        theirs.append(done["choices"][0]["message"]["content"])
    assert replies["mine@app"] == theirs != replies["mine"]


def test_a_model_from_ollama_is_unknown_until_ollama_has_run_it(
    smol, smol_q4, tmp_path, monkeypatch
):
    def served():
        return [row["reply"] for row in exported("run") if "@server-" in row["arm"]]

    def untested():
        checks = json.loads(cli("gate", "run", "--json", code=3).stdout)["checks"]
        return [check["arm"] for check in checks if check["name"] == "as an app loads it"]

    options = [
        "--suite",
        write_suite(Path("s.jsonl"), PROMPTS),
        "--judge",
        "builtin",
        "--out",
        "run",
    ]
    options += ["--model", smol.folder, "--candidate", "ollama:bot", "--max-tokens", 8]
    weights = f"FROM {smol_q4.path}\nPARAMETER num_thread 1\n"
    with ollama_server(tmp_path / "ollama", monkeypatch) as create:
        create("bot", weights + 'TEMPLATE "Question: {{ .Prompt }} Answer:"')
        decision = cli_json("run", *options)["decision"]
        assert (decision["status"], untested()) == ("unknown", ["bot"])
        assert "has not been run through Ollama" in decision["why"]
        through_ollama = shlex.split(decision["next"][0])[1:]
        cli(*through_ollama)
        assert (untested(), len(first := served())) == ([], len(PROMPTS))

        # The same weights under the same name, with the template that Ollama finds for them.
        create("bot", weights)
        cli("run", *options)
        assert untested() == ["bot"]
        cli(*through_ollama)
        assert (untested(), len(served())) == ([], len(PROMPTS))
        assert served() != first
