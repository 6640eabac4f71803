"""The scores that a cut is tuned on: each training row's, without itself, its group and the rows near it in time."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rarecut.arrays import Floats, Vectors
from rarecut.batching import to_lists
from rarecut.neighbors.index import Queries
from rarecut.neighbors.layout import flat
from rarecut.runtime.index_building import Reference
from rarecut.snn import SNNWeights
from rarecut.spark.inputs.columns import GROUP, KEY, KIND, SCORE, TIME, WEIGHT
from rarecut.spark.search.plans import Search
from rarecut.spark.workspace import staged

log = logging.getLogger(__name__)

AMOUNT, DAY = "_rarecut_amount", "_rarecut_day"


class LeftOutScores(NamedTuple):
    """`frame` holds SCORE, KIND, WEIGHT and the columns asked for beside them."""

    frame: DataFrame
    snn: SNNWeights | None = None
    snn_summary: dict[str, Any] | None = None


@contextmanager
def left_out_scores(
    rows: DataFrame,
    inputs: list[Column],
    beside: Mapping[str, Column],
    reference: Reference,
    search: Search,
    probe_radius: float,
    fit_snn: Callable[[DataFrame], tuple[SNNWeights, dict[str, Any]]],
    staging: str,
) -> Iterator[LeftOutScores]:
    """Search once and stage the result. For SNN, `fit_snn` learns the weights from the staged distances."""
    neighbors = search.neighbors

    def encode(batch: pa.RecordBatch) -> tuple[Queries, np.ndarray]:
        vectors, statuses, held = reference(batch)
        return Queries.of(vectors, probe_radius, held), statuses

    def finish(batch: pa.RecordBatch, vectors: Vectors, statuses: np.ndarray, answers: Floats) -> list[pa.Array]:
        if neighbors.ranks:
            return [pa.array(statuses == 0), *map(to_lists, neighbors.distances(answers))]
        return [pa.array(neighbors.scores(answers, None), mask=statuses != 0)]

    log.info("Scoring the training rows")
    kept = [F.col(KIND), F.col(WEIGHT), *(value.alias(name) for name, value in beside.items())]
    added = T.StructType().add(SCORE, T.DoubleType())
    if neighbors.ranks:
        doubles = T.ArrayType(T.DoubleType())
        added = T.StructType().add("scored", T.BooleanType()).add("distances", doubles).add("at_zero", doubles)
        kept.append(F.col(KEY))
    working = [F.col(name) for name in (KEY, KIND, WEIGHT, GROUP, TIME)]
    with staged(search.run(rows, [*inputs, *working], kept, encode, finish, added), staging) as found:
        if not neighbors.ranks:
            yield LeftOutScores(found)
            return
        snn, summary = fit_snn(found.where("scored"))
        with staged(_snn_scores(found, snn, [KIND, WEIGHT, *beside]), staging) as scores:
            yield LeftOutScores(scores, snn, summary)


def _snn_scores(found: DataFrame, snn: SNNWeights, kept: list[str]) -> DataFrame:
    def score(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in filter(len, batches):
            distances = flat(batch["distances"]).reshape(len(batch), -1, len(snn.ranks))
            scores = snn.scores(distances, flat(batch["at_zero"]).reshape(len(batch), -1))
            column = pa.array(scores, mask=~np.asarray(batch["scored"]))
            yield pa.RecordBatch.from_arrays([*batch.select(kept).columns, column], [*kept, SCORE])

    return found.mapInArrow(score, T.StructType([*found.select(kept).schema]).add(SCORE, T.DoubleType()))
