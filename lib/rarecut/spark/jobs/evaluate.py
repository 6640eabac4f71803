"""How a scored table did, once its labels are known."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import NumericType

from rarecut.checks.evaluation import EvaluationFigures
from rarecut.checks.findings import Gate
from rarecut.checks.promotion import broken_days, has_enough_labels, judge
from rarecut.columns.working import KIND
from rarecut.errors import RarecutError, RarecutWarning, option
from rarecut.filesystem.uris import Location
from rarecut.lake.names import column
from rarecut.lake.reading import rows_where
from rarecut.model.roles import LabelRules, Roles
from rarecut.model.version import Model
from rarecut.policies import PolicyRules
from rarecut.policies.tuning import as_cut, count_scores, left_to_cuts
from rarecut.settings.jobs import EvaluateSettings
from rarecut.settings.options import job
from rarecut.spark.inputs.columns import require_columns, require_dataframe
from rarecut.spark.inputs.days import as_arrived, day_of, row_day
from rarecut.spark.inputs.label_join import label_name, label_settings, unnamed
from rarecut.spark.inputs.labels import with_labels
from rarecut.spark.inputs.prevented import Prevented, marked
from rarecut.spark.inputs.rules import precedence_of, rule_of
from rarecut.spark.inputs.sources import repeatable
from rarecut.spark.inputs.trained_rows import without_trained_rows
from rarecut.spark.metrics.evaluation import measure
from rarecut.spark.metrics.histogram import SparkPolicyRows, cluster_of, number_column
from rarecut.store import Store
from rarecut.store.nights import night_faults
from rarecut.thresholds import ScoreHistogram, parse_measure
from rarecut.thresholds.calibration import reliability
from rarecut.training.trained import TrainedModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)


@dataclass(repr=False)
class Evaluation:
    """`summary` holds the figures as JSON values: for the whole table, and for each day under "by_day"."""

    figures: EvaluationFigures
    _model: Model | None
    _histogram: Callable[[], ScoreHistogram]  # one more pass, which only charts need
    _for_report: Callable[[], dict[str, Any]]  # and several, which only the report needs

    def __post_init__(self) -> None:
        self.summary = self.figures.summary()

    def plot(self) -> "Figure":
        """The report's charts, as one matplotlib Figure."""
        from rarecut.report.charts import plot_evaluation

        return plot_evaluation(self._histogram(), self._model.threshold if self._model else None, self.figures)

    def write_report(self, path: Location) -> None:
        """Write the self-contained HTML report, and add its "comparison" of cuts and its "brier" to the summary."""
        from rarecut.report.page import write_report

        log.info("Writing the report")
        self.summary.update(self._for_report())
        self.figures = EvaluationFigures.model_validate(self.summary)
        write_report(path, model=self._model, histogram=self._histogram(), evaluation=self.figures)

    def __repr__(self) -> str:
        shown = ("average_precision", "roc_auc", "precision", "recall", "precision_at_top")
        figures = [f"{name}={value:.4g}" for name in shown if (value := getattr(self.figures, name)) is not None]
        return f"Evaluation({', '.join(figures)})"

    def _repr_html_(self) -> str:
        from rarecut.report.page import summary_html

        return summary_html("Evaluation", self.summary)


@job
def evaluate(scored: DataFrame, settings: EvaluateSettings) -> Evaluation:
    """Measure a scored table against its labels: average precision, ROC AUC, the confusion matrix and the daily top.

    Rows without a score or a label are counted and left out. Unlabelled ones still count as alerts and take top places.
    A row whose outcome was prevented has no label unless a verdict gives one, and control rows stand for such rows.

    Parameters
    ----------
    scored : pyspark.sql.DataFrame
        A scored table, or any table with a column `score`.

    Returns
    -------
    Evaluation
        With its `summary`, `plot()` and `write_report(path)`.

    Examples
    --------
    >>> import rarecut.spark as rs
    >>> scored = spark.range(400).selectExpr("id", "id / 400 AS score", "id >= 360 AS fraud")
    >>> rs.evaluate(scored, label="fraud").summary["average_precision"]
    1.0
    """
    require_dataframe(scored, "evaluate", "sklearn.metrics")
    scored, prefix = rows_where(scored, settings.where), settings.prefix
    number_column(scored, prefix + "score")
    require_columns(scored, [settings.by], f"The scored table (see {option('keep')})")
    listed = unnamed(settings.label_table)
    with repeatable(scored, None, settings.workspace) as rows, repeatable(listed, None, settings.workspace) as steady:
        is_staged, model = rows is not scored or steady is not listed, _model_of(rows, settings)
        settings = _with_models_labels(settings, model, rows.columns) if model else settings
        rows, roles = _with_roles(rows, settings, model)
        day, has_models_label = row_day(rows, roles), model is not None and model.roles.label == roles.label
        labels = _label_rules(settings, model.labels if model and has_models_label else LabelRules(), day is not None)
        usual_rate = model.policy.unprevented_rate if model and has_models_label else None
        rules = model.policy.rules if model else PolicyRules()
        rules = rules.model_copy(update={"prevents": settings.prevents or rules.prevents})
        labelled = with_labels(
            marked(rows, prefix, rules.prevents),
            roles,
            labels,
            label_table=steady,
            as_of=settings.as_of,
            both_classes=False,
            usual_rate=usual_rate,
        )
        findings = labelled.notes | Gate(settings.strict, settings.accept).enforce(labelled.faults, labelled.notes)
        in_sample = 0
        if not settings.allow_in_sample:
            labelled, in_sample = without_trained_rows(labelled, model, prefix)
        if in_sample and labelled.frame.where(F.col(KIND).isNotNull()).isEmpty():
            raise RarecutError(
                f"The model trained on all {in_sample:,} labelled rows, so their scores look better than new rows' "
                f"would. Evaluate other rows, or count these all the same with {option('allow_in_sample', True)}."
            )
        roles = _with_amount(roles, rows, settings.amount, model)
        prevented = labelled.prevented(roles, rules)
        labelled, findings = replace(labelled, frame=prevented.frame), findings | prevented.notes
        figures = measure(
            labelled,
            prevented,
            roles,
            model,
            settings,
            in_sample=in_sample,
            **findings,
        )
        store = settings.model.store if isinstance(settings.model, TrainedModel) else settings.model
        if store and not isinstance(store, Model):
            figures = figures.model_copy(update={"nights": night_faults(store, [one.day for one in figures.by_day])})
        result = _with_charts(figures, prevented, roles, model, day, prefix)
        if is_staged:
            result._for_report()  # now, while the staged rows are there
            result._histogram()
    if settings.report is not None:
        result.write_report(settings.report)
    return result


def _with_models_labels(settings: EvaluateSettings, model: Model, columns: list[str]) -> EvaluateSettings:
    """A model names the label. Where the table lacks that column, it also names the label table and the group."""
    inherited: dict[str, Any] = {"label": settings.label or model.roles.label}
    if settings.label_table is None and inherited["label"] not in columns:
        if model.labels.label_table and inherited["label"] == model.roles.label:
            inherited |= {"label_table": model.labels.label_table, "positives_only": model.labels.positives_only}
        if model.roles.group in columns:
            inherited["group"] = settings.group or model.roles.group
    return settings.replace(**inherited)


def _label_rules(settings: EvaluateSettings, stored: LabelRules, has_days: bool) -> LabelRules:
    """The rare values, the delay and how to read the same label table are as `stored`, unless they are given."""
    delay = settings.given.get("label_delay", stored.label_delay if has_days else None)
    is_same_table = (
        stored.label_table and unnamed(settings.label_table) is None and settings.label_table == stored.label_table
    )
    options = settings.csv_options or (stored.csv_options if is_same_table else {})
    positive = settings.positive or stored.positive
    return label_settings(positive, settings.label_table, settings.positives_only, delay, options)[0]


def _with_charts(
    figures: EvaluationFigures, prevented: Prevented, roles: Roles, model: Model | None, day: Column | None, prefix: str
) -> Evaluation:
    """The charts show what the model's cuts apply to. A table that lacks the policy's columns is charted by score."""
    frame, rules = prevented.frame, model.policy.rules if model else PolicyRules()
    whole = set(rules.columns) <= set(frame.columns) and (day is not None or not rules.case)
    whole = whole and (roles.amount is not None or not rules.ranks_by_loss)
    rules = rules if whole else PolicyRules()
    if not (model and (rules.ranks_by_loss or parse_measure(model.goal.measure).needs_amounts)):
        roles = roles.model_copy(update={"amount": None})  # a refund is then no fault
    working = [name for name in frame.columns if name.startswith("_rarecut_")]
    cluster = cluster_of(frame.drop(*working), model, rules) if model else None
    as_published = precedence_of(rule_of(frame, prefix), rules)
    rows, unweighted = SparkPolicyRows.with_controls(
        prevented, prefix + "score", roles, rules, day, cluster, as_published
    )
    counted = cache(lambda: count_scores(rows, rules))

    def histogram() -> ScoreHistogram:
        as_tuned, ruled = left_to_cuts(as_cut(rows, rules, model.probability if model else None), rules)
        if ruled:
            return ruled.around(as_tuned.histogram())
        return counted().pooled if as_tuned is rows and not rules.segment else as_tuned.histogram()

    def for_report() -> dict[str, Any]:
        scores, entries = counted().pooled, dict[str, Any](comparison=None)
        if model and model.probability and figures.brier is None:
            bins = rows.histogram() if rules.segment else scores  # whose bins are then too wide
            entries |= reliability(model.probability(bins.low), bins.positives, bins.negatives)
        is_broken = figures.stale_days or broken_days(figures.nights)
        if model is None or not whole or is_broken or not has_enough_labels(scores):
            return entries
        try:
            with warnings.catch_warnings(action="ignore", category=RarecutWarning):
                _, comparison = judge(rows, counted(), model, model.goal, rules, prevented.bands, unweighted)
                return entries | {"comparison": comparison.model_dump()}
        except RarecutError as error:
            return entries | {"comparison": {"error": str(error)}}

    return Evaluation(figures, model, cache(histogram), cache(for_report))


def _with_amount(roles: Roles, scored: DataFrame, amount: str | None, model: Model | None) -> Roles:
    """A settings file may name the amount for every command, so a table without it is no error."""
    name = amount or (model.roles.amount if model else None)
    if name in scored.columns and isinstance(scored.schema[str(name)].dataType, NumericType):
        return roles.model_copy(update={"amount": name})
    if amount:
        message = f"The table has no column of numbers called {amount!r}, so no money is counted. See {option('keep')}."
        warnings.warn(message, RarecutWarning, stacklevel=4)
    return roles


def _model_of(scored: DataFrame, settings: EvaluateSettings) -> Model | None:
    """From a store, the newest version that decided these rows, which may no longer be the current one."""
    if (model := settings.model) is None or isinstance(model, TrainedModel | Model):
        return model.model if isinstance(model, TrainedModel) else model
    store, name = Store(model), settings.prefix + "model_version"
    newest = scored.agg(F.max(column(name))).collect()[0][0] if name in scored.columns else None
    if newest is not None and (versions := store.versions()) and newest not in versions:
        raise RarecutError(
            f"Version {newest} decided these rows, and {store.uri} does not hold it: it was pruned, or is another "
            f"store's. Leave out {option('model')} and name the columns and labels, or choose other rows with "
            f"{option('where')}."
        )
    return store.load(newest, check_index=False)


def _with_roles(scored: DataFrame, settings: EvaluateSettings, model: Model | None) -> tuple[DataFrame, Roles]:
    """The rows as they arrive, and their roles. Those that the user did not name are filled in where there are any."""
    zone = settings.given.get("timezone", model.timezone if model else "UTC")
    named = {role: getattr(settings, role) for role in ("time", "time_unit", "id", "group", "weight")}
    label = label_name(settings.label, settings.label_table, settings.positives_only)
    given = Roles.of(scored.columns, label=label, timezone=zone, **named)
    given = given.model_copy(update={"clock": None})  # the date alone gives the day
    rows, stored = as_arrived(scored, given), model.roles if model else given

    def present(*names: str | None) -> list[str]:
        return [name for name in names if name is not None and name in rows.columns]

    times = [
        name for name in present(stored.time, settings.prefix + "score_date") if day_of(rows, name, zone) is not None
    ]
    defaults = {"id": present(stored.id, "id"), "time": times, "weight": present(stored.weight)}
    if model and parse_measure(model.goal.measure).needs_amounts:
        defaults["amount"] = present(stored.amount)
    filled = {role: names[0] for role, names in defaults.items() if names and getattr(given, role) is None}
    return rows, given.model_copy(update=filled)
