"""Records about model files: a level to build, its calibration chats, and a built file."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from edgeeval.records.prompts import Turn, digest

TUNED = "-tuned"
"""The ending of a tuned level's name."""
WITH_MATRIX = "-imatrix"
"""The suffix that `shrink` gives a level built with an importance matrix: q4_k_m-imatrix."""


@dataclass(frozen=True)
class Level:
    """A precision that a model file can be built at, such as f16 or q4_k_m.

    A level with a `method` is quantized from the full-precision file. One without is converted from
    the model's own files.

    `bits` is its usual range of bits per weight, and `most_bits` is an upper bound for planning
    disk and memory. A mixed-precision level such as mix-4.5 has a `budget` in bits per weight, and
    its `recipe` lists each tensor's type once those are chosen.

    A `variant` is a runtime setting: q4_k_m+kv4 is the `file` q4_k_m with a 4-bit KV cache. A
    `tuned` level such as q4_k_m-tuned is made from its `untuned` level, q4_k_m.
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
    """The chats from which importance matrices, mixed-precision files and tuned files are made.

    A matrix or a mix is computed on `fitting`, and tuning uses `tuning`. The `ranking` chats are
    held out from both, to measure each file's KL divergence from the baseline fairly.
    """

    fitting: tuple[tuple[Turn, ...], ...]
    ranking: tuple[tuple[Turn, ...], ...]
    system_prompt: str | None = None
    thinking: bool = False
    tuning: tuple[tuple[Turn, ...], ...] = ()

    @property
    def identity(self) -> str:
        """A hash of every field but `tuning`: the inputs of an importance matrix or a mix."""
        return digest(self.fitting, self.ranking, self.system_prompt, self.thinking)

    @property
    def tuning_identity(self) -> str:
        return digest(self.identity, self.tuning)


@dataclass(frozen=True)
class Artifact:
    """A model file or folder on disk, with its hash, size and shape.

    `tensor_types` gives the number of weights of each type. `imatrix` is the hash of the importance
    matrix that the file was quantized with, if any.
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
    """The name to show for a file whose path is only a hash."""
    recipe: dict[str, str] | None = None
    """Each tensor's type in a mixed-precision file. The key `tuned` describes any tuning."""
    variant: str = ""
    """A runtime setting of the file, such as `kv4`."""
