"""Counting once a row that is both among the rows and in their past."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecut.arrays import Ints
from rarecut.history.events import NO_ARRIVAL, Events, identities


def without_overlap(events: Events) -> Events:
    """Drop the past's events that the rows repeat, keeping the order. Their labels pass to those that stay.

    Rows are told apart by time, keys and values alone. Of those alike, as many stay as the side with more of them has.
    """
    from_past = events["from_past"]
    if from_past.all() or not from_past.any():
        return events
    encoded = pc.dictionary_encode(pa.array(identities(events)))
    groups, count = encoded.indices.to_numpy(), len(encoded.dictionary)
    in_rows, in_past = (np.bincount(groups[side], minlength=count) for side in (~from_past, from_past))
    shared = np.flatnonzero(((in_rows > 0) & (in_past > 0))[groups])
    if not len(shared):
        return events
    group, side, label = groups[shared], from_past[shared], events["label"][shared]
    dated = "arrival" in (events.dtype.names or ())
    arrival = events["arrival"][shared] if dated else np.full(len(shared), NO_ARRIVAL)
    staying = np.maximum(in_rows, in_past)

    # The n-th positive of one side is the n-th of the other, and so for negatives. Positives fill the places first.
    order = np.lexsort((arrival, side, label, group))
    nth = np.empty(len(shared), np.int64)
    nth[order] = _places_in_runs(group[order], label[order], side[order])
    order = np.lexsort((arrival, nth, -label, group))
    labelled = order[_places_in_runs(group[order], label[order], nth[order]) == 0]
    labelled = labelled[_places_in_runs(group[labelled]) < staying[group[labelled]]]

    order = np.lexsort((side, group))
    stays = _places_in_runs(group[order]) < staying[group[order]]
    kept = np.delete(np.arange(len(events)), shared[order[~stays]])
    merged, places = events.take(kept), np.searchsorted(kept, shared[order[stays]])
    merged["label"][places] = label[labelled]
    if dated:
        merged["arrival"][places] = arrival[labelled]
    return merged


def _places_in_runs(*columns: np.ndarray) -> Ints:
    """Each row's place, from 0, among the consecutive rows that equal it."""
    rows = np.arange(len(columns[0]))
    begins = np.append(True, np.any([values[1:] != values[:-1] for values in columns], axis=0))
    return rows - np.maximum.accumulate(rows * begins)
