PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test test-cluster lint gpu-check

demo: $(READY)
	$(BIN)/unstyle demo

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile -m "not cluster"

test-cluster: $(READY)
	$(BIN)/pytest -m cluster

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs nothing: it takes .venv if that is set up, and otherwise the Python at hand.
gpu-check:
	$(if $(wildcard $(READY)),$(BIN)/python,python3) -m benchmarks.gpu_check $(if $(IMAGES),--images "$(IMAGES)")

$(READY): pyproject.toml
	test -x $(BIN)/pip$(shell cat .python-version) || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
