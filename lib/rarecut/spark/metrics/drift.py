"""Profiles of training and of a night, from scores that are already there. Nothing here searches."""

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import NumericType

from rarecut.features import FeatureSpace
from rarecut.model.column_drift import FeatureCounts
from rarecut.model.drift import Profile, compare
from rarecut.model.roles import Roles
from rarecut.model.value_profile import ValueProfile
from rarecut.model.version import Model
from rarecut.runtime.columns import named_in
from rarecut.runtime.inputs import space_inputs
from rarecut.spark.inputs.columns import column, numbered
from rarecut.spark.inputs.days import day_of

HEALTH_SAMPLE = 50_000


@dataclass(frozen=True)
class NightCounts:
    """A scored table's counts. The profile's alerts include those that a cap took back."""

    flagged: int
    statuses: Counter[str]
    profile: Profile


def lone_categories(frame: DataFrame, names: Sequence[str]) -> dict[str, int]:
    """How many values occur once in each of these columns."""
    if not names:
        return {}
    values = frame.select(F.posexplode(F.array(*(column(name).cast("string") for name in names))))
    lone = values.where(F.col("col").isNotNull()).groupBy("pos", "col").count().where(F.col("count") == 1)
    return {names[position]: count for position, count in lone.groupBy("pos").count().collect()}


def score_drift(scored: DataFrame, model: Model, prefix: str = "") -> dict[str, Any] | None:
    """The drift of a scored table's scores and alerts. It no longer has the features, so "columns" is empty."""
    if model.profile is None:
        return None
    return compare(model.profile, count_night(scored, model, prefix).profile, model.threshold.alert_rate)


def count_night(scored: DataFrame, model: Model, prefix: str = "") -> NightCounts:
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


def count_features(
    frame: DataFrame, rows: int, space: FeatureSpace, profiles: dict[str, ValueProfile], roles: Roles, timezone: str
) -> FeatureCounts | None:
    """The features' health and values, in a sample of about HEALTH_SAMPLE of the frame's `rows`."""
    names, time = space.columns, roles.time if profiles and roles.time in frame.columns else None
    # Without an id, repeated rows would be drawn all together or not at all, so every row is read.
    if roles.id is not None and rows > HEALTH_SAMPLE:
        frame = frame.where(F.pmod(F.xxhash64(*map(column, (roles.id, *names))), F.lit(rows)) < HEALTH_SAMPLE)
    day = day_of(frame, time, timezone) if time else None
    weekday = F.lit(-1) if day is None else F.coalesce(F.weekday(day), F.lit(-1))

    def count(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        total = None
        for *columns, weights, weekdays in (batch.columns for batch in batches):
            inputs = space_inputs(pa.table(columns, names), space, timezone)
            counts = FeatureCounts.of(space, profiles, inputs, weights.to_numpy(), weekdays.to_numpy())
            total = counts if total is None else total + counts
        if total is not None:
            yield pa.RecordBatch.from_pydict({"counts": [pickle.dumps(total)]})

    weight = row_weight(frame, roles.weight).alias("weight")
    parts = frame.select(*numbered(frame, names)[1], weight, weekday.alias("weekday")).mapInArrow(
        count, "counts binary"
    )
    found = [pickle.loads(counts) for (counts,) in parts.collect()]
    return reduce(add, found) if found else None


def night_drift(night: Profile, rows: DataFrame, model: Model, where: str | None) -> dict[str, Any] | None:
    """`rows` are the input rows whose scores `night` counts. A column that `where` chose them by differs on purpose."""
    if model.profile is None:
        return None
    features = None
    if model.scorer:
        space, chosen_by = model.scorer.space, named_in(where, model.profile.values)
        watched = {name: own for name, own in model.profile.values.items() if name not in chosen_by}
        features = count_features(rows, night.total, space, watched, model.roles, model.timezone)
        night = night.with_health(space.columns, features.rows, features.health) if features else night
    return compare(model.profile, night, model.threshold.alert_rate, features)
