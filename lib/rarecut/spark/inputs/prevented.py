"""Which rows' outcomes a decision prevented, which were let through as a control, and what those stand for."""

import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from rarecut.columns.working import KIND
from rarecut.errors import RarecutError, RarecutWarning, option
from rarecut.lake import read_table
from rarecut.lake.names import column
from rarecut.lake.schemas import scored_prefixes
from rarecut.model.roles import Roles
from rarecut.policies.policy import NOTHING, PolicyRules, preventing_actions
from rarecut.policies.prevented import CONTROL, BandOutcomes, Classes, band_outcomes
from rarecut.spark.inputs.columns import TEXT, require_columns
from rarecut.spark.inputs.days import row_day
from rarecut.spark.inputs.keys import identity_text, key_text
from rarecut.spark.inputs.label_join import JOIN_KEY, comparable_ids
from rarecut.spark.inputs.rules import rule_of
from rarecut.thresholds.trust import Total

# Each may be null: the band or rule that prevented the row's outcome, and the band that the coin let it out of.
PREVENTED, LET_THROUGH = MARKS = "_rarecut_prevented", "_rarecut_let_through"
STANDS_FOR = "_rarecut_stands_for"  # a weight, times the rows that this one speaks for
_BAND, _IS_CONTROL, _IS_RARE = "_rarecut_unit_band", "_rarecut_unit_is_control", "_rarecut_unit_is_rare"
_UNIT, _DAY, _WEIGHT = "_rarecut_unit", "_rarecut_unit_day", "_rarecut_unit_weight"


def marked(scored: DataFrame, prefix: str, prevents: Sequence[str]) -> DataFrame:
    """A scored table with MARKS, or as it is if it has no actions."""
    names, action = preventing_actions(prevents), prefix + "action"
    if not (names and action in scored.columns and isinstance(scored.schema[action].dataType, TEXT)):
        return scored
    status, band = (
        column(prefix + name) if prefix + name in scored.columns else F.lit(None).cast("string")
        for name in ("score_status", "control_band")
    )
    let_through = F.when(status.cast("string") == CONTROL, F.coalesce(band, F.lit(names[0])))
    rule = rule_of(scored, prefix)
    cause = column(action) if rule is None else F.coalesce(rule, column(action))
    return scored.withColumns({PREVENTED: F.when(column(action).isin(*names), cause), LET_THROUGH: let_through})


def unless_prevented(rows: DataFrame, has_verdict: Column | None = None) -> DataFrame:
    """With no KIND for a prevented row that seems normal only because no fraud was reported."""
    if PREVENTED not in rows.columns:
        return rows
    is_unseen = F.col(PREVENTED).isNotNull() & (F.col(KIND) == 0)
    if has_verdict is not None:
        is_unseen &= ~F.coalesce(has_verdict, F.lit(False))
    return rows.withColumn(KIND, F.when(is_unseen, F.lit(None)).otherwise(F.col(KIND)))


def decisions_in(scored: Any, like: DataFrame, id: str | None, prevents: Sequence[str]) -> DataFrame | None:
    """The id and MARKS of those of a scored table's rows that have any. It may be given by its name."""
    if scored is None or not preventing_actions(prevents):
        return None
    if id is None:
        raise RarecutError(f"{option('scored')} is joined on the id, and there is none. Name it with {option('id')}.")
    if isinstance(scored, str | os.PathLike):
        scored = read_table(like.sparkSession, scored, names=[id])
    require_columns(scored, [id], "The scored table")
    prefixes = [prefix for prefix in [*scored_prefixes(scored.columns), ""] if prefix + "action" in scored.columns]
    if not prefixes or PREVENTED not in (rows := marked(scored, prefixes[0], prevents)).columns:
        message = f"{option('scored')} has no column of actions, as a model with bands writes. No outcome is unknown."
        warnings.warn(message, RarecutWarning, stacklevel=4)
        return None
    return rows.where(F.coalesce(*MARKS).isNotNull()).select(column(id), *MARKS)


def with_decisions(
    frame: DataFrame, decisions: DataFrame | None, id: str | None, table: str = "The table"
) -> DataFrame:
    """The frame with MARKS, from what `decisions_in` gave."""
    if decisions is None or PREVENTED in frame.columns:
        return frame
    require_columns(frame, [id], table)
    key, decided_key = comparable_ids(frame, decisions, id, "scored table")
    by_id = decisions.groupBy(decided_key.alias(JOIN_KEY)).agg(*(F.min(name).alias(name) for name in MARKS))
    return frame.withColumn(JOIN_KEY, key).join(by_id, JOIN_KEY, how="left").drop(JOIN_KEY)


@dataclass(frozen=True)
class Prevented:
    """Labelled rows, and what they tell of each preventing band. Under cases the unit is a case's rows of one day."""

    frame: DataFrame
    bands: tuple[BandOutcomes, ...] = ()

    @classmethod
    def of(cls, frame: DataFrame, roles: Roles, rules: PolicyRules, among: Column | None = None) -> Self:
        """`frame` has KIND and any MARKS. Only the rows `among` these count, if that is given."""
        if PREVENTED not in frame.columns:
            return cls(frame)
        rows = frame.withColumns(_units(frame, roles, rules, F.lit(True) if among is None else among))
        units = rows.where(F.col(_BAND).isNotNull())
        if _UNIT in rows.columns:
            units = units.select(_UNIT, _DAY, _BAND, _IS_CONTROL, _IS_RARE, _WEIGHT).distinct()
        weight, totals = F.col(_WEIGHT), defaultdict[str, dict[Any, Total]](dict)
        sums = F.count("*"), F.sum(weight), F.sum(weight * weight), F.max(weight)
        for band, is_control, is_rare, *total in units.groupBy(_BAND, _IS_CONTROL, _IS_RARE).agg(*sums).collect():
            totals[band][is_control, is_rare] = Total(*total)
        order = [*rules.band_names, *sorted(totals)]
        for name in {*rules.prevents} - {*(name.partition(":")[0] for name in order), NOTHING}:
            message = f"{option('prevents')} names {name!r}, but no row has that action. Check its spelling."
            warnings.warn(message, RarecutWarning, stacklevel=4)
        if not totals:
            return cls(frame)
        # The rest of a case may look honest, but says nothing of the rows that were stopped.
        is_unknown = F.col(_BAND).isNotNull() & F.col(_IS_RARE).isNull() & (F.col(KIND) == 0)
        rows = rows.withColumn(KIND, F.when(is_unknown, F.lit(None)).otherwise(F.col(KIND)))
        return cls(rows, tuple(band_outcomes(band, totals[band]) for band in sorted(totals, key=order.index)))

    def without_false_verdicts(self, listed: int, rows: int) -> Self:
        """A label table that lists most `rows`, and calls every prevented one normal, only records no chargeback."""
        silent = [band for band in self.bands if 2 * listed > rows and not band.verdicts.positive.rows]
        if not (silent := [band for band in silent if band.verdicts.negative.rows]):
            return self
        is_silent = F.col(_BAND).isin([band.band for band in silent]) & ~F.col(_IS_CONTROL)
        unknown = {name: F.when(is_silent, F.lit(None)).otherwise(F.col(name)) for name in (KIND, _IS_RARE)}
        bands = (
            BandOutcomes(band.band, band.unknown.plus(band.verdicts.negative), Classes(), band.controls)
            if band in silent
            else band
            for band in self.bands
        )
        return type(self)(self.frame.withColumns(unknown), tuple(bands))

    @property
    def notes(self) -> dict[str, Any]:
        return {"prevented": [band.summary() for band in self.bands]} if self.bands else {}

    def sampled(self, *, to_move_a_cut: bool = False) -> list[BandOutcomes]:
        """The bands whose control rows speak for their unknown ones."""
        return [
            band
            for band in self.bands
            if band.unknown.rows and (band.has_enough_controls if to_move_a_cut else band.controls.rows)
        ]

    def weighted(self, roles: Roles, bands: Sequence[BandOutcomes]) -> tuple[DataFrame, Roles]:
        """Without the rows that those bands' control rows stand for, and the roles that name the new weights."""
        if not bands:
            return self.frame, roles
        rows = self.frame.withColumn(STANDS_FOR, own_weight(roles.weight) * stands_for(bands))
        return rows.where(stands_for(bands) > 0), roles.model_copy(update={"weight": STANDS_FOR})


def own_weight(name: str | None) -> Column:
    return column(name).cast("double") if name else F.lit(1.0)


def stands_for(bands: Sequence[BandOutcomes]) -> Column:
    """Of a `Prevented` frame: how many rows each one's label speaks for."""
    rows, is_rare = F.lit(1.0), F.col(_IS_RARE)
    for band in bands:
        negative, positive = band.control_weights()
        in_band = F.when(is_rare.isNull(), 0.0).when(~F.col(_IS_CONTROL), 1.0).when(is_rare, positive)
        rows = F.when(F.col(_BAND) == band.band, in_band.otherwise(negative)).otherwise(rows)
    return rows


def _units(frame: DataFrame, roles: Roles, rules: PolicyRules, among: Column) -> dict[str, Column]:
    band, is_prevented = F.when(among, F.coalesce(*MARKS)), F.col(PREVENTED).isNotNull()
    is_rare, weight = F.col(KIND) > 0, F.coalesce(own_weight(roles.weight), F.lit(1.0))
    if rules.case not in frame.columns or (day := row_day(frame, roles)) is None:
        return {_BAND: band, _IS_CONTROL: ~is_prevented, _IS_RARE: is_rare, _WEIGHT: weight}
    id = roles.id if roles.id in frame.columns else None
    alone = F.concat(F.lit(" "), identity_text(frame, id, () if id else frame.columns))  # no key begins with a space
    unit = F.coalesce(F.when(day.isNotNull(), key_text(frame, str(rules.case))), alone)
    case, place = (
        Window.partitionBy(unit, day),
        F.call_function("array_position", F.array(*map(F.lit, [*rules.band_names, ""])), band),
    )
    any_rare, any_unknown = F.max(is_rare).over(case), F.max(is_prevented & is_rare.isNull()).over(case)
    return {
        _UNIT: unit,
        _DAY: day,
        _BAND: F.min_by(band, place).over(case),
        _IS_CONTROL: ~F.max(is_prevented).over(case),
        _IS_RARE: F.when(any_rare | ~any_unknown, any_rare),
        _WEIGHT: F.max(weight).over(case),
    }
