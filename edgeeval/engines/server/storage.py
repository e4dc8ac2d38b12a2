"""Puts files on a phone, whole or not at all."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from shlex import quote

from edgeeval.engines.server.adb import Adb
from edgeeval.engines.server.janitor import afterwards
from edgeeval.errors import EdgeEvalError, ResourceError
from edgeeval.files import size_text
from edgeeval.remote import RESUMES

# The one place where adb's user may both write and run files.
HOME = "/data/local/tmp/edgeeval"
_SPARE_BYTES = 200 * 2**20
_HASH_S = 1800


@dataclass(frozen=True)
class Upload:
    source: Path
    target: str
    sha256: str
    bytes: int


class Storage:
    """Our folder on one phone."""

    def __init__(self, adb: Adb) -> None:
        self._adb = adb
        self._checked: set[Upload] = set()

    def require_room(self, uploads: Sequence[Upload]) -> None:
        """For those that are not there yet. It first clears what an unplugged push left."""
        sizes = {upload.target: upload.bytes for upload in uploads}
        tests = "".join(f"[ -f {quote(path)} ] || echo {size}; " for path, size in sizes.items())
        missing, _, table = self._adb.shell(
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
        """Push those whose hash on the phone is another. Each is hashed once per command."""
        if not (unchecked := [upload for upload in uploads if upload not in self._checked]):
            return
        found = self._hashes([upload.target for upload in unchecked])
        if stale := [u for u, sha256 in zip(unchecked, found, strict=True) if sha256 != u.sha256]:
            self._adb.shell(f"rm -f {' '.join(quote(upload.target) for upload in stale)}")
            self.require_room(stale)
        for upload in stale:
            self._push(upload)
        self._checked.update(unchecked)

    def _push(self, upload: Upload) -> None:
        partial = f"{HOME}/{upload.sha256}.partial"
        with afterwards(self._adb.command("shell", "-T", f"rm -f {partial}")) as watch:
            push = subprocess.Popen(
                self._adb.command("push", str(upload.source.resolve()), partial),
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
                raise self._adb.failure("push", output)
            if self._hashes([partial]) != [upload.sha256]:
                raise EdgeEvalError(
                    f"{upload.source} has another hash on the phone {self._adb.serial}: it changed "
                    f"meanwhile, or was damaged on the way. {RESUMES}"
                )
            folder, target = quote(str(PurePosixPath(upload.target).parent)), quote(upload.target)
            self._adb.shell(f"mkdir -p {folder} && chmod 700 {partial} && mv -f {partial} {target}")

    def _hashes(self, paths: Sequence[str]) -> list[str]:
        script = "; ".join(f"sha256sum 2>/dev/null <{quote(path)} || echo none" for path in paths)
        return [line.partition(" ")[0] for line in self._adb.shell(script, _HASH_S).splitlines()]

    def _full(self, detail: str) -> ResourceError:
        return ResourceError(
            f"The phone {self._adb.serial} is out of space: {detail}. Free some, or run fewer "
            f"levels. `adb shell rm -r {HOME}` removes what earlier runs left."
        )
