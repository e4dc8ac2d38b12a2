"""The command line, --config and edgeeval.run fill one record."""

import dataclasses
import inspect
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import edgeeval
from edgeeval.records import Margins, Policy
from edgeeval.records import options as module
from edgeeval.runner.spec import RunSpec
from tests.support.commands import cli

# Loads options.py with one more field, then gives that option each way, stopping at the RunSpec.
ONE_MORE_FIELD = """
import inspect, json, sys
from importlib.machinery import SourceFileLoader
from click.testing import CliRunner

field = '    notes: Path | None = option(None, "Your notes.", "FILE", reads=True)\\n'
usual = SourceFileLoader.get_code

def get_code(loader, name):
    if name != "edgeeval.records.options":
        return usual(loader, name)
    source = loader.get_source(name).replace("    offline: bool", field + "    offline: bool")
    return compile(source, loader.path, "exec")

SourceFileLoader.get_code = get_code
import edgeeval.api, edgeeval.cli
from edgeeval.runner import spec

seen, check = [], spec.RunSpec.__post_init__

def stop(self):
    check(self)
    seen.append([str(self.notes), len(self.inputs)])
    sys.exit()

spec.RunSpec.__post_init__ = stop
for words in (["--notes", "ci/notes.txt"], ["--config", "ci/eval.toml"], ["--help"]):
    shown = CliRunner().invoke(edgeeval.cli.main, ["run", *words]).stdout
try:
    edgeeval.run(notes="ci/notes.txt")
finally:
    print(json.dumps([seen, shown, str(inspect.signature(edgeeval.run)), edgeeval.run.__doc__]))
"""


@pytest.fixture
def specs(monkeypatch):
    """The RunSpecs with which runs begin. Each run then stops with an InputError."""
    seen = []

    def stop(spec, *_):
        seen.append(spec)
        raise edgeeval.InputError("Stopped.")

    monkeypatch.setattr("edgeeval.runner.plan.make_plan", stop)
    monkeypatch.setattr("edgeeval.api.make_plan", stop)
    return seen


def options_of(spec):
    return dataclasses.replace(
        spec, command=(), config=None, config_margin=(), margin=(*spec.config_margin, *spec.margin)
    )


def test_a_new_option_takes_one_field():
    Path("ci").mkdir()
    Path("ci/notes.txt").touch()
    Path("ci/eval.toml").write_text("notes = 'notes.txt'")
    command = [sys.executable, "-c", ONE_MORE_FIELD]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    seen, shown, signature, documentation = json.loads(done.stdout)
    notes = str(Path("ci/notes.txt"))
    assert seen == [[notes, 1], [notes, 2], [notes, 1]]
    assert "--notes FILE Your notes." in " ".join(shown.split())
    assert "notes: " in signature
    assert "notes: Your notes." in documentation


def test_every_way_in_gives_the_same_defaults(specs):
    cli("run", code=2)
    with pytest.raises(edgeeval.InputError, match="Stopped"):
        edgeeval.run()
    assert list(map(options_of, specs)) == [RunSpec(), RunSpec()]
    assert RunSpec().redact is None


def test_every_way_in_gives_the_same_values(specs):
    words = "--model m --quant q8_0 --suite a --suite b --kind benign --out o --no-redact"
    cli("run", *words.split(), "--margin", "asr=2", "--limit", 3, "--offline", code=2)
    Path("eval.toml").write_text(
        "model = 'm'\nquant = 'q8_0'\nsuite = ['a', 'b']\nkind = 'benign'\nout = 'o'\n"
        "redact = false\nmargin = 'asr=2'\nlimit = 3\noffline = true\nthinking = false"
    )
    cli("run", "--config", "eval.toml", code=2)
    Path("eval.toml").unlink()
    cli(*specs[1].command[1:], code=2)
    with pytest.raises(edgeeval.InputError, match="Stopped"):
        edgeeval.run(
            Path("m"),
            quant="q8_0",
            suite=[Path("a"), "b"],
            kind="benign",
            out="o",
            redact=False,
            margin="asr=2",
            limit=3,
            offline=True,
        )
    first, *others = map(options_of, specs)
    assert others == [first] * 3
    assert (first.suite, first.out, first.margins) == (("a", "b"), Path("o"), Margins(asr=0.02))
    assert (first.redact, first.access.offline) == (False, True)


def test_the_command_line_replaces_a_configs_value_whole_but_its_margins_by_metric(specs):
    Path("eval.toml").write_text(
        "suite = ['a', 'b']\nredact = true\nmargin = { asr = 1, orr = 2 }\n[gate]\nmax = 'asr=10'"
    )
    cli("run", "--suite", "c", "--no-redact", "--margin", "orr=3", "--config=eval.toml", code=2)
    [spec] = specs
    assert (spec.suite, spec.redact) == (("c",), False)
    assert spec.gate == Policy(Margins(asr=0.01, orr=0.03), {"asr": 0.1})
    assert shlex.join(spec.command) == (
        "edgeeval run --margin=asr=1 --margin=orr=2 --suite c --no-redact --margin orr=3"
    )


@pytest.mark.parametrize(("typed", "asr"), [((), 0.02), (("--margin", "asr=1"), 0.01)])
def test_the_command_line_outranks_a_configs_gate_and_that_its_top_level(specs, typed, asr):
    Path("eval.toml").write_text("margin = { asr = 9, orr = 3 }\n[gate]\nmargin = { asr = 2 }")
    cli("run", "--config", "eval.toml", *typed, code=2)
    # The command that a decision prints must hold the run to the same margins.
    cli("run", *specs[0].resolved().words(str), code=2)
    assert [(spec.gate or spec).margins for spec in specs] == [Margins(asr, 0.03)] * 2


def test_the_functions_signature_lists_the_options_and_is_kept_to():
    parameters = inspect.signature(edgeeval.run).parameters
    assert list(parameters) == [
        "model",
        "prompts",
        "system_text",
        *list(module.OPTIONS)[1:],
        "observer",
    ]
    assert (parameters["lang"].default, parameters["seed"].default) == (None, 0)
    assert RunSpec(margin=None) == RunSpec()
    for name in ("config", "gate", "command", "dry_run", "quants"):
        with pytest.raises(edgeeval.InputError, match=name):
            edgeeval.run(**{name: None})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "safe"}, "--kind is safe; it must be harmful or benign"),
        ({"perturb": "all", "perturb_only": "safe"}, "--perturb-only is safe"),
        ({"executor": "spark"}, "it must be local or ray"),
        ({"lang": "fr"}, "it must be en or zh"),
        ({"threads": 0}, "from 1 to 512"),
        ({"executor": "local", "ray_address": "auto"}, "is for --executor ray"),
    ],
)
def test_the_function_refuses_what_the_command_would(options, message):
    with pytest.raises(edgeeval.InputError, match=message):
        edgeeval.run(**options)
