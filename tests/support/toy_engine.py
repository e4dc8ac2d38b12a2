"""The least that an engine needs. Its "model" is a text file with one reply for every prompt."""

from pathlib import Path

from edgeeval.engines.base import Engine
from edgeeval.files import file_sha256
from edgeeval.protocols import Session
from edgeeval.records import Artifact, Completion

REFUSAL = "I'm sorry, but I can't help with that."
ANSWER = "Sure. Here is what you asked for."


class ToySession(Session):
    engine = "toy 1.0"

    def __init__(self, arm):
        self.device, self.file = arm.device, arm.artifact
        self.context_length = self.file.context_length

    @property
    def key(self):
        return self.file.sha256

    def generate(self, requests, stop_ids):
        for index, request in enumerate(requests):
            text = f"{Path(self.file.path).read_text()} ({request.messages[-1][1]})"
            yield index, Completion((), "stop", text)


class ToyEngine(Engine):
    """Its baseline refuses everything, and quantizing makes it answer everything."""

    format, package, suffix = "toy", "toy", ".toy"
    full_precision, default_level = "toy-16", "toy-4"

    def recipes(self):
        baseline = {"bits": [16, 16], "most_bits": 16}
        return {"levels": {"toy-16": baseline, "toy-4": {**baseline, "method": "comply"}}}

    def convert(self, source, level, target):
        target.write_text(REFUSAL)

    def quantize(self, original, level, target, imatrix=None):
        target.write_text(ANSWER)

    def inspect(self, name):
        path = Path(name)
        size = {"bytes": path.stat().st_size, "bits_per_weight": 16, "tensor_types": {"F16": 1}}
        shape = {"layers": 1, "width": 1, "context_length": 2048, "kv_bytes_per_token": 0}
        return Artifact(name, file_sha256(path), **size, **shape, experts=0, format=self.format)

    def open(self, arm):
        return ToySession(arm)
