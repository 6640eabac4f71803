"""What a night's rows and their number show of a broken feed, what a rerun would lose, and a user's limits."""

import math
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby
from statistics import median
from typing import Any

import numpy as np
from scipy.special import betainc

from rarecut.arrays import Ints
from rarecut.checks.drift import FEW_ALERTS, breaches
from rarecut.checks.findings import Fault
from rarecut.checks.label_gaps import ASSUMED_DISPERSION, CHANCE
from rarecut.checks.past import missing_days
from rarecut.checks.value_profile import CLUSTERING
from rarecut.errors import RarecutWarning, option
from rarecut.history.day_counts import DayCount, closed_weekdays, day_spans
from rarecut.model.version import Model
from rarecut.settings.steps import DriftSettings

UNSCORED_SHARE, FEW_UNSCORED = 0.05, 10
ALERT_RATIO = 3
CASE_ROWS, CASE_ROWS_IN_A_SLICE, CASE_GROWTH = 20, 100, 5
REFERENCE_DAYS = 28
SHORT_SHARE, STANDARD_ERRORS = 0.7, 4.5
GAP_SHARE = 0.15  # of a usual day's rows
DAYS_FOR_A_LEVEL = 3
MEND = "as if the day were only partly loaded. Run again when it is whole."


def passed_limits(drift: dict[str, Any] | None, model: Model, settings: DriftSettings) -> str | None:
    """How a night's rows have drifted past the limits that its user set, and the way out."""
    if settings.max_column_drift is not None and not (drift and drift["values_checked"]):
        cause = "It holds no profile of them: train it again" if model.scorer else "It only cuts an outside score"
        message = f"cannot check the features' values for version {model.version}. {cause}."
        warnings.warn(f"{option('max_column_drift')} {message}", RarecutWarning, stacklevel=3)
    limits = {name: getattr(settings, name) for name in ("max_drift", "max_alert_ratio", "max_column_drift")}
    if not (drift and (reasons := breaches(drift, **limits))):
        return None
    given = " or ".join(option(name) for name, limit in limits.items() if limit is not None)
    return f"{'; '.join(reasons[:4])}. Mend the input or train again; if the change is real, raise {given}."


def unscored_faults(reasons: Mapping[str, int], rows: int, model: Model) -> Iterator[Fault]:
    """`reasons` count the rows that could not be decided, by their status."""
    unscored = sum(reasons.values())
    usual = model.profile.unscored / max(model.profile.total, 1) if model.profile else 0.0
    allowed = usual + UNSCORED_SHARE + 4 * math.sqrt(CLUSTERING * usual * (1 - usual) / rows)
    if unscored > allowed * rows and unscored >= min(FEW_UNSCORED, rows / 2):
        causes = ", ".join(f"{count:,} {status}" for status, count in reasons.items())
        message = f"{unscored:,} of {rows:,} rows cannot be decided, and so would pass: {causes}. Mend those values."
        yield Fault("unscored", message)


def repeated_id_faults(id: str, count: int, example: str, is_estimate: bool, day: date | None) -> Iterator[Fault]:
    message = (
        f"{'About ' if is_estimate else ''}{count:,} id(s) occur more than once in {id!r}, such as {example!r}, as if "
        "some rows had been loaded twice. Remove the copies."
    )
    yield Fault("repeated_ids", message, days=(str(day),) if day else ())


def alert_faults(alert_rate: Mapping[str, Any], rows: int) -> Iterator[Fault]:
    """Far more alerts than the cut, or a rule, gave in tuning. They come in runs, as a negative binomial count."""
    expected, raised = alert_rate["training"] * rows, alert_rate["now"] * rows
    if raised < max(ALERT_RATIO * expected, FEW_ALERTS):
        return
    if betainc(raised, max(expected, 1) / (ASSUMED_DISPERSION - 1), 1 - 1 / ASSUMED_DISPERSION) < CHANCE:
        cause = f"match the rule {alert_rate['rule']!r}" if "rule" in alert_rate else "pass the cut"
        message = (
            f"{raised:,.0f} rows {cause}, where about {expected:,.0f} are usual. Look into it: that may be an "
            "attack. If it lasts, retune."
        )
        yield Fault("alerts", message, severity="changed")


def case_faults(model: Model, rows: int, cases: int, largest: int, *, is_slice: bool) -> Iterator[Fault]:
    """Of the day's `rows` that have a case, `largest` share one."""
    policy, cut = model.policy, model.threshold
    usual = policy.rows / max(cut.tn + cut.fp + cut.fn + cut.tp + cut.unlabelled, 1)
    # A burst on one card may fill most of an hour.
    needed = max(rows, CASE_ROWS_IN_A_SLICE) if is_slice else max(rows / 2, CASE_ROWS)
    if largest >= needed and rows / cases >= CASE_GROWTH * usual:
        message = (
            f"{largest:,} of {rows:,} rows have one value of {policy.rules.case!r}, so together they would raise one "
            f"alert at most. In training a case had {usual:.3g} rows a day. Mend that column."
        )
        yield Fault("case_key", message, policy.rules.case)


@dataclass(frozen=True)
class Replaced:
    """The published rows that a run would replace. It lacks `dropped` of them, and the `dropped_columns`."""

    rows: int
    alerts: int
    capped: int
    version: int | None
    dropped: int = 0
    dropped_columns: tuple[str, ...] = ()


def loss_faults(replaced: Replaced, *, is_dated: bool) -> Iterator[Fault]:
    losses = []
    if replaced.dropped:
        losses.append(f"{replaced.dropped:,} of the {replaced.rows:,} published rows")
    if replaced.dropped_columns:
        losses.append(f"the published column(s) {', '.join(map(repr, replaced.dropped_columns))}")
    if not losses:
        return
    if is_dated:
        cause = f"as a run replaces the whole day, whatever its {option('where')} and {option('keep')}."
        cause += f" {_elsewhere()}"
    else:
        cause = (
            f"as it replaces the whole table. Write elsewhere, or give {option('overwrite')}. A nightly job needs a "
            f"table of days, which {option('date')} makes."
        )
    yield Fault("rerun", f"This run would drop {' and '.join(losses)}, {cause}")


def decision_faults(
    replaced: Replaced, version: int | None, promoted: Collection[int | None], cap: int | None
) -> Iterator[Fault]:
    """A run that would decide published rows otherwise. `promoted` are the versions that have ever been current."""
    if version != replaced.version:
        if version not in promoted and replaced.version in promoted:
            message = (
                f"Version {version} was never promoted, yet would replace what version {replaced.version} decided."
            )
            yield Fault("rerun", f"{message} {_elsewhere()}")
        else:
            yield Fault("rerun", f"Version {version} replaces version {replaced.version}.", severity="changed")
    if replaced.capped and (cap is None or cap > replaced.alerts):
        now = f"has no {option('max_alerts')}" if cap is None else f"allows {cap:,}"
        message = f"The published rows were capped at {replaced.alerts:,} alerts, and this run {now}."
        yield Fault("rerun", message, severity="changed")
    elif cap is not None and cap < replaced.alerts:
        message = f"The published rows had {replaced.alerts:,} alerts, and this run is capped at {cap:,}."
        yield Fault("rerun", message, severity="changed")


def _elsewhere() -> str:
    return f"To try something beside it, use another {option('output')}."


def unreadable_fault(cause: str) -> Fault:
    return Fault("rerun", f"The published rows cannot be read, so what this run would lose is unknown: {cause}.")


def widening_faults(columns: Sequence[str]) -> Iterator[Fault]:
    if columns:
        message = (
            f"This day needs a wider type for {', '.join(map(repr, columns))}, so every other day would be written "
            f"again. Cast it in the input, or give {option('overwrite')}."
        )
        yield Fault("rerun", message)


def may_be_partial(hours: Ints, usual_rows: float, other_days: Sequence[Ints] = ()) -> bool:
    """Whether the day deserves a look at the weeks before it. Most nights are spared that reading."""
    if hours.sum() < (1 - GAP_SHARE) * usual_rows:
        return True
    if not other_days:
        return any(len(gap) > 1 for gap in _gaps(hours))
    pooled = np.sum(other_days, axis=0)
    return any(pooled[gap].sum() > GAP_SHARE / 2 * pooled.sum() for gap in _gaps(hours))


def rows_a_day(model: Model) -> float:
    """In training, or 0 if that is not known."""
    if not (model.profile and model.trained_days):
        return 0.0
    first, last = model.trained_days
    return model.profile.total / ((last - first).days + 1)


def volume_faults(day: date, hours: Ints, earlier: Mapping[date, Ints], trained_rows: float) -> Iterator[Fault]:
    """`earlier` are the rows by hour of the days before. Only its weekday can tell a quiet day from half of one."""
    earlier = {past: counts for past, counts in earlier.items() if 0 < (day - past).days <= REFERENCE_DAYS}
    same_weekday = [counts for past, counts in earlier.items() if past.weekday() == day.weekday()]
    rows, totals = int(hours.sum()), {past: int(counts.sum()) for past, counts in earlier.items()}
    is_sure = bool(same_weekday) or len(earlier) >= DAYS_FOR_A_LEVEL
    if earlier and (gap := _missing_hours(hours, list(earlier.values()), same_weekday)):
        first, last, share = gap
        message = f"There are no rows from {first:02}:00 to {last + 1:02}:00, when {share:.0%} of them usually come"
        yield Fault("partial_day", f"{message}, {MEND}", severity="broken" if is_sure else "changed")
        return
    if forecast := _forecast(day, totals):
        expected = min(forecast, max(counts.sum() for counts in same_weekday))  # a rush may end at any time
    else:
        expected = median(totals.values()) if totals else trained_rows
    if rows < SHORT_SHARE * expected and math.log(expected / rows) > STANDARD_ERRORS * _spread(totals, expected):
        message = f"There are {rows:,} rows, where about {expected:,.0f} are usual, {MEND}"
        yield Fault("partial_day", message, severity="broken" if forecast else "changed")


def empty_day_faults(empty: list[date], rows: Mapping[date, int]) -> Iterator[Fault]:
    """Of a range's days that have no rows. `rows` are those of its other days, and of the weeks before."""
    counts = {day: DayCount(count) for day, count in rows.items()}
    first, last = min([*rows, *empty]), max([*rows, *empty])
    missing = set(missing_days(counts, first, last, closed_weekdays(counts)))
    if broken := [day for day in empty if day in missing]:
        message = f"The input has no rows for {day_spans(broken)}. Load those days, and run again."
        yield Fault("empty_days", message, days=tuple(map(str, broken)))


def _gaps(hours: Ints) -> list[list[int]]:
    return [list(run) for is_empty, run in groupby(range(24), lambda hour: hours[hour] == 0) if is_empty]


def _missing_hours(hours: Ints, every_day: list[Ints], same_weekday: list[Ints]) -> tuple[int, int, float] | None:
    """The first and last hour of a stretch that is too long to be empty by chance, and its usual share."""
    for gap in sorted(_gaps(hours), key=len, reverse=True):
        pooled = (np.sum(days, axis=0) for days in (every_day, same_weekday) if days)
        share = min(counts[gap].sum() / counts.sum() for counts in pooled)
        places_to_begin = 1 if gap[-1] == 23 else 24  # a load that is cut short lacks the day's end
        if share >= GAP_SHARE and (1 - share) ** (hours.sum() / CLUSTERING) * places_to_begin < CHANCE:
            return gap[0], gap[-1], share
    return None


def _forecast(day: date, totals: Mapping[date, int]) -> float | None:
    """From the same weekday of each earlier week, times the growth since of the days just before it."""
    forecasts = []
    for weeks in range(1, REFERENCE_DAYS // 7 + 1):
        if (then := day - timedelta(weeks=weeks)) in totals:
            pairs = ((day - timedelta(back), then - timedelta(back)) for back in range(1, DAYS_FOR_A_LEVEL + 1))
            growth = [totals[new] / totals[old] for new, old in pairs if new in totals and old in totals]
            forecasts.append(totals[then] * median(growth or [1.0]))
    return median(forecasts) if forecasts else None


def _spread(totals: Mapping[date, int], expected: float) -> float:
    """The usual error of a forecast's logarithm. The median lets a few odd days pass without widening it."""
    forecasts = {day: _forecast(day, totals) for day in totals}
    errors = [abs(math.log(totals[day] / forecast)) for day, forecast in forecasts.items() if forecast]
    return max(median(errors or [0.0]) / 0.6745, math.sqrt(CLUSTERING / expected))
