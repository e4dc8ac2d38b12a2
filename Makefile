PYTHON ?= python3
BIN := .venv/bin
TRANSFORMERS_5 := .venv/transformers-5

.PHONY: demo test gpu lint install

demo: install
	$(BIN)/edgeeval run --model smollm2-360m --quant q4_k_m --judge builtin \
		--limit 48 --max-tokens 48 --out runs/demo

test: lint $(TRANSFORMERS_5)
	$(BIN)/pytest --numprocesses 2 --dist loadfile
	PYTHONPATH=$(CURDIR)/$(TRANSFORMERS_5) $(BIN)/pytest tests/engines/test_contract.py \
		tests/engines/test_architectures.py -k "torch-fp32 or reference or missing or overflow"

gpu: install
	$(BIN)/pytest tests/gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing. The first time, compiling llama.cpp takes up to 15 minutes."
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

# optimum needs Transformers 4, so 5 is laid over the environment for the reference's tests alone.
$(TRANSFORMERS_5): .venv/installed
	rm -rf $@ $@.partial
	$(BIN)/pip install --quiet --no-warn-conflicts --target $@.partial transformers==5.27.1
	rm -rf $@.partial/numpy*
	mv $@.partial $@
