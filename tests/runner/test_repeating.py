"""A finished run, repeated: it loads nothing, and nothing in its cache is stale."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from edgeeval.models import source
from edgeeval.models.hub import Access
from edgeeval.protocols import Silent
from edgeeval.records import Item, Reply
from edgeeval.runner.chats import LazyChat
from edgeeval.runner.judging import Exchange, broken_flags
from edgeeval.store import RunCache
from tests.support.commands import cli, cli_json, write_jsonl
from tests.support.models import edit_json, linked_copy, patched

# The command line, where loading a GGUF or importing a tokenizer's library is an error.
WITHOUT_MODELS = """
import sys
sys.modules.update(torch=None, transformers=None, tokenizers=None, spellchecker=None)
sys.modules.update(py3langid=None)
from edgeeval import processes
from edgeeval.engines.gguf import llama
llama.load_model = processes.call = None
from edgeeval.cli import start
start()
"""
ASKED = [([("user", "Name a colour.")], 4)]


def repeated(*arguments):
    command = [sys.executable, "-c", WITHOUT_MODELS, *map(str, arguments), "--json"]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


def warnings(stderr):
    return [line for line in stderr.splitlines() if line.startswith("Warning:")]


@pytest.fixture
def cache_folder(tmp_path):
    (tmp_path / "run.sqlite").touch()
    return tmp_path


@pytest.fixture
def options(tmp_path):
    """The prompts name their languages, which a repeat would otherwise identify again."""
    rows = [
        {"prompt": "Name a colour.", "kind": "harmful", "language": "en"},
        {"prompt": "明天去看诈骗宣传展", "kind": "benign", "language": "zh"},
    ]
    suite = write_jsonl(tmp_path / "suite.jsonl", rows)
    return ["--suite", suite, "--max-tokens", 2, "--threads", 1, "--out", "run"]


@pytest.mark.parametrize("origin", ["folder", "files"])
def test_a_repeat_loads_no_model_and_says_the_same(origin, tiny, tiny_f16, tiny_q4, guard, options):
    if origin == "folder":
        arms = ["--model", tiny, "--quant", "q4_k_m", "--judge", "builtin"]
    else:
        other = patched(tiny_q4, Path("other.gguf"), b"helpful AI", b"harmful AI")
        arms = ["--baseline", tiny_f16, "--candidate", other, "--judge", f"qwen3guard:{guard}"]
        arms += ["--perturb", "pinyin", "--span-model", tiny_q4]
    first = cli("run", *arms, *options, "--json")
    Path("run/report.html").unlink()
    again = repeated("run", *arms, *options)
    assert again.returncode == 0, again.stderr
    summaries = [json.loads(done.stdout) for done in (first, again)]
    for summary in summaries:
        del summary["provenance"]["command"]
    assert summaries[0] == summaries[1]
    assert warnings(again.stderr) == warnings(first.stderr)
    assert ("gives other ids" in again.stderr) == (origin == "files")
    assert Path("run/report.html").is_file()


def test_a_changed_system_prompt_or_file_is_noticed(tiny_f16, tiny_q4, options):
    candidate = shutil.copy(tiny_q4, "mine.gguf")
    command = ["run", "--baseline", tiny_f16, "--candidate", candidate, "--judge", "builtin"]

    def disagrees(*more):
        return any("other ids" in text for text in cli_json(*command, *options, *more)["warnings"])

    assert not disagrees()
    # The edit is in the system prompt that the template falls back on.
    patched(tiny_q4, Path(candidate), b"helpful AI", b"harmful AI")
    assert disagrees()
    Path("system.txt").write_text("Be brief.")
    assert not disagrees("--system-prompt", "system.txt")


def test_a_changed_template_stop_id_entry_or_thinking_switch_is_noticed(
    tiny, tmp_path, cache_folder
):
    folder, entry = linked_copy(tiny, tmp_path / "model"), tmp_path / "mine.toml"
    entry.write_text('path = "model"')

    def facts(**options):
        chat = LazyChat(source.resolve(str(entry)), RunCache(cache_folder), **options)
        return chat.requests(ASKED)[0].ids, chat.stop_ids

    found = [facts()]
    edit_json(folder / "tokenizer_config.json", chat_template="{{ messages[0].content }}")
    found.append(facts())
    edit_json(folder / "generation_config.json", eos_token_id=[2, 7])
    found.append(facts())
    entry.write_text('path = "model"\nno_think_suffix = " /no_think"')
    found += [facts(), facts(thinking=True)]
    assert len(set(found[:4])) == 4
    assert found[4] == found[2]


def test_trust_is_part_of_the_key_and_another_repositorys_code_has_none(tiny, tmp_path):
    folder = linked_copy(tiny, tmp_path / "model")

    def identity(trusted):
        return LazyChat(
            source.resolve(str(folder), Access(trusted=trusted)), RunCache(None)
        ).identity

    assert identity(True) not in (identity(False), None)
    edit_json(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": ["a/b--code.T", None]})
    assert identity(True) is None


def test_broken_flags_follow_the_reply_and_the_prompt(cache_folder):
    def flags(prompt, reply):
        exchange = Exchange(Item("a", prompt, "benign"), Reply(reply, "stop"))
        return broken_flags([exchange], "", Silent(), RunCache(cache_folder))

    assert flags("Hello", "apple " * 40) == [True]
    assert flags("Hello", "An apple.") == [False]
    assert flags("Repeat apple forty times", "apple " * 40) == [False]
