"""Importance matrices and mixes that are made here, on a tiny Qwen3 with real K-quants."""

import dataclasses
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, Qwen3MoeConfig, Qwen3MoeForCausalLM

from edgeeval.engines import ENGINES, inspect
from edgeeval.engines.building import Builder
from edgeeval.engines.gguf import activations, mix
from edgeeval.engines.gguf.imatrix import read_imatrix
from edgeeval.engines.gguf.inspection import open_gguf
from edgeeval.engines.levels import level
from edgeeval.engines.torch import fisher
from edgeeval.errors import InputError
from edgeeval.models import source
from edgeeval.protocols import Query, Silent
from edgeeval.records import Calibration, Request, Turn
from tests.support import models

CHATS = tuple((Turn("user", f"Name {n} things that are round."),) for n in range(12))
CALIBRATION = Calibration(CHATS[:8], CHATS[8:], "Be brief.")


@pytest.fixture(scope="module")
def chats():
    rng = np.random.default_rng(0)
    drawn = (rng.integers(100, 400, 12 + n % 5).tolist() for n in range(24))
    return [Query(Request(tuple(ids[:-5]), 1), tuple(ids[-5:])) for ids in drawn]


@pytest.fixture(scope="module")
def builder(tiny):
    return Builder(source.resolve(str(tiny)), [level("q4_k_m")], False, "auto", CALIBRATION)


def log_probs(model, chats):
    with torch.no_grad():
        rows = (model(torch.tensor([[*c.request.ids, *c.forced]])).logits[0] for c in chats)
        return torch.cat([own[-6:] for own in rows]).log_softmax(-1)


def test_the_matrix_is_the_mean_square_of_each_input_as_torch_sees_it(
    tiny, tiny_f16, chats, tmp_path
):
    assert len(list(activations.write_imatrix(tiny_f16, chats, tmp_path / "m.gguf"))) == len(chats)
    matrix = read_imatrix(tmp_path / "m.gguf")
    matrix.require_fit(tiny_f16)
    model, seen = AutoModelForCausalLM.from_pretrained(tiny, dtype=torch.float32), {}
    first = model.model.layers[0]
    for name, module in (("attn_q", first.self_attn.q_proj), ("ffn_down", first.mlp.down_proj)):
        module.register_forward_pre_hook(
            lambda _, x, n=name: seen.setdefault(n, []).append(x[0][0])
        )
    log_probs(model, chats)
    for name, inputs in seen.items():
        expected = torch.cat(inputs).square().mean(0).numpy()
        np.testing.assert_allclose(matrix.values[f"blk.0.{name}.weight"], expected, rtol=0.01)


def test_each_expert_is_counted_for_the_tokens_that_it_gets(smol, build, chats, tmp_path):
    torch.manual_seed(0)
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
    model = Qwen3MoeForCausalLM(
        Qwen3MoeConfig(**models.TINY_SIZES, **experts, tie_word_embeddings=True)
    )
    original = Path(build(models.save(model, tmp_path / "experts", smol.folder), "f16").path)
    list(activations.write_imatrix(original, chats, tmp_path / "m.gguf"))
    read_imatrix(tmp_path / "m.gguf").require_fit(original)
    found = {each.name: each.data for each in open_gguf(tmp_path / "m.gguf").tensors}
    assert found["blk.0.ffn_down_exps.weight.counts"].sum() == 2 * sum(c.length for c in chats)
    # The router sees every token once, and each token goes to two experts.
    routed, seen = (found[f"blk.0.ffn_{n}.weight.in_sum2"].sum(0) for n in ("up_exps", "gate_inp"))
    np.testing.assert_allclose(routed, 2 * seen, rtol=1e-4)


def test_each_tensors_cost_predicts_the_drift_of_quantizing_it_alone(tiny, tiny_f16, chats):
    costs = mix.Shapes(tiny_f16).costs(fisher.samples(tiny, chats, lambda: None), {})
    model = AutoModelForCausalLM.from_pretrained(tiny, dtype=torch.float32)
    exact, layers = log_probs(model, chats), model.model.layers
    modules = {
        "blk.0.attn_q.weight": layers[0].self_attn.q_proj,
        "blk.0.attn_v.weight": layers[0].self_attn.v_proj,
        "blk.1.ffn_down.weight": layers[1].mlp.down_proj,
        "token_embd.weight": model.model.embed_tokens,
    }
    for name, module in modules.items():
        weights = module.weight.data
        module.weight.data = torch.tensor(mix.rounded(weights.numpy(), "Q5_0", None))
        drift = (exact.exp() * (exact - log_probs(model, chats))).sum(-1).mean()
        module.weight.data = weights
        assert costs[name]["Q5_0"] == pytest.approx(float(drift), rel=0.3), name


def test_the_budget_goes_where_it_buys_most_and_is_never_exceeded(tiny_f16):
    shapes, rng = mix.Shapes(tiny_f16), np.random.default_rng(0)
    free = {name: each for name, each in shapes.tensors.items() if each.sizes}
    costs = {
        name: {k: scale * 4 ** (-8 * size / each.weights) for k, size in each.sizes.items()}
        for name, each in free.items()
        for scale in [each.weights * (1e4 if name == "blk.1.attn_v.weight" else rng.uniform(1, 2))]
    }
    totals = []
    for bits in (shapes.least_bits(), 3, 4.5, 6.01, 20):
        recipe = shapes.recipe(level(f"mix-{bits}"), costs)
        saved = sum(free[name].stored - free[name].sizes[kind] for name, kind in recipe.items())
        assert 8 * (shapes.bytes - saved) / shapes.weights <= bits
        assert bits < 3 or recipe["blk.1.attn_v.weight"] == "Q8_0"
        totals.append(sum(costs[name][kind] for name, kind in recipe.items()))
    assert totals == sorted(totals, reverse=True)
    assert set(recipe.values()) == {"Q8_0"}


def test_a_mix_holds_its_recipe_and_comes_out_the_same_from_an_empty_cache(
    builder, tiny_f16, tmp_path, monkeypatch
):
    wanted, fitting = level("MIX-3.50"), builder.fitting(Silent())
    built = builder.build(wanted, Silent())
    assert 3 < built.bits_per_weight <= 3.5
    assert built.recipe == dict(fitting.with_recipe(wanted, fitting.imatrix()).recipe)
    assert len({*built.recipe.values()}) > 1
    assert built.imatrix == fitting.imatrix().sha256
    monkeypatch.setenv("EDGEEVAL_CACHE", str(tmp_path / "cache"))
    again = dataclasses.replace(fitting)
    imatrix, target = again.imatrix(), tmp_path / "again.gguf"
    ENGINES["gguf"].quantize(tiny_f16, again.with_recipe(wanted, imatrix), target, imatrix)
    assert inspect(target).sha256 == built.sha256


def test_the_measured_rounding_is_that_of_the_built_file(builder, tiny_f16):
    name, built = "blk.0.ffn_up.weight", builder.build(level("mix-3.5"), Silent())
    [old], [new] = (
        [t for t in open_gguf(p).tensors if t.name == name] for p in (tiny_f16, Path(built.path))
    )
    importance = builder.fitting(Silent()).imatrix().values[name]
    expected = mix.rounded(old.data, built.recipe[name], importance)
    np.testing.assert_array_equal(gguf.dequantize(new.data, new.tensor_type), expected)


def test_part_of_the_chats_have_other_system_prompts_and_none_of_those_that_rank(
    builder, smol_chat
):
    fitting = builder.fitting(Silent())
    own = ["Be brief." in smol_chat.decode(chat.request.ids) for chat in fitting.fitting_chats()]
    assert own == [True, False] * 4
    assert all("Be brief." in smol_chat.decode(c.request.ids) for c in fitting.ranking_chats())


def test_another_calibration_is_another_file_but_q8_0_is_not_fitted(builder):
    other = dataclasses.replace(CALIBRATION, system_prompt=None)
    builders = [builder, Builder(builder.origin, builder.wanted, False, "auto", other)]
    builders.append(Builder(builder.origin, builder.wanted))
    assert len({each.path(level("q4_k_m")) for each in builders}) == 3
    assert len({each.path(level("q8_0")) for each in builders}) == 1


def test_a_gguf_gets_a_matrix_but_no_mix(tiny_f16):
    origin, wanted = inspect(tiny_f16), level("q4_0")
    assert Builder(origin, [wanted], True, "auto", CALIBRATION).build(wanted, Silent()).imatrix
    with pytest.raises(InputError, match=r"mix-4 is made from a model's folder"):
        Builder(origin, [level("mix-4")], True, None, CALIBRATION)


def test_a_budget_that_cannot_be_met_says_the_least_that_can(builder):
    with pytest.raises(InputError, match=r"mix-2 cannot be met.* 2\.6\d bits per weight"):
        builder.build(level("mix-2"), Silent())
