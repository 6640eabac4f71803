"""A few of a user's rows on the driver, to be shown."""

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from rarecut.spark.inputs.columns import TEXT, TIMES
from rarecut.spark.workspace import collect_table


def collected(frame: DataFrame) -> pa.Table:
    """As `collect_table`, whatever dots or backticks the names hold."""
    return collect_table(frame.toDF(*(f"c{place}" for place in range(len(frame.columns))))).rename_columns(
        frame.columns
    )


def plain_columns(frame: DataFrame) -> list[str]:
    """Those whose values fit in a cell."""
    plain = (T.NumericType, T.BooleanType, *TEXT, *TIMES)
    return [field.name for field in frame.schema if isinstance(field.dataType, plain)]
