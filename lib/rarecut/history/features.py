"""The features of one key, from events in any order."""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rarecut.arrays import Bools, Floats, Ints
from rarecut.columns.times import SECONDS_PER_DAY
from rarecut.history.events import (
    NEGATIVE,
    NEVER,
    NO_ARRIVAL,
    NULL,
    POSITIVE,
    SECOND,
    UNKNOWN,
    Events,
    by_field,
    codes_of,
    numbered_from_zero,
)
from rarecut.history.exact_sums import Exponents, window_moments, window_sums
from rarecut.history.recipe import PREVIOUS, Key, Recipe, window_seconds
from rarecut.history.timelines import Tallies, Timeline, log_totals, log_zscores, tallies, totals_before, trailing_run

# Ratios, z-scores and sums end here, so that a past of zeros, of equal values or of huge ones gives nothing infinite.
LARGEST_RATIO = 1000.0
LARGEST_ZSCORE = 100.0
LARGEST_SUM = 1e38
# As shares of the mean. Below the first deviation, a variance from rounded sums of squares begins to lose digits.
SMALL_DEVIATION = 1e-3
LEAST_DEVIATION_OF_ROUNDED_SUMS = 1e-6
LOG_DEVIATION = 0.5  # counts as one more row's, so that a key with one or two payments has a habit too
RISK_UNIT = 2**15
HOURS_ALIKE = 6  # a day has four such parts
HOUR = 3600 * SECOND

Method = TypeVar("Method", bound=Callable[..., Any])


def key_features(recipe: Recipe, key: Key, events: Events) -> NDArray[np.float32]:
    """A (features, wanted events) array, as in `recipe.names_of(key)` and in the events' order. NaN is missing.

    Where other keys carry this one's risk, it is written into the events.
    """
    asked = recipe.features_of(key)
    is_source = len(key) == 1 and key[0] in recipe.risk_sources
    history = KeyHistory(recipe, key, events, of_every_key=is_source)
    found = np.empty((len(asked), len(history.rows.times)), np.float32)
    with np.errstate(all="ignore"):
        for out, feature in zip(found, asked, strict=True):
            out[:] = getattr(history, feature.measure)(*feature.arguments)
    if is_source:
        events["risks"][history.order, recipe.key_columns.index(key[0])] = history.risk_of_each_event()
    features = np.full((len(asked), len(history.places)), np.nan, np.float32)
    features[:, history.places.searchsorted(history.order[history.wanted])] = found
    return features


def hour_of_day(recipe: Recipe, times: Ints) -> NDArray[np.float32]:
    return np.where(times == NULL, np.nan, _hours(times, recipe.timezone)).astype(np.float32)


def as_column(values: NDArray[np.float32]) -> pa.Array:
    """With nulls for NaN."""
    valid = np.packbits(values == values, bitorder="little")
    return pa.Array.from_buffers(pa.float32(), len(values), [pa.py_buffer(valid), pa.py_buffer(values)])


def _hours(times: Ints, timezone: str) -> Ints:
    if timezone == "UTC":
        return times // HOUR - times // (24 * HOUR) * 24  # NumPy is quick to divide, but slow to give a remainder
    return pc.hour(pa.array(np.maximum(times, 0), pa.timestamp("us", timezone))).to_numpy()


def _within(values: Floats, limit: float) -> Floats:
    return np.minimum(np.maximum(values, -limit), limit)


def _missing(is_missing: Bools, values: Floats) -> Floats:
    values[is_missing] = np.nan
    return values


def _remembered(method: Method) -> Method:
    """As `functools.cache`, but the results go with the object."""

    @wraps(method)
    def recall(self: Any, *arguments: Any) -> Any:
        if (result := self.results.get(call := (method, arguments))) is None:
            result = self.results[call] = method(self, *arguments)
        return result

    return recall  # type: ignore[return-value]


class _Values(NamedTuple):
    """The events that have a value, and those values, also as `np.frexp` gives them."""

    timeline: Timeline
    values: Floats
    fractions: Floats
    exponents: Exponents


class _Labels(NamedTuple):
    """By the time at which they became known."""

    timeline: Timeline
    positive: Bools
    positives_before: Ints


class KeyHistory:
    """Each public method gives one value for each of the `rows`, the wanted events in order of key and time.

    Momentum sets a key's recent rows against the rest of its longest window, so it looks no further back than that.
    """

    def __init__(self, recipe: Recipe, key: Key, events: Events, *, of_every_key: bool) -> None:
        self.events, self.fields = events, by_field(events)
        groups, count = numbered_from_zero(codes_of(recipe, key, self.fields))
        needed, wanted = np.full(count + 1, of_every_key), self.fields["wanted"].copy()
        self.places = wanted.nonzero()[0]
        needed[groups[self.places]], needed[-1] = True, False
        keyed = needed.take(groups).nonzero()[0]
        self.timeline, order = Timeline.of(groups.take(keyed), count, self.fields["time"].take(keyed))
        self.recipe, self.order, self.longest = recipe, keyed.take(order), recipe.windows[-1]
        self.wanted = wanted.take(self.order).nonzero()[0]
        self.rows = self.timeline.at(self.wanted)
        self.results: dict[tuple, Any] = {}
        self.first, self.end = self._edges(self.longest), self._edges(None)

    @_remembered
    def count(self, window: str) -> Ints:
        return self.end - self._edges(window)

    def count_share(self, window: str) -> Floats:
        return self.count(window) / self.count(self.longest)

    def seconds_since_last(self) -> Floats:
        since = (self.rows.times - self.timeline.times[self.end - 1]) / SECOND
        since[self.end == self.first] = self.recipe.longest_window
        return since

    def ratio(self, name: str, window: str) -> Floats:
        sums, powers, counts = self._sums(name, window)
        return _within(np.ldexp(self._own(name), -powers) / (sums / counts), LARGEST_RATIO)

    def zscore(self, name: str) -> Floats:
        known, of_rows = self._values(name), self._own(name)
        first, end = self._value_edges(name, self.longest), self._value_edges(name, None)
        sums, powers, counts = self._sums(name, self.longest)
        squares, square_powers = window_sums(known.fractions * known.fractions, 2 * known.exponents, first, end)
        unit = square_powers // 2  # in which no square overflows
        means = np.ldexp(sums / counts, powers - unit)
        variances, gaps = squares / counts - means * means, np.ldexp(of_rows, -unit) - means
        if self.recipe.least_deviation < LEAST_DEVIATION_OF_ROUNDED_SUMS:
            close = ((counts > 1) & (variances < (SMALL_DEVIATION * means) ** 2)).nonzero()[0]
            if len(close):
                moments = window_moments(known.values, first[close], end[close], of_rows[close])
                means[close], variances[close], gaps[close] = moments
        variances = np.maximum(variances, (self.recipe.least_deviation * means) ** 2)
        zscores = _within(gaps / np.sqrt(variances), LARGEST_ZSCORE)
        zscores[gaps == 0] = 0
        return _missing(counts < 2, zscores)

    @_remembered
    def positive_share(self, window: str) -> Floats:
        return self._positive_share(self._label_edges(window), self._label_edges(None))

    def days_since_positive(self) -> Floats:
        labels, some = self._labels, self._with_positives
        before = labels.positives_before
        latest = labels.timeline.times[before.searchsorted(before[self._label_edges(None)[some]]) - 1]
        days = np.full(len(self.rows.times), self.recipe.longest_window / SECONDS_PER_DAY)
        days[some] = (self.rows.times[some] - latest) / (SECONDS_PER_DAY * SECOND)
        return days

    def positive_run(self) -> Floats:
        (known, positive, _), some = self._labels, self._with_positives
        runs = np.zeros(len(self.rows.times))
        if len(some):
            first, end = self._label_edges(self.longest)[some], self._label_edges(None)[some]
            runs[some] = trailing_run(known.times, positive, first, end)
        return runs

    def is_new(self, other: str) -> Floats:
        return _missing(self._own_numbers(other) < 0, (self._tallies(other, PREVIOUS).same == 0) * 1.0)

    # Habits

    def log_zscore(self, name: str) -> Floats:
        totals = self._log_totals(name)
        zscores, counts = self._log_zscores(totals[self.end] - totals[self.first], self._of_each_row(totals))
        return zscores / counts

    def same_share(self, other: str) -> Floats:
        share = self._tallies(other, PREVIOUS).same / self.count(self.longest)
        return _missing(self._own_numbers(other) < 0, share)

    # Momentum: the sum or the mean of a signal, which gives its total over the recent rows and their number

    def sum(self, signal: str, name: str, span: str) -> Floats:
        return getattr(self, f"_{signal}")(name, span)[0]

    def mean(self, signal: str, name: str, span: str) -> Floats:
        return np.divide(*getattr(self, f"_{signal}")(name, span))

    def _spent(self, name: str, span: str) -> tuple[Floats, Ints]:
        sums, powers, counts = self._sums(name, span)
        return _within(np.ldexp(sums, powers), LARGEST_SUM), counts

    def _unusual_size(self, name: str, span: str) -> tuple[Floats, Ints]:
        totals = self._log_totals(name)
        split = totals[self._edges(span)]
        return self._log_zscores(split - totals[self.first], totals[self.end] - split)

    def _usual(self, name: str, span: str) -> tuple[Floats, Ints]:
        return self._tallies(name, span).repeats / (self._edges(span) - self.first), self.count(span)

    def _new(self, other: str, span: str) -> tuple[Ints, Ints]:
        return self._tallies(other, span).new, self.count(span)

    # Rings

    def distinct(self, other: str, window: str) -> Ints:
        if window == self.longest:
            return self._tallies(other, PREVIOUS).distinct
        return tallies(
            *self._numbers(other), self._own_numbers(other), self._edges(window), self.end, self.end
        ).distinct

    def risk(self, other: str) -> Floats:
        totals = totals_before(self.events["risks"][self.order, self.recipe.key_columns.index(other)])
        return (totals[self.end] - totals[self._edges(self.recipe.risk_window)]) / RISK_UNIT

    def risk_of_each_event(self) -> Floats:
        """For all events, not only the wanted: the key's `positive_share` at that time, in whole 1 / RISK_UNIT."""
        first, end = (
            self._labels.timeline.edges(self.timeline, _micros(back)) for back in (self.recipe.risk_window, None)
        )
        return np.rint(self._positive_share(first, end) * RISK_UNIT)

    # What they share

    @_remembered
    def _edges(self, window: str | None) -> Ints:
        """Where each row's window begins. For None, that is where all windows end."""
        if window != PREVIOUS:
            return self.timeline.edges(self.rows, _micros(window))
        last_seen = np.where(self.end > self.first, self.timeline.times[self.end - 1], self.rows.times)
        return self.timeline.edges(Timeline(self.rows.starts, last_seen), 0)

    @_remembered
    def _column(self, name: str) -> Floats:
        return self.fields["values"][:, self.recipe.values.index(name)].take(self.order)

    @_remembered
    def _own(self, name: str) -> Floats:
        return self._column(name)[self.wanted]

    @_remembered
    def _values(self, name: str) -> _Values:
        timeline = self.timeline.where(present := ~np.isnan(values := self._column(name)))
        return _Values(timeline, values := values if timeline is self.timeline else values[present], *np.frexp(values))

    @_remembered
    def _value_edges(self, name: str, window: str | None) -> Ints:
        if self._values(name).timeline is self.timeline:
            return self._edges(window)
        return totals_before(~np.isnan(self._column(name)))[self._edges(window)]

    @_remembered
    def _sums(self, name: str, window: str) -> tuple[Floats, Exponents, Ints]:
        known, first, end = self._values(name), self._value_edges(name, window), self._value_edges(name, None)
        return *window_sums(known.fractions, known.exponents, first, end), end - first

    @_remembered
    def _log_totals(self, name: str) -> Ints:
        return log_totals(self._column(name))

    def _of_each_row(self, totals: Ints) -> Ints:
        return totals[self.wanted + 1] - totals[self.wanted]

    def _log_zscores(self, usual: Ints, judged: Ints) -> tuple[Floats, Ints]:
        """The sum of the `judged` values' z-scores among the `usual`, and their number. Both are `log_totals`."""
        return log_zscores(usual, judged, LOG_DEVIATION), judged[:, 0]

    @_remembered
    def _numbers(self, name: str) -> tuple[Ints, int]:
        """Each event's value of a coded column or, for the time, its part of the day."""
        if name == self.recipe.time:
            return _hours(self.timeline.times, self.recipe.timezone) // HOURS_ALIKE, 24 // HOURS_ALIKE
        return numbered_from_zero(self.fields["keys"][:, self.recipe.coded_columns.index(name)].take(self.order))

    @_remembered
    def _tallies(self, name: str, span: str) -> Tallies:
        return tallies(*self._numbers(name), self._own_numbers(name), self.first, self._edges(span), self.end)

    @_remembered
    def _own_numbers(self, name: str) -> Ints:
        return self._numbers(name)[0][self.wanted]

    @cached_property
    def _labels(self) -> _Labels:
        arrivals = self.fields["arrival"].take(self.order) if self.recipe.label_time else None
        timeline, labels = _known_labels(self.recipe, self.timeline, self.fields["label"][self.order], arrivals)
        return _Labels(timeline, positive := labels == POSITIVE, totals_before(positive))

    @_remembered
    def _label_edges(self, window: str | None) -> Ints:
        return self._labels.timeline.edges(self.rows, _micros(window))

    def _positive_share(self, first: Ints, end: Ints) -> Floats:
        before = self._labels.positives_before
        return (before[end] - before[first]) / np.maximum(end - first, 1)

    @cached_property
    def _with_positives(self) -> Ints:
        return self.positive_share(self.longest).nonzero()[0]


def _micros(window: str | None) -> int:
    return window_seconds(window) * SECOND if window else 0


def _known_labels(
    recipe: Recipe, history: Timeline, labels: NDArray[np.int8], arrivals: Ints | None
) -> tuple[Timeline, NDArray[np.int8]]:
    """Labels by the time at which they became known."""
    due = history.times + (recipe.label_delay or 0) * SECONDS_PER_DAY * SECOND
    if arrivals is None:
        known = Timeline(history.starts, due).where(is_known := labels != UNKNOWN)
        return known, labels if known.times is due else labels[is_known]
    known_at = np.where(labels == UNKNOWN, NO_ARRIVAL, np.maximum(arrivals, history.times))
    groups, last_chance = history.groups, history.times + recipe.longest_label_wait * SECOND
    if recipe.label_delay is None:
        used = known_at <= last_chance
    else:
        known_at = np.where((labels != UNKNOWN) & (arrivals == NO_ARRIVAL), due, known_at)
        # On the day, a report that is overdue cannot be told from none. So it is negative until it comes.
        overdue = (known_at > due) & (arrivals != NEVER)
        used = np.append(~overdue | ((labels == POSITIVE) & (known_at <= last_chance)), np.ones(overdue.sum(), bool))
        groups, known_at = np.append(groups, groups[overdue]), np.append(known_at, due[overdue])
        labels = np.append(labels, np.full(overdue.sum(), NEGATIVE, np.int8))
    known, order = Timeline.of(groups[used], len(history.starts) - 1, known_at[used])
    return known, labels[used][order]
