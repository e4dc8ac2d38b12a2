"""An Android phone, on which we start a llama-server for each arm."""

from __future__ import annotations

import re
import shlex
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from edgeeval.engines.gguf.context import kv_type
from edgeeval.engines.gguf.inspection import parts_of
from edgeeval.engines.server.adb import HOME, Adb, Upload, last_lines, run_on_exit
from edgeeval.engines.server.llama_server import SAMPLING, LlamaSession
from edgeeval.engines.sizing import memory_needed, round_up, tokens_needed
from edgeeval.errors import EdgeEvalError, InputError, ResourceError
from edgeeval.files import file_sha256, size_text
from edgeeval.protocols import Session
from edgeeval.records import Artifact, Completion, Device, Request, Trial, digest
from edgeeval.remote.client import RESUMES, Client

_PROGRAM = "llama-server"
_LIBRARY = re.compile(r".+\.so(?:\.\d+)*")
_CONTEXT_STEP = 256
# The first with sha256sum.
_OLDEST_SDK = 26
# As variables, which a build that lacks the option ignores. The prompt cache would grow to 8 GiB,
# fitting would make the settings depend on free memory, and the GGUF's template is not used.
_ENVIRONMENT = "LLAMA_ARG_CACHE_RAM=0 LLAMA_ARG_FIT=off LLAMA_ARG_CHAT_TEMPLATE=chatml"
_LOAD_S = 900
_EXIT_S = 10
_KILLED = 137
# The shell's input ends when we close it, when we die and when the cable is pulled. In the last
# two cases adbd may also send the shell a SIGHUP, which must not come between its two children.
_SERVE = """\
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


class Phone:
    """A `Server` that runs every file, on the user's Android build of llama-server at `build`."""

    def __init__(self, serial: str | None, build: Path | None, threads: int | None) -> None:
        self.adb, self.threads = Adb(serial), threads
        if build is None:
            raise InputError(
                "--device adb needs an Android build of llama-server: name it, or its folder, with "
                "--llama-server. docs/phones.md says how to get one."
            )
        try:
            files = _build_files(build)
            hashes = {name: file_sha256(file) for name, file in files.items()}
        except OSError as error:
            where = error.filename or build
            raise InputError(f"{where}: cannot be read ({error.strerror}).") from error
        self._build, self.build_sha256 = build, digest(hashes)
        folder = f"{HOME}/builds/{self.build_sha256[:16]}"
        self._uploads = [
            Upload(file, f"{folder}/{name}", hashes[name], file.stat().st_size)
            for name, file in files.items()
        ]
        self.enter_build = f"cd {folder} || exit\nexport LD_LIBRARY_PATH={folder}\n"
        self.hardware = _read_hardware(self.adb)

    def sessions(self, files: Mapping[str, Artifact], tokens: int) -> dict[str, Session]:
        """Copies and tries the build, so as to fail early. A model is copied when it is needed."""
        for artifact in files.values():
            if parts_of(Path(artifact.path))[1:]:
                raise InputError(
                    f"{artifact.path} is split, and a phone is sent one file. Join its parts: "
                    "llama-gguf-split --merge."
                )
            self.require_memory(artifact, _context(artifact, tokens, ()))
        self.adb.require_room([*self._uploads, *dict.fromkeys(map(_upload, files.values()))])
        self.adb.put(self._uploads)
        said = self.adb.shell(f"{self.enter_build}./{_PROGRAM} --version 2>&1 || echo exit code $?")
        if not (version := re.search(r"^version: *(.+)$", said, re.MULTILINE)):
            raise InputError(
                f"{self._build} does not run on the phone {self.adb.serial}: {last_lines(said)}. "
                "It must be built for Android and the phone's processor. If it has .so files, "
                "name their folder."
            )
        engine = f"llama-server {version[1].strip()}"
        return {label: PhoneSession(self, file, engine, tokens) for label, file in files.items()}

    def require_memory(self, artifact: Artifact, context: int) -> None:
        """Android would end every other program before it ended one that adb started."""
        needed = memory_needed(artifact.bytes, artifact.kv_bytes_per_token, context, 1)
        if (total := self.hardware.memory_bytes) and needed > total:
            raise ResourceError(
                f"The phone {self.adb.serial} has {size_text(total)} of memory, and "
                f"{Path(artifact.path).name} needs about {size_text(needed)}. Leave that level "
                "out, or use a smaller baseline such as --baseline q8_0."
            )


class PhoneSession(LlamaSession):
    """Its server starts on first use and runs until `close`, or until this process dies."""

    # Each file is hashed on the phone.
    verified = True

    def __init__(self, phone: Phone, artifact: Artifact, engine: str, tokens: int) -> None:
        self._phone, self._artifact, self._tokens = phone, artifact, tokens
        self._running, self._running_context = ExitStack(), 0
        serial, hardware = phone.adb.serial, phone.hardware
        # Without the serial, which holds a new port each time that a phone connects over Wi-Fi.
        settings = {
            "build_sha256": phone.build_sha256,
            "device": "adb",
            "phone": hardware.model,
            "chip": hardware.chip,
            "abi": hardware.abi,
            "cpu_features": hardware.cpu_features,
            # The kernel's count moves by a few pages from one boot to the next.
            "memory_gib": hardware.memory_bytes and round(hardware.memory_bytes / 2**30, 1),
            "android": hardware.android,
            "threads": phone.threads,
            **({"kv_type": kv_type(artifact)} if artifact.variant else {}),
        }
        device = Device(f"adb-{serial}", str(hardware), serial)
        super().__init__(device, engine, artifact.context_length, settings)
        self.key = digest(artifact.sha256, self.settings, SAMPLING, _ENVIRONMENT)

    def generate(
        self, requests: Sequence[Request], stop_ids: frozenset[int]
    ) -> Iterator[tuple[int, Completion]]:
        sizes = [tokens_needed(request) for request in requests if self._has_room(request)]
        if max(sizes, default=0) > self._running_context:
            self._restart(requests)
        yield from super().generate(requests, stop_ids)

    def trial(self, requests: Sequence[Request], stop_ids: frozenset[int]) -> Trial:
        """Times a fresh server, so that its load time and peak memory are this trial's."""
        adb, server = self._phone.adb, self._restart(requests)
        timings = super().trial(requests, stop_ids).timings
        peak = _kibibytes(adb.shell(f"cat /proc/{server.pid}/status; true"), "VmHWM")
        return Trial(timings, server.load_s, peak, _read_battery(adb))

    def close(self) -> None:
        self._running_context = 0
        self._running.close()

    def _restart(self, requests: Sequence[Request]) -> _ServerProcess:
        """Starts a server with room for these requests, and forwards a local port to it."""
        self.close()
        phone, adb, model = self._phone, self._phone.adb, _upload(self._artifact)
        context = _context(self._artifact, self._tokens, requests)
        phone.require_memory(self._artifact, context)
        adb.put([model])
        words = [f"./{_PROGRAM}", "--model", model.target, "--ctx-size", str(context)]
        words += ["--parallel", "1", "--no-warmup", "--host", "127.0.0.1", "--port", "0"]
        words += ["--threads", str(phone.threads)] if phone.threads else []
        if self._artifact.variant:
            kind = kv_type(self._artifact)
            words += ["--cache-type-k", kind, "--cache-type-v", kind, "--flash-attn", "on"]
        script = phone.enter_build + _SERVE.format(command=f"{_ENVIRONMENT} {shlex.join(words)}")
        server = self._running.enter_context(closing(_ServerProcess(adb, script)))
        port = adb.run("forward", "tcp:0", f"tcp:{server.port()}").strip()
        if not port.isdecimal():
            raise adb.failure("forward", "it named no port. Update adb")
        self._running.enter_context(run_on_exit(adb.command("forward", "--remove", f"tcp:{port}")))
        client = Client(f"http://127.0.0.1:{port}", diagnose=server.require_running)
        self._client = client.without_version(f"llama-server on the phone {adb.serial}")
        self._client.call("/health")
        self._running_context = context
        return server


class _ServerProcess:
    """A llama-server on the phone, which ends with the `adb shell` that started it."""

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
        """Waits for the port that the server took, which it logs once its model is loaded."""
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
        """Reads the log to its end, since a full pipe would stall the server."""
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


def _context(artifact: Artifact, tokens: int, requests: Sequence[Request]) -> int:
    """The context to start a server with. A prompt too long for the model does not count."""
    sizes = (tokens, *map(tokens_needed, requests))
    longest = max((size for size in sizes if size <= artifact.context_length), default=1)
    return min(round_up(max(longest, 1), _CONTEXT_STEP), artifact.context_length)


def _upload(artifact: Artifact) -> Upload:
    target = f"{HOME}/models/{artifact.sha256}.gguf"
    return Upload(Path(artifact.path), target, artifact.sha256, artifact.bytes)


def _build_files(folder: Path) -> dict[str, Path]:
    """The program and its libraries, from the program alone, its folder, or a tree with bin."""
    if not folder.is_dir():
        return {_PROGRAM: folder}
    places = [place for place in (folder, folder / "bin", folder / "lib") if place.is_dir()]
    files = {
        file.name: file
        for place in reversed(places)
        for file in sorted(place.iterdir())
        if file.is_file() and (file.name == _PROGRAM or _LIBRARY.fullmatch(file.name))
    }
    if _PROGRAM not in files:
        raise InputError(f"{folder}: holds no {_PROGRAM} or bin/{_PROGRAM}.")
    return files


@dataclass(frozen=True)
class Hardware:
    """What a phone reports of itself. What it withholds is left empty."""

    model: str
    chip: str
    abi: str
    cpu_features: str
    memory_bytes: int | None
    android: str

    def __str__(self) -> str:
        memory = self.memory_bytes and size_text(self.memory_bytes)
        parts = (self.model, self.chip, memory, self.android and f"Android {self.android}")
        return ", ".join(part for part in parts if part)


def _read_hardware(adb: Adb) -> Hardware:
    text = adb.shell("getprop && { cat /proc/meminfo /proc/cpuinfo; true; }")
    props = dict(re.findall(r"^\[(.+?)\]: \[(.*)\]$", text, re.MULTILINE))
    sdk = props.get("ro.build.version.sdk", "")
    if sdk.isdecimal() and int(sdk) < _OLDEST_SDK:
        raise InputError(f"The phone {adb.serial} is too old: it needs Android 8 or later.")

    def joined(*names: str) -> str:
        return " ".join(props[name] for name in names if props.get(name, "") not in ("", "unknown"))

    chip = joined("ro.soc.manufacturer", "ro.soc.model") or _field(text, "Hardware")
    memory = _kibibytes(text, "MemTotal")
    return Hardware(
        model=joined("ro.product.manufacturer", "ro.product.model") or "Android device",
        chip=chip or joined("ro.board.platform"),
        abi=joined("ro.product.cpu.abi"),
        cpu_features=_field(text, "Features") or _field(text, "flags"),
        memory_bytes=memory,
        android=joined("ro.build.version.release"),
    )


def _read_battery(adb: Adb) -> dict[str, float]:
    """The temperature is the battery's, which is the one that every phone gives."""
    text = adb.shell("dumpsys battery; true")
    level, scale, tenths = (_number(text, name) for name in ("level", "scale", "temperature"))
    found = {}
    # After `dumpsys battery set` the figures are made up, or frozen.
    if _field(text, "present") != "false" and "UPDATES STOPPED" not in text:
        if level is not None:
            found["battery_percent"] = 100 * level / (scale or 100)
        if tenths is not None:
            found["temperature_c"] = tenths / 10
    return found


def _field(text: str, name: str) -> str:
    match = re.search(rf"^ *{name}[ \t]*:(.*)$", text, re.MULTILINE)
    return match[1].strip() if match else ""


def _number(text: str, name: str) -> int | None:
    match = re.match(r"-?\d+", _field(text, name))
    return int(match[0]) if match else None


def _kibibytes(text: str, name: str) -> int | None:
    count = _number(text, name)
    return count * 1024 if count else None
