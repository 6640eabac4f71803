"""Keys, and the text that stands for a row, for joins and shuffles. columns/ spells them alike."""

from collections.abc import Iterable

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rarecut.columns.keys import INEXACT_DOUBLE, INEXACT_FLOAT, NOT_BLANK, TIDYING, UNTIDY, lost_digits
from rarecut.lake.names import column
from rarecut.model.roles import Roles
from rarecut.policies import PolicyRules
from rarecut.policies.policy import MAX_SEGMENTS, too_many_segments
from rarecut.scoring.decisions import no_categories
from rarecut.spark.inputs.columns import NUMBERS, TEXT, require_columns

FLOATS = (T.FloatType, T.DoubleType)
KEY_TYPES = (*NUMBERS, *TEXT)
ROWS_LOOKED_AT = 100_000


def key_text(frame: DataFrame, name: str) -> Column:
    """Each value in the one spelling by which it is compared; null where there is none."""
    value, held = column(name), frame.schema[name].dataType
    text = value.cast("string")
    if isinstance(held, FLOATS):
        is_whole = (value == F.rint(value)) & (F.abs(value) <= INEXACT_DOUBLE)
        return F.when(is_whole, value.cast("long").cast("string")).when(~F.isnan(value), text)
    if not isinstance(held, (T.DecimalType, *TEXT)):
        return text
    tidied = text
    for pattern, replacement in TIDYING:
        tidied = F.regexp_replace(tidied, pattern, replacement.replace("\\", "$"))
    return F.when(~text.rlike(UNTIDY), text).when(text.rlike(NOT_BLANK), tidied)


def key_hash(frame: DataFrame, name: str) -> Column:
    """Null where there is no key. It runs a job only for a column of floats."""
    require_exact_keys(frame, [name])
    value, held = column(name), frame.schema[name].dataType
    if isinstance(held, TEXT):
        is_key = value.rlike(NOT_BLANK)
    else:
        is_key = value.isNotNull() & ~F.isnan(value) if isinstance(held, FLOATS) else value.isNotNull()
    # As text, a zoned time would follow the session's zone.
    text = F.unix_micros(value).cast("string") if isinstance(held, T.TimestampType) else key_text(frame, name)
    return F.when(is_key, F.xxhash64(text))


def require_exact_keys(frame: DataFrame, names: Iterable[str | None]) -> None:
    """Raise if one of these columns holds a float that may have lost digits. Other types need no job."""
    names = set(names)
    for field in frame.schema:
        if field.name in names and isinstance(field.dataType, FLOATS):
            value = column(field.name)
            limit = INEXACT_DOUBLE if isinstance(field.dataType, T.DoubleType) else INEXACT_FLOAT
            if rounded := frame.where((F.abs(value) >= limit) & ~F.isnan(value)).select(value).first():
                raise lost_digits(field.name, rounded[0])


def require_categories(frame: DataFrame, rules: PolicyRules, table: str = "The table") -> None:
    require_columns(frame, rules.columns, table)
    for name in rules.columns:
        if not isinstance(held := frame.schema[name].dataType, KEY_TYPES):
            raise no_categories(name, held.simpleString())


def check_policy_columns(frame: DataFrame, rules: PolicyRules, table: str = "The table") -> tuple[str, ...]:
    """Returns those that hold text. Far too many segments show in the first rows; the histogram finds any others."""
    require_categories(frame, rules, table)
    require_exact_keys(frame, [rules.segment])
    if rules.segment:
        first = frame.select(key_text(frame, rules.segment).alias("value")).limit(ROWS_LOOKED_AT)
        if first.agg(F.count_distinct("value")).collect()[0][0] > MAX_SEGMENTS:
            raise too_many_segments()
    names = dict.fromkeys(name for name in (*rules.columns, *rules.rule_columns) if name in frame.columns)
    return tuple(name for name in names if isinstance(frame.schema[name].dataType, TEXT))


def coin_text(frame: DataFrame, roles: Roles, value_columns: Iterable[str]) -> Column:
    """What a model's coin hashes."""
    return identity_text(frame, roles.id, value_columns, by_key=roles.coin_keys == "key_text")


def identity_text(frame: DataFrame, id: str | None, value_columns: Iterable[str], *, by_key: bool = False) -> Column:
    """The id as it is written, or `by_key` its key text. Where a row has none, a hash of its values."""
    values = values_hash(frame, value_columns)
    if id is None:
        return values
    if isinstance(frame.schema[id].dataType, T.TimestampType):  # as text it would follow the session's time zone
        return F.coalesce(F.unix_micros(column(id)).cast("string"), values)
    return F.coalesce(key_text(frame, id) if by_key else column(id).cast("string"), values)


def values_hash(frame: DataFrame, names: Iterable[str]) -> Column:
    """Text that depends on these columns' values, and not on their order or on which numeric type holds them."""
    values = []
    for name in sorted(names):
        value, held = column(name), frame.schema[name].dataType
        if isinstance(held, T.NumericType):
            values.append(value.cast("double"))
            if isinstance(held, T.LongType):  # a double merges neighbours above 2 ** 53
                values.append(F.when(~value.between(-(2**53), 2**53), value))
        elif isinstance(held, T.StringType | T.BooleanType | T.DateType | T.TimestampType):
            values.append(value)
        else:  # a map, at any depth, cannot be hashed
            values.append(F.to_json(F.array(value), {"timeZone": "UTC"}))
        values.append(value.isNull())  # the hash alone skips a null
    return F.xxhash64(F.lit(0), *values).cast("string")
