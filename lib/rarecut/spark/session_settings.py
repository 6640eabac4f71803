"""Reading a Spark setting that a managed platform may hide."""

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession


def setting(spark: SparkSession, name: str) -> str:
    """The setting's value, or "" where it is unset or, as on serverless compute, may not be read."""
    try:
        return spark.conf.get(name) or ""
    except PySparkException:
        return ""
