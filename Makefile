# Needs only Python 3.11 or newer and make. Servers, tools and the image's Python are installed on first use.
PYTHON ?= python3
# Of the Python that goes into a new .venv: the image's.
PYTHON_VERSION ?= 3.13
BIN := .venv/bin
UV := uv==0.14.0
PIP := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraints constraints.txt
COMPILE := $(BIN)/python -m compileall -q services cli operator
TOOL := $(BIN)/python -m seckill_cli.stack.tools
SECKILL_CHAOS_ROUNDS ?= 200
# Named by its time, so that the next run does not replace a failure's report.
REPORT := build/test-reports/$(shell date +%Y%m%d-%H%M%S).xml

.PHONY: help install dev demo test test-slow chaos e2e bench lint format generate constraints

help: ## List these targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' Makefile | expand -t 13

install: .venv/.installed ## Install Seckill; the command is then .venv/bin/seckill
	@$(COMPILE)

dev: .venv/.installed-dev ## Also install what the tests and checks need
	@$(COMPILE)

demo: install ## Run a sale of 1,000 units to 100,000 buyers; ARGS=--keep stays up
	@$(BIN)/seckill demo $(ARGS)

test: dev ## Run the tests against real servers; ARGS go to pytest
	$(BIN)/pytest --numprocesses 4 --dist loadgroup --junit-xml $(REPORT) -o junit_logging=all \
	  -o junit_log_passing_tests=false $(ARGS) || { echo "This run's report is kept in $(REPORT)." >&2; exit 1; }
	@rm -f $(REPORT)

test-slow: dev ## Run the tests that are too long for `make test`
	$(BIN)/pytest -m slow $(ARGS)

chaos: dev ## Run the long fault suite
	SECKILL_CHAOS_ROUNDS=$(SECKILL_CHAOS_ROUNDS) $(BIN)/pytest --numprocesses 3 tests/faults -m slow $(ARGS)

e2e: dev ## Install the chart in a cluster with real pods, and test it
	tests/e2e/run $(ARGS)

bench: dev ## Run the benchmarks
	$(BIN)/python -m bench $(ARGS)

lint: dev ## Check style, types, layers, protos and generated files
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m monitoring --check
	"$$($(TOOL) buf)" lint
	@fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && OUT=$$fresh scripts/generate-protos && \
	  diff -r -x __pycache__ -x __init__.py "$$fresh/seckill/v1" services/seckill/v1 || \
	  { echo "The generated files are out of date: run make generate." >&2; exit 1; }

format: dev ## Format the code
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

generate: dev ## Write the generated files again
	scripts/generate-protos
	$(BIN)/python -m monitoring

constraints: $(BIN)/uv ## Pin new dependencies in constraints.txt; ARGS=--upgrade renews every pin
	$(BIN)/uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11 \
	  --no-annotate --custom-compile-command "make constraints" --output-file constraints.txt $(ARGS)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Seckill needs Python 3.11 or newer: make PYTHON=...")'
	$(PYTHON) -m venv --clear .venv/setup
	.venv/setup/bin/pip install --quiet --disable-pip-version-check --constraint constraints.txt $(UV) py-rattler
	.venv/setup/bin/python -P cli/seckill_cli/stack/conda.py Python "$$PWD/.venv/python" python=$(PYTHON_VERSION)
	.venv/python/bin/python -m venv --without-pip .venv
	.venv/setup/bin/uv pip install --quiet --python $(BIN)/python $(UV)
	@rm -r .venv/setup

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(PIP) --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(PIP) --editable '.[dev]'
	@touch $@ .venv/.installed
