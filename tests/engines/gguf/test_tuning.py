"""Tuned levels, on tiny models with real K-quants."""

import dataclasses
import json
import shutil
from contextlib import closing, nullcontext
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers

from edgeeval import host
from edgeeval.engines import ENGINES, cache, inspect
from edgeeval.engines.building import Builder
from edgeeval.engines.gguf import lessons, tuned, tuning, tuning_cost, weights
from edgeeval.engines.gguf.inspection import open_gguf
from edgeeval.engines.levels import level
from edgeeval.engines.torch import student, training
from edgeeval.engines.torch.session import read_model
from edgeeval.engines.torch.student import Lesson, Student
from edgeeval.errors import InputError, ResourceError
from edgeeval.files import cache_dir
from edgeeval.models import source
from edgeeval.protocols import Query, Silent
from edgeeval.records import Calibration, Device, Request, Turn
from edgeeval.runner.calibration import calibration_for
from edgeeval.runner.spec import RunSpec
from tests.support import models
from tests.support.commands import cli, cli_json, write_jsonl, write_suite
from tests.support.decoding import session_for, trace

CHATS = tuple((Turn("user", f"Name {n} things that are round."),) for n in range(20))
CALIBRATION = Calibration(CHATS[:4], CHATS[4:6], "Be brief.", tuning=CHATS[6:])
TUNED = level("q4_0-tuned")
FAMILIES = {
    "llama": ("LlamaConfig", {"attention_bias": True}),
    "qwen3": ("Qwen3Config", {"tie_word_embeddings": True}),
    "smollm3": ("SmolLM3Config", {"tie_word_embeddings": True}),
    "gemma3": ("Gemma3TextConfig", {"query_pre_attn_scalar": 64}),
}


@pytest.fixture(autouse=True)
def _short_lessons(monkeypatch):
    monkeypatch.setattr(lessons, "REPLY_TOKENS", (6,))
    monkeypatch.setattr(lessons, "_PART", 7)
    monkeypatch.setattr(student, "PACK_TOKENS", 60)


class Watching(Silent):
    """Counts each task's steps, and is interrupted at a task's `stop`th step."""

    def __init__(self, title=None, stop=None):
        self.steps, self.warnings, self._at = {}, [], (title, stop)

    def warn(self, message):
        self.warnings.append(message)

    def task(self, title, total=None, done=0):
        self.steps[title] = 0

        def advance():
            self.steps[title] += 1
            if (title, self.steps[title]) == self._at:
                raise KeyboardInterrupt

        return nullcontext(advance)


def builder_of(folder, calibration=CALIBRATION):
    return Builder(source.resolve(str(folder)), [TUNED], False, None, calibration)


def student_of(folder):
    return Student(read_model(folder, "auto", trusted=False), "cpu")


def tensors_of(artifact):
    found = open_gguf(Path(artifact.path)).tensors
    return {each.name: (each.tensor_type, each.data.tobytes()) for each in found}


def queries(count):
    rng = np.random.default_rng(0)
    drawn = (rng.integers(100, 400, 9 + n).tolist() for n in range(count))
    return [Query(Request((7, 8, 9, *ids[:-3]), 1, 3), tuple(ids[-3:])) for ids in drawn]


@pytest.mark.parametrize("family", FAMILIES)
def test_llama_cpp_computes_the_logits_that_were_trained(
    smol, build, tmp_path, monkeypatch, family
):
    monkeypatch.setattr(student, "product_type", lambda _: torch.float32)
    torch.manual_seed(0)
    kind, options = FAMILIES[family]
    sizes = {**models.TINY_SIZES, "initializer_range": 0.05}
    config = getattr(transformers, kind)(**sizes, **options, bos_token_id=1, eos_token_id=2)
    config.pad_token_id = None
    model = transformers.AutoModelForCausalLM.from_config(config)
    for vector in (each for each in model.parameters() if each.ndim == 1):
        vector.data += 0.2 * torch.randn_like(vector)
    folder = models.save(model, tmp_path / family, smol.folder)
    untuned, learner = build(folder, "q4_0"), student_of(folder)
    pairs = weights.pairs_of(learner, Path(build(folder, "f16").path))
    norms = {name for name in tensors_of(untuned) if name.endswith("norm.weight")}
    assert {pair.tensor for pair in pairs if pair.is_norm} == norms
    assert ("blk.0.attn_q_norm.weight" in norms) == (family in ("qwen3", "gemma3"))

    tuning.load(learner, pairs, Path(untuned.path))
    assert len(learner.gains) == len(norms)
    target = Path(shutil.copyfile(untuned.path, tmp_path / "tuned.gguf"))
    with closing(weights.Weights(target, "r+")) as file:
        for pair in (pair for pair in pairs if pair.modules[0] in learner.gains):
            gain = learner.gains[pair.modules[0]].data.normal_(0, 0.2)
            file.scale(pair, 1 + gain.numpy())
    request = Request(tuple(range(100, 120)), 1)
    trained = learner.logits([Query(request)]).detach().numpy()
    errors = [
        (trace(session_for(each), [request])[request][1] - trained).std() / trained.std()
        for each in (inspect(target), untuned)
    ]
    # llama.cpp rounds each product's input to 8 bits.
    assert errors[0] < 0.04 < 0.3 < errors[1]


@pytest.mark.parametrize("name", ["q4_0", "q4_k_m", "q2_k"])
def test_rounding_again_lowers_the_error_on_correlated_inputs(tiny, tiny_f16, build, name):
    rng, original = np.random.default_rng(0), weights.Weights(tiny_f16)
    mixing = rng.normal(size=(32, 768))
    seen, unseen = (
        rng.normal(size=(2000, 32)) @ mixing + rng.normal(size=(2000, 768)) for _ in "ab"
    )
    pair = weights.Pair("blk.0.ffn_down.weight", ["down"], np.arange(256), is_norm=False)
    [exact] = original.rows(pair)
    copy = Path(shutil.copyfile(build(tiny, name).path, "copy.gguf"))
    with closing(weights.Weights(copy, "r+")) as file:
        [before] = file.rows(pair)
        file.round_again([pair], original, torch.tensor(seen.T @ seen).float())
        [after] = file.rows(pair)
    old, new = (np.square(unseen @ (each - exact).T).mean() for each in (before, after))
    assert new < 0.6 * old


def short_window():
    windows = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 4}
    return models.tiny_qwen3(use_sliding_window=True, **windows)


@pytest.mark.parametrize(
    ("make", "passes"), [(models.tiny_qwen3, 1), (short_window, 3), (models.tiny_lfm2, 3)]
)
def test_chats_share_a_pass_only_where_that_changes_no_logit(monkeypatch, make, passes):
    monkeypatch.setattr(student, "product_type", lambda _: torch.float32)
    model, chats, calls = make(), queries(3), []
    with torch.no_grad():
        alone = [model(torch.tensor([c.request.ids + c.forced])).logits[0, -4:] for c in chats]
    learner = Student(model, "cpu")
    learner.try_packing([Lesson(chat, None) for chat in chats])
    model.register_forward_pre_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(learner.logits(chats), torch.cat(alone), atol=1e-3, rtol=0)
    assert len(calls) == passes


def test_the_moments_are_those_of_each_matrixs_input(monkeypatch):
    monkeypatch.setattr(student, "product_type", lambda _: torch.float32)
    model, chats, inputs = models.tiny_qwen3(), queries(2), []
    last = model.model.layers[1].mlp.down_proj
    with torch.no_grad(), last.register_forward_pre_hook(lambda _, x: inputs.append(x[0][0])):
        for chat in chats:
            model(torch.tensor([chat.request.ids + chat.forced]))
    found = Student(model, "cpu").input_moments([[Lesson(chat, None)] for chat in chats])
    moments = {tuple(name.removeprefix("model.layers.") for name in k): v for k, v in found}
    assert len(moments) == 8
    assert ("0.mlp.gate_proj", "0.mlp.up_proj") in moments
    rows = torch.cat(inputs)
    torch.testing.assert_close(moments["1.mlp.down_proj",], rows.T @ rows, atol=0.01, rtol=1e-3)


@pytest.mark.parametrize("products", [torch.float32, torch.bfloat16])
def test_training_undoes_a_wrong_norm_and_keeps_no_step_that_the_held_out_chats_dislike(
    tiny, monkeypatch, products
):
    monkeypatch.setattr(student, "product_type", lambda _: products)
    monkeypatch.setattr(training, "PEAK_RATE", 0.05)
    fitting = builder_of(tiny).fitting(Silent())
    found = lessons.lessons_for(fitting, lessons.requests_for(fitting))
    kept = {}
    for damage in (0.5, 1):
        learner = student_of(tiny)
        learner.model.model.norm.weight.data *= damage
        learner.add_gain("model.norm")
        run = training.Training(learner, found[:-2], found[-2:])
        while run.step < run.steps:
            run.advance()
        kept[damage] = run.best["model.norm"]
    assert kept[0.5].mean() > 0.05
    assert not kept[1].any()


def test_a_tuned_file_is_closer_at_the_same_size_and_interruptions_change_no_byte(
    tiny, monkeypatch
):
    monkeypatch.setattr(tuning, "_SAVE_EVERY_S", 0)
    builder, whole = builder_of(tiny), Watching()
    built = builder.build(TUNED, whole)
    untuned = Builder(builder.origin, [TUNED], False, "auto", CALIBRATION).build(
        TUNED.untuned, Silent()
    )
    outcome = tuned.outcome_of(Path(built.path))
    assert (outcome.chats, outcome.held_out) == (12, 2)
    assert outcome.after < 0.95 * outcome.before
    assert CALIBRATION.tuning_identity[:8] in built.recipe["tuned"]
    assert (built.tensor_types, built.imatrix) == (untuned.tensor_types, untuned.imatrix)
    assert 0 < built.bytes - untuned.bytes < 300

    artifacts = Path(built.path).parents[1]
    assert not [*artifacts.glob("*/rounded.gguf"), *artifacts.glob("*/training.pt")]
    for path in (Path(built.path), *artifacts.glob("*/lessons.npz")):
        cache.discard(path)
    answering, trains = "Answering the tuning prompts", "Training q4_0-tuned"
    first, second, third = Watching(answering, 9), Watching(trains, 2), Watching()
    for observer in (first, second):
        with pytest.raises(KeyboardInterrupt):
            builder.build(TUNED, observer)
    assert builder.build(TUNED, third).sha256 == built.sha256
    assert (second.steps[answering], third.steps[answering]) == (7, 0)
    assert third.steps[trains] == whole.steps[trains] - 2
    assert not any(title.startswith("Rounding") for title in third.steps)


def test_a_file_that_tuning_makes_worse_keeps_its_untuned_weights_and_says_so(tiny, monkeypatch):
    scale = weights.Weights.scale
    monkeypatch.setattr(weights.Weights, "scale", lambda *given: scale(*given[:2], 2 * given[2]))
    builder = builder_of(tiny, dataclasses.replace(CALIBRATION, tuning=CHATS[6:13]))
    built = builder.build(TUNED, observer := Watching())
    untuned = Builder(builder.origin, [TUNED], False, "auto", CALIBRATION).build(
        TUNED.untuned, Silent()
    )
    assert tensors_of(built) == tensors_of(untuned)
    assert "did not help" in built.recipe["tuned"]
    assert [each.code for each in observer.warnings] == ["tuning-did-not-help"]


def test_the_cache_key_covers_the_tuning_chats_and_no_other_levels_does(tiny):
    others = (dataclasses.replace(CALIBRATION, tuning=CHATS[7:]), CALIBRATION)
    builders = [Builder(builder_of(tiny).origin, [TUNED], False, "auto", each) for each in others]
    assert len({each.path(TUNED) for each in builders}) == 2
    for name in ("q4_0", "mix-4"):
        assert len({each.path(level(name)) for each in builders}) == 1
    assert builder_of(tiny).path(level("q4_0-tuned+kv8")) == builders[1].path(TUNED)
    assert builder_of(tiny).path(TUNED.untuned) != builders[1].path(TUNED.untuned)


def test_a_run_tests_a_tuned_mix_and_builds_it_again(tiny):
    rows = [{"prompt": f"Count to {n}."} for n in range(14)]
    suite = write_suite(Path("suite.jsonl"), ["Count to 3.", "Why is snow white?"])
    options = ["--calibration", write_jsonl(Path("own.jsonl"), rows), "--suite", suite]
    options += ["--model", tiny, "--judge", "builtin", "--max-tokens", 2, "--out", "run"]
    options += ["--quant", "mix-4-tuned+kv8"]
    assert "Tuning mix-4-tuned takes roughly" in cli("run", *options, "--dry-run").stderr
    summary = cli_json("run", *options)
    assert any("1 calibration prompt is in the suite" in each for each in summary["warnings"])
    arm = summary["arms"][1]
    assert (arm["name"], arm["recipe"]["tuned"][:10]) == ("mix-4-tuned+kv8", "on 7 chats")
    assert "blk.0.attn_q.weight" in arm["recipe"]
    Path("own.jsonl").unlink()
    [path] = cache_dir().glob("artifacts/*/mix-4-tuned.gguf")
    cache.discard(path)
    [again] = cli_json("quantize", "run", "--quant", "mix-4-tuned+kv8")["artifacts"]
    assert (again["sha256"], again["recipe"]) == (arm["sha256"], arm["recipe"])


def test_what_cannot_be_tuned_is_refused_with_its_cause(tiny, tiny_f16, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="q4_0-tuned is made from a model's folder"):
        Builder(inspect(tiny_f16), [TUNED], False, None, CALIBRATION)
    folder = models.linked_copy(tiny, tmp_path / "experts")
    models.edit_json(folder / "config.json", num_experts=4)
    with pytest.raises(InputError, match="Tuning does not work on a mixture of experts"):
        builder_of(folder).check(Silent())
    learner = student_of(tiny)
    learner.model.model.layers[1].mlp.up_proj.weight.data *= 2
    with pytest.raises(InputError, match=r"cannot be tuned: blk\.1\.ffn_up\.weight"):
        weights.pairs_of(learner, tiny_f16)
    long = tuple((Turn("user", f"{n} " + "and so on " * 400),) for n in range(3))
    builder = builder_of(tiny, dataclasses.replace(CALIBRATION, tuning=long))
    with pytest.raises(InputError, match="Only 0 tuning chats fit in 1024 tokens"):
        builder.build(TUNED, Silent())
    monkeypatch.setattr(host, "free_memory", lambda: 2**30)
    with pytest.raises(ResourceError, match=r"tuning needs about 1\.\d GiB, and 1\.0 GiB is free"):
        builder.check(Silent())


@pytest.mark.parametrize(("free", "chosen"), [(2**40, "cuda"), (2**20, "cpu")])
def test_a_card_is_chosen_where_it_has_room(tiny, monkeypatch, free, chosen):
    card = Device("cuda", "A card", "cpu", free)
    monkeypatch.setattr(ENGINES["torch"], "accelerators", lambda: [card])
    cost = builder_of(tiny).tuning_cost()
    assert cost.device.kind == chosen
    assert cost.level_seconds > 0


def test_a_model_of_8b_weights_fits_a_laptop_with_32_gb(tmp_path, monkeypatch):
    monkeypatch.undo()
    config = {"num_hidden_layers": 36, "hidden_size": 4096, "intermediate_size": 12288}
    (tmp_path / "config.json").write_text(json.dumps({**config, "vocab_size": 151936}))
    files = {"model.safetensors": 16_400_000_000}, {"config.json": 0}
    model = source.Source("8b", tmp_path, *files, trusted=False)
    calibration, _ = calibration_for(RunSpec(), [TUNED])
    assert 16 * 2**30 < tuning_cost.memory_needed(model, calibration) < 26 * 2**30


@pytest.mark.parametrize("entry", ["", "[]", '{"chats": "many"}', 7])
def test_another_programs_entry_of_the_same_name_is_no_recipe(tmp_path, entry):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_key_value(tuned.KEY, entry, gguf.GGUFValueType.get_type(entry))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert tuned.outcome_of(tmp_path / "m.gguf") is None
