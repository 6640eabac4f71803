"""Users' label keywords as rules, and the table that those name."""

from collections.abc import Iterable, Mapping
from numbers import Integral

from pyspark.sql import DataFrame

from rarecut.errors import RarecutError
from rarecut.lake import read_table
from rarecut.model.label_values import plain_label
from rarecut.model.roles import LabelRules

MAX_DELAY = 36_500


def label_settings(
    positive: object,
    label_table: DataFrame | str | None,
    positives_only: bool,
    label_delay: int | None,
    csv_options: Mapping[str, object] | None = None,
) -> tuple[LabelRules, DataFrame | None]:
    """Users' keywords as rules that can be stored, and the label table where it came as a DataFrame."""
    if label_delay is not None and not (isinstance(label_delay, Integral) and 0 <= label_delay <= MAX_DELAY):
        raise RarecutError(f"--label-delay is {label_delay!r}. Give a whole number of days from 0 to {MAX_DELAY:,}.")
    if isinstance(positive, str) or not isinstance(positive, Iterable):
        positive = () if positive is None else (positive,)
    kinds = {plain_label(str(name)): str(name).strip() for name in positive}
    if "" in kinds:
        raise RarecutError("--positive names an empty value, but an empty label is unknown. Remove it from the list.")
    # Under Spark 3.5, a Spark Connect frame is no instance of DataFrame.
    given = label_table if hasattr(label_table, "sparkSession") else None
    rules = LabelRules(
        positive=tuple(kinds.values()),
        label_table=None if label_table is None or given is not None else str(label_table),
        positives_only=positives_only,
        label_delay=label_delay,
        csv_options={key: str(value) for key, value in (csv_options or {}).items()} if label_table is not None else {},
    )
    return rules, given  # type: ignore[return-value]


def label_name(label: str | None, label_table: object, positives_only: bool | None) -> str:
    """A list of positives needs no label column. If it has one all the same, that is called "label"."""
    if label is None and (label_table is None or not positives_only):
        raise RarecutError(
            "Name the label column with --label. Only a --label-table that lists just the positives, with "
            "--positives-only, needs none."
        )
    return "label" if label is None else label


def read_label_table(
    frame: DataFrame, names: Iterable[str | None], rules: LabelRules, given: DataFrame | None
) -> DataFrame | None:
    """The label table, if the rules have one. `names` are the columns that will be asked of it."""
    if rules.positives_only and given is None and rules.label_table is None:
        raise RarecutError("--positives-only describes a label table, and there is none. Name it with --label-table.")
    if rules.positives_only and rules.label_delay is None:
        raise RarecutError(
            "--positives-only counts every row that is not listed as negative, which is wrong for rows whose report "
            "has yet to come. Say how many days that takes with --label-delay."
        )
    if given is None and rules.label_table is not None:
        asked = [name for name in names if name]
        return read_table(frame.sparkSession, rules.label_table, csv_options=rules.csv_options, names=asked)
    return given
