"""What a page for people shows of the numbers that identify a card or a person: their last four digits."""

import re
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from rarecut.checks.identifiers import PERSONAL_TEXT, SAMPLE_ROWS, holds_personal_number, identifiers, named_as_personal
from rarecut.model.version import Model

HIDDEN = "****"  # which any encoding has
LONG = 7  # digits
_WORD = re.compile(r"[\w+-]+(?:(?<=\d)[ .]\d[\w-]*)*")  # with any further groups of digits
_QUANTITY = re.compile(r"[+-]?\d{1,6}\.\d+(e[+-]?\d+)?|\d{4}-\d\d-\d\d(?!\d|-\d).*")  # a fraction, or a time


@dataclass(frozen=True)
class Mask:
    """Any long number of the `numbers` columns is masked, and elsewhere one that has a card's or a person's form.

    The `words` columns, such as names, keep their first letter. Never give it a row's id, which people must quote.
    """

    numbers: frozenset[str] = frozenset()
    words: frozenset[str] = frozenset()
    is_on: bool = True

    @classmethod
    def of(cls, model: Model, rows: pa.Table | None = None, *, unmask: bool = False) -> Self:
        """`rows` are some of those that will be shown."""
        rules, made = model.policy.rules, model.history_names
        keys = {rules.case, model.roles.group, *(model.history.recipe.key_columns if model.history else ())}
        names = {*model.column_types, *rules.rule_columns, *rules.columns, *(rows.column_names if rows else ())}
        held = {name: named_as_personal(name) for name in names - {*made}} | model.evidence.get("identifiers", {})
        held |= identifiers(rows[:SAMPLE_ROWS], lambda _: 0.0) if rows else {}
        personal = {name for name, what in held.items() if what and what != "a row's id"} - {model.roles.amount, *made}
        words = {name for name in personal - keys if held[name] in (*PERSONAL_TEXT, "an e-mail address")}
        return cls(frozenset(filter(None, (personal | keys) - {model.roles.id})), frozenset(words), not unmask)

    def cell(self, column: str, text: str) -> str:
        if self.is_on and column in self.words:
            return text and text[0] + HIDDEN
        if self.is_on and column in self.numbers and _is_long(text):
            return _last_four(text)
        return self._within(text, every_long=False)

    def text(self, text: str) -> str:
        """A rule or a message. If it names a column that identifies, any of its long numbers may be of that."""
        is_named = any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.IGNORECASE) for name in self.numbers)
        return self._within(text, every_long=is_named)

    def reason(self, reason: dict[str, Any]) -> dict[str, Any]:
        name, value, usual = reason["feature"], reason["value"], reason["usual"]
        shown = {"value": self.cell(name, value), "usual": self.usual(name, usual)}
        if shown == {"value": value, "usual": usual}:
            return reason
        return reason | shown | {"text": f"{name} {shown['value']}, usually {shown['usual']}"}

    def usual(self, column: str, text: str) -> str:
        """The ends of a range are values too."""
        return HIDDEN if self.is_on and column in self.numbers and _is_long(text) else text

    def _within(self, text: str, *, every_long: bool) -> str:
        def masked(match: re.Match[str]) -> str:
            is_personal = _is_long(word := match[0]) and (every_long or holds_personal_number(word))
            return _last_four(word) if is_personal and not _QUANTITY.fullmatch(word) else word

        return _WORD.sub(masked, text) if self.is_on and _is_long(text) else text


def _is_long(text: str) -> bool:
    return len(text) >= LONG and sum(map(str.isdigit, text)) >= LONG


def _last_four(text: str) -> str:
    return HIDDEN + re.sub(r"\.0+$|[\W_]", "", text)[-4:]
