PYTHON ?= python3
BIN := .venv/bin
SOURCES := vecenv pytest_vecenv.py setup.py docs/conf.py servers tests benchmarks examples
CORE := $(wildcard $(patsubst %.pxd,%.p*,$(shell find vecenv -name '*.pxd')))
# These run again uncompiled, and under the sanitizers.
CORE_TESTS := tests/table tests/worker tests/test_rollout.py tests/hosts/test_conformance.py \
	$(patsubst %,tests/games/test_%.py,interfaces mock_games built_in mpe lbf rware) tests/adapters/test_xuance_envs.py \
	$(patsubst %,tests/runner/test_%.py,properties bad_input owned_arrays recorded_values)
INSTALL := PIP_CONSTRAINT=constraints.txt $(BIN)/pip install -q -c constraints.txt -e

# Without cached bytecode every worker process compiles its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test slow-tests sanitizers coverage lint docs suites packaging versions bench protos

run: .venv/.run
	$(BIN)/vecenv run mpe:simple_spread --envs 1024

test: .venv/.dev
	$(BIN)/pytest -n 2 -m 'not slow'
	VECENV_NO_C=1 $(BIN)/pytest -n 2 -m 'not slow' $(CORE_TESTS)

slow-tests: .venv/.dev
	$(BIN)/pytest -n 2 -m slow

sanitizers: .venv/.dev
	tests/sanitizers.sh -n 2 -m 'not slow' $(CORE_TESTS) tests/hosts/local/test_handover.py

# Coverage cannot see into the compiled core, so the core runs as Python.
coverage: .venv/.dev
	$(BIN)/coverage erase
	VECENV_NO_C=1 $(BIN)/coverage run -m pytest -n 2 --timeout 600
	$(BIN)/coverage combine -q
	$(BIN)/coverage report

docs: .venv/.dev
	$(BIN)/sphinx-build --fail-on-warning --fresh-env --quiet docs build/site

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

.venv/.run: pyproject.toml constraints.txt setup.py $(CORE) | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.dev: pyproject.toml constraints.txt setup.py $(CORE) | $(BIN)/python
	$(INSTALL) '.[test,lint,docs]'
	touch $@ .venv/.run
