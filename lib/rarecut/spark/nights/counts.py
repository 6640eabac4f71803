"""Counts of a scored table, from narrow readings of it, and of the sample of its features, from the scoring pass."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from functools import reduce
from operator import add
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F
from pyspark.sql.types import NumericType

from rarecut.batching import bundles
from rarecut.checks.columns import watched_numbers
from rarecut.checks.drift import compare, compare_parts
from rarecut.checks.tally import DRAWN, NO_DAY, FeatureCounter, FeatureCounts, Tally
from rarecut.checks.value_profile import Sizes
from rarecut.filesystem import files
from rarecut.lake.names import column
from rarecut.model.profile import Magnitude, Profile
from rarecut.model.roles import Roles
from rarecut.model.version import Model
from rarecut.scoring.columns import named_in
from rarecut.spark.alerts.added_columns import is_unusual
from rarecut.spark.inputs.columns import numbered
from rarecut.spark.inputs.days import for_each_day, row_day, time_of
from rarecut.spark.inputs.keys import key_text
from rarecut.spark.inputs.rules import rule_of
from rarecut.spark.nights.published import EPOCH, id_checksum
from rarecut.spark.workspace import collect_table

HELD_BACK = ("capped", "quiet", "control")
IDS_COUNTED = 500_000  # A larger night is sampled by id, as shuffling all of them would cost a tenth of the job.
HASHES_COLLECTED = 2_000_000
HEALTH_SAMPLE = 50_000
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NightCounts:
    """A scored table's counts. The profile's alerts are those of the cuts, before control, quiet days and any cap.

    `actions` counts the flagged rows by action, `segments` those by segment, and `rules` all that each decided, in a
    model that has such. `sizes` are those of the `watched_numbers`, by role.
    """

    flagged: int
    statuses: Counter[str]
    profile: Profile
    actions: Counter[str]
    segments: Counter[str | None]
    rules: Counter[str]
    weights: Counter[tuple[str, str | None]]  # of the flagged rows, by ("rule", "band" or "segment", name)
    total_weight: float
    sizes: dict[str, Sizes]
    checksum: int

    def drift(self, features: FeatureCounts | None, model: Model) -> dict[str, Any] | None:
        """The entry for the summary."""
        if model.profile is None:
            return None
        night = self.profile
        if features and model.scorer:
            night = night.with_health(model.scorer.space.columns, features.rows, features.health)
        parts = compare_parts(model.policy, self.weights, self.total_weight, night.rows)
        return compare(model.profile, night, model.cut_alerts_per_row, features) | parts


def score_drift(scored: DataFrame, model: Model, prefix: str = "") -> dict[str, Any] | None:
    """The drift of a scored table's scores and alerts. It no longer has the features, so "columns" is empty."""
    return count_night(scored, model, prefix).drift(None, model) if model.profile else None


def count_night(scored: DataFrame, model: Model, prefix: str = "") -> NightCounts:
    return count_nights(scored, model, prefix, F.lit(None).cast("date"))[None]


def count_nights(scored: DataFrame, model: Model, prefix: str, day: Column) -> dict[date | None, NightCounts]:
    """One aggregate. An Observation on the write would save it, but is empty or never returns for some formats."""
    score, edges, rules = column(prefix + "score"), model.profile.edges if model.profile else (), model.policy.rules
    band = F.when(score.isNull(), None)
    for place, edge in enumerate(edges):
        band = band.when(score <= edge, place)
    keys = {
        "day": day,
        "band": band.otherwise(len(edges)),
        "flagged": column(prefix + "flagged"),
        "status": column(prefix + "score_status"),
    }
    if rules.has_actions and prefix + "action" in scored.columns:
        keys["action"] = F.when(keys["flagged"], column(prefix + "action")).otherwise("")
    if (rule := rule_of(scored, prefix)) is not None:
        keys["rule"] = F.coalesce(rule, F.lit(""))  # Spark's quick hash table takes no null key
    if (unusual := is_unusual(scored, prefix)) is not None:
        keys["is_unusual"] = unusual
    if rules.segment in scored.columns:
        keys["segment"] = F.when(keys["flagged"], key_text(scored, str(rules.segment)))
    grouped = scored.groupBy(*(key.alias(name) for name, key in keys.items()))
    weight = column(name).cast("double") if (name := weight_column(scored, model.roles)) else F.lit(1.0)
    usable_weight = F.when((weight > 0) & (weight < math.inf), weight).otherwise(1.0)
    totals = {"rows": F.count("*"), "weight": F.sum(usable_weight)}
    totals["checksum"] = id_checksum(scored, model.roles.id)
    for role, (name, usual) in watched_numbers(model).items():
        if (held := prefix + "score" if role == "score" else name) in scored.columns:
            totals[f"{role}_sizes"] = _sizes(column(held), usual)
    groups = grouped.agg(*(total.alias(name) for name, total in totals.items()))
    by_day: dict[date | None, list[Row]] = defaultdict(list)
    for group in sorted(groups.collect(), key=str):
        by_day[group.day].append(group)
    return {of_day: _night_counts(rows, edges) for of_day, rows in (by_day or {None: []}).items()}


def _night_counts(groups: list[Row], edges: tuple[float, ...]) -> NightCounts:
    statuses, actions, segments, rules, weights = (Counter[Any]() for _ in range(5))
    bands, alerts, rows, flagged = np.zeros(len(edges) + 1), 0.0, 0, 0
    for group in groups:
        statuses[group.status] += group.rows
        if rule := "rule" in group and group.rule:
            rules[rule] += group.rows
            weights["rule", rule] += group.weight if group.flagged or group.status in HELD_BACK else 0
        is_by_cut = not (rule or ("is_unusual" in group and group.is_unusual))
        if group.band is not None:
            rows += group.rows
            bands[group.band] += group.weight
            if is_by_cut and (group.status in HELD_BACK or (group.flagged and group.status != "filled")):
                alerts += group.weight
        if group.flagged:
            flagged += group.rows
        for key, part, counts in (("action", "band", actions), ("segment", "segment", segments)):
            if group.flagged and key in group:
                counts[group[key]] += group.rows
                weights[part, group[key]] += group.weight if is_by_cut else 0
    total, unscored = bands.sum() or 1.0, statuses.total() - rows
    profile = Profile(rows=rows, edges=edges, shares=tuple(bands / total), alert_rate=alerts / total, unscored=unscored)
    roles = [role for role in ("score", "amount") if groups and f"{role}_sizes" in groups[0]]
    sizes = {role: reduce(add, (Sizes(*group[f"{role}_sizes"]) for group in groups)) for role in roles}
    checksum = sum(group.checksum for group in groups)
    return NightCounts(flagged, statuses, profile, actions, segments, rules, weights, total, sizes, checksum)


def weight_column(frame: DataFrame, roles: Roles) -> str | None:
    """Training's shares are weighted, so a night's must be."""
    is_usable = roles.weight in frame.columns and isinstance(frame.schema[str(roles.weight)].dataType, NumericType)
    return roles.weight if is_usable else None


class RepeatedIds(NamedTuple):
    ids: int
    example: str
    is_estimate: bool


def repeated_ids(
    frame: DataFrame, id: str | None, day: Column, rows: Mapping[date | None, int]
) -> dict[date | None, RepeatedIds]:
    """On each day where any id repeats. `rows` are the days' sizes."""
    if id is None or not rows:
        return {}
    one_in = math.ceil(max(rows.values()) / IDS_COUNTED)
    ids, hashed = frame.where(column(id).isNotNull()), F.xxhash64(column(id))
    if one_in > 1:
        ids = ids.where(F.pmod(hashed, F.lit(one_in)) == 0)
    # Most nights have none, which the driver can tell from the hashes sooner than a shuffle starts.
    if sum(rows.values()) <= HASHES_COLLECTED * one_in:
        hashes = collect_table(ids.select(hashed.alias("hash")))["hash"]
        if pc.count_distinct(hashes).as_py() == len(hashes):
            return {}
    repeats = ids.groupBy(day.alias("day"), column(id).alias("id")).count().where(F.col("count") > 1)
    by_day = repeats.groupBy("day").agg(F.count("*"), F.min(F.col("id").cast("string"))).collect()
    return {of_day: RepeatedIds(seen * one_in, example, one_in > 1) for of_day, seen, example in by_day}


def case_sizes(scored: DataFrame, model: Model) -> dict[date, tuple[int, int, int]]:
    """Each day's rows that have a case, its cases, and the rows of the largest."""
    if not (name := model.policy.rules.case):
        return {}
    day = time_of(scored, model.roles).day
    sizes = scored.groupBy(day.alias("day"), key_text(scored, name).alias("case")).count().dropna()
    days = sizes.groupBy("day").agg(F.sum("count"), F.count("*"), F.max("count")).collect()
    return {day: (rows, cases, largest) for day, rows, cases, largest in sorted(days)}


def _sizes(value: Column, usual: Magnitude | None) -> Column:
    """An aggregate with the fields of `Sizes`."""
    finite, log = _finite_and_log(value)
    ends = F.coalesce(F.min(finite), F.lit(math.inf)), F.coalesce(F.max(finite), F.lit(-math.inf))
    if usual is None:
        return F.struct(F.count(finite), *ends, F.lit(0), F.lit(0.0), F.lit(0))
    logs = F.count(log), F.coalesce(F.sum(log), F.lit(0.0)), F.count_if(log > usual.mean)
    return F.struct(F.count(finite), *ends, *logs)


def with_amount_size(model: Model, rows: DataFrame) -> Model:
    """Record the size of an amount that the policy ranks by, where no feature's profile has it."""
    if "amount" not in watched_numbers(model) or model.profile is None:
        return model
    _, log = _finite_and_log(column(str(model.roles.amount)))
    ((mean, deviation),) = rows.agg(F.avg(log), F.stddev_pop(log)).collect()
    # Rounded, as a sum of floats depends on the partitions.
    size = None if mean is None else Magnitude(round(mean, 3), round(deviation, 3))
    return model.model_copy(update={"profile": model.profile.model_copy(update={"amount_size": size})})


def _finite_and_log(value: Column) -> tuple[Column, Column]:
    number = value.cast("double")
    finite = F.when(F.abs(number) < math.inf, number)
    return finite, F.when(finite != 0, F.log(F.abs(finite)))


@dataclass(frozen=True)
class FeatureSample:
    """About HEALTH_SAMPLE rows of each of a frame's days, of these `sizes`. Workers leave tallies in `folder`."""

    frame: DataFrame
    roles: Roles
    sizes: Mapping[date | None, int]
    counter: FeatureCounter
    folder: str | None = None

    @classmethod
    def of_night(
        cls, rows: DataFrame, model: Model, sizes: Mapping[date | None, int], where: str | None, folder: str | None
    ) -> Self | None:
        """A column that `where` chose the rows by differs on purpose."""
        if not (model.profile and model.scorer):
            return None
        chosen_by, roles = named_in(where, model.profile.values), model.roles
        profiles = {name: values for name, values in model.profile.values.items() if name not in chosen_by}
        weight, scorer = weight_column(rows, roles), model.scorer
        counter = FeatureCounter(scorer.space, roles.timezone, profiles, weight, len(sizes) > 1, scorer.screen)
        return cls(rows, roles, sizes, counter, folder)

    @property
    def drawn(self) -> Column:
        day = row_day(self.frame, self.roles) if self.roles.time in self.frame.columns else None
        day = F.lit(None).cast("date") if day is None else day
        number = F.coalesce(F.unix_date(day), F.lit(NO_DAY))
        if max(self.sizes.values()) <= HEALTH_SAMPLE:
            return number.alias(DRAWN)
        # Two features part equal ids. Without an id, values would draw a repeated row's copies all or none.
        names = [self.roles.id, *self.counter.space.columns[:2]] if self.roles.id else []
        draw = F.xxhash64(*map(column, names)) if names else F.xxhash64(F.monotonically_increasing_id())
        return F.when(F.pmod(draw, for_each_day(self.sizes, day)) < HEALTH_SAMPLE, number).alias(DRAWN)

    def counts(self) -> dict[date | None, FeatureCounts]:
        """Once the frame has been scored. The workers' tallies stand only if together they saw every row."""
        tally = Tally.total(_tallies_in(self.folder) if self.folder else ())
        if tally.seen != sum(self.sizes.values()):
            if self.folder:
                log.info("The workers could not leave their tallies, so the features are read again")
            tally = self._read_again()
        if self.counter.by_day:
            return {date.fromordinal(EPOCH.toordinal() + day): counts for day, counts in tally.days.items()}
        return dict(zip(self.sizes, tally.days.values(), strict=False))

    def _read_again(self) -> Tally:
        counter = self.counter
        working, columns = numbered(self.frame, [*counter.space.columns, *filter(None, [counter.weight])])

        def count(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            tally = Tally()
            for bundle in bundles(batches):
                counter.count(pa.Table.from_batches(bundle).rename_columns([*working, DRAWN]), tally)
            yield pa.RecordBatch.from_pydict({"tally": [tally.to_json()]})

        sample = self.frame.select(*columns, self.drawn).where(F.col(DRAWN).isNotNull())
        return Tally.total(row.tally for row in sample.mapInArrow(count, "tally binary").collect())


def _tallies_in(folder: str) -> list[bytes]:
    uris = [files.join(folder, name) for name in files.names(folder) if name.endswith(".json")]
    with ThreadPoolExecutor(16) as threads:  # an object store is slow to answer
        return list(threads.map(files.read_bytes, uris))
