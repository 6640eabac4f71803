"""Which history features a model uses, and their names."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Any, NamedTuple, Self, TypeAlias
from zoneinfo import ZoneInfo

from rarecut.columns.times import SECONDS_PER_DAY
from rarecut.errors import RarecutError, option
from rarecut.record import Record
from rarecut.settings.steps import ColumnSettings, HistorySettings, LabelSettings

DEFAULT_WINDOWS: tuple[str, ...] = HistorySettings().windows
SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": SECONDS_PER_DAY, "w": 7 * SECONDS_PER_DAY}
MAX_LISTED = 8  # of keys, of windows, of values and of categories
MAX_WINDOW_DAYS = 3650

PREVIOUS = "previous"  # in place of a window: the key's last instant before the row's own
MOMENTUM = (("mean", PREVIOUS), ("sum", "6h"), ("mean", "1d"), ("sum", "2d"))
LABEL_MEASURES = ("positive_share", "days_since_positive", "positive_run", "risk")

Key: TypeAlias = tuple[str, ...]  # one column, or a pair


class Feature(NamedTuple):
    """`measure` is a method of `KeyHistory`, which takes the `arguments`."""

    name: str
    measure: str
    arguments: tuple[str, ...]


class Recipe(Record):
    """The keys, windows and columns from which history features are made. Build one with `Recipe.of`.

    Examples
    --------
    >>> Recipe.of("card", time="ts", windows="1h,7d").names[:3]
    ('card_count_1h', 'card_count_7d', 'card_seconds_since_last')
    """

    keys: tuple[Key, ...]
    time: str
    timezone: str = "UTC"
    windows: tuple[str, ...] = DEFAULT_WINDOWS
    values: tuple[str, ...] = ()
    label_delay: int | None = None
    label_time: str | None = None
    needs_clock: bool = False  # it has windows under a day, and training's times had clocks
    least_deviation: float = 1e-12  # for a z-score, as a share of the mean
    has_habits: bool = False  # and momentum and rings
    categories: tuple[str, ...] = ()  # columns of which each key has a habit
    left_out: tuple[str, ...] = ()  # features that are not made

    @classmethod
    def of(
        cls,
        history: str | Iterable[str | Sequence[str]],
        *,
        time: str | None,
        timezone: str = "UTC",
        windows: str | Iterable[str] | None = None,
        history_of: str | Iterable[str] | None = None,
        amount: str | None = None,
        label_delay: int | None = None,
        label_time: str | None = None,
    ) -> "Recipe":
        """From the options of the same names, checked."""
        given = HistorySettings(history=history, windows=windows, history_of=history_of)
        keys = _listed(list(map(_key, given.history)), "history", "card,merchant")
        if not time:
            raise RarecutError(
                f"{option('history')} needs to know when each row happened. Name that column with {option('time')}."
            )
        by_seconds = {window_seconds(window): window.strip() for window in given.windows}
        values = [amount, *given.history_of] if amount else list(given.history_of)
        recipe = cls(
            keys=keys,
            time=time,
            timezone=ColumnSettings(timezone=timezone).timezone,
            windows=_listed([by_seconds[seconds] for seconds in sorted(by_seconds)], "windows", "1h,1d,7d,30d"),
            values=_listed(values, "history_of", "amount") if values else (),
            label_delay=LabelSettings(label_delay=label_delay).label_delay,
            label_time=label_time or None,
            has_habits=True,
        )
        recipe._require_distinct_names()
        return recipe

    @cached_property
    def names(self) -> tuple[str, ...]:
        hour = [] if self.hour_name in self.left_out else [self.hour_name]
        return (*(name for key in self.keys for name in self.names_of(key)), *hour)

    @cached_property
    def hour_name(self) -> str:
        return f"{self.time}_hour_of_day"

    def longest_count(self, key: Key) -> str:
        return "_".join((*key, f"count_{self.windows[-1]}"))

    @property
    def basic_names(self) -> tuple[str, ...]:
        """The features other than habits, momentum and rings."""
        return self.model_copy(update={"has_habits": False}).names

    @property
    def label_names(self) -> set[str]:
        """The features that come from labels."""
        return {each.name for key in self.keys for each in self.features_of(key) if each.measure in LABEL_MEASURES}

    def made_from(self, columns: Iterable[str]) -> set[str]:
        """The features that read any of these values or categories."""
        read = {*columns} & {*self.values, *self.categories}
        return {each.name for key in self.keys for each in self.features_of(key) if read.intersection(each.arguments)}

    def narrowed(self, names: Iterable[str]) -> Self:
        """A recipe that makes only those of its features that are among the names, each as before."""
        unwanted = sorted({*self.names} - {*names})
        return self.model_copy(update={"left_out": (*self.left_out, *unwanted)})

    def beside(self, columns: Sequence[str], categories: Sequence[str]) -> Self:
        """For a table with these columns, which keep their names: a habit that would take one is not made."""
        usable = [name for name in categories if name not in (*self.columns, self.label_time)]
        recipe = self.model_copy(update={"categories": tuple(usable[:MAX_LISTED])})
        taken = {name.lower() for name in columns} - {name.lower() for name in recipe.basic_names}
        recipe = recipe.narrowed(name for name in recipe.names if name.lower() not in taken)
        recipe._require_distinct_names()
        return recipe

    def with_categories_of(self, names: Sequence[str]) -> Self:
        """With only the categories that these features need, so that a past may lack the others."""
        needed = tuple(name for name in self.categories if self.made_from([name]).intersection(names))
        return self.model_copy(update={"categories": needed})

    @cached_property
    def key_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for key in self.keys for name in key))

    @cached_property
    def coded_columns(self) -> tuple[str, ...]:
        return (*self.key_columns, *self.categories)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The raw columns that the features need, labels and their arrival times aside."""
        return tuple(dict.fromkeys((self.time, *self.coded_columns, *self.values)))

    @property
    def uses_labels(self) -> bool:
        return self.label_delay is not None or self.label_time is not None

    @cached_property
    def longest_window(self) -> int:
        """In seconds."""
        return window_seconds(self.windows[-1])

    @cached_property
    def longest_label_wait(self) -> int:
        """A label that arrives more seconds than this after its row is not used, so that the lookback has an end."""
        return (self.label_delay or 0) * SECONDS_PER_DAY + (self.longest_window if self.label_time else 0)

    @cached_property
    def lookback(self) -> int:
        """The seconds of past that a row can see."""
        return self.longest_window + self.longest_label_wait

    @property
    def lookback_days(self) -> int:
        """The whole days that cover the lookback."""
        return -(-self.lookback // SECONDS_PER_DAY)

    def first_day_seen(self, day: date) -> date:
        """The earliest day that a row of `day` can see. A change of the clocks may add one to `lookback_days`."""
        if day.toordinal() <= self.lookback_days + 2:
            return date.min
        zone = ZoneInfo(self.timezone)
        midnight = datetime.combine(day, datetime.min.time(), zone).astimezone(UTC)
        return (midnight - timedelta(seconds=self.lookback)).astimezone(zone).date()

    @property
    def short_windows(self) -> tuple[str, ...]:
        """Those under a day."""
        return tuple(window for window in self.windows if window_seconds(window) < SECONDS_PER_DAY)

    @property
    def mean_windows(self) -> tuple[str, ...]:
        """The windows of means and shares. Those under a day are mostly empty, and only count rows."""
        return (
            tuple(window for window in self.windows if window_seconds(window) >= SECONDS_PER_DAY) or self.windows[-1:]
        )

    def pairs_of(self, key: Key) -> list[Key]:
        """The pairs whose novelty is found along with a key: itself if it is one, else it and each later key."""
        if len(key) == 2:
            return [key]
        singles = [other[0] for other in self.keys if len(other) == 1]
        named = list(map(set, self.keys))
        return [pair for pair in combinations(singles, 2) if pair[0] == key[0] and set(pair) not in named]

    def names_of(self, key: Key) -> list[str]:
        return [feature.name for feature in self.features_of(key)]

    def features_of(self, key: Key) -> tuple[Feature, ...]:
        """Those that one pass over a key gives."""
        return self._features[key]

    @cached_property
    def _features(self) -> dict[Key, tuple[Feature, ...]]:
        return {key: _features_of(self, key) for key in self.keys}

    def __copy__(self) -> Self:
        """Without what is cached, as `model_copy` goes on to change the fields."""
        copy = super().__copy__()
        for name in vars(self).keys() - type(self).model_fields.keys():
            del vars(copy)[name]
        return copy

    @cached_property
    def risk_window(self) -> str | None:
        """Risk is a share over this window, summed over it again, which must not reach beyond the longest."""
        fitting = [window for window in self.mean_windows if 2 * window_seconds(window) <= self.longest_window]
        return fitting[-1] if fitting and self.uses_labels else None

    @cached_property
    def carried_risks(self) -> list[tuple[Key, str]]:
        """Each key that is given the risk of another, with that other's column."""
        return [
            (key, each.arguments[0]) for key in self.keys for each in self.features_of(key) if each.measure == "risk"
        ]

    @cached_property
    def risk_sources(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(source for _, source in self.carried_risks))

    @cached_property
    def passes(self) -> list[Key]:
        """The keys that have work, in an order that has each risk ready before it is carried. There is at least one."""
        sources = [(name,) for name in self.risk_sources]
        return [key for key in reversed(self.keys) if self.features_of(key) or key in sources] or [self.keys[0]]

    def require_free_names(self, columns: Iterable[str]) -> None:
        """Raise if a table with these columns already has one named as a feature, letter case aside."""
        features = {name.lower() for name in self.names}
        if taken := [name for name in columns if name.lower() in features]:
            raise RarecutError(
                f"The table already has a column {taken[0]!r}, which is the name of a feature that "
                f"{option('history')} adds. Rename or drop that column."
            )

    def require_not_label(self, label: str | None) -> None:
        """Raise if the label is a key or a value, whose features use the row's own."""
        if label in self.columns:
            raise RarecutError(
                f"{label!r} is the label, so features made from it would give it away. Take it out of "
                f"{option('history')} and {option('history_of')}: with {option('label_delay')}, history uses the "
                "labels that are known."
            )

    def _require_distinct_names(self) -> None:
        for field, name in (("time", self.time), ("label_time", self.label_time)):
            if name in (*self.key_columns, *self.values):
                raise RarecutError(
                    f"{name!r} is the {option(field)} column. "
                    f"Take it out of {option('history')} and "
                    f"{option('history_of')}."
                )
        if self.label_time == self.time:
            raise RarecutError(
                f"{option('label_time')} is {self.time!r}, the time of the row itself. Name the column that says when "
                f"its label arrived or, if labels really are known at once, use {option('label_delay', 0)}."
            )
        lowered = [name.lower() for name in self.names]
        if repeated := [name for name in self.names if lowered.count(name.lower()) > 1]:
            raise RarecutError(
                f"Two history features would be named {repeated[0]!r}. Rename one of the columns that they come from."
            )
        self.require_free_names(self.columns)


def _features_of(recipe: Recipe, key: Key) -> tuple[Feature, ...]:
    def feature(ending: str, measure: str, *arguments: str) -> Feature:
        return Feature("_".join((*key, ending)), measure, arguments)

    features = [feature(*each) for each in _basic_features(recipe)]
    features += [Feature("_".join((*pair, "is_new")), "is_new", pair[1:]) for pair in recipe.pairs_of(key)]
    if recipe.has_habits and len(key) == 1:
        features += [feature(*each) for part in (_habits, _momentum, _rings) for each in part(recipe, key)]
    return tuple(each for each in features if each.name not in recipe.left_out)


def _basic_features(recipe: Recipe) -> Iterator[tuple[str, ...]]:
    """This and the next three give the ending of a name, a measure and its arguments."""
    yield from ((f"count_{window}", "count", window) for window in recipe.windows)
    yield "seconds_since_last", "seconds_since_last"
    for value in recipe.values:
        yield from ((f"{value}_ratio_{window}", "ratio", value, window) for window in recipe.mean_windows)
        yield f"{value}_zscore_{recipe.windows[-1]}", "zscore", value
    if recipe.uses_labels:
        yield from ((f"positive_share_{window}", "positive_share", window) for window in recipe.mean_windows)
        yield "days_since_positive", "days_since_positive"
        yield "positive_run", "positive_run"


def _habits(recipe: Recipe, key: Key) -> Iterator[tuple[str, ...]]:
    longest = recipe.windows[-1]
    yield from ((f"{value}_log_zscore_{longest}", "log_zscore", value) for value in recipe.values)
    yield f"same_hours_share_{longest}", "same_share", recipe.time
    for other in (*_other_keys(recipe, key), *recipe.categories):
        yield f"same_{other}_share_{longest}", "same_share", other


def _momentum(recipe: Recipe, key: Key) -> Iterator[tuple[str, ...]]:
    signals = [("usual_hours", "usual", recipe.time)]
    for value in recipe.values[:1]:
        signals += [(value, "spent", value), (f"{value}_log_zscore", "unusual_size", value)]
    signals += [(f"new_{other}", "new", other) for other in _other_keys(recipe, key, later=True)]
    for total, span in MOMENTUM:
        if span == PREVIOUS or window_seconds(span) < recipe.longest_window:
            ending = PREVIOUS if span == PREVIOUS else f"{total}_{span}"
            yield from ((f"{name}_{ending}", total, signal, column, span) for name, signal, column in signals)
    for span in ("6h", "1d"):
        if window_seconds(span) < recipe.longest_window:
            yield f"count_share_{span}", "count_share", span


def _rings(recipe: Recipe, key: Key) -> Iterator[tuple[str, ...]]:
    for other in _other_keys(recipe, key):
        yield from ((f"distinct_{other}_{window}", "distinct", other, window) for window in recipe.mean_windows)
    if window := recipe.risk_window:
        yield from ((f"{other}_risk_{window}", "risk", other) for other in _other_keys(recipe, key, later=True))


def _other_keys(recipe: Recipe, key: Key, *, later: bool = False) -> list[str]:
    keys = recipe.keys[recipe.keys.index(key) :] if later else recipe.keys
    return [other[0] for other in keys if len(other) == 1 and other != key]


def clocks_lost(recipe: Recipe) -> RarecutError:
    return RarecutError(
        f"The time column {recipe.time!r} holds dates with no clock, but the model learned from times of day and "
        f"counts rows within {recipe.short_windows[0]}. Export the times whole, as in 2025-01-31T09:30:00."
    )


@lru_cache(256)
def window_seconds(window: object) -> int:
    match = re.fullmatch(r"\s*([0-9]{1,12})([smhdw])\s*", window) if isinstance(window, str) else None
    if not match:
        raise RarecutError(
            f"{option('windows')} holds {window!r}, which is not a length of time. Give a whole number and s, m, h, d "
            "or w, such as 10m, 1h or 7d."
        )
    seconds = int(match[1]) * SECONDS_IN[match[2]]
    if not 0 < seconds <= MAX_WINDOW_DAYS * SECONDS_PER_DAY:
        raise RarecutError(f"{option('windows')} holds {window!r}. Give lengths from 1s to {MAX_WINDOW_DAYS}d.")
    return seconds


def _key(entry: object) -> Key:
    names = [name.strip() for name in entry.split("+")] if isinstance(entry, str) else entry
    named = isinstance(names, Sequence) and all(isinstance(name, str) and name for name in names)
    if not (named and isinstance(names, Sequence) and 1 <= len(set(names)) == len(names) <= 2):
        raise RarecutError(
            f"{option('history')} holds {entry!r}, but a key is one column, or two different ones joined as in "
            "card+merchant."
        )
    return tuple(names)


def _listed(entries: list[Any], field: str, example: str) -> tuple[Any, ...]:
    distinct = tuple(dict.fromkeys(entries))
    if not 1 <= len(distinct) <= MAX_LISTED:
        raise RarecutError(
            f"{option(field)} has {len(distinct)} entries. Give from 1 to {MAX_LISTED}, such as {example}."
        )
    return distinct
