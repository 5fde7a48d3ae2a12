PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

EXTRAS := edge lm-eval openvino ray tensorrt-rtx test-loadgen test-triton xla xla-tpu

.PHONY: install demo setup extras docs site lint test test-fast test-heavy test-long test-hardware

install: .venv/core-installed

demo: install
	$(BIN)/chiptrial run

setup: .venv/dev-installed

extras: $(EXTRAS:%=.venv/extras/%.installed)

docs: setup
	$(BIN)/python docs/generate.py
	PYTHONPATH=tests $(BIN)/python tests/interface/test_snapshot.py

site: setup
	$(BIN)/mkdocs build --strict

lint: site
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -q -m "not extra and not heavy and not long and not hardware"

test-fast: setup
	$(BIN)/pytest -q -m "not slow and not extra and not heavy and not long and not hardware"

test-heavy: extras
	$(BIN)/pytest -q -m "(extra or heavy) and not long and not hardware"

test-long: extras
	$(BIN)/pytest -q -m long

test-hardware: extras
	$(BIN)/pytest -q -m hardware

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/core-installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing chiptrial into .venv, which takes a few minutes the first time."
	$(INSTALL) --editable .
	@touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch .venv/core-installed $@

# One at a time, and a failure stops nothing: its tests are skipped, with pip's reason.
.NOTPARALLEL:
.venv/extras/%.installed: .venv/dev-installed
	@mkdir -p $(@D)
	@echo "Installing the extra $*."
	@if $(INSTALL) --editable '.[$*]' >$(@D)/$*.failed 2>&1; then mv $(@D)/$*.failed $@; \
	else rm -f $@; echo "It cannot be had, so its tests will be skipped. See $(@D)/$*.failed."; fi
