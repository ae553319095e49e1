# Each target installs what it needs into .tools/ and .venv/. Python 3.11+, pip and make are enough.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
PROJECT := --editable . --all-extras --requirements pyproject.toml
PARALLEL := --numprocesses 4 --dist worksteal
export PATH := $(CURDIR)/$(BIN):$(PATH)
# The tests start hundreds of interpreters. Without cached bytecode, each compiles every library again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick test-lowest test-newest test-frameworks test-gateway test-hosts lint docs bench format endurance test-install test-openapi

demo: .venv/.demo
	$(BIN)/python -m examples.helpdesk

test: .venv/.dev tests/node/node_modules/.installed
	$(BIN)/pytest $(PARALLEL) $(ARGS)

test-quick: .venv/.dev
	$(BIN)/pytest $(PARALLEL) -m "not slow" $(ARGS)

# The tests in a new environment, on the versions that it prints. PYTHON=python3.13 chooses the interpreter.
PINS_lowest = $(PYTHON) .ci/floors.py
PINS_newest = $(UV) pip compile --quiet --python .venv-newest --all-extras --no-header --no-annotate --refresh pyproject.toml
test-lowest test-newest: test-%: tests/node/node_modules/.installed
	$(UV) venv --quiet --clear --python $(PYTHON) .venv-$*
	$(PINS_$*) > .venv-$*/pins.txt
	@xargs < .venv-$*/pins.txt
	$(UV) pip install --quiet --python .venv-$* $(PROJECT) --group test --constraints .venv-$*/pins.txt
	PATH="$(CURDIR)/.venv-$*/bin:$$PATH" .venv-$*/bin/pytest $(PARALLEL) $(ARGS)

test-frameworks: .venv-frameworks/.installed
	.venv-frameworks/bin/pytest tests/frameworks -W default $(ARGS)

test-gateway: .venv/.dev tests/node/node_modules/.installed
	$(BIN)/pytest tests/gateway/test_conformance.py $(ARGS)

test-hosts: .venv/.dev tests/hosts/node_modules/.installed
	sh tests/hosts/offline.sh $(BIN)/pytest tests/hosts --timeout 600 $(ARGS)

test-install: .venv/.dev
	$(BIN)/python -m endurance install $(ARGS)

test-openapi: .venv/.dev
	$(BIN)/python -m endurance openapi $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: .venv/.dev
	$(BIN)/zensical build --strict

bench: .venv-bench/.installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

endurance: .venv/.dev tests/node/node_modules/.installed
	for name in soak overload isolation fuzz proxy services examples; do $(BIN)/python -m endurance $$name || exit; done

$(UV):
	$(PYTHON) -m pip install --quiet --upgrade --target .tools uv==0.13.15

.venv/pyvenv.cfg: | $(UV)
	$(UV) venv --quiet --python $(PYTHON) .venv

.venv/.demo: pyproject.toml .venv/pyvenv.cfg
	$(UV) pip install --quiet --python .venv --editable ".[login,scripts,tasks]" --group demo
	touch $@

.venv/.dev: pyproject.toml .venv/pyvenv.cfg
	$(UV) pip install --quiet --python .venv $(PROJECT) --group dev
	touch $@

# An environment of its own, so that only the benchmark installs FastMCP.
.venv-bench/.installed: pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv-bench
	$(UV) pip install --quiet --compile-bytecode --python .venv-bench --editable ".[client,login,scripts,tasks]" --group bench
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv-bench-fastapi-mcp
	$(UV) pip install --quiet --compile-bytecode --python .venv-bench-fastapi-mcp --group bench-fastapi-mcp
	touch $@

# An environment of its own, because the agent frameworks need an older `mcp` than the package's client does.
.venv-frameworks/.installed: pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv-frameworks
	$(UV) pip install --quiet --python .venv-frameworks --editable . --group frameworks
	touch $@

tests/%/node_modules/.installed: tests/%/package.json | .venv/.dev
	cd tests/$* && $(CURDIR)/$(BIN)/npm install --no-package-lock --no-audit --no-fund --silent
	touch $@
