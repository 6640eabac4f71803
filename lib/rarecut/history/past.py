"""A past that one machine holds. It can grow, and it finds a key's events without looking at any others."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecut.arrays import Bools, Ints
from rarecut.columns.times import SECONDS_PER_DAY
from rarecut.compiled import kernel
from rarecut.history.events import NULL, POSITIVE, SECOND, UNKNOWN, Events, codes_of, numbered_from_zero
from rarecut.history.recipe import Key, Recipe, window_seconds

LATE_DAYS = 3  # a row may be so much older than the newest, and still have its whole past
LATEST_ROWS = 101  # their median is the present, so that one wrong clock cannot make it forget
LEAST_ROOM = 1024
END = -1


class Past:
    """Events that have times, each with a link to the one before it of the same key. Threads must take turns.

    `ids` are codes, and NULL where there is none. Nothing that is older than `forgotten_before` is held.
    """

    latest: int
    _size: int
    _events: Events
    _ids: Ints
    _links: dict[Key, Ints]
    _last: dict[Key, dict[int, int]]

    def __init__(self, recipe: Recipe, events: Events, ids: Ints | None = None) -> None:
        self.recipe, self.forgotten_before = recipe, NULL
        dated = np.flatnonzero(events["time"] != NULL)
        in_order = dated[events["time"][dated].argsort(kind="stable")]
        self._fill(events.take(in_order), np.full(len(dated), NULL) if ids is None else ids[in_order], room=0)

    @property
    def events(self) -> Events:
        return self._events[: self._size]

    @cached_property
    def times(self) -> Ints:
        """Ascending."""
        return np.sort(self.events["time"])

    def repeated_times(self) -> Ints:
        """Of the rows that are here more than once."""
        rows = pa.table({"id": self._ids[: self._size], "time": self.events["time"]}).filter(pc.field("id") != NULL)
        copies = rows.group_by(["id", "time"]).aggregate([("time", "count")])
        return copies["time"].to_numpy()[copies["time_count"].to_numpy() > 1]

    def seen_by(self, rows: Events) -> Events:
        """The events in the stretch of time that these rows look back on. They all have times."""
        times, first = self.events["time"], rows["time"].min() - self.recipe.lookback * SECOND
        return self.events.take(np.flatnonzero((times >= first) & (times <= rows["time"].max())))

    def needed_by(self, rows: Events, recipe: Recipe) -> Events:
        """A copy of those that the recipe's features of these rows depend on."""
        if not (times := [time for time in rows["time"].tolist() if time != NULL]):
            return self.events[:0]
        earliest, latest = min(times), max(times)
        span = earliest - recipe.lookback * SECOND, latest
        places = {key: self._sharing(key, self._codes(key, rows), *span) for key in recipe.passes}
        needed = list(places.values())
        for key, source in recipe.carried_risks:
            theirs = self._events.take(places[key])
            lately = theirs[theirs["time"] >= earliest - window_seconds(recipe.risk_window) * SECOND]
            needed.append(self._sharing((source,), self._codes((source,), lately), *span))
        needed_once = np.concatenate(needed)
        needed_once.sort()
        return self._events.take(needed_once[: _drop_repeats(needed_once)])

    def add(self, events: Events, ids: Ints) -> None:
        """One whose id is here already brings at most a positive label, so a retry counts once."""
        codes = {key: self._codes(key, events) for key in self._last}
        held = (self._ids[self._sharing(key, codes[key], NULL, self.latest)].tolist() for key in codes)
        seen, times, new = {id for of_key in held for id in of_key}, events["time"].tolist(), []
        for place, id in enumerate(ids.tolist()):
            if times[place] != NULL and (id == NULL or id not in seen):
                new.append(place)
            seen.add(id)
        if len(new) < len(events):
            again = np.setdiff1d(np.flatnonzero(events["label"] == POSITIVE), new)
            if len(again):
                self.set_labels(ids[again], events.take(again))
            events, ids = events.take(new), ids[new]
        if self._size + len(new) > len(self._events):
            self._forget(room=len(new))
        start, self._size = self._size, self._size + len(new)
        self._events[start : self._size], self._ids[start : self._size] = events, ids
        for key, last in self._last.items():
            for place, code in enumerate((codes[key][row] for row in new), start):
                self._links[key][place], last[code] = last.get(code, END), place
        self.latest = max([self.latest, *(times[row] for row in new)])
        vars(self).pop("times", None)

    def set_labels(self, ids: Ints, labels: Events) -> Bools:
        """Gives which ids are here. Of an id's several `labels` the first counts. One said again keeps its arrival."""
        distinct, first = np.unique(ids, return_index=True)
        held = self._ids[: self._size]
        places = np.flatnonzero(np.isin(held, distinct[distinct != NULL]))
        labels, events = labels.take(first[distinct.searchsorted(held[places])]), self._events
        if self.recipe.label_time:
            confirmed = (events["label"][places] == labels["label"]) & (labels["label"] != UNKNOWN)
            earlier = np.minimum(events["arrival"][places], labels["arrival"])
            events["arrival"][places] = np.where(confirmed, earlier, labels["arrival"])
        events["label"][places] = labels["label"]
        return np.isin(ids, held[places])

    def _codes(self, key: Key, events: Events) -> list[int]:
        return codes_of(self.recipe, key, events).tolist()

    def _sharing(self, key: Key, codes: list[int], first: int, last: int) -> Ints:
        """The places of the events from one time to another that have any of these codes."""
        newest = self._last[key]
        starts = np.array([newest.get(code, END) for code in {*codes} - {NULL}], np.int64)
        return self._found[: _follow(starts, self._links[key], self._events["time"], first, last, self._found)].copy()

    def _forget(self, room: int) -> None:
        if len(times := self.events["time"]):
            present = int(np.median(times[-LATEST_ROWS:]))
            horizon = present - (self.recipe.lookback + LATE_DAYS * SECONDS_PER_DAY) * SECOND
            self.forgotten_before = max(self.forgotten_before, horizon if times.min() < horizon else NULL)
        kept = np.flatnonzero(times >= self.forgotten_before)
        self._fill(self.events.take(kept), self._ids[kept], room + max(len(kept) // 8, LEAST_ROOM))

    def _fill(self, events: Events, ids: Ints, room: int) -> None:
        self._size, capacity = len(events), len(events) + room
        self._events, self._ids = np.zeros(capacity, events.dtype), np.full(capacity, NULL)
        self._events[: self._size], self._ids[: self._size] = events, ids
        self._found, self.latest = np.empty(capacity, np.int64), int(events["time"].max(initial=NULL))
        self._links, self._last = {}, {}
        for key in self.recipe.keys:
            groups, count = numbered_from_zero(codes := codes_of(self.recipe, key, events))
            self._links[key], last = np.empty(capacity, np.int64), np.full(count + 1, END)
            _link(groups, last, self._links[key])
            last = last[last != END]
            self._last[key] = dict(zip(codes[last].tolist(), last.tolist(), strict=True))


@kernel
def _link(groups: Ints, last: Ints, links: Ints) -> None:
    for place in range(len(groups)):
        links[place], last[groups[place]] = last[groups[place]], place


@kernel
def _follow(starts: Ints, links: Ints, times: Ints, first: int, last: int, found: Ints) -> int:
    count = 0
    for place in starts:
        while place != END:
            if first <= times[place] <= last:
                found[count] = place
                count += 1
            place = links[place]
    return count


@kernel
def _drop_repeats(ascending: Ints) -> int:
    count = 0
    for place in ascending:
        if count == 0 or place != ascending[count - 1]:
            ascending[count] = place
            count += 1
    return count
