"""What makes a table a scored table, and how days with other columns or types become one."""

from collections.abc import Iterable
from decimal import Decimal

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rarecut.errors import RarecutError
from rarecut.lake.names import column, quoted

SCORED_COLUMNS = ("score", "flag_probability", "flagged", "score_status", "model_version", "scorer_version")
TIMESTAMPS = {T.TimestampType(), T.TimestampNTZType()}


def scored_prefixes(columns: Iterable[str]) -> list[str]:
    """Each prefix under which all of a scored table's columns are present."""
    present = set(columns)
    candidates = sorted(name.removesuffix("score_status") for name in present if name.endswith("score_status"))
    return [prefix for prefix in candidates if present.issuperset(prefix + name for name in SCORED_COLUMNS)]


def wall_clock(micros: Column) -> Column:
    """The time without a zone so long after 1970, whatever the session's zone."""
    seconds = micros.cast("decimal(19,0)") * F.lit(Decimal("0.000001"))
    return F.expr("TIMESTAMP_NTZ '1970-01-01 00:00:00'") + F.make_dt_interval(F.lit(0), F.lit(0), F.lit(0), seconds)


def common_schema(table: DataFrame, day: DataFrame) -> T.StructType:
    """The table's columns and then the day's new ones, in types that hold the values of both exactly."""
    incoming = {field.name.lower(): field for field in day.schema}
    fields = []
    for field in table.schema:
        new = incoming.pop(field.name.lower(), field)
        same = new.dataType.simpleString() == field.dataType.simpleString()
        fields.append(T.StructField(field.name, field.dataType if same else _common_type(table, field, day, new)))
    return T.StructType(fields + list(incoming.values()))


def retyped(frame: DataFrame, schema: T.StructType) -> list[str]:
    """The frame's columns that have another type in the schema."""
    wanted = {field.name.lower(): field.dataType.simpleString() for field in schema}
    return [name for name, kind in frame.dtypes if kind != wanted[name.lower()]]


def conform(frame: DataFrame, schema: T.StructType, timezone: str) -> DataFrame:
    """The frame in a schema that `common_schema` gave, with nulls in the columns that it lacks."""
    present = {field.name.lower(): field for field in frame.schema}

    def converted(field: T.StructField) -> Column:
        source = present.get(field.name.lower())
        if source is None:
            return F.lit(None).cast(field.dataType)
        value = column(source.name)
        if source.dataType.simpleString() == field.dataType.simpleString():
            return value
        if {source.dataType, field.dataType} != TIMESTAMPS:
            castable = _is_convertible(source.dataType, field.dataType)
            return (value if castable else F.lit(None)).cast(field.dataType)
        if field.dataType == T.TimestampType():
            return F.concat(value.cast("string"), F.lit(" " + timezone)).cast("timestamp")
        return F.convert_timezone(F.lit("UTC"), F.lit(timezone), wall_clock(F.unix_micros(value)))

    return frame.select(*(converted(field).alias(field.name) for field in schema))


def _common_type(table: DataFrame, old: T.StructField, day: DataFrame, new: T.StructField) -> T.DataType:
    if {old.dataType, new.dataType} == TIMESTAMPS:
        return old.dataType
    for candidate in dict.fromkeys([old.dataType, new.dataType, T.DoubleType()]):
        if _holds(candidate, day, new) and _holds(candidate, table, old):
            return candidate
    raise RarecutError(
        f"Column {new.name!r} is {new.dataType.simpleString()} in this day and {old.dataType.simpleString()} in the "
        "output's other days, and no type holds both exactly. Cast it in the input, or write to another --output."
    )


def _is_convertible(source: T.DataType, target: T.DataType) -> bool:
    """Numbers may become other numbers. Whole numbers and text may change places, as ids in a CSV do."""
    codes = T.IntegralType | T.StringType
    return any(isinstance(source, family) and isinstance(target, family) for family in (T.NumericType, codes))


def _holds(target: T.DataType, frame: DataFrame, field: T.StructField) -> bool:
    if target == field.dataType:
        return True
    lost = column(field.name).isNotNull()
    if _is_convertible(field.dataType, target):
        # Column.try_cast needs Spark 4.
        there = f"try_cast({quoted(field.name)} AS {target.simpleString()})"
        lost = ~F.expr(f"try_cast({there} AS {field.dataType.simpleString()})").eqNullSafe(column(field.name))
    return frame.where(lost).isEmpty()
