PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo run compose test test-slow test-all lint bench

demo: .venv/.synced  ## The dashboard, filled with simulated traffic
	@$(BIN)/tokencurve up --demo

run: .venv/.synced  ## The collector and the dashboard, for real traffic
	@$(BIN)/tokencurve up

compose:  ## Postgres, a collector and the dashboard, in Docker
	@scripts/compose.sh

test: .venv/.synced  ## The quick tests, on up to four cores
	$(BIN)/pytest -m "not slow" --numprocesses auto --maxprocesses 4 --dist worksteal

# One at a time, since several put the machine under load on purpose.
test-slow: .venv/.synced  ## The tests that run long, or install or build packages
	$(BIN)/pytest -m slow

test-all: test test-slow  ## Both

lint: .venv/.synced  ## Style, types and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.synced  ## The figures in docs/benchmarks.md
	for name in collector shapes shim verdicts forecast runaway faults; do $(BIN)/python -m benchmarks.$$name || exit; done

# A private copy of uv, so that Python and make are all a newcomer needs.
.uv/bin/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("tokencurve needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet 'uv>=0.14,<0.15'

.venv/.synced: .uv/bin/uv pyproject.toml uv.lock
	.uv/bin/uv sync --quiet --locked --all-extras --compile-bytecode --python .uv/bin/python
	@touch $@
