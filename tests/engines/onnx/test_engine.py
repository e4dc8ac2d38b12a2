"""Real exports of a small Qwen3. Most run in this process, which saves importing torch anew."""

import json
import shutil
import subprocess
import sys
from contextlib import nullcontext
from importlib import metadata
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from edgeeval.engines import ENGINES
from edgeeval.engines.levels import level, misleading_name
from edgeeval.engines.onnx import exporter, quantizer
from edgeeval.errors import InputError
from edgeeval.protocols import Silent
from tests.support import models

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning", "ignore:Exporting aten"
)
ENGINE = ENGINES["onnx"]
VOCABULARY = 1000
PROMPTS = exporter.random_prompts(VOCABULARY)
OWN_CODE = "import pathlib\npathlib.Path({!r}).touch()\n"


def loaded(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)


def session(folder):
    return onnxruntime.InferenceSession(folder / "model.onnx")


def graph_of(folder):
    return onnx.load(folder / "model.onnx", load_external_data=False)


def error(model, folder):
    found = np.concatenate(exporter.batch_logits(session(folder), PROMPTS))
    wanted = np.concatenate([model(torch.tensor([ids])).logits[0] for ids in PROMPTS])
    return (found - wanted).std() / wanted.std()


def check(config):
    return ENGINE.check(SimpleNamespace(name="Name", config=lambda: config), True, Silent())


def exported(source, target, dtype="float32"):
    exporter.export(source, target, dtype, False)
    shutil.copy(source / "config.json", target)
    return target


def quantized(source, target, bits):
    quantizer.quantize(source / "model.onnx", target, bits)
    shutil.copy(source / "config.json", target)
    return target


@pytest.fixture(scope="module")
def tied(smol, tmp_path_factory):
    """Saved in bf16, with code of its own that leaves a mark if it runs."""
    folder = tmp_path_factory.mktemp("tied") / "model"
    models.save(models.tiny_qwen3(vocab_size=VOCABULARY).bfloat16(), folder, smol.folder)
    (folder / "own.py").write_text(OWN_CODE.format(str(folder.parent / "ran")))
    own = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    models.edit_json(folder / "config.json", auto_map=own, _name_or_path=str(folder))
    return folder


@pytest.fixture(scope="module")
def fp32(tied):
    """Exported with its own code in reach, which a Source's staging would have left out."""
    unchecked = SimpleNamespace(trusted=False, staged=lambda: nullcontext(tied))
    ENGINE.convert(unchecked, level("onnx-fp32"), tied.parent / "fp32")
    return tied.parent / "fp32"


@pytest.fixture(scope="module")
def int4(fp32):
    ENGINE.quantize(fp32, level("onnx-int4"), fp32.parent / "int4")
    return fp32.parent / "int4"


@pytest.fixture(scope="module")
def int8(fp32):
    return quantized(fp32, fp32.parent / "int8", 8)


@pytest.fixture(scope="module")
def untied(tmp_path_factory):
    """Its head is a copy of its embedding, and its rows are two and a half blocks long."""
    folder = tmp_path_factory.mktemp("untied") / "model"
    model = models.tiny_qwen3(vocab_size=VOCABULARY, hidden_size=80)
    model.config.tie_word_embeddings = False
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().clone())
    model.save_pretrained(folder)
    return folder, exported(folder, folder.parent / "fp32")


@pytest.fixture
def copy(int4, tmp_path):
    return shutil.copytree(int4, tmp_path / "copy")


def test_a_bf16_checkpoint_exports_as_true_fp32_with_its_tied_weights_once(tied, fp32):
    model, artifact = loaded(tied), ENGINE.inspect(fp32)
    assert error(model, fp32) < 1e-5
    assert artifact.tensor_types == {"F32": model.num_parameters()}
    assert (fp32 / "model.onnx_data").stat().st_size == 4 * model.num_parameters()
    assert artifact.bytes == sum(path.stat().st_size for path in fp32.glob("model.*"))
    assert (artifact.format, artifact.path, artifact.bits_per_weight) == ("onnx", str(fp32), 32)
    assert (artifact.layers, artifact.width, artifact.context_length) == (2, 256, 2048)
    assert artifact.kv_bytes_per_token == 2 * 2 * 128 * 4


def test_fp16_halves_the_weights_and_the_cache(tied, tmp_path):
    artifact = ENGINE.inspect(exported(tied, tmp_path / "half", "float16"))
    assert error(loaded(tied), tmp_path / "half") < 0.01
    assert (list(artifact.tensor_types), artifact.bits_per_weight) == (["F16"], 16)
    assert artifact.kv_bytes_per_token == 2 * 2 * 128 * 2


def test_an_untrusted_models_code_neither_runs_nor_is_copied(tied, fp32):
    assert not (tied.parent / "ran").exists()
    assert not list(fp32.glob("*.py"))


def test_the_output_is_the_same_wherever_it_is_made(tied, fp32, int4, tmp_path):
    again = exported(shutil.copytree(tied, tmp_path / "moved"), tmp_path / "again")
    assert ENGINE.inspect(again).sha256 == ENGINE.inspect(fp32).sha256
    smaller = quantized(again, tmp_path / "smaller", 4)
    assert ENGINE.inspect(smaller).sha256 == ENGINE.inspect(int4).sha256
    for path in (*fp32.iterdir(), *int4.iterdir()):
        assert tied.parent.name.encode() + b"/" not in path.read_bytes()
        assert b"site-packages" not in path.read_bytes()


def test_optimum_generates_from_the_folders(tied, fp32, int4):
    from optimum.onnxruntime import ORTModelForCausalLM

    settings = {"input_ids": torch.tensor(PROMPTS[:1]), "max_new_tokens": 4, "do_sample": False}
    wanted = loaded(tied).generate(**settings)
    assert ORTModelForCausalLM.from_pretrained(fp32).generate(**settings).equal(wanted)
    assert ORTModelForCausalLM.from_pretrained(int4).generate(**settings).shape == wanted.shape
    assert AutoTokenizer.from_pretrained(int4, trust_remote_code=False).chat_template


def test_a_graph_that_ignores_its_mask_fails_the_check(tied, fp32, tmp_path):
    model, folder = graph_of(fp32), shutil.copytree(fp32, tmp_path / "wrong")
    for node in model.graph.node:
        node.input[:] = ["ones" if name == "attention_mask" else name for name in node.input]
    mask = ["attention_mask", "attention_mask"]
    model.graph.node.insert(0, onnx.helper.make_node("Equal", mask, ["ones"]))
    onnx.save(model, folder / "model.onnx")
    expected = [loaded(tied)(torch.tensor([ids])).logits[0].numpy() for ids in PROMPTS]
    with pytest.raises(ValueError, match="logits differ from the model's"):
        exporter.require_parity(folder / "model.onnx", PROMPTS, expected, "float32")


def test_missing_weights_are_not_made_up(untied, tmp_path):
    folder = models.linked_copy(untied[0], tmp_path / "deeper")
    models.edit_json(folder / "config.json", num_hidden_layers=3, layer_types=None)
    with pytest.raises(ValueError, match=r"lacks 11 weights, such as model\.layers\.2"):
        exported(folder, tmp_path / "out")


@pytest.mark.parametrize("kind", ["gemma3_text", "gpt2"])
def test_sliding_windows_and_biased_products_survive(kind, tmp_path):
    sizes = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}
    extra = {"head_dim": 16, "intermediate_size": 64, "sliding_window": 6}
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, vocab_size=VOCABULARY, **sizes, **extra)
    model = AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for weight in model.parameters():
        weight.normal_(std=0.1)
    model.save_pretrained(tmp_path / "model")
    folder = quantized(exported(tmp_path / "model", tmp_path / "fp32"), tmp_path / "int8", 8)
    assert error(model, folder) < 0.03
    matrices = sum(weight.numel() for weight in model.parameters() if weight.ndim == 2)
    assert ENGINE.inspect(folder).tensor_types["INT8"] == matrices


@pytest.mark.parametrize(("bits", "per_weight", "limit"), [(8, 9.25, 0.06), (4, 5.125, 0.6)])
def test_every_matrix_is_quantized_and_a_tied_one_is_stored_once(
    tied, request, bits, per_weight, limit
):
    model, folder = loaded(tied), request.getfixturevalue(f"int{bits}")
    matrices = sum(weight.numel() for weight in model.parameters() if weight.ndim == 2)
    rest, artifact = model.num_parameters() - matrices, ENGINE.inspect(folder)
    assert artifact.tensor_types == {f"INT{bits}": matrices, "F32": rest}
    stored = per_weight * matrices + 32 * rest
    assert artifact.bits_per_weight == stored / model.num_parameters()
    assert 8 * (folder / "model.onnx_data").stat().st_size == pytest.approx(stored, rel=1e-3)
    assert misleading_name(f"onnx-int{bits}", artifact) is None
    assert 0.001 < error(model, folder) < limit


@pytest.mark.parametrize("bits", [4, 8])
def test_products_equal_those_of_onnxruntimes_own_quantizer(untied, tmp_path, bits):
    from onnxruntime.quantization import matmul_nbits_quantizer as nbits

    if bits == 4 and not quantizer.READS_ODD_BLOCKS:
        pytest.skip("This width needs onnxruntime 1.27.")

    def products(model):
        tensors = {tensor.name: tensor.raw_data for tensor in model.graph.initializer}
        nodes = [node for node in model.graph.node if node.op_type == "MatMulNBits"]
        return [([*node.attribute], [tensors[name] for name in node.input[1:]]) for node in nodes]

    config = nbits.DefaultWeightOnlyQuantConfig(block_size=32, accuracy_level=4, bits=bits)
    stock = nbits.MatMulNBitsQuantizer(str(untied[1] / "model.onnx"), algo_config=config)
    stock.process()
    folder = quantized(untied[1], tmp_path / "ours", bits)
    ours = products(onnx.load(folder / "model.onnx"))
    assert len(ours) == 2 * 7 + 1
    assert ours == products(stock.model.model)
    assert sum(ENGINE.inspect(folder).tensor_types.values()) == loaded(untied[0]).num_parameters()


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("shared", [True, False])
def test_embeddings_are_looked_up_within_half_a_step(tied, fp32, untied, tmp_path, shared, bits):
    source, full = (tied, fp32) if shared else untied
    if bits == 4 and not shared and not quantizer.READS_ODD_BLOCKS:
        with pytest.raises(ValueError, match="width 80 needs onnxruntime"):
            quantized(full, tmp_path / "small", bits)
        return
    folder = quantized(full, tmp_path / "small", bits)
    model = graph_of(folder)
    name = "/model/embed_tokens/Gather_output_0"
    needed = [node for node in model.graph.node if node.output[0].startswith(name)]
    assert "GatherBlockQuantized" in [node.op_type for node in needed]
    for field, items in (("node", needed), ("output", [onnx.ValueInfoProto(name=name)])):
        model.graph.ClearField(field)
        getattr(model.graph, field).extend(items)
    del model.graph.input[1:]
    onnx.save(model, folder / "model.onnx")
    (found,) = session(folder).run(None, {"input_ids": np.arange(VOCABULARY)[None]})
    table = loaded(source).get_input_embeddings().weight.numpy()
    for start in range(0, table.shape[1], 32):
        block = table[:, start : start + 32]
        step = (block.max(1).clip(min=0) - block.min(1).clip(max=0)) / (2**bits - 1)
        assert (abs(found[0, :, start : start + 32] - block).max(1) <= 0.501 * step).all()


def test_a_quantized_row_does_not_depend_on_its_neighbours(int8):
    running = session(int8)
    first, second = (
        exporter.batch_logits(running, [PROMPTS[2], other])[0] for other in PROMPTS[:2]
    )
    assert np.array_equal(first, second)


def test_a_quantized_model_is_not_quantized_again(int4, tmp_path):
    with pytest.raises(ValueError, match="already quantized"):
        quantized(int4, tmp_path / "twice", 8)


def test_optimums_own_export_is_measured_with_its_second_copy_of_the_head(tied, tmp_path):
    from onnxruntime.quantization import quantize_dynamic
    from optimum.exporters.onnx.convert import export_pytorch

    from edgeeval.engines.onnx.engine import recipe_for

    model = loaded(tied)
    for weight in model.parameters():
        weight.normal_()
    recipe = recipe_for("qwen3")(model.config, use_past_in_inputs=True)
    export_pytorch(model, recipe, 18, tmp_path / "own.onnx")
    model.config.save_pretrained(tmp_path)
    artifact, weights = ENGINE.inspect(tmp_path), model.num_parameters()
    assert (artifact.path, artifact.tensor_types) == (str(tmp_path / "own.onnx"), {"F32": weights})
    assert artifact.bits_per_weight == 32 * (weights + VOCABULARY * 256) / weights
    assert artifact.bytes == (tmp_path / "own.onnx").stat().st_size

    quantize_dynamic(tmp_path / "own.onnx", tmp_path / "dynamic.onnx", per_channel=True)
    types = ENGINE.inspect(tmp_path / "dynamic.onnx").tensor_types
    assert (next(iter(types)), sum(types.values())) == ("INT8", weights)
    with pytest.raises(InputError, match=r"several ONNX models \(dynamic.onnx, own.onnx\)"):
        ENGINE.inspect(tmp_path)
    whole = (tmp_path / "own.onnx").read_bytes()
    (tmp_path / "own.onnx").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match=r"own\.onnx: truncated"):
        ENGINE.inspect(tmp_path / "own.onnx")


def test_the_hash_follows_the_weights_and_not_the_place(int4, copy):
    assert ENGINE.inspect(copy / "model.onnx").path == str(copy)
    assert ENGINE.inspect(copy).sha256 == ENGINE.inspect(int4).sha256
    with (copy / "model.onnx_data").open("r+b") as file:
        file.write(b"other")
    assert ENGINE.inspect(copy).sha256 != ENGINE.inspect(int4).sha256


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.onnx", None, "holds no ONNX model"),
        ("model.onnx", 0, "truncated, or not an ONNX file"),
        ("model.onnx", 5000, "truncated, or not an ONNX file"),
        ("model.onnx", -1, "truncated, or not an ONNX file"),
        ("model.onnx", b"<html>Sign in</html>", "truncated, or not an ONNX file"),
        ("model.onnx", b"version https://git-lfs", "git lfs pull"),
        ("model.onnx_data", None, "model.onnx_data: missing"),
        ("model.onnx_data", -1, "model.onnx_data: truncated"),
        ("config.json", None, "no config.json beside model.onnx"),
        ("config.json", 20, "not valid JSON"),
        ("config.json", b"[]", "not a JSON object"),
    ],
)
def test_a_damaged_folder_is_refused(copy, name, content, message):
    path = copy / name
    if content is None:
        path.unlink()
    else:
        path.write_bytes(content if isinstance(content, bytes) else path.read_bytes()[:content])
    with pytest.raises(InputError, match=message):
        ENGINE.inspect(copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda graph: graph.input.add(name="pixel_values"), "unknown here, such as pixel_values"),
        (lambda graph: [graph.input.pop() for _ in range(4)], "no key/value cache"),
        (lambda graph: graph.output.pop(), r"has no present\.1\.value"),
        (lambda graph: graph.input[-1].type.tensor_type.shape.dim.pop(), "by batch, head and"),
    ],
)
def test_another_kind_of_graph_is_refused(copy, change, message):
    model = graph_of(copy)
    change(model.graph)
    onnx.save(model, copy / "model.onnx")
    with pytest.raises(InputError, match=message):
        ENGINE.inspect(copy)


def test_a_hub_caches_links_are_followed(int4, tmp_path):
    folder = models.linked_copy(int4, tmp_path / "snapshot")
    assert session(folder).get_outputs()[0].name == "logits"
    artifact = ENGINE.inspect(folder)
    assert (artifact.path, artifact.sha256) == (str(folder), ENGINE.inspect(int4).sha256)


@pytest.mark.parametrize("way", ["link", "relative", "absolute"])
def test_weights_outside_the_folder_are_refused_as_onnxruntime_does(copy, tmp_path, way):
    outside = (copy / "model.onnx_data").rename(tmp_path / "data")
    if way == "link":
        (copy / "model.onnx_data").symlink_to(outside)
    else:
        model = graph_of(copy)
        for entry in (e for tensor in model.graph.initializer for e in tensor.external_data[:1]):
            entry.value = "../data" if way == "relative" else str(outside)
        (copy / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="outside its folder"):
        ENGINE.inspect(copy)
    with pytest.raises(Exception, match=r"(?i)external data path"):
        session(copy)


def test_the_context_ends_where_longrope_would_leave_the_trace(copy):
    scaling = {"type": "longrope", "short_factor": [1], "long_factor": [4]}
    models.edit_json(
        copy / "config.json", rope_scaling=scaling, original_max_position_embeddings=512
    )
    assert ENGINE.inspect(copy).context_length == 512


def test_onnx_models_are_told_from_other_paths(tied, int4):
    assert ENGINE.recognizes(int4)
    assert ENGINE.recognizes(int4 / "model.onnx")
    assert not any(map(ENGINE.recognizes, (tied, tied / "config.json", tied / "absent")))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, "names no model_type"),
        ({"model_type": "hunyuan_v1_dense"}, "no export .* hunyuan_v1_dense"),
        ({"model_type": "minicpm"}, "no export"),
        ({"model_type": "PanguEmbedded"}, "no export"),
        ({"model_type": "lfm2"}, "no export"),
        ({"model_type": "bert"}, "no export"),
        ({"model_type": "bart"}, "no plain decoder"),
        ({"model_type": "gemma3", "vision_config": {}}, "reads images"),
    ],
)
def test_what_optimum_cannot_export_is_refused_by_its_config(config, message):
    with pytest.raises(InputError, match=f"^Name cannot be exported.*{message}.*--quant q4_k_m"):
        check(config)


def test_qwen3_and_llama_are_supported(tied, smol):
    assert check(json.loads((tied / "config.json").read_text())) is None
    assert check(smol.config()) is None


@pytest.mark.parametrize(
    ("package", "found", "message"),
    [("optimum-onnx", None, "need optimum-onnx"), ("transformers", "5.1.0", "transformers 5.1.0")],
)
def test_building_needs_more_than_running(int4, monkeypatch, package, found, message):
    def key():
        return ENGINE.cache_key("content", None, level("onnx-int4"))

    real, before = metadata.version, key()

    def version(name):
        if name == package and not found:
            raise metadata.PackageNotFoundError(name)
        return found if name == package else real(name)

    ENGINE.require_installed()
    monkeypatch.setattr(metadata, "version", version)
    assert ENGINE.inspect(int4).format == "onnx"
    with pytest.raises(InputError, match=rf'{message}.*pip install "\.\[onnx\]"'):
        ENGINE.require_installed()
    assert key() != before


def test_importing_loads_no_heavy_library():
    code = "import sys, edgeeval.engines.building; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"llama_cpp", "onnx", "onnxruntime", "optimum", "torch", "transformers"} & set(
        modules
    )
