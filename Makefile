# Every target sets up what it needs in .venv. All paths are relative, so the checkout's own path
# may hold spaces.
PYTHON ?= python3
ARGS ?=

VENV := .venv/bin/python
INSTALL := $(VENV) -m pip install --quiet --disable-pip-version-check
PINS := .venv/pins.txt

# PettingZoo's own games import pygame.
TEST_TOOLS := build==1.6.1 hatchling==1.33.0 hypothesis==6.177.3 import-linter==2.18 \
	mpe2==1.2.0 mypy==2.5.0 pandas-stubs==3.1.2.261202 pygame-ce==2.5.8 pytest==9.2.0 \
	pytest-xdist==3.9.0 ruff==0.17.8 uv==0.13.15
PYTEST := $(VENV) -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile \
	--no-loadscope-reorder
CUDA := "numba-cuda[cu13]==0.30.4; sys_platform != 'darwin'"
HAS_GPU := $(shell nvidia-smi -L 2>/dev/null | grep -c '^GPU')
# Foundation, the economy's reference simulator, pins old versions of packages that it can do
# without. These are the ones it imports.
FOUNDATION := ai-economist==1.7.1 pycryptodome==4.8.0 GPUtil==1.4.0

.PHONY: run test test-fast lint resolve bench
.DELETE_ON_ERROR:

run: .venv/core.stamp $(if $(filter-out 0,$(HAS_GPU)),.venv/cuda.stamp)
	$(VENV) main.py --run-dir ./run $(ARGS)

test: .venv/test.stamp
	$(PYTEST) $(ARGS)

test-fast: .venv/test.stamp
	$(PYTEST) -m "not slow" $(ARGS)

lint: .venv/test.stamp
	$(VENV) -m ruff check .
	$(VENV) -m ruff format --check .
	$(VENV) -m mypy
	$(VENV) .venv/bin/lint-imports

resolve: .venv/test.stamp
	$(VENV) .ci/resolve.py $(TEST_TOOLS) $(CUDA)

bench: .venv/bench.stamp
	$(VENV) -m benchmarks $(ARGS)

$(VENV):
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("ermas needs Python 3.11 or newer. Name one, as in: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

# requirements.txt as pip constraints, which take neither extras nor the project itself.
$(PINS): requirements.txt | $(VENV)
	sed -e '/^-e/d' -e 's/\[[a-z,]*\]//' requirements.txt > $@

.venv/core.stamp: pyproject.toml $(PINS)
	@echo "Installing ermas into .venv. The first time takes a few minutes." >&2
	$(INSTALL) $$(grep -o '^torch==[0-9.]*' requirements.txt)
	$(INSTALL) --constraint $(PINS) --editable .
	touch $@

# If this fails, the run goes ahead on the CPU and says why.
.venv/cuda.stamp: .venv/core.stamp
	@echo "This machine has an NVIDIA GPU. Installing numba-cuda to use it." >&2
	-$(INSTALL) --constraint $(PINS) --editable ".[cuda]" $(CUDA) && touch $@

.venv/test.stamp: .venv/core.stamp Makefile
	$(INSTALL) --requirement requirements.txt $(TEST_TOOLS) $(CUDA)
	$(INSTALL) --no-deps $(FOUNDATION)
	touch $@

.venv/bench.stamp: .venv/test.stamp
	$(INSTALL) --constraint $(PINS) jax==0.10.2 stable-baselines3==2.9.2 supersuit==3.11.0
	touch $@
