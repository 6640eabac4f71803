"""Which rows may be among a day's most unusual. Only a whole day can tell which are."""

from dataclasses import dataclass
from typing import Self

from rarecut.checks.night import rows_a_day
from rarecut.explaining.normal_rows import NormalRows
from rarecut.model.version import Model

# A day's farthest rows are sought among the farthest 0.2%, or more where cuts and cases might leave too few of those.
LEAST_SHARE, ROWS_FOR_AN_ALERT, FEWEST_ROWS = 0.002, 10, 2_000


@dataclass(frozen=True)
class Unusual:
    """Rows beyond `floor` are measured. If that `is_final` they are alerts, and otherwise candidates for a day's."""

    normal: NormalRows
    floor: float
    is_final: bool = False

    @classmethod
    def of_whole_days(cls, model: Model, rows: float | None = None) -> Self | None:
        """For days of so many rows, by default as in training. None if the policy wants no unusual rows."""
        if not (count := model.policy.rules.unusual):
            return None
        normal, sought = NormalRows.read(model), max(ROWS_FOR_AN_ALERT * count, FEWEST_ROWS)
        return cls(normal, normal.novelty.reach(max(sought / (rows or rows_a_day(model)), LEAST_SHARE)))

    @classmethod
    def of_some_rows(cls, model: Model, *, is_final: bool = False) -> Self | None:
        """For less than a day: beyond the distance that as many held-out rows a day reached."""
        if not (count := model.policy.rules.unusual):
            return None
        normal = NormalRows.read(model)
        return cls(normal, normal.novelty.reach(count / rows_a_day(model)), is_final)
