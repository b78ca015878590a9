PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# uv, since pip takes minutes to resolve both hosts together.
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode

export DAGSTER_DISABLE_TELEMETRY := 1

.PHONY: airflow airflow-celery check-airflow-ui check-airflow-celery
.PHONY: check-dbt stress bench demo test lint dagster dagster-celery check-dagster-ui check-dagster-celery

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

check-dbt: $(INSTALLED) .venv-peers/.installed
	$(BIN)/python -m tests.models.dbt_parity .venv-peers/bin/dbt $(ARGS)

bench: $(INSTALLED) .venv-peers/.installed
	$(BIN)/python -m benchmarks $(ARGS)

.venv-peers/.installed: benchmarks/peers.txt | $(INSTALLED)
	$(PYTHON) -m venv .venv-peers
	$(INSTALL) --python .venv-peers/bin/python --requirement $<
	touch $@

.PHONY: check-spark
check-spark: $(INSTALLED) .venv-spark/.installed
	APACHE_SPARK=.venv-spark $(BIN)/pytest tests/models/test_spark.py -k "not sail_cluster"

.venv-spark/.installed: | $(INSTALLED)
	$(PYTHON) -m venv .venv-spark
	$(INSTALL) --python .venv-spark/bin/python "pyspark==4.2.0"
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
	$(BIN)/pip install --quiet uv
	$(INSTALL) --python $(BIN)/python --editable ".[dev]"
	touch $@
