# The tests need h5py, which has no build for Python 3.15, so the default is the version in .python-version.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv
BIN := $(VENV)/bin

# pip compiles no bytecode here, so Python must cache it: otherwise each subprocess of the tests compiles JAX again.
unexport PYTHONDONTWRITEBYTECODE

# Without "eager", pip keeps the NumPy that `make demo` installed, and downgrades numba to a release that allows it.
INSTALL := $(BIN)/pip install --quiet --no-compile --upgrade --upgrade-strategy eager --editable
PYTEST := $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal
QUICK := tests/io tests/model tests/penalties tests/data/test_input.py tests/solver/test_loop.py \
	tests/solver/test_references.py tests/selection/test_default.py tests/results

.PHONY: demo quick test lint notebooks

demo: $(VENV)/.core
	$(BIN)/jaxpl demo

# The readers, the objectives, the solver against references, the default rule, and results.
quick: $(VENV)/.test
	$(PYTEST) $(QUICK)

test: $(VENV)/.test
	$(PYTEST)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Runs the notebooks again and stores their figures.
notebooks: $(VENV)/.test
	$(BIN)/jupyter-execute --inplace notebooks/*.ipynb

$(BIN)/pip:
	@$(PYTHON) -c "" 2>/dev/null || { \
		echo "Cannot run $(PYTHON). Install Python $(PYTHON_VERSION) with 'uv python install $(PYTHON_VERSION)'," \
			"'pyenv install $(PYTHON_VERSION)' or your package manager, or pass PYTHON=/path/to/python to make." >&2; \
		exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/pip
	$(INSTALL) .
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/pip
	$(INSTALL) ".[test,lint]"
	touch $@ $(VENV)/.core
