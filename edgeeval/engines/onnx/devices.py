"""ONNX Runtime's devices, which it calls execution providers.

A build lists its providers whether or not their hardware is there, and a session that cannot start
one goes on with the CPU. So a provider counts only once it has computed something.
"""

from __future__ import annotations

import ctypes
import io
import sys
from contextlib import redirect_stdout, suppress
from typing import Any

from edgeeval import host
from edgeeval.engines.base import import_package
from edgeeval.records import Device

_PROVIDERS: dict[str, tuple[str, dict[str, str]]] = {
    # TF32, the default, keeps 10 bits of each fp32 factor: a quantization of its own.
    "cuda": ("CUDAExecutionProvider", {"use_tf32": "0"}),
    "directml": ("DmlExecutionProvider", {}),
    "coreml": ("CoreMLExecutionProvider", {"ModelFormat": "MLProgram"}),
    "qnn": ("QNNExecutionProvider", {"backend_type": "htp"}),
    # The default computes every graph in fp16.
    "cann": ("CANNExecutionProvider", {"precision_mode": "must_keep_origin_dtype"}),
}
_ON_THE_CPUS_CHIP = ("coreml", "qnn")
_MOST_CARDS = 16
_FATAL = 4

CPU = "CPUExecutionProvider"
MAIN_MEMORY = ("cpu", 0)
KINDS = tuple(_PROVIDERS)


def provider(device: Device) -> tuple[str, dict[str, str]]:
    """The name and options with which a session computes on `device`."""
    name, options = _PROVIDERS.get(device.kind, (CPU, {}))
    number = device.handle.partition(":")[2]
    return name, options | ({"device_id": number} if number else {})


def start_session(runtime: Any, model: str | bytes, options: Any, device: Device) -> Any:
    """A session on `device`'s provider, with no fallback and no log. It raises any Exception."""
    options.log_severity_level = _FATAL
    # Shapes change at every step, and DirectML refuses memory patterns.
    options.enable_mem_pattern = False
    if device.kind == "cuda":
        # It warns of every card that it has no plugin for, although its own provider works.
        runtime.set_default_logger_severity(_FATAL)
        # CUDA and cuDNN from pip lie outside the loader's path. This prints what it misses.
        with redirect_stdout(io.StringIO()):
            runtime.preload_dlls()
    return runtime.InferenceSession(model, options, [provider(device)], enable_fallback=False)


def cache_home(device: Device) -> tuple[str, int]:
    """The memory that holds a device's keys and values between steps, as onnxruntime names it."""
    return ("cuda", int(provider(device)[1]["device_id"])) if device.kind == "cuda" else MAIN_MEMORY


def built_for() -> set[str]:
    listed = import_package("onnxruntime", extra="onnx").get_available_providers()
    return {kind for kind, (name, _) in _PROVIDERS.items() if name in listed}


def accelerators() -> list[Device]:
    runtime, found = import_package("onnxruntime", extra="onnx"), []
    for kind in filter(built_for().__contains__, KINDS):
        name = _PROVIDERS[kind][0]
        if kind == "cuda":
            found += [card for card in _nvidia_cards(name) if _computes(runtime, card)]
        elif kind in _ON_THE_CPUS_CHIP:
            chip = Device(kind, host.cpu_name(), name)
            found += [chip] if _computes(runtime, chip) else []
        else:
            for number in range(_MOST_CARDS):
                card = Device(kind, _description(runtime, name, number), f"{name}:{number}")
                if not _computes(runtime, card):
                    break
                found.append(card)
    return found


def _computes(runtime: Any, device: Device) -> bool:
    import numpy as np

    onnx = import_package("onnx", extra="onnx")
    helper = onnx.helper
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2, 2]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Add", ["x", "x"], ["y"])], "trial", [x], [y])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 14)])
    options = runtime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    # The runtime's errors share no base class but Exception.
    with suppress(Exception):
        session = start_session(runtime, model.SerializeToString(), options, device)
        session.run(None, {"x": np.ones((2, 2), np.float32)})
        return provider(device)[0] in session.get_providers()
    return False


def _description(runtime: Any, name: str, number: int) -> str:
    for entry in runtime.get_ep_devices():
        if entry.ep_name == name and entry.ep_options.get("device_id") == str(number):
            return str(entry.device.metadata.get("Description") or entry.device.vendor)
    return f"{name.removesuffix('ExecutionProvider')} card {number}"


def _nvidia_cards(name: str) -> list[Device]:
    """The cards as NVIDIA's driver numbers them, since the runtime gives no name or memory."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return []
    count, found = ctypes.c_int(), []
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.pointer(count)):
        return []
    for number in range(count.value):
        card, context, model = ctypes.c_int(), ctypes.c_void_p(), ctypes.create_string_buffer(256)
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        if (
            driver.cuDeviceGet(ctypes.pointer(card), number)
            or driver.cuDeviceGetName(model, len(model), card)
            or driver.cuDevicePrimaryCtxRetain(ctypes.pointer(context), card)
        ):
            continue
        if not driver.cuCtxPushCurrent_v2(context):
            driver.cuMemGetInfo_v2(ctypes.pointer(free), ctypes.pointer(total))
            driver.cuCtxPopCurrent_v2(ctypes.pointer(context))
        driver.cuDevicePrimaryCtxRelease_v2(card)
        found.append(Device("cuda", model.value.decode(), f"{name}:{number}", free.value or None))
    return found
