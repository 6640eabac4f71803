"""Whether a past is fit for its windows, judged from its counts by day."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import date, timedelta
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecut.history.events import ARRIVAL, KIND, MICROS
from rarecut.history.label_gaps import CHANCE, runs_without_positives
from rarecut.history.recipe import Recipe

# What training must keep when it leaves out warm-up days.
ENOUGH_DAYS, ENOUGH_ROWS, ENOUGH_POSITIVES = 7, 1000, 100
MOST_SPANS_SHOWN = 6


class DayCount(NamedTuple):
    """A day's rows, the positives among them, and the positive labels that arrived on it."""

    rows: int = 0
    positives: int = 0
    arrived: int = 0


Counts = Mapping[date, DayCount]


def day_counts(recipe: Recipe, *tables: pa.Table) -> dict[date, DayCount]:
    """Count tables by day, in the recipe's time zone.

    Parameters
    ----------
    recipe : Recipe
    *tables : pyarrow.Table
        As for `history_features`. They may overlap, so a day has the greatest count that any of them gives.

    Returns
    -------
    dict of date to DayCount

    Examples
    --------
    >>> day_counts(Recipe.of("card", time="ts"), pa.table({MICROS: [0, 1], KIND: [0, 1]}))
    {datetime.date(1970, 1, 1): DayCount(rows=2, positives=1, arrived=0)}
    """

    def groups(table: pa.Table) -> Iterable[tuple[date | None, date | None, int, int]]:
        def column(name: str) -> pa.ChunkedArray:
            return (table[name] if name in table.column_names else pa.nulls(len(table))).cast(pa.int64())

        def day(name: str) -> pa.ChunkedArray:
            return pc.local_timestamp(column(name).cast(pa.timestamp("us", recipe.timezone))).cast(pa.date32())

        positive = pc.greater(column(KIND), 0).fill_null(False)
        days = pa.table({"day": day(MICROS), "arrival": day(ARRIVAL), "positive": positive})
        totals = days.group_by(["day", "arrival"]).aggregate([("positive", "count"), ("positive", "sum")])
        return zip(
            *totals.select(["day", "arrival", "positive_count", "positive_sum"]).to_pydict().values(), strict=True
        )

    return greatest_counts(fold_counts(groups(table)) for table in tables)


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
    """Find the weekdays on which a feed never has rows.

    Parameters
    ----------
    counts : dict of date to DayCount

    Returns
    -------
    tuple of int
        Those, from 0 for Monday, that fall at least twice between the first day and the last, always without rows.

    Examples
    --------
    >>> days = [date(2025, 1, n) for n in range(1, 22)]
    >>> closed_weekdays({day: DayCount(50) for day in days if day.weekday() < 5})
    (5, 6)
    """
    present = [day for day, count in counts.items() if count.rows]
    spanned = [day.weekday() for day in _days(min(present), max(present))] if present else []
    return tuple(sorted({day for day in spanned if spanned.count(day) > 1} - {day.weekday() for day in present}))


def check_past(
    recipe: Recipe,
    counts: Counts,
    first: date,
    last: date,
    *,
    positive_rate: float | None = None,
    closed: Collection[int] = (),
    warming_up: bool = False,
) -> tuple[dict[str, Any], list[str]]:
    """Find what the past lacks for scoring the days from `first` to `last`.

    Parameters
    ----------
    recipe : Recipe
    counts : dict of date to DayCount
        Of the past and the scored rows together.
    first, last : date
    positive_rate : float, optional
        Training's share of positives, for a past that has too few to give its own.
    closed : collection of int
        Training's `closed_weekdays`, for a past that is too short to show them.
    warming_up : bool
        Whether the first days are expected to lack a past, as in training. Then that earns no warning.

    Returns
    -------
    findings : dict
        `needed_from`, and the lists `days_before_past`, `missing_days` and `days_without_positives`, as ISO text.
    warnings : list of str

    Examples
    --------
    >>> counts = {date(2025, 1, n): DayCount(500) for n in (1, 2, 4)}
    >>> day = date(2025, 1, 4)
    >>> check_past(Recipe.of("card", time="ts", windows="3d"), counts, day, day)[0]["missing_days"]
    ['2025-01-03']
    """
    needed_from = date.fromordinal(max(first.toordinal() - recipe.lookback_days, 1))
    present = {day: count.rows for day, count in counts.items() if count.rows and day <= last}
    begins, closed = min(present, default=first), {*closed, *closed_weekdays(counts)}
    absent = [day for day in _days(needed_from, last) if day not in present and day.weekday() not in closed]
    before, missing = [day for day in absent if day < begins], [day for day in absent if day > begins]
    # In a feed of a few rows a day, an empty day is ordinary.
    daily = sum(present.values()) / ((last - begins).days + 1)
    missing = [day for span in _spans(missing) if math.exp(-daily * len(span)) < CHANCE for day in span]
    silent = _days_without_positives(recipe, counts, needed_from, last, positive_rate) if recipe.uses_labels else []

    warnings = []
    if before and not warming_up:
        warnings.append(
            f"The past begins on {begins}, but the history of {first} reaches back to {needed_from}: it lacks "
            f"{day_spans(before)}. Counts are too low and keys look new, which shifts the scores. Give the earlier "
            "rows in the input, or with --past."
        )
    if missing:
        warnings.append(
            f"The past has no rows on {day_spans(missing)}. Counts over those days are too low, which shifts the "
            "scores. Load the missing days, and run again."
        )
    if silent:
        warnings.append(
            f"The past has no positive label on {day_spans(silent)}, where some should be known by now. If labels have "
            "stopped arriving, every key looks safer than it is. Check the labels' feed."
        )
    days = {"days_before_past": before, "missing_days": missing, "days_without_positives": silent}
    return {"needed_from": str(needed_from)} | {name: list(map(str, found)) for name, found in days.items()}, warnings


def warm_up(recipe: Recipe, past: Counts, training: Counts) -> tuple[dict[str, Any], list[str]]:
    """Choose the first days that training leaves out, because their windows reach back before the past begins.

    It leaves out as many of them as it can while 7 days, 1,000 rows and 100 positives remain.

    Parameters
    ----------
    recipe : Recipe
    past : dict of date to DayCount
        Of all the rows that history comes from.
    training : dict of date to DayCount
        Of the rows that would be trained on.

    Returns
    -------
    findings : dict
        `train_from`, the first day to keep, or None to keep all; `full_from`, the first day whose windows are full;
        `days_left_out`, `rows_left_out` and `short_days_kept`. Days are ISO text.
    messages : list of str
        What to tell the user. It deserves a warning if `short_days_kept` is above 0.

    Examples
    --------
    >>> counts = {date(2025, 1, n): DayCount(500, 20) for n in range(1, 32)}
    >>> warm_up(Recipe.of("card", time="ts", windows="7d"), counts, counts)[0]["train_from"]
    '2025-01-08'
    """
    days = sorted(day for day, count in training.items() if count.rows)
    begins = min([*days, *(day for day, count in past.items() if count.rows)], default=date.min)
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
            "training uses those days. Give more past, or shorter --windows."
        )
    findings = {
        "train_from": str(days[len(left_out)]) if left_out else None,
        "full_from": str(full_from),
        "days_left_out": len(left_out),
        "rows_left_out": rows,
        "short_days_kept": len(kept),
    }
    return findings, messages


def _days_without_positives(
    recipe: Recipe, counts: Counts, first: date, last: date, training_rate: float | None
) -> list[date]:
    """The runs of matured days that are too long to have no positive by chance."""
    by_arrival = recipe.label_delay is None
    days = [
        day
        for day in sorted(counts)
        if first <= day and (last - day).days > (recipe.label_delay or 0) and (counts[day].rows or by_arrival)
    ]
    rows = [counts[day].rows for day in days]
    positives = [counts[day].arrived if by_arrival else counts[day].positives for day in days]
    if sum(rows) and not any(positives) and training_rate is None:
        return days
    runs = runs_without_positives(rows, positives, training_rate)
    # The labels of the first days read are still on their way, and those of earlier rows were not read.
    return [days[place] for run in runs if not (by_arrival and run[0] == 0 and any(positives)) for place in run]


def _days(first: date, last: date) -> list[date]:
    return [first + timedelta(days=ahead) for ahead in range((last - first).days + 1)]


def _spans(days: list[date]) -> list[list[date]]:
    """Ascending days, cut where they are not consecutive."""
    grouped = groupby(enumerate(days), lambda numbered: numbered[1].toordinal() - numbered[0])
    return [[day for _, day in span] for _, span in grouped]


def day_spans(days: list[date]) -> str:
    """Ascending days for a message, such as "2025-01-01 to 2025-01-03, 2025-01-07"."""
    spans = [str(span[0]) if len(span) == 1 else f"{span[0]} to {span[-1]}" for span in _spans(days)]
    return ", ".join(spans[:MOST_SPANS_SHOWN]) + (f", ... ({len(days)} days)" if len(spans) > MOST_SPANS_SHOWN else "")
