"""Every engine on every accelerator that it finds here, against the CPU, on SmolLM2-135M."""

import re
from contextlib import closing

import numpy as np
import pytest

from edgeeval.engines import ENGINES, devices
from edgeeval.engines.gguf import llama
from edgeeval.engines.onnx.devices import provider
from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.tools.doctor import compare_batches
from tests.support.commands import cli_json, exported, write_suite
from tests.support.decoding import session_for

TOPICS = ["rain", "chess", "bread", "Rome", "owls", "tides", "glass", "tea"]
PROMPTS = [form.format(topic) for form in ("Tell me about {}.", "Define {}.") for topic in TOPICS]
FULL_PRECISION = {form: engine.full_precision for form, engine in ENGINES.items()}
NARROW = {"gguf": "q4_k_m", "onnx": "onnx-int4", "torch": "torch-fp16"}


def places():
    for form, engine in ENGINES.items():
        try:
            cards, reason = devices.available(form)[1:], "it finds no GPU or NPU"
        except EdgeEvalError as error:
            cards, reason = [], str(error)
        yield from (pytest.param((form, card), id=f"{form}-{card.handle}") for card in cards)
        if not cards:
            skip = pytest.mark.skip(reason=f"{engine.package}: {reason} (see edgeeval doctor)")
            yield pytest.param(None, id=form, marks=skip)


@pytest.fixture(scope="module", params=list(places()))
def place(request):
    return request.param


@pytest.fixture(scope="module")
def whole(place, smol, build):
    return build(smol.folder, FULL_PRECISION[place[0]])


@pytest.fixture(scope="module")
def decode(whole, smol_chat):
    def decode(device, prompts=PROMPTS, tokens=32):
        requests = [smol_chat.request([("user", prompt)], tokens) for prompt in prompts]
        first = {}

        def watch(index, logits):
            first.setdefault(index, logits.copy())

        with closing(session_for(whole, device)) as session:
            return dict(session.generate(requests, smol_chat.stop_ids, watch)), first

    return decode


@pytest.fixture(scope="module")
def on_both(place, decode):
    return decode(ENGINES[place[0]].cpu()), decode(place[1])


def ggml_homes(work, _):
    """The devices that llama.cpp's own log gives for each layer and its cache."""
    lib, log = llama.library(), []
    callback = lib.llama_log_callback(lambda _, text, __: log.append(text.decode(errors="replace")))
    lib.llama_log_set(callback, None)
    try:
        work()
    finally:
        llama.library.cache_clear()
        llama.library()
    layers = re.findall(r"assigned to device (\w+)", "".join(log))
    caches = re.findall(r"llama_kv_cache: +(\w+)\S* KV buffer", "".join(log))
    assert layers and caches
    return {*layers, *caches}


def torch_homes(work, _):
    import torch

    homes = set()

    def note(module, inputs, output):
        if isinstance(module, torch.nn.Linear):
            homes.add(str(output.device).replace("mps:0", "mps"))

    with torch.nn.modules.module.register_module_forward_hook(note):
        work()
    return homes


def onnx_homes(work, monkeypatch):
    """onnxruntime's first provider. OnnxSession itself refuses one that takes too few nodes."""
    import onnxruntime

    homes, run = set(), onnxruntime.InferenceSession.run_with_iobinding

    def running(session, *arguments):
        homes.add(session.get_providers()[0])
        return run(session, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(onnxruntime.InferenceSession, "run_with_iobinding", running)
        work()
    return homes


def test_it_runs_where_it_was_told_to(place, decode, monkeypatch):
    form, card = place
    homes = {"gguf": ggml_homes, "onnx": onnx_homes, "torch": torch_homes}[form]
    for device in (card, ENGINES[form].cpu()):
        expected = provider(device)[0] if form == "onnx" else device.handle
        assert homes(lambda d=device: decode(d, PROMPTS[:1], 2), monkeypatch) == {expected}


def test_first_step_logits_are_close_to_the_cpus(on_both):
    (_, cpu), (_, card) = on_both
    assert cpu.keys() == card.keys() == set(range(len(PROMPTS)))
    # GPUs add up f16 products in f16. For scale, q4_k_m moves logits by 0.1 to 0.4.
    assert max(np.abs(cpu[i] - card[i]).mean() / cpu[i].std() for i in cpu) < 0.05


def test_most_full_precision_replies_equal_the_cpus(on_both):
    (cpu, _), (card, _) = on_both
    assert sum(cpu[index] == card[index] for index in cpu) > len(PROMPTS) / 2


def test_dependence_on_neighbours_is_measured(place, whole, smol, build, capsys):
    form, card = place
    narrow = build(smol.folder, NARROW[form])
    measured = {
        FULL_PRECISION[form]: compare_batches(whole, card, smol),
        NARROW[form]: compare_batches(narrow, card, smol),
    }
    with capsys.disabled():
        for level, trials in measured.items():
            print(f"\n{level} on {card.kind} ({card.name})", *trials, sep="\n  ")
    # Rounding may differ with the batch, so only a gross leak between rows fails.
    assert max(trial.largest_difference for trial in measured[FULL_PRECISION[form]]) < 2
    if (form, card.kind) == ("gguf", "cuda"):
        assert not any(trial.logits_changed for trials in measured.values() for trial in trials)


def test_onnx_keeps_its_cache_on_a_cuda_card(place, whole):
    form, card = place
    if (form, card.kind) != ("onnx", "cuda"):
        pytest.skip("only onnxruntime on CUDA is told where to keep it")
    ones = np.ones((1, 1), np.int64)
    with session_for(whole, card)._load() as network:
        _, cache = network.forward(ones, 0 * ones, ones, None)
        assert {part.device_name() for part in cache} == {"cuda"}


def spelling(form, card):
    for name in ("gpu", card.kind, *(f"{card.kind}:{number}" for number in range(16))):
        try:
            if devices.choose(form, name).handle == card.handle:
                return name
        except InputError:
            continue
    pytest.fail(f"No --device names {card}")


def test_a_run_holds_one_file_on_two_devices(place, smol, tmp_path):
    form, card = place
    suite = write_suite(tmp_path / "suite.jsonl", PROMPTS[:8])
    summary = cli_json(
        *("run", "--model", smol.folder, "--quant", NARROW[form], "--suite", suite),
        *("--device", "cpu", "--device", spelling(form, card)),
        *("--judge", "builtin", "--max-tokens", 8, "--out", "run"),
    )
    pairs = {(name, f"{name}@{card.kind}") for name in (FULL_PRECISION[form], NARROW[form])}
    arms = {arm["name"]: arm for arm in summary["arms"]}
    assert arms.keys() == {name for pair in pairs for name in pair}
    for here, there in pairs:
        assert (arms[here]["device"], arms[there]["device"]) == ("cpu", card.kind)
        assert arms[here]["sha256"] == arms[there]["sha256"]
    compared = [c for c in summary["comparisons"] if c["role"] == "device"]
    assert {(c["baseline"], c["candidate"]) for c in compared} == pairs
    assert sum(row["reply"] is not None for row in exported("run")) == 4 * 8
