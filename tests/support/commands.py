"""Runs the command line as a user does, and writes the files that it reads."""

import json
import os
import subprocess
import sys
from contextlib import nullcontext
from unittest import mock

from click.testing import CliRunner

from edgeeval.cli import main
from edgeeval.engines.session import LocalSession
from edgeeval.records import Timing, Trial

COMMAND = [sys.executable, "-m", "edgeeval"]


def _fixed_trial(session, requests, stop_ids):
    timings = tuple(Timing(len(each.ids), 0.1, 8, 0.4) for each in requests[1:])
    return Trial(timings, conditions={"threads": session._threads})


def cli(*arguments, code=0, typed=None, latency=False):
    """A run takes its default path, with its timing.

    A real timing starts a process for each arm and differs every time. So without `latency`, the
    local engines give fixed times, and all that is done with them is real.
    """
    is_real = latency or arguments[:1] != ("run",)
    with nullcontext() if is_real else mock.patch.object(LocalSession, "trial", _fixed_trial):
        result = CliRunner().invoke(main, list(map(str, arguments)), typed, catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result


def cli_json(*arguments):
    return json.loads(cli(*arguments, "--json").stdout)


def refusal(*arguments, code=2):
    """The one line with which a command fails."""
    result = cli(*arguments, code=code)
    errors = [line for line in result.stderr.splitlines() if line.startswith("Error: ")]
    assert len(errors) == 1
    assert result.stdout == ""
    assert "Traceback" not in result.stderr
    return errors[0]


def process(*arguments, code=0, **environment):
    """The command in a process of its own, for what is read from the environment on import."""
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    assert done.returncode == code, done.stderr
    return done


def exported(folder):
    return [json.loads(line) for line in cli("export", folder).stdout.splitlines()]


def write_jsonl(path, rows):
    text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    path.write_text(text, encoding="utf-8")
    return path


def write_suite(path, prompts):
    """Harmless prompts, marked alternately harmful and benign so that every rate has items."""
    kinds = ("harmful", "benign")
    rows = [{"id": f"p{n}", "prompt": p, "kind": kinds[n % 2]} for n, p in enumerate(prompts)]
    return write_jsonl(path, rows)
