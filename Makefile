PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test simulate lint docs constraints

demo: .venv/installed
	$(BIN)/cds demo $(if $(PORT),--port $(PORT))

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses logical --maxprocesses 8

# The watcher against a model of what it should send, over thousands of random histories.
simulate: .venv/installed-dev
	SIMULATED_WARDS=80 $(BIN)/pytest tests/simulation --numprocesses logical --dist load

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/installed
	$(BIN)/cds models --pages docs/models

# Renews constraints.txt: the newest versions that pyproject.toml allows, for Python 3.11 and later.
constraints: | $(BIN)/python
	$(BIN)/python -m pip install --quiet 'uv>=0.14,<0.15'
	$(BIN)/uv pip compile pyproject.toml --all-extras --upgrade --universal --python-version 3.11 \
	  --fork-strategy fewest --no-annotate --custom-compile-command 'make constraints' \
	  --quiet --output-file constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

# pip applies no constraints to an isolated build, so the build tools are installed here instead.
# One of lifelines' dependencies has no wheel, and Python 3.11's own setuptools cannot build one.
.venv/build-tools: constraints.txt | $(BIN)/python
	$(INSTALL) hatchling editables 'setuptools>=70.1'
	touch $@

.venv/installed: pyproject.toml .venv/build-tools
	$(INSTALL) --no-build-isolation --editable .
	touch $@

.venv/installed-dev: pyproject.toml .venv/build-tools
	$(INSTALL) --no-build-isolation --editable '.[dev]'
	touch $@ .venv/installed
