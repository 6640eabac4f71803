PYTHON ?= python3
NEWEST := .venv
OLDEST := .venv-spark35

# Spark 3.5 with NumPy 1.x runs the main job, and Delta, Iceberg and S3, whose jars lag behind the newest Spark.
ON_OLDEST := tests/neighbors tests/spark/test_train_and_score.py tests/platforms/test_spark_submit.py \
	tests/platforms/test_lake_formats.py tests/platforms/test_killed_writers.py

.PHONY: demo test test-quick test-spark35 lint java

demo: java $(NEWEST)/.spark
	$(NEWEST)/bin/rarecut demo --out demo

test: java $(NEWEST)/.test
	$(NEWEST)/bin/pytest

test-quick: java $(NEWEST)/.test
	$(NEWEST)/bin/pytest -m "not platform"

test-spark35: java $(OLDEST)/.test
	$(OLDEST)/bin/pytest $(ON_OLDEST)

lint: $(NEWEST)/.lint
	$(NEWEST)/bin/ruff check .
	$(NEWEST)/bin/ruff format --check .
	$(NEWEST)/bin/mypy

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version >/dev/null 2>&1 || { \
		echo "Spark needs Java 17 or 21, and none was found. Install it, then run make again:"; \
		echo "  Debian, Ubuntu: sudo apt install openjdk-17-jre-headless"; \
		echo "  macOS:          brew install --cask temurin@17"; exit 1; } >&2

$(NEWEST)/bin/uv:
	$(PYTHON) -m venv $(NEWEST)
	$(NEWEST)/bin/pip install --quiet uv

INSTALL := $(NEWEST)/bin/uv pip install --quiet --compile-bytecode

$(NEWEST)/.spark $(NEWEST)/.test $(NEWEST)/.lint: $(NEWEST)/.%: pyproject.toml | $(NEWEST)/bin/uv
	$(INSTALL) --python $(NEWEST) --editable ".[spark,$*]"
	@touch $@

$(OLDEST)/.test: pyproject.toml | $(NEWEST)/bin/uv
	$(PYTHON) -m venv $(OLDEST)
	$(INSTALL) --python $(OLDEST) --editable ".[test,test-lakes]" "pyspark==3.5.*" "numpy<2" "pyarrow<15"
	@touch $@
