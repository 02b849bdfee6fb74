PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet $(PIP_OPTIONS)
TORCH := torch==2.13.0
OLDEST_TRANSFORMERS := transformers==5.17.*

.PHONY: demo test test-oldest lint

demo: .venv/.core
	$(BIN)/vocable demo --out runs/demo

test: .venv/.dev
	$(BIN)/pytest -q -n 2

# The model tests again, with the oldest transformers that we support in front of the newest.
test-oldest: .venv/.dev .venv/.oldest
	PYTHONPATH=$(CURDIR)/.venv/oldest $(BIN)/pytest -q -n 2 -m models

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/pip
	$(INSTALL) $(TORCH) --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(INSTALL) $(TORCH) --editable '.[dev]'
	touch $@ .venv/.core

.venv/.oldest: Makefile | $(BIN)/pip
	$(INSTALL) --upgrade --target .venv/oldest '$(OLDEST_TRANSFORMERS)'
	touch $@
