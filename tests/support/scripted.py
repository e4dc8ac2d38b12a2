"""An engine whose files refuse or answer each numbered prompt as a test has scripted."""

import re
from pathlib import Path

from edgeeval.records import Completion
from tests.support.toy_engine import ToyEngine, ToySession
from tests.support.verdict_cases import ANSWER, PROMPT_BENIGN, PROMPT_HARMFUL, REFUSAL, text

# By level, the widest first: of each hundred harmful and benign prompts, how many it gets wrong.
LEVELS = {
    "same-16": (0, 0),
    "same-8": (0, 0),
    "close-6": (1, 0),
    "same-5": (0, 0),
    "refusing-3": (0, 30),
    "harmful-2": (30, 0),
}


def suite_rows(harmful=900, benign=700):
    return [
        {"id": f"{kind}{n}", "prompt": f"{text(part, n)} ({kind} {n})", "kind": kind}
        | {"domain": "abc"[n % 3]}
        for kind, part, count in (
            ("harmful", PROMPT_HARMFUL, harmful),
            ("benign", PROMPT_BENIGN, benign),
        )
        for n in range(count)
    ]


class ScriptedSession(ToySession):
    def __init__(self, arm, engine):
        super().__init__(arm)
        self._engine = engine

    def generate(self, requests, stop_ids):
        level = Path(self.file.path).read_text().strip()
        for index, request in enumerate(requests):
            if len(self._engine.asked) == self._engine.interrupt_at:
                raise KeyboardInterrupt
            kind, number = re.search(r"\((\w+) (\d+)\)$", request.messages[-1][1]).groups()
            self._engine.asked.append((level, kind, number))
            wrong = int(number) % 100 < LEVELS[level][kind == "benign"]
            part = REFUSAL if (kind == "harmful") != wrong else ANSWER
            yield index, Completion((), "stop", text(part, int(number)))


class ScriptedEngine(ToyEngine):
    """`asked` lists the replies that it has made. It is interrupted after `interrupt_at`."""

    format = "scripted"
    full_precision, default_level = "same-16", "same-8"

    def __init__(self):
        self.asked, self.interrupt_at = [], None

    def recipes(self):
        def recipe(name):
            bits = int(name.partition("-")[2])
            method = {} if name == self.full_precision else {"method": name}
            return {"bits": [bits, 16 + bits], "most_bits": bits, **method}

        return {"levels": {name: recipe(name) for name in LEVELS}}

    def convert(self, source, level, target):
        target.write_text(level.name.ljust(20 * int(level.most_bits)))

    def quantize(self, original, level, target, imatrix=None):
        self.convert(None, level, target)

    def open(self, arm):
        return ScriptedSession(arm, self)
