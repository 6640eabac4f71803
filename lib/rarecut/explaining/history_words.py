"""A history feature's value as a sentence about the row's own key, such as its card, in the user's column names."""

import math
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from rarecut.columns.times import SECONDS_PER_DAY
from rarecut.explaining.usual_values import percent, rounded
from rarecut.history.features import LARGEST_RATIO, LARGEST_SUM
from rarecut.history.recipe import PREVIOUS, Key, Recipe, window_seconds

UNITS = {"s": "second", "m": "minute", "h": "hour", "d": "day", "w": "week"}
ABOUT_USUAL = 1.25  # a ratio nearer to 1 than this says nothing
EVEN_SHARE = 0.25  # of a key's rows in one quarter of the day


class Said(NamedTuple):
    """Sentences of one `topic` say much the same."""

    topic: Hashable
    text: str


@dataclass(frozen=True)
class HistoryWords:
    """`noun` is what a row is called."""

    recipe: Recipe
    noun: str

    @cached_property
    def names(self) -> dict[tuple[Key, str, tuple[str, ...]], str]:
        """By key, measure and arguments."""
        recipe = self.recipe
        return {(key, one.measure, one.arguments): one.name for key in recipe.keys for one in recipe.features_of(key)}

    @cached_property
    def made(self) -> dict[str, tuple[Key, str, tuple[str, ...]]]:
        return {name: definition for definition, name in self.names.items()}

    def say(self, name: str, value_of: Callable[[str], float], usually: str | None) -> Said | None:
        """None where the value tells a reader nothing.

        `value_of` gives any of the row's features, or NaN. `usually` words other rows' range, if this one is outside.
        """
        key, measure, arguments = self.made[name]
        words, value = _KeyWords(self, key, value_of, usually), value_of(name)
        if math.isnan(value):  # for several causes, of which only an empty past is worth a word
            return words.count(0, words.longest) if words.rows_within(words.longest) == 0 else None
        return getattr(words, measure)(value, *arguments)


class _KeyWords:
    """Each measure of `KeyHistory` has a method here, which takes its value and then its arguments."""

    def __init__(self, words: HistoryWords, key: Key, value_of: Callable[[str], float], usually: str | None) -> None:
        self.words, self.key, self.value_of, self.usually = words, key, value_of, usually
        self.noun, self.nouns, self.longest = words.noun, _plural(words.noun), words.recipe.windows[-1]
        self.this = f"this {key[0]}" if len(key) == 1 else f"this {'-'.join(key)} pair"

    def known(self, measure: str, *arguments: str) -> float:
        """NaN if the model does not have that feature."""
        name = self.words.names.get((self.key, measure, arguments))
        return self.value_of(name) if name else math.nan

    def rows_within(self, window: str) -> float:
        if not math.isnan(count := self.known("count", window)):
            return count
        return round(self.known("count_share", window) * self.known("count", self.longest), 0)

    def pace(self, text: str) -> Said:
        return Said((self.key, "pace"), text)

    def count(self, count: float, window: str) -> Said | None:
        if not count:
            return self.pace(f"{self.this}'s first {self.noun} {_lately(window)}")
        rows = f"{_counted(count, f'earlier {self.noun}')} {_lately(window)}"
        others = self.rows_within(self.longest) - count
        if window == self.longest or math.isnan(others):
            return self.pace(f"{self.this} had {rows}; {self.usually}") if self.usually else None
        if not others:
            return self.pace(f"{rows}; {self.this} had no other {_lately(self.longest)}")
        days = (window_seconds(self.longest) - window_seconds(window)) / SECONDS_PER_DAY
        return self.pace(f"{rows}; {self.this} usually has {rounded(others / days)} a day")

    def count_share(self, share: float, window: str) -> Said | None:
        if not math.isnan(count := self.rows_within(window)):
            return self.count(count, window)
        return self.pace(
            f"{percent(share)} of {self.this}'s {self.nouns} {_lately(self.longest)} came {_lately(window)}"
        )

    def seconds_since_last(self, seconds: float) -> Said | None:
        if seconds >= window_seconds(self.longest):
            return self.count(0, self.longest)
        return self.pace(f"{_duration(seconds)} after {self.this}'s previous {self.noun}")

    def ratio(self, ratio: float, name: str, window: str) -> Said | None:
        if 1 / ABOUT_USUAL < ratio < ABOUT_USUAL:
            return None
        usual = f"{self.this}'s usual {name}"
        if ratio < 0:
            return Said(name, f"the opposite sign to {usual} {_lately(window)}")
        if ratio >= LARGEST_RATIO:
            return Said(name, f"at least {LARGEST_RATIO:,.0f} times {usual} {_lately(window)}")
        size = f"{rounded(ratio)} times" if ratio > 1 else f"only {percent(ratio)} of"
        mean = self.value_of(name) / ratio if ratio else math.nan
        over = _lately(window) if math.isnan(mean) else f"(a mean of {_quantity(mean)} {_lately(window)})"
        return Said(name, f"{size} {usual} {over}")

    def zscore(self, deviations: float, name: str, sides: tuple[str, str] = ("lower", "higher")) -> Said | None:
        if abs(deviations) < 1:
            return None
        for window in reversed(self.words.recipe.mean_windows):  # a ratio is easier to picture
            ratio = self.known("ratio", name, window)
            if ratio > 0 and (ratio > 1) == (deviations > 0) and (said := self.ratio(ratio, name, window)):
                return said
        side = f"{'much ' if abs(deviations) >= 3 else ''}{sides[deviations > 0]}"
        return Said(name, f"{name} is {side} than {self.this}'s usual {_lately(self.longest)}")

    def log_zscore(self, deviations: float, name: str) -> Said | None:
        return self.zscore(deviations, name, ("smaller", "larger"))

    def frauds(self, text: str) -> Said:
        return Said((self.key, "frauds"), text)

    def positive_share(self, share: float, window: str) -> Said | None:
        text = f"{percent(share)} of {self.this}'s outcomes that became known {_lately(window)} were fraud"
        return self.frauds(text) if share else None

    def days_since_positive(self, days: float) -> Said | None:
        # The value is a float32, and the window's own length stands for none.
        if (seconds := days * SECONDS_PER_DAY) >= window_seconds(self.longest) * (1 - 1e-6):
            return None
        return self.frauds(f"{self.this} had a fraud confirmed {_duration(seconds)} earlier")

    def positive_run(self, run: float) -> Said | None:
        outcomes = "known outcome was" if run == 1 else f"{run:,.0f} known outcomes were all"
        return self.frauds(f"{self.this}'s last {outcomes} fraud") if run else None

    def is_new(self, is_new: float, other: str) -> Said | None:
        first, second = sorted((self.key[0], other), key=self.words.recipe.coded_columns.index)
        text = f"this {first}'s first {self.noun} with this {second} {_lately(self.longest)}"
        return Said((first, second), text) if is_new else None

    def same_share(self, share: float, other: str) -> Said | None:
        recipe, count = self.words.recipe, self.rows_within(self.longest)
        if not share and other != recipe.time:
            return self.is_new(1, other)
        part, rows = percent(share), f"earlier {self.nouns}"
        if not math.isnan(count):
            part, rows = f"{share * count:,.0f}", _counted(count, f"earlier {self.noun}")
        rows = f"of {self.this}'s {rows} {_lately(self.longest)}"
        if other in recipe.key_columns:  # where it is a large share that is odd
            pair = tuple(sorted((self.key[0], other), key=recipe.coded_columns.index))
            return Said(pair, f"{part} {rows} had this {other}") if self.usually and share > EVEN_SHARE else None
        alike = "came at this time of day" if other == recipe.time else f"had this {other}"
        topic = other if other == recipe.time else (self.key[0], other)
        return Said(topic, f"{f'only {part}' if share else 'none'} {rows} {alike}") if share < EVEN_SHARE else None

    def sum(self, total: float, signal: str, name: str, span: str) -> Said | None:
        if signal == "spent":
            text = f"{self.this}'s earlier {self.nouns} {_lately(span)} add up to {_quantity(total)} in {name}"
            return Said((self.key, "spent"), text) if 0 < abs(total) < LARGEST_SUM / 2 else None
        if signal == "new":
            text = f"{self.this} had {_counted(total, f'new {name}')} {_lately(span)}"
            return Said((self.key, name), text) if total else None
        if signal == "unusual_size":
            return self.mean(total / 2, signal, name, span)  # a sum strays further than a mean by chance
        if (count := self.rows_within(span)) > 0:
            return self.mean(total / count, signal, name, span)
        # Each row adds at most 1.
        text = f"{self.this} had at least {math.ceil(total * (1 - 1e-6)):,} earlier {self.nouns} {_lately(span)}"
        return self.pace(text) if total > 2 else None

    def mean(self, mean: float, signal: str, name: str, span: str) -> Said | None:
        # Several rows may share the previous instant.
        rows = f"{self.this}'s {self.nouns} {'when last seen' if span == PREVIOUS else _lately(span)}"
        if signal == "spent":
            text = f"{rows} averaged {_quantity(mean)} in {name}"
            return Said((self.key, "spent"), text) if self.usually and abs(mean) < LARGEST_SUM / 1e9 else None
        if signal == "unusual_size":
            text = f"{rows} were {'larger' if mean > 0 else 'smaller'} than its usual {name}"
            return Said((self.key, "spent"), text) if abs(mean) >= 1 else None
        if signal == "usual":
            text = f"{rows} came at times of day that are rare for it"
            return Said(name, text) if mean < EVEN_SHARE / 2 else None
        text = f"{percent(mean)} of {rows} had a new {name}"
        if mean == 1 and span == PREVIOUS:
            text = f"{self.this}'s previous {self.noun} had a {name} that was new to it"
        return Said((self.key, name), text) if mean else None

    def distinct(self, count: float, other: str, window: str) -> Said | None:
        text = f"{self.this} had {_counted(count, other)} {_lately(window)}; {self.usually}"
        return Said((self.key, other), text) if count and self.usually else None

    def risk(self, risk: float, other: str) -> Said | None:
        text = f"{_lately(str(self.words.recipe.risk_window))} {self.this} had a {other} with recent fraud"
        return Said((self.key, "risk"), text) if risk else None


def _lately(window: str) -> str:
    size, unit = int(window[:-1]), UNITS[window[-1]]
    if size == 1:
        return f"in the last {'24 hours' if unit == 'day' else unit}"
    return f"in the last {_counted(size, unit)}"


def _duration(seconds: float) -> str:
    for unit in "dhm":
        if seconds >= 2 * (length := window_seconds(f"1{unit}")):
            return _counted(seconds / length, UNITS[unit])
    return _counted(seconds, "second") if seconds >= 1 else "under a second"


def _counted(size: float, noun: str) -> str:
    return f"{size:,.0f} {noun if round(size) == 1 else _plural(noun)}"


def _plural(noun: str) -> str:
    if re.search(r"[^aeiou]y$", noun):
        return f"{noun[:-1]}ies"
    return noun + ("es" if noun.endswith(("s", "x", "ch", "sh")) else "s")


def _quantity(value: float) -> str:
    """A feature is a float32, so a large one has no cents to give."""
    return f"{value:,.2f}" if 0.1 <= abs(value) < 1e4 else rounded(value)
