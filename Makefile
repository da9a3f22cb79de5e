PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# The source in the shape in which it installs. From the checkout, mypy would miss two packages.
INSTALLED := build/installed

.PHONY: demo test lint benchmark

demo: $(VENV)/ready
	$(BIN)/tensorplay demo

test: $(VENV)/ready
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(INSTALLED) && mkdir -p $(INSTALLED)
	cp -R pyproject.toml tensorplay $(INSTALLED)/ && cp -R graph registry $(INSTALLED)/tensorplay/
	cd $(INSTALLED) && ../../$(BIN)/mypy --cache-dir ../mypy tensorplay
	cd $(INSTALLED) && ../../$(BIN)/lint-imports --no-cache

benchmark: $(VENV)/ready .venv-benchmark/ready
	$(BIN)/python benchmarks/aggregation.py
	.venv-benchmark/bin/python benchmarks/compare.py

$(VENV)/ready: EXTRAS := pocl,demo,dev
.venv-benchmark/ready: EXTRAS := benchmark

%/ready: setup.cfg pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"TensorPlay needs Python 3.11 or newer; name one with: make PYTHON=python3.11")'
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --disable-pip-version-check --editable '.[$(EXTRAS)]'
	touch $@
