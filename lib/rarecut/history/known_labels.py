"""What is known of rows' outcomes apart from the rows themselves: a label table's entries, and what was prevented."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecut.arrays import Bools, Ints
from rarecut.columns.arrays import is_text
from rarecut.columns.times import DATE_ALONE, days_after, instants, readable_instants
from rarecut.history.events import (
    NEGATIVE,
    NEVER,
    NO_ARRIVAL,
    NULL,
    POSITIVE,
    UNKNOWN,
    Events,
    event_type,
    key_codes,
    set_labels,
)
from rarecut.history.recipe import Recipe


@dataclass(frozen=True)
class KnownLabels:
    """Ids are codes, and ascend. `entries` hold the labels of the `listed`, which are None without a label table."""

    recipe: Recipe
    positives_only: bool
    listed: Ints | None = None
    entries: np.ndarray | None = None
    prevented: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    def with_table(self, table: pa.Table) -> Self:
        """It has the ids, then KIND and any ARRIVAL. Of an id's several entries the first counts."""
        entries = np.zeros(len(table), event_type(self.recipe))
        set_labels(self.recipe, entries, table)
        ids, first = np.unique(key_codes(table.column_names[0], table[0]), return_index=True)
        fields = [(name, entries.dtype[name]) for name in ("label", "arrival") if name in (entries.dtype.names or ())]
        narrow = entries[[name for name, _ in fields]].astype(fields)
        return replace(self, listed=ids[ids != NULL], entries=narrow[first[ids != NULL]])

    def with_prevented(self, ids: Ints) -> Self:
        return replace(self, prevented=np.setdiff1d(ids, [NULL]))

    @property
    def needs_ids(self) -> bool:
        return self.listed is not None or bool(len(self.prevented))

    def label(self, events: Events, ids: Ints, also_prevented: Bools | bool = False) -> None:
        """That no fraud was reported says nothing of a prevented row. A label table's own entry does."""
        is_unknown = _found(self.prevented, ids)[0] | also_prevented
        if self.listed is not None and self.entries is not None:
            is_listed, places = _found(self.listed, ids)
            unlisted = {"label": NEGATIVE if self.positives_only else UNKNOWN, "arrival": NO_ARRIVAL}
            for name in self.entries.dtype.names or ():
                events[name] = unlisted[name]
                events[name][is_listed] = self.entries[name][places[is_listed]]
            is_unknown &= ~is_listed | (events["label"] == UNKNOWN)
        if is_unknown.any():
            is_unknown &= events["label"] != POSITIVE
            events["label"][is_unknown] = UNKNOWN
            if self.recipe.label_time:
                events["arrival"][is_unknown] = NEVER


def _found(ascending: Ints, codes: Ints) -> tuple[Bools, Ints]:
    if not len(ascending):
        return np.zeros(len(codes), bool), codes
    places = ascending.searchsorted(codes)
    return ascending.take(places, mode="clip") == codes, places


def arrival_times(name: str, values: pa.Array, timezone: str) -> pa.Array:
    """In microseconds. A label dated with a day alone may have come at its last instant."""
    arrived = readable_instants(name, values, timezone)
    if pa.types.is_timestamp(values.type):
        return arrived.cast(pa.int64())
    end_of_day = pc.subtract(instants(name, days_after(arrived, timezone), timezone).cast(pa.int64()), 1)
    alone = pc.match_substring_regex(values, DATE_ALONE) if is_text(values.type) else pa.types.is_date(values.type)
    return pc.if_else(alone, end_of_day, arrived.cast(pa.int64()))
