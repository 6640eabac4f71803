"""Each job's settings: those of its steps, and a few that are its alone."""

import datetime
import math
from typing import Any

from rarecut.settings.options import REQUIRED, declare, reworded
from rarecut.settings.steps import (
    CENTURY,
    AlertSettings,
    CheckSettings,
    ColumnSettings,
    DriftSettings,
    FeatureSettings,
    GoalSettings,
    HistorySettings,
    LabelSettings,
    OutputSettings,
    PlanSettings,
    PolicySettings,
    SearchSettings,
    TableSettings,
    WeightSettings,
    WorkspaceSettings,
)
from rarecut.settings.values import (
    Anything,
    Choice,
    ColumnName,
    DayOrRange,
    Number,
    Place,
    RelativeDay,
    Switch,
    Table,
    Whole,
)

Days = datetime.date | tuple[datetime.date, datetime.date]
A_MODEL = "TrainedModel, str or path"
SOME_DAYS = Whole(1, CENTURY, "DAYS")


class CutSettings(
    TableSettings, LabelSettings, WeightSettings, GoalSettings, PolicySettings, CheckSettings, WorkspaceSettings
):
    """What every job that chooses a cut takes."""


class TrainSettings(ColumnSettings, CutSettings, FeatureSettings, HistorySettings, SearchSettings):
    scored: Any = declare(Table(), "What was decided: a row whose outcome was prevented there has no label.")
    train_days: int | None = declare(SOME_DAYS, "Train on so many of the latest days with known labels.", unset="all")
    model: str | None = declare(Place("DIR"), "A store to add the new version to.")
    promote_if_better: bool = declare(
        Switch(), "Hold back the latest days with known labels, and promote only on a clear gain on those."
    )


class AddHistorySettings(
    HistorySettings, ColumnSettings, WeightSettings, LabelSettings, CheckSettings, without=("weight", "as_of")
):
    history: tuple[str | tuple[str, ...], ...] = reworded(HistorySettings.history, default=REQUIRED)
    time: str = reworded(ColumnSettings.time, default=REQUIRED)
    label_delay: int | None = reworded(LabelSettings.label_delay, "The days after which a row's label is known.")
    label_time: str | None = reworded(HistorySettings.label_time, "When each label arrived.")
    categorical: tuple[str, ...] = reworded(FeatureSettings.categorical)
    scored: Any = reworded(TrainSettings.scored)
    prevents: tuple[str, ...] = reworded(PolicySettings.prevents)


class TuneSettings(ColumnSettings, CutSettings, without=("unusual",)):
    score: str = declare(ColumnName(), "The scores, where higher means more likely rare.", REQUIRED)
    model: str | None = declare(Place("DIR"), "A store to add the cut to, for scoring to apply.")
    promote: bool = declare(Switch(), "Make the new version current. A store's first is anyway, if it is sound.")
    seed: int = reworded(SearchSettings.seed)


class RetuneSettings(
    CutSettings,
    from_model={*LabelSettings.options, *WeightSettings.options, *GoalSettings.options, *PolicySettings.options}
    - {"as_of"},
):
    window: int | None = declare(SOME_DAYS, "Retune on so many days, up to the latest with known labels.", unset="all")
    source: Any = declare(
        Table(), "The table that was scored, for a column that was not kept.", unset="the one that training read"
    )
    past: Any = reworded(HistorySettings.past, "The earlier rows, if {source} lacks them.", unset=None)
    dry_run: bool = declare(Switch(), "Say what would happen, and write nothing.")
    prefix: str = reworded(OutputSettings.prefix, "The prefix that the table was scored with.")


class EvaluateSettings(
    TableSettings,
    ColumnSettings,
    LabelSettings,
    WeightSettings,
    CheckSettings,
    WorkspaceSettings,
    from_model=("id", "time", "timezone", "label", "positive", "label_delay", "weight", "amount"),
):
    model: Any = declare(Anything("DIR", A_MODEL), "The model that scored the table. It names the columns and labels.")
    group: str | None = reworded(FeatureSettings.group, "Rank these, such as cards, for the daily top.", unset=None)
    by: str | None = declare(ColumnName(), "Give each value's alert rate, false alert rate and recall, with intervals.")
    prevents: tuple[str, ...] = reworded(PolicySettings.prevents, unset="the model's")
    top: int = declare(Whole(1, 100_000), "Give the precision among so many of each day's highest scores.", 100)
    review_cost: float | None = declare(
        Number("MONEY", 0, excluded=math.inf), "What an alert costs, for the money saved.", unset="the goal's, else 0"
    )
    allow_in_sample: bool = declare(Switch(), "Count the rows that a model with no days trained on.")
    prefix: str = reworded(RetuneSettings.prefix)
    report: str | None = declare(Place("FILE.html"), "Write a self-contained report here.")


class ScoreSettings(OutputSettings, AlertSettings, PlanSettings, CheckSettings):
    version: int | None = declare(Whole(1), "The model version.", unset="the current one")
    date: Days | RelativeDay | None = declare(
        DayOrRange("DAY"), "Score only this day, or a range such as `2026-03-01..2026-03-31`, in the model's zone."
    )
    past: Any = reworded(HistorySettings.past)
    quiet_days: int | None = reworded(PolicySettings.quiet_days, default=None, unset="the model's")
    prevents: tuple[str, ...] = reworded(PolicySettings.prevents, unset="the model's")
    control: float | None = reworded(PolicySettings.control, default=None, unset="the model's")
    lists: dict[str, str] = reworded(PolicySettings.lists, unset="the model's")
    unusual: int | None = reworded(PolicySettings.unusual, default=None, unset="the model's")
    scored: Any = reworded(TrainSettings.scored, "Earlier decisions, so that history has no label for a prevented row.")
    allow_in_sample: bool = declare(Switch(), "Score days that the model trained on, whose scores flatter it.")
    staging: str | None = reworded(WorkspaceSettings.workspace)


class NightSettings(TableSettings, ScoreSettings, DriftSettings, without=("scored",)):
    version: int | None = reworded(ScoreSettings.version, unset="the one that first scored the day, else the current")
    date: Days | RelativeDay | None = declare(
        DayOrRange("DAY", relative=True),
        "Replace only `YYYY-MM-DD`, `FIRST..LAST` or `yesterday`, in the model's zone. `today` adds what is new. "
        "`yesterday@2025-03-02T02:00:00` counts back from that time, in UTC unless it has an offset.",
        unset="the whole table",
    )
    late_days: int = declare(Whole(0, 366), "Add the late rows of so many published days before {date}.", 3)
    date_partition: str | None = declare(ColumnName(), "The input's partition column of days, so that few are opened.")
    output_format: str | None = declare(
        Choice("parquet", "delta", "iceberg"), "The scored table's format.", unset="what is there, else parquet"
    )
    overwrite: bool = declare(Switch(), "Allow a whole table to be replaced, whatever rows or columns that drops.")
    staging: str | None = reworded(WorkspaceSettings.workspace, unset="beside the output")
    report: str | None = declare(Place("FILE.html"), "Write the queue here, and beside it FILE.csv for verdicts.")
    unmask: bool = declare(Switch(), "Show card and person numbers whole, not just their last four digits.")


class BacktestSettings(TrainSettings, AlertSettings, without=("scored",)):
    date: Days = declare(
        DayOrRange("FIRST..LAST"), "The days to replay. The first model learns from those before.", REQUIRED
    )
    model: Any = declare(Anything("DIR", A_MODEL), "Train with this model's settings, but for those that are given.")
    against: Any = declare(
        Anything("COL|DIR", A_MODEL), "A rival with as many alerts each day: a column of scores, or an older model."
    )
    retrain_every: int = declare(Whole(0, CENTURY, "DAYS"), "Train again after so many days. 0 is never.", 0)
    retune_every: int = declare(Whole(0, CENTURY, "DAYS"), "Retune the cut after so many days. 0 is never.", 7)
    update_every: int = declare(Whole(0, CENTURY, "DAYS"), "Add the new frauds after so many days. 0 is never.", 0)
    window: int | None = reworded(RetuneSettings.window)
    as_of: datetime.date | None = reworded(LabelSettings.as_of, "The day whose labels judge the result.")
    decisions: str | None = declare(Place("T"), "Keep the replayed scored table here, with the prefix `rarecut_`.")
    overwrite: bool = reworded(NightSettings.overwrite)
    report: str | None = reworded(EvaluateSettings.report)


class ExplainSettings(TableSettings, CheckSettings):
    row: Any = declare(Anything("ID", "str or int"), "The row's id.", REQUIRED)
    scored: Any = declare(Table(), "The scored table, to explain the decision as it was published.")
    version: int | None = reworded(ScoreSettings.version, unset="the one that decided the row, else the current")
    reasons: int = reworded(OutputSettings.reasons, "Give so many reasons at most.", default=5)
    past: Any = reworded(HistorySettings.past)
    lists: dict[str, str] = reworded(ScoreSettings.lists)
    prefix: str = reworded(RetuneSettings.prefix)
    report: str | None = reworded(EvaluateSettings.report)
    unmask: bool = reworded(NightSettings.unmask)
