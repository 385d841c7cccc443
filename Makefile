PYTHON ?= python3
BIN = .venv/bin

.PHONY: example test lint

example: .venv/installed
	$(BIN)/snugfit train examples/flights.csv --label arrival --max-mem 512M --time 15s --out runs/example --overwrite

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ .venv/installed
