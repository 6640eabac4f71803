"""The options of each step. A class's docstring heads its flags in --help and in the reference."""

from collections.abc import Callable
from datetime import date
from typing import Any, Literal, get_args

from rarecut.settings.options import Settings, declare
from rarecut.settings.values import (
    Choice,
    ColumnName,
    ColumnNames,
    FaultNames,
    Formula,
    HistoryList,
    LabelValues,
    NamedTables,
    Number,
    OneDay,
    Pairs,
    Place,
    Size,
    Switch,
    Table,
    Tables,
    Text,
    Texts,
    Whole,
    Zone,
    size_in_bytes,
)

FaultKind = Literal[
    # Of a night.
    "columns",
    "alerts",
    "unscored",
    "repeated_ids",
    "partial_day",
    "empty_days",
    "case_key",
    "past",
    "rerun",
    # Of labels, and of the evidence for a cut.
    "stale_labels",
    "no_join",
    "segment",
    "broken_nights",
    # Of a new model.
    "leak",
    "chance",
    "blend",
]
CENTURY = 36_500  # days
ALERT_COUNT = Whole(0, 10_000_000)  # one task sorts this many


class TableSettings(Settings):
    """The input"""

    where: str | None = declare(Text("SQL"), "Use only the rows that meet this condition. The rest are still history.")
    csv_options: dict[str, str] = declare(
        Pairs(), "Spark's options for a CSV input, past or label table, such as `sep`. The model remembers them."
    )


class WorkspaceSettings(Settings):
    """Scratch files"""

    workspace: str | None = declare(
        Place("DIR"), "On a cluster, a scratch folder that the driver and the workers both see."
    )


class ColumnSettings(Settings):
    """The rows"""

    id: str | None = declare(ColumnName(), "The column that identifies a row.", unset="the row's values")
    time: str | None = declare(
        ColumnName(), "When each row happened: a timestamp, date or ISO text, or two columns as `date,clock`."
    )
    time_unit: str | None = declare(Choice("s", "ms", "us"), "The time is a number that counts these from 1970.")
    timezone: str = declare(Zone(), "Where days begin and end.", "UTC")


class WeightSettings(Settings):
    """Weights and money"""

    weight: str | None = declare(ColumnName(), "How many rows each one stands for, in sampled data.")
    amount: str | None = declare(ColumnName(), "The money at stake in each row.")


class LabelSettings(Settings):
    """Labels"""

    label: str | None = declare(
        ColumnName(), "The label: 0/1, true/false or yes/no. Null is unknown. A table of {positives_only} needs none."
    )
    positive: tuple[str, ...] = declare(LabelValues("A,B"), "The label's rare values. All others are then normal.")
    label_table: Any = declare(
        Tables("T"), "Take the labels from this table, joined on the id. Of several, the later wins."
    )
    positives_only: bool = declare(Switch(), "A row that the label table lacks is normal. Needs {label_delay}.")
    label_delay: int | None = declare(
        Whole(0, CENTURY, "DAYS"), "The days that a label takes to arrive. Newer rows are left out."
    )
    as_of: date | None = declare(OneDay(), "The day that the delay counts back from.", unset="today")


class FeatureSettings(Settings):
    """Features"""

    features: tuple[str, ...] = declare(
        ColumnNames("A,B"), "The columns to compare rows by.", unset="all but identifiers and those with a role"
    )
    exclude: tuple[str, ...] = declare(ColumnNames("A,B"), "Columns to leave out of the features.")
    categorical: tuple[str, ...] = declare(ColumnNames("A,B"), "Columns of whole numbers that are codes, not amounts.")
    group: str | None = declare(
        ColumnName(),
        "A column such as the card, whose rows are not each other's neighbours in tuning.",
        unset="the first key of the case or history with 20 values or more",
    )


class HistorySettings(Settings):
    """History"""

    history: tuple[str | tuple[str, ...], ...] = declare(
        HistoryList("A,B"), "Compare each row with these keys' earlier rows. `card+merchant` is a pair. Needs {time}."
    )
    windows: tuple[str, ...] = declare(
        HistoryList("W,W"), "How far back history looks, in whole s, m, h, d or w.", ("1h", "1d", "7d", "30d")
    )
    history_of: tuple[str, ...] = declare(
        HistoryList("A,B"), "More numbers to compare with their past, as {amount} is."
    )
    label_time: str | None = declare(
        ColumnName(), "When each label arrived. Without {label_delay}, the delay is measured from this."
    )
    past: Any = declare(Table(), "Take history from this table and the chosen rows.", unset="the whole input")


class PlanSettings(Settings):
    """The plan"""

    plan: str = declare(
        Choice("auto", "replicated", "sharded"),
        "Whether each worker holds the whole index, or rows travel to its shards.",
        "auto",
    )
    index_memory: str | int = declare(Size(), "The most index that one worker holds.", "256MB")

    @property
    def index_bytes(self) -> int:
        return size_in_bytes(self.index_memory)


class SearchSettings(PlanSettings):
    """The scorer"""

    scorer: str = declare(
        Choice("auto", "knn", "snn", "stacked"),
        "How neighbours become a score. `auto` tries each on held-out rows.",
        "auto",
    )
    screen: str | float = declare(
        Number("auto|off|SHARE", 0, 1, excluded=0, words=("auto", "off")),
        "Small trees look at every row, and only this share is searched. For the stacked scorer.",
        "auto",
    )
    blend: str | None = declare(
        ColumnName(), "Another model's out-of-fold score, to stack with ours. Scoring needs it."
    )
    k: int | str = declare(Whole(1, 10_000, "auto|N", ("auto",)), "The number of neighbours.", "auto")
    scaling: str = declare(Choice("auto", "standard", "learned", "none"), "How much each feature counts.", "auto")
    metric: str = declare(Choice("euclidean", "cosine"), "The distance between two rows.", "euclidean")
    hash: str = declare(Choice("learned", "pstable", "hyperplane"), "How rows are put into buckets.", "learned")
    fidelity: float = declare(
        Number("F", 0, 1, excluded=0), "The share of scores within 2% of exact search's. 1 is exact.", 0.95
    )
    max_reference: int | None = declare(
        Whole(1), "Index about this many rows: every rare one, and a weighted sample of the rest."
    )
    snn_loss: str | None = declare(
        Text("M"), "The measure that SNN's weights are trained for, or `roc_auc`.", unset="the goal's"
    )
    subsets: int = declare(Whole(1, 256), "How many samples SNN's weights are averaged over.", 4)
    seed: int = declare(Whole(0, 2**31 - 1), "For samples, hashes and the coin.", 0)


class GoalSettings(Settings):
    """The goal"""

    measure: str | Callable[..., Any] | None = declare(
        Formula(),
        "What the cut maximises: a name such as `f2`, or arithmetic on tn, fp, fn and tp.",
        unset="f1, or recall under an alert budget",
    )
    constraints: tuple[str, ...] = declare(
        Texts("C"), "Bounds on alert_rate, alerts_per_day, fpr, precision or recall, such as `alerts_per_day <= 200`."
    )
    confidence: float | None = declare(
        Number("P", 0.5, 1, excluded=1), "How surely a cap, a budget or a recall floor must hold on new data."
    )
    coin: bool = declare(Switch(), "Whether a share of the rows tied at the cut may be flagged.", True)


class PolicySettings(Settings):
    """The policy"""

    rules: tuple[str, ...] = declare(
        Texts("R"), "Decide before any cut, such as `block: amount > 10000`. The first match wins. `none` clears them."
    )
    lists: dict[str, str] = declare(
        NamedTables(), "A list for a rule such as `pass: merchant in NAME`, read every run."
    )
    unusual: int = declare(Whole(0, 10_000), "Also flag so many rows a day that are least like any normal one.", 0)
    bands: tuple[str, ...] = declare(
        Texts("B"), "Actions with bounds on their own rows, strictest first, such as `block: precision >= 0.95`."
    )
    prevents: tuple[str, ...] = declare(
        Texts("BAND"),
        "A band whose action prevents the outcome, as `block` and `decline` do. `none` says that none does.",
    )
    control: float = declare(
        Number("SHARE", 0, 1, excluded=1), "Let this share of a preventing band through, to learn its outcomes.", 0.0
    )
    segment: str | None = declare(ColumnName(), "Give each value its own cut, under the one goal.")
    segment_constraints: tuple[str, ...] = declare(
        Texts("C"), "Bounds on every segment, or with a name on one, such as `DE: alerts_per_day <= 20`."
    )
    case: str | None = declare(ColumnName(), "One alert a day at most for each value, such as the card.")
    quiet_days: int = declare(Whole(0, 366), "A case raises no new alert for so many days after one.", 0)
    rank_by: str = declare(
        Choice("score", "expected_loss"), "What the cuts apply to: the score, or probability times amount.", "score"
    )


class AlertSettings(Settings):
    """Alerts"""

    max_alerts: int | None = declare(ALERT_COUNT, "A hard cap: only so many of the highest scores stay flagged.")
    exact_alerts: int | None = declare(ALERT_COUNT, "Flag exactly so many of each day's highest, wherever the cut is.")


class OutputSettings(Settings):
    """The scored table's columns"""

    keep: tuple[str, ...] = declare(ColumnNames("A,B"), "Input columns to copy, beside those with a role.")
    explain: int = declare(Whole(0, 100), "Give each flagged row so many of its nearest known rare rows.", 0)
    reasons: int = declare(Whole(0, 100), "Give each flagged row up to so many reasons, in words.", 0)
    probability: bool = declare(Switch(), "Add each row's calibrated probability of being rare.")
    prefix: str = declare(Text("TEXT"), "Goes before the names of the added columns.", "")


class CheckSettings(Settings):
    """Checks"""

    strict: bool = declare(Switch(), "Stop also at what has only changed, such as shifted values.")
    accept: tuple[str, ...] = declare(
        FaultNames(get_args(FaultKind)), "Faults to let through and record, each as `KIND` or `KIND:COLUMN`."
    )


class DriftSettings(Settings):
    """Limits on a night"""

    min_rows: int | None = declare(Whole(1), "With fewer rows, the data is not ready.", unset="1")
    max_drift: float | None = declare(
        Number("PSI", 0), "Stop past this shift in the scores, or in a feature's missing and new values. Try 0.25."
    )
    max_alert_ratio: float | None = declare(
        Number("R", 1), "Stop at so many times the tuned alert rate, or at that fraction of it."
    )
    max_column_drift: float | None = declare(
        Number("PSI", 0), "Stop if a feature breaks, or its values shift past this. Try 0.25."
    )
