"""A predictor's earlier rows and labels, read as Spark's side reads them."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecut.arrays import Ints
from rarecut.checks.findings import Gate
from rarecut.checks.whole_past import GivenPast, no_past_faults, rows_a_day
from rarecut.columns.arrays import column_names, count_true, is_text, plain, to_arrow
from rarecut.columns.keys import key_texts, lists_bare_ids, rare_or_normal
from rarecut.columns.times import (
    readable_instants,
)
from rarecut.columns.working import KIND
from rarecut.errors import RarecutError, RarecutWarning, option
from rarecut.history.events import (
    ARRIVAL,
    MICROS,
    NEGATIVE,
    NULL,
    Events,
    event_type,
    key_codes,
    set_labels,
)
from rarecut.history.in_memory import checked_events, features_beside
from rarecut.history.known_labels import KnownLabels, arrival_times
from rarecut.history.past import Past
from rarecut.history.recipe import Recipe, clocks_lost
from rarecut.model.roles import no_past
from rarecut.model.version import Model
from rarecut.policies.policy import preventing_actions
from rarecut.scoring.arriving import as_arrived
from rarecut.scoring.cases import drop_oldest
from rarecut.scoring.columns import deciding_names, require_names
from rarecut.scoring.lock import Lock
from rarecut.scoring.one_payment import Values, as_payment


class KnownPast:
    """Prepared once for many calls, from any thread. Any table may be None."""

    def __init__(self, model: Model, past: Any, label_table: Any, scored: Any = None) -> None:
        assert model.history is not None and model.scorer is not None
        self.history, self.roles, self.id = model.history, model.roles, model.roles.id
        self._used = deciding_names(model)
        self._recipe, self._rows_a_day = self.history.recipe.narrowed(self._used), rows_a_day(model)
        self._known, self._turn = KnownLabels(self._recipe, self.history.labels.positives_only), Lock()
        if label_table is not None and self._recipe.uses_labels:
            self._known = self._known.with_table(self._listed_labels(label_table))
        self._given: GivenPast | None = None
        self._preventing = pa.array(preventing_actions(model.policy.rules.prevents), pa.string())
        if scored is not None and self._recipe.uses_labels:
            self._known = self._known.with_prevented(self._prevented_in(scored))
        self._pending: dict[int, bool] = {}  # the ids that were prevented here, and have yet to be observed
        if past is not None:
            (events, labelled), ids = self._events(self._recipe, past, "The past", from_past=True), self._ids(past)
            self._known.label(events, ids)
            self._begin(events, ids, labelled)

    def features(self, rows: Any, gate: Gate, keep: Sequence[str] = ()) -> dict[str, np.ndarray]:
        """Those that the model uses or that are to be kept. Raises if the past cannot be whole for these rows."""
        recipe = self.history.recipe.narrowed([*self._used, *keep]) if keep else self._recipe
        events, labelled = self._events(recipe, rows, "The table", from_past=False)
        if self._known.needs_ids:
            self._known.label(events, self._ids(rows))
        if len(dated := events[events["time"] != NULL]) < len(events):
            warnings.warn(no_past(len(events) - len(dated), recipe.time), RarecutWarning, stacklevel=3)
        return features_beside(recipe, events, self._seen_by(dated, recipe, gate, labelled=labelled))

    def features_of_one(self, values: Values, gate: Gate) -> tuple[dict[str, np.ndarray], int] | None:
        """With the code of its id. None if it is no plain payment."""
        if not (payment := as_payment(values, self.history, self.roles, from_past=False)):
            return None
        # A lone row's own label is in no window of its own.
        earlier = self._seen_by(payment.event, self._recipe, gate, labelled=payment.labelled or self._has_table)
        return features_beside(self._recipe, payment.event, earlier), payment.id

    def observe(self, rows: Any, gate: Gate) -> None:
        events, labelled = self._events(self._recipe, rows, "The table", from_past=True)
        if undated := np.count_nonzero(events["time"] == NULL):
            message = f"{undated:,} row(s) have no {self._recipe.time!r}, so they are in no past. Mend their times."
            warnings.warn(message, RarecutWarning, stacklevel=3)
        self._add(events, self._ids(rows), gate, labelled=labelled)

    def observe_one(self, values: Values, gate: Gate) -> bool:
        """False, with nothing done, if it is no plain payment."""
        if payment := as_payment(values, self.history, self.roles, from_past=True):
            self._add(payment.event, np.array([payment.id]), gate, labelled=payment.labelled or self._has_table)
        return payment is not None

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

    def passed(self, id: int) -> None:
        with self._turn:
            self._pending.pop(id, None)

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

    @property
    def _has_table(self) -> bool:
        return self._known.listed is not None

    def _seen_by(self, dated: Events, recipe: Recipe, gate: Gate, *, labelled: bool) -> Events:
        earlier, faults = dated[:0], []
        with self._turn:
            if len(dated) and self._given:
                earlier = self._given.past.needed_by(dated, recipe)
                faults = self._given.faults(dated, recipe, labelled=labelled)
            elif len(dated):
                faults = no_past_faults(self.history, dated, labelled=labelled)
        if faults:
            gate.enforce(faults, outcome="No row was scored.")
        return earlier

    def _add(self, events: Events, ids: Ints, gate: Gate, *, labelled: bool) -> None:
        if self.history.labels.positives_only and not labelled:
            events["label"], labelled = NEGATIVE, True
        with self._turn:
            if self._pending or self._known.needs_ids:
                self._known.label(events, ids, np.array([self._pending.pop(id, False) for id in ids.tolist()], bool))
            given = self._given or self._begin(events[:0], ids[:0], labelled)
            given.past.add(events, ids)
            given.changed(gate, has_labels=labelled)

    def _begin(self, events: Events, ids: Ints, has_label_column: bool) -> GivenPast:
        past = Past(self._recipe, events, ids)
        self._given = GivenPast(self.history, self._rows_a_day, past, has_label_column=has_label_column)
        return self._given

    def _prevented_in(self, scored: Any) -> Ints:
        if self.id is None:
            raise RarecutError(f"{option('scored')} is joined on the id, and the model has none. Train with one.")
        present = column_names(scored)
        prefixes = [name.removesuffix("score_status") for name in present if name.endswith("score_status")]
        action = next((prefix + "action" for prefix in sorted(prefixes) if prefix + "action" in present), "action")
        require_names(present, [self.id, action], "The scored table")
        actions = plain(to_arrow(scored, [action])[0]).cast(pa.string())
        return self._ids(scored)[np.asarray(pc.is_in(actions, self._preventing))]

    def _ids(self, rows: Any) -> Ints:
        if self.id not in column_names(rows):
            return np.full(len(rows), NULL)
        return key_codes(str(self.id), to_arrow(rows, [str(self.id)])[0])

    def _events(self, recipe: Recipe, rows: Any, subject: str, *, from_past: bool) -> tuple[Events, bool]:
        """With the rows' own labels, unless a table has them, and whether there are any from either."""
        present = column_names(rows)
        require_names(present, [*recipe.columns, self.id if self._known.needs_ids else None], subject)
        raw = as_arrived(rows, list(recipe.columns), self.roles, subject)
        columns, times = {name: plain(raw[name]) for name in recipe.columns if name != recipe.time}, raw[recipe.time]
        columns[MICROS] = readable_instants(recipe.time, times, recipe.timezone).view(pa.int64())
        if recipe.needs_clock and columns[MICROS].null_count < len(times) and _are_dates_alone(plain(times)):
            raise clocks_lost(recipe)
        if recipe.uses_labels and self.history.label in present and not self._has_table:
            columns |= {KIND: self._kinds(rows)} | _arrivals(rows, recipe, subject)
        return checked_events(recipe, pa.table(columns), from_past=from_past), KIND in columns or self._has_table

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
    if not (name := recipe.label_time):
        return {}
    require_names(column_names(rows), [name], subject)
    return {ARRIVAL: arrival_times(name, plain(to_arrow(rows, [name])[0]), recipe.timezone)}


def unused_labels() -> RarecutError:
    return RarecutError(
        "This model's history uses no labels, so they would change no score. Train with "
        f"{option('history')} and {option('label_delay')}."
    )
