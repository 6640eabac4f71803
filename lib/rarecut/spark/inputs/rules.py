"""A policy's rules on Spark: their lists, read on the driver, and which rule decided each row."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rarecut.columns.working import RULE
from rarecut.errors import RarecutError
from rarecut.filesystem import files
from rarecut.lake import read_table
from rarecut.lake.names import column, is_path
from rarecut.lake.schemas import arrow_schema
from rarecut.model.roles import Roles
from rarecut.model.version import Model
from rarecut.policies import PolicyRules
from rarecut.policies.lists import MOST_ENTRIES, no_list
from rarecut.policies.rulebook import Rulebook
from rarecut.spark.inputs.columns import TEXT, numbered, require_columns
from rarecut.spark.search.plans import map_bundles
from rarecut.spark.workspace import collect_table


def with_list_places(rules: PolicyRules) -> PolicyRules:
    """A night may start in another folder."""
    lists = {name: files.absolute(place) if is_path(place) else place for name, place in rules.lists.items()}
    return rules.model_copy(update={"lists": lists})


def read_lists(
    spark: SparkSession, rules: PolicyRules, roles: Roles, lists: Mapping[str, str] | None = None
) -> Rulebook | None:
    """The rules with their lists as they are now, or None if there are no rules."""

    def other(name: str, place: str) -> pa.Table:
        try:
            return collect_table(read_table(spark, place, timezone=roles.timezone).limit(MOST_ENTRIES + 1))
        except RarecutError as error:
            raise no_list(name, place, str(error).partition(". ")[0]) from None

    lists = rules.used_lists(lists or {})
    return Rulebook.read(rules, roles.time, roles.timezone, lists, other) if rules.rules else None


def read_rulebook(
    rows: DataFrame, rules: PolicyRules, roles: Roles, made: Sequence[str] = (), lists: Mapping[str, str] | None = None
) -> Rulebook | None:
    """As `read_lists`, checked against these rows and the history features that will be `made`."""
    if (book := read_lists(rows.sparkSession, rules, roles, lists)) is None:
        return None
    require_columns(rows, [book.time, *(name for name in book.columns if name in rows.columns)])
    # Only the rules' own columns need a type. The others are there to be suggested.
    types = dict.fromkeys(rows.columns, pa.null()) | dict.fromkeys(made, pa.float32())
    named = arrow_schema(T.StructType([field for field in rows.schema if field.name in book.columns]))
    book.check(pa.schema(types | dict(zip(named.names, named.types, strict=True))))
    return book


def rulebook_of(rows: DataFrame, model: Model, lists: Mapping[str, str] | None = None) -> Rulebook | None:
    return read_rulebook(rows, model.policy.rules, model.roles, model.history_names, lists)


def with_rule(rows: DataFrame, working: Mapping[str, Column], book: Rulebook) -> DataFrame:
    """Only the `working` columns, and RULE."""
    names, columns = numbered(rows, book.columns)

    def decided(bundle: pa.Table) -> list[pa.Array]:
        return [pa.array(book.decide(bundle.select([*names.values()]).rename_columns([*names])))]

    narrow = rows.select(*(value.alias(name) for name, value in working.items()), *columns)
    return map_bundles(narrow, [*working], decided, pa.schema({RULE: pa.int32()}))


def rule_of(scored: DataFrame, prefix: str) -> Column | None:
    """The text of the rule that decided each row, or None for a table without. A user's own `rule` gives nulls."""
    names = prefix + "rule", prefix + "action"
    if not all(name in scored.columns and isinstance(scored.schema[name].dataType, TEXT) for name in names):
        return None
    rule, action = map(column, names)
    return F.when(rule.startswith(F.concat(action, F.lit(": "))), rule)


def precedence_of(rule: Column | None, rules: PolicyRules) -> Column:
    """RULE, from `rule_of`. A rule that the policy lacks counts as none."""
    if rule is None or not rules.rules:
        return F.lit(0)
    return F.coalesce(
        F.create_map(*(F.lit(part) for entry in rules.precedences.items() for part in entry))[rule], F.lit(0)
    )
