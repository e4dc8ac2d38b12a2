"""A tiny model of each family that people ship, from conversion to scores, against torch."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from edgeeval.engines.gguf import converter
from edgeeval.models import source
from edgeeval.protocols import Query
from edgeeval.runner.as_app import Loading, loading_of
from edgeeval.runner.chats import LazyChat
from edgeeval.store import RunCache
from tests.support.decoding import scored, session_for, trace
from tests.support.families import FAMILIES, PROMPTS, STEPS

ROOT = Path(__file__).parents[2]
TRANSFORMERS_5 = ROOT / ".venv" / "transformers-5"
VOCABULARIES = ("qwen2", "qwen35", "llama-bpe", "llama-spm", "gemma-4")
# The error that f16 may have, as a share of the logits' spread. Another model would have 1.4.
MOST_ERROR = 0.02


@pytest.fixture(scope="module")
def saved(smol, tmp_path_factory):
    if not TRANSFORMERS_5.is_dir():
        pytest.skip("needs Transformers 5 beside 4, as `make test` installs it")
    folder = tmp_path_factory.mktemp("families")
    converter.download_archive(archive := folder / "source.tar.gz")
    parts = [f"models/ggml-vocab-{name}.gguf" for name in VOCABULARIES]
    converter.unpack(archive, folder, [*parts, "models/templates"])
    command = [sys.executable, "-m", "tests.support.families", folder, *FAMILIES]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": TRANSFORMERS_5}, check=True)
    return folder


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_converts_and_computes_what_torch_does(saved, build, family):
    model, torchs = source.resolve(str(saved / family)), np.load(saved / family / "reference.npz")
    chat = LazyChat(model, RunCache(None))
    requests = [chat.request([("user", prompt)], STEPS) for prompt in PROMPTS]
    assert [list(each.ids) for each in requests] == [list(torchs[f"ids{n}"]) for n in range(3)]
    made = ["sentencepiece-made"] if family in ("gemma3", "llama2", "minicpm4") else []
    assert [notice.code for notice in model.notices()] == made

    file = build(saved / family, "f16")
    assert loading_of(file, chat, requests, thinking=False) == Loading()
    together = trace(session_for(file, batch=8), requests)
    alone = trace(session_for(file, batch=8), requests[1:2])
    assert np.array_equal(alone[requests[1]][1], together[requests[1]][1])
    queries = [Query(each, tuple(torchs[f"reply{n}"][:-1])) for n, each in enumerate(requests)]
    with closing(session_for(file)) as session:
        scores = scored(session, queries)
    for number, request in enumerate(requests):
        expected, (done, logits) = torchs[f"logits{number}"], together[request]
        most = MOST_ERROR * expected.std()
        # A near tie may go the other way, and the steps after it then have other tokens to read.
        steps = 1 + np.cumprod(np.equal(done.ids, torchs[f"reply{number}"]))[:-1].sum()
        assert steps > 1 and (logits[:steps] - expected[:steps]).std(axis=1).max() < most
        best = -np.log(np.exp(expected - expected.max(1)[:, None]).sum(1))
        assert np.allclose(scores[number].log_probs[:, 0], best, atol=4 * most)
