PYTHON ?= python3
WORKERS ?= 2
NEWEST := .venv
OLDEST := .venv-spark35

# Spark 3.5 with NumPy 1.x runs the main job, and Delta, Iceberg and S3, whose jars lag behind the newest Spark.
ON_OLDEST := tests/neighbors tests/spark/test_train_and_score.py tests/spark/test_history.py \
	tests/platforms/test_spark_submit.py tests/platforms/test_lake_formats.py tests/platforms/test_killed_writers.py
PYTEST := pytest --numprocesses $(WORKERS) --dist loadgroup --no-loadscope-reorder

# Every Spark worker imports its libraries, which is slow without cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick test-spark35 lint setup java java-spark35 browser

demo: $(NEWEST)/.spark java
	. $(NEWEST)/bin/activate && rarecut demo --out demo

test: $(NEWEST)/.test java browser
	. $(NEWEST)/bin/activate && $(PYTEST)

test-quick: $(NEWEST)/.test java
	. $(NEWEST)/bin/activate && $(PYTEST) -m "not platform and not slow"

test-spark35: $(OLDEST)/.test java-spark35
	. $(OLDEST)/bin/activate && $(PYTEST) $(ON_OLDEST)

lint: $(NEWEST)/.lint
	$(NEWEST)/bin/ruff check .
	$(NEWEST)/bin/ruff format --check .
	$(NEWEST)/bin/mypy

setup: $(NEWEST)/.test $(NEWEST)/.lint $(OLDEST)/.test java java-spark35 browser

java: | $(NEWEST)/bin/uv
	@. $(NEWEST)/bin/activate && python scripts/install_tool.py java 17 21

# Spark 3.5 cannot use Arrow on Java 21.
java-spark35: $(OLDEST)/.test | java
	@. $(OLDEST)/bin/activate && python scripts/install_tool.py java 17

browser: | $(NEWEST)/bin/uv
	@$(NEWEST)/bin/python scripts/install_tool.py browser

$(NEWEST)/bin/uv:
	$(PYTHON) -m venv $(NEWEST)
	$(NEWEST)/bin/pip install --quiet py-rattler uv

INSTALL := $(NEWEST)/bin/uv pip install --quiet

$(NEWEST)/.spark: pyproject.toml | $(NEWEST)/bin/uv
	$(INSTALL) --python $(NEWEST) --compile-bytecode --editable ".[spark]" py-rattler
	@touch $@

$(NEWEST)/.test $(NEWEST)/.lint: $(NEWEST)/.%: pyproject.toml | $(NEWEST)/bin/uv
	$(INSTALL) --python $(NEWEST) --editable ".[spark,$*]"
	@touch $@

$(OLDEST)/.test: pyproject.toml | $(NEWEST)/bin/uv
	$(PYTHON) -m venv --without-pip $(OLDEST)
	$(INSTALL) --python $(OLDEST) --editable ".[test,test-lakes]" "pyspark==3.5.*" "numpy<2" "pyarrow<15"
	@touch $@
