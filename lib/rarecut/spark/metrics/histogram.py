"""A DataFrame's scored rows, as tuning a policy reads them. Their histogram takes one reduce."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import reduce
from operator import or_
from types import SimpleNamespace
from typing import Self

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rarecut.batching import numbers
from rarecut.columns.keys import unreadable_label
from rarecut.columns.working import AMOUNT, CASE, CLUSTER, DAY, KIND, RULE, SCORE, SEGMENT, WEIGHT
from rarecut.errors import RarecutError, option
from rarecut.lake.names import column
from rarecut.model.roles import Roles
from rarecut.model.version import Model
from rarecut.policies import PolicyRules
from rarecut.policies.cells import BINS_MERGED, SegmentHistogram, SegmentSums
from rarecut.policies.policy import MAX_SEGMENTS, too_many_segments
from rarecut.policies.rows import CLUSTERS, TALLIES, Trial, expected_loss
from rarecut.policies.rulebook import Rulebook
from rarecut.scoring.decisions import category_texts, policy_arrays
from rarecut.spark.inputs.columns import require_columns
from rarecut.spark.inputs.days import day_of
from rarecut.spark.inputs.keys import identity_text, key_hash, key_text
from rarecut.spark.inputs.label_join import UNREADABLE, label_kind, label_settings
from rarecut.spark.inputs.prevented import Prevented
from rarecut.spark.inputs.rules import with_rule
from rarecut.spark.inputs.sources import is_counted_scan, repeatable
from rarecut.spark.workspace import collect_table
from rarecut.thresholds import ScoreHistogram, bins
from rarecut.thresholds.bins import HEAVIEST, LAST_BIN, NEGATIVE, POSITIVE, ROWS, UNLABELLED, BinSums, ScoreRanges
from rarecut.thresholds.calibration import ProbabilityCurve

_OPS = SimpleNamespace(abs=F.abs, sqrt=F.sqrt, rint=F.rint, where=lambda test, yes, no: F.when(test, yes).otherwise(no))
_BAD_LABEL = 3
_MOST_CELLS = 4 * (MAX_SEGMENTS + 1) * (2 * LAST_BIN // BINS_MERGED + 3)
_NO_SCORE, _ALL_ROWS = LAST_BIN + 1, LAST_BIN + 2  # a null key would miss Spark's fast hash map


class UnreadableLabelError(RarecutError):
    """Met during the reduce, which cannot tell the value."""


def score_histogram(
    frame: DataFrame,
    score: str,
    label: str,
    *,
    positive: Iterable[str] = (),
    weight: str | None = None,
    amount: str | None = None,
    time: str | None = None,
    timezone: str = "UTC",
) -> ScoreHistogram:
    """Count a frame's scores by class, in one pass, for `best_threshold`. The partitioning does not matter.

    Parameters
    ----------
    frame : pyspark.sql.DataFrame
        Scored and labelled rows.
    score, label : str
        The columns of the scores and of the labels: 0/1, true/false or yes/no.
    positive : str or list of str
        The label's rare values, where it has others.
    weight, amount : str, optional
        The columns that say how many rows each one stands for, and the money at stake.
    time : str, optional
        When each row happened, for a budget a day.
    timezone : str, default "UTC"
        Where days begin and end.

    Returns
    -------
    ScoreHistogram

    Examples
    --------
    >>> import rarecut.spark as rs
    >>> scored = spark.range(400).selectExpr("id", "id / 400 AS score", "id >= 360 AS fraud")
    >>> float(rs.score_histogram(scored, "score", "fraud").positives.sum())
    40.0
    """
    class_index = label_kind(frame, label, label_settings(positive, None, False, None)[0].positive)
    roles = Roles(label=label, weight=weight, amount=amount)
    day = day_of(frame, time, timezone) if time else None
    try:
        # The days take a reading of their own.
        with repeatable(frame if time else None, [score, label, weight, amount, time], None) as steady:
            rows = frame if steady is None else steady
            return SparkPolicyRows.of(rows, score, roles, PolicyRules(), class_index=class_index, day=day).histogram()
    except UnreadableLabelError:
        value = frame.where(class_index == UNREADABLE).agg(F.min(column(label).cast("string"))).collect()[0][0]
        raise unreadable_label(label, value) from None


def number_column(frame: DataFrame, name: str) -> Column:
    require_columns(frame, [name])
    held = frame.schema[name].dataType
    if not isinstance(held, T.NumericType | T.BooleanType):
        raise RarecutError(
            f"The column {name!r} holds {held.simpleString()}, not numbers. Name a numeric column, or cast this one."
        )
    return column(name).cast("double")


def cluster_of(scored: DataFrame, model: Model, rules: PolicyRules) -> Column:
    """A card's rows share a cluster, so that one run of fraud cannot both choose a cut and confirm it."""
    id, group = (name if name in scored.columns else None for name in (model.roles.id, rules.case or model.roles.group))
    identity = identity_text(scored, id, scored.columns if id is None else ())
    unit = identity if group is None else F.coalesce(key_text(scored, group), identity)
    return F.pmod(F.xxhash64(F.lit(model.seed), unit), F.lit(CLUSTERS)).cast("int")


@dataclass(frozen=True)
class SparkPolicyRows:
    """`frame` has SCORE and KIND, and those of WEIGHT, AMOUNT, DAY, SEGMENT, CASE, CLUSTER and RULE that there are."""

    frame: DataFrame

    @classmethod
    def of(
        cls,
        frame: DataFrame,
        score: str,
        roles: Roles,
        rules: PolicyRules,
        *,
        class_index: Column | None = None,
        day: Column | None = None,
        cluster: Column | None = None,
        rule: Rulebook | Column | None = None,
    ) -> Self:
        """By default, of a frame that `with_labels` has returned. `rule` is RULE, or what decides it."""
        named = {SCORE: score, WEIGHT: roles.weight, AMOUNT: roles.amount}
        columns = {working: number_column(frame, name) for working, name in named.items() if name}
        others = {KIND: F.col(KIND) if class_index is None else class_index, DAY: day, CLUSTER: cluster}
        columns |= {name: value for name, value in others.items() if value is not None}
        if rules.segment:
            columns[SEGMENT] = column(rules.segment)
        if rules.case:
            columns[CASE] = key_hash(frame, rules.case)
        if isinstance(rule, Rulebook):
            return cls(with_rule(frame, columns, rule))
        if rules.rules and rule is not None:
            columns[RULE] = rule
        return cls(frame.select(*(value.alias(name) for name, value in columns.items())))

    @classmethod
    def with_controls(
        cls,
        prevented: Prevented,
        score: str,
        roles: Roles,
        rules: PolicyRules,
        day: Column | None,
        cluster: Column | None,
        rule: Rulebook | Column | None = None,
    ) -> tuple[Self, Self | None]:
        """The rows to tune on, and the rows as they are if control rows stand for some of them."""
        plain = cls.of(prevented.frame, score, roles, rules, day=day, cluster=cluster, rule=rule)
        if not (bands := prevented.sampled(to_move_a_cut=True)):
            return plain, None
        frame, weighted = prevented.weighted(roles, bands)
        return cls.of(frame, score, weighted, rules, day=day, cluster=cluster, rule=rule), plain

    def histogram(self) -> ScoreHistogram:
        keyed = self._keyed(1)
        if self._summed() or not is_counted_scan(self._rows()):
            cells = self._cells(collect_table(self._reduce(keyed, "key")))
        else:
            # Hashing a row costs more than reading it, and here the rows can be counted without reading them. So the
            # negatives that score 0 are not hashed: they are what the other cells leave over.
            others = self._reduce(keyed.where((F.col("label") != NEGATIVE) | ~F.col(SCORE).eqNullSafe(0.0)), "key")
            everything = self.frame.agg(F.lit(_ALL_ROWS * 4 + NEGATIVE), F.lit(0.0), F.lit(0.0), F.count("*"))
            cells = self._cells(collect_table(others.union(everything)))
            zeros = cells.bin == _ALL_ROWS
            cells.sums[: bins.AMOUNT_SUM, zeros] -= cells.sums[ROWS, ~zeros].sum()
            cells.bin[zeros] = 0
            cells = cells.take(cells.sums[ROWS] > 0)
        return self._with_totals(cells, None).pooled

    def segment_histogram(self) -> SegmentHistogram:
        return self._with_totals(*self._by_segment(self._keyed(BINS_MERGED), "key"))

    def recount(self, ranges: ScoreRanges, by_segment: bool, folds: int = 1) -> SegmentSums:
        def with_bins(rows: pa.Table) -> pa.Table:  # Spark SQL has no binary search
            assert ranges.edges is not None
            return rows.append_column("bin", pa.array(np.searchsorted(ranges.edges, rows[SCORE].to_numpy(), "right")))

        rows = self._rows(*([SEGMENT] if by_segment else []), *([CLUSTER] if folds > 1 else []))
        rows = rows.where(reduce(or_, (F.col(SCORE).between(low, high) for low, high in ranges.ranges)))
        if ranges.edges is None:
            rows = rows.withColumn("bin", F.col(SCORE))
        else:
            rows = _map_batches(rows, with_bins, [*rows.schema, T.StructField("bin", T.LongType())])
        if folds > 1:
            rows = rows.withColumn("bin", F.col("bin") * folds + F.col(CLUSTER) % folds)
        if by_segment:
            return self._by_segment(rows, "bin", "label")
        return SegmentSums(self._cells(collect_table(self._reduce(rows, "bin", "label"))), None)

    def by_expected_loss(self, *curves: ProbabilityCurve) -> Self:
        def ranked(rows: pa.Table) -> pa.Table:
            scores, amounts = (numbers(rows, name, np.float64, np.nan) for name in (SCORE, AMOUNT))
            clusters = numbers(rows, CLUSTER, np.int64) if len(curves) > 1 else None
            losses = expected_loss(curves, scores, amounts, clusters)
            return rows.set_column(rows.schema.get_field_index(SCORE), SCORE, pa.array(losses, from_pandas=True))

        return replace(self, frame=_map_batches(self.frame, ranked, list(self.frame.schema)))

    def as_cases(self) -> Self:
        frame, weight = self.frame, F.col(WEIGHT) if WEIGHT in self.frame.columns else F.lit(1.0)
        score = F.nanvl(SCORE, F.lit(None).cast("double"))
        totals = {name: F.max(name) for name in (KIND, WEIGHT, CLUSTER)} | {
            SCORE: F.max(score),
            AMOUNT: F.sum(F.when(F.col(KIND) > 0, F.col(AMOUNT) * weight).otherwise(0.0)) / F.max(weight),
        }
        leading = [*([F.col(RULE)] if RULE in frame.columns else []), score.alias(SCORE)]
        if RULE in frame.columns:
            totals |= {name: F.max(F.struct(*leading))[name] for name in (RULE, SCORE)}
        if SEGMENT in frame.columns:
            totals[SEGMENT] = F.max(F.struct(*leading, key_text(frame, SEGMENT), SEGMENT))[SEGMENT]
        alone = F.col(CASE).isNull() | F.col(DAY).isNull()
        cases = frame.where(~alone).groupBy(CASE, DAY)
        cases_frame = cases.agg(*(total.alias(name) for name, total in totals.items() if name in frame.columns))
        return replace(self, frame=cases_frame.unionByName(frame.where(alone).select(*cases_frame.columns)))

    def parted(self) -> tuple[Self, Self]:
        left = self.frame.withColumn(SCORE, F.when(F.col(RULE) == 0, F.col(SCORE)))
        ruled = self.frame.where(F.col(RULE) != 0).withColumn(SCORE, F.col(RULE).cast("double"))
        return replace(self, frame=left), replace(self, frame=ruled)

    def alerts(self, trials: Sequence[Trial], by: str) -> pa.Table:
        def summed(rows: pa.Table) -> pa.Table:
            return policy_arrays(rows, numbers(rows, SCORE, np.float64, np.nan)).alerts(trials, by)

        reaching = self.frame.where(F.col(SCORE) >= min(trial.policy.lowest_cut for trial in trials))
        types = {"trial": T.LongType(), "band": T.LongType(), "segment": T.StringType()}
        types |= {by: T.DateType() if by == "day" else T.IntegerType()} | dict.fromkeys(TALLIES, T.DoubleType())
        return collect_table(_map_batches(reaching, summed, [T.StructField(*field) for field in types.items()]))

    def _summed(self) -> dict[str, Column]:
        summed, amount = {}, F.col(AMOUNT)
        if WEIGHT in self.frame.columns:
            summed["weight"] = F.coalesce(F.col(WEIGHT).cast("double"), F.lit(np.nan))
        if AMOUNT in self.frame.columns:
            known = F.when((F.col(KIND) > 0) & ~F.isnan(amount), amount.cast("double")).otherwise(0.0)
            summed["amount"] = known * summed.get("weight", 1.0)
        return summed

    def _rows(self, *kept: str) -> DataFrame:
        """SCORE, label and what is summed, with these columns."""
        class_index = F.col(KIND)
        label = F.when(class_index == 0, NEGATIVE).when(class_index > 0, POSITIVE).when(class_index < 0, _BAD_LABEL)
        columns = {SCORE: F.col(SCORE).cast("double"), "label": label.otherwise(UNLABELLED)} | self._summed()
        return self.frame.select(*(value.alias(name) for name, value in columns.items()), *kept)

    def _keyed(self, bins_merged: int) -> DataFrame:
        score = F.col(SCORE)
        place = bins.bin_position(score, _OPS).cast("int")
        place = F.floor(place / bins_merged).cast("int") if bins_merged > 1 else place
        # Most kNN scores are 0, and need no square roots. To Spark, NaN is above infinity.
        place = F.when(score == 0, 0).when(score <= np.inf, place).otherwise(_NO_SCORE)
        rows = self._rows(*{SEGMENT}.intersection(self.frame.columns))
        return rows.withColumn("key", place * 4 + F.col("label"))  # one integer hashes faster than two

    def _with_totals(self, cells: BinSums, segments: pa.Array | None) -> SegmentHistogram:
        scored, days = cells.bin != _NO_SCORE, frozenset[date]()
        if DAY in self.frame.columns:
            days = frozenset(day for (day,) in self.frame.select(DAY).distinct().collect() if day is not None)
        counted = SegmentSums(cells.take(scored), None if segments is None else segments.filter(pa.array(scored)))
        return SegmentHistogram.of(counted, None, int(cells.sums[ROWS, ~scored].sum()), days)

    def _by_segment(self, rows: DataFrame, *by: str) -> SegmentSums:
        table = collect_table(self._reduce(rows, SEGMENT, *by).limit(_MOST_CELLS))
        if len(table) == _MOST_CELLS:
            raise too_many_segments()
        return SegmentSums(self._cells(table), category_texts(option("segment"), table[SEGMENT]))

    def _reduce(self, rows: DataFrame, *by: str) -> DataFrame:
        totals = {"low": F.min(SCORE), "high": F.max(SCORE), "rows": F.count("*")}
        for name in self._summed():
            # A value out of range is refused below, and must not overflow before that.
            rows = rows.withColumn(f"safe_{name}", F.when(F.col(name).between(0, HEAVIEST), F.col(name)).otherwise(0.0))
            safe = F.col(f"safe_{name}")
            totals |= {f"least_{name}": F.min(name), f"greatest_{name}": F.max(name)}
            for total, value in ((name, safe), (f"{name}_squared", safe * safe)):
                totals[total] = bins.from_digits([F.sum(digit.cast("long")) for digit in bins.to_digits(value, _OPS)])
        return rows.groupBy(*by).agg(*(total.alias(name) for name, total in totals.items()))

    def _cells(self, table: pa.Table) -> BinSums:
        sums = {name: table[name].to_numpy().astype(np.float64) for name in table.column_names if name != SEGMENT}
        if "key" in sums:
            sums["bin"], sums["label"] = np.divmod(sums["key"], 4)
        if (sums["label"] == _BAD_LABEL).any():
            raise UnreadableLabelError(
                f"Some labels are not 0/1, true/false or yes/no. Name the rare ones: {option('positive')}."
            )
        for name in self._summed() if len(table) else ():
            bins.check_range(name, sums[f"least_{name}"].min(), sums[f"greatest_{name}"].max())
        weights = [sums.get(name, sums["rows"]) for name in ("rows", "weight", "weight_squared")]
        amounts = [sums.get(name, np.zeros(len(table))) for name in ("amount", "amount_squared")]
        labels, heaviest = sums["label"].astype(np.int64), sums.get("greatest_weight", np.ones(len(table)))
        return BinSums(sums["bin"], labels, sums["low"], sums["high"], heaviest, np.stack(weights + amounts))


def _map_batches(rows: DataFrame, step: Callable[[pa.Table], pa.Table], fields: list[T.StructField]) -> DataFrame:
    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in filter(len, batches):
            yield from step(pa.Table.from_batches([batch])).to_batches()

    return rows.mapInArrow(run, T.StructType([T.StructField(field.name, field.dataType) for field in fields]))
