PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# The source in the shape in which it installs. From the checkout, mypy would miss two packages.
INSTALLED := build/installed
RESULTS := build/results.jsonl

.PHONY: demo test slow oracle lint benchmark docs snapshots

# The demo installs only what it needs, so that no package for the tests can stand in its way.
demo: $(VENV)/demo-ready
	$(BIN)/tensorplay demo

# Many tests start Python, which would compile the package each time if it may not write bytecode.
test: $(VENV)/ready
	$(BIN)/python -m compileall -q tensorplay graph registry
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal

slow: $(VENV)/ready
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 -m slow

oracle: .venv-peers/ready
	.venv-peers/bin/python -m pytest --numprocesses auto --maxprocesses 8 -m oracle

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(INSTALLED) && mkdir -p $(INSTALLED)
	cp -R pyproject.toml tensorplay tests/typed $(INSTALLED)/ && cp -R graph registry $(INSTALLED)/tensorplay/
	cd $(INSTALLED) && ../../$(BIN)/mypy --cache-dir ../mypy tensorplay typed
	cd $(INSTALLED) && ../../$(BIN)/lint-imports --no-cache

benchmark: $(VENV)/ready .venv-peers/ready
	rm -f $(RESULTS)
	$(BIN)/python benchmarks/aggregation.py
	$(BIN)/python benchmarks/derivatives.py
	-$(BIN)/python benchmarks/costs.py
	-$(BIN)/python benchmarks/startup.py
	.venv-peers/bin/python benchmarks/onnx_model.py --save $(RESULTS)
	-.venv-peers/bin/python benchmarks/language_model.py
	-.venv-peers/bin/python benchmarks/scale.py --peers
	-$(BIN)/python benchmarks/feature_scale.py
	-.venv-peers/bin/python benchmarks/compare.py --device opencl
	-.venv-peers/bin/python benchmarks/sweep.py --save $(RESULTS)
	-.venv-peers/bin/python benchmarks/sparsity.py --save $(RESULTS)
	-.venv-peers/bin/python benchmarks/networks.py --save $(RESULTS)
	-.venv-peers/bin/python benchmarks/sweep.py --particular
	.venv-peers/bin/python benchmarks/call_overhead.py
	-.venv-peers/bin/python benchmarks/compare.py --science --save $(RESULTS)
	-.venv-peers/bin/python benchmarks/solvers.py lotka_volterra --save $(RESULTS)
	-.venv-peers/bin/python benchmarks/solvers.py robertson --save $(RESULTS)
	-.venv-peers/bin/python benchmarks/solvers.py fisher --save $(RESULTS)
	-.venv-peers/bin/python benchmarks/solvers.py fisher_stiff --rtol 1e-6 --save $(RESULTS)
	-.venv-peers/bin/python benchmarks/solvers.py network --save $(RESULTS)
	-.venv-peers/bin/python benchmarks/compare.py --save $(RESULTS)
	$(BIN)/python benchmarks/chart.py $(RESULTS) docs/speed.svg

docs: $(VENV)/docs-ready
	$(BIN)/python docs/site/build.py build/docs

# The committed files that are generated: the op reference, and the list of public names.
snapshots: $(VENV)/ready
	$(BIN)/tensorplay ops --provider tensorplay --markdown > docs/ops.md
	PYTHONPATH=.:tests $(BIN)/python tests/project/test_public_names.py

$(VENV)/demo-ready: EXTRAS := pocl,demo
$(VENV)/docs-ready: EXTRAS := onnx,docs
$(VENV)/ready: EXTRAS := pocl,mpi,onnx,svg,demo,examples,docs,dev
.venv-peers/ready: EXTRAS := peers,pocl,dev

$(VENV)/demo-ready $(VENV)/docs-ready $(VENV)/ready .venv-peers/ready: setup.cfg pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"TensorPlay needs Python 3.11 or newer; name one with: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable '.[$(EXTRAS)]'
	touch $@
