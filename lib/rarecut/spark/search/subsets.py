"""SNN weights on Spark: trained on sampled subsets in parallel, averaged, then checked on every row."""

import logging
import pickle
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rarecut.errors import RarecutError
from rarecut.snn import SNNWeights
from rarecut.snn.checking import PredictionCounts
from rarecut.snn.losses import LossName
from rarecut.snn.subsets import TALLY_COLUMNS, sampling_rates, tally_batches, train_subsets
from rarecut.snn.training import Training, average_weights, check_settings, fit_weights
from rarecut.spark.batches import collect_table
from rarecut.spark.inputs.columns import KEY, KIND, WEIGHT
from rarecut.thresholds import Goal, parse_measure

MAX_SUBSETS = 256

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
    labelled = frame.where(F.col(KIND).isNotNull()).select(
        KEY, F.col(KIND).alias("kind"), F.col(WEIGHT).alias("weight"), *_FOUND
    )
    measure = goal.measure if _can_train_for(goal.measure) else "f1"
    # Under constraints the measure alone is no aim: recall would flag every row.
    aim = loss or ("f1" if goal.constraints else measure)
    shape = len(counts), len(ranks)

    sampled = _sample(labelled, sampling_rates(counts, len(ranks), subsets), subsets, seed)
    fit = partial(fit_weights, ranks=ranks, loss=aim)
    results = sampled.mapInArrow(partial(train_subsets, fit, shape), "subset int, training binary").collect()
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


def _can_train_for(measure: LossName) -> bool:
    try:
        check_settings(parse_measure(measure))
    except RarecutError:
        return False
    return True


def _sample(labelled: DataFrame, rates: list[float], subsets: int, seed: int) -> DataFrame:
    rate = F.array(*map(F.lit, rates))[F.col("kind")]
    draw = F.pmod(F.xxhash64(KEY, F.lit(str(seed)), "subset"), F.lit(2**40)) / 2**40
    return (
        labelled.withColumn("subset", F.explode(F.sequence(F.lit(0), F.lit(subsets - 1))))
        .where(draw < rate)
        .drop(KEY)
        # By range, each subset gets a task of its own; by hash, some would share one.
        .repartitionByRange(subsets, "subset")
        # Repeated rows can share a key, and so escape the bound on a subset's size.
        .groupBy("subset", "kind", "weight", *_FOUND)
        .count()
        .select("subset", "kind", (F.col("weight") * F.col("count") / rate).alias("weight"), *_FOUND)
    )


def _tally_rows(labelled: DataFrame, candidates: list[SNNWeights], shape: tuple[int, int]) -> list[PredictionCounts]:
    sums = TALLY_COLUMNS[2:]
    schema = ", ".join(f"{name} long" for name in TALLY_COLUMNS)
    partial_sums = labelled.drop(KEY).mapInArrow(partial(tally_batches, candidates, shape), schema)
    totals = collect_table(partial_sums.groupBy("candidate", "cell").agg(*(F.sum(name).alias(name) for name in sums)))
    candidate, cells, *digits = (values.to_numpy() for values in totals.sort_by("cell").columns)
    return [
        PredictionCounts.of(weights, cells[candidate == number], np.array(digits)[:, candidate == number])
        for number, weights in enumerate(candidates)
    ]
