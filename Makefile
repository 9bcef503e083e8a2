PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
# For development only; the package takes a range.
TORCH := torch==2.13.0
PYTEST := -m pytest -q -n 2 --dist loadfile --no-loadscope-reorder
SITE := NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

OLDEST_PYTHON ?= python3.10
OLDEST ?= .venv-oldest

# Only the modules that are used get compiled, and only once for all of the tests' processes.
INSTALL := install -q --no-compile
unexport PYTHONDONTWRITEBYTECODE
# Except in the child processes of `verify`, which write no bytecode.
OF_CHECKS := $(VENV)/lib/python*/site-packages/ray/rllib $(VENV)/lib/python*/site-packages/ray/tune

.PHONY: demo test test-all lint docs install install-oldest test-oldest test-installs

demo: $(READY)
	@$(BIN)/python examples/demo.py

test: $(READY)
	$(BIN)/python $(PYTEST) -m "not slow"

test-all: $(READY)
	$(BIN)/python $(PYTEST)

test-oldest: install-oldest
	$(OLDEST)/bin/python $(PYTEST)

test-installs: $(READY)
	$(BIN)/pip install -q pre-commit
	.ci/installs $(BIN)/python $(TORCH)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(SITE)

docs: $(READY)
	$(BIN)/python docs/generate.py
	$(SITE)

install: $(READY)

install-oldest: $(OLDEST)/.installed

$(READY): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip $(INSTALL) $(TORCH)
	$(BIN)/pip $(INSTALL) -e ".[dev]"
	$(BIN)/python -m compileall -qq -j0 -x "examples|tests" migrate rlmodule_rnn $(OF_CHECKS)
	touch $@

# Each `name>=version` in pyproject.toml becomes `name==version`.
$(OLDEST)/.installed: pyproject.toml
	test -x $(OLDEST)/bin/pip || $(OLDEST_PYTHON) -m venv $(OLDEST)
	sed -nE 's/^ +"([a-z0-9-]+)(\[[a-z]+\])?>=([0-9.]+).*/\1==\3/p' $< > $(OLDEST)/bounds.txt
	$(OLDEST)/bin/pip install -q -c $(OLDEST)/bounds.txt -e ".[dev]"
	touch $@
