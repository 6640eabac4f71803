PYTHON ?= python3
WORKERS ?= 2
NEWEST := .venv
OLDEST := .venv-spark35
LAKES := .venv-spark41

# Spark 3.5, with the lowest version declared of every other dependency, runs every job, and Delta, Iceberg and S3.
ON_OLDEST := tests/neighbors/test_index.py tests/neighbors/test_codes.py::test_codes_rule_out_no_neighbour \
	tests/screen/test_trees.py tests/explaining/test_reasons.py tests/policies/test_policies.py \
	tests/training/test_index_building.py tests/spark/test_train_and_score.py tests/spark/test_history.py \
	tests/commands/test_queue.py::test_the_queue_is_what_was_published_with_each_cases_money \
	tests/spark/test_history_spill.py::test_workers_read_the_files_and_risks_still_pass_between_keys \
	tests/commands/test_backfill.py::test_a_backfill_equals_its_nights_with_history_quiet_days_and_a_cap \
	tests/platforms/test_kinds_of_spark.py::test_every_job_runs_on_a_local_spark \
	tests/platforms/test_spark_submit.py::test_training_from_a_zip_prints_one_json_object_and_no_log \
	tests/platforms/test_spark_submit.py::test_a_kernel_in_a_zip_compiles_and_runs_again_whether_or_not_it_can_be_cached \
	tests/platforms/test_lake_formats.py tests/platforms/test_killed_writers.py
# Spark 4.1 runs Delta and Iceberg, whose jars lag behind the newest Spark. Azure needs no Spark.
ON_LAKES := tests/platforms/test_lake_formats.py tests/platforms/test_azure.py
PYTEST := pytest --numprocesses $(WORKERS) --dist loadgroup --no-loadscope-reorder --durations 20

# Every Spark worker imports its libraries, which is slow without cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick test-spark35 test-spark41 test-cluster lint setup java java-spark35 java-spark41 browser azurite hadoop

demo: $(NEWEST)/.spark java
	. $(NEWEST)/bin/activate && rarecut demo --out demo

test: $(NEWEST)/.test java browser
	. $(NEWEST)/bin/activate && $(PYTEST)

test-quick: $(NEWEST)/.test java
	. $(NEWEST)/bin/activate && $(PYTEST) -m "not platform and not slow"

test-spark35: $(OLDEST)/.test java-spark35
	. $(OLDEST)/bin/activate && $(PYTEST) $(ON_OLDEST)

test-spark41: $(LAKES)/.test java-spark41 azurite
	. $(LAKES)/bin/activate && $(PYTEST) $(ON_LAKES)

test-cluster: $(LAKES)/.test java-spark41 hadoop
	. $(LAKES)/bin/activate && pytest --durations 5 tests/platforms/test_cluster.py

lint: $(NEWEST)/.lint
	$(NEWEST)/bin/ruff check .
	$(NEWEST)/bin/ruff format --check .
	$(NEWEST)/bin/mypy

setup: $(NEWEST)/.test $(NEWEST)/.lint $(OLDEST)/.test $(LAKES)/.test java java-spark35 java-spark41 browser azurite hadoop

java: | $(NEWEST)/bin/uv
	@. $(NEWEST)/bin/activate && python scripts/install_tool.py java 17 21

# Spark 3.5 cannot use Arrow on Java 21.
java-spark35: $(OLDEST)/.test | java
	@. $(OLDEST)/bin/activate && python scripts/install_tool.py java 17

java-spark41: $(LAKES)/.test | java
	@. $(LAKES)/bin/activate && python scripts/install_tool.py java 17

browser azurite hadoop: | $(NEWEST)/bin/uv
	@$(NEWEST)/bin/python scripts/install_tool.py $@

$(NEWEST)/bin/uv:
	$(PYTHON) -m venv $(NEWEST)
	$(NEWEST)/bin/pip install --quiet py-rattler uv

INSTALL := $(NEWEST)/bin/uv pip install --quiet

$(NEWEST)/.spark: pyproject.toml | $(NEWEST)/bin/uv
	$(INSTALL) --python $(NEWEST) --compile-bytecode --editable ".[spark]" py-rattler
	@touch $@

$(NEWEST)/.test $(NEWEST)/.lint: $(NEWEST)/.%: pyproject.toml | $(NEWEST)/bin/uv
	$(INSTALL) --python $(NEWEST) --editable ".[spark,mlflow,$*]"
	@touch $@

$(OLDEST)/.test: pyproject.toml | $(NEWEST)/bin/uv
	$(PYTHON) -m venv --without-pip $(OLDEST)
	$(NEWEST)/bin/uv pip compile --quiet --python $(OLDEST) --resolution lowest-direct --no-deps --no-header --no-annotate \
		--extra spark --no-emit-package pyspark pyproject.toml >$(OLDEST)/lowest.txt
	$(INSTALL) --python $(OLDEST) --editable ".[test,test-lakes]" "pyspark==3.5.*" --constraint $(OLDEST)/lowest.txt
	@touch $@

$(LAKES)/.test: pyproject.toml | $(NEWEST)/bin/uv
	$(PYTHON) -m venv --without-pip $(LAKES)
	$(INSTALL) --python $(LAKES) --editable ".[test,test-cluster]"
	@touch $@
