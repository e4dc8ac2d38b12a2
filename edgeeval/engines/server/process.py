"""One llama-server process on a phone, which lives no longer than our hold on it."""

from __future__ import annotations

import re
import shlex
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from edgeeval.engines.server.adb import Adb, last_lines
from edgeeval.engines.server.build import PROGRAM, Build
from edgeeval.engines.server.janitor import afterwards
from edgeeval.engines.server.link import Link
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.remote import RESUMES
from edgeeval.remote.endpoint import Endpoint

# As variables, which a build that lacks the option ignores. The prompt cache would grow to 8 GiB,
# fitting would make the settings depend on free memory, and the GGUF's template is not used.
ENVIRONMENT = "LLAMA_ARG_CACHE_RAM=0 LLAMA_ARG_FIT=off LLAMA_ARG_CHAT_TEMPLATE=chatml"
_LOAD_S = 900
_EXIT_S = 10
_KILLED = 137
# The shell's input ends when we close it, when we die and when the cable is pulled. In the last
# two cases adbd may also send the shell a SIGHUP, which must not come between its two children.
_TETHERED = """\
trap '' HUP
exec 3<&0
{command} </dev/null 2>&1 3<&- &
server=$!
(read -r line <&3; kill -9 $server) >/dev/null 2>&1 &
watcher=$!
echo "edgeeval started $server"
wait $server
code=$?
kill -9 $watcher 2>/dev/null
exit $code"""


@dataclass(frozen=True)
class Running:
    link: Link
    pid: int
    load_s: float


def version(adb: Adb, build: Build) -> str:
    """The build's own name for itself, which also shows that it runs there."""
    output = adb.shell(f"{_enter(build)}./{PROGRAM} --version 2>&1 || echo exit code $?")
    if match := re.search(r"^version: *(.+)$", output, re.MULTILINE):
        return match[1].strip()
    raise InputError(
        f"{build.path} does not run on the phone {adb.serial}: {last_lines(output)}. It must be "
        "built for Android and the phone's processor. If it has .so files, name their folder."
    )


@contextmanager
def running(adb: Adb, build: Build, arguments: Sequence[str]) -> Iterator[Running]:
    words = [f"./{PROGRAM}", *arguments, "--host", "127.0.0.1", "--port", "0"]
    command = f"{ENVIRONMENT} {shlex.join(words)}"
    shell = _Shell(adb, _enter(build) + _TETHERED.format(command=command))
    try:
        port = shell.port()
        local = adb.run("forward", "tcp:0", f"tcp:{port}").strip()
        if not local.isdecimal():
            raise adb.failure("forward", "it named no port. Update adb")
        with afterwards(adb.command("forward", "--remove", f"tcp:{local}")):
            endpoint = Endpoint(f"http://127.0.0.1:{local}", None, usual_keys=False)
            name = f"llama-server on the phone {adb.serial}"
            link = Link(endpoint.without_version(), name, shell.require_running)
            link.call("/health")
            yield Running(link, shell.pid, shell.load_s)
    finally:
        shell.close()


def _enter(build: Build) -> str:
    return f"cd {build.folder} || exit\nexport LD_LIBRARY_PATH={build.folder}\n"


class _Shell:
    """The `adb shell` that holds the server, and what the server has logged."""

    def __init__(self, adb: Adb, script: str) -> None:
        self._adb = adb
        self._log: deque[str] = deque(maxlen=20)
        self._settled = threading.Event()
        self._port = self.pid = 0
        self.load_s = 0.0
        self._process = subprocess.Popen(
            adb.command("shell", "-T", script),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def port(self) -> int:
        """The one that the server took, which it logs once its model is loaded."""
        self._settled.wait(_LOAD_S)
        if not self._port:
            self.require_running()
            raise EdgeEvalError(
                f"llama-server on the phone {self._adb.serial} was not listening after {_LOAD_S} "
                f"s: {last_lines(''.join(self._log))}. {RESUMES}"
            )
        return self._port

    def require_running(self) -> None:
        self._adb.require_present()
        self._reader.join(0.2)
        if self._reader.is_alive():
            return
        code = self._process.wait()
        log = last_lines("".join(self._log))
        reason = "it was killed, as when memory runs out" if code == _KILLED else log
        raise EdgeEvalError(
            f"llama-server ended on the phone {self._adb.serial} (exit code {code}): {reason}. "
            f"{RESUMES}"
        )

    def close(self) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_S)
        finally:
            self._process.kill()
            self._process.wait()

    def _read(self) -> None:
        """To the end, since a full pipe would stall the server."""
        assert self._process.stdout is not None
        started = time.monotonic()
        with self._process.stdout as output:
            for line in (raw.decode(errors="replace") for raw in output):
                if not self.pid and (match := re.search(r"edgeeval started (\d+)", line)):
                    self.pid, started = int(match[1]), time.monotonic()
                    continue
                self._log.append(line)
                match = re.search(r"listening on http://127\.0\.0\.1:(\d+)", line)
                if match and not self._port:
                    self._port, self.load_s = int(match[1]), time.monotonic() - started
                    self._settled.set()
        self._settled.set()
