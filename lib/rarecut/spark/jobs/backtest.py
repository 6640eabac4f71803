"""What a model would have caught on past days, had it run then, and what a rival would have with as many alerts."""

import logging
import warnings
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rarecut.checks.findings import Gate
from rarecut.errors import RarecutError, RarecutWarning, option
from rarecut.filesystem import files
from rarecut.filesystem.uris import Location, unique_name
from rarecut.lake import Output
from rarecut.lake.reading import rows_where
from rarecut.model.roles import LabelRules, Roles
from rarecut.model.version import Model
from rarecut.policies.policy import asked_policy
from rarecut.settings.jobs import BacktestSettings
from rarecut.settings.options import job
from rarecut.spark.backtests.catches import RIVAL, Catches, Rival
from rarecut.spark.backtests.figures import BacktestSummary, PreventedRows, Scoreboard
from rarecut.spark.backtests.known import KnownLabels
from rarecut.spark.backtests.replay import PREFIX, Replay, with_recorded
from rarecut.spark.inputs.columns import require_columns
from rarecut.spark.inputs.days import DayRange, today, within_own_days
from rarecut.spark.inputs.label_join import label_name, label_settings, require_unique_ids
from rarecut.spark.inputs.labels import with_labels
from rarecut.spark.inputs.named_labels import with_named_tables
from rarecut.spark.inputs.prevented import MARKS, marked
from rarecut.spark.inputs.rules import read_lists
from rarecut.spark.inputs.sources import SourceTable, repeatable
from rarecut.spark.metrics.evaluation import alert_budget
from rarecut.spark.metrics.rules import rule_figures
from rarecut.spark.nights.published import replacing, survey_table
from rarecut.spark.workspace import staged, workspace_folder
from rarecut.store import Store
from rarecut.training.trained import as_trained

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CADENCE = ("retrain_every", "retune_every", "update_every", "train_days", "window")
log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Backtest:
    """`summary` holds the figures as JSON values: for the whole range, and for each day under "by_day"."""

    result: BacktestSummary

    @cached_property
    def summary(self) -> dict[str, Any]:
        return self.result.model_dump(exclude_unset=True) | self.result.model_dump(include={"input"})

    def plot(self) -> "Figure":
        """The frauds caught so far on each day, and the alerts against the budget."""
        from rarecut.report.backtest_page import plot_backtest

        return plot_backtest(self.result)

    def write_report(self, path: Location) -> None:
        """Write the self-contained HTML report."""
        from rarecut.report.backtest_page import backtest_page

        files.write_bytes(path, backtest_page(self.result).encode())

    def __repr__(self) -> str:
        sides = {"rarecut": self.result.rarecut, "against": self.result.against, "total": self.result.total}
        return f"Backtest(frauds: {', '.join(f'{name}={side.frauds:g}' for name, side in sides.items() if side)})"

    def _repr_html_(self) -> str:
        from rarecut.report.backtest_page import backtest_page
        from rarecut.report.page import framed

        return framed(backtest_page(self.result))


@job
def backtest(input: DataFrame | Location, settings: BacktestSettings) -> Backtest:
    """Replay past days as production would have lived them, each with only the labels that were known by then.

    It runs `train`, `score_to_table`, `retune` and `update` in a scratch store, and changes no other. It needs `id`,
    `time`, the label and `label_delay`, or a `model` that has them.

    Parameters
    ----------
    input : pyspark.sql.DataFrame, str or path
        The rows of the range and of the days before it, which the first model learns from.

    Returns
    -------
    Backtest
        With its `summary`, `plot()` and `write_report(path)`.

    Examples
    --------
    >>> import rarecut.spark as rs
    >>> rows = spark.range(900).selectExpr("id", "date_add('2026-01-01', int(id / 100)) AS day", "id % 100 AS x")
    >>> rows = rows.selectExpr("*", "x >= 90 AS fraud", "x % 20 AS old_score")
    >>> settings = {"id": "id", "time": "day", "label": "fraud", "label_delay": 1, "scorer": "knn", "k": 3}
    >>> rs.backtest(rows, date="2026-01-08..2026-01-09", against="old_score", scaling="none", **settings)
    Backtest(frauds: rarecut=20, against=4, total=20)
    """
    csv_options, model = settings.csv_options, None if settings.model is None else as_trained(settings.model).model
    settings = with_recorded(settings, model) if model else settings
    span, where, zone = DayRange.of(settings.date), settings.where, settings.timezone
    roles, rules, listed = _roles_and_labels(settings)
    if span.last > (newest := (settings.as_of or today(zone)) - timedelta(rules.label_delay or 0)):
        raise RarecutError(
            f"The labels of {span.last} are not known yet, so its alerts cannot be judged. "
            f"End {option('date')} by {newest}."
        )
    frame, table = SourceTable.of(
        input, "backtest", "rarecut.sklearn.AutoClassifier", zone, csv_options, model.csv_reading if model else None
    )
    require_columns(frame, roles.among(frame.columns))
    rival, spark = None if settings.against is None else Rival.of(settings.against, frame, span), frame.sparkSession
    _warn_of_undated_lists(frame, roles, settings)
    kept = settings.decisions and Output(
        spark, settings.decisions, overwrite=settings.overwrite, inputs=[table.name] if table else [], prefix=PREFIX
    )

    with ExitStack() as cleanup:
        folder = files.join(workspace_folder(spark, settings.workspace), f"backtest-{unique_name()}")
        cleanup.callback(files.remove, folder)
        frame = cleanup.enter_context(repeatable(frame, None, folder))
        require_unique_ids(rows_where(frame, where).where(within_own_days(frame, roles, *span)), str(roles.id))
        rules = with_named_tables(rules, listed, folder)

        # Replay.
        replay = Replay(
            frame, settings, KnownLabels(roles, rules, settings.label_time), _set_aside(rival, settings, model), folder
        )
        steps, nights = replay.run(span)
        scored, last = replay.scored(), Store(replay.store).load(check_index=False)
        decided, policy = scored.drop(PREFIX + "score_date"), last.policy.rules

        # Judge, by every label that is known now.
        log.info("Counting what was caught")
        if rival:
            scored = cleanup.enter_context(staged(rival.beside(scored, frame, where, span, last), folder))
        judged = with_labels(
            scored, roles, rules, as_of=settings.as_of, both_classes=False, usual_rate=last.positive_rate
        )
        losses = replacing(survey_table(kept, last).get(None), decided, last, None, None)[1] if kept else []
        faults = Gate(settings.strict, settings.accept).enforce([*judged.faults, *losses])["faults"]
        if kept:
            kept.publish(decided)
        catches = Catches.of(judged.frame, roles, policy, F.col(RIVAL) if rival else None)
        besides = rule_figures(judged.frame, roles, policy, PREFIX, len(catches.days))
        if replay.prevents:
            ((rows, controls),) = marked(decided, PREFIX, settings.prevents).agg(*map(F.count, MARKS)).collect()
            besides["prevented"] = PreventedRows(rows=rows, controls=controls)

    days, card = catches.days, policy.case or roles.group
    budget = _budget(settings, alert_budget(last, days["weight"].sum(), len(days)) + policy.unusual)
    counted = [name for name, column in (("frauds", roles.label), ("cards", card), ("money", roles.amount)) if column]
    board = Scoreboard(catches, budget, counted)
    result = BacktestSummary(
        date=f"{span.first}..{span.last}",
        days=len(days),
        rows=int(days["rows"].sum()),
        label=roles.label,
        label_delay=rules.label_delay,
        unlabelled=judged.unlabelled,
        card=card,
        case=policy.case,
        budget=budget,
        total=board.total(),
        rarecut=board.side(catches.ours),
        by_day=list(board.by_day(nights)),
        cadence={name: getattr(settings, name) for name in CADENCE},
        steps=steps,
        faults=faults,
        input=table,
        **besides,
        **(board.against(rival, catches.theirs) if rival else {}),
    )
    if result.against and result.against.unscored:
        lacking = f"{result.against.name!r} has no score for {result.against.unscored:,} row(s) or case(s)"
        warnings.warn(f"{lacking}, so the rival could not alert on them.", RarecutWarning, stacklevel=3)
    if settings.report:
        Backtest(result).write_report(settings.report)
    return Backtest(result)


def _roles_and_labels(settings: BacktestSettings) -> tuple[Roles, LabelRules, Any]:
    needs = {"id": "which row is which", "time": "each row's day", "label_delay": "how many days a label takes, or 0"}
    for name, need in needs.items():
        if name not in settings.given:
            raise RarecutError(
                f"A backtest must know {need}. Give {option(name)}, or a {option('model')} that has it.", field=name
            )
    listed, only = settings.label_table, settings.positives_only
    named = {
        name: getattr(settings, name) for name in ("id", "time", "time_unit", "timezone", "group", "weight", "amount")
    }
    roles = Roles.of((), label=label_name(settings.label, listed, only), **named)
    return roles, *label_settings(settings.positive, listed, only, settings.label_delay, settings.csv_options)


def _warn_of_undated_lists(frame: DataFrame, roles: Roles, settings: BacktestSettings) -> None:
    book = read_lists(frame.sparkSession, asked_policy(settings)[0], roles)
    for name, entries in book.lists.items() if book else ():
        if not entries.is_dated:
            message = (
                f"The list {name!r} has no dates, so every replayed day knows all that it holds now, which may flatter "
                "its rule. Give it a column 'from', with the time when each entry was added."
            )
            warnings.warn(message, RarecutWarning, stacklevel=4)


def _set_aside(rival: Rival | None, settings: BacktestSettings, model: Model | None) -> list[str]:
    """A rival's scores are no feature, unless the settings or the model use that column anyway, as the amount."""
    used = [
        *settings.column_names,
        *settings.history_of,
        *(model.scorer.space.columns if model and model.scorer else ()),
    ]
    return [rival.name] if rival and rival.model is None and rival.name not in used else []


def _budget(settings: BacktestSettings, tuned: float) -> float:
    if settings.exact_alerts is not None:
        return settings.exact_alerts
    return tuned if settings.max_alerts is None else min(tuned, settings.max_alerts)
