VENV ?= .venv
BIN := $(VENV)/bin
PACKAGES := backend dsl ir passes primitives runtime

.PHONY: demo test test-heavy lint bench fuzz

demo: $(VENV)/.has-base
	$(BIN)/python examples/demo.py

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -n auto

test-heavy: $(VENV)/.has-test
	$(BIN)/python -m pytest -m heavy

# mypy and import-linter cannot follow an editable install, so they read a copy laid out as the wheel is.
lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lint/lanewise && mkdir -p build/lint
	cp -r api build/lint/lanewise && cp -r $(PACKAGES) build/lint/lanewise
	MYPYPATH=build/lint $(BIN)/mypy -p lanewise
	PYTHONPATH=build/lint $(BIN)/lint-imports --no-cache

bench: $(VENV)/.has-base
	$(BIN)/python -m benchmarks $(SUITES)

fuzz: $(VENV)/.has-test
	PYTHONPATH=tests $(BIN)/python -m fuzz.campaign $(PROGRAMS:%=--programs %) $(SEED:%=--seed %) $(if $(ONLY),--only $(ONLY))

$(BIN)/python:
	python3 -m venv $(VENV)

$(VENV)/.has-base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
