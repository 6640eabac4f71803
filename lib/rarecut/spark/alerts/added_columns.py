"""The columns that scoring adds, in native Spark: applying a cut and its coin, and revising alerts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rarecut.lake.names import column
from rarecut.model.version import Model
from rarecut.policies.policy import PASS, PREVENTING, UNUSUAL, preventing_actions
from rarecut.scoring.columns import added_names, identity_columns
from rarecut.settings.steps import OutputSettings
from rarecut.spark.inputs.days import row_day
from rarecut.spark.inputs.keys import coin_text
from rarecut.spark.inputs.rules import precedence_of
from rarecut.thresholds import Threshold
from rarecut.thresholds.threshold import COIN_DIGITS, coin_prefix


@dataclass(frozen=True)
class AddedColumns:
    """`reserved` are the names that scoring may have added, before the prefix."""

    model: Model
    prefix: str
    reserved: Sequence[str]

    @classmethod
    def of(cls, model: Model, settings: OutputSettings) -> Self:
        return cls(model, settings.prefix, added_names(model, settings.probability, bool(settings.reasons)))

    def __getitem__(self, name: str) -> Column:
        return column(self.prefix + name)

    @property
    def rank(self) -> Column:
        """What the cuts apply to."""
        return self[self.model.policy.rules.rank_by]

    @property
    def band(self) -> Column:
        """The place among the actions of the alert that a row raises, or would if it were filled in."""
        return self.place_of(self["action"]) if self.model.policy.rules.has_actions else F.lit(0)

    def place_of(self, action: Column) -> Column:
        """0 is the strictest. An earlier version's action that this one lacks counts as the last cut's."""
        rules = self.model.policy.rules
        names = dict.fromkeys([*rules.actions, UNUSUAL])
        place = F.call_function("array_position", F.array(*map(F.lit, names)), action).cast("int")
        return F.when(place > 0, place - 1).otherwise(rules.cut_places[-1])

    @property
    def precedence(self) -> Column:
        return precedence_of(self["rule"], self.model.policy.rules)

    @property
    def is_unusual(self) -> Column:
        return self["action"] == UNUSUAL if self.model.policy.rules.unusual else F.lit(False)

    @property
    def strength(self) -> list[Column]:
        """The order in which alerts keep their place: the rules', the stricter bands', the unusual, the last band's."""
        rules, band, rank = self.model.policy.rules, self.band, self.rank
        if rules.unusual:
            is_mild = rules.actions[last := rules.cut_places[-1]] not in (*PREVENTING, *rules.prevents)
            band = F.when(self.is_unusual, last + (-0.5 if is_mild else 0.5)).otherwise(band)
            rank = F.coalesce(self["novelty"], rank)
        return [*([self.precedence.desc()] if rules.rules else []), band.asc(), rank.desc()]

    def identity(self, scored: DataFrame) -> Column:
        kept = [name for name in scored.columns if name not in {self.prefix + added for added in self.reserved}]
        return coin_text(scored, self.model.roles, identity_columns(kept, self.model))

    def day(self, scored: DataFrame) -> Column:
        """Null where the model has no days."""
        day = row_day(scored, self.model.roles) if self.model.roles.time in scored.columns else None
        return F.lit(None).cast("date") if day is None else day

    def taken_back(self, scored: DataFrame, surplus: Column, status: str) -> DataFrame:
        """These rows raise no alert, and get this status. Under cases an alert is not an action, so that stays.

        So does a rule's, an unusual row's, and any block that gives way to a rule's alert.
        """
        changes = {
            "flagged": F.lit(False),
            "score_status": F.lit(status),
            "neighbors": F.lit(None),
            "reasons": F.lit(None),
        }
        if not (rules := self.model.policy.rules).case:
            stays = self.is_unusual
            if rules.rules:
                stays |= self["rule"].isNotNull() | self["action"].isin(
                    *PREVENTING, *preventing_actions(rules.prevents)
                )
            changes["action"] = F.when(stays, self["action"]).otherwise(PASS)
        return self.changed(scored, surplus, changes)

    def changed(self, scored: DataFrame, chosen: Column, values: dict[str, Column]) -> DataFrame:
        present = [name for name in values if name in self.reserved and self.prefix + name in scored.columns]
        changes = {self.prefix + name: F.when(chosen, values[name]).otherwise(self[name]) for name in present}
        return scored.withColumns(changes)


def is_unusual(scored: DataFrame, prefix: str) -> Column | None:
    """Whether each row of any scored table was chosen as unusual, or None if it was scored without those."""
    if not {prefix + "action", prefix + "novelty"} <= {*scored.columns}:
        return None
    return column(prefix + "action").cast("string").eqNullSafe(UNUSUAL) & column(prefix + "novelty").isNotNull()


def decision(score: Column, identity: Column, threshold: Threshold, seed: int) -> tuple[Column, Column]:
    """The columns flag_probability and flagged. A null or NaN score gets 0 and false."""
    score, t, p = score.cast("double"), threshold.t, threshold.p
    above = (score > t) & ~F.isnan(score)  # to Spark, NaN is above every number
    heads = F.conv(toss(identity, seed), 16, 10).cast("long") < p * 16**COIN_DIGITS if 0 < p < 1 else F.lit(p == 1)
    probability = F.when(score == t, p).when(above, 1.0).otherwise(0.0)
    return probability, F.when(score == t, heads).when(above, True).otherwise(False)


def toss(identity: Column, seed: int) -> Column:
    """`coin_tosses`, as hexadecimal digits."""
    return F.substring(F.sha2(F.concat(F.lit(coin_prefix(seed)), F.coalesce(identity, F.lit(""))), 256), 1, COIN_DIGITS)
