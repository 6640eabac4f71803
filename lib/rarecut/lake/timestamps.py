"""Having Spark write zoned times in microseconds. By default it writes INT96, which pandas misreads after 2262."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

SETTING = "spark.sql.parquet.outputTimestampType"  # a writer's option of this name is overridden by the session's
_lock = threading.Lock()
_writers: Counter[int] = Counter()
_found: dict[int, str | None] = {}


@contextmanager
def in_microseconds(spark: SparkSession) -> Iterator[None]:
    """The last of a session's writers to finish puts the setting back. Serverless Spark forbids it, and is left so."""
    session = id(spark)
    with _lock, suppress(PySparkException):
        _writers[session] += 1
        if _writers[session] == 1:
            found = spark.conf.get(SETTING, None)
            spark.conf.set(SETTING, "TIMESTAMP_MICROS")
            _found[session] = found
    try:
        yield
    finally:
        with _lock:
            _writers[session] -= 1
            if not _writers[session] and session in _found:
                if (found := _found.pop(session)) is None:
                    spark.conf.unset(SETTING)
                else:
                    spark.conf.set(SETTING, found)
