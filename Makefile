PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard $(addprefix fastdisc/_kernels/*.,pyx pxd pxi h))

.PHONY: demo test lint bench pictures clean

demo: $(VENV)/.built
	$(BIN)/fastdisc demo

test: $(VENV)/.with-test
	$(BIN)/pytest $(ARGS)

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The two variables would hold the peers to an older BLAS kernel.
bench: $(VENV)/.with-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/pytest benchmarks $(ARGS)

pictures: $(VENV)/.with-plot
	$(BIN)/python docs/draw_pictures.py

clean:
	rm -rf $(VENV) build dist *.egg-info fastdisc/_kernels/*.so

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.built: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.with-%: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@ $(VENV)/.built
