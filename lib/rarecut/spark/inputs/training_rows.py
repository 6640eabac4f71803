"""A labelled table as training reads it: the features, and working columns for everything else."""

from collections.abc import Iterable, Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rarecut.errors import RarecutError
from rarecut.model.roles import Roles
from rarecut.spark.inputs.columns import GROUP, ID, KEY, KIND, TIME, WEIGHT, column, require_columns
from rarecut.spark.inputs.days import seconds_of
from rarecut.spark.inputs.features import feature_inputs
from rarecut.spark.jobs.decisions import identity_text

PANDAS_INDEX = "__index_level_"  # what pandas calls the row numbers that it saves with a filtered table


def as_names(names: str | Iterable[str] | None) -> list[str]:
    """Column names, each once. A lone name stands for itself, not for its letters."""
    return [names] if isinstance(names, str) else list(dict.fromkeys(names or ()))


def feature_names(frame: DataFrame, roles: Roles, features: Sequence[str], exclude: Sequence[str]) -> list[str]:
    """The columns named, or else all that have no other role and are not excluded. An amount is a feature too."""
    if features and exclude:
        raise RarecutError("Both --features and --exclude were given. Name the columns to use, or those to leave out.")
    require_columns(frame, [*features, *exclude])
    others = {roles.id, roles.label, roles.time, roles.group, roles.weight, *exclude}
    return list(features) or [
        name for name in frame.columns if name not in others and not name.startswith(PANDAS_INDEX)
    ]


def with_working_columns(rows: DataFrame, roles: Roles, names: Sequence[str], timezone: str) -> DataFrame:
    """Add ID, KEY, WEIGHT, GROUP and TIME. An id is stored only for rare rows, which alone explain an alert."""
    nothing = F.lit(None)
    identity: list[Column] = [identity_text(rows, roles.id, ())] if roles.id else feature_inputs(rows, names, timezone)
    group = F.lit(0).cast("long")
    if roles.group:
        group = F.when(column(roles.group).isNull(), 0).otherwise(F.xxhash64(identity_text(rows, roles.group, ())))
    return rows.withColumns(
        {
            ID: F.when(F.col(KIND) > 0, identity[0] if roles.id else nothing).cast("string"),
            KEY: F.xxhash64(*identity, F.lit(0)),
            WEIGHT: (column(roles.weight) if roles.weight else F.lit(1)).cast("double"),
            GROUP: group,
            TIME: seconds_of(rows, roles.time, timezone) if roles.time else nothing.cast("double"),
        }
    )
