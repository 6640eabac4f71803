"""A DataFrame's columns as a feature space's inputs, and the fitting of that space."""

import logging
from collections.abc import Sequence

from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rarecut.errors import RarecutError
from rarecut.features import FeatureSpace, input_name
from rarecut.features.fitting import require_few_features
from rarecut.features.inputs import InputType
from rarecut.model.choice import Fitted, choose
from rarecut.model.request import Request
from rarecut.spark.inputs.columns import GROUP, KEY, KIND, TIME, WEIGHT, column, require_columns
from rarecut.spark.inputs.sample import sample_rows, sampling_rates

log = logging.getLogger(__name__)

NUMBERS = (T.NumericType, T.BooleanType, T.NullType)
TEXT = (T.StringType, T.CharType, T.VarcharType)
TIMES = (T.TimestampType, T.TimestampNTZType, T.DateType)
NULLS = {"number": "double", "text": "bigint", "time": "timestamp_ntz", "array": "array<double>"}
PLURALS = {"number": "numbers", "text": "text", "time": "dates or timestamps", "array": "arrays"}


def fit_space(
    rows: DataFrame,
    names: Sequence[str],
    *,
    counts: Sequence[int],
    scorer: str,
    k: int | str,
    scaling: str,
    metric: str,
    seed: int,
    window: float,
    thinning: int = 1,
    timezone: str = "UTC",
    repeats: bool = False,
) -> Fitted:
    """Sample the labelled rows, settle what is "auto", and fit the space. Under `repeats`, equal rows share a KEY."""
    request = Request(counts, scorer, k, scaling, metric, seed, window, thinning)
    if not names:
        raise RarecutError("No column is left to be a feature. Name some with --features, or exclude fewer.")
    require_few_features(len(names))
    frame = rows.select(*feature_inputs(rows, names, timezone), KEY, KIND, WEIGHT, GROUP, TIME)
    width = _width(frame, len(names))
    require_few_features(width)
    log.info("Sampling the labelled rows")
    return choose(sample_rows(frame, sampling_rates(counts, width), repeats=repeats, seed=seed), names, request)


def feature_inputs(frame: DataFrame, features: Sequence[str] | FeatureSpace, timezone: str = "UTC") -> list[Column]:
    """The feature columns, found by name, as `FeatureSpace.encode` takes them."""
    names = features.columns if isinstance(features, FeatureSpace) else features
    require_columns(frame, names)
    types = {field.name: field.dataType for field in frame.schema}
    if isinstance(features, FeatureSpace):
        wanted = [known.type for known in features.inputs]
    else:
        wanted = [_input_type(name, types[name]) for name in names]
    return [
        _as_input(frame, name, types[name], kind, timezone).alias(input_name(position))
        for position, (name, kind) in enumerate(zip(names, wanted, strict=True))
    ]


def _input_type(name: str, data_type: T.DataType) -> InputType:
    if isinstance(data_type, NUMBERS):
        return "number"
    if isinstance(data_type, TEXT):
        return "text"
    if isinstance(data_type, TIMES):
        return "time"
    if isinstance(data_type, VectorUDT) or (
        isinstance(data_type, T.ArrayType) and isinstance(data_type.elementType, NUMBERS)
    ):
        return "array"
    raise RarecutError(
        f"Column {name!r} is {data_type.simpleString()}, which cannot be a feature. Leave it out with --exclude, or "
        "turn it into numbers, text, times or arrays of numbers."
    )


def _as_input(frame: DataFrame, name: str, data_type: T.DataType, wanted: InputType, timezone: str) -> Column:
    values, found = column(name), _input_type(name, data_type)
    # A night's CSV may hold only the categories that look like whole numbers, or no value at all.
    if found != wanted and not (wanted == "text" and isinstance(data_type, T.IntegralType | T.BooleanType)):
        _require_empty(frame, name, found, wanted)
        return F.lit(None).cast(NULLS[wanted])
    if wanted == "number":
        return values.cast("double")
    if wanted == "text":
        return F.when(values.isNotNull(), F.xxhash64(values.cast("string")))
    if wanted == "time":
        return F.from_utc_timestamp(values, timezone) if isinstance(data_type, T.TimestampType) else values
    if isinstance(data_type, VectorUDT):
        return F.when(values.isNotNull(), vector_to_array(values))
    return values.cast("array<double>")


def _require_empty(frame: DataFrame, name: str, found: InputType, wanted: InputType) -> None:
    text = column(name).cast("string")
    present = frame.select(text.alias("value")).where(F.col("value").isNotNull())
    if example := present.first():
        if (found, wanted) == ("text", "number"):
            example = present.where(F.expr("try_cast(value AS double) IS NULL")).first() or example
        raise RarecutError(
            f"Column {name!r} holds {PLURALS[found]}, such as {example.value[:40]!r}, but training had "
            f"{PLURALS[wanted]}. Mend or cast the column, or train again."
        )


def _width(frame: DataFrame, inputs: int) -> int:
    """The numbers in a row. Only arrays need a look at the data."""
    arrays = [F.col(field.name) for field in frame.schema if isinstance(field.dataType, T.ArrayType)]
    if not arrays:
        return inputs
    (lengths,) = frame.select([F.avg(F.when(values.isNotNull(), F.size(values))) for values in arrays]).collect()
    return inputs - len(arrays) + sum(round(length or 0) for length in lengths)
