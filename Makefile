PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
TRANSFORMERS_5 := .venv/transformers-5
# Where llama-cpp-python's makers publish their wheels. Set it empty to compile without asking.
LLAMA_WHEEL_INDEX ?= https://abetlen.github.io/llama-cpp-python/whl/cpu

# Stops before anything is downloaded where the dependencies have no wheels.
define CHECK_PLATFORM
import platform, sys
python, (macos, _, chip) = sys.version_info[:2], platform.mac_ver()
macos = int(macos.split(".")[0] or 0)
another = " Name another, as in `make PYTHON=python3.13`."
if python < (3, 10):
    sys.exit("edgeeval needs Python 3.10 or later, not %d.%d." % python + another)
if chip == "x86_64":
    sys.exit("PyTorch 2.4 and later have no build for an Intel Mac or an Intel Python on a Mac.")
if 0 < macos < 13:
    sys.exit("edgeeval needs macOS 13 or later.")
if macos == 13 and python >= (3, 14):
    sys.exit("On macOS 13, edgeeval needs Python 3.10 to 3.13." + another)
endef
export CHECK_PLATFORM

.PHONY: demo test quick gpu lint install

demo: install
	$(BIN)/edgeeval run --config demo.toml --quant iq4_xs

test: lint $(TRANSFORMERS_5)
	$(BIN)/pytest --numprocesses 2 --dist loadfile
	PYTHONPATH=$(CURDIR)/$(TRANSFORMERS_5) $(BIN)/pytest tests/engines/test_contract.py \
		tests/engines/test_architectures.py -k "torch-fp32 or reference or missing or overflow"
	PYTHONPATH=$(CURDIR)/$(TRANSFORMERS_5) $(BIN)/pytest tests/models/test_transformers5.py

quick: lint
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not model"

gpu: install
	$(BIN)/pytest tests/gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@test -x $(BIN)/pip || test -x $(BIN)/pip.exe || { $(PYTHON) -c "$$CHECK_PLATFORM" && $(PYTHON) -m venv .venv; }
	$(BIN)/python install/runtime.py "$(LLAMA_WHEEL_INDEX)"
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

# optimum needs Transformers 4, so 5 is laid over the environment for the reference's tests,
# and for onnxruntime-genai's builder.
# The range lets Python 3.10 take its last release.
$(TRANSFORMERS_5): .venv/installed
	rm -rf $@ $@.partial
	$(BIN)/pip install --quiet --no-warn-conflicts --target $@.partial "transformers>=5,<=5.27.1"
	$(BIN)/pip install --quiet --no-deps --target $@.partial \
		"onnxruntime-genai<0.19; python_version < '3.15'"
	rm -rf $@.partial/numpy*
	mv $@.partial $@
