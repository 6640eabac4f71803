"""What a run of the nightly job did. `as_dict` gives the summary that its caller gets."""

import datetime
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from rarecut.checks.findings import Fault, Gate
from rarecut.checks.night import Replaced
from rarecut.model.version import Model
from rarecut.scoring.plans import Plan
from rarecut.spark.inputs.days import DayRange
from rarecut.spark.nights.counts import NightCounts


@dataclass(frozen=True)
class AlertCounts:
    """What the model's policy lacks is None. `actions` and `segments` count the flagged rows, the latter most first.

    `rules` counts all the rows that each decided.
    """

    flagged: int = 0
    capped: int = 0
    filled: int | None = None
    same_case: int | None = None
    quiet: int | None = None
    control: int | None = None
    actions: dict[str, int] | None = None
    segments: list[tuple[str | None, int]] | None = None
    rules: dict[str, int] | None = None

    @classmethod
    def of(cls, counts: NightCounts, model: Model) -> Self:
        rules, statuses = model.policy.rules, counts.statuses
        return cls(
            counts.flagged,
            statuses["capped"],
            filled=statuses["filled"] or None,
            same_case=statuses["same_case"] if rules.case else None,
            quiet=statuses["quiet"] if rules.case else None,
            control=statuses["control"] if rules.control else None,
            actions={name: counts.actions[name] for name in rules.actions} if rules.has_actions else None,
            rules={text: counts.rules[text] for text in rules.rules} or None,
            segments=counts.segments.most_common() if rules.segment else None,
        )

    def as_dict(self) -> dict[str, Any]:
        counts = {name: count for name, count in vars(self).items() if count is not None}
        if self.segments is not None:
            counts["segments"] = [{"segment": name, "flagged": flagged} for name, flagged in self.segments]
        return counts


@dataclass(frozen=True)
class NightSummary:
    """A day, or a table without days. Rows that are `added` join the day's published ones.

    `searched` is the share of the rows that passed the screen, among those whose features were checked.
    """

    version: int | None
    plan: Plan
    undated: int
    added: bool
    date: datetime.date | None = None
    rows: int = 0
    unscored: int = 0
    searched: float | None = None
    alerts: AlertCounts = field(default_factory=AlertCounts)
    repeated_ids: int = 0
    drift: dict[str, Any] | None = None
    history: dict[str, Any] | None = None
    replaced: Replaced | None = None
    faults: tuple[Fault, ...] = ()

    def as_dict(self) -> dict[str, Any]:
        plain = "version", "date", "rows", "unscored", "undated", "searched", "repeated_ids", "drift"
        return {
            **{name: getattr(self, name) for name in plain},
            **self.alerts.as_dict(),
            **self.plan.summary(),
            **({"history": self.history} if self.history else {}),
            "replaced": asdict(self.replaced) if self.replaced else None,
            **Gate().entry(self.faults),
        }


@dataclass(frozen=True)
class RunSummary:
    """The `nights` that were asked for, and the `late` rows of earlier ones. Only a range is a `backfill`.

    `written` names the queue's files, if there are any.
    """

    nights: tuple[NightSummary, ...]
    late: tuple[NightSummary, ...]
    backfill: DayRange | None
    faults: tuple[Fault, ...]
    output: str
    published: bool
    written: dict[str, str] = field(default_factory=dict)

    @property
    def versions(self) -> list[int]:
        return sorted({night.version for night in self.nights if night.version})

    @property
    def empty_days(self) -> list[datetime.date]:
        scored = {night.date for night in self.nights}
        return [day for day in self.backfill.days if day not in scored] if self.backfill else []

    def as_dict(self) -> dict[str, Any]:
        totals, days = ("rows", "flagged", "capped", "unscored"), [night.as_dict() for night in self.nights]
        late = [night.as_dict() for night in self.late]
        summary = {**days[0], "added": self.nights[0].added}
        if self.backfill:
            summary = {
                "date": f"{self.backfill.first}..{self.backfill.last}",
                **{name: sum(day[name] for day in days) for name in totals},
                "undated": max(night.undated for night in self.nights),
                "versions": self.versions,
                "empty_days": self.empty_days,
                "days": days,
            }
        summary["late"] = [{name: day[name] for name in ("date", "version", *totals)} for day in late]
        return {
            **summary,
            **Gate().entry(self.faults),
            "output": self.output,
            "published": self.published,
        } | self.written
