"""Searching the index for every row of a frame: with the whole index on each worker, or shard by shard."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from math import ceil

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema

from rarecut.batching import bundles, with_added
from rarecut.lake.schemas import arrow_schema
from rarecut.runtime import shards
from rarecut.runtime.cache import WORKER_CACHE
from rarecut.runtime.neighbor_search import Encode, Found, IndexSearch
from rarecut.runtime.plans import Plan
from rarecut.runtime.shards import Batches, ShardSteps
from rarecut.spark.session_settings import setting

Finish = Callable[[pa.Table, Found], list[pa.Array]]


def search_frame(
    search: IndexSearch,
    frame: DataFrame,
    kept: Sequence[str],
    encode: Encode,
    finish: Finish,
    added: pa.Schema,
    *,
    with_vectors: bool = False,
) -> DataFrame:
    """One row for each of the frame's, which is read once: the `kept` columns, then the `added` ones.

    `encode` gives the queries of some rows. `finish` gives their added columns, from their kept columns and what
    was found, which holds their vectors only `with_vectors`.
    """
    stored, neighbors, members = search.stored, search.neighbors, search.members
    if not search.plan.packed:

        def search_whole(rows: pa.Table) -> list[pa.Array]:
            index = WORKER_CACHE.load(stored, stored.blocks, members=members).search
            return finish(rows, neighbors.search_rows(index, rows, encode))

        return map_bundles(frame, kept, search_whole, added)

    kept_schema = frame.select(*kept).schema
    steps = ShardSteps(search, arrow_schema(kept_schema), with_vectors)

    def answer(batches: Batches) -> Iterator[pa.RecordBatch]:
        for rows, found in steps.answer_rows(batches):
            yield from with_added(rows, finish(rows, found), added.names)

    visits = _map_in_task(frame, partial(steps.route_to_home_shards, encode), shards.HOME_VISITS)
    visits = _map_in_task(_deliver(visits, search.plan), steps.find_bounds, shards.BOUNDED_VISITS)
    records = _map_in_task(_deliver(visits, search.plan, distinct=True), steps.find_nearest, shards.RECORDS)
    records = records.repartition(F.coalesce("sender", F.hash("query")))
    records = records.sortWithinPartitions(F.col("sender").isNull(), "query")
    visits = records.mapInArrow(steps.route_to_common_shards, from_arrow_schema(shards.COMMON_VISITS))
    nullable = [T.StructField(field.name, field.dataType) for field in kept_schema]
    mixed = T.StructType([*from_arrow_schema(shards.ROWS_AND_RECORDS), *nullable])
    rows = _deliver(visits, search.plan).mapInArrow(steps.search_common, mixed)
    rows = rows.repartition("digest").sortWithinPartitions("digest", F.asc_nulls_first("status"))
    return rows.mapInArrow(answer, T.StructType([*kept_schema, *from_arrow_schema(added)]))


def _deliver(visits: DataFrame, plan: Plan, *, distinct: bool = False) -> DataFrame:
    """Send visits to their shards, parcels first. Where shards are few, several tasks serve each."""
    partitions = setting(visits.sparkSession, "spark.sql.shuffle.partitions")
    tasks = ceil(8 * (int(partitions) if partitions.isdigit() else 200) / plan.shards)
    task = F.coalesce("sender", F.pmod(F.xxhash64("query"), F.lit(tasks)))
    visits = visits.withColumn("task", task).repartition("shard", "task")
    order = F.asc_nulls_first("shard"), "cell", F.when(F.col("sender").isNotNull(), F.col("query"))
    return (visits.distinct() if distinct else visits).drop("task").sortWithinPartitions(*order)


def map_bundles(
    frame: DataFrame, kept: Sequence[str], add: Callable[[pa.Table], list[pa.Array]], added: pa.Schema
) -> DataFrame:
    """The `kept` columns, and those that `add` gives for many rows at a time."""

    def each_bundle(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for rows in map(pa.Table.from_batches, bundles(batches)):
            yield from with_added(rows.select(kept), add(rows), added.names)

    return frame.mapInArrow(each_bundle, T.StructType([*frame.select(*kept).schema, *from_arrow_schema(added)]))


def _map_in_task(frame: DataFrame, step: Callable[[int, Batches], Batches], schema: pa.Schema) -> DataFrame:
    def run(batches: Batches) -> Iterator[pa.RecordBatch]:
        task = TaskContext.get()
        assert task is not None
        yield from step(task.partitionId(), batches)

    return frame.mapInArrow(run, from_arrow_schema(schema))
