"""One night's run: read the day, score it once, hold it against its limits, and publish it."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date as Date
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from rarecut.errors import DataNotReadyError, DriftError, RarecutError, RarecutWarning
from rarecut.filesystem import files
from rarecut.lake import Output, read_table
from rarecut.model.drift import breaches, compare
from rarecut.model.version import Model
from rarecut.runtime.plans import INDEX_MEMORY, choose_plan
from rarecut.runtime.trained import TrainedModel
from rarecut.spark.jobs.score import capped, rows_of_day, score
from rarecut.spark.metrics.drift import tally, with_health
from rarecut.spark.workspace import staged
from rarecut.store import Store

log = logging.getLogger(__name__)


class WithheldError(DriftError):
    """Carries the summary of the night that was not published."""

    def __init__(self, reasons: list[str], summary: dict[str, Any]) -> None:
        super().__init__(
            f"Nothing was published, as the rows have drifted past the limit: {'; '.join(reasons[:4])}. "
            "Mend the input or train again; if the change is real, raise --max-drift or --max-alert-ratio."
        )
        self.summary = summary


def run_night(
    spark: SparkSession,
    *,
    input: str,
    model: str,
    output: str,
    where: str | None = None,
    csv_options: Mapping[str, str] | None = None,
    version: int | None = None,
    date: Date | None = None,
    keep: Sequence[str] = (),
    explain: int = 0,
    max_alerts: int | None = None,
    output_format: str | None = None,
    overwrite: bool = False,
    min_rows: int | None = None,
    max_drift: float | None = None,
    max_alert_ratio: float | None = None,
    allow_in_sample: bool = False,
    plan: str = "auto",
    index_memory: str = INDEX_MEMORY,
    prefix: str = "",
    staging: str | None = None,
) -> dict[str, Any]:
    """The keywords are the flags of `rarecut score`, and the result is its summary."""
    store = Store(model)
    target = Output(
        spark, output, format=output_format, date=date, overwrite=overwrite, inputs=(input, store.uri), prefix=prefix
    )
    chosen = store.load(version or target.version_of_day())
    table = read_table(spark, input, where=where, csv_options=csv_options, timezone=chosen.timezone)
    rows = rows_of_day(table, chosen, date)
    require_rows(rows, input, date, min_rows)

    scored = score(
        table,
        TrainedModel(chosen, store=store.uri),
        keep=keep,
        date=date,
        explain=explain,
        allow_in_sample=allow_in_sample,
        plan=plan,
        index_memory=index_memory,
        prefix=prefix,
    )
    summary: dict[str, Any] = {"version": chosen.version, "date": date, "output": output}
    summary |= choose_plan(chosen.scorer, plan, index_memory).summary()
    log.info("Scoring")
    if max_alerts is None and max_drift is None and max_alert_ratio is None:
        target.publish(scored, chosen.timezone)
        return summary | measure(target.published(), rows, chosen, prefix) | {"published": True}

    with staging_beside(target) as beside, staged(scored, staging or beside) as scored:
        summary |= measure(scored, rows, chosen, prefix)
        if summary["drift"] and (reasons := breaches(summary["drift"], max_drift, max_alert_ratio)):
            raise WithheldError(reasons, summary | {"published": False})
        if max_alerts is not None and summary["flagged"] > max_alerts:
            scored = capped(scored, chosen, max_alerts, prefix)
            summary |= {"flagged": max_alerts, "capped": summary["flagged"] - max_alerts}
        log.info("Publishing")
        target.publish(scored, chosen.timezone)
    return summary | {"published": True}


@contextmanager
def staging_beside(target: Output) -> Iterator[str | None]:
    """The output's hidden staging folder, which goes afterwards unless another run is using it."""
    folder = target.staging_folder()
    try:
        yield folder
    finally:
        if folder and files.is_local(folder):
            with suppress(OSError):
                Path(folder).rmdir()


def require_rows(rows: DataFrame, table: str, date: Date | None, min_rows: int | None) -> None:
    """A job that names a day, or a least size, is waiting for data. For any other, an empty table is a mistake."""
    log.info("Looking for the rows")
    found = rows.count() if (min_rows or 1) > 1 else int(not rows.isEmpty())
    if found >= (min_rows or 1):
        return
    if date is None and min_rows is None:
        raise RarecutError(f"{table} has no rows to score, so nothing was changed. Check --input and --where.")
    count = f"{found:,} rows" if found else "no rows"
    shortfall = f", fewer than --min-rows {min_rows:,}" if found else ""
    raise DataNotReadyError(
        f"{table} has {count}{f' for {date}' if date else ''}{shortfall}, so nothing was changed. "
        "Run again when the data has arrived."
    )


def measure(scored: DataFrame, rows: DataFrame, model: Model, prefix: str) -> dict[str, Any]:
    """The night's counts before any cap, and its drift. `rows` are the input rows that `scored` came from."""
    log.info("Measuring drift")
    counted = tally(scored, model, prefix)
    night = counted.profile
    reasons = {status: count for status, count in counted.statuses.items() if status != "ok"}
    if reasons:
        listed = ", ".join(f"{count:,} {status}" for status, count in reasons.items())
        warnings.warn(f"Some rows have no score: {listed}. See {prefix}score_status.", RarecutWarning, stacklevel=2)
    if model.profile and model.scorer:
        night = with_health(night, rows, model.scorer.space, model.timezone, model.roles.id)
    return {
        "rows": night.total,
        "flagged": counted.flagged,
        "capped": 0,
        "unscored": night.unscored,
        "drift": model.profile and compare(model.profile, night, model.threshold.alert_rate),
    }
