PYTHON ?= python3
BIN := .venv/bin
# Without the extras torch and cuda, their tests are skipped.
EXTRAS ?= dev
OLDEST_VENV := .venv-oldest
# The newest Python for which MindQuantum has a wheel.
PEERS_PYTHON ?= python3.11

.PHONY: reports demo docs test test-oldest test-installed lint peers

demo: .venv/installed
	$(BIN)/qcl continual --strategy ewc --strategy none
	@echo "The same experiment on a simulated device, inside IBM's free allowance:"
	@echo "  $(BIN)/qcl continual --device fake_fez --max-qpu-seconds 600"

docs: .venv/installed-dev
	$(BIN)/pip install -q -e '.[docs]'
	$(BIN)/mkdocs build

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto

test-oldest: $(OLDEST_VENV)/installed
	$(OLDEST_VENV)/bin/pytest -q -n auto

test-installed: .venv/installed-dev
	$(BIN)/pytest -q -n auto tests/installed

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The simulators that the benchmarks compare with, in the versions behind docs/speed.md.
peers:
	$(PEERS_PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q tensorcircuit-ng==1.11.0 jax==0.10.2 mindquantum==0.12.0 qulacs==0.6.14 pennylane==0.45.1

DEVICES := --device fake_fez --device fake_kingston --device fake_miami

reports: .venv/installed
	for model in hea real qcnn generic reqnn hybrid reqnn-xx; do \
		$(BIN)/qcl transpile --model $$model $(DEVICES) --no-exports || exit; \
	done
	$(BIN)/qcl transpile --model hea --topology ring --layers 10 --pixel-order rows --loader exact $(DEVICES) --no-exports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -q -e '.[$(EXTRAS)]'
	touch $@

# The test tools have no floors, so they are added afterwards, in their newest versions.
$(OLDEST_VENV)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install -q uv
	$(@D)/bin/uv pip install -q --python $(@D) --resolution lowest-direct -e '.[dask]'
	$(@D)/bin/uv pip install -q --python $(@D) -e '.[$(EXTRAS)]'
	touch $@
