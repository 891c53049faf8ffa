PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
IN_PARALLEL := --numprocesses auto --maxprocesses 4 --dist worksteal
BUILD_INPUTS := pyproject.toml setup.py $(wildcard $(addprefix fastdisc/_kernels/*/*.,pyx pxd pxi h))

.PHONY: demo test lint docs bench gpu wheel pictures clean differential harden bounds sanitize fuzz-svmlight fuzz-models

demo: $(VENV)/.built
	$(BIN)/fastdisc demo

test: $(VENV)/.with-test
	$(BIN)/pytest $(IN_PARALLEL) $(ARGS)

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The two variables would hold the peers to an older BLAS kernel.
ADELIE_PYTHON ?= $(abspath $(VENV))/adelie/bin/python
bench: $(VENV)/.with-bench $(VENV)/adelie
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE ADELIE_PYTHON=$(ADELIE_PYTHON) \
		$(BIN)/pytest benchmarks $(ARGS)

# adelie needs NumPy 1. Where it has no wheel, the benchmarks report it as missing.
$(VENV)/adelie: | $(BIN)/pip
	$(PYTHON) -m venv $@
	-$@/bin/pip install --quiet --only-binary :all: adelie threadpoolctl

# GPU_PYTHON may name an environment that has the right PyTorch already; see docs/how-to/gpu.md.
GPU_PYTHON ?= $(BIN)/python
FASTDISC_GPU ?= torch
gpu: $(if $(filter $(BIN)/python,$(GPU_PYTHON)),$(VENV)/.with-gpu-bench)
	FASTDISC_GPU=$(FASTDISC_GPU) $(GPU_PYTHON) -m pytest tests/device -k "not mock and not CPU"
	$(GPU_PYTHON) -m pytest benchmarks/test_gpu.py $(ARGS)

# For Linux; see docs/how-to/deploy.md. The check has only its own environment on its PATH, so no compiler.
WHEEL := $(abspath build/wheel)
WITHOUT_COMPILER := env -u PYTHONPATH PATH=$(WHEEL)/check/bin CC=false CXX=false
wheel: $(WHEEL)/tools/.installed
	rm -rf $(WHEEL)/plain $(WHEEL)/check dist/*.whl
	$(WHEEL)/tools/bin/python -m build --outdir $(WHEEL)/plain
	PATH="$(WHEEL)/tools/bin:$$PATH" auditwheel repair --strip --wheel-dir dist $(WHEEL)/plain/*.whl
	$(PYTHON) -m venv $(WHEEL)/check
	$(WITHOUT_COMPILER) pip install --quiet --only-binary :all: dist/*manylinux*.whl
	cd $(WHEEL)/check && $(WITHOUT_COMPILER) fastdisc demo

$(WHEEL)/tools/.installed:
	$(PYTHON) -m venv $(WHEEL)/tools
	$(WHEEL)/tools/bin/pip install --quiet build "auditwheel>=6.4" patchelf
	@touch $@

docs: $(VENV)/.with-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict
	@echo "Open build/site/index.html in a browser."

pictures: $(VENV)/.with-plot
	$(BIN)/python docs/site/draw_pictures.py

# Described in docs/how-it-works/hardening.md.
differential: $(VENV)/.with-test
	$(BIN)/python tests/differential/run.py $(ARGS)

HARDEN := build/harden
SANITIZED := $(HARDEN)/sanitized
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-wrapv -g1
FUZZ_OPTIONS := --findings $(HARDEN)/findings
# Numba's cache does not record whether a kernel was compiled with the checks.
WITH_BOUNDS := NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(abspath $(HARDEN))/numba
# Python loads libstdc++ late, and AddressSanitizer must find it at the start.
WITH_SANITIZERS = PYTHONPATH=$(abspath $(SANITIZED)) PYTHONSAFEPATH=1 \
	LD_PRELOAD="$(foreach lib,asan stdc++,$(shell $(CC) -print-file-name=lib$(lib).so))" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=2:abort_on_error=1 \
	UBSAN_OPTIONS=print_stacktrace=1:abort_on_error=1
REACHES_CYTHON := svmlight|tables\.codes|[Nn]ewton|[Rr]anker|(fd|fastdisc)\.metrics|import metrics|commands|\.cli|\.md|HOMES
CYTHON_TESTS = $(shell grep -rlE '$(REACHES_CYTHON)' tests --include='test_*.py')

harden: bounds sanitize fuzz-svmlight fuzz-models

bounds: $(VENV)/.with-test
	$(WITH_BOUNDS) $(BIN)/pytest $(IN_PARALLEL) $(ARGS)

# A sanitizer's report goes straight to the descriptor, which pytest must therefore leave alone.
sanitize: $(SANITIZED)/.copied
	$(WITH_SANITIZERS) $(BIN)/pytest --capture=sys $(CYTHON_TESTS) $(ARGS)

fuzz-svmlight: $(SANITIZED)/.copied
	$(WITH_SANITIZERS) $(BIN)/python fuzz/run.py svmlight $(FUZZ_OPTIONS) $(FUZZ)

fuzz-models: $(VENV)/.with-test
	$(WITH_BOUNDS) $(BIN)/python fuzz/run.py models $(FUZZ_OPTIONS) $(FUZZ)

$(SANITIZED)/.built: $(BUILD_INPUTS) | $(VENV)/.with-test
	$(BIN)/pip install --quiet "setuptools>=77" "Cython>=3.1"
	CFLAGS="$(SANITIZERS)" $(BIN)/python setup.py --quiet build_ext --force \
		--build-lib $(SANITIZED) --build-temp $(HARDEN)/objects
	@touch $@

# With their dates, so that Numba's cache stays valid.
$(SANITIZED)/.copied: $(SANITIZED)/.built $(shell find fastdisc -name '*.py')
	tar --create --format=posix --exclude='*.so' fastdisc | tar --extract --directory $(SANITIZED)
	@touch $@

clean:
	rm -rf $(VENV) build dist *.egg-info fastdisc/_kernels/*/*.so

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.built: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.with-%: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@ $(VENV)/.built
