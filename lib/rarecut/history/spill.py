"""The older part of a night's past, which goes from worker to worker in scratch files and not through Spark.

Its events are only looked back on, so each is written once for each key, and read by the bucket that it belongs to.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from rarecut.arrays import Ints
from rarecut.filesystem import files
from rarecut.filesystem.uris import unique_name
from rarecut.history.events import NULL, Events, buckets_of, codes_of
from rarecut.history.recipe import Key, Recipe
from rarecut.history.timelines import group_order, totals_before

FILE_BYTES = 128 << 20


class SpillFile(NamedTuple):
    """`starts` are the offsets of each pass's buckets in turn, and then the end."""

    uri: str
    starts: Ints


@dataclass(frozen=True)
class Spill:
    """It holds the events from before the time `until`. `later` is how many others there were."""

    recipe: Recipe
    buckets: int
    folder: str
    until: int
    files: tuple[SpillFile, ...] = ()
    later: int = 0

    def written(self, parts: Iterable[Events]) -> Self:
        """One task's share. A task that runs twice writes other files, and only those that it returns are read."""
        written, later, waiting, size = [], 0, [], 0
        for events in parts:
            is_later = events["time"] >= self.until
            later += int(np.count_nonzero(is_later))
            waiting.append([stretch for key in self.recipe.passes for stretch in self._sorted(key, events, is_later)])
            size += sum(map(len, waiting[-1]))
            if size >= FILE_BYTES:
                written.append(self._write(waiting))
                waiting, size = [], 0
        if size:
            written.append(self._write(waiting))
        return replace(self, files=tuple(written), later=later)

    def joined(self, shares: Iterable["Spill"]) -> Self:
        shares = list(shares)
        every_file = tuple(file for share in shares for file in share.files)
        return replace(self, files=every_file, later=sum(share.later for share in shares))

    def read(self, key: Key, bucket: int) -> list[bytes]:
        place = self.recipe.passes.index(key) * self.buckets + bucket
        ranges = [(file.uri, int(file.starts[place]), int(file.starts[place + 1])) for file in self.files]
        return files.read_ranges([(uri, start, end) for uri, start, end in ranges if start < end])

    def _sorted(self, key: Key, events: Events, is_later: np.ndarray) -> Iterator[np.ndarray]:
        """The bytes of each bucket."""
        codes = codes_of(self.recipe, key, events)
        buckets = buckets_of(codes, self.buckets)
        buckets[is_later | (codes == NULL)] = self.buckets
        order, starts = group_order(buckets, self.buckets + 1)
        data = events.take(order[: starts[-2]]).view(np.uint8)
        return (data[start:end] for start, end in pairwise((starts[:-1] * events.itemsize).tolist()))

    def _write(self, parts: list[list[np.ndarray]]) -> SpillFile:
        uri, by_bucket = files.join(self.folder, unique_name()), list(zip(*parts, strict=True))
        files.write_scratch(uri, (stretch.data for stretches in by_bucket for stretch in stretches))
        return SpillFile(uri, totals_before(np.array([sum(map(len, stretches)) for stretches in by_bucket])))
