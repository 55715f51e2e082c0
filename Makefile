PYTHON ?= python3
BIN := .venv/bin
SOURCES := vecenv servers tests benchmarks examples

# Without cached bytecode every worker process compiles its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint suites

run: .venv/.run
	$(BIN)/vecenv run pettingzoo:simple_spread --envs 64

test: .venv/.dev
	$(BIN)/pytest -n 2

lint: .venv/.dev
	$(BIN)/ruff check $(SOURCES)
	$(BIN)/ruff format --check $(SOURCES)
	$(BIN)/mypy

suites:
	PYTHON=$(PYTHON) tests/suites/run $(SUITES)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e '.[pettingzoo]'
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e '.[test,lint]'
	touch $@ .venv/.run
