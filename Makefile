PYTHON ?= python3
BIN = .venv/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lab lint reproduce bench pins

demo: .venv/.installed
	$(BIN)/traceeval demo demo

test: .venv/.installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

lab: demo/traces | .venv/.installed
	$(BIN)/jupyter lab --ServerApp.root_dir=demo

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.installed-dev
	$(BIN)/python -m benchmarks.run $(ARGS)

# Choose the newest versions that pyproject.toml allows.
pins: .venv/.installed-dev
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --upgrade \
		--no-header --no-annotate --quiet --output-file constraints.txt

demo/traces: | .venv/.installed
	$(BIN)/traceeval demo demo

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch .venv/.installed $@
