"""History features on Spark: a shuffle for each key, then a compiled pass. Rows carry their features with them."""

import math
from collections.abc import Collection, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from rarecut.columns.working import KIND
from rarecut.errors import RarecutError, option
from rarecut.history import exchange
from rarecut.history.events import ARRIVAL, MICROS, event_type, joined, require_types, to_events
from rarecut.history.exchange import LEAST_BUCKET_ROWS, SAMPLED_A_BUCKET, Buckets, bucket_rows
from rarecut.history.recipe import Recipe
from rarecut.history.spill import Spill
from rarecut.lake.days import HAS_DAYS, TimeColumn
from rarecut.lake.names import column
from rarecut.lake.schemas import arrow_schema
from rarecut.spark.inputs.columns import require_columns
from rarecut.spark.inputs.keys import require_exact_keys
from rarecut.spark.workspace import collect_table

TASK_ROWS = 2_000_000


def with_history(
    rows: DataFrame,
    recipe: Recipe,
    past: DataFrame | None = None,
    *,
    size: int | None = None,
    drop: Collection[str] = (),
    spill: Spill | None = None,
) -> DataFrame:
    """The rows' columns, less those to `drop`, then `recipe.names`.

    History is `rows` and `past` together, and a row that is in both counts once. Each frame has `recipe.columns` and,
    where it has labels, KIND and ARRIVAL, as `with_known_labels` adds them. The result is lazy and reads each frame
    once. This call only counts the rows, unless given their `size`, and samples their keys: no feature depends on that.
    A `spill` holds the rest of the past.
    """
    recipe.require_free_names(rows.columns)
    wanted = HistorySource.of(rows, recipe, "The table")
    earlier = None if past is None else HistorySource.of(past, recipe, "The past")
    if spill:
        plans, tasks = [Buckets.beside(spill, key) for key in recipe.passes], min(tasks_for(size or 0), spill.buckets)
    else:
        plans, tasks = _plan([wanted] if earlier is None else [wanted, earlier], recipe, size), None

    kept = {
        name: field for name, field in zip(wanted.frame.columns, rows.schema, strict=False) if field.name not in drop
    }
    send = partial(exchange.send_rows, buckets=plans[0])
    pieces = wanted.frame.mapInArrow(partial(send, inputs=wanted.inputs, carried=list(kept)), exchange.PIECES)
    if earlier is not None:
        pieces = pieces.union(earlier.narrow.mapInArrow(partial(send, inputs=earlier.inputs), exchange.PIECES))
    for here, onward in pairwise(plans):
        pieces = delivered(pieces, tasks).mapInArrow(
            partial(exchange.pass_on, here=here, onward=onward), exchange.PIECES
        )

    fields = [*kept.values(), *(T.StructField(name, T.FloatType()) for name in recipe.names)]
    names, schema = [field.name for field in fields], T.StructType()
    # Renaming afterwards copies every row again, so it is left for names that Arrow cannot tell apart.
    distinct = len({name.lower() for name in names}) == len(names)
    for name, field in zip(names if distinct else _safe_names(len(names)), fields, strict=True):
        schema.add(name, field.dataType, metadata=field.metadata)
    finished = delivered(pieces, tasks).mapInArrow(partial(exchange.finish, here=plans[-1], names=schema.names), schema)
    return finished if distinct else finished.toDF(*names)


def history_time(frame: DataFrame, name: str, timezone: str, field: str = "time") -> TimeColumn:
    """A column of times that has `micros`. `field` is the option that named it."""
    require_columns(frame, [name])
    held = frame.schema[name].dataType
    if not isinstance(held, HAS_DAYS | T.NullType):
        reason = "a number does not say its unit" if isinstance(held, T.NumericType) else "that is no time"
        epochs = f" For an epoch, give {option('time_unit')}." if field == "time" else ""
        raise RarecutError(
            f"The {option(field)} column {name!r} holds {held.simpleString()}, but history measures windows in hours "
            f"and days, and {reason}. Give a timestamp, date or ISO text.{epochs}"
        )
    return TimeColumn(column(name), held, timezone, name)


class HistorySource(NamedTuple):
    """A frame under names that `mapInArrow` can take, then MICROS. `inputs` gives those of what history reads."""

    frame: DataFrame
    inputs: dict[str, str]

    @classmethod
    def of(cls, frame: DataFrame, recipe: Recipe, table: str) -> "HistorySource":
        require_columns(frame, recipe.columns, table)
        micros, names = history_time(frame, recipe.time, recipe.timezone).micros, _safe_names(len(frame.columns))
        raw = [name for name in recipe.columns if name != recipe.time]
        held = arrow_schema(T.StructType([frame.schema[name] for name in raw]))
        require_types(recipe, dict(zip(held.names, held.types, strict=True)))
        require_exact_keys(frame, recipe.key_columns)
        labels = [name for name in (KIND, ARRIVAL) if name in frame.columns and recipe.uses_labels]
        inputs = {name: names[frame.columns.index(name)] for name in (*raw, *labels)} | {MICROS: MICROS}
        return cls(frame.select("*", micros).toDF(*names, MICROS), inputs)

    @property
    def narrow(self) -> DataFrame:
        return self.frame.select(*self.inputs.values())


def _safe_names(count: int) -> list[str]:
    return [f"_rarecut_c{place}" for place in range(count)]


def _plan(sources: Sequence[HistorySource], recipe: Recipe, size: int | None) -> list[Buckets]:
    rows = sum(source.frame.count() for source in sources) if size is None else size
    keys_alone = recipe.model_copy(update={"values": (), "categories": ()})
    samples = [np.empty(0, event_type(keys_alone))]
    if rows > bucket_rows(rows):
        share, names = min(SAMPLED_A_BUCKET / bucket_rows(rows), 1.0), [*recipe.key_columns, MICROS]
        for source in sources:
            drawn = collect_table(source.frame.select(*(source.inputs[name] for name in names)).sample(share, 0))
            samples.append(to_events(keys_alone, drawn.rename_columns(names)))
    return [Buckets.plan(recipe, key, rows, joined(samples)) for key in recipe.passes]


def tasks_for(rows: int) -> int:
    """An even number, as machines have of cores."""
    return 2 * math.ceil(rows / (2 * TASK_ROWS)) if rows > LEAST_BUCKET_ROWS else 1


def delivered(pieces: DataFrame, tasks: int | None = None) -> DataFrame:
    """Each bucket's pieces together, and in order. Spark would size the `tasks` by the pieces, and not by any spill."""
    shuffled = pieces.repartition(tasks, "bucket") if tasks else pieces.repartition("bucket")
    return shuffled.sortWithinPartitions(*exchange.SORT_ORDER)
