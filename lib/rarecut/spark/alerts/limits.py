"""What a run does to its rows' own decisions: settle cases, keep them quiet, and hold to a number of alerts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Self

from pyspark.sql import Column, DataFrame, Window, WindowSpec
from pyspark.sql import functions as F

from rarecut.errors import RarecutError, option
from rarecut.explaining.normal_rows import require_novelty
from rarecut.lake.names import column
from rarecut.model.version import Model
from rarecut.policies.policy import PASS, UNUSUAL, no_cases
from rarecut.policies.prevented import CONTROL
from rarecut.settings.jobs import ScoreSettings
from rarecut.spark.alerts.added_columns import AddedColumns, is_unusual, toss
from rarecut.spark.inputs.keys import key_text, values_hash

SLICES = 64
OF_A_RUN = ("prevents", "control", "unusual")
_LEADS, _SLICE, _TIEBREAK = "_rarecut_leads", "_rarecut_slice", "_rarecut_tiebreak"
BARRED = "_rarecut_barred"  # the row may raise no alert, whatever its score
_CASE, _ALERTS, _SILENCED = "_rarecut_case_text", "_rarecut_alerts", "_rarecut_silenced"
_LONG_AGO = date(1900, 1, 1)


@dataclass(frozen=True)
class AlertLimits:
    """`count` is the most alerts that may be raised. If it `is_exact`, a day with fewer is filled up to it.

    `unusual` is how many of a day's candidates may yet become alerts.
    """

    added: AddedColumns
    quiet_days: int = 0
    count: int | None = None
    is_exact: bool = False
    unusual: int = 0

    @classmethod
    def of(cls, model: Model, settings: ScoreSettings, *, day_by_day: bool) -> Self:
        """Checked. The quiet days are the model's unless they are given."""
        rules, is_exact = model.policy.rules, settings.exact_alerts is not None
        quiet_days = rules.quiet_days if settings.quiet_days is None else settings.quiet_days
        if quiet_days and not rules.case:
            raise no_cases()
        cap = option("max_alerts")
        one_day = f"Give {option('date')}, or {option('quiet_days', 0)}"
        conflicts = {
            f"is already a cap. Leave out {cap}": settings.max_alerts is not None,
            f"would undo this model's cuts by segment. Use {cap}": rules.segment,
            f"with {option('quiet_days')} settles one day after another. {one_day}": quiet_days and not day_by_day,
        }
        for reason, holds in conflicts.items():
            if is_exact and holds:
                raise RarecutError(f"{option('exact_alerts')} {reason}.")
        count = settings.exact_alerts if is_exact else settings.max_alerts
        return cls(AddedColumns.of(model, settings), quiet_days, count, is_exact, rules.unusual)

    @property
    def is_cap(self) -> bool:
        return self.count is not None and not self.is_exact

    @property
    def seeks_unusual(self) -> bool:
        return bool(self.added.model.policy.rules.unusual)

    @property
    def may_change(self) -> Column | None:
        """The few rows that `with_unusual` and `limited` need. None if they need every row, or do nothing."""
        if self.is_exact or not (self.is_cap or self.seeks_unusual):
            return None
        return (
            self.added["flagged"] | self.added["novelty"].isNotNull() if self.seeks_unusual else self.added["flagged"]
        )

    @property
    def chosen_late(self) -> Column | None:
        """The alerts that the search did not know of, if there can be any."""
        late = self.added["flagged"] & ((self.added["score_status"] == "filled") | self.added.is_unusual)
        return late if self.is_exact or self.seeks_unusual else None

    def settled(self, scored: DataFrame, *, with_quiet_days: bool = True) -> DataFrame:
        """One alert for each case and day, among these rows alone, as the predictor decides.

        An alert keeps a later one quiet unless that is of a stricter band. An exact count also gets BARRED.
        """
        added, rules = self.added, self.added.model.policy.rules
        if not rules.case:
            return scored
        rows, of_case, same_day = self._by_case(scored)
        has_case, identity = F.col(_CASE).isNotNull(), added.identity(scored)
        if self.seeks_unusual:
            is_decided = F.max((added["action"] != PASS) | (added["score_status"] == CONTROL)).over(same_day)
            rows = added.changed(rows, has_case & is_decided, {"novelty": F.lit(None)})
        by_rule = [added.precedence.desc()] if rules.rules else []
        segments = [key_text(scored, rules.segment).desc()] if rules.segment else []
        by_rank = same_day.orderBy(*by_rule, added.rank.desc_nulls_last(), *segments, identity)
        rows = rows.withColumn(BARRED, has_case & (F.row_number().over(by_rank) > 1))
        rows = added.taken_back(rows, F.col(BARRED) & added["flagged"], "same_case")
        rows = added.changed(rows, F.col(BARRED), {"flag_probability": F.lit(0.0)})
        rows = (self._quieted(rows, of_case) if with_quiet_days else rows).select(*map(column, scored.columns), BARRED)
        return rows if self.is_exact else rows.drop(BARRED)

    def with_unusual(self, settled: DataFrame, *, with_quiet_days: bool = True) -> DataFrame:
        """Each day's farthest candidates become alerts, one for a case at most. The others lose their novelty."""
        if not self.seeks_unusual:
            return settled
        added, rows, has_cases = self.added, settled, self.added.model.policy.rules.case
        farthest, is_open = added["novelty"].desc(), added["novelty"].isNotNull()
        if has_cases:
            rows, _, same_day = self._by_case(settled)
            is_first = F.row_number().over(same_day.orderBy(farthest, added.identity(settled))) == 1
            rows = added.changed(rows, F.col(_CASE).isNotNull() & ~is_first, {"novelty": F.lit(None)})
        rows = rows.select(*map(column, settled.columns))
        rows = replace(self, count=self.unusual)._with_leaders(rows, is_open, [farthest], [added.day(settled)])
        chosen = {"flagged": F.lit(True), "flag_probability": F.lit(1.0), "action": F.lit(UNUSUAL)}
        rows = added.changed(added.changed(rows, F.col(_LEADS), chosen), ~F.col(_LEADS), {"novelty": F.lit(None)})
        if has_cases and (self.is_exact or (with_quiet_days and self.quiet_days)):
            rows, of_case, same_day = self._by_case(rows.drop(_LEADS))
            if self.is_exact:
                has_alert = F.col(_CASE).isNotNull() & F.max(added.is_unusual).over(same_day)
                rows = rows.withColumn(BARRED, F.when(has_alert, ~added.is_unusual).otherwise(F.col(BARRED)))
            rows = self._quieted(rows, of_case) if with_quiet_days else rows
        return rows.select(*map(column, settled.columns))

    def _by_case(self, scored: DataFrame) -> tuple[DataFrame, WindowSpec, WindowSpec]:
        """With _CASE, and the windows of a case's rows: all, and those of one day."""
        day, name = self.added.day(scored), str(self.added.model.policy.rules.case)
        # A row with no case is alone, and its identity only spreads such rows over the tasks.
        key = F.coalesce(F.col(_CASE), self.added.identity(scored))
        rows = scored.withColumn(_CASE, F.when(day.isNotNull(), key_text(scored, name))).repartition(key)
        return rows, Window.partitionBy(key, _CASE), Window.partitionBy(key, _CASE, day)

    def _quieted(self, rows: DataFrame, of_case: WindowSpec) -> DataFrame:
        if not self.quiet_days:
            return rows
        added, day = self.added, self.added.day(rows)
        wanted = F.when(added["flagged"], F.struct(day.alias("day"), added.band.alias("band")))
        rows = rows.withColumn(_ALERTS, F.array_sort(F.collect_list(wanted).over(of_case)))
        latest = _latest_alerts_before(day, len(added.model.policy.rules.actions), self.quiet_days)[added.band]
        return _silenced(rows, added, F.col(_CASE).isNotNull() & (F.datediff(day, latest) <= self.quiet_days), "quiet")

    def beside(self, settled: DataFrame, published: DataFrame | None) -> DataFrame:
        """Take back the alerts that clash with published ones, which may be of any day: they cannot be unsaid."""
        added, name = self.added, self.added.model.policy.rules.case
        if published is None or not name or name not in published.columns:
            return settled
        day, band = added.day(settled), added.band
        action = added["action"] if added.prefix + "action" in published.columns else F.lit(None).cast("string")
        alert = F.struct(added["score_date"].alias("day"), added.place_of(action).alias("band"))
        by_case = published.where(added["flagged"]).groupBy(key_text(published, name).alias(_CASE))
        rows = settled.withColumn(_CASE, key_text(settled, name))
        rows = rows.join(by_case.agg(F.collect_list(alert).alias(_ALERTS)), _CASE, how="left")

        def covers(other: Column) -> Column:
            return (other["day"] == day) & (other["band"] <= band)

        def is_too_close(other: Column) -> Column:
            since = F.datediff(day, other["day"])
            is_before = since.between(1, self.quiet_days) & (other["band"] <= band)
            return is_before | (since.between(-self.quiet_days, -1) & (other["band"] >= band))

        rows = _silenced(rows, added, F.exists(_ALERTS, covers), "same_case")
        return _silenced(rows, added, F.exists(_ALERTS, is_too_close), "quiet").select(*map(column, settled.columns))

    def after(self, published: DataFrame, spent: int) -> Self:
        """The limits for the rest of a day whose published rows have so many alerts."""
        unusual = is_unusual(published, self.added.prefix) if self.unusual else None
        left = self.unusual - (0 if unusual is None else published.where(unusual).count())
        return replace(self, count=self.count and max(self.count - spent, 0), unusual=max(left, 0))

    def limited(self, settled: DataFrame) -> DataFrame:
        """It shuffles every row. A cap changes only alerts, so give it those alone."""
        if self.count is None:
            return settled
        return self._exactly(settled) if self.is_exact else self._capped(settled)

    def _capped(self, scored: DataFrame) -> DataFrame:
        added = self.added
        rows = self._with_leaders(scored, added["flagged"], added.strength, [])
        return added.taken_back(rows, added["flagged"] & ~F.col(_LEADS), "capped").drop(_LEADS)

    def _exactly(self, scored: DataFrame) -> DataFrame:
        """Flag each day's highest rows that may raise an alert. Those that no cut reached join the last band."""
        added, flagged, leads = self.added, self.added["flagged"], F.col(_LEADS)
        rules, is_open = added.model.policy.rules, added.rank.isNotNull()
        if rules.rules:
            is_open = F.when(added["rule"].isNull(), is_open).otherwise(flagged)
        is_open &= ~(F.col(BARRED) if BARRED in scored.columns else F.lit(False)) & (added["score_status"] != CONTROL)
        rows = self._with_leaders(scored, is_open, [flagged.desc(), *added.strength], [added.day(scored)])
        rows = added.taken_back(rows, flagged & ~leads, "capped")
        last_band = rules.actions[rules.cut_places[-1]]
        action = F.when(added["action"] == PASS, last_band).otherwise(added["action"])
        filled = {"flagged": F.lit(True), "score_status": F.lit("filled"), "action": action}
        return added.changed(rows, leads & ~flagged, filled).drop(_LEADS, BARRED)

    def _with_leaders(
        self, scored: DataFrame, is_open: Column, order: Sequence[Column], groups: Sequence[Column]
    ) -> DataFrame:
        """Adds _LEADS, for the first `count` open rows of each group. The copies of an id take one place.

        Ties go by the coin, and then by the rest of the row, so no partitioning changes the result.
        """
        model, identity = self.added.model, self.added.identity(scored)
        lists = {self.added.prefix + name for name in ("neighbors", "reasons") if name in self.added.reserved}
        tiebreak = F.concat(toss(identity, model.seed), values_hash(scored, set(scored.columns) - lists))
        leads, part = F.col(_LEADS), F.col(_SLICE)
        keys = {_LEADS: is_open, _TIEBREAK: tiebreak, _SLICE: F.pmod(F.xxhash64(identity), F.lit(SLICES))}
        rows = scored.withColumns(keys).repartition(*groups, part)

        def place(*among: Column) -> Column:
            return F.row_number().over(Window.partitionBy(*groups, *among).orderBy(*order, _TIEBREAK))

        if id := model.roles.id:
            rows = rows.withColumn(_LEADS, leads & ((place(part, leads, column(id)) == 1) | column(id).isNull()))
        # First within slices, so that no task sorts all of a group.
        rows = rows.withColumn(_LEADS, leads & (place(part, leads) <= F.lit(self.count)))
        rows = rows.withColumn(_LEADS, leads & (place(F.when(leads, -1).otherwise(part)) <= F.lit(self.count)))
        return rows.drop(_TIEBREAK, _SLICE)


def as_asked(model: Model, settings: ScoreSettings) -> Model:
    """With this run's preventing bands, control share and number of unusual rows in place of its own."""
    if not (given := {name: value for name, value in settings.given.items() if name in OF_A_RUN}):
        return model
    if settings.unusual:
        require_novelty(model)
    policy = model.policy.model_copy(update={"rules": model.policy.rules.revised(**given)})
    return model.model_copy(update={"policy": policy})


def _silenced(rows: DataFrame, added: AddedColumns, condition: Column, status: str) -> DataFrame:
    rows = rows.withColumn(_SILENCED, F.coalesce(condition, F.lit(False)))
    if BARRED in rows.columns:
        rows = rows.withColumn(BARRED, F.col(BARRED) | F.col(_SILENCED))
    return added.taken_back(rows, F.col(_SILENCED) & added["flagged"], status)


def _latest_alerts_before(day: Column, bands: int, quiet_days: int) -> Column:
    """For each band, the case's latest alert that is at least as strict. One that is kept quiet does not count."""

    def after(latest: Column, wanted: Column) -> Column:
        is_raised = (wanted["day"] < day) & (F.datediff(wanted["day"], latest[wanted["band"]]) > quiet_days)
        moved = (
            F.when(is_raised & (wanted["band"] <= band), wanted["day"]).otherwise(latest[band]) for band in range(bands)
        )
        return F.array(*moved)

    return F.aggregate(_ALERTS, F.array_repeat(F.lit(_LONG_AGO), bands), after)
