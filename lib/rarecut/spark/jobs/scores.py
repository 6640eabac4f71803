"""A frame's scores under a model, from its index or from the column of an outside model."""

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rarecut.arrays import Floats, Vectors
from rarecut.errors import RarecutError
from rarecut.features import STATUSES
from rarecut.model.version import Model
from rarecut.neighbors.index import Queries
from rarecut.runtime.explanations import explain
from rarecut.runtime.neighbor_search import NeighborSearch
from rarecut.runtime.plans import choose_plan
from rarecut.spark.inputs.columns import ID, SCORE, column, require_columns
from rarecut.spark.inputs.features import feature_inputs
from rarecut.spark.search.plans import Search
from rarecut.store.index_files import StoredIndex

STATUS = "_rarecut_status"
NEAREST_CLASS, NEIGHBORS = "_rarecut_nearest_class", "_rarecut_neighbors"
NEIGHBOR = T.StructType().add("id", T.StringType()).add("distance", T.DoubleType())


def with_scores(
    rows: DataFrame, kept: list[Column], model: Model, neighbors: int, plan: str, index_memory: str | int
) -> DataFrame:
    """The kept columns, SCORE and STATUS; NEAREST_CLASS and NEIGHBORS where they apply. Neighbours need ID kept."""
    if (scorer := model.scorer) is None:
        return _outside_scores(rows, kept, str(model.roles.score))
    space, snn, probe_radius, threshold, seed = scorer.space, scorer.snn, scorer.reach, model.threshold, model.seed
    stored, kinds = StoredIndex.of(scorer), scorer.kinds
    question = NeighborSearch(stored.classes, scorer.k, snn.ranks if snn else None)
    search = Search(stored, choose_plan(stored, plan, index_memory), question, space.dimensions)
    rare = [blocks for blocks in search.plan.packed if blocks[0].kind] or [
        tuple(filter(lambda block: block.kind, stored.blocks))
    ]

    def encode(batch: pa.RecordBatch) -> tuple[Queries, np.ndarray]:
        vectors, statuses = space.encode(batch)
        return Queries.of(vectors, probe_radius), statuses

    def finish(batch: pa.RecordBatch, vectors: Vectors, statuses: np.ndarray, answers: Floats) -> list[pa.Array]:
        scores, unscored = question.scores(answers, snn), statuses != 0
        columns = [pa.array(scores, mask=unscored), pa.array(statuses)]
        if snn and len(kinds) > 1:
            columns.append(pa.array(kinds).take(pa.array(question.nearest_kinds(answers, snn) - 1, mask=unscored)))
        if neighbors:
            flagged = (scores >= threshold.t) & ~unscored
            flagged[flagged] = threshold.flag(
                scores[flagged], batch[ID].filter(pa.array(flagged)).to_pylist(), seed=seed
            )
            columns.append(explain(stored, rare, vectors, flagged, neighbors))
        return columns

    added = T.StructType().add(SCORE, T.DoubleType()).add(STATUS, T.ByteType())
    if snn and len(kinds) > 1:
        added.add(NEAREST_CLASS, T.StringType())
    if neighbors:
        added.add(NEIGHBORS, T.ArrayType(NEIGHBOR))
    scores = search.run(rows, feature_inputs(rows, space, model.timezone), kept, encode, finish, added)
    return scores.withColumn(STATUS, F.array(*map(F.lit, STATUSES))[F.col(STATUS).cast("int")])


def _outside_scores(rows: DataFrame, kept: list[Column], name: str) -> DataFrame:
    require_columns(rows, [name])
    if not isinstance(held := rows.schema[name].dataType, T.NumericType | T.NullType):
        raise RarecutError(f"The score column {name!r} holds {held.simpleString()}, but a score must be a number.")
    score = F.nanvl(column(name).cast("double"), F.lit(None))
    return rows.select(*kept, score.alias(SCORE), F.when(score.isNull(), "missing_score").otherwise("ok").alias(STATUS))
