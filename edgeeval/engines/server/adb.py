"""The adb program: finds a phone, runs commands on it, and copies files there whole.

No real adb has run this. The commands and what they print follow adb's manual and source, and the
shell's tools follow `shell_and_utilities/README.md` in Android's system/core.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from shlex import quote

from edgeeval.errors import EdgeEvalError, InputError, ResourceError
from edgeeval.files import size_text
from edgeeval.remote.client import RESUMES

# The one place where adb's user may both write and run files.
HOME = "/data/local/tmp/edgeeval"
_SPARE_BYTES = 200 * 2**20
_HASH_S = 1800
_COMMAND_S = 60
_ADVICE = {
    "unauthorized": "Unlock it and accept the prompt that asks to allow USB debugging.",
    "authorizing": "Unlock it and accept the prompt that asks to allow USB debugging.",
    "offline": "Plug it in again, or run: adb reconnect offline",
    "no permissions": "Give your user access to it: the plugdev group, and a udev rule.",
}
# Its input ends when we close it or die. The last number there is a process to end first, or 0.
_WATCHDOG = """
import contextlib, os, signal, subprocess, sys
if pid := int(["0", *sys.stdin.read().split()][-1]):
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGTERM)
subprocess.run(sys.argv[1:], stdin=subprocess.DEVNULL, timeout=20)
"""


@dataclass(frozen=True)
class Upload:
    source: Path
    target: str
    sha256: str
    bytes: int


class Adb:
    """Runs adb for the phone with this serial, or for the only one."""

    def __init__(self, serial: str | None) -> None:
        if not (program := shutil.which("adb")):
            raise InputError(
                "--device adb needs the adb program, which is not on PATH. Install Android's SDK "
                "Platform-Tools."
            )
        self._program = program
        self._checked: set[Upload] = set()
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

    def require_room(self, uploads: Sequence[Upload]) -> None:
        """Checks the space for files not there yet, after removing any partial copies."""
        sizes = {upload.target: upload.bytes for upload in uploads}
        tests = "".join(f"[ -f {quote(path)} ] || echo {size}; " for path, size in sizes.items())
        missing, _, table = self.shell(
            f"mkdir -p {HOME} && rm -f {HOME}/*.partial || exit; {tests} echo =; df -k {HOME}"
        ).partition("=\n")
        needed = sum(map(int, missing.split()))
        free = re.search(r"(\d+)\s+\d+%", table)
        if needed and free and needed + _SPARE_BYTES > int(free[1]) * 1024:
            raise self._full(
                f"{size_text(needed)} must be copied with {size_text(_SPARE_BYTES)} to spare, and "
                f"{size_text(int(free[1]) * 1024)} is free"
            )

    def put(self, uploads: Sequence[Upload]) -> None:
        """Pushes the files that are missing or differ. Each is hashed once per command."""
        if not (unchecked := [upload for upload in uploads if upload not in self._checked]):
            return
        found = self._hashes([upload.target for upload in unchecked])
        if stale := [u for u, sha256 in zip(unchecked, found, strict=True) if sha256 != u.sha256]:
            self.shell(f"rm -f {' '.join(quote(upload.target) for upload in stale)}")
            self.require_room(stale)
        for upload in stale:
            self._push(upload)
        self._checked.update(unchecked)

    def _push(self, upload: Upload) -> None:
        partial = f"{HOME}/{upload.sha256}.partial"
        with run_on_exit(self.command("shell", "-T", f"rm -f {partial}")) as watch:
            push = subprocess.Popen(
                self.command("push", str(upload.source.resolve()), partial),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            try:
                watch(push.pid)
                output = push.communicate()[0].decode(errors="replace")
            finally:
                push.kill()
                push.wait()
                watch(0)
            if push.returncode and "No space left" in output:
                raise self._full(f"it filled up while {upload.source.name} was being copied")
            if push.returncode:
                raise self.failure("push", output)
            if self._hashes([partial]) != [upload.sha256]:
                raise EdgeEvalError(
                    f"{upload.source} has another hash on the phone {self.serial}: it changed "
                    f"meanwhile, or was damaged on the way. {RESUMES}"
                )
            folder, target = quote(str(PurePosixPath(upload.target).parent)), quote(upload.target)
            self.shell(f"mkdir -p {folder} && chmod 700 {partial} && mv -f {partial} {target}")

    def _hashes(self, paths: Sequence[str]) -> list[str]:
        script = "; ".join(f"sha256sum 2>/dev/null <{quote(path)} || echo none" for path in paths)
        return [line.partition(" ")[0] for line in self.shell(script, _HASH_S).splitlines()]

    def _full(self, detail: str) -> ResourceError:
        return ResourceError(
            f"The phone {self.serial} is out of space: {detail}. Free some, or run fewer "
            f"levels. `adb shell rm -r {HOME}` removes what earlier runs left."
        )

    def _states(self) -> dict[str, str]:
        done = _run([self._program, "devices"], _COMMAND_S)
        if done.returncode:
            raise InputError(f"`adb devices` failed: {last_lines(done.stdout + done.stderr)}.")
        rows = (line.rpartition("\t") for line in done.stdout.splitlines())
        return {serial: state.strip() for serial, _, state in rows if serial}


@contextmanager
def run_on_exit(command: Sequence[str]) -> Iterator[Callable[[int], None]]:
    """Runs a command when the block ends, even if this process is killed before it does.

    It gives a function that takes the id of a child process to end first, or 0 for none.
    """
    watchdog = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _WATCHDOG, *command],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        # Out of reach of Ctrl-C, which goes to the terminal's whole process group.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
    pipe = watchdog.stdin
    assert pipe is not None

    def watch(pid: int) -> None:
        with suppress(OSError):
            pipe.write(b"%d\n" % pid)

    try:
        yield watch
    finally:
        pipe.close()
        watchdog.wait()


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
