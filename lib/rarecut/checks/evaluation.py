"""The figures of a scored table whose labels are known. Their names are the keys of `evaluate`'s summary."""

from typing import Any

from pydantic import ConfigDict, Field

from rarecut.checks.promotion import Comparison
from rarecut.policies.policy import RuleFigures
from rarecut.record import Record


class Figures(Record):
    """A figure that the table cannot give is None, and one that was never set is left out of the summary."""

    model_config = ConfigDict(extra="ignore")

    def summary(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True, by_alias=True)


class Alerts(Figures):
    """`flagged` counts rows; the others are sums of weights. A table of bare scores has none of these."""

    flagged: int = 0
    alerts: float = 0.0
    alerts_per_day: float | None = None
    tp: float = 0.0
    fp: float = 0.0
    precision: float | None = None
    recall: float | None = None
    money_caught: float | None = None


class ActionCounts(Figures):
    rows: int
    positives: int
    precision: float | None


class BandAlerts(Alerts):
    """Under cases, more rows get a band's action than raise its alerts."""

    band: str
    actions: ActionCounts | None = None


class SegmentAlerts(Alerts):
    segment: str | None
    rows: int
    positives: int


Intervals = dict[str, list[float] | None]


class GroupFigures(Figures):
    """Of one value of the column `by`."""

    group: str | None
    rows: int
    positives: int
    negatives: int
    flagged: int
    alert_rate: float | None
    fpr: float | None
    recall: float | None
    intervals: Intervals


class PeriodFigures(Alerts):
    """Of one `day`, or of the whole table."""

    day: str = ""
    average_precision: float | None
    roc_auc: float | None
    precision_at_top: float | None
    precision_at_budget: float | None = None
    rows: int
    positives: int
    negatives: int
    unlabelled: int
    unscored: int
    tn: float = 0.0
    fn: float = 0.0
    fpr: float | None = None
    alert_rate: float | None = None
    unlabelled_alerts: float = 0.0
    lowest_flagged_score: float | None = None
    money_missed: float | None = None
    capped: int = 0
    quiet: int = 0
    versions: list[Any] = Field(default_factory=list)
    scorer_versions: list[Any] = Field(default_factory=list)

    @property
    def has_decisions(self) -> bool:
        return "tp" in self.model_fields_set


class Money(Figures):
    caught: float
    missed: float
    review_cost: float
    saved: float
    days: int | None
    first_day: str | None = Field(alias="from")
    last_day: str | None = Field(alias="to")


class ProbabilityBand(Figures):
    """The positives that the probabilities from `start` on expected, and those that there were."""

    start: float = Field(alias="from")
    rows: float
    expected: float
    positives: float


class FailedComparison(Figures):
    error: str


class EvaluationFigures(PeriodFigures):
    """The entries of the checks, `label_table` to `drift`, are as every job's summary has them."""

    label: str
    group: str | None
    weight: str | None = None
    top: int
    budget: float | None = None
    case: str | None = None
    immature: int
    in_sample: int = 0
    version: int | None = None
    bands: list[BandAlerts] = Field(default_factory=list)
    segments: list[SegmentAlerts] = Field(default_factory=list)
    rules: list[RuleFigures] = Field(default_factory=list)
    unusual: RuleFigures | None = None
    intervals: Intervals = Field(default_factory=dict)
    by: str | None = None
    groups: list[GroupFigures] = Field(default_factory=list)
    money: Money | None = None
    brier: float | None = None
    reliability: list[ProbabilityBand] = Field(default_factory=list)
    by_day: list[PeriodFigures]
    comparison: Comparison | FailedComparison | None = None
    label_table: dict[str, Any] | None = None
    prevented: list[dict[str, Any]] = Field(default_factory=list)
    stale_days: list[str] = Field(default_factory=list)
    faults: list[dict[str, Any]] = Field(default_factory=list)
    nights: list[dict[str, Any]] = Field(default_factory=list)
    drift: dict[str, Any] | None = None
