"""Accelerators are stand-ins here. tests/gpu runs on real ones."""

import ctypes
import subprocess
import sys
from types import SimpleNamespace

import pytest

from edgeeval import host, platforms
from edgeeval.engines import ENGINES, devices
from edgeeval.engines.gguf import llama
from edgeeval.engines.onnx import devices as providers
from edgeeval.engines.torch import engine as torch_engine
from edgeeval.errors import InputError
from edgeeval.records import Device


def refusal(form, wanted):
    with pytest.raises(InputError) as caught:
        devices.choose(form, wanted)
    return str(caught.value)


@pytest.fixture(autouse=True)
def _linux(monkeypatch):
    # The engines look at the platform as they load.
    import onnxruntime  # noqa: F401
    import torch  # noqa: F401

    llama.library()
    monkeypatch.setattr(devices, "sys", SimpleNamespace(platform="linux"))


def on_platform(monkeypatch, name):
    for module in (devices, platforms, torch_engine):
        monkeypatch.setattr(module, "sys", SimpleNamespace(platform=name))


def ggml_with(monkeypatch, *cards, backends=("cpu",)):
    """Stands in for ggml's registry. A card is (handle, name, backend, integrated, free bytes)."""

    def ggml(function, result, *arguments):
        if function == "dev_count":
            return len(cards)
        if function == "dev_get":
            return arguments[0].value + 1
        handle, name, backend, integrated, free = cards[arguments[0].value - 1]
        if function == "dev_memory":
            arguments[1]._obj.value = free
        texts = {"dev_name": handle, "dev_description": name, "reg_name": backend}
        numbers = {"dev_type": 1 + integrated, "dev_backend_reg": arguments[0].value}
        return texts[function].encode() if function in texts else numbers.get(function)

    monkeypatch.setattr(llama, "_ggml", ggml)
    monkeypatch.setattr(llama, "backends", lambda: set(backends))


def family(*names):
    return SimpleNamespace(
        is_available=lambda: bool(names),
        device_count=lambda: len(names),
        get_device_name=names.__getitem__,
        mem_get_info=lambda number: (1000 + number, 2000),
    )


def torch_with(monkeypatch, *cards, cuda=None, hip=None, mps=False, faulty=()):
    def ones(size, device):
        if device in faulty:
            raise RuntimeError("no kernel image is available for execution on the device")
        return SimpleNamespace(sum=lambda: SimpleNamespace(item=lambda: size))

    torch = SimpleNamespace(
        version=SimpleNamespace(cuda=cuda, hip=hip),
        backends=SimpleNamespace(
            mps=SimpleNamespace(is_built=lambda: mps, is_available=lambda: mps)
        ),
        cuda=family(*cards),
        ones=ones,
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    return torch


def runtime_with(monkeypatch, *listed, working=None):
    import onnxruntime

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: list(listed))
    if working is not None:
        monkeypatch.setattr(providers, "_computes", lambda _, device: device.handle in working)


def test_names_take_any_case_an_alias_and_a_number():
    spellings = ["MPS", " ascend:01", "cuda:0", "gpu:2", "auto"]
    assert list(map(devices.check_name, spellings)) == [
        "metal",
        "cann:1",
        "cuda:0",
        "gpu:2",
        "auto",
    ]
    assert all(devices.check_name(name) for name in devices.NAMES)


@pytest.mark.parametrize("text", ["", "tpu", "cuda:", "cuda:-1", "cuda:²", "cpu:0", "auto:1"])
def test_other_names_are_refused(text):
    with pytest.raises(InputError, match="Choose from: auto, cpu, gpu"):
        devices.check_name(text)


def test_choosing_the_cpu_loads_no_engine():
    code = """
import sys
from edgeeval.engines import devices
print(*(devices.choose(form, "cpu").handle for form in devices.ENGINES))
print(*{"torch", "onnxruntime", "llama_cpp"} & set(sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == ["CPU", "CPUExecutionProvider", "cpu"]


@pytest.mark.parametrize("form", ENGINES)
def test_the_installed_engines_list_the_cpu_first(form):
    first, *rest = devices.available(form)
    assert (first.kind, first.name, first.free_bytes) == ("cpu", host.cpu_name(), None)
    assert {device.kind for device in rest} <= ENGINES[form].built_for()


def test_ggmls_own_registry_is_read():
    assert "cpu" in llama.backends()
    assert "CPU" not in [card.handle for card in llama.cards()]


def test_a_discrete_card_comes_before_an_integrated_one_and_keeps_its_number(monkeypatch):
    ggml_with(
        monkeypatch,
        ("Vulkan0", "Intel UHD", "Vulkan", True, 5),
        ("Vulkan1", "Radeon", "Vulkan", False, 9),
        ("CANN0", "Ascend910B", "CANN", False, 7),
    )
    names = ["auto", "gpu", "vulkan", "vulkan:1", "vulkan:0", "gpu:1", "npu", "ascend", "cpu"]
    handles = [devices.choose("gguf", name).handle for name in names]
    assert handles == [*["Vulkan1"] * 4, *["Vulkan0"] * 2, *["CANN0"] * 2, "CPU"]
    assert devices.choose("gguf", "gpu") == Device("vulkan", "Radeon", "Vulkan1", 9)
    assert "finds only vulkan:1 (Radeon), vulkan:0 (Intel UHD)" in refusal("gguf", "vulkan:2")
    assert "It can use vulkan:1" in refusal("gguf", "cuda")


def test_metal_is_one_word_for_both_engines_and_shares_the_main_memory(monkeypatch):
    ggml_with(monkeypatch, ("MTL0", "Apple M2", "MTL", False, 900))
    torch_with(monkeypatch, mps=True)
    monkeypatch.setattr(host, "free_memory", lambda: 500)
    assert devices.choose("gguf", "mps") == Device("metal", "Apple M2", "MTL0", 500)
    assert devices.choose("torch", "auto") == Device("metal", host.cpu_name(), "mps")


@pytest.mark.parametrize(
    ("platform", "form", "wanted", "advice"),
    [
        ("linux", "gguf", "gpu", '`CMAKE_ARGS="-DGGML_CUDA=on" pip install --force-reinstall'),
        ("linux", "gguf", "rocm", f"--no-deps llama-cpp-python=={llama.version()}`"),
        ("darwin", "gguf", "gpu", "-DGGML_METAL=on"),
        ("win32", "gguf", "vulkan", '`$env:CMAKE_ARGS="-DGGML_VULKAN=on"; pip install'),
        ("linux", "torch", "cuda", "`pip install --force-reinstall torch`"),
        ("win32", "torch", "gpu", "--torch-backend auto"),
        ("linux", "torch", "npu", 'pip install "torch-npu==2.'),
        ("linux", "onnx", "gpu", 'pip uninstall -y onnxruntime; pip install "onnxruntime-gpu'),
        ("win32", "onnx", "directml", "pip install onnxruntime-directml"),
        ("linux", "gguf", "metal", "no build of llama-cpp-python runs on metal"),
        ("darwin", "onnx", "gpu", "Choose from: cpu, coreml."),
    ],
)
def test_a_device_that_the_build_lacks_is_refused_with_the_way_to_get_it(
    monkeypatch, platform, form, wanted, advice
):
    on_platform(monkeypatch, platform)
    monkeypatch.setattr(ENGINES[form], "accelerators", list)
    monkeypatch.setattr(ENGINES[form], "built_for", set)
    assert advice in refusal(form, wanted)
    assert devices.choose(form, "auto") == ENGINES[form].cpu()


def test_a_build_with_no_card_is_not_told_to_reinstall(monkeypatch):
    ggml_with(monkeypatch, backends=("cpu", "rocm"))
    torch_with(monkeypatch, cuda="12.8")
    for form, kind in (("gguf", "rocm"), ("torch", "cuda")):
        assert f"is built for {kind}, but found no card" in refusal(form, "gpu")
        assert "pip" not in refusal(form, kind)


def test_torch_skips_a_card_that_cannot_compute(monkeypatch):
    torch_with(monkeypatch, "GTX 780", "A100", cuda="12.8", faulty={"cuda:0"})
    assert devices.choose("torch", "auto") == Device("cuda", "A100", "cuda:1", 1001)
    assert "finds only cuda:1 (A100)" in refusal("torch", "cuda:0")


def test_torchs_rocm_build_is_not_called_cuda(monkeypatch):
    torch_with(monkeypatch, "MI300X", hip="6.4")
    assert devices.choose("torch", "gpu") == Device("rocm", "MI300X", "cuda:0", 1000)
    assert "built without cuda" in refusal("torch", "cuda")


def test_ascend_cards_appear_once_torch_npu_imports(monkeypatch, tmp_path):
    torch_with(monkeypatch).ascend = family("Ascend910B")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch_npu", raising=False)
    (tmp_path / "torch_npu.py").write_text("raise ImportError('libhccl.so')")
    assert "set_env.sh" in refusal("torch", "npu")
    (tmp_path / "torch_npu.py").write_text("import torch\ntorch.npu = torch.ascend")
    try:
        assert devices.choose("torch", "npu") == Device("cann", "Ascend910B", "npu:0", 1000)
    finally:
        del sys.modules["torch_npu"]


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_listed_provider_that_leaves_the_work_to_the_cpu_is_no_device(monkeypatch, capsys):
    runtime_with(monkeypatch, "QNNExecutionProvider", "CPUExecutionProvider")
    assert "built for qnn, but found no card" in refusal("onnx", "npu")
    assert capsys.readouterr().out == ""


def test_the_trial_of_a_provider_passes_where_it_computes():
    import onnxruntime

    class Options(onnxruntime.SessionOptions):
        def add_session_config_entry(self, key, value):
            """The CPU stands in, so it may not be ruled out."""

    runtime = SimpleNamespace(SessionOptions=Options, InferenceSession=onnxruntime.InferenceSession)
    assert providers._computes(runtime, ENGINES["onnx"].cpu())
    assert not providers._computes(onnxruntime, ENGINES["onnx"].cpu())


def test_auto_leaves_out_providers_that_take_part_of_a_graph(monkeypatch):
    names = ["CoreMLExecutionProvider", "QNNExecutionProvider", "CANNExecutionProvider"]
    runtime_with(monkeypatch, *names, working={*names[:2], f"{names[2]}:0", f"{names[2]}:1"})
    assert devices.choose("onnx", "auto") == ENGINES["onnx"].cpu()
    assert providers.provider(ENGINES["onnx"].cpu()) == ("CPUExecutionProvider", {})
    assert devices.choose("onnx", "coreml").handle == names[0]
    assert providers.provider(devices.choose("onnx", "npu")) == (names[1], {"backend_type": "htp"})
    assert providers.provider(devices.choose("onnx", "cann:1"))[1]["device_id"] == "1"


def test_onnx_on_cuda_knows_its_card_and_turns_tf32_off(monkeypatch):
    class Driver:
        def __getattr__(self, name):
            return lambda *arguments: 0

        def cuDeviceGetCount(self, count):
            count[0] = 2

        def cuDeviceGet(self, card, number):
            card[0] = number

        def cuDeviceGetName(self, name, size, card):
            name.value = [b"T4", b"L40S"][card.value]

        def cuMemGetInfo_v2(self, free, total):
            free[0] = 2**34

    name = "CUDAExecutionProvider"
    runtime_with(monkeypatch, name, working={f"{name}:0", f"{name}:1"})
    monkeypatch.setattr(ctypes, "CDLL", lambda _: Driver())
    assert devices.choose("onnx", "auto") == Device("cuda", "T4", f"{name}:0", 2**34)
    second = devices.choose("onnx", "cuda:1")
    assert second.name == "L40S"
    assert providers.provider(second) == (name, {"use_tf32": "0", "device_id": "1"})


def test_a_cuda_session_loads_its_libraries_first_and_prints_nothing(capsys):
    """A timing's process is handed its card, and so never lists the devices."""
    calls = []
    runtime = SimpleNamespace(
        preload_dlls=lambda: calls.append(print("Skip loading") or "libraries"),
        set_default_logger_severity=lambda level: calls.append(level),
        InferenceSession=lambda *_, **__: calls.append("session"),
    )
    card = Device("cuda", "T4", "CUDAExecutionProvider:1")
    providers.start_session(runtime, b"", SimpleNamespace(), card)
    assert calls == [4, "libraries", "session"]
    assert capsys.readouterr().out == ""
    assert providers.cache_home(card) == ("cuda", 1)
