"""Each row's label as a kind: 0 for normal, 1 and up for the rare kinds, null for unknown.

Labels may arrive in tables of their own, which are joined on the id. Where two disagree, the later one wins.
"""

import re
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rarecut.columns.keys import NO, YES, ZERO_FRACTION, lists_bare_ids, plain_label, unreadable_label
from rarecut.columns.times import DATE_ALONE
from rarecut.columns.working import KIND, LISTED
from rarecut.errors import RarecutError, option
from rarecut.filesystem import files
from rarecut.history.events import ARRIVAL
from rarecut.lake import read_table
from rarecut.lake.days import TimeColumn
from rarecut.lake.names import column, is_path
from rarecut.model.roles import LabelRules, Roles
from rarecut.settings.steps import LabelSettings
from rarecut.settings.values import is_frame
from rarecut.spark.history.features import history_time
from rarecut.spark.inputs.columns import TEXT, require_columns
from rarecut.spark.inputs.keys import key_text, require_exact_keys
from rarecut.spark.inputs.verdicts import with_verdicts_as_labels

UNREADABLE = -1
UNREADABLE_ARRIVAL = 2**62  # later than any row, so such a label is never used
JOIN_KEY = "_rarecut_label_id"
SOURCE = "_rarecut_label_source"  # where several label tables are read as one, the place of an entry's own
_WINS = "_rarecut_label_wins"


def label_settings(
    positive: object,
    label_table: Any,
    positives_only: bool,
    label_delay: int | None,
    csv_options: Mapping[str, object] | None = None,
) -> tuple[LabelRules, Any]:
    """Users' keywords as rules that can be stored, and what `unnamed` gives of the label tables."""
    asked = LabelSettings(positive=positive, label_table=label_table, label_delay=label_delay)
    given = unnamed(asked.label_table)
    rules = LabelRules(
        positive=tuple({plain_label(name): name.strip() for name in asked.positive}.values()),
        label_table=asked.label_table if given is None else None,
        positives_only=positives_only,
        label_delay=asked.label_delay,
        csv_options={key: str(value) for key, value in (csv_options or {}).items()} if label_table is not None else {},
    )
    return rules, given


def each_table(tables: Any) -> tuple[Any, ...]:
    return tables if isinstance(tables, tuple) else () if tables is None else (tables,)


def unnamed(tables: Any) -> Any:
    """The label table, or the tuple of them, if any is a DataFrame, which rules cannot hold. Otherwise None."""
    return tables if any(map(is_frame, each_table(tables))) else None


def from_any_folder(rules: LabelRules) -> LabelRules:
    """With its tables' paths absolute."""
    names = [files.absolute(name) if is_path(name) else name for name in each_table(rules.label_table)]
    return rules.model_copy(update={"label_table": LabelSettings(label_table=names or None).label_table})


def label_name(label: str | None, label_table: object, positives_only: bool | None) -> str:
    """A list of positives needs no label column. If it has one all the same, that is called "label"."""
    if label is None and (label_table is None or not positives_only):
        raise RarecutError(
            f"Name the label column with {option('label')}. Only a {option('label_table')} that lists just the "
            f"positives, with {option('positives_only')}, needs none."
        )
    return "label" if label is None else label


def read_label_table(
    frame: DataFrame, names: Sequence[str | None], rules: LabelRules, given: Any, zone: str = "UTC"
) -> DataFrame | None:
    """The label table, if the rules have one. `names` are those of its id, its label and any label time.

    Several come as one, with the id, the label as text, KIND, SOURCE and, given a label time, ARRIVAL.
    """
    if rules.positives_only and given is None and rules.label_table is None:
        raise RarecutError(
            f"{option('positives_only')} describes a label table, and there is none. Name it with "
            f"{option('label_table')}."
        )
    if rules.positives_only and rules.label_delay is None:
        raise RarecutError(
            f"{option('positives_only')} counts every row that is not listed as negative, which is wrong for rows "
            f"whose report has yet to come. Say how many days that takes with {option('label_delay')}."
        )
    asked, spark = [name for name in names if name], frame.sparkSession
    tables = [
        table if is_frame(table) else read_table(spark, table, csv_options=rules.csv_options, names=asked)
        for table in each_table(rules.label_table if given is None else given)
    ]
    tables = [with_verdicts_as_labels(table, names, rules.positive) for table in tables]
    if len(tables) < 2:
        return next(iter(tables), None)

    id, label, time = (*names, None)[:3]
    keys = [comparable_ids(frame, table, id)[1] for table in tables]
    if len({table.select(key).schema[0].dataType for table, key in zip(tables, keys, strict=True)}) > 1:
        keys = [key_text(table, str(id)) for table in tables]

    def entries(place: int, table: DataFrame) -> DataFrame:
        title = f"Label table {place + 1}"
        text = column(str(label)).cast("string") if label in table.columns else F.lit("")
        columns = {str(id): keys[place], label or "_rarecut_label": text, SOURCE: F.lit(place)}
        columns[KIND] = listed_kind(table, label, rules, title).cast("int")
        if time:
            columns[ARRIVAL] = arrival_of(table, time, zone, title)
        return table.select(*(value.alias(name) for name, value in columns.items()))

    return reduce(lambda first, second: first.union(second), map(entries, range(len(tables)), tables))


def without_overruled(labels: DataFrame, id: str | None, says: Column) -> DataFrame:
    """Less the entries that a later table contradicts. Those that agree stay, as one may have come first."""
    if SOURCE not in labels.columns:
        return labels
    kind, same_id = F.col(KIND), Window.partitionBy(column(str(id)))
    latest = F.max(F.when(kind.isNotNull(), F.struct(F.col(SOURCE), says.alias("says")))).over(same_id)
    wins = latest.isNull() | (latest[SOURCE] == F.col(SOURCE)) | (latest["says"] == says) | (kind == UNREADABLE)
    return labels.withColumn(_WINS, wins).where(_WINS).drop(_WINS)


def disagreements(labels: DataFrame, id: str) -> int:
    """The ids to which several tables give different labels."""
    kinds = labels.groupBy(column(id)).agg((F.min(KIND) != F.max(KIND)).alias(_WINS))
    return kinds.where(_WINS).count()


def label_kind(frame: DataFrame, label: str, positive: Sequence[str] = (), table: str = "The table") -> Column:
    """The kind of each row, without running a job. Where labels are binary, any other value is UNREADABLE."""
    require_columns(frame, [label], table)
    held, value = frame.schema[label].dataType, column(label)
    if not isinstance(held, T.NumericType | T.BooleanType | T.StringType | T.NullType):
        raise RarecutError(
            f"The label {label!r} holds {held.simpleString()}. Give {option('label')} numbers, booleans or text."
        )
    if isinstance(held, T.FloatType | T.DoubleType):
        value = F.when(~F.isnan(value), value)
    if not positive and isinstance(held, T.BooleanType):
        return value.cast("int")
    if not positive and isinstance(held, T.NumericType):
        return F.when(value == 0, 0).when(value == 1, 1).when(value.isNotNull(), UNREADABLE)

    text = F.regexp_replace(F.lower(F.trim(value.cast("string"))), ZERO_FRACTION, "")
    if positive:
        known = F.coalesce(
            *(F.when(text == plain_label(name), class_index) for class_index, name in enumerate(positive, 1)), F.lit(0)
        )
    else:
        known = F.when(text.isin(*NO), 0).when(text.isin(*YES), 1).otherwise(UNREADABLE)
    return F.when(text != "", known)


def require_unique_ids(frame: DataFrame, id: str) -> None:
    is_text = isinstance(frame.schema[id].dataType, TEXT)
    repeats = (
        frame.groupBy((key_text(frame, id) if is_text else column(id)).alias("id"))
        .count()
        .where(F.col("id").isNull() | (F.col("count") > 1))
    )
    for value, rows in repeats.orderBy("id").take(1):
        fault = f"is null in {rows:,} row(s)" if value is None else f"holds {value!r} in {rows:,} rows"
        if is_text:
            fault += " (blank text is null, and leading zeros and outer spaces do not count)"
        raise RarecutError(
            f"The id column {id!r} {fault}, but each row needs an id of its own. "
            f"Remove those rows ({option('where')} can), or name another column with {option('id')}."
        )


def join_labels(frame: DataFrame, labels: DataFrame, roles: Roles, rules: LabelRules) -> DataFrame:
    """The frame with KIND and LISTED. A label may be listed twice, so long as both entries agree."""
    labels = without_overruled(labels, roles.id, F.col(KIND))
    key, listed_key = comparable_ids(frame, labels, roles.id)
    class_index = listed_kind(labels, roles.label, rules)
    value = column(roles.label).cast("string") if roles.label in labels.columns else F.lit("")
    by_id = labels.groupBy(listed_key.alias(JOIN_KEY)).agg(
        F.min(class_index).alias(KIND),
        F.max(class_index).alias("greatest"),
        F.min(F.when(class_index == UNREADABLE, value)).alias("unreadable"),
    )
    faulty = F.col(JOIN_KEY).isNull() | (F.col(KIND) == UNREADABLE) | (F.col(KIND) != F.col("greatest"))
    for fault in by_id.where(faulty).orderBy(JOIN_KEY).take(1):
        if fault[JOIN_KEY] is None:
            raise RarecutError(f"The label table has rows whose id {roles.id!r} is null. Remove them, or fill them in.")
        if fault.unreadable is not None:
            raise unreadable_label(roles.label, fault.unreadable)
        raise RarecutError(
            f"The label table gives conflicting labels to id {fault[JOIN_KEY]!r}. "
            "Keep one label an id, such as the latest."
        )
    return with_listed(frame, key, by_id.select(JOIN_KEY, KIND), rules)


def listed_kind(labels: DataFrame, label: str | None, rules: LabelRules, table: str = "The label table") -> Column:
    """The kind of each row of a label table."""
    if SOURCE in labels.columns:
        return F.col(KIND)
    if lists_bare_ids(labels.columns, label, rules.positives_only, rules.positive):
        return F.lit(1)
    if not label:
        raise RarecutError(f"The label table needs the name of its label column. Give it with {option('label')}.")
    return label_kind(labels, label, rules.positive, table)


def arrival_of(frame: DataFrame, name: str, zone: str, table: str) -> Column:
    """In microseconds since 1970. A label dated with a day alone may have come at its last instant."""
    if SOURCE in frame.columns:
        return F.col(ARRIVAL)
    require_columns(frame, [name], table)
    time = history_time(frame, name, zone, "label_time")
    if not isinstance(time.held, T.DateType | T.StringType):
        return time.micros
    end_of_day = TimeColumn(F.date_add(time.day, 1), T.DateType(), zone).micros - 1
    if isinstance(time.held, T.DateType):
        return end_of_day
    arrival = F.when(time.unreadable.isNotNull(), UNREADABLE_ARRIVAL)
    return arrival.when(time.value.rlike(DATE_ALONE), end_of_day).otherwise(time.micros)


def with_listed(frame: DataFrame, key: Column, by_id: DataFrame, rules: LabelRules) -> DataFrame:
    """The frame with LISTED and the columns of `by_id`, which has one row for each JOIN_KEY."""
    joined = frame.withColumn(JOIN_KEY, key).join(by_id.withColumn(LISTED, F.lit(True)), JOIN_KEY, how="left")
    if rules.positives_only:
        joined = joined.withColumn(KIND, F.when(F.col(LISTED), F.col(KIND)).otherwise(0))
    return joined.drop(JOIN_KEY)


def no_join(frame: DataFrame, labels: DataFrame, id: str, table: str) -> tuple[str, bool]:
    """What to say where no id joins, and whether the two tables' ids are at least written alike."""
    unlisted, listed = (rows.agg(F.min(column(id).cast("string"))).collect()[0][0] for rows in (frame, labels))
    if listed is None:
        return f"The label table, {table}, has no rows. Check its feed.", True
    message = (
        f"No id in the label table matches one in the table: {id!r} holds {unlisted!r} in the table, and {listed!r} "
        f"in {table}. Check that both write their ids alike, and cover the same days."
    )
    return message, re.sub(r"\d+", "0", unlisted or "") == re.sub(r"\d+", "0", listed)


def comparable_ids(
    frame: DataFrame, labels: DataFrame, id: str | None, noun: str = "label table"
) -> tuple[Column, Column]:
    """Each table's side of the join. Spark would compare text with a number as doubles, which loses 64-bit ids."""
    if id is None:
        raise RarecutError(
            f"{option('label_table')} is joined on the id, and there is none. Name the id column with {option('id')}."
        )
    require_columns(frame, [id])
    require_columns(labels, [id], f"The {noun}")
    types = [table.schema[id].dataType for table in (frame, labels)]
    if all(isinstance(held, T.IntegralType) for held in types):
        return column(id), column(id)
    if all(isinstance(held, (T.NumericType, *TEXT)) for held in types):
        for table in (frame, labels):
            require_exact_keys(table, [id])
        return key_text(frame, id), key_text(labels, id)
    if types[0] == types[1]:
        return column(id), column(id)
    raise RarecutError(
        f"The id {id!r} is {types[0].simpleString()} in the table but {types[1].simpleString()} in the {noun}, "
        "and these cannot be matched exactly. Store both as text or as whole numbers."
    )
