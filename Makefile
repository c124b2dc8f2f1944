PYTHON ?= python3
BIN := .venv/bin
PYTEST := -m pytest -q -n 2 --dist loadfile

.PHONY: demo test test-all test-floors test-newest lint docs notebook

demo: .venv/.monoreg
	$(BIN)/monoreg compare data=diabetes seeds=3 output_dir=outputs/demo

test: .venv/.test
	$(BIN)/python $(PYTEST) -m 'not slow'

test-all: test
	$(BIN)/python $(PYTEST) -m slow

# The quick tests, on the oldest version of each dependency that pyproject.toml allows.
test-floors:
	$(PYTHON) -m venv .venv-floors
	$(PYTHON) scripts/floors.py > .venv-floors/floors.txt
	.venv-floors/bin/pip install -q -c .venv-floors/floors.txt -e '.[test]'
	.venv-floors/bin/python $(PYTEST) -m 'not slow'

# The quick tests, on the newest version of each dependency. Give the newest Python for which they
# all install, as in `make test-newest PYTHON=python3.14`.
test-newest:
	$(PYTHON) -m venv .venv-newest
	.venv-newest/bin/pip install -q --upgrade --upgrade-strategy eager -e '.[test]'
	.venv-newest/bin/python $(PYTEST) -m 'not slow'

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy monoreg

# The manual as a site, in site/. A broken link or any other warning fails the build.
docs: .venv/.docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

# The first tutorial's notebook, from its page.
notebook: .venv/.test
	$(BIN)/jupytext --update --to ipynb docs/tutorials/soft-and-hard.md

.venv/.monoreg: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/.test: .venv/.monoreg
	$(BIN)/pip install -q -c constraints.txt -e '.[test]'
	touch $@

.venv/.docs: .venv/.monoreg
	$(BIN)/pip install -q -c constraints.txt -e '.[docs]'
	touch $@
