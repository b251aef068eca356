PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -n 2 --dist loadfile
CUDA := $(shell nvidia-smi -L > /dev/null 2>&1 && echo ',cuda')
EXTRAS ?= [video$(CUDA)]

.PHONY: demo test test-slow lint types imports bench

demo: $(VENV)/.runtime
	$(BIN)/graphkit train --stage stage2

test: $(VENV)/.dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.dev
	$(BIN)/pytest -n 2 -m slow

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks

lint: $(VENV)/.dev types imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy and import-linter cannot follow setup.py's package_dir, so they check the installed layout.
IN_INSTALLED_LAYOUT = tree=$$(mktemp -d) && trap 'rm -rf "$$tree"' EXIT && \
	cp -pr graphkit "$$tree" && cp -pr stages cli configs "$$tree/graphkit" && cd "$$tree" &&

types: $(VENV)/.dev
	@$(IN_INSTALLED_LAYOUT) "$(abspath $(BIN))/mypy" --config-file "$(CURDIR)/pyproject.toml" \
		--cache-dir "$(CURDIR)/.mypy_cache" -p graphkit

imports: $(VENV)/.dev
	@$(IN_INSTALLED_LAYOUT) "$(abspath $(BIN))/lint-imports" --no-cache "$(CURDIR)/pyproject.toml"

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "graphkit needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e ".$(EXTRAS)"
	touch $@

$(VENV)/.dev: setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e ".[dev]"
	touch $@ $(if $(CUDA),,$(VENV)/.runtime)

$(VENV)/.bench: $(VENV)/.runtime
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e ".[bench]"
	touch $@
