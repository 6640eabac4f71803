"""Rules with their lists, ready to decide a batch of rows. Spark's workers, training and the predictor all call this.

A condition is false, unknown or true for a row, as in SQL, and only a true one matches. A missing value is unknown.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecut.arrays import Bools, Floats, Ints
from rarecut.columns.arrays import as_floats, is_number, is_text, plain
from rarecut.columns.keys import FEW, key_text, key_texts
from rarecut.columns.times import any_instants, instants
from rarecut.errors import RarecutError, option, suggestion
from rarecut.policies.conditions import HardRule, Node, unusable
from rarecut.policies.lists import Entries, ReadTable, read_list
from rarecut.policies.policy import PolicyRules

FALSE, UNKNOWN, TRUE = np.arange(3, dtype=np.int8)  # so that `and` is the least, and `or` the greatest
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq}
_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
_NOUNS = {"number": "a number", "text": "text", "time": "a time"}


@dataclass(frozen=True)
class Rulebook:
    """`precedences` are the rules' own, in their order. `time` is the rows' column, if a list has dates."""

    rules: Sequence[HardRule]
    precedences: Sequence[int]
    lists: Mapping[str, Entries]
    time: str | None
    timezone: str

    @classmethod
    def read(
        cls,
        policy: PolicyRules,
        time: str | None,
        timezone: str,
        lists: Mapping[str, Any] | None = None,
        other: ReadTable | None = None,
    ) -> Self:
        """With each list as it is now: among `lists`, or else where the policy says."""
        rules, places, entries = policy.parsed, {**policy.lists, **(lists or {})}, {}
        for name in policy.list_names:
            columns = [column for rule in rules for column in rule.condition.columns_in(name)]
            entries[name] = read_list(name, places[name], columns, timezone, other)
        dated = [name for name, of_list in entries.items() if of_list.is_dated]
        if dated and time is None:
            raise RarecutError(f"The list {dated[0]!r} has dates, so each row needs a {option('time')}. Name one.")
        precedences = [policy.precedences[rule.text] for rule in rules]
        return cls(rules, precedences, entries, time if dated else None, timezone)

    @property
    def columns(self) -> list[str]:
        named = [name for rule in self.rules for name in rule.condition.leaves("column")]
        return list(dict.fromkeys([*named, *filter(None, [self.time])]))

    def check(self, schema: pa.Schema) -> None:
        """Raise for a column that these rows lack, or whose type does not suit its rule."""
        for rule in self.rules:
            for name in rule.condition.leaves("column"):
                if name not in schema.names:
                    raise unusable(rule.text, f"there is no column {name!r}. {suggestion(name, schema.names)}")
        self.matches(schema.empty_table())

    def matches(self, rows: pa.Table) -> Bools:
        """(rules, rows)."""
        batch, matched = _Batch(self, rows), np.empty((len(self.rules), len(rows)), bool)
        for place, rule in enumerate(self.rules):
            try:
                matched[place] = batch.truth(rule.condition) == TRUE
            except _MismatchError as mismatch:
                raise unusable(rule.text, str(mismatch)) from None
        return matched

    def decide(self, rows: pa.Table) -> np.ndarray:
        """The precedence of the first rule that each row matches, or 0."""
        return self.first_of(self.matches(rows)) if len(rows) else np.zeros(0, np.int32)

    def first_of(self, matched: Bools) -> np.ndarray:
        decided = np.zeros(matched.shape[1], np.int32)
        for precedence, of_rule in zip(self.precedences[::-1], matched[::-1], strict=True):
            decided[of_rule] = precedence
        return decided


class _MismatchError(Exception):
    pass


class _Batch:
    """Each column is converted once, however many rules name it."""

    def __init__(self, book: Rulebook, rows: pa.Table) -> None:
        self._book, self._rows, self._made = book, rows, dict[tuple[str, str], Any]()

    def truth(self, node: Node) -> Any:
        kind, parts = node.kind, node.parts
        if kind in ("and", "or"):
            return reduce(np.minimum if kind == "and" else np.maximum, map(self.truth, parts))
        if kind == "not":
            return TRUE - self.truth(parts[0])
        if kind == "null":
            return self._is_null(parts[0]) * TRUE
        kinds = [self._kind(part) for part in parts]
        if "nothing" in kinds:
            return UNKNOWN
        if kind == "true":
            if not pa.types.is_boolean(self._rows[parts[0].text].type):
                raise _MismatchError(
                    f"{parts[0].text!r} stands alone, and is not true or false. Compare it with a value"
                )
            return _compared(operator.eq, self._numbers(parts[0]), 1.0)
        if kind == "in":
            return self._among(parts[0], parts[1:])
        if kind == "=":
            column, other = parts if parts[0].kind == "column" else parts[::-1]
            if column.kind == "column" and not (other.parts or other.kind == "column"):
                return self._among(column, (other,))
            are_keys = column.kind == other.kind == "column" and "time" not in kinds
            if are_keys and ("text" in kinds or all(map(self._is_whole, parts))):
                return self._same_keys(column.text, other.text)
        if "time" in kinds or (kinds == ["text", "text"] and any(part.kind == "text" for part in parts)):
            return _compared(_ORDERS[kind], *map(self._micros, parts))
        return _compared(_ORDERS[kind], *map(self._numbers, parts))

    def _kind(self, node: Node) -> str:
        """A column of nothing but nulls suits any rule, as its type is then an accident."""
        if node.kind != "column":
            return node.kind if node.kind in ("text", "list") else "number"
        values = self._column(node.text)
        if pa.types.is_null(held := values.type) or 0 < len(values) == values.null_count:
            return "nothing"
        if pa.types.is_timestamp(held) or pa.types.is_date(held):
            return "time"
        if is_text(held) or is_number(held):
            return "text" if is_text(held) else "number"
        raise _MismatchError(f"{node.text!r} holds {held}, and a rule compares numbers, text and times")

    def _among(self, column: Node, members: tuple[Node, ...]) -> Any:
        kind, is_list = self._kind(column), members[0].kind == "list"
        if kind == "time":
            if is_list:
                raise _MismatchError(f"{column.text!r} holds times, and a list holds text or whole numbers")
            return reduce(np.maximum, (_compared(operator.eq, *map(self._micros, (column, each))) for each in members))
        if kind == "number" and not is_list:
            wanted = [self._literal_number(column, member) for member in members]
            if max(map(abs, wanted)) < 2**53 or not self._is_whole(column):
                values = self._numbers(column)
                return _known(reduce(operator.or_, (values == each for each in wanted)), np.isnan(values))
        entries = self._book.lists[members[0].text] if is_list else _entries_of(members)
        keys, codes = self._keys(column.text)
        places, is_null = entries.places(keys), np.asarray(keys.is_null())
        if not entries.is_dated:
            return _known(places >= 0, is_null)[codes]
        return _known(entries.hold(places[codes], self._micros(Node("column", str(self._book.time)))), is_null[codes])

    def _literal_number(self, column: Node, member: Node) -> float:
        text = key_text(member.text) or ""
        try:
            return float({"true": "1", "false": "0"}.get(text, text))
        except ValueError:
            raise _MismatchError(f"{column.text!r} holds numbers, and {member.text!r} is none") from None

    def _same_keys(self, *names: str) -> Any:
        same = pc.equal(*(keys.cast(pa.string()).take(codes) for keys, codes in map(self._keys, names)))
        return _known(np.asarray(same.fill_null(False)), np.asarray(same.is_null()))

    def _is_whole(self, column: Node) -> bool:
        held = self._column(column.text).type
        return pa.types.is_integer(held) or (pa.types.is_decimal(held) and not held.scale)

    def _is_null(self, node: Node) -> Any:
        if node.kind != "column":
            return np.isnan(self._numbers(node))
        if is_text((values := self._column(node.text)).type):
            keys, codes = self._keys(node.text)
            return np.asarray(keys.is_null())[codes]
        return np.asarray(pc.is_null(values, nan_is_null=True))

    def _numbers(self, node: Node) -> Any:
        """NaN where there is none, as after a division by 0."""
        if (kind := self._kind(node)) == "nothing":
            return np.nan
        if kind != "number":
            raise _MismatchError(
                f"{node.text!r} is {_NOUNS[kind]}, where it needs a number. Mend the rule or the column"
            )
        if node.kind == "column":
            return self._once("numbers", node.text, as_floats)
        if not node.parts:
            return float(node.text == "true" if node.kind == "truth" else node.text)
        left, right = map(self._numbers, node.parts)
        with np.errstate(all="ignore"):
            return _ARITHMETIC[node.kind](left, np.where(right == 0, np.nan, right) if node.kind == "/" else right)

    def _micros(self, node: Node) -> Any:
        zone = self._book.timezone
        if self._kind(node) == "number":
            raise _MismatchError(f"{node.text or 'a sum'} is a number, where it needs a time such as '2026-01-31'")
        if node.kind == "column":
            return self._once("micros", node.text, lambda of: as_floats(instants(node.text, of, zone).cast(pa.int64())))
        if (micros := _literal_micros(node.text, zone)) is None:
            raise _MismatchError(
                f"{node.text!r} is no time such as '2026-01-31', and only numbers and times have an order"
            )
        return micros

    def _keys(self, name: str) -> tuple[pa.Array, Ints]:
        """Key texts, and each row's place among them."""

        def distinct(values: pa.Array) -> tuple[pa.Array, Ints]:
            if len(values) <= FEW:
                return key_texts(name, values), np.arange(len(values))
            encoded = values.dictionary_encode(null_encoding="encode")
            return key_texts(name, encoded.dictionary), encoded.indices.to_numpy()

        return self._once("keys", name, distinct)

    def _column(self, name: str) -> pa.Array:
        if ("plain", name) not in self._made:
            self._made["plain", name] = plain(self._rows[name])
        return self._made["plain", name]

    def _once(self, form: str, name: str, convert: Callable[[pa.Array], Any]) -> Any:
        if (form, name) not in self._made:
            self._made[form, name] = convert(self._column(name))
        return self._made[form, name]


def _compared(test: Callable[[Any, Any], Any], left: Floats | float, right: Floats | float) -> Any:
    return _known(test(left, right), np.isnan(left) | np.isnan(right))


def _known(holds: Any, is_missing: Any) -> Any:
    """Nothing holds of a missing value."""
    return holds * TRUE + is_missing


@lru_cache(1024)
def _entries_of(members: tuple[Node, ...]) -> Entries:
    return Entries(pa.array(sorted({*filter(None, (key_text(member.text) for member in members))}), pa.string()))


@lru_cache(1024)
def _literal_micros(text: str, timezone: str) -> float | None:
    micros = any_instants("", pa.array([text]), timezone).cast(pa.int64())[0].as_py()
    return None if micros is None else float(micros)
