PYTHON ?= python3
BIN = .venv/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test quick lab lint reproduce bench pins

demo: .venv/.installed
	$(BIN)/traceeval demo demo

test: .venv/.installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

# The counting rules, analyses and contracts' meaning, in about a minute.
QUICK = $(addprefix tests/rollup/test_,calls.py dialects.py oracle.py reported_shapes.py) \
	$(addprefix tests/analyses/test_,costs.py parts.py quantiles.py) \
	$(addprefix tests/contracts/test_,meaning.py rules.py)
quick: .venv/.installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(QUICK) $(ARGS)

lab: .venv/.installed
	$(BIN)/jupyter lab

# The worked examples in contracts/ still select what their recorded manifests say.
reproduce: demo
	$(BIN)/traceeval check
	$(BIN)/traceeval reproduce --source demo/traces --junit runs/junit.xml

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/.installed-dev
	$(BIN)/python -m benchmarks.run $(ARGS)

# Choose the newest versions that pyproject.toml allows.
pins: .venv/.installed-dev
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --upgrade \
		--no-header --no-annotate --quiet --output-file constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q traceeval
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	$(BIN)/python -m compileall -q traceeval
	touch .venv/.installed $@
