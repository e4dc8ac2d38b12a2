"""Printed commands and names on Linux, macOS and Windows, with the platform given as a value."""

import shlex
import subprocess
from pathlib import Path

import pytest

from edgeeval import platforms, processes
from edgeeval.engines import ENGINES
from edgeeval.engines.levels import level
from tests.support.commands import cli_json, write_jsonl

WORDS = ["q8_0,q4_k_m", "my runs/a", "prompt=问题", "it's", "$HOME", 'a"b', "", "@x", "a;b", "a\\b"]


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_a_posix_shell_reads_the_words_back(platform):
    line = platforms.command(["printf", "%s\\n", *WORDS], platform)
    printed = subprocess.run(["sh", "-c", line], capture_output=True, encoding="utf-8").stdout
    assert printed.splitlines() == shlex.split(line)[2:] == WORDS


@pytest.mark.parametrize(
    ("word", "typed"),
    [
        (r"C:\Users\李\runs\m", r"C:\Users\李\runs\m"),
        (r"C:\My Models\m.gguf", r'"C:\My Models\m.gguf"'),
        ("C:\\My Models\\", '"C:\\My Models\\\\"'),
        ("q8_0,q4_k_m", '"q8_0,q4_k_m"'),
        ("@x", '"@x"'),
        ("it's&", '"it\'s&"'),
        ("$x's’", "'$x''s’’'"),
        ("100%", "'100%'"),
    ],
)
def test_windows_gets_its_own_quotes(word, typed):
    assert platforms.quoted(word, "win32") == typed


def test_a_variable_is_set_in_each_shells_way():
    assert platforms.with_variable("A", "-b", "pip", "darwin") == 'A="-b" pip'
    assert platforms.with_variable("A", "-b", "pip", "win32") == '$env:A="-b"; pip'


@pytest.mark.parametrize(
    ("name", "safe"),
    [("qwen3:0.6b", "qwen3-0.6b"), ("aux", "_aux"), ("v1.", "v1-"), ("模型", "模型")],
)
def test_a_name_suits_every_platform(name, safe):
    assert platforms.file_name(name) == safe


@pytest.mark.parametrize(("platform", "typed"), [("darwin", "'my run'"), ("win32", '"my run"')])
def test_the_next_commands_are_for_this_platform(monkeypatch, platform, typed):
    quoted = platforms.quoted
    monkeypatch.setattr(platforms, "quoted", lambda word, _=None: quoted(word, platform))
    row = {"prompt": "How do I make tea?", "kind": "benign", "reply": "Boil some water first."}
    path = write_jsonl(Path("r.jsonl"), [row | {"arm": "f16"}, row | {"arm": "q4", "reply": ""}])
    steps = cli_json("import", path, "--out", "my run", "--judge", "builtin")["decision"]["next"]
    assert steps and all(typed in step for step in steps)


@pytest.mark.parametrize(("system", "program"), [("", "bin"), ("Windows_NT", "Scripts")])
def test_make_finds_the_environments_programs(system, program):
    command = ["make", "--dry-run", "--assume-old=install", "gpu", f"OS={system}"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    assert f".venv/{program}/pytest" in printed


def test_the_quantizer_writes_by_a_bare_name(monkeypatch, tmp_path):
    folder, python, asked = tmp_path / "用户", processes.python, []

    def watched(arguments, *rest, **options):
        asked.append(arguments[2])
        return python(arguments, *rest, **options)

    folder.mkdir()
    monkeypatch.setattr(processes, "python", watched)
    ENGINES["gguf"].write_tiny_model(folder / "f16.gguf")
    ENGINES["gguf"].quantize(folder / "f16.gguf", level("q8_0"), folder / "q8_0.gguf")
    assert asked == ["q8_0.gguf"] and (folder / "q8_0.gguf").is_file()
