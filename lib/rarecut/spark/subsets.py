"""SNN weights on Spark: trained on sampled subsets in parallel, averaged, then checked on every row."""

import logging
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rarecut.errors import RarecutError
from rarecut.snn import SNNWeights
from rarecut.snn.checking import DIGITS, Tally, tally
from rarecut.snn.losses import LossName, Rows
from rarecut.snn.training import Training, average_weights, check_settings, fit_weights
from rarecut.spark.batches import collect_table
from rarecut.spark.columns import KEY, KIND, WEIGHT
from rarecut.thresholds import Goal, parse_measure

MAX_SUBSETS = 256
ROWS_A_CLASS = 100_000
DISTANCES_A_SUBSET = 4_000_000
SMALL_CLASS = 50

_FOUND = ["distances", "at_zero"]


def check_subsets(loss: str | None, subsets: int) -> None:
    if loss is not None:
        check_settings(loss)
    if not isinstance(subsets, int) or not 1 <= subsets <= MAX_SUBSETS:
        raise RarecutError(f"The number of subsets is {subsets!r}. Give a whole number from 1 to {MAX_SUBSETS}.")


def train_weights(
    frame: DataFrame,
    *,
    counts: Sequence[int],
    ranks: tuple[int, ...],
    loss: str | None,
    goal: Goal,
    subsets: int,
    seed: int,
) -> tuple[SNNWeights, dict[str, Any]]:
    """Weights, and a summary of how they were found, whatever the frame's partitioning.

    The frame is read more than once. It has KEY, KIND, WEIGHT, and each row's leave-one-out "distances" (class-major)
    and "at_zero". `counts` is its labelled rows of each kind.
    """
    logging.getLogger(__name__).info("Training the class weights")
    labelled = frame.where(F.col(KIND).isNotNull() & F.col("distances").isNotNull())
    measure = goal.measure if _can_train_for(goal.measure) else "f1"
    # Under constraints the measure alone is no aim: recall would flag every row.
    aim = loss or ("f1" if goal.constraints else measure)
    shape = len(counts), len(ranks)

    sampled = _sample(labelled, sampling_rates(counts, len(ranks), subsets), subsets, seed)
    fit = partial(fit_weights, ranks=ranks, loss=aim)
    results = sampled.mapInArrow(partial(_train_subsets, fit, shape), "subset int, training binary").collect()
    trainings: list[Training] = [pickle.loads(result.training) for result in sorted(results)]
    if not trainings:
        raise RarecutError(
            "No rare row, or no common one, has a neighbour in every class once its own group and time are left out. "
            "Give each class rows from several groups and times, or use --scorer knn."
        )

    averaged, spread = average_weights(trainings)
    equal = averaged.replaced(np.full(shape, averaged.matrix.mean()))
    of_averaged, of_equal = _tally_rows(labelled, [averaged, equal], shape)
    guarded = of_averaged.value(aim) < of_equal.value(aim)
    weights, chosen = (equal, of_equal) if guarded else (averaged, of_averaged)
    return weights, {
        "loss": weights.loss,
        "ranks": list(ranks),
        "weights": (weights.matrix / weights.matrix.sum()).tolist(),
        "spread": spread.tolist(),
        "subsets": len(trainings),
        "collapsed": sum(training.collapsed for training in trainings),
        "subsets_guarded": sum(training.guarded for training in trainings),
        **{name: [getattr(each, name) for each in trainings] for name in ("iterations", "slack", "converged")},
        "guarded": guarded,
        "value": chosen.value(aim),
        "equal_value": of_equal.value(aim),
        "own_cut": chosen.own_cut(measure),
    }


def sampling_rates(counts: Sequence[int], ranks: int, subsets: int) -> list[float]:
    """The share of each class that enters a subset: half, within bounds. A lone subset takes all that it can.

    Halves differ from the whole about as much as the whole differs from new data, so their spread means something.
    """
    most = min(ROWS_A_CLASS, DISTANCES_A_SUBSET / (len(counts) ** 2 * ranks))
    share = 0.5 if subsets > 1 else 1.0
    return [min(1.0, max(SMALL_CLASS, min(most, share * count)) / max(count, 1)) for count in counts]


def _can_train_for(measure: LossName) -> bool:
    try:
        check_settings(parse_measure(measure))
    except RarecutError:
        return False
    return True


def _sample(labelled: DataFrame, rates: list[float], subsets: int, seed: int) -> DataFrame:
    rate = F.array(*map(F.lit, rates))[F.col(KIND)]
    draw = F.pmod(F.xxhash64(KEY, F.lit(str(seed)), "subset"), F.lit(2**40)) / 2**40
    return (
        labelled.withColumn("subset", F.explode(F.sequence(F.lit(0), F.lit(subsets - 1))))
        .where(draw < rate)
        .select("subset", KIND, WEIGHT, *_FOUND)
        # By range, each subset gets a task of its own; by hash, some would share one.
        .repartitionByRange(subsets, "subset")
        # Repeated rows can share a key, and so escape the bound on a subset's size.
        .groupBy("subset", KIND, WEIGHT, *_FOUND)
        .count()
        .select("subset", KIND, (F.col(WEIGHT) * F.col("count") / rate).alias(WEIGHT), *_FOUND)
    )


def _train_subsets(
    fit: Callable[[Rows], Training], shape: tuple[int, int], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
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


def _tally_rows(labelled: DataFrame, candidates: list[SNNWeights], shape: tuple[int, int]) -> list[Tally]:
    def tally_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            rows = _rows(pa.Table.from_batches([batch]), shape)
            for number, weights in enumerate(candidates):
                cells, digits = tally(weights, rows)
                yield pa.RecordBatch.from_arrays([np.full(len(cells), number), cells, *digits], names)

    sums = [f"digit{place}" for place in range(DIGITS)]
    names = ["candidate", "cell", *sums]
    schema = ", ".join(f"{name} long" for name in names)
    partial_sums = labelled.select(KIND, WEIGHT, *_FOUND).mapInArrow(tally_batches, schema)
    totals = collect_table(partial_sums.groupBy("candidate", "cell").agg(*(F.sum(name).alias(name) for name in sums)))
    candidate, cells, *digits = (values.to_numpy() for values in totals.sort_by("cell").columns)
    return [
        Tally.of(weights, cells[candidate == number], np.array(digits)[:, candidate == number])
        for number, weights in enumerate(candidates)
    ]


def _rows(table: pa.Table, shape: tuple[int, int]) -> Rows:
    distances, at_zero = (table[name].combine_chunks().flatten().to_numpy() for name in _FOUND)
    kinds, weights = table[KIND].to_numpy().astype(np.int64), table[WEIGHT].to_numpy()
    return Rows(distances.reshape(-1, *shape), at_zero.reshape(-1, shape[0]), kinds, weights)
