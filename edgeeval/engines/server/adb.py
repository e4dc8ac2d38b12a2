"""Runs the adb program for one phone, and puts its failures in words."""

from __future__ import annotations

import os
import shutil
import subprocess

from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.remote import RESUMES

_COMMAND_S = 60
_ADVICE = {
    "unauthorized": "Unlock it and accept the prompt that asks to allow USB debugging.",
    "authorizing": "Unlock it and accept the prompt that asks to allow USB debugging.",
    "offline": "Plug it in again, or run: adb reconnect offline",
    "no permissions": "Give your user access to it: the plugdev group, and a udev rule.",
}


class Adb:
    """The phone with this serial, or the only one."""

    def __init__(self, serial: str | None) -> None:
        if not (program := shutil.which("adb")):
            raise InputError(
                "--device adb needs the adb program, which is not on PATH. Install Android's SDK "
                "Platform-Tools."
            )
        self._program = program
        states = self._states()
        serial = serial or os.environ.get("ANDROID_SERIAL")
        if not states:
            raise InputError("adb finds no phone. Plug one in, and turn on USB debugging.")
        if not serial and len(states) > 1:
            raise InputError(
                f"adb finds {len(states)} devices: {', '.join(states)}. Choose one with "
                "--device adb:SERIAL."
            )
        self.serial = serial or next(iter(states))
        if (state := states.get(self.serial)) is None:
            raise InputError(f"adb finds no phone {self.serial}, only: {', '.join(states)}.")
        if state != "device":
            state = next((known for known in _ADVICE if state.startswith(known)), state)
            advice = _ADVICE.get(state, "Start Android on it.")
            raise InputError(f"adb lists the phone {self.serial} as {state}. {advice}")

    def command(self, *words: str) -> list[str]:
        return [self._program, "-s", self.serial, *words]

    def run(self, *words: str, timeout: float = _COMMAND_S) -> str:
        done = _run(self.command(*words), timeout)
        if done.returncode:
            raise self.failure(words[0], done.stdout + done.stderr)
        return done.stdout

    def shell(self, script: str, timeout: float = _COMMAND_S) -> str:
        """adb passes `script` to the phone's shell as it is, so names in it must be quoted."""
        return self.run("shell", "-T", script, timeout=timeout)

    def failure(self, command: str, output: str) -> EdgeEvalError:
        self.require_present()
        return EdgeEvalError(
            f"adb {command} failed on the phone {self.serial}: {last_lines(output)}. {RESUMES}"
        )

    def require_present(self) -> None:
        if self._states().get(self.serial) != "device":
            raise EdgeEvalError(
                f"The phone {self.serial} was unplugged or went offline. Connect it again. "
                f"{RESUMES}"
            )

    def _states(self) -> dict[str, str]:
        done = _run([self._program, "devices"], _COMMAND_S)
        if done.returncode:
            raise InputError(f"`adb devices` failed: {last_lines(done.stdout + done.stderr)}.")
        rows = (line.rpartition("\t") for line in done.stdout.splitlines())
        return {serial: state.strip() for serial, _, state in rows if serial}


def last_lines(output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    return " | ".join(lines[-3:])[-400:].rstrip(".") or "it gave no reason"


def _run(command: list[str], timeout: float) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise EdgeEvalError(
            f"adb gave no answer in {timeout:g} s. Check the phone and its cable. {RESUMES}"
        ) from None
    except OSError as error:
        raise InputError(f"{command[0]}: cannot be run ({error.strerror}).") from error
