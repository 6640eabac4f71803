"""What workers do to train on sampled subsets. Batches have the columns kind, weight, distances and at_zero."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from rarecut.snn.checking import DIGITS, count_cells
from rarecut.snn.losses import LabelledDistances
from rarecut.snn.training import Training
from rarecut.snn.weights import SNNWeights

ROWS_A_CLASS = 100_000
DISTANCES_A_SUBSET = 4_000_000
SMALL_CLASS = 50

TALLY_COLUMNS = ["candidate", "cell", *(f"digit{place}" for place in range(DIGITS))]


def sampling_rates(counts: Sequence[int], ranks: int, subsets: int) -> list[float]:
    """The share of each class that enters a subset: half, within bounds. A lone subset takes all that it can.

    Halves differ from the whole about as much as the whole differs from new data, so their spread means something.
    """
    most = min(ROWS_A_CLASS, DISTANCES_A_SUBSET / (len(counts) ** 2 * ranks))
    share = 0.5 if subsets > 1 else 1.0
    return [min(1.0, max(SMALL_CLASS, min(most, share * count)) / max(count, 1)) for count in counts]


def train_subsets(
    fit: Callable[[LabelledDistances], Training], shape: tuple[int, int], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """One pickled Training for each value of the column subset that has both rare and common rows."""
    if not (batches := list(batches)):
        return
    table = pa.Table.from_batches(batches)
    rows, subset_of_row = _rows(table, shape), table["subset"].to_numpy()
    # Sums depend on the order of their terms.
    order = np.lexsort((*rows.distances.reshape(len(table), -1).T, *rows.at_zero.T, rows.weights, rows.kinds))
    for subset in np.unique(subset_of_row):
        chosen = rows.where(order[subset_of_row[order] == subset]).measured()
        if chosen.has_both_sides(common=1):
            columns = {"subset": pa.array([subset], pa.int32()), "training": [pickle.dumps(fit(chosen))]}
            yield pa.RecordBatch.from_pydict(columns)


def tally_batches(
    candidates: Sequence[SNNWeights], shape: tuple[int, int], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in filter(len, batches):
        rows = _rows(pa.Table.from_batches([batch]), shape)
        for number, weights in enumerate(candidates):
            cells, digits = count_cells(weights, rows)
            yield pa.RecordBatch.from_arrays([np.full(len(cells), number), cells, *digits], TALLY_COLUMNS)


def _rows(table: pa.Table, shape: tuple[int, int]) -> LabelledDistances:
    distances, at_zero = (table[name].combine_chunks().flatten().to_numpy() for name in ("distances", "at_zero"))
    kinds, weights = table["kind"].to_numpy().astype(np.int64), table["weight"].to_numpy()
    return LabelledDistances(distances.reshape(-1, *shape), at_zero.reshape(-1, shape[0]), kinds, weights)
