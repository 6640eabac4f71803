"""Profiles of training and of a night, from scores that are already there. Nothing here searches."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import NumericType

from rarecut.features import FeatureSpace
from rarecut.model.drift import Health, Profile, compare, score_bands
from rarecut.model.version import Model
from rarecut.spark.inputs.columns import column
from rarecut.spark.inputs.features import feature_inputs
from rarecut.thresholds import ScoreHistogram, Threshold

HEALTH_SAMPLE = 50_000


@dataclass(frozen=True)
class NightCounts:
    """A scored table's counts. The profile's alerts include those that a cap took back."""

    flagged: int
    statuses: Counter[str]
    profile: Profile


def training_profile(
    frame: DataFrame,
    space: FeatureSpace | None,
    histogram: ScoreHistogram,
    threshold: Threshold,
    timezone: str,
    id: str | None = None,
) -> Profile:
    """`frame` has the input columns of the rows in the histogram."""
    weights = histogram.positives + histogram.negatives + histogram.unlabelled
    edges, shares = score_bands(histogram.high[::-1], weights[::-1])
    rows = int(histogram.rows.sum())
    profile = Profile(
        rows=rows, edges=edges, shares=shares, alert_rate=threshold.alert_rate, unscored=histogram.unscored
    )
    if space is None:
        return profile
    profile = with_health(profile, frame, space, timezone, id)
    # Training has seen all its own categories. The share that occur once is the share of new rows that will be new.
    columns = dict(profile.columns)
    for name, count in lone_categories(frame, space, rows).items():
        if name in columns and count / profile.total > columns[name].unseen_rate:
            columns[name] = Health(null_rate=columns[name].null_rate, unseen_rate=count / profile.total)
    return profile.model_copy(update={"columns": columns})


def lone_categories(frame: DataFrame, space: FeatureSpace, rows: int) -> dict[str, int]:
    """How many categories occur once, in the columns that have enough of them for that to matter."""
    names = [each.name for each in space.inputs if each.categories and len(each.categories.codes) > rows / 1000]
    if not names:
        return {}
    values = frame.select(F.posexplode(F.array(*(column(name).cast("string") for name in names))))
    lone = values.where(F.col("col").isNotNull()).groupBy("pos", "col").count().where(F.col("count") == 1)
    return {names[position]: count for position, count in lone.groupBy("pos").count().collect()}


def score_drift(scored: DataFrame, model: Model, prefix: str = "") -> dict[str, Any] | None:
    """The drift of a scored table's scores and alerts. It no longer has the features, so "columns" is empty."""
    if model.profile is None:
        return None
    return compare(model.profile, tally(scored, model, prefix).profile, model.threshold.alert_rate)


def tally(scored: DataFrame, model: Model, prefix: str = "") -> NightCounts:
    """One aggregate. An Observation on the write would save it, but is empty or never returns for some formats."""
    score, edges = column(prefix + "score"), model.profile.edges if model.profile else ()
    groups = (
        scored.groupBy(
            sum(((score > edge).cast("int") for edge in edges), F.when(score.isNotNull(), 0)).alias("band"),
            column(prefix + "flagged").alias("flagged"),
            column(prefix + "score_status").alias("status"),
        )
        .agg(F.count("*").alias("rows"), F.sum(row_weight(scored, model.roles.weight)).alias("weight"))
        .collect()
    )
    statuses: Counter[str] = Counter()
    bands, alerts, rows = np.zeros(len(edges) + 1), 0.0, 0
    for group in sorted(groups, key=str):
        statuses[group.status] += group.rows
        if group.band is not None:
            rows += group.rows
            bands[group.band] += group.weight
            alerts += group.weight * (bool(group.flagged) or group.status == "capped")
    total, unscored = bands.sum() or 1.0, statuses.total() - rows
    profile = Profile(rows=rows, edges=edges, shares=tuple(bands / total), alert_rate=alerts / total, unscored=unscored)
    return NightCounts(sum(group.rows for group in groups if group.flagged), statuses, profile)


def row_weight(scored: DataFrame, name: str | None) -> Column:
    """Training's shares are weighted, so a night's must be. A row with no usable weight stands for itself."""
    if name not in scored.columns or not isinstance(scored.schema[name].dataType, NumericType):
        return F.lit(1.0)
    weight = column(name).cast("double")
    return F.when((weight > 0) & (weight < float("inf")), weight).otherwise(1.0)


def with_health(profile: Profile, frame: DataFrame, space: FeatureSpace, timezone: str, id: str | None) -> Profile:
    """Add each feature's null and unseen rates, from a sample of about HEALTH_SAMPLE rows."""
    inputs = feature_inputs(frame, space, timezone)
    # Without an id, repeated rows would be drawn all together or not at all, so every row is read.
    if id is not None and profile.total > HEALTH_SAMPLE:
        frame = frame.where(F.pmod(F.xxhash64(column(id), *inputs), F.lit(profile.total)) < HEALTH_SAMPLE)

    def count(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        rows, faults = 0, np.zeros((len(space.columns), 2), np.int64)
        for batch in batches:
            rows += batch.num_rows
            faults += list(space.health(batch).values())
        yield pa.RecordBatch.from_pydict({"rows": [rows], "faults": [faults.tolist()]})

    parts = frame.select(*inputs).mapInArrow(count, "rows long, faults array<array<long>>").collect()
    if not (sampled := sum(part.rows for part in parts)):
        return profile
    rates = np.sum([part.faults for part in parts], axis=0) / sampled
    health = [Health(null_rate=nulls, unseen_rate=unseen) for nulls, unseen in rates]
    return profile.model_copy(update={"sampled": sampled, "columns": dict(zip(space.columns, health, strict=True))})
