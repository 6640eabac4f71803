"""The short way for a service's usual call: a DataFrame of one payment, which the screen dismisses and nothing flags.

At that size converting costs more than computing, so this reads Python's own values, and only those that need none of
the rules for text, times and gaps. Anything else gives None, and goes the way of a batch.
"""

import math
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from rarecut.columns.arrays import is_pandas
from rarecut.columns.identity import text_hash
from rarecut.columns.keys import SCIENTIFIC, key_text
from rarecut.columns.times import END_DAY, FIRST_DAY
from rarecut.features.inputs import Input
from rarecut.history.events import NO_ARRIVAL, NULL, UNKNOWN, Events, event_type, text_code
from rarecut.model.roles import Roles, StoredHistory
from rarecut.model.version import Model
from rarecut.policies.rulebook import Rulebook

_SCIENTIFIC = re.compile(SCIENTIFIC.replace(r"\z", r"\Z"))
Values = Mapping[str, Any]


class PaymentEvent(NamedTuple):
    """For history: its event, the code of its id, and whether it came with a label."""

    event: Events
    id: int
    labelled: bool


def values_of(rows: Any) -> Values | None:
    if not is_pandas(rows) or len(rows) != 1 or not _are_distinct(names := tuple(rows.columns.tolist())):
        return None
    return dict(zip(names, rows.to_numpy(object).tolist()[0], strict=True))


@lru_cache(256)
def _are_distinct(names: tuple) -> bool:
    return len({str(name).lower() for name in names}) == len(names)


def as_payment(values: Values, history: StoredHistory, roles: Roles, *, from_past: bool) -> PaymentEvent | None:
    recipe, label = history.recipe, values.get(history.label, UNKNOWN)
    time, amounts = _micros(values.get(recipe.time), roles), [_number(values.get(name)) for name in recipe.values]
    id, *codes = (_code(values.get(name)) if name else NULL for name in (roles.id, *recipe.coded_columns))
    if time is None or id is None or None in codes or None in amounts:
        return None
    labelled = recipe.uses_labels and history.label in values
    if labelled and (recipe.label_time or history.labels.positive or type(label) not in (int, bool) or label >> 1):
        return None
    arrival = [NO_ARRIVAL] if recipe.label_time else []
    record = (time, codes, amounts, *arrival, 0, label if labelled else UNKNOWN, not from_past, from_past, False)
    return PaymentEvent(np.array([record], event_type(recipe)), id, labelled)


@dataclass(frozen=True)
class Passing:
    """Tells a payment that passes, and its score. `places` are where the screen's trees find their signals."""

    model: Model
    places: list[tuple[int, int]]
    lowest_cut: float
    closed_inputs: tuple[int, ...]
    _of_categories: dict[tuple[int, str], list[float]] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model) -> Self | None:
        """None if the model asks more of a dismissed row than its score and the rules."""
        scorer, rules = model.scorer, model.policy.rules
        if not (scorer and scorer.stack and scorer.screen and scorer.screen.dismisses) or len(scorer.kinds) > 1:
            return None
        if scorer.space.blend or scorer.lookalikes or rules.unusual or rules.ranks_by_loss:
            return None
        others = (column.categories for column in scorer.space.inputs if column.type != "number")
        if not all(categories and categories.of_key_texts for categories in others):
            return None
        places = [(bins.input, bins.signal) for bins in scorer.screen.trees.bins]
        return cls(model, places, model.policy.lowest_cut, scorer.screen.closed_inputs)

    def score(self, values: Values, features: Mapping[str, np.ndarray], rulebook: Rulebook | None) -> np.ndarray | None:
        model, roles, rules = self.model, self.model.roles, self.model.policy.rules
        assert model.scorer and model.scorer.stack and model.scorer.screen
        screen = model.scorer.screen
        if any(_key(values.get(name)) is None for name in filter(None, [roles.id, *rules.columns])):
            return None
        if rules.case and _micros(values.get(str(roles.time)), roles) is None:
            return None
        made = {name: column.item() for name, column in features.items()}
        signals: Any = [
            [made[column.name]] if column.name in made else self._signals(place, column, values.get(column.name))
            for place, column in enumerate(model.scorer.space.inputs)
        ]
        if None in signals:
            return None
        log_odds = screen.dismissed_log_odds(np.array([signals[input][signal] for input, signal in self.places]))
        if log_odds is None or (score := model.scorer.stack.scores_of(log_odds))[0] >= self.lowest_cut:
            return None
        return None if rulebook and _may_match(rulebook, {**values, **made}, roles) else score

    def _signals(self, place: int, column: Input, value: Any) -> list[float] | None:
        if (categories := column.categories) is None:
            return None if (number := _number(value)) is None else [number]
        if (key := _key(value)) is None:
            return None
        if (signals := self._of_categories.get((place, key))) is None:
            code = text_hash(key)
            signals = [signal.item() for signal in categories.signals(np.array([code]), None)]
            if code in categories.code_set:
                self._of_categories[place, key] = signals
            elif place in self.closed_inputs:
                return None
        return signals


@dataclass(frozen=True)
class PassedRow:
    """What a batch gave a payment that passed, which differs for the next only in its `kept` columns and its score."""

    kept: list[Any]
    added: dict[str, np.ndarray]

    @classmethod
    def of(cls, scored: Any, kept: int) -> Self:
        labels = scored.columns.tolist()
        return cls(labels[:kept], {name: scored[name].to_numpy(copy=True) for name in labels[kept:]})

    def like(self, rows: Any, name: str, score: np.ndarray) -> Any:
        columns = {label: rows[label].array.copy() for label in self.kept}
        columns |= {label: values.copy() for label, values in self.added.items()} | {name: score}
        return sys.modules["pandas"].DataFrame(columns, index=rows.index, copy=False)


def _may_match(rulebook: Rulebook, values: Values, roles: Roles) -> bool:
    read = {name: values.get(name) for name in rulebook.columns}
    if any(_number(value) is None and _key(value) is None and _micros(value, roles) is None for value in read.values()):
        return True
    table = pa.table({name: pa.array([value], from_pandas=True) for name, value in read.items()})
    return not read or bool(rulebook.matches(table).any())


def _number(value: Any) -> float | None:
    if type(value) is float:
        return None if math.isinf(value) else value + 0.0
    return float(value) if type(value) in (int, bool) and abs(value) < 2**63 else None


def _key(value: Any) -> str | None:
    if type(value) is int:
        return str(value) if abs(value) < 2**63 else None
    is_tidy = type(value) is str and value.isprintable() and key_text(value) == value and not _SCIENTIFIC.match(value)
    return value if is_tidy else None


def _code(value: Any) -> int | None:
    if type(value) is str:
        return _text_code(value)
    return None if _key(value) is None else value


@lru_cache(256)  # a payment is observed just after it was predicted
def _text_code(text: str) -> int | None:
    return None if _key(text) is None else text_code(text)


def _micros(value: Any, roles: Roles) -> int | None:
    if type(value) is not sys.modules["pandas"].Timestamp or roles.clock:
        return None
    is_plain = FIRST_DAY.year < value.year < END_DAY.year - 1 and (value.tzinfo or roles.timezone == "UTC")
    return value.value // 1000 if is_plain else None
