"""Reasons and neighbours for alerts that were chosen after the search, from the rows' features."""

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rarecut.lake.names import column
from rarecut.scoring.batch import Scoring
from rarecut.spark.alerts.added_columns import AddedColumns
from rarecut.spark.inputs.columns import numbered
from rarecut.spark.inputs.keys import coin_text
from rarecut.spark.search.plans import map_bundles

_ROW, _IS_UNUSUAL = "_rarecut_explained_row", "_rarecut_explained_is_unusual"


def with_explanations(
    scored: DataFrame, chosen: Column, featured: DataFrame, scoring: Scoring, added: AddedColumns
) -> DataFrame:
    """A scored table whose few `chosen` rows have the reasons and neighbours that `scoring` was made to give.

    `featured` holds those rows as they were scored. `scored` is read twice, so its search should be staged.
    """
    if not (fields := scoring.explanation_fields):
        return scored
    known_by = scoring.decisions.identity_columns

    def key(rows: DataFrame) -> Column:
        return F.concat_ws(" ", added.day(rows), coin_text(rows, added.model.roles, known_by))

    names, columns = numbered(featured, scoring.scorer.columns)
    found = [f"_rarecut_explained_{field.name}" for field in fields]

    def explain(rows: pa.Table) -> list[pa.Array]:
        features = rows.select([*names.values()]).rename_columns([*names])
        return scoring.explanations(features, np.ones(len(rows), bool), rows[_IS_UNUSUAL].to_numpy())

    wanted = scored.where(chosen).select(key(scored).alias(_ROW), added.is_unusual.alias(_IS_UNUSUAL))
    rows = featured.select(key(featured).alias(_ROW), *columns).join(F.broadcast(wanted), _ROW, how="inner")
    schema = pa.schema([field.with_name(name) for field, name in zip(fields, found, strict=True)])
    explained = map_bundles(rows.dropDuplicates([_ROW]), [_ROW], explain, schema)
    joined = scored.withColumn(_ROW, F.when(chosen, key(scored))).join(F.broadcast(explained), _ROW, how="left")
    lists = {
        added.prefix + field.name: F.coalesce(name, added[field.name])
        for field, name in zip(fields, found, strict=True)
    }
    return joined.withColumns(lists).select(*map(column, scored.columns))
