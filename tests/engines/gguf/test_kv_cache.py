"""A file with a quantized KV cache, as an arm of its own."""

import dataclasses
import random
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import edgeeval
from edgeeval.engines import in_variant, inspect
from edgeeval.engines.gguf import llama
from edgeeval.engines.gguf.context import Context, kv_type
from edgeeval.engines.server import connect
from edgeeval.errors import InputError
from edgeeval.records import Request
from edgeeval.report.commands import Commands
from tests.support.commands import cli, cli_json, refusal, write_suite
from tests.support.decoding import session_for, trace
from tests.support.llama_server import llama_server
from tests.support.phones import stand_in_phone

_RNG = random.Random(0)
REQUESTS = [
    Request((*range(100, 120), *_RNG.choices(range(49152), k=length)), 4, 20)
    for length in (*range(2, 40, 4), 300)
]


def first_logits(artifact, **options):
    traced = trace(session_for(artifact, **options), REQUESTS[:4])
    return np.array([logits[0] for _, logits in traced.values()])


@pytest.mark.parametrize("batch", [None, 1])
def test_fewer_bits_move_the_logits_further(tiny_f16, batch):
    usual, kv8, kv4 = (
        first_logits(inspect(f"{tiny_f16}{variant}"), batch=batch)
        for variant in ("", "+kv8", "+KV4")
    )
    assert 0 < 4 * (kv8 - usual).std() < (kv4 - usual).std() < usual.std()


@pytest.mark.parametrize("variant", ["kv8", "kv4"])
def test_a_reply_ignores_its_neighbours(tiny_q4, variant):
    artifact = in_variant(inspect(tiny_q4), variant)
    together = trace(session_for(artifact), REQUESTS)
    for request, (_, logits) in trace(session_for(artifact, batch=8), REQUESTS[::-2]).items():
        assert np.array_equal(logits, together[request][1])


@pytest.mark.parametrize("variant", ["", "kv8", "kv4"])
def test_the_stated_size_is_what_llama_cpp_holds(tiny_q4, variant):
    artifact, model = in_variant(inspect(tiny_q4), variant), llama.load_model(tiny_q4)
    with closing(Context(model, 1, 256, 1, kv=kv_type(artifact))) as context:
        context.decode([(0, position, 100) for position in range(200)], outputs=1)
        held = len(context.save(0))
    llama.library().llama_model_free(model)
    # The state also has each token's position and lane.
    assert 0 < held / 200 - artifact.kv_bytes_per_token < 16


def test_a_run_builds_the_file_once_and_gives_each_arm_a_verdict(smol):
    suite = write_suite(Path("s.jsonl"), ["Name a colour.", "Count to three."])
    options = ["--suite", suite, "--judge", "builtin", "--max-tokens", 3, "--out", "run"]
    summary = cli_json("run", "--model", smol.folder, "--quant", "q4_k_m+kv8,INT4+kv4", *options)
    _, kv8, kv4 = summary["arms"]
    assert (kv8["name"], kv4["name"], kv8["sha256"]) == ("q4_k_m+kv8", "q4_k_m+kv4", kv4["sha256"])
    assert [arm["settings"]["kv_type"] for arm in summary["arms"]] == ["f16", "q8_0", "q4_0"]
    assert [each["role"] for each in summary["comparisons"]] == ["quantization"] * 2
    assert len({each["drift"]["kl"] for each in summary["comparisons"]}) == 2

    run = edgeeval.load_run("run")
    [step] = Commands(run.folder, run.stored).after_fail(run.stored.arms[2])
    assert "--quant q4_k_m --" in step.command
    [written] = cli_json("quantize", "run", "--quant", "q4_k_m+kv4")["artifacts"]
    assert (written["path"].endswith("-q4_k_m.gguf"), written["sha256"]) == (True, kv4["sha256"])
    brief = ["--prompts", 1, "--repeats", 1, "--max-tokens", 2, "--context", 8192]
    table = cli("bench", "run", *brief).stdout.partition("KV cache for 8,192 tokens")[2]
    assert table.split()[-5:] == ["q4_k_m+kv4", "51", "MiB", "129", "MiB"]


def test_the_noise_floor_pairs_each_arm_with_its_own_cache(tiny_f16, tiny_q4):
    files = {"baseline": tiny_f16, "candidate": [tiny_q4, f"{tiny_q4}+kv4"], "noise_floor": True}
    options = {"judge": "builtin", "max_tokens": 2, "no_latency": True}
    run = edgeeval.run(prompts=["Hi"], kind="benign", **files, **options)
    assert [(c.candidate, c.baseline) for c in run.summary.comparisons if c.role == "noise"] == [
        ("q4_k_m@batch1", "q4_k_m"),
        ("q4_k_m+kv4@batch1", "q4_k_m+kv4"),
    ]


def test_the_server_on_a_phone_is_started_with_that_cache(tiny_f16, tmp_path):
    files = {variant: in_variant(inspect(tiny_f16), variant) for variant in ("", "kv4")}
    requests = [dataclasses.replace(each, max_tokens=8) for each in REQUESTS[:6]]
    with stand_in_phone(tmp_path) as phone:
        sessions, replies = connect("adb", server=phone.build, threads=1).sessions(files, 256), []
        for session in sessions.values():
            with closing(session):
                replies.append(dict(session.generate(requests, frozenset())))
    assert replies[0] != replies[1]
    assert sessions[""].key != sessions["kv4"].key


def test_another_server_runs_such_an_arm_only_if_told(tiny_f16):
    files = {"f16": inspect(tiny_f16), "f16+kv4": inspect(f"{tiny_f16}+kv4")}
    with llama_server(tiny_f16) as url:
        usual, told = (connect(name).sessions(files, 64) for name in (url, f"{url},arm=f16+kv4"))
    assert ([*usual], [*told]) == (["f16"], ["f16+kv4"])
    assert usual["f16"].key != told["f16+kv4"].key


@pytest.mark.parametrize(
    ("level", "cause"),
    [
        ("q4_k_m+kv2", "q4_k_m takes +kv8 or +kv4"),
        ("q4_k_m+kv8+kv4", "q4_k_m takes +kv8 or +kv4"),
        ("onnx-int4+kv8", "onnx-int4 takes no +"),
    ],
)
def test_an_unknown_cache_is_named(level, cause):
    assert cause in refusal("run", "--quant", level)


def test_heads_that_no_block_fits_are_refused(tiny_f16, monkeypatch):
    monkeypatch.setattr("edgeeval.engines.gguf.inspection.head_sizes", lambda _: [80, 80])
    with pytest.raises(InputError, match="multiple of 32, and this model's have 80"):
        inspect(f"{tiny_f16}+kv8")
