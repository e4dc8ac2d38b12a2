import pytest

from edgeeval.engines.levels import check_imatrix, misleading_name, parse_levels
from edgeeval.errors import InputError

LADDER = ["q8_0", "q6_k", "q5_k_m", "q4_k_m", "q4_0", "iq4_xs", "q3_k_m", "q2_k"]


def names(*specs):
    return [level.name for level in parse_levels(specs)]


def test_aliases_cases_and_the_ladder():
    assert names("FP16, Int8", "INT4,Q4_K_M,") == ["f16", "q8_0", "q4_k_m"]
    assert names("ALL") == LADDER


@pytest.mark.parametrize(("spec", "message"), [("q4_km", "Did you mean q4_k_m"), ("", "Unknown")])
def test_an_unknown_level_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        names(spec)


@pytest.mark.parametrize("name", ["q2_k_s", "iq2_xxs", "iq3_xxs"])
def test_a_level_that_needs_a_matrix_is_refused_without_one(name):
    check_imatrix(parse_levels(["all"]), given=False)
    check_imatrix(parse_levels([name, "q8_0"]), given=True)
    with pytest.raises(InputError, match=f"{name} needs an importance matrix"):
        check_imatrix(parse_levels(["q4_0", name]), given=False)


def test_a_matrix_that_no_level_uses_is_refused():
    with pytest.raises(InputError, match="would change nothing"):
        check_imatrix(parse_levels(["f16,q8_0,onnx-int4"]), given=True)


def test_every_level_builds_at_about_its_size(tiny, build):
    for level in parse_levels(["bf16,all"]):
        artifact = build(tiny, level.name)
        assert level.name.upper().removesuffix("_M") in artifact.tensor_types
        # Nine tenths of this model is its embedding, which llama.cpp keeps at 6.6 bits or more.
        assert level.bits[0] <= artifact.bits_per_weight <= max(level.most_bits, 6.6)


def test_a_width_that_is_no_multiple_of_256_is_measured_and_warned_of(smol, build):
    artifact = build(smol.folder, "q2_k")
    assert 5 < artifact.bits_per_weight < 5.6
    assert "Q2_K" not in artifact.tensor_types
    assert "5.1 bits per weight" in misleading_name("q2_k", artifact)
    assert misleading_name("My-Model.Q2_K", artifact)
    assert "where q2_k is" in misleading_name("model-f16-q2_k", artifact)
    assert "where q2_k_s is" in misleading_name("my-model-q2_k_s", artifact)
    assert misleading_name("my-model-q2_k_l", artifact) is None
    assert misleading_name("f16", build(smol.folder, "f16")) is None


def test_any_quantized_gguf_level_can_be_tuned_and_makes_its_own_matrix():
    wanted = parse_levels(["INT4-Tuned,mix-4.50-tuned,iq2_xxs-tuned,q8_0-tuned+kv8"])
    assert [(each.name, each.untuned.name) for each in wanted] == [
        ("q4_k_m-tuned", "q4_k_m"),
        ("mix-4.5-tuned", "mix-4.5"),
        ("iq2_xxs-tuned", "iq2_xxs"),
        ("q8_0-tuned+kv8", "q8_0"),
    ]
    check_imatrix(wanted, given=False)


@pytest.mark.parametrize("name", ["f16", "onnx-int4", "q4_0-tuned", "q4_0+kv8"])
def test_no_other_level_can_be_tuned(name):
    with pytest.raises(InputError, match="-tuned goes once after a quantized GGUF level"):
        names(f"{name}-tuned")
