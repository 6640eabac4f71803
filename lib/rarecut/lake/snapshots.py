"""The snapshot that a Delta or Iceberg table is at, so that every pass of a job reads one, and a model can name it."""

import re
from contextlib import suppress

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from rarecut.errors import RarecutError
from rarecut.filesystem import files
from rarecut.lake.java_errors import Py4JJavaError
from rarecut.lake.names import catalog_name, is_path, spark_path
from rarecut.lake.tables import describe, table_at, table_format
from rarecut.model.origin import InputTable

# A view, a shared table or one under a row filter may show no history, and is then read as it is.
NO_HISTORY = (PySparkException, Py4JJavaError, RarecutError)


def current_state(spark: SparkSession, name: str) -> InputTable:
    place = files.absolute(name) if is_path(name) else name
    format: str | None = None
    snapshot: int | None = None
    with suppress(*NO_HISTORY):
        format = (
            table_format(place) if is_path(name) else describe(spark, catalog_name(name)).get("Provider", "").lower()
        )
        if format == "iceberg":
            main = spark.table(f"{_catalog_name(spark, place)}.refs").where("name = 'main'").first()
            snapshot = main.snapshot_id if main else None
        elif format == "delta" and is_path(name):
            commits = (re.fullmatch(r"(\d+)\.json", entry) for entry in files.names(files.join(place, "_delta_log")))
            snapshot = max((int(commit[1]) for commit in commits if commit), default=None)
        elif format == "delta":
            snapshot = spark.sql(f"DESCRIBE HISTORY {catalog_name(name)} LIMIT 1").collect()[0].version
    return InputTable(name=place, format=format or None, snapshot=snapshot)


def at_snapshot(latest: DataFrame, table: InputTable) -> DataFrame:
    """`latest` is the same table, read as it is whenever a job runs."""
    spark = latest.sparkSession
    if table.snapshot is not None:
        with suppress(*NO_HISTORY):
            if table.format == "delta" and is_path(table.name):
                pinned = spark.read.load(spark_path(table.name), "delta", versionAsOf=table.snapshot)
            else:  # Spark 3.5 would ignore that option on a catalog table
                pinned = spark.sql(f"SELECT * FROM {_catalog_name(spark, table.name)} VERSION AS OF {table.snapshot:d}")
            if pinned.dtypes == latest.dtypes:  # an Iceberg snapshot lacks the columns that were added or renamed since
                return pinned
    return latest


def _catalog_name(spark: SparkSession, name: str) -> str:
    """Iceberg opens even a path through a catalog."""
    return table_at(spark, name, "iceberg").name if is_path(name) else catalog_name(name)
