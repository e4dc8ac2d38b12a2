"""What a tuned GGUF records of its tuning, in one entry of its metadata."""

from __future__ import annotations

import dataclasses
import json
import shutil
import struct
from pathlib import Path

import gguf

from edgeeval.engines.gguf.inspection import metadata_value, open_gguf
from edgeeval.files import replacing

KEY = "quantize.tuning"
# The magic, the version and the number of tensors, then the number of metadata entries.
_HEADER = struct.Struct("<16sQ")


@dataclasses.dataclass(frozen=True)
class Outcome:
    """`calibration` is a hash. `before` and `after` are the loss on the `held_out` chats."""

    calibration: str
    chats: int
    held_out: int
    before: float
    after: float

    @property
    def helped(self) -> bool:
        return self.after < self.before

    def text(self) -> str:
        on = f"on {self.chats} chats (calibration {self.calibration[:8]})"
        if not self.helped:
            return f"{on}, which did not help, so the weights are untuned"
        change = f"from {self.before:.3g} to {self.after:.3g}"
        return f"{on}; KL divergence on {self.held_out} others went {change}"


def outcome_of(path: Path) -> Outcome | None:
    """None for a file that is not tuned, or whose entry is another program's."""
    try:
        fields = json.loads(metadata_value(open_gguf(path), KEY))
        counts = (int(fields[name]) for name in ("chats", "held_out"))
        losses = (float(fields[name]) for name in ("before", "after"))
        return Outcome(str(fields["calibration"]), *counts, *losses)
    except (TypeError, ValueError, KeyError, OverflowError):
        return None


def copy_with_outcome(source: Path, outcome: Outcome, target: Path) -> None:
    """Copy a GGUF with one more metadata entry. `target` may be `source`."""
    key, text = KEY.encode(), json.dumps(dataclasses.asdict(outcome)).encode()
    start = struct.pack(f"<Q{len(key)}sI", len(key), key, gguf.GGUFValueType.STRING)
    # Spaces make the entry a multiple of the alignment, so all that follows it can stay as it is.
    text += b" " * (-(len(start) + 8 + len(text)) % int(open_gguf(source).alignment))
    with replacing(target) as partial, source.open("rb") as old, partial.open("wb") as new:
        fixed, entries = _HEADER.unpack(old.read(_HEADER.size))
        new.write(_HEADER.pack(fixed, entries + 1) + start + struct.pack("<Q", len(text)) + text)
        shutil.copyfileobj(old, new, 2**22)
