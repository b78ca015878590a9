PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

export DAGSTER_DISABLE_TELEMETRY := 1

.PHONY: airflow airflow-celery check-airflow-ui check-airflow-celery
.PHONY: stress bench demo test lint dagster dagster-celery check-dagster-ui check-dagster-celery

demo: $(INSTALLED)
	$(BIN)/python -m deployments.demo

dagster: $(INSTALLED)
	$(BIN)/python -m deployments.dagster_cluster $(PORT:%=--port %)

dagster-celery: $(INSTALLED)
	$(BIN)/python -m deployments.dagster_cluster --celery $(PORT:%=--port %)

check-dagster-ui check-dagster-celery: check-dagster-%: $(INSTALLED)
	$(BIN)/python -m deployments.dagster_cluster.checks $*

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadgroup

bench: $(INSTALLED) .venv-peers/.installed
	$(BIN)/python -m benchmarks $(ARGS)

.venv-peers/.installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@

LAKES ?= delta,iceberg,parquet
SLICE ?= asset_lib/testing/behaviour tests/stress/test_races.py tests/stress/test_kills.py tests/stress/test_model.py

.PHONY: test-lakes docs
test-lakes: $(INSTALLED)
	DESTINATIONS=$(LAKES) $(BIN)/pytest -n 2 $(SLICE)

docs: $(INSTALLED)
	$(BIN)/python -m tests.destinations.capabilities_table

stress: $(INSTALLED)
	STRESS=full $(BIN)/pytest -n 2 -rfP tests/stress

airflow: $(INSTALLED)
	$(BIN)/python -m deployments.airflow_cluster $(if $(PORT),--port $(PORT))

airflow-celery: $(INSTALLED)
	$(BIN)/python -m deployments.airflow_cluster --celery $(if $(PORT),--port $(PORT))

check-airflow-ui check-airflow-celery: check-airflow-%: $(INSTALLED)
	$(BIN)/python -m deployments.airflow_cluster.checks $*

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing asset-lib, Dagster and Airflow into .venv. The first time takes a few minutes."
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
