"""A user's rows as training reads them: the features' inputs, and working columns for everything else.

Spark's workers, the driver and scikit-learn's estimator all prepare their rows here.
"""

import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecut.arrays import Floats, Ints
from rarecut.batching import numbers, to_binary
from rarecut.columns.arrays import as_floats, is_list, is_number, plain
from rarecut.columns.identity import id_texts, key_hashes, text_hashes
from rarecut.columns.times import days_of, readable_instants
from rarecut.columns.working import AMOUNT, CASE, DAY, FINGERPRINT, GROUP, ID, KEY, KIND, RULE, SEGMENT, TIME, WEIGHT
from rarecut.errors import RarecutError, RarecutWarning, option
from rarecut.features import LabelledSample
from rarecut.features.arrow_inputs import training_inputs
from rarecut.model.roles import LabelCounts, Roles
from rarecut.policies import PolicyRules
from rarecut.policies.rulebook import Rulebook
from rarecut.scoring.decisions import no_amounts

ORDER = (KEY, KIND, WEIGHT, GROUP, TIME)
TIME_NAME = re.compile(
    r"((tx|txn|trans|transaction|event|payment|unix)[_ ]?)?(time|timestamp|datetime|date|dt|ts)|created[_ ]?at",
    re.IGNORECASE,
)
OTHER_DATE = re.compile(r"birth|dob|expir|open|sign|since|first|last", re.IGNORECASE)


@dataclass(frozen=True)
class RowPreparation:
    """`group` is the roles' own, or the one that a case or a history key implies."""

    roles: Roles
    features: Sequence[str]
    categorical: Collection[str] = ()
    group: str | None = None
    rules: PolicyRules = field(default_factory=PolicyRules)
    rulebook: Rulebook | None = None

    @property
    def columns(self) -> list[str]:
        """Those of the user's that it reads."""
        others = self.roles.id, self.group, self.roles.weight, self.roles.amount, *self.rules.columns
        return list(
            dict.fromkeys([*self.features, *filter(None, others), *(self.rulebook.columns if self.rulebook else ())])
        )

    def __call__(self, rows: pa.Table) -> pa.Table:
        """`rows` holds `columns`, KIND, TIME and any DAY. An id is kept only for rare rows, which explain alerts."""
        roles, inputs = self.roles, training_inputs(rows, self.features, self.categorical, self.roles.timezone)
        columns = {WEIGHT: as_floats(rows[roles.weight]) if roles.weight else np.ones(len(rows))}
        columns |= {name: rows[name] for name in (KIND, TIME, DAY, WEIGHT) if name in rows.column_names}
        if roles.id:
            ids = id_texts(roles.id, rows[roles.id], by_key=False)
            columns[ID], columns[KEY] = pc.if_else(pc.greater(rows[KIND], 0), ids, None), text_hashes(ids, bytes(4))
        else:
            columns[ID], columns[KEY] = pa.nulls(len(rows), pa.string()), _content_hashes(inputs)
        groups = key_hashes(self.group, rows[self.group]) if self.group else pa.nulls(len(rows), pa.int64())
        columns[GROUP] = groups.fill_null(0)
        if roles.amount:
            columns[AMOUNT] = pa.array(as_floats(rows[roles.amount]), from_pandas=True)
        if self.rules.segment:
            columns[SEGMENT] = rows[self.rules.segment]
        if self.rules.case:
            columns[CASE] = key_hashes(self.rules.case, rows[self.rules.case])
        if self.rulebook:
            columns[RULE] = self.rulebook.decide(rows)
        if FINGERPRINT in rows.column_names:
            columns[FINGERPRINT] = rows[FINGERPRINT]
        return pa.table(dict(zip(inputs.column_names, inputs.columns, strict=True)) | columns)

    def in_order(self, rows: pa.Table) -> pa.Table:
        """Prepared, in an order that no partitioning changes. A row with no label is of kind -1."""
        table = self(rows)
        table = table.set_column(table.column_names.index(KIND), KIND, table[KIND].fill_null(-1))
        return table.sort_by(
            [(name, "ascending") for name in (*ORDER, AMOUNT, CASE, RULE) if name in table.column_names]
        )

    def sample(self, rows: pa.Table, rates: Sequence[float]) -> LabelledSample:
        """Of rows that were drawn at these rates, by kind."""
        table = self.in_order(rows)
        keys, kinds, groups = (numbers(table, name, np.int64) for name in (KEY, KIND, GROUP))
        inputs = table.drop_columns([name for name in (*ORDER, ID, SEGMENT, CASE, RULE) if name in table.column_names])
        weights, times = as_floats(table[WEIGHT]), as_floats(table[TIME])
        return LabelledSample(inputs, kinds, weights, 1 / np.array(rates)[kinds], keys, groups, times)


def prepared_in_memory(
    rows: pa.Table, kinds: Ints, weights: Floats, roles: Roles, names: Sequence[str], categorical: Collection[str]
) -> pa.Table:
    """Checked and prepared, from a user's columns with each row's kind and weight."""
    if roles.id and pc.count_distinct(plain(rows[roles.id])).as_py() < len(rows):
        raise RarecutError(
            f"The id column {roles.id!r} has null or repeated values, but each row needs an id of its own. "
            f"Remove those rows, or name another column with {option('id')}."
        )
    if roles.amount:
        _require_amounts(roles.amount, rows[roles.amount], kinds)
    working = {KIND: kinds, WEIGHT: weights, TIME: np.full(len(rows), np.nan)}
    if roles.time and is_number((times := plain(rows[roles.time])).type):
        working[TIME] = np.where(np.isfinite(as_floats(times)), as_floats(times), np.nan)
    elif roles.time:
        instants = readable_instants(roles.time, times, roles.timezone)
        working[TIME], working[DAY] = as_floats(instants.cast(pa.int64())) / 1e6, days_of(instants, roles.timezone)
    for name, values in working.items():
        rows = rows.append_column(name, pa.array(values, from_pandas=True))
    return RowPreparation(roles, names, categorical, roles.group).in_order(rows)


def counts_in_memory(prepared: pa.Table, kinds: tuple[str, ...]) -> LabelCounts:
    """Of rows that all have labels."""

    def span(name: str) -> tuple | None:
        ends = pc.min_max(prepared[name]).as_py() if name in prepared.column_names else {"min": None}
        return None if ends["min"] is None else (ends["min"], ends["max"])

    counts = np.bincount(prepared[KIND], minlength=len(kinds) + 1)
    return LabelCounts(kinds, tuple(counts.tolist()), 0, 0, span(DAY), span(TIME))


def _require_amounts(name: str, values: pa.ChunkedArray, kinds: Ints) -> None:
    if not is_number(values.type):
        raise no_amounts(name, str(values.type))
    amounts = as_floats(values)
    if len(wrong := amounts[(kinds > 0) & ~((amounts >= 0) & (amounts < np.inf))]):
        raise RarecutError(
            f"The amount column {name!r} holds {wrong[0]}, but every positive row needs a finite amount of 0 or more."
        )


def _content_hashes(inputs: pa.Table) -> pa.Array:
    """Equal rows share a key."""
    matrix = np.empty((len(inputs), inputs.num_columns))
    for place, values in enumerate(map(plain, inputs.columns)):
        if is_list(values.type):
            ends = np.append(0, np.cumsum(pc.list_value_length(values).fill_null(0)))
            values = text_hashes(to_binary(as_floats(values.flatten()), ends))
        matrix[:, place] = as_floats(values.cast(pa.int64()) if pa.types.is_temporal(values.type) else values)
    return text_hashes(to_binary(matrix))


def likely_time(names: Sequence[str], dated: Collection[str]) -> str | None:
    """The column that most looks like each row's own time, by its name or else by being among the `dated`."""
    named = [name for name in names if TIME_NAME.fullmatch(name)]
    typed = [name for name in names if name in dated and not OTHER_DATE.search(name)]
    return next(iter([name for name in named if name in dated] + named + typed), None)


def time_hint(name: str | None, evidence: dict[str, Any]) -> dict[str, str]:
    """Warn, and give the entry for the summary."""
    if name is None or not evidence.get("held_out"):
        return {}
    warnings.warn(
        f"{name!r} looks like each row's time. Held-out rows were drawn at random, so their figure is too hopeful if "
        f"patterns change over time. Give {option('time', name)} to hold out later rows.",
        RarecutWarning,
        stacklevel=4,
    )
    return {"suggested_time": name}
