"""A backtest's figures: what each side caught, what only one did, and how sure their difference is."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from rarecut.checks.findings import Gate
from rarecut.model.origin import InputTable
from rarecut.policies.policy import RuleFigures
from rarecut.record import Record
from rarecut.spark.backtests.catches import Catches, Rival
from rarecut.spark.backtests.replay import Upkeep
from rarecut.spark.nights.summary import NightSummary

WEEKS_FROM = 28  # days: a longer range is judged by its weeks, as a run of fraud outlasts a day


class Caught(Record):
    """Frauds, and the cards and money where the table can tell them."""

    frauds: float
    cards: int | None = None
    money: float | None = None

    @property
    def figures(self) -> dict[str, Any]:
        return self.model_dump(include=set(Caught.model_fields), exclude_none=True)


class Side(Caught):
    """The fields that have a default are set only under cases: see `after_first_alerts`."""

    alerts: float
    alerts_per_day: float
    busiest_day: float
    days_over_budget: int
    precision: float | None
    money_after_alert: float | None = None
    hours_to_alert: float | None = None


class RivalSide(Side):
    name: str
    version: int | None
    unscored: int


class Gain(Record):
    """Rarecut's lead over the rival, with its 95% interval."""

    value: float
    interval: list[float]


class DayCaught(Caught):
    alerts: float


class ReplayedDay(Record):
    day: str
    rows: int
    total: Caught
    rarecut: DayCaught
    against: DayCaught | None = None
    version: int | None
    faults: list[dict[str, Any]]


class PreventedRows(Record):
    """The rows whose labels the replay hid, and those that the control share let through."""

    rows: int
    controls: int


class BacktestSummary(Record):
    """The fields that have a default are set only with a rival, prevented outcomes, rules or unusual alerts."""

    date: str
    days: int
    rows: int
    label: str
    label_delay: int | None
    unlabelled: int
    card: str | None
    case: str | None
    budget: float
    total: Caught
    rarecut: Side
    against: RivalSide | None = None
    only_rarecut: Caught | None = None
    only_against: Caught | None = None
    difference: dict[str, Gain] | None = None
    prevented: PreventedRows | None = None
    rules: list[RuleFigures] | None = None
    unusual: RuleFigures | None = None
    by_day: list[ReplayedDay]
    cadence: dict[str, int | None]
    steps: list[Upkeep]
    faults: list[dict[str, Any]]
    input: InputTable | None


@dataclass(frozen=True)
class Scoreboard:
    """`counted` says which of frauds, cards and money the table can tell."""

    catches: Catches
    budget: float
    counted: list[str]

    def total(self) -> Caught:
        return self._caught(self.catches.days, self.catches.cards)

    def side(self, alerts: pd.DataFrame) -> Side:
        load = self._daily(alerts)["weight"]
        in_time: dict[str, Any] = {}
        if self.catches.frauds is not None:
            money, in_time["hours_to_alert"] = after_first_alerts(alerts, self.catches.frauds)
            if "money" in self.counted:
                in_time["money_after_alert"] = money
        return Side(
            **in_time,
            **self._caught(alerts, len(_cards(alerts))).figures,
            alerts=_plain(load.sum()),
            alerts_per_day=_plain(load.mean()),
            busiest_day=_plain(load.max()),
            days_over_budget=int((load > self.budget).sum()),
            precision=_plain(alerts["weight"][alerts["frauds"] > 0].sum() / load.sum()) if load.any() else None,
        )

    def against(self, rival: Rival, theirs: pd.DataFrame) -> dict[str, Any]:
        """The summary's fields on the rival."""
        ours, days = self.catches.ours, self.catches.days
        alone = _without(ours, theirs), _without(theirs, ours)
        lone_cards = len(_cards(ours) - _cards(theirs)), len(_cards(theirs) - _cards(ours))
        disputed, signs = pd.concat(alone), np.repeat([1, -1], [len(alerts) for alerts in alone])
        period = days.index.get_indexer(disputed["day"]) // (length := 7 if len(days) >= WEEKS_FROM else 1)
        difference = {}
        for name in self.counted:
            if name == "cards":  # each counts once, whenever it was caught
                gains = np.repeat([1.0, -1.0], lone_cards)
                interval = total_interval(gains, np.arange(len(gains)))
            else:
                gains = signs * disputed[name].to_numpy()
                interval = total_interval(gains, disputed["card"].to_numpy(), period, -(-len(days) // length))
            difference[name] = Gain(value=_plain(gains.sum()), interval=list(map(_plain, interval)))
        figures = self.side(theirs).model_dump(exclude_unset=True)
        version, unscored = rival.model.version if rival.model else None, int(days["unranked"].sum())
        return {
            "against": RivalSide(**figures, name=rival.name, version=version, unscored=unscored),
            "only_rarecut": self._caught(alone[0], lone_cards[0]),
            "only_against": self._caught(alone[1], lone_cards[1]),
            "difference": difference,
        }

    def by_day(self, nights: list[NightSummary]) -> Iterator[ReplayedDay]:
        sides = {"rarecut": self._daily(self.catches.ours)}
        if self.catches.theirs is not None:
            sides["against"] = self._daily(self.catches.theirs)
        for (day, totals), night in zip(self.catches.days.iterrows(), nights, strict=True):
            caught = {
                side: DayCaught(alerts=_plain(daily.loc[day, "weight"]), **self._caught(daily.loc[day]).figures)
                for side, daily in sides.items()
            }
            yield ReplayedDay(
                day=day.isoformat(),
                rows=int(totals["rows"]),
                total=self._caught(totals),
                version=night.version,
                faults=Gate().entry(night.faults)["faults"],
                **caught,
            )

    def _daily(self, alerts: pd.DataFrame) -> pd.DataFrame:
        sums = alerts.groupby("day")[["weight", "frauds", "money"]].sum()
        return sums.reindex(self.catches.days.index, fill_value=0)

    def _caught(self, rows: pd.DataFrame | pd.Series, cards: int | None = None) -> Caught:
        figures: dict[str, Any] = {name: _plain(np.sum(rows[name])) for name in ("frauds", "money")}
        if cards is not None:
            figures["cards"] = cards
        return Caught(**{name: figures[name] for name in self.counted if name in figures})


def after_first_alerts(alerts: pd.DataFrame, frauds: pd.DataFrame) -> tuple[float, float | None]:
    """The money of cards' frauds after their first true alerts, and the median hours from a first fraud to that alert.

    An alert can be acted on once its day has ended. A false one would have been cleared, and so stops nothing later.
    """
    alerted = alerts[alerts["frauds"] > 0].groupby("card")["day"].min()
    if not len(frauds := frauds[frauds["card"].isin(alerted.index)]):
        return 0.0, None
    days = (pd.to_datetime(frauds["card"].map(alerted)) - pd.to_datetime(frauds["day"])).dt.days
    hours = (24 * days + frauds["wait"]).groupby(frauds["card"]).max()
    return _plain(frauds["money"][days < 0].sum()), _plain(hours.median())


def total_interval(
    gains: np.ndarray, cards: np.ndarray, periods: np.ndarray | None = None, period_count: int = 1
) -> tuple[float, float]:
    """A 95% interval for the sum of the gains, of which those of one card, or of one period, may move together.

    The variance is Cameron, Gelbach and Miller's for two kinds of cluster, and at least that of either kind alone.
    """

    def squared_sums(*keys: np.ndarray) -> float:
        return float(np.square(pd.Series(gains, dtype=float).groupby(list(keys)).sum()).sum())

    variance, quantile = squared_sums(cards), 1.96
    if periods is not None and period_count > 1:
        by_period = period_count * np.bincount(periods, gains, period_count).var(ddof=1)
        variance = max(variance, by_period, variance + by_period - squared_sums(cards, periods))
        quantile = stdtrit(period_count - 1, 0.975)
    margin = quantile * np.sqrt(variance)
    return gains.sum() - margin, gains.sum() + margin


def _without(alerts: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    units, other_units = (pd.MultiIndex.from_frame(side[["day", "unit"]]) for side in (alerts, others))
    return alerts[~units.isin(other_units)]


def _cards(alerts: pd.DataFrame) -> set[int]:
    return set(alerts["card"][(alerts["frauds"] > 0) & alerts["has_card"]])


def _plain(value: float) -> float:
    """The last digits of a sum depend on its order."""
    return round(float(value), 6)
