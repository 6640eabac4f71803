"""Scored rows as a person reads them, on the queue and on a decision's timeline."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from rarecut.checks.masking import Mask
from rarecut.columns.arrays import is_text, plain
from rarecut.columns.times import instants, wall_clock
from rarecut.model.version import Model
from rarecut.record import Record
from rarecut.scoring.columns import as_names

MOST_COLUMNS, LONGEST_CELL = 6, 200
DECIDED = ("score", "flagged", "action", "score_status")


class Payment(Record):
    """A row, with the `values` of a few columns. Its time is on the model's clock."""

    id: str | None
    time: str | None
    values: dict[str, str]
    score: float | None
    flagged: bool
    action: str | None
    score_status: str
    is_published: bool


def owner_column(model: Model) -> str | None:
    """The column that says whose a row is, such as the card."""
    keys = model.history.recipe.key_columns if model.history else ()
    return next(filter(None, [model.policy.rules.case, model.roles.group, *keys]), None)


def shown_columns(model: Model, present: Iterable[str], keep: Iterable[str] = ()) -> list[str]:
    """Those that tell most of a row, beside its id, time and owner. A label would tell the answer."""
    roles, rules, recipe = model.roles, model.policy.rules, model.history and model.history.recipe
    keys, label_time = (recipe.key_columns, recipe.label_time) if recipe else ((), None)
    features = [name for name, held in model.column_types.items() if held in ("text", "number")]
    wanted = as_names(filter(None, [roles.amount, *keys, *keep, rules.segment, *rules.rule_columns, *features]))
    usable = {*present} - {roles.id, roles.time, roles.label, roles.score, label_time, owner_column(model)}
    return [name for name in wanted if name in usable][:MOST_COLUMNS]


def payments_of(rows: pa.Table, model: Model, columns: list[str], prefix: str, mask: Mask) -> list[Payment]:
    """`rows` have the columns, and under the prefix what was DECIDED."""
    roles, nothing = model.roles, [None] * len(rows)
    named = {"id": roles.id, "time": roles.time}
    fields: dict[str, list[Any]] = {
        field: [text or None for text in cell_texts(rows, str(name), model, mask)]
        if name in rows.schema.names
        else nothing
        for field, name in named.items()
    }
    fields |= {
        name: rows[prefix + name].to_pylist() if prefix + name in rows.schema.names else nothing for name in DECIDED
    }
    cells = {name: cell_texts(rows, name, model, mask) for name in columns}
    return [
        Payment(
            values={name: texts[row] for name, texts in cells.items()},
            is_published=True,
            **{name: values[row] for name, values in fields.items()},
        )
        for row in range(len(rows))
    ]


def cell_texts(rows: pa.Table, name: str, model: Model, mask: Mask) -> list[str]:
    """Empty where there is no value. An id is whole."""
    values, roles = plain(rows[name]), model.roles
    if name == roles.time and is_text(values.type):
        values = instants(name, values, model.timezone)
    if pa.types.is_timestamp(values.type):
        return [(text or "")[:19] for text in wall_clock(values, model.timezone).cast(pa.string()).to_pylist()]
    texts = [_as_text(value, is_money=name == roles.amount) for value in values.to_pylist()]
    if name == roles.id:
        return texts
    shown = {text: mask.cell(name, text) for text in set(texts)}
    return [
        text if len(text) <= LONGEST_CELL else f"{text[:LONGEST_CELL]}..." for text in map(shown.__getitem__, texts)
    ]


def _as_text(value: Any, *, is_money: bool) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if is_money and not isinstance(value, str):
        return f"{value:,.2f}" if abs(value) >= 0.01 or not value else f"{value:.2g}"
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e20 else f"{value:.7g}"
    return str(value)
