"""A backtest's rival, and what each side caught. Spark finds the alerts, and only those come to the driver."""

import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rarecut.columns.working import KIND
from rarecut.errors import RarecutError, option, suggestion
from rarecut.filesystem.uris import Location
from rarecut.lake.days import TimeColumn
from rarecut.lake.names import column
from rarecut.lake.reading import rows_where
from rarecut.model.roles import Roles
from rarecut.model.version import Model
from rarecut.policies import PolicyRules
from rarecut.spark.backtests.replay import PREFIX
from rarecut.spark.inputs.days import DayRange, time_of, within_own_days
from rarecut.spark.inputs.keys import identity_text, key_text
from rarecut.spark.jobs.score import score
from rarecut.spark.metrics.histogram import number_column
from rarecut.spark.metrics.ranking import daily_leaders
from rarecut.spark.workspace import collect_table
from rarecut.store import Store
from rarecut.training.trained import TrainedModel

MOST_COMPARED = 5_000_000
RIVAL = "_rarecut_rival_score"


@dataclass(frozen=True)
class Rival:
    """A stored model or, with no `model`, a column of the input."""

    name: str
    model: Model | None = None

    @classmethod
    def of(cls, against: TrainedModel | Location, frame: DataFrame, span: DayRange) -> Self:
        if isinstance(against, TrainedModel):
            name, model = against.store or "a trained model", against.model
        elif (name := os.fspath(against)) in frame.columns:
            number_column(frame, name)
            return cls(name)
        elif Store(name).versions():
            model = Store(name).load()
        else:
            hint = suggestion(name, frame.columns)
            raise RarecutError(f"{option('against', name)} is neither a column of the input nor a model store. {hint}")
        days = model.trained_days
        if days and span.first < (earliest := days[1] + timedelta((model.labels.label_delay or 0) + 1)):
            raise RarecutError(
                f"The rival learned from days up to {days[1]}, whose labels were not known on "
                f"{span.first}. Start {option('date')} on {earliest} or later, or give an older model."
            )
        return cls(name, model)

    def beside(self, scored: DataFrame, frame: DataFrame, where: str | None, span: DayRange, ours: Model) -> DataFrame:
        """The scored table of the model `ours` with RIVAL, what the rival ranks each row by."""
        id = str(ours.roles.id)
        rows = rows_where(frame, where).where(within_own_days(frame, ours.roles, *span))
        if self.model:
            past = frame if self.model.history else None
            rows = score(
                rows, self.model, keep=id, past=past, prefix="_rarecut_their_", allow_in_sample=True, unusual=0
            )
            ranks = F.col("_rarecut_their_" + self.model.policy.rules.rank_by)
        else:
            ranks = number_column(frame, self.name)
        ranked = rows.select(column(id).alias("_rarecut_rival_id"), ranks.alias(RIVAL))
        return scored.join(ranked, column(id) == F.col("_rarecut_rival_id"), how="left").drop("_rarecut_rival_id")


@dataclass(frozen=True)
class Catches:
    """`days` has each day's rows, weight, alerts, frauds and money, and `cards` counts the cards that had a fraud.

    A unit is what one alert covers: a row or, under cases, a case's rows of one day. `ours` and `theirs` list the units
    that each side alerted on, with their day, unit, card, weight, frauds and money. Units and cards are hashes.
    Under cases, `frauds` lists those that have any, with the hours from the first to the end of the day, as "wait".
    """

    days: pd.DataFrame
    cards: int
    ours: pd.DataFrame
    theirs: pd.DataFrame | None
    frauds: pd.DataFrame | None

    @classmethod
    def of(cls, labelled: DataFrame, roles: Roles, rules: PolicyRules, rival: Column | None) -> Self:
        """`labelled` is a scored table with KIND. A rival gets as many alerts each day as it has."""
        units = _units(labelled, roles, rules, rival)
        sums = {name: F.sum(name) for name in ("rows", "weight", "frauds", "money")}
        sums |= {"alerts": F.count_if("flagged"), "unranked": F.count_if(F.col("score").isNull())}
        by_day = units.groupBy("day").agg(*(total.alias(name) for name, total in sums.items()))
        days = collect_table(by_day).to_pandas().set_index("day").sort_index()
        ((cards,),) = units.where(F.col("frauds") > 0).agg(F.count_distinct("holder")).collect()
        ours = _collected(units.where("flagged"))
        frauds = _collected(units.where(F.col("frauds") > 0)) if rules.case else None
        if rival is None:
            return cls(days, cards, ours, None, frauds)
        # Each of the quiet days' alerts can bar one of a day's leaders.
        depth = int(days["alerts"].nlargest(rules.quiet_days + 1).sum())
        ranked = daily_leaders(units.dropna(subset="score").withColumn("card", F.col("unit")), depth)
        return cls(days, cards, ours, rival_alerts(_collected(ranked), days["alerts"], rules.quiet_days), frauds)


def rival_alerts(leaders: pd.DataFrame, allowed: pd.Series, quiet_days: int) -> pd.DataFrame:
    """Each day's first units by `place`, but for those that had an alert within the quiet days."""
    chosen = [leaders[:0]]
    for day, ranked in leaders.sort_values(["day", "place"]).groupby("day"):
        recent = (past["unit"] for past in chosen[1:] if len(past) and (day - past["day"].iloc[0]).days <= quiet_days)
        chosen.append(ranked[~ranked["unit"].isin(pd.concat([chosen[0]["unit"], *recent]))][: allowed[day]])
    return pd.concat(chosen)


def _units(rows: DataFrame, roles: Roles, rules: PolicyRules, rival: Column | None) -> DataFrame:
    weight = column(roles.weight).cast("double") if roles.weight else F.lit(1.0)
    frauds, card = F.when(F.col(KIND) > 0, weight).otherwise(0.0), rules.case or roles.group
    holder = key_text(rows, card) if card else F.lit(None).cast("string")
    row = F.xxhash64(identity_text(rows, roles.id, ()), F.lit("row"))
    columns = {
        "day": F.col(PREFIX + "score_date"),
        "unit": F.when(holder.isNotNull(), F.xxhash64(holder)).otherwise(row) if rules.case else row,
        "holder": F.when(holder.isNotNull(), F.xxhash64(holder)),
        "flagged": F.col(PREFIX + "flagged"),
        "score": F.lit(None).cast("double") if rival is None else F.nanvl(rival, F.lit(None)),
        "weight": weight,
        "rows": F.lit(1),
        "frauds": frauds,
        "money": F.when(frauds > 0, frauds * column(roles.amount)).otherwise(0.0) if roles.amount else F.lit(0.0),
    }
    if rules.case:
        day_ends = TimeColumn(F.date_add(columns["day"], 1), T.DateType(), roles.timezone).micros
        columns["wait"] = F.when(frauds > 0, (day_ends - time_of(rows, roles).micros) / 3.6e9)
    units = rows.select(*(value.alias(name) for name, value in columns.items()))
    if not rules.case:
        return units
    greatest = (F.max(name).alias(name) for name in ("holder", "flagged", "score", "weight", "wait"))
    sums = (F.sum(name).alias(name) for name in ("rows", "frauds", "money"))
    return units.groupBy("day", "unit").agg(*greatest, *sums)


def _collected(units: DataFrame) -> pd.DataFrame:
    # A unit with no card stands for itself, and counts as none.
    card, has_card = F.coalesce("holder", "unit").alias("card"), F.col("holder").isNotNull().alias("has_card")
    wanted = [name for name in ("day", "unit", "weight", "frauds", "money", "wait", "place") if name in units.columns]
    table = collect_table(units.select(*wanted, card, has_card).limit(MOST_COMPARED + 1))
    if len(table) > MOST_COMPARED:
        raise RarecutError(f"A backtest compares up to {MOST_COMPARED:,} alerts. Give fewer days, or a smaller budget.")
    return table.sort_by([("day", "ascending"), ("unit", "ascending")]).to_pandas()
