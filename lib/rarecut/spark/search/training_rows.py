"""Training rows on Spark: each step of training that reads them, as a job."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_schema

from rarecut.arrays import Floats
from rarecut.batching import bundles, from_binary, numbers, to_binary, to_lists
from rarecut.columns.working import AMOUNT, CASE, DAY, FINGERPRINT, ID, KEY, KIND, RULE, SCORE, SEGMENT, WEIGHT
from rarecut.features import LabelledSample
from rarecut.neighbors.index import Queries
from rarecut.neighbors.layout import flat
from rarecut.neighbors.sharding import pack_queries, unpack_queries
from rarecut.scoring.neighbor_search import IndexSearch, SearchResults, SpaceSearch
from rarecut.snn import SNNWeights
from rarecut.snn.losses import LabelledDistances
from rarecut.snn.subsets import TALLY_COLUMNS, PredictionCounts, tally_batches, train_subsets
from rarecut.snn.training import Training
from rarecut.spark.inputs.survey import TrainingSource
from rarecut.spark.metrics.histogram import SparkPolicyRows
from rarecut.spark.search.plans import map_bundles, search_frame
from rarecut.spark.workspace import collect_table, staged
from rarecut.store.index_files import IndexCache, StoredIndex
from rarecut.training.index_building import PLACED, WRITTEN, IndexBuilder
from rarecut.training.rows import FitWeights, LeftOutScores, ScoreDismissed, ScoreRows, Sifter

PART, TALLY = "_rarecut_part", "_rarecut_tally"
SEARCHED, DISMISSED, TALLIED = range(3)
SIFTED_AT_ONCE = 30_000
SCORES = pa.schema({SCORE: pa.float64()})
DISTANCES = pa.schema({"scored": pa.bool_(), "distances": pa.list_(pa.float64()), "at_zero": pa.list_(pa.float64())})
_NEAREST = ["distances", "at_zero"]


@dataclass
class SparkRows:
    """The first reading of the `source` has drawn its sample. The second leaves `parts`, which last until `cleanup`."""

    source: TrainingSource
    staging: str
    cleanup: ExitStack
    parts: DataFrame | None = None

    def sample(self, counts: Sequence[int], seed: int) -> LabelledSample:
        return self.source.sample

    def lone_categories(self, names: Sequence[str]) -> dict[str, int]:
        return {name: self.source.lone_categories[name] for name in names}

    def sifted(self, sifter: Sifter) -> "SiftedOnSpark":
        prepared = self.source.schema
        tuned_by = {KIND, KEY, AMOUNT, DAY, SEGMENT, CASE, RULE}
        if self.source.roles.weight:
            tuned_by.add(WEIGHT)
        kept = [name for name in prepared.names if name in tuned_by]
        schema = T.StructType([T.StructField(column.name, column.dataType) for column in prepared])
        schema = schema.add(SCORE, "double").add(TALLY, T.ArrayType(T.LongType())).add(PART, "byte")
        narrow = [name for name in prepared.names if name in (*kept, FINGERPRINT)]
        sift = _sifting(self.source.prepare, sifter, narrow, to_arrow_schema(schema))
        self.parts = self.cleanup.enter_context(staged(self.source.frame.mapInArrow(sift, schema), self.staging))
        return SiftedOnSpark(self.parts, [name for name in prepared.names if name != FINGERPRINT], kept, self.staging)


@dataclass(frozen=True)
class SiftedOnSpark:
    """Of the `parts`, the searched rows have all `columns`, and the dismissed only those `kept` for tuning."""

    parts: DataFrame
    columns: list[str]
    kept: list[str]
    staging: str
    cache: IndexCache = field(default_factory=IndexCache)

    @property
    def count(self) -> int:
        return int(self._tally[0])

    @property
    def health(self) -> np.ndarray:
        return self._tally[1:].reshape(-1, 2)

    def build_index(self, builder: IndexBuilder) -> tuple[StoredIndex, float]:
        """The driver sees only the blocks' sizes."""
        placed = self._searched.where(F.col(KIND).isNotNull()).mapInArrow(builder.place, PLACED)
        placed = placed.repartition("block").sortWithinPartitions("block")
        return builder.finish(row.written for row in placed.mapInArrow(builder.write, WRITTEN).collect())

    def answer(self, search: IndexSearch, queries: Queries) -> Floats:
        """The driver searches an index that one worker could hold itself."""
        if not search.plan.packed:
            return search.neighbors.search(search.whole(self.cache), queries, n_jobs=-1)
        records = pack_queries(queries)
        dtype, numbered = records.dtype, list(enumerate(map(bytearray, to_binary(records).to_pylist())))

        def encode(rows: pa.Table) -> tuple[Queries, np.ndarray]:
            return unpack_queries(from_binary(rows["record"].combine_chunks(), dtype)[0]), np.zeros(len(rows), np.int8)

        frame = self.parts.sparkSession.createDataFrame(numbered, "row int, record binary")
        added = pa.schema({"answers": pa.binary()})
        searched = search_frame([SpaceSearch(search, encode)], frame, ["row"], _packed_answers, added)
        answers = collect_table(searched).sort_by("row")["answers"].combine_chunks()
        return from_binary(answers, np.dtype((float, (search.neighbors.width,))))[0]

    @contextmanager
    def left_out_scores(
        self,
        searches: Sequence[SpaceSearch],
        score: ScoreRows,
        score_dismissed: ScoreDismissed | None,
        *,
        reads_rows: bool,
    ) -> Iterator[LeftOutScores]:
        def finish(rows: pa.Table, results: Sequence[SearchResults]) -> list[pa.Array]:
            return [pa.array(score(rows, results), mask=results[0].statuses != 0)]

        scored = search_frame(searches, self._searched.drop(ID), self.kept, finish, SCORES, reads_rows=reads_rows)
        if score_dismissed:
            dismissed = self.parts.where(F.col(PART) == DISMISSED).select(*self.kept, SCORE)
            scored = scored.union(self._rescored(dismissed, score_dismissed))
        with staged(scored, self.staging) as scores:
            yield LeftOutScores(SparkPolicyRows(scores))

    @contextmanager
    def left_out_snn(self, search: SpaceSearch, fit_weights: FitWeights) -> Iterator[LeftOutScores]:
        """The staged distances first train the weights, and then give the scores."""
        neighbors, kept = search.search.neighbors, [*dict.fromkeys([*self.kept, WEIGHT])]
        shape = neighbors.classes, len(neighbors.ranks_of(0))

        def distances(_: pa.Table, results: Sequence[SearchResults]) -> list[pa.Array]:
            return [pa.array(results[0].statuses == 0), *map(to_lists, neighbors.distances(results[0].answers))]

        with staged(search_frame([search], self._searched.drop(ID), kept, distances, DISTANCES), self.staging) as near:
            snn, summary, correction = fit_weights(SparkDistances(near.where("scored"), shape))

            def score(rows: pa.Table) -> Floats:
                scores = snn.scores(
                    flat(rows["distances"]).reshape(-1, *shape), flat(rows["at_zero"]).reshape(len(rows), -1)
                )
                scores = correction(scores, numbers(rows, KIND, np.int64, -1), numbers(rows, KEY, np.int64))
                return np.where(rows["scored"], scores, np.nan)

            with staged(self._rescored(near, score), self.staging) as scores:
                yield LeftOutScores(SparkPolicyRows(scores), snn, summary)

    def _rescored(self, rows: DataFrame, score: Callable[[pa.Table], Floats]) -> DataFrame:
        return map_bundles(rows, self.kept, lambda bundle: [pa.array(score(bundle), from_pandas=True)], SCORES)

    @property
    def _searched(self) -> DataFrame:
        return self.parts.where(F.col(PART) == SEARCHED).select(self.columns)

    @cached_property
    def _tally(self) -> np.ndarray:
        return np.sum([row[0] for row in self.parts.where(F.col(PART) == TALLIED).select(TALLY).collect()], axis=0)


def _sifting(
    prepare: Callable[[pa.Table], pa.Table], sifter: Sifter, kept: list[str], schema: pa.Schema
) -> Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]:
    """A task's rows in their two parts, and last one row with its count and health."""

    def padded(rows: pa.Table, part: int) -> list[pa.RecordBatch]:
        rows = rows.append_column(PART, pa.array(np.full(len(rows), part, np.int8)))
        columns = [
            rows[column.name].cast(column.type)
            if column.name in rows.column_names
            else pa.nulls(len(rows), column.type)
            for column in schema
        ]
        return pa.table(columns, schema.names).to_batches(10_000)

    def sift(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        tally = np.zeros(1 + 2 * len(sifter.space.inputs), np.int64)
        for rows in map(pa.Table.from_batches, bundles(batches)):
            for start in range(0, len(rows), SIFTED_AT_ONCE):
                searched, dismissed, health = sifter(prepare(rows.slice(start, SIFTED_AT_ONCE)))
                tally += [len(searched) + len(dismissed), *health.ravel()]
                yield from padded(searched, SEARCHED)
                yield from padded(dismissed.select([*kept, SCORE]), DISMISSED)
        yield from padded(pa.table({TALLY: [tally]}), TALLIED)

    return sift


def _packed_answers(rows: pa.Table, results: Sequence[SearchResults]) -> list[pa.Array]:
    return [to_binary(results[0].answers)]


@dataclass(frozen=True)
class SparkDistances:
    """`frame` has KEY, KIND, WEIGHT, "distances" (class-major) and "at_zero". `shape` is (classes, ranks)."""

    frame: DataFrame
    shape: tuple[int, int]

    @property
    def _labelled(self) -> DataFrame:
        known = self.frame.where(F.col(KIND).isNotNull())
        return known.select(KEY, F.col(KIND).alias("kind"), F.col(WEIGHT).alias("weight"), *_NEAREST)

    def fit_subsets(
        self, fit: Callable[[LabelledDistances], Training], rates: list[float], subsets: int, seed: int
    ) -> list[Training]:
        sampled = _sample(self._labelled, rates, subsets, seed)
        results = sampled.mapInArrow(partial(train_subsets, fit, self.shape), "subset int, training binary").collect()
        return [pickle.loads(result.training) for result in sorted(results)]

    def count_predictions(self, candidates: list[SNNWeights]) -> list[PredictionCounts]:
        schema = ", ".join(f"{name} long" for name in TALLY_COLUMNS)
        parts = self._labelled.drop(KEY).mapInArrow(partial(tally_batches, candidates, self.shape), schema)
        totals = parts.groupBy("candidate", "cell").agg(*(F.sum(name).alias(name) for name in TALLY_COLUMNS[2:]))
        candidate, cells, *digits = (values.to_numpy() for values in collect_table(totals).sort_by("cell").columns)
        return [
            PredictionCounts.of(weights, cells[candidate == number], np.array(digits)[:, candidate == number])
            for number, weights in enumerate(candidates)
        ]


def _sample(labelled: DataFrame, rates: list[float], subsets: int, seed: int) -> DataFrame:
    rate = F.array(*map(F.lit, rates))[F.col("kind")]
    draw = F.pmod(F.xxhash64(KEY, F.lit(str(seed)), "subset"), F.lit(2**40)) / 2**40
    return (
        labelled.withColumn("subset", F.explode(F.sequence(F.lit(0), F.lit(subsets - 1))))
        .where(draw < rate)
        .drop(KEY)
        # By range, each subset gets a task of its own; by hash, some would share one.
        .repartitionByRange(subsets, "subset")
        # Repeated rows can share a key, and so escape the bound on a subset's size.
        .groupBy("subset", "kind", "weight", *_NEAREST)
        .count()
        .select("subset", "kind", (F.col("weight") * F.col("count") / rate).alias("weight"), *_NEAREST)
    )
