"""Building the index on the executors, and setting how far its search probes."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rarecut.arrays import Floats, Vectors
from rarecut.batching import from_binary, numbers, runs, to_binary
from rarecut.errors import RarecutError
from rarecut.features import FeatureSpace
from rarecut.model.choice import Sample
from rarecut.model.reference import ReferenceRule
from rarecut.neighbors import Block, Calibration, LeaveOut, calibrate, calibration_rows
from rarecut.neighbors.blocks import BlockPlan
from rarecut.neighbors.fidelity import PROBE_RADII
from rarecut.neighbors.index import Queries, bound_scales
from rarecut.neighbors.partition import learn_cells
from rarecut.neighbors.sharding import pack_queries, unpack_queries
from rarecut.neighbors.vectors import check_total_weight
from rarecut.spark.batches import collect_table
from rarecut.spark.inputs.columns import GROUP, ID, KEY, KIND, TIME, WEIGHT
from rarecut.spark.search.plans import Search
from rarecut.store.index_files import StoredIndex, release, write_block, write_cells

log = logging.getLogger(__name__)

PLACED = "vector binary, block int, kind int, cell int, weight double, group bigint, time double, id string"
Reference = Callable[[pa.RecordBatch], tuple[Vectors, np.ndarray, LeaveOut]]


def reference_encoder(space: FeatureSpace, rule: ReferenceRule) -> Reference:
    """From a batch of training rows to their vectors, their statuses, and the rows as the index holds them."""

    def reference(batch: pa.RecordBatch) -> tuple[Vectors, np.ndarray, LeaveOut]:
        keys, groups, kinds = (numbers(batch, name, np.int64, -1) for name in (KEY, GROUP, KIND))
        weights, times = (numbers(batch, name, np.float64, np.nan) for name in (WEIGHT, TIME))
        return *space.encode(batch, keys, groups, times), rule.apply(keys, kinds, weights, groups, times)

    return reference


def build_index(
    rows: DataFrame,
    inputs: list[Column],
    reference: Reference,
    sample: Sample,
    counts: Sequence[float],
    folder: str,
    *,
    family: str,
    seed: int,
    members: bool,
) -> tuple[StoredIndex, float]:
    """Write the index of the labelled rows, and return it with its total weight. The driver sees only block sizes."""
    log.info("Building the index")
    cells = learn_cells(sample.vectors, round(sum(counts)), family, seed)
    plan = BlockPlan.of(cells, sample.vectors, sample.kinds, counts)

    def place(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            vectors, statuses, held = reference(batch)
            cell, block = plan.place(vectors, held.kinds)
            integers = {"block": block, "kind": held.kinds, "cell": cell}
            columns = {"vector": to_binary(vectors)} | {name: own.astype(np.int32) for name, own in integers.items()}
            columns |= {"weight": held.weights, "group": held.groups, "time": pa.array(held.times, from_pandas=True)}
            placed = pa.RecordBatch.from_pydict(columns | {"id": batch[ID]})
            yield placed.filter(pa.array((statuses == 0) & (held.kinds >= 0)))

    def write(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for number, parts in groupby(runs(batches, "block"), itemgetter(0)):
            table = pa.Table.from_batches(part for _, part in parts)
            block, checksums, weight = write_block(folder, plan, number, table, family, seed, members)
            yield pa.RecordBatch.from_pydict({"written": [json.dumps([block.model_dump(), checksums, weight])]})

    placed = rows.select(*inputs, ID, KEY, KIND, WEIGHT, GROUP, TIME).mapInArrow(place, PLACED)
    placed = placed.repartition("block").sortWithinPartitions("block")
    written = [json.loads(row.written) for row in placed.mapInArrow(write, "written string").collect()]
    written.sort(key=lambda entry: entry[0]["number"])
    blocks = tuple(Block(**block) for block, _, _ in written)
    if len({block.kind for block in blocks}) < len(counts):
        raise RarecutError(
            "One class has no row left for the index: all have an infinite feature, or were thinned away. Mend those "
            "values, or raise --max-reference."
        )
    check_total_weight(weight := sum(weight for _, _, weight in written))
    checksums = write_cells(folder, cells) | {name: sha for _, own, _ in written for name, sha in own.items()}
    return StoredIndex(folder, checksums, blocks, len(counts)), weight


def calibrate_search(
    spark: SparkSession, search: Search, sample: Sample, rule: ReferenceRule, fidelity: float, seed: int
) -> Calibration:
    """Set the probe radius on sampled training rows, each leaving out what it does in tuning. The plans agree."""
    if fidelity == 1 or len(search.stored.cells()) == 1:
        return Calibration()  # an index of one cell is searched exactly as fast
    log.info("Setting the probing")
    question = search.question
    rows = calibration_rows(sample.kinds, seed, None if question.ranks else question.k // rule.thinning)
    held = rule.apply(
        sample.keys[rows], sample.kinds[rows], sample.weights[rows], sample.groups[rows], sample.times[rows]
    )
    queries = Queries.of(sample.vectors[rows], 1.0, held)
    if search.plan.packed:
        return calibrate(_at_every_radius(spark, search, queries).__getitem__, sample.kinds[rows] > 0, fidelity)

    def gauge(probe_radius: float) -> Floats:
        index = search.stored.load(search.stored.blocks, members=search.members).search
        return question.gauge(
            question.ask(index, replace(queries, scales=bound_scales(probe_radius, len(rows))), n_jobs=-1)
        )

    try:
        return calibrate(gauge, sample.kinds[rows] > 0, fidelity)
    finally:
        release()


def _at_every_radius(spark: SparkSession, search: Search, queries: Queries) -> dict[float, Floats]:
    """One sharded search serves all radii, as its cost is mostly in starting."""
    records, question = pack_queries(queries), search.question
    dtype = records.dtype

    def encode(batch: pa.RecordBatch) -> tuple[Queries, np.ndarray]:
        scales = bound_scales(numbers(batch, "probe_radius", np.float64), len(batch))
        return replace(unpack_queries(from_binary(batch["record"], dtype)[0]), scales=scales), np.zeros(
            len(batch), np.int8
        )

    def finish(batch: pa.RecordBatch, vectors: Vectors, statuses: np.ndarray, answers: Floats) -> list[pa.Array]:
        return [pa.array(question.gauge(answers))]

    frame = spark.createDataFrame(
        list(enumerate(map(bytearray, to_binary(records).to_pylist()))), "row int, record binary"
    )
    frame = frame.withColumn("probe_radius", F.explode(F.array(*map(F.lit, PROBE_RADII))))
    kept: list[Column] = [F.col("row"), F.col("probe_radius").alias("at")]
    gauged = search.run(
        frame,
        [F.col("record"), F.col("probe_radius")],
        kept,
        encode,
        finish,
        T.StructType().add("gauge", T.DoubleType()),
    )
    table = collect_table(gauged).sort_by([("at", "ascending"), ("row", "ascending")])
    return dict(zip(PROBE_RADII, table["gauge"].to_numpy().reshape(len(PROBE_RADII), -1), strict=True))
