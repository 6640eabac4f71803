"""Searching the index for every row of a frame, under either plan."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rarecut.arrays import Floats
from rarecut.batching import bundles, to_binary
from rarecut.neighbors.index import Queries
from rarecut.neighbors.layout import flat, starts
from rarecut.neighbors.sharding import pack_queries
from rarecut.runtime import shards as shard_steps
from rarecut.runtime.cache import WORKER_CACHE
from rarecut.runtime.neighbor_search import NeighborSearch
from rarecut.runtime.plans import Plan
from rarecut.runtime.shards import ShardSteps
from rarecut.spark.session_settings import setting
from rarecut.store.index_files import StoredIndex

Statuses = np.ndarray
Encode = Callable[[pa.RecordBatch], tuple[Queries, Statuses]]
Finish = Callable[[pa.RecordBatch, np.ndarray, Statuses, Floats], list[pa.Array]]


@dataclass(frozen=True)
class Search:
    """`width` is the vectors'. `leaves_out` and `members` are as in ShardSteps."""

    stored: StoredIndex
    plan: Plan
    neighbors: NeighborSearch
    width: int
    leaves_out: bool = False
    members: bool = False

    def run(
        self,
        frame: DataFrame,
        inputs: list[Column],
        kept: list[Column],
        encode: Encode,
        finish: Finish,
        added: T.StructType,
    ) -> DataFrame:
        """One row for each of the frame's: the `kept` columns, then the `added` ones.

        `encode` gets a batch with the `inputs`, and gives its queries and their statuses. `finish` gets a batch with
        the kept columns, their vectors, statuses and answers, and gives the added columns.
        """
        kept_schema = frame.select(kept).schema
        names = kept_schema.names
        others = [own for own, name in zip(inputs, frame.select(inputs).columns, strict=True) if name not in names]
        both = frame.select(*kept, *others)

        def output(batch: pa.RecordBatch, *found: np.ndarray) -> pa.RecordBatch:
            return pa.RecordBatch.from_arrays(
                [*batch.select(names).columns, *finish(batch, *found)], names + added_names
            )

        added_names, schema = added.names, T.StructType([*kept_schema, *added])
        if self.plan.packed:
            return self._sharded(frame.select(inputs), both, kept_schema, encode, output, schema)
        stored, neighbors, members = self.stored, self.neighbors, self.members

        def search(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for bundle in bundles(batches):
                encoded = [encode(batch) for batch in bundle]
                index = WORKER_CACHE.load(stored, stored.blocks, members=members).search
                answers = neighbors.search(index, Queries.joined([queries for queries, _ in encoded]))
                by_batch = np.split(answers, starts([len(batch) for batch in bundle])[1:-1])
                for batch, (queries, statuses), own in zip(bundle, encoded, by_batch, strict=True):
                    yield output(batch, queries.vectors, statuses, own)

        return both.mapInArrow(search, schema)

    def _sharded(
        self,
        inputs: DataFrame,
        with_kept: DataFrame,
        kept_schema: T.StructType,
        encode: Encode,
        output: Callable,
        schema: T.StructType,
    ) -> DataFrame:
        """A query's own bytes are its key. So retries and repeats need no row numbers, and no row is ever lost."""
        steps = ShardSteps(self.stored, self.plan.packed, self.neighbors, self.width, self.leaves_out, self.members)
        names, width = kept_schema.names, self.neighbors.width

        def route_to_home_shards(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in filter(len, batches):
                yield from steps.route_to_home_shards(encode(batch)[0])

        def with_query(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in filter(len, batches):
                queries, statuses = encode(batch)
                columns = [*batch.select(names).columns, to_binary(pack_queries(queries)), pa.array(statuses)]
                yield pa.RecordBatch.from_arrays(columns, [*names, "query", "status"])

        def with_answer(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in filter(len, batches):
                answers = np.zeros((len(batch), width))  # no record came back where no rare point was near
                answers[np.asarray(batch["answer"].is_valid())] = flat(batch["answer"]).reshape(-1, width)
                yield output(batch, steps.queries(batch).vectors, batch["status"].to_numpy(), answers)

        visits = inputs.mapInArrow(route_to_home_shards, shard_steps.HOME_VISITS)
        visits = self._deliver(visits).mapInArrow(steps.find_bounds, shard_steps.BOUNDED_VISITS)
        records = self._deliver(visits, distinct=True).mapInArrow(steps.find_nearest, shard_steps.RECORDS)
        visits = _merge(records).mapInArrow(steps.route_to_common_shards, shard_steps.COMMON_VISITS)
        records = self._deliver(visits).mapInArrow(steps.search_common, shard_steps.RECORDS)
        answers = _merge(records).mapInArrow(steps.settle, shard_steps.ANSWERS)

        keyed = T.StructType([*kept_schema]).add("query", T.BinaryType()).add("status", T.ByteType())
        rows = with_kept.mapInArrow(with_query, keyed)
        # Never broadcast: that would pass the answers through the driver.
        return rows.join(answers.hint("merge"), "query", how="left").mapInArrow(with_answer, schema)

    def _deliver(self, visits: DataFrame, *, distinct: bool = False) -> DataFrame:
        """Send visits to their shards. Where shards are few, several tasks serve each, so that all cores work."""
        partitions = setting(visits.sparkSession, "spark.sql.shuffle.partitions")
        tasks = ceil(8 * (int(partitions) if partitions.isdigit() else 200) / self.plan.shards)
        visits = visits.withColumn("task", F.pmod(F.xxhash64("query"), F.lit(tasks))).repartition("shard", "task")
        return (visits.distinct() if distinct else visits).drop("task").sortWithinPartitions("shard", "cell")


def _merge(records: DataFrame) -> DataFrame:
    return records.groupBy("query").agg(F.collect_list("hits").alias("hits"))
