"""What a run does to its rows' own decisions: settle cases, keep them quiet, and hold to a number of alerts."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from pyspark.sql import DataFrame

from rarecut.model.version import Model
from rarecut.spark.caps import capped, check_alert_count, check_exact_alerts, exactly
from rarecut.spark.cases import BARRED, settle_cases
from rarecut.spark.scored_columns import Extras, ScoredColumns
from rarecut.thresholds.policies.rules import check_quiet_days, no_cases


@dataclass(frozen=True)
class AlertLimits:
    own: ScoredColumns
    quiet_days: int
    max_alerts: int | None
    exact_alerts: int | None

    @classmethod
    def of(
        cls,
        model: Model,
        *,
        prefix: str,
        extras: Extras,
        day_by_day: bool,
        quiet_days: int | None,
        max_alerts: int | None,
        exact_alerts: int | None,
    ) -> Self:
        """Checked. The quiet days are the model's unless they are given."""
        rules = model.decisions.rules
        quiet_days = rules.quiet_days if quiet_days is None else check_quiet_days(quiet_days)
        if quiet_days and not rules.case:
            raise no_cases()
        check_alert_count("--max-alerts", max_alerts)
        check_alert_count("--exact-alerts", exact_alerts)
        if exact_alerts is not None:
            check_exact_alerts(model, max_alerts, extras, quiet_over_days=bool(quiet_days) and not day_by_day)
        return cls(ScoredColumns(model, prefix, extras.reserved(model)), quiet_days, max_alerts, exact_alerts)

    @property
    def count(self) -> int | None:
        return self.exact_alerts if self.max_alerts is None else self.max_alerts

    def settled(self, scored: DataFrame, published: Iterable[DataFrame] = ()) -> DataFrame:
        """With one alert a case. `published` are the earlier days that can keep one quiet."""
        if not self.own.model.decisions.rules.case:
            return scored
        rows = settle_cases(scored, self.own, self.quiet_days, published)
        return rows.drop(BARRED) if self.exact_alerts is None else rows

    def limited(self, settled: DataFrame) -> DataFrame:
        """Under `max_alerts` it reads the frame several times, so stage that first."""
        if self.exact_alerts is not None:
            return exactly(settled, self.own, self.exact_alerts).drop(BARRED)
        return settled if self.max_alerts is None else capped(settled, self.own, self.max_alerts)
