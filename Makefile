PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Compiled first, or with PYTHONDONTWRITEBYTECODE every child process would compile it all again.
COMPILE := $(BIN)/python -m compileall -q graphkit stages cli
CUDA := $(shell nvidia-smi -L > /dev/null 2>&1 && echo ',cuda')
# These tests hold a CPU's results, and a run takes a GPU if it sees one.
PYTEST := $(COMPILE) && $(if $(CUDA),CUDA_VISIBLE_DEVICES= )$(BIN)/pytest -n 2
EXTRAS ?= [video$(CUDA)]

.PHONY: constraints demo test test-slow test-gpu lint types imports bench

demo: $(VENV)/.runtime
	$(BIN)/graphkit train --stage stage2

test: $(VENV)/.dev
	$(PYTEST) --dist loadfile -m "not slow"

test-slow: $(VENV)/.dev
	$(PYTEST) --dist worksteal -m slow

# REHEARSE=all or REHEARSE=brief runs these on the CPU. The runtime brings CUDA's libraries.
test-gpu: $(VENV)/.dev $(if $(CUDA),$(VENV)/.runtime)
	$(COMPILE) && $(BIN)/pytest tests/gpu -n auto --maxschedchunk 1 --durations 10 \
		-o faulthandler_timeout=900 -o faulthandler_exit_on_timeout=true \
		$(if $(REHEARSE),--rehearse $(REHEARSE))

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks

# Pins CI to the newest versions that setup.py allows. Run the tests with them before committing.
constraints:
	@env=$$(mktemp -d) && trap 'rm -rf "$$env"' EXIT && $(PYTHON) -m venv "$$env" && \
		"$$env/bin/pip" install --quiet --no-compile -e ".[dev]" && \
		"$$env/bin/pip" list --format=freeze --exclude-editable --exclude pip --exclude setuptools > .ci/constraints.txt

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
