"""Whether a past that a caller put together can be the whole one that the jobs would read."""

from datetime import date, datetime
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from rarecut.arrays import Ints
from rarecut.checks.findings import Fault, Gate
from rarecut.checks.past import past_faults
from rarecut.columns.times import SECONDS_PER_DAY
from rarecut.history.day_counts import Counts, day_counts, days_between, greatest_counts
from rarecut.history.events import NULL, SECOND, UNKNOWN, Events, codes_of
from rarecut.history.past import LATE_DAYS, Past
from rarecut.history.recipe import Key, Recipe, window_seconds
from rarecut.model.roles import StoredHistory
from rarecut.model.version import Model

SHORT = 0.5  # of the usual number of rows
NEXT_TO_NONE = 0.1
FEWEST_EXPECTED = 30  # fewer may halve by chance
TOLERATED_LAG = 0.1  # of the shortest window, as a live feed is always a little behind
WEEKS_COMPARED = 4


class GivenPast:
    """A past, with what has been judged of it. `usual` is the model's `rows_a_day`."""

    def __init__(self, history: StoredHistory, usual: float, past: Past, *, has_label_column: bool) -> None:
        self.history, self.usual, self.past, self.has_label_column = history, usual, past, has_label_column
        self._repeats = past.repeated_times()
        self._verdicts: dict[date, list[Fault]] = {}

    def changed(self, gate: Gate, *, has_labels: bool) -> None:
        """A day that could be scored still can, so only one that was stopped is judged again."""
        self.has_label_column |= has_labels
        self._verdicts = {day: faults for day, faults in self._verdicts.items() if not gate.stopping(faults)}
        vars(self).pop("_counts", None)

    def faults(self, rows: Events, recipe: Recipe, *, labelled: bool) -> list[Fault]:
        """What the past lacks for these rows, which all have times and may be `labelled` themselves."""
        first, last = np.sort(times := rows["time"])[[0, -1]].tolist()
        if first - recipe.lookback * SECOND < self.past.forgotten_before:
            message = (
                f"The predictor has moved on, and forgotten some of the past of {_clock(first, recipe):%Y-%m-%d %H:%M}"
                f". For a row that is over {LATE_DAYS} days late, give its own past in the call."
            )
            return [Fault("past", message)]
        faults = _early_end_faults(self.past, times) + _repeat_faults(self._repeats, first, last, recipe)
        day = _clock(first, recipe).date()
        is_one_day = first == last or day == _clock(last, recipe).date()
        if is_one_day and day in self._verdicts:
            return faults + self._verdicts[day]

        counts, began = day_counts(recipe, rows), self.history.began
        is_beginning = began is not None and day <= began  # so the rows may be the whole table
        if not is_beginning and _is_thin(self._counts, self.usual) and (self._counts or _is_thin(counts, self.usual)):
            # The rows of a few keys have empty days and no positives by nature, so they are not judged by the day.
            seen = self.past.seen_by(rows)
            faults += _selection_faults(recipe, seen, rows, self.usual)
            return faults + _unlabelled_faults(recipe, seen, last, self.history.label, labelled=self.has_label_column)
        by_day = self._faults_by_day(counts, labelled=labelled) or _unanswered_faults(self.past, last)
        if is_one_day and self._counts:
            self._verdicts[day] = by_day
        return faults + by_day

    def _faults_by_day(self, counts: Counts, *, labelled: bool) -> list[Fault]:
        days = [day for day, count in counts.items() if count.rows]
        first_seen = self.history.recipe.first_day_seen(days[0])
        in_sight = {day: count for day, count in self._counts.items() if first_seen <= day <= days[-1]}
        known = greatest_counts([counts, in_sight])
        labelled = bool((self.past.events["label"] != UNKNOWN).any()) if self._counts else labelled
        faults = past_faults(self.history, known, days[0], days[-1], labelled=labelled)[1]
        return faults or _other_days_faults(self.history, known, first_seen, days[-1], self.usual)

    @cached_property
    def _counts(self) -> Counts:
        return day_counts(self.history.recipe, self.past.events)


def no_past_faults(history: StoredHistory, rows: Events, *, labelled: bool) -> list[Fault]:
    counts = day_counts(history.recipe, rows)
    days = [day for day, count in counts.items() if count.rows]
    if history.began and days[0] <= history.began:  # the rows are the whole table
        return past_faults(history, counts, days[0], days[-1], labelled=labelled)[1]
    message = "The model compares each row with earlier ones, and no past was given, so every key would look new."
    return [Fault("past", message)]


def rows_a_day(model: Model) -> float:
    """In training, after any `where`: the least that a whole past holds on a usual day."""
    labels: dict[str, Any] = model.evidence.get("labels", {})
    rows = sum(labels.get(name, 0) for name in ("negatives", "positives", "unlabelled"))
    return rows / ((model.trained_days[1] - model.trained_days[0]).days + 1) if model.trained_days else 0.0


def _is_thin(counts: Counts, usual: float) -> bool:
    """Whether even the past's busiest day is far short of a usual one."""
    busiest = max((count.rows for count in counts.values()), default=0)
    return usual >= FEWEST_EXPECTED and busiest < SHORT * usual


def _selection_faults(recipe: Recipe, past: Events, rows: Events, usual: float) -> list[Fault]:
    """A thin past is whole only if it was chosen by the rows' keys, and by each of them."""
    if carried := recipe.carried_risks:
        message = (
            f"The past has under half of training's {usual:,.0f} rows on every day. The model also looks at each "
            f"{carried[0][1]!r} that a {carried[0][0][0]!r} has lately met, so rows chosen by key are too few. Give "
            "all the earlier rows."
        )
        return [Fault("past", message)]
    shares_key = {key: _shares_key(recipe, key, past, rows) for key in recipe.keys}
    if not np.any([*shares_key.values()], axis=0).all():
        message = (
            f"The past has under half of training's {usual:,.0f} rows on every day, so it is a sample or a part of the "
            "table. Counts are too low and keys look new, which shifts the scores. Give all the earlier rows, or just "
            "those that share any key with these."
        )
        return [Fault("past", message)]
    chosen_by = [key for key in recipe.keys if shares_key[key].all()]
    in_use = [key for key in recipe.keys if (codes_of(recipe, key, rows) != NULL).any()]
    for chosen in (key for key in chosen_by if key in in_use):
        # A pair's rows are among those of each of its columns.
        if others := [key for key in in_use if not set(chosen) <= set(key)]:
            name, other = "+".join(chosen), "+".join(others[0])
            message = (
                f"The past holds only rows that share a {name!r} with these, but the model also counts every row of "
                f"the same {other!r}. Those counts are too low, which shifts the scores. Give all the earlier rows, or "
                "those that share any key with these."
            )
            return [Fault("past", message, other)]
    return []


def _early_end_faults(past: Past, row_times: Ints) -> list[Fault]:
    """If the hours from the past's end to the last row have far fewer rows than the same hours had before."""
    recipe, end, last = past.recipe, past.latest, int(row_times.max())
    if end == NULL or last - end <= TOLERATED_LAG * window_seconds(recipe.windows[0]) * SECOND:
        return []
    expected = _fewest_in_like_hours(past.times, end, min(last, end + 7 * SECONDS_PER_DAY * SECOND))
    if expected < FEWEST_EXPECTED or (given := int((row_times > end).sum())) >= SHORT * expected:
        return []
    ends = (f"{_clock(time, recipe):%Y-%m-%d %H:%M}" for time in (end, last))
    message = (
        "The past ends at {}, and the rows reach {}. ".format(*ends) + f"In between there are {given:,} row(s), where "
        f"earlier days had {expected:,} or more. Counts are too low, which shifts the scores. Give the past up to the "
        "rows' own time."
    )
    return [Fault("past", message)]


def _unlabelled_faults(recipe: Recipe, past: Events, last: int, label: str, *, labelled: bool) -> list[Fault]:
    """If no row that is old enough has a label. For a past that is too thin to judge by its positives."""
    due = past["label"][past["time"] <= last - (recipe.label_delay or 0) * SECONDS_PER_DAY * SECOND]
    may_be_coming = labelled and recipe.label_delay is None
    if not recipe.uses_labels or may_be_coming or not len(due) or (due != UNKNOWN).any():
        return []
    message = (
        f"The label {label!r} is missing from all {len(due):,} row(s) of the past that should have one by now, so "
        "every key looks safer than it is. Give the past with its labels."
    )
    return [Fault("past", message)]


def _unanswered_faults(past: Past, last: int) -> list[Fault]:
    """If the rows that have lately become due have no label of either kind, as when a service observes none."""
    if (delay := past.recipe.label_delay) is None or past.recipe.label_time:
        return []
    days_overdue = (last - past.events["time"]) / (SECONDS_PER_DAY * SECOND) - delay
    lately, earlier = (days_overdue > 0) & (days_overdue <= 2), days_overdue > 2
    is_known = past.events["label"] != UNKNOWN
    if is_known[lately].any() or is_known[earlier].sum() * lately.sum() < FEWEST_EXPECTED * max(earlier.sum(), 1):
        return []
    message = (
        f"None of the {lately.sum():,} rows whose labels became due in the last two days has one, so every key looks "
        "safer than it is. Give their outcomes, the normal ones too, to observe_labels or with the past."
    )
    return [Fault("past", message)]


def _other_days_faults(history: StoredHistory, known: Counts, first: date, last: date, usual: float) -> list[Fault]:
    """If the past is of other days than the rows look back on. A few rows alone would pass for a quiet feed."""
    whole_days = days_between(max(first, history.began or first), last)[:-1]
    is_open = any(day.weekday() not in history.closed_weekdays and day not in history.empty_days for day in whole_days)
    if not (is_open and max(count.rows for count in known.values()) < NEXT_TO_NONE * usual):
        return []
    message = (
        f"The past has next to no rows from {first} to {last}, which these rows look back on; training had "
        f"{usual:,.0f} a day. Counts are too low and keys look new. Give the rows of those days."
    )
    return [Fault("past", message)]


def _clock(time: int, recipe: Recipe) -> datetime:
    return datetime.fromtimestamp(time // SECOND, ZoneInfo(recipe.timezone))


def _repeat_faults(repeats: Ints, first: int, last: int, recipe: Recipe) -> list[Fault]:
    if not len(repeats) or not (
        count := int(((repeats >= first - recipe.lookback * SECOND) & (repeats <= last)).sum())
    ):
        return []
    message = f"The past has {count:,} row(s) more than once, and history would count each copy. Remove the copies."
    return [Fault("repeated_ids", message)]


def _shares_key(recipe: Recipe, key: Key, past: Events, rows: Events) -> np.ndarray:
    codes = codes_of(recipe, key, past)
    return np.isin(codes, codes_of(recipe, key, rows)) & (codes != NULL)


def _fewest_in_like_hours(times: Ints, start: int, end: int) -> int:
    """Of earlier weeks or, in a past too short for one, of earlier days. 0 if it holds no such stretch."""
    for days in (7 * np.arange(1, WEEKS_COMPARED + 1), np.arange(1, 7)):
        shifts = days * SECONDS_PER_DAY * SECOND
        if len(shifts := shifts[(start - shifts >= times[0]) & (end - shifts <= start)]):
            return int((times.searchsorted(end - shifts, "right") - times.searchsorted(start - shifts, "right")).min())
    return 0
