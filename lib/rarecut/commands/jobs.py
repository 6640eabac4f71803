"""The commands that run a job. What can be refused without Spark is refused before it starts."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rarecut.checks.soundness import require_sound
from rarecut.commands import flags, lines
from rarecut.commands.console import Outcome
from rarecut.commands.score_lines import score_lines
from rarecut.commands.session import spark_session
from rarecut.commands.update_lines import update_lines
from rarecut.credentials import without_credentials
from rarecut.errors import RarecutError, RarecutWarning, option
from rarecut.filesystem.reports import check_report
from rarecut.history.recipe import Recipe
from rarecut.lake import read_table
from rarecut.lake.listing import ReadRequest
from rarecut.lake.names import is_path
from rarecut.lake.session import setting
from rarecut.model.csv_reading import CsvReading
from rarecut.model.roles import time_columns
from rarecut.neighbors.vectors import check_width
from rarecut.policies.policy import asked_policy, revised_policy
from rarecut.settings import jobs
from rarecut.settings.options import Settings
from rarecut.settings.update import UpdateSettings
from rarecut.snn.training import check_settings
from rarecut.spark.backtests.replay import with_recorded
from rarecut.spark.inputs.label_join import label_name
from rarecut.spark.inputs.sources import SourceTable
from rarecut.spark.jobs.backtest import backtest
from rarecut.spark.jobs.evaluate import evaluate
from rarecut.spark.jobs.explain import explain
from rarecut.spark.jobs.retune import retune
from rarecut.spark.jobs.score import run_nights
from rarecut.spark.jobs.train import new_version
from rarecut.spark.jobs.tune import tune
from rarecut.spark.jobs.update import require_updatable, update
from rarecut.spark.nights.queue import check_queue_place
from rarecut.store import Store
from rarecut.training.trained import publish

log = logging.getLogger(__name__)


def run_train(settings: flags.Train) -> Outcome:
    check_tuning(settings)
    if settings.promote and settings.promote_if_better:
        raise RarecutError(f"Both {option('promote')} and {option('promote_if_better')} were given. Choose one.")
    if settings.snn_loss:
        check_settings(settings.snn_loss)
    check_width(len(settings.features))
    check_report(settings.report)
    if settings.history:
        Recipe.of(settings.history, time=settings.time, windows=settings.windows, label_time=settings.label_time)
    with reading(settings, jobs.TrainSettings, settings.timezone) as (table, keywords):
        trained = new_version(table, jobs.TrainSettings(**keywords))
    store = Store(settings.model)
    outcome = publish(trained, store, promote=settings.promote, if_better=settings.promote_if_better)
    if settings.report and trained.histogram:
        from rarecut.report.page import write_report

        log.info("Writing the report")
        write_report(settings.report, model=trained.model, histogram=trained.histogram)
    summary = trained.summary | {"report": settings.report}
    require_sound(trained.model, store, summary)
    return Outcome(summary, lines.train_lines(trained.model, outcome["reason"], settings))


def run_score(settings: flags.Score) -> Outcome:
    Store(settings.model).load(settings.version, check_index=False)
    if settings.report:
        check_queue_place(
            settings.report, list(filter(None, [settings.input, settings.past, settings.model, settings.output]))
        )
    with spark_session(settings.spark_conf, verbose=settings.verbose) as spark:
        bare_name = not is_path(settings.output) and "." not in settings.output
        if bare_name and setting(spark, "spark.sql.catalogImplementation") == "in-memory":
            message = (
                f"--output {settings.output} has no slash, so it names a table in a catalog that this Spark forgets "
                f"when it stops. The files go under its warehouse folder. For a plain folder, write ./{settings.output}"
            )
            warnings.warn(message, RarecutWarning, stacklevel=1)
        run = run_nights(settings.input, settings.model, settings.output, settings.only(jobs.NightSettings))
    return Outcome(run.as_dict(), score_lines(run))


def run_tune(settings: flags.Tune) -> Outcome:
    check_tuning(settings)
    with reading(settings, jobs.TuneSettings, settings.timezone) as (table, keywords):
        tuned = tune(table, **keywords)
    return Outcome(tuned.summary, lines.tune_lines(tuned))


def run_retune(settings: flags.Retune) -> Outcome:
    current = Store(settings.model).load(check_index=False)
    revised_policy(current.policy.rules, current.goal, settings)
    with reading(settings, jobs.RetuneSettings, current.timezone, current.roles.columns) as (table, keywords):
        retuned = retune(table, settings.model, **keywords)
    return Outcome(retuned.summary, lines.retune_lines(retuned))


def run_update(settings: flags.Update) -> Outcome:
    require_updatable(Store(settings.model).load(check_index=False))
    with spark_session(settings.spark_conf, verbose=settings.verbose):
        updated = update(settings.input, settings.model, **settings.only(UpdateSettings).given)
    return Outcome(updated.summary, update_lines(updated))


def run_evaluate(settings: flags.Evaluate) -> Outcome:
    if not settings.model:
        label_name(settings.label, settings.label_table, settings.positives_only)
    zone = Store(settings.model).load(check_index=False).timezone if settings.model else settings.timezone
    check_report(settings.report)
    with reading(settings, jobs.EvaluateSettings, settings.given.get("timezone", zone)) as (table, keywords):
        evaluation = evaluate(table.frame, **keywords)
    return Outcome(evaluation.summary | {"report": settings.report}, lines.evaluate_lines(evaluation.figures))


def run_backtest(settings: flags.Backtest) -> Outcome:
    model = Store(settings.model).load(check_index=False) if settings.model else None
    if model:  # its CSV options are its label table's, and not the input's
        settings = with_recorded(settings, model).replace(csv_options=settings.given.get("csv_options"))
    check_report(settings.report)
    trained = model.csv_reading if model else None
    with reading(settings, jobs.BacktestSettings, settings.timezone, trained=trained) as (table, keywords):
        replayed = backtest(table, **keywords)
    return Outcome(replayed.summary | {"report": settings.report}, lines.backtest_lines(replayed.result))


def run_explain(settings: flags.Explain) -> Outcome:
    Store(settings.model).load(settings.version, check_index=False)
    check_report(report := settings.report or f"row-{re.sub(r'[^A-Za-z0-9_-]', '_', settings.row)[:100]}.html")
    with spark_session(settings.spark_conf, verbose=settings.verbose):
        explained = explain(
            settings.input, settings.model, **settings.replace(report=report).only(jobs.ExplainSettings).given
        )
    return Outcome(explained.summary | {"report": report}, lines.explain_lines(explained.result))


def check_tuning(settings: flags.Train | flags.Tune) -> None:
    label_name(settings.label, settings.label_table, settings.positives_only)
    rules, goal = asked_policy(settings)
    for asked in (goal, rules):
        asked.require(amounts=settings.amount is not None, days=settings.time is not None)
    time_columns(settings.time, settings.time_unit)
    if settings.model:
        Store(settings.model).history()


@contextmanager
def reading(
    settings: Any, job: type[Settings], zone: str, columns: list[str] | None = None, trained: CsvReading | None = None
) -> Iterator[tuple[SourceTable, dict[str, Any]]]:
    """The input before --where, and the job's keywords. `columns` are those that a stored model names."""
    keywords, csv = dict(settings.only(job).given), settings.csv_options
    names = [*settings.column_names, *(columns or ()), *keywords.get("history_of", ())]
    names += [name for key in keywords.get("history", ()) for name in key.split("+")]
    names += [keywords["against"]] if "against" in keywords else []
    # With history, the rows that --where leaves out are the past of the others, so no file may be skipped.
    needs_all = ("history" in keywords and "past" not in keywords) or "against" in keywords
    wanted = ReadRequest(
        None if needs_all else settings.where, zone, names=tuple(names), trained=trained or CsvReading()
    )
    with spark_session(settings.spark_conf, verbose=settings.verbose) as spark:
        log.info("Reading %s", without_credentials(settings.input))
        table = SourceTable.read(spark, settings.input, csv, wanted)
        if "past" in keywords:
            like = CsvReading.of(table.frame.schema) or trained
            keywords["past"] = read_table(
                spark, settings.past, csv_options=csv, timezone=zone, names=names, trained=like
            )
        if ".csv" not in str(settings.label_table or "").lower():
            keywords.pop("csv_options", None)
        yield table, keywords
