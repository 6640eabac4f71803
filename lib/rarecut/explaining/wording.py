"""From a row's strongest features to its reasons: each says something, and no two say the same."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self

import pyarrow as pa

from rarecut.arrays import Floats
from rarecut.explaining.history_words import HistoryWords, Said
from rarecut.explaining.usual_values import USUAL_QUANTILES, Feature, percent, rounded
from rarecut.features import FeatureSpace, input_name
from rarecut.model.version import Model

TELLING = 2  # a usual value is a reason by itself if it is so many times as common among rare rows
TOGETHER = 0.2  # or else if it has this share, which it then owes to the row's other values

Reason = dict[str, Any]
ValueOf = Callable[[str], float]


class Candidate(NamedTuple):
    """`cell` is the row's own."""

    feature: Feature
    value: float
    cell: pa.Scalar
    share: float

    def reason(self, text: str) -> Reason:
        feature, held = self.feature, (self.value, self.cell)
        texts = {"value": feature.value_text(*held), "usual": feature.usual_text(*held)}
        return {"feature": feature.name, **texts, "share": self.share, "text": text}

    def plainly(self, is_odd: bool) -> str:
        feature, held = self.feature, (self.value, self.cell)
        joint = "; for similar normal rows," if is_odd else ","
        return f"{feature.name} {feature.value_text(*held)}{joint} usually {feature.usual_text(*held)}"


@dataclass(frozen=True)
class Wording:
    history: HistoryWords | None = None

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(HistoryWords(model.history.recipe, row_noun(model)) if model.history else None)

    def reasons(self, candidates: Iterable[Candidate], value_of: ValueOf, count: int, *, is_odd: bool) -> list[Reason]:
        """The strongest come first. For a row that `is_odd`, the usual is that of the normal rows most like it."""
        reasons, said_before = list[Reason](), set[Hashable]()
        for candidate in candidates if count else ():
            if not (said := self._say(candidate, value_of, is_odd)) or not said_before.isdisjoint(said):
                continue
            reasons.append(candidate.reason(said.text))
            if len(reasons) == count:
                break
            # After a column's plain value, how it compares with the key's own past is still news.
            said_before.update([said.text] if said.topic == candidate.feature.name else said)
        return reasons

    def _say(self, candidate: Candidate, value_of: ValueOf, is_odd: bool) -> Said | None:
        feature, value, history = candidate.feature, candidate.value, self.history
        is_usual, lift = feature.is_usual(value), feature.lift(value)
        is_hour = history is not None and feature.name == history.recipe.hour_name
        if not (history and (is_hour or feature.name in history.made)):
            text = _of_an_odd_column(candidate, is_usual) if is_odd else _of_a_column(candidate, is_usual, lift)
            return Said(feature.name, text) if text else None
        if is_usual and lift < TELLING:
            return None
        among = "for similar normal rows, usually" if is_odd else "usually"
        if not is_hour:
            usually = None if is_usual or not feature.ends else f"{among} {feature.range_text}"
            return history.say(feature.name, value_of, usually)
        if math.isnan(value) or not feature.ends:
            return None
        contrast = f"{among} from {feature.ends[0]:02.0f}:00 to {feature.ends[1]:02.0f}:59"
        if is_usual:
            contrast = f"such hours are {rounded(lift)} times as common among known frauds"
        return Said(history.recipe.time, f"made between {value:02.0f}:00 and {value:02.0f}:59; {contrast}")


def _of_an_odd_column(candidate: Candidate, is_usual: bool) -> str | None:
    is_common = is_usual or candidate.feature.shares.get(candidate.value, 0) > USUAL_QUANTILES[0]
    return None if is_common else candidate.plainly(True)


def _of_a_column(candidate: Candidate, is_usual: bool, lift: float) -> str | None:
    feature, value = candidate.feature, candidate.value
    stated, normal = f"{feature.name} {feature.value_text(value, candidate.cell)}", feature.shares.get(value, 0)
    if normal and (rare := feature.rare_shares.get(value, 0)) > normal and (is_usual or feature.type == "text"):
        return f"{stated}, as in {percent(rare)} of known frauds and {percent(normal)} of normal rows"
    if not is_usual:
        return candidate.plainly(False)
    if lift >= TELLING:
        return f"{stated}; values near it are {rounded(lift)} times as common among known frauds"
    if candidate.share >= TOGETHER:
        return f"{stated}, which is usual alone, but like known frauds together with its other values"
    return None


def row_noun(model: Model) -> str:
    return "payment" if model.roles.amount else "row"


def numbers_of(space: FeatureSpace, inputs: pa.Table) -> Callable[[int, str], float]:
    """A row's value of a numeric feature, or NaN. Only the model's own count, so what is kept changes no reason."""

    @cache
    def column(name: str) -> Floats | None:
        if name not in space.columns or space.inputs[position := space.columns.index(name)].type != "number":
            return None
        return inputs[input_name(position)].to_numpy()

    return lambda row, name: math.nan if (values := column(name)) is None else float(values[row])
