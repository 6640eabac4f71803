"""A past's counts by day: the days that training must leave for its windows to fill, and how long labels take."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from itertools import groupby, pairwise
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rarecut.arrays import Ints
from rarecut.columns.times import INSTANT, days_of
from rarecut.errors import option
from rarecut.history.events import NEVER, NULL, POSITIVE, Events
from rarecut.history.recipe import Recipe

# What training must keep when it leaves out warm-up days.
ENOUGH_DAYS, ENOUGH_ROWS, ENOUGH_POSITIVES = 7, 1000, 100
MOST_SPANS_SHOWN = 6
QUARTER_HOUR = 900_000_000  # Every zone's days begin on one, and finding it costs a row less than finding the day.
STRAY_SHARE = 0.01
ARRIVED = 0.95  # of a day's positives, before its other rows count as negatives


class DayCount(NamedTuple):
    """A day's rows, the positives among them, the positive labels that arrived on it, and the ids that repeat."""

    rows: int = 0
    positives: int = 0
    arrived: int = 0
    repeated: int = 0


Counts = Mapping[date, DayCount]


def day_counts(recipe: Recipe, events: Events) -> dict[date, DayCount]:
    """In the recipe's time zone."""

    rare = events.take(np.flatnonzero(events["label"] == POSITIVE))
    arrivals = rare["arrival"][rare["time"] != NULL] if recipe.label_time else rare["time"][:0]
    parts = events["time"].copy(), rare["time"], arrivals[arrivals < NEVER]
    by_day = [_by_day(part, recipe.timezone) for part in parts]
    return {day: DayCount(*(counts[day] for counts in by_day)) for day in sorted({*by_day[0], *by_day[2]})}


def _by_day(times: Ints, timezone: str) -> Counter[date]:
    counts = Counter[date]()
    if len(times := times[times != NULL]):
        quarters = times // QUARTER_HOUR
        sizes = np.bincount(quarters - (first := quarters.min()))
        days = days_of(pa.array((sizes.nonzero()[0] + first) * QUARTER_HOUR, INSTANT), timezone)
        for day, size in zip(days.to_pylist(), sizes[sizes > 0].tolist(), strict=True):
            counts[day] += size
    return counts


def summed_counts(parts: Iterable[Counts]) -> dict[date, DayCount]:
    """The counts of a table, from those of its parts."""
    totals: dict[date, DayCount] = {}
    for counts in parts:
        totals |= {day: DayCount(*map(add, count, totals.get(day, DayCount()))) for day, count in counts.items()}
    return dict(sorted(totals.items()))


def fold_counts(groups: Iterable[tuple[date | None, date | None, int, int]]) -> dict[date, DayCount]:
    """From a table's rows and positives by day and day of arrival."""
    totals: dict[date, list[int]] = defaultdict(lambda: [0, 0, 0])
    for day, arrival, rows, positives in groups:
        if day is not None:
            totals[day][0] += rows
            totals[day][1] += positives
            if arrival is not None and positives:
                totals[arrival][2] += positives
    return {day: DayCount(*totals[day]) for day in sorted(totals)}


def greatest_counts(tables: Iterable[Counts]) -> dict[date, DayCount]:
    """The counts of tables that may overlap."""
    most: dict[date, DayCount] = {}
    for counts in tables:
        most |= {day: DayCount(*map(max, count, most.get(day, count))) for day, count in counts.items()}
    return dict(sorted(most.items()))


def closed_weekdays(counts: Counts) -> tuple[int, ...]:
    """Those, from 0 for Monday, that fall twice or more between the first day and the last, always without rows."""
    present = [day for day, count in counts.items() if count.rows]
    if not present:
        return ()
    first, last = min(present), max(present)
    twice = {(first.weekday() + ahead) % 7 for ahead in range(min((last - first).days - 6, 7))}
    return tuple(sorted(twice - {day.weekday() for day in present}))


def feed_begins(counts: Counts, recipe: Recipe) -> date | None:
    """The first day with rows, passing over a few strays that lie further back than any window reaches."""
    days = sorted(day for day, count in counts.items() if count.rows)
    begins, total, earlier = next(iter(days), None), sum(count.rows for count in counts.values()), 0
    for day, following in pairwise(days):
        earlier += counts[day].rows
        if earlier <= STRAY_SHARE * total and (following - day).days > recipe.lookback_days:
            begins = following
    return begins


def warm_up(recipe: Recipe, past: Counts, training: Counts) -> tuple[dict[str, Any], list[str]]:
    """Choose the first days of `training` to leave out, because their windows reach back before the `past` begins.

    It leaves out as many as it can while enough remains. Gives the summary's entry, whose `train_from` is None to keep
    all days, and what to tell the user, which deserves a warning if there are `short_days_kept`.
    """
    days = sorted(day for day, count in training.items() if count.rows)
    begins = feed_begins(greatest_counts([past, training]), recipe) or date.min
    full_from = date.fromordinal(min(begins.toordinal() + recipe.lookback_days, date.max.toordinal()))
    short = [day for day in days if day < full_from]
    remaining = np.cumsum([(1, *training[day][:2]) for day in reversed(days)], axis=0).reshape(-1, 3)
    first_days = int((remaining >= (ENOUGH_DAYS, ENOUGH_ROWS, ENOUGH_POSITIVES)).all(axis=1).sum())
    left_out = short[: max(first_days - 1, 0)]
    kept, rows = short[len(left_out) :], sum(training[day].rows for day in left_out)

    messages = []
    if left_out:
        messages.append(
            f"Left out {rows:,} rows of the warm-up days {left_out[0]} to {left_out[-1]}, whose windows reach back "
            "before the past begins. They still serve as history."
        )
    if kept:
        messages.append(
            f"The windows are not full until {full_from}, but too little would remain without {day_spans(kept)}, so "
            f"training uses those days. Give more past, or shorter {option('windows')}."
        )
    findings = {
        "train_from": str(days[len(left_out)]) if left_out else None,
        "full_from": str(full_from),
        "days_left_out": len(left_out),
        "rows_left_out": rows,
        "short_days_kept": len(kept),
    }
    return findings, messages


def days_between(first: date, last: date) -> list[date]:
    return [first + timedelta(days=ahead) for ahead in range((last - first).days + 1)]


def consecutive_days(days: list[date]) -> list[list[date]]:
    """Ascending days, cut where they are not consecutive."""
    grouped = groupby(enumerate(days), lambda numbered: numbered[1].toordinal() - numbered[0])
    return [[day for _, day in span] for _, span in grouped]


def day_spans(days: list[date]) -> str:
    """Ascending days for a message, such as "2025-01-01 to 2025-01-03, 2025-01-07"."""
    spans = [str(span[0]) if len(span) == 1 else f"{span[0]} to {span[-1]}" for span in consecutive_days(days)]
    return ", ".join(spans[:MOST_SPANS_SHOWN]) + (f", ... ({len(days)} days)" if len(spans) > MOST_SPANS_SHOWN else "")


def measured_delay(arrivals: Mapping[tuple[date, date], int], known_through: date) -> int | None:
    """The days within which ARRIVED of the positives get their label. None if none has by `known_through`.

    `arrivals` counts positives by their own day and their label's. A recent day shows only its quick labels, so each
    wait is judged on the days old enough to show it (Lynden-Bell's estimate for truncated data).
    """
    seen = [
        (max((arrival - day).days, 0), (known_through - day).days, count)
        for (day, arrival), count in arrivals.items()
        if max(day, arrival) <= known_through
    ]
    if not seen:
        return None
    waits, ages, counts = np.array(seen).T
    share_sooner = 1.0
    for wait in np.unique(waits)[::-1]:
        share_sooner *= 1 - counts[waits == wait].sum() / counts[(waits <= wait) & (ages >= wait)].sum()
        if share_sooner < ARRIVED:
            break
    return int(wait)
