"""Ids that occur more than once in a night, as when a file is loaded twice."""

from math import ceil

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rarecut.model.faults import Fault
from rarecut.spark.inputs.columns import column

IDS_COUNTED = 500_000  # A larger night is sampled by id, as shuffling all of them would cost a tenth of the job.


def repeated_ids(scored: DataFrame, id: str | None, rows: int) -> tuple[int, list[Fault]]:
    """How many ids repeat, among `rows` rows."""
    if id is None:
        return 0, []
    one_in, ids = ceil(rows / IDS_COUNTED), scored.select(column(id).alias("id")).dropna()
    if one_in > 1:
        ids = ids.where(F.pmod(F.xxhash64("id"), F.lit(one_in)) == 0)
    repeats = ids.groupBy("id").count().where(F.col("count") > 1)
    ((found, example),) = repeats.agg(F.count("*"), F.min(F.col("id").cast("string"))).collect()
    if not found:
        return 0, []
    message = (
        f"{'About ' * (one_in > 1)}{found * one_in:,} id(s) occur more than once in {id!r}, such as {example!r}, as "
        "if some rows had been loaded twice. Each copy is scored; under --max-alerts only one stays flagged."
    )
    return found * one_in, [Fault("repeated_ids", message)]
