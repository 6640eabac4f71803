"""History features on one machine."""

import numpy as np
import pyarrow as pa

from rarecut.history.events import Events, joined, require_types, to_events, without_overlap
from rarecut.history.features import as_column, hour_of_day, key_features
from rarecut.history.past import Past
from rarecut.history.recipe import Recipe


def history_features(recipe: Recipe, rows: pa.Table, past: pa.Table | Past | None = None) -> pa.Table:
    """The float32 columns `recipe.names`, in the order of `rows`. A row that is also in the `past` counts once.

    `rows` has the keys and values under their own names, the time as MICROS and, with labels, KIND and ARRIVAL.

    >>> from rarecut.history.events import MICROS
    >>> rows = pa.table({"card": ["a", "a", "b"], "amount": [10, 30, 5], MICROS: [1, 2, 3]})
    >>> history_features(Recipe.of("card", time="ts", amount="amount"), rows)["card_amount_ratio_7d"].to_pylist()
    [None, 3.0, None]
    """
    events = checked_events(recipe, rows, from_past=False)
    if isinstance(past, pa.Table):
        past = Past(recipe, checked_events(recipe, past, from_past=True))
    features = features_beside(recipe, events, past.needed_by(events, recipe) if past else events[:0])
    return pa.table({name: as_column(features[name]) for name in recipe.names})


def features_beside(recipe: Recipe, rows: Events, earlier: Events) -> dict[str, np.ndarray]:
    """By name, with NaN for what is missing."""
    events = without_overlap(joined([rows, earlier]))
    features = {} if recipe.hour_name in recipe.left_out else {recipe.hour_name: hour_of_day(recipe, rows["time"])}
    for key in recipe.passes:
        features.update(zip(recipe.names_of(key), key_features(recipe, key, events), strict=True))
    return features


def checked_events(recipe: Recipe, table: pa.Table, *, from_past: bool) -> Events:
    types = dict(zip(table.column_names, table.schema.types, strict=True))
    require_types(recipe, types, "The past" if from_past else "The table")
    return to_events(recipe, table, from_past=from_past)
