PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint wheel kernels

demo: .venv/base
	$(BIN)/whylift demo

# On two cores, a third worker uses the time that the others spend waiting for Spark.
test: kernels
	$(BIN)/pytest --numprocesses 3 --dist loadgroup

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the wheel, installs it elsewhere without extras, and runs each command.
wheel: .venv/dev
	$(BIN)/pytest tests/check_wheel.py

# Fills Numba's cache, or each test worker would compile the kernels for itself.
kernels: .venv/dev
	$(BIN)/whylift compile

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[dev]"
	touch $@
