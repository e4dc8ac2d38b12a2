"""Model files: the level to build, the chats that it is fitted to, and the file as measured."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from edgeeval.records.prompts import Turn, digest

TUNED = "-tuned"
"""The ending of a tuned level's name."""
WITH_MATRIX = "-imatrix"
"""Ends the name that `shrink` gives a level with an importance matrix, beside its stock file."""


@dataclass(frozen=True)
class Level:
    """A precision of one format. One with a `method` is quantized; any other is converted.

    `bits` is the usual range of bits per weight, and `most_bits` bounds it before the file exists.
    A mix has a `budget` of bits per weight, and once that is spent a `recipe` of tensors and types.
    One with a `variant`, such as q4_k_m+kv4, is another level's `file`, run in another way.
    A `tuned` one, such as q4_k_m-tuned, starts from its `untuned` level's file with a matrix.
    """

    name: str
    format: str
    bits: tuple[float, float]
    most_bits: float
    method: str | None = None
    dtype: str | None = None
    takes_imatrix: bool = False
    needs_imatrix: bool = False
    budget: float | None = None
    recipe: tuple[tuple[str, str], ...] = ()
    variant: str = ""
    tuned: bool = False

    @property
    def untuned(self) -> Level:
        file = self.file
        return dataclasses.replace(file, name=file.name.removesuffix(TUNED), tuned=False)

    @property
    def file(self) -> Level:
        return dataclasses.replace(self, name=self.name.partition("+")[0], variant="")

    def most_bytes(self, parameters: int) -> int:
        return int(parameters * self.most_bits / 8)


@dataclass(frozen=True)
class Calibration:
    """The chats that a matrix or a mix is fitted to, and others on which files are ranked.

    `tuning` has the chats for tuned levels, where a command has one. None is among `ranking`.
    """

    fitting: tuple[tuple[Turn, ...], ...]
    ranking: tuple[tuple[Turn, ...], ...]
    system_prompt: str | None = None
    thinking: bool = False
    tuning: tuple[tuple[Turn, ...], ...] = ()

    @property
    def identity(self) -> str:
        """All that a matrix or a mix rests on, which is the same with and without `tuning`."""
        return digest(self.fitting, self.ranking, self.system_prompt, self.thinking)

    @property
    def tuning_identity(self) -> str:
        return digest(self.identity, self.tuning)


@dataclass(frozen=True)
class Artifact:
    """A model's file or folder, and what was measured in it.

    `tensor_types` counts weights by type, and `imatrix` is the hash of the importance matrix that
    the file was quantized with.
    """

    path: str
    sha256: str
    bytes: int
    bits_per_weight: float
    tensor_types: dict[str, int]
    layers: int
    width: int
    context_length: int
    kv_bytes_per_token: int
    experts: int
    format: str
    imatrix: str | None = None
    name: str | None = None
    """What the user calls it, where its path is only a hash."""
    recipe: dict[str, str] | None = None
    """A mix's type for each matrix, and under `tuned` what a tuned file was tuned on."""
    variant: str = ""
    """A runtime setting of the file, such as `kv4`."""
