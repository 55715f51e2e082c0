PYTHON ?= python3
BIN := .venv/bin
SOURCES := vecenv pytest_vecenv.py servers tests benchmarks examples
# These run again without the C extension.
PACKING_TESTS := tests/stepper tests/backends/test_conformance.py tests/games/test_interfaces.py \
	tests/adapters/test_xuance_envs.py $(patsubst %,tests/runner/test_%.py,properties bad_input)

# Without cached bytecode every worker process compiles its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint suites packaging versions bench protos

run: .venv/.run
	$(BIN)/vecenv run pettingzoo:simple_spread --envs 64

test: .venv/.dev
	$(BIN)/pytest -n 2
	VECENV_NO_C=1 $(BIN)/pytest -n 2 -k 'not TestWorkers' $(PACKING_TESTS)

lint: .venv/.dev
	$(BIN)/ruff check $(SOURCES)
	$(BIN)/ruff format --check $(SOURCES)
	$(BIN)/mypy

suites:
	PYTHON=$(PYTHON) tests/suites/run $(SUITES)

packaging:
	PYTHON=$(PYTHON) tests/packaging.sh

versions:
	tests/versions.sh

bench: .venv/.dev
	$(BIN)/python benchmarks/compare.py $(BENCH)

# Compiles $(1).proto to $(1).binpb. $(2) is the file's name in there, which reflection shows.
protoc = $(BIN)/python -m grpc_tools.protoc -I$(2)=$(1).proto --descriptor_set_out=$(1).binpb $(2)

protos: .venv/.dev
	$(call protoc,vecenv/vecenv_v1,vecenv_v1.proto)
	$(call protoc,vecenv/games/footsies/footsies_service,footsies_service.proto)
	$(call protoc,servers/service/health,grpc/health/v1/health.proto)
	$(call protoc,servers/service/reflection_v1,grpc/reflection/v1/reflection.proto)
	$(call protoc,servers/service/reflection_v1alpha,grpc/reflection/v1alpha/reflection.proto)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt $(wildcard c/*) | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e '.[pettingzoo]'
	touch $@

.venv/.dev: pyproject.toml constraints.txt $(wildcard c/*) | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e '.[test,lint]'
	touch $@ .venv/.run
