# Each target installs what it needs into .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: install demo test test-slow lint docs wheel

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/installed-dev: .venv/installed $(wildcard plugins/*/*.py plugins/*/pyproject.toml)
	$(PIP) --editable '.[dev]'
	$(PIP) --no-deps --force-reinstall ./plugins/graph ./plugins/penalties ./plugins/units
	$(PIP) --no-deps adabmDCA rbms  # whose readers check the exported files
	touch $@

.venv/installed-docs: .venv/installed
	$(PIP) --editable '.[docs]'
	touch $@

demo: RUN := runs/demo-$(shell date +%Y%m%d-%H%M%S)
demo: .venv/installed
	$(BIN)/rbmlab fit --config digits/ls_dbn --trainer.default_root_dir $(RUN)
	$(BIN)/rbmlab test --ckpt_path $(RUN)/model.ckpt
	$(BIN)/rbmlab report $(RUN)

test: .venv/installed-dev
	$(PYTEST) -m 'not slow'

test-slow: .venv/installed-dev
	$(PYTEST) -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-docs
	$(BIN)/python docs/reference/generate.py
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/site
	@echo build/site/index.html

wheel: .venv/installed-dev
	rm -rf dist
	$(BIN)/hatchling build --target wheel
