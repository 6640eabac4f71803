"""Sharing a key's rows among buckets that each fit in a worker. Any sharing gives the same features."""

import math
from dataclasses import dataclass

import numpy as np

from rarecut.arrays import Ints
from rarecut.history.events import SECOND, Events, codes_of, identities
from rarecut.history.keys import NULL, mix
from rarecut.history.recipe import Key, Recipe

LEAST_BUCKET_ROWS = 50_000
MOST_BUCKET_ROWS = 1_000_000
SAMPLED_A_BUCKET = 100


def bucket_rows(rows: int) -> int:
    """Small buckets stay in the processor's cache, but each task sends a parcel to every one of them."""
    return min(max(40 * math.isqrt(rows), LEAST_BUCKET_ROWS), MOST_BUCKET_ROWS)


@dataclass(frozen=True)
class Buckets:
    """Ordinary keys are hashed to `ordinary` buckets. A hot key has one for each stretch of time between its cuts."""

    recipe: Recipe
    key: Key
    ordinary: int
    hot_codes: Ints
    cuts: tuple[Ints, ...]

    @classmethod
    def plan(cls, recipe: Recipe, key: Key, rows: int, sample: Events) -> "Buckets":
        """For about this many rows, of which `sample` is an even draw."""
        size, stands_for = bucket_rows(rows), rows / max(len(sample), 1)
        codes = codes_of(recipe, key, sample)
        distinct, counts = np.unique(codes[codes != NULL], return_counts=True)
        hot_codes, cuts = distinct[counts * stands_for > size / 2], []
        for code in hot_codes:
            times = np.sort(sample["time"][codes == code])
            in_sight = (np.arange(len(times)) - np.searchsorted(times, times - recipe.lookback * SECOND)).max()
            # A stretch is sent a copy of the lookback before it, so a shorter one pays only where memory demands it.
            length = math.ceil(min(max(in_sight * stands_for, size), MOST_BUCKET_ROWS) / stands_for)
            cuts.append(np.unique(times[length::length]))
        return cls(recipe, key, max(math.ceil(rows / size), 1), hot_codes, tuple(cuts))

    @property
    def count(self) -> int:
        return self.ordinary + sum(len(cuts) + 1 for cuts in self.cuts)

    def assign(self, events: Events) -> tuple[Ints, Ints, Ints]:
        """Each event's bucket; then the events that later stretches need copies of, and the bucket of each copy."""
        codes = codes_of(self.recipe, self.key, events)
        hashes, keyless = mix(codes), np.flatnonzero(codes == NULL)
        hashes[keyless] = identities(events.take(keyless))
        buckets = ((hashes & 0x7FFFFFFF) * self.ordinary) >> 31
        copied, copy_buckets, first_bucket = [np.empty(0, np.int64)], [np.empty(0, np.int64)], self.ordinary
        for code, cuts in zip(self.hot_codes, self.cuts, strict=True):
            rows = np.flatnonzero(codes == code)
            times = events["time"][rows]
            stretch = np.searchsorted(cuts, times, "right")
            buckets[rows] = first_bucket + stretch
            later = np.searchsorted(cuts, times + self.recipe.lookback * SECOND, "right") - stretch
            for ahead in range(1, later.max(initial=0) + 1):
                copied.append(rows[later >= ahead])
                copy_buckets.append(buckets[copied[-1]] + ahead)
            first_bucket += len(cuts) + 1
        return buckets, np.concatenate(copied), np.concatenate(copy_buckets)
