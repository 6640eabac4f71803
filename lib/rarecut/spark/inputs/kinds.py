"""Reading a label's value as a kind: 0 for the common class, 1 and up for the rare ones, null for unknown."""

import re
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rarecut.errors import RarecutError
from rarecut.spark.inputs.columns import column, require_columns

UNREADABLE = -1
ZERO_FRACTION = r"(?<=\d)\.0+$"  # a whole-number column with gaps is often saved as 1.0 and 0.0


def label_kind(frame: DataFrame, label: str, positive: Sequence[str] = (), table: str = "The table") -> Column:
    """The kind of each row, without running a job. Where labels are binary, any other value is UNREADABLE."""
    require_columns(frame, [label], table)
    held, value = frame.schema[label].dataType, column(label)
    if not isinstance(held, T.NumericType | T.BooleanType | T.StringType | T.NullType):
        raise RarecutError(f"The label {label!r} holds {held.simpleString()}. Give --label numbers, booleans or text.")
    if isinstance(held, T.FloatType | T.DoubleType):
        value = F.when(~F.isnan(value), value)
    if not positive and isinstance(held, T.BooleanType):
        return value.cast("int")
    if not positive and isinstance(held, T.NumericType):
        return F.when(value == 0, 0).when(value == 1, 1).when(value.isNotNull(), UNREADABLE)

    text = F.regexp_replace(F.lower(F.trim(value.cast("string"))), ZERO_FRACTION, "")
    if positive:
        known = F.coalesce(
            *(F.when(text == plain_label(name), kind) for kind, name in enumerate(positive, 1)), F.lit(0)
        )
    else:
        known = F.when(text.isin("0", "false", "no"), 0).when(text.isin("1", "true", "yes"), 1).otherwise(UNREADABLE)
    return F.when(text != "", known)


def plain_label(name: str) -> str:
    """A kind's name as `label_kind` compares it."""
    return re.sub(ZERO_FRACTION, "", name.strip().lower())


def unreadable_label(label: str, value: object) -> RarecutError:
    return RarecutError(
        f"The label {label!r} holds {value!r}, but labels are 0/1, true/false or yes/no. "
        "Name the rare values with --positive; all others then count as negative."
    )
