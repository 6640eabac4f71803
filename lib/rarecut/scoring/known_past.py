"""A predictor's earlier rows and labels, read as Spark's side reads them."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecut.arrays import Bools, Ints
from rarecut.checks.findings import Gate
from rarecut.checks.whole_past import GivenPast, no_past_faults, rows_a_day
from rarecut.columns.arrays import column_names, count_true, is_text, plain, to_arrow
from rarecut.columns.keys import key_texts, lists_bare_ids, rare_or_normal
from rarecut.columns.times import (
    DATE_ALONE,
    days_of,
    instants,
    readable_instants,
)
from rarecut.columns.working import KIND, LISTED
from rarecut.errors import RarecutError, RarecutWarning, option
from rarecut.history.events import (
    ARRIVAL,
    MICROS,
    NEGATIVE,
    NEVER,
    NULL,
    POSITIVE,
    UNKNOWN,
    Events,
    event_type,
    key_codes,
    set_labels,
)
from rarecut.history.in_memory import checked_events, features_beside
from rarecut.history.past import Past
from rarecut.history.recipe import Recipe, clocks_lost
from rarecut.model.roles import no_past
from rarecut.model.version import Model
from rarecut.policies.policy import preventing_actions
from rarecut.scoring.arriving import as_arrived
from rarecut.scoring.cases import drop_oldest
from rarecut.scoring.columns import deciding_names, require_names
from rarecut.scoring.lock import Lock


class KnownPast:
    """Prepared once for many calls, from any thread. Any table may be None."""

    def __init__(self, model: Model, past: Any, label_table: Any, scored: Any = None) -> None:
        assert model.history is not None and model.scorer is not None
        self.history, self.roles, self.id = model.history, model.roles, model.roles.id
        self._used = deciding_names(model)
        self._recipe, self._rows_a_day = self.history.recipe.narrowed(self._used), rows_a_day(model)
        uses_table = label_table is not None and self._recipe.uses_labels
        self._listed, self._turn = self._listed_labels(label_table) if uses_table else None, Lock()
        self._given: GivenPast | None = None
        self._preventing = pa.array(preventing_actions(model.policy.rules.prevents), pa.string())
        self._prevented = self._prevented_in(scored) if scored is not None and self._recipe.uses_labels else None
        self._pending: dict[int, bool] = {}  # the ids that were prevented here, and have yet to be observed
        if past is not None:
            table = self._table(past, "The past")
            self._begin(self._events(self._recipe, table, past, True), self._ids(past), KIND in table.column_names)

    def features(self, rows: Any, gate: Gate, keep: Sequence[str] = ()) -> dict[str, np.ndarray]:
        """Those that the model uses or that are to be kept. Raises if the past cannot be whole for these rows."""
        recipe = self.history.recipe.narrowed([*self._used, *keep]) if keep else self._recipe
        table = self._table(rows, "The table")
        events, labelled = self._events(recipe, table, rows, False), KIND in table.column_names
        if undated := table[MICROS].null_count:
            warnings.warn(no_past(undated, recipe.time), RarecutWarning, stacklevel=3)
        dated, earlier, faults = events[events["time"] != NULL] if undated else events, events[:0], []
        with self._turn:
            if len(dated) and self._given:
                earlier = self._given.past.needed_by(dated, recipe)
                faults = self._given.faults(dated, recipe, labelled=labelled)
            elif len(dated):
                faults = no_past_faults(self.history, dated, labelled=labelled)
        gate.enforce(faults, outcome="No row was scored.")
        return features_beside(recipe, events, earlier)

    def observe(self, rows: Any, gate: Gate) -> None:
        table = self._table(rows, "The table")
        events, labelled = checked_events(self._recipe, table, from_past=True), KIND in table.column_names
        if self.history.labels.positives_only and not labelled:
            events["label"], labelled = NEGATIVE, True
        if undated := table[MICROS].null_count:
            message = f"{undated:,} row(s) have no {self._recipe.time!r}, so they are in no past. Mend their times."
            warnings.warn(message, RarecutWarning, stacklevel=3)
        ids = self._ids(rows)
        with self._turn:
            is_pending = np.array([self._pending.pop(code, False) for code in ids.tolist()], bool)
            self._unlabel(events, table, is_pending | self._was_prevented(ids))
            given = self._given or self._begin(events[:0], ids[:0], labelled)
            given.past.add(events, ids)
            given.changed(gate, has_labels=labelled)

    def decided(self, rows: Any, actions: pa.Array) -> None:
        """Remember which of these rows' outcomes are prevented, for when they are observed."""
        if not self._recipe.uses_labels or self.id not in column_names(rows):
            return
        is_prevented = np.asarray(pc.is_in(actions, self._preventing))
        with self._turn:
            if self._pending or is_prevented.any():
                ids = self._ids(rows)
                for code in self._pending.keys() & ids.tolist():
                    del self._pending[code]
                self._pending |= dict.fromkeys(ids[is_prevented & (ids != NULL)].tolist(), True)
                drop_oldest(self._pending)

    def observe_labels(self, labels: Any, gate: Gate) -> int:
        """Gives how many of the listed ids are in the past."""
        if not self._recipe.uses_labels:
            raise unused_labels()
        listed = self._listed_labels(labels)
        ids, outcomes = key_codes(str(self.id), listed["id"]), np.zeros(len(listed), event_type(self._recipe))
        set_labels(self._recipe, outcomes, listed)
        with self._turn:
            if not self._given:
                return 0
            is_known = self._given.past.set_labels(ids, outcomes)
            self._given.changed(gate, has_labels=True)
        return len(np.unique(ids[is_known]))

    def _begin(self, events: Events, ids: Ints, has_label_column: bool) -> GivenPast:
        past = Past(self._recipe, events, ids)
        self._given = GivenPast(self.history, self._rows_a_day, past, has_label_column=has_label_column)
        return self._given

    def _prevented_in(self, scored: Any) -> Ints:
        """The ids' codes, ascending."""
        if self.id is None:
            raise RarecutError(f"{option('scored')} is joined on the id, and the model has none. Train with one.")
        present = column_names(scored)
        prefixes = [name.removesuffix("score_status") for name in present if name.endswith("score_status")]
        action = next((prefix + "action" for prefix in sorted(prefixes) if prefix + "action" in present), "action")
        require_names(present, [self.id, action], "The scored table")
        actions = plain(to_arrow(scored, [action])[0]).cast(pa.string())
        return np.setdiff1d(self._ids(scored)[np.asarray(pc.is_in(actions, self._preventing))], [NULL])

    def _was_prevented(self, ids: Ints) -> Bools:
        if self._prevented is None or not len(self._prevented):
            return np.zeros(len(ids), bool)
        return self._prevented.take(self._prevented.searchsorted(ids), mode="clip") == ids

    def _events(self, recipe: Recipe, table: pa.Table, rows: Any, from_past: bool) -> Events:
        events = checked_events(recipe, table, from_past=from_past)
        if self._prevented is not None:
            require_names(column_names(rows), [self.id], "The past" if from_past else "The table")
            self._unlabel(events, table, self._was_prevented(self._ids(rows)))
        return events

    def _unlabel(self, events: Events, table: pa.Table, is_prevented: Bools) -> None:
        """That no fraud was reported says nothing of these rows. A label table's own entry does."""
        if not is_prevented.any():
            return
        is_unknown = is_prevented & (events["label"] != POSITIVE)
        if LISTED in table.column_names:
            is_unknown &= ~np.asarray(table[LISTED]) | (events["label"] == UNKNOWN)
        events["label"][is_unknown] = UNKNOWN
        if self._recipe.label_time:
            events["arrival"][is_unknown] = NEVER

    def _ids(self, rows: Any) -> Ints:
        if self.id not in column_names(rows):
            return np.full(len(rows), NULL)
        return key_codes(str(self.id), to_arrow(rows, [str(self.id)])[0])

    def _table(self, rows: Any, subject: str) -> pa.Table:
        """The columns that events are made of."""
        history, recipe, present = self.history, self.history.recipe, column_names(rows)
        require_names(present, recipe.columns, subject)
        raw = as_arrived(rows, list(recipe.columns), self.roles, subject)
        columns, times = {name: plain(raw[name]) for name in recipe.columns if name != recipe.time}, raw[recipe.time]
        columns[MICROS] = readable_instants(recipe.time, times, recipe.timezone).view(pa.int64())
        if recipe.needs_clock and columns[MICROS].null_count < len(times) and _are_dates_alone(plain(times)):
            raise clocks_lost(recipe)
        if self._listed is not None:
            require_names(present, [self.id], subject)
            places = _places(str(self.id), plain(to_arrow(rows, [str(self.id)])[0]), plain(self._listed["id"]))
            columns |= {name: plain(self._listed[name]).take(places) for name in self._listed.column_names[1:]}
            columns[LISTED] = places.is_valid()
            if history.labels.positives_only:
                columns[KIND] = pc.if_else(places.is_null(), 0, columns[KIND])
        elif recipe.uses_labels and history.label in present:
            columns |= {KIND: self._kinds(rows)} | _arrivals(rows, recipe, subject)
        return pa.table(columns)

    def _listed_labels(self, tables: Any) -> pa.Table:
        """In an order that puts first the entry which counts for an id: a positive one, the earliest to arrive.

        Of several tables, an entry that a later one contradicts is left out.
        """
        *earlier, listed = map(self._entries, tables if isinstance(tables, list | tuple) and tables else [tables])
        for table in reversed(earlier):
            table, listed = (
                each.set_column(0, "id", key_texts(str(self.id), each["id"]).cast(pa.string()))
                for each in (table, listed)
            )
            later = listed[KIND].take(pc.index_in(table["id"], plain(listed["id"]), skip_nulls=True))
            agrees = pc.or_kleene(later.is_null(), pc.equal(later, table[KIND]))
            listed = _in_order(pa.concat_tables([listed, table.filter(agrees)]))
        return listed

    def _entries(self, table: Any) -> pa.Table:
        history, present = self.history, column_names(table)
        if self.id is None:
            raise RarecutError(
                f"{option('label_table')} is joined on the id, and the model has none. Put the labels in the past."
            )
        bare = lists_bare_ids(present, history.label, history.labels.positives_only, history.labels.positive)
        require_names(present, [self.id, None if bare else history.label], "The label table")
        ids = to_arrow(table, [self.id])[0]
        kinds = pa.repeat(1, len(ids)) if bare else self._kinds(table)
        return _in_order(pa.table({"id": ids, KIND: kinds} | _arrivals(table, history.recipe, "The label table")))

    def _kinds(self, rows: Any) -> pa.Array:
        label = self.history.label
        return rare_or_normal(label, plain(to_arrow(rows, [label])[0]), self.history.labels.positive)


def _in_order(listed: pa.Table) -> pa.Table:
    return listed.sort_by([(name, "descending" if name == KIND else "ascending") for name in listed.column_names[1:]])


def _are_dates_alone(times: pa.Array) -> bool:
    return not count_true(pc.match_substring(times, ":")) if is_text(times.type) else pa.types.is_date(times.type)


def _arrivals(rows: Any, recipe: Recipe, subject: str) -> dict[str, pa.Array]:
    """A label dated with a day alone may have come at its last instant."""
    if not (name := recipe.label_time):
        return {}
    require_names(column_names(rows), [name], subject)
    values, zone = plain(to_arrow(rows, [name])[0]), recipe.timezone
    arrived = readable_instants(name, values, zone)
    next_day = pc.add(days_of(arrived, zone).cast(pa.int32()), pa.scalar(1, pa.int32())).cast(pa.date32())
    end_of_day = pc.subtract(instants(name, next_day, zone).cast(pa.int64()), 1)
    alone = pc.match_substring_regex(values, DATE_ALONE) if is_text(values.type) else pa.types.is_date(values.type)
    return {ARRIVAL: pc.if_else(alone, end_of_day, arrived.cast(pa.int64()))}


def _places(name: str, ids: pa.Array, listed: pa.Array) -> pa.Array:
    """Where each id is first listed."""
    if ids.type != listed.type or not pa.types.is_integer(ids.type):
        ids, listed = key_texts(name, ids), key_texts(name, listed)
    return pc.index_in(ids, listed, skip_nulls=True)


def unused_labels() -> RarecutError:
    return RarecutError(
        "This model's history uses no labels, so they would change no score. Train with "
        f"{option('history')} and {option('label_delay')}."
    )
