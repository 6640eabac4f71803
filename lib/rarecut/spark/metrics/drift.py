"""Profiles of training and of a night, from scores that are already there. Nothing here searches."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import NumericType

from rarecut.features import FeatureSpace
from rarecut.model.drift import Profile, compare
from rarecut.model.version import Model
from rarecut.runtime.inputs import space_inputs
from rarecut.spark.inputs.columns import column, numbered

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


def with_health(profile: Profile, frame: DataFrame, space: FeatureSpace, timezone: str, id: str | None) -> Profile:
    """Add each feature's null and unseen rates, from a sample of about HEALTH_SAMPLE rows."""
    names = space.columns
    # Without an id, repeated rows would be drawn all together or not at all, so every row is read.
    if id is not None and profile.total > HEALTH_SAMPLE:
        frame = frame.where(F.pmod(F.xxhash64(*map(column, (id, *names))), F.lit(profile.total)) < HEALTH_SAMPLE)

    def count(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        rows, faults = 0, np.zeros((len(names), 2), np.int64)
        for batch in batches:
            rows += batch.num_rows
            faults += list(space.health(space_inputs(pa.table(batch.columns, names), space, timezone)).values())
        yield pa.RecordBatch.from_pydict({"rows": [rows], "faults": [faults.tolist()]})

    parts = frame.select(*numbered(frame, names)[1]).mapInArrow(count, "rows long, faults array<array<long>>").collect()
    faults = sum((part.faults for part in parts), np.zeros((len(names), 2)))
    return profile.with_health(names, sum(part.rows for part in parts), faults)
