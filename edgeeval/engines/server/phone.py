"""An Android phone, on which we start a llama-server for each arm."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from edgeeval.engines.server import process, readings
from edgeeval.engines.server.adb import Adb
from edgeeval.engines.server.build import read_build
from edgeeval.engines.server.decoder import SAMPLING, Decoder
from edgeeval.engines.server.storage import HOME, Storage, Upload
from edgeeval.engines.sizing import memory_needed, round_up, tokens_needed
from edgeeval.errors import InputError, ResourceError
from edgeeval.files import size_text
from edgeeval.notices import Notice
from edgeeval.protocols import Session
from edgeeval.records import Artifact, Completion, Device, Request, Trial, digest

_CONTEXT_STEP = 256


class Phone:
    """A `Server` that runs every file."""

    def __init__(self, serial: str | None, server: Path | None, threads: int | None) -> None:
        self.adb = Adb(serial)
        self.build, self.threads = read_build(server), threads
        self.hardware = readings.hardware(self.adb)
        self.device = Device(f"adb-{self.adb.serial}", str(self.hardware), self.adb.serial)
        self._storage = Storage(self.adb)

    def sessions(self, files: Mapping[str, Artifact], tokens: int) -> dict[str, Session]:
        """Copies and tries the build, so as to fail early. A model is copied when it is needed."""
        for artifact in files.values():
            self._require_memory(artifact, _context(artifact, tokens, ()))
        self._storage.require_room([*self.build.uploads, *map(_upload, files.values())])
        self._storage.put(self.build.uploads)
        engine = f"llama-server {process.version(self.adb, self.build)}"
        return {label: PhoneSession(self, file, engine, tokens) for label, file in files.items()}

    @contextmanager
    def serving(self, artifact: Artifact, context: int) -> Iterator[process.Running]:
        self._require_memory(artifact, context)
        model = _upload(artifact)
        self._storage.put([model])
        arguments = ["--model", model.target, "--ctx-size", str(context), "--parallel", "1"]
        arguments += ["--no-warmup", *(["--threads", str(self.threads)] if self.threads else [])]
        with process.running(self.adb, self.build, arguments) as server:
            yield server

    def _require_memory(self, artifact: Artifact, context: int) -> None:
        """Android would end every other program before it ended one that adb started."""
        needed = memory_needed(artifact.bytes, artifact.kv_bytes_per_token, context, 1)
        if (total := self.hardware.memory_bytes) and needed > total:
            raise ResourceError(
                f"The phone {self.adb.serial} has {size_text(total)} of memory, and "
                f"{Path(artifact.path).name} needs about {size_text(needed)}. Leave that level "
                "out, or use a smaller baseline such as --baseline q8_0."
            )


class PhoneSession:
    """Its server runs only during `generate` or `trial`."""

    # Each file is hashed on the phone.
    verified = True
    fits: bool | None = None

    def __init__(self, phone: Phone, artifact: Artifact, engine: str, tokens: int) -> None:
        self._phone, self._artifact, self._tokens = phone, artifact, tokens
        hardware = phone.hardware
        self.device, self.engine = phone.device, engine
        self.context_length = artifact.context_length
        # Without the serial, which holds a new port each time that a phone connects over Wi-Fi.
        self.settings: dict[str, object] = {
            "engine": engine,
            "build_sha256": phone.build.sha256,
            "device": "adb",
            "phone": hardware.model,
            "chip": hardware.chip,
            "abi": hardware.abi,
            "cpu_features": hardware.cpu_features,
            # The kernel's count moves by a few pages from one boot to the next.
            "memory_gib": hardware.memory_bytes and round(hardware.memory_bytes / 2**30, 1),
            "android": hardware.android,
            "schedule": "single",
            "threads": phone.threads,
        }
        self.key = digest(artifact.sha256, self.settings, SAMPLING, process.ENVIRONMENT)
        self.warnings: list[Notice] = []

    def generate(
        self, requests: Sequence[Request], stop_ids: frozenset[int]
    ) -> Iterator[tuple[int, Completion]]:
        if all(tokens_needed(request) > self.context_length for request in requests):
            yield from ((index, Completion((), "too_long")) for index in range(len(requests)))
            return
        with self._started(requests) as (_, decoder):
            yield from decoder.generate(requests, stop_ids)

    def score(self, prompt: Sequence[int], tokens: Sequence[int]) -> list[float]:
        raise InputError(f"{self.device.name} cannot score given tokens.")

    def close(self) -> None:
        pass

    def trial(self, requests: Sequence[Request], stop_ids: frozenset[int]) -> Trial:
        adb = self._phone.adb
        with self._started(requests) as (server, decoder):
            timings = decoder.timings(requests, stop_ids)
            peak = readings.peak_memory(adb, server.pid)
            return Trial(timings, server.load_s, peak, readings.conditions(adb))

    @contextmanager
    def _started(self, requests: Sequence[Request]) -> Iterator[tuple[process.Running, Decoder]]:
        context = _context(self._artifact, self._tokens, requests)
        with self._phone.serving(self._artifact, context) as server:
            yield server, Decoder(server.link, self.context_length)


def _context(artifact: Artifact, tokens: int, requests: Sequence[Request]) -> int:
    """A prompt that is too long for the model must not claim memory for the whole of it."""
    sizes = (tokens, *map(tokens_needed, requests))
    longest = max((size for size in sizes if size <= artifact.context_length), default=1)
    return min(round_up(max(longest, 1), _CONTEXT_STEP), artifact.context_length)


def _upload(artifact: Artifact) -> Upload:
    target = f"{HOME}/models/{artifact.sha256}.gguf"
    return Upload(Path(artifact.path), target, artifact.sha256, artifact.bytes)
