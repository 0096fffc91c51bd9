PYTHON ?= python3
VENV   ?= .venv
BIN    := $(VENV)/bin
PIP    := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps
LOCK   := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate --extra aws --extra webhook
OLDEST := tests/core tests/kubernetes tests/report/test_command.py tests/sdk/test_bedrock.py \
          tests/proxy/test_commands.py tests/proxy/test_exports.py tests/proxy/test_transparency.py

.PHONY: run demo test test-stack test-3.13 test-oldest lint format bench soak dashboards lock

run: $(VENV)/.runtime $(VENV)/.vocabulary-tried
	@$(BIN)/tokentach serve $(ARGS)

demo: $(VENV)/.runtime
	@$(BIN)/tokentach demo $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest --ignore=tests/stack --numprocesses=3 $(ARGS)

test-stack: $(VENV)/.dev
	$(BIN)/pytest tests/stack $(ARGS)

# The image runs Python 3.13, whose event loop and TLS differ.
test-3.13: $(VENV)/.dev
	$(BIN)/python -m tests.support.environments 3.13 tests/proxy --numprocesses=3 $(ARGS)

# The lowest versions that pyproject.toml allows, on the tests that between them use every library.
test-oldest: $(VENV)/.dev
	$(BIN)/python -m tests.support.environments oldest $(OLDEST) --numprocesses=3 $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks.overhead $(ARGS)

soak: $(VENV)/.dev
	$(BIN)/python -m benchmarks.soak $(ARGS)

dashboards: $(VENV)/.dev
	$(BIN)/python -m dashboards.generate

lock: $(VENV)/.runtime
	$(PIP) uv
	$(LOCK) pyproject.toml --extra clickhouse --group dev --output-file requirements/dev.txt
	$(LOCK) pyproject.toml --constraint requirements/dev.txt --output-file requirements/runtime.txt
	$(LOCK) pyproject.toml --constraint requirements/dev.txt --excludes requirements/report-only.txt --output-file requirements/image.txt
	$(LOCK) pyproject.toml --resolution lowest-direct --output-file requirements/oldest.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("tokentach needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime $(VENV)/.dev: $(VENV)/.%: requirements/%.txt pyproject.toml | $(BIN)/python
	$(PIP) --requirement $< --editable .
	@$(BIN)/python -m compileall -q proxy
	@touch $@

# Without the vocabulary the proxy still runs, so one try is enough.
$(VENV)/.vocabulary-tried: | $(VENV)/.runtime
	@$(BIN)/tokentach vocabulary || echo "Going on without the vocabulary."
	@touch $@
