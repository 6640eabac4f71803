"""Airflow 3 DAGs for nightly scoring and weekly retuning, set from conf/airflow.toml.

Airflow needs apache-airflow-providers-apache-spark, and not rarecut. RARECUT_AIRFLOW_CONFIG names another file.
"""

import json
import os
import tomllib
import uuid
from datetime import timedelta
from pathlib import Path

import pendulum
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG, Asset, CronTriggerTimetable, ObjectStoragePath
from airflow.sdk.exceptions import AirflowException, AirflowFailException

JOBS = Path(__file__).resolve().parent
CONFIG = Path(os.environ.get("RARECUT_AIRFLOW_CONFIG", JOBS.parent / "conf" / "airflow.toml"))
FINAL_STATUSES = {2: "a mistake in the data or the settings", 4: "drift past its limit, or a broken feed"}


class RarecutOperator(SparkSubmitOperator):
    """Submits a command for one day, and lets its summary decide, as cluster mode loses the exit status."""

    def __init__(self, *, command, settings, summaries, day_flag, days_back, timezone, **options):
        super().__init__(task_id=command, name=f"rarecut-{command}", application=str(JOBS / f"{command}.py"), **options)
        self.settings, self.summaries = settings, summaries
        self.day_flag, self.days_back, self.timezone = day_flag, days_back, timezone

    def execute(self, context):
        day = context["params"]["day"] or self.day_of_run(context)
        # A name for each try, so that none reads another's summary.
        uri = f"{self.summaries.rstrip('/')}/{self.task_id}-{day}-{uuid.uuid4().hex[:8]}.json"
        self.application_args = ["--config", self.settings, self.day_flag, day, "--summary", uri, "--strict"]
        path = ObjectStoragePath(uri)
        try:
            super().execute(context)
        except Exception:
            if not path.exists():
                raise
        summary = json.loads(path.read_text())
        if summary["status"] == 0:
            return summary
        context["ti"].xcom_push("return_value", summary)
        if cause := FINAL_STATUSES.get(summary["status"]):
            raise AirflowFailException(f"Not retried, as it is {cause}: {summary['error']}")
        raise AirflowException(summary["error"])

    def day_of_run(self, context):
        # A run that an asset triggered has no logical date. Unlike the clock, `run_after` stays put across retries.
        moment = context.get("logical_date") or context["dag_run"].run_after
        return (pendulum.instance(moment).in_timezone(self.timezone).date() - timedelta(self.days_back)).isoformat()


def rarecut_dag(command, day_flag, config):
    own, timezone = config[command], config["timezone"]
    schedule = Asset(own["asset"]) if "asset" in own else CronTriggerTimetable(own["cron"], timezone=timezone)
    with DAG(f"rarecut_{command}", schedule=schedule, params={"day": ""}, max_active_runs=1, tags=["rarecut"]) as dag:
        RarecutOperator(
            command=command,
            settings=config["settings"],
            summaries=config["summaries"],
            day_flag=day_flag,
            days_back=own["days_back"],
            timezone=timezone,
            retries=own["retries"],
            retry_delay=timedelta(minutes=own["retry_minutes"]),
            **config["spark_submit"],
        )
    return dag


config = tomllib.loads(CONFIG.read_text())
nightly = rarecut_dag("score", "--date", config)
weekly = rarecut_dag("retune", "--as-of", config)
