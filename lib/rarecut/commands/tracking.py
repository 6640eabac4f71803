"""--mlflow: any command that trains, tunes or measures, as one MLflow run."""

import logging
import sys
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from tempfile import TemporaryDirectory
from typing import Any

from rarecut.commands import flags
from rarecut.errors import RarecutError
from rarecut.mlflow.runs import a_run, log_run

# Spark's settings may hold keys.
NOT_LOGGED = {*flags.Common.model_fields, "spark_conf", "mlflow", "report"}


def tracked(name: str, action: Callable[[Any], dict[str, Any]], settings: Any) -> dict[str, Any]:
    """The run starts first, so that a wrong tracking server is found before any version is stored."""
    from mlflow.exceptions import MlflowException

    with ExitStack() as finish:
        finish.enter_context(redirect_stdout(sys.stderr))  # MLflow prints links, and --json must stand alone
        finish.callback((chatter := logging.getLogger("mlflow")).setLevel, chatter.level)
        chatter.setLevel(logging.INFO if settings.verbose else logging.ERROR)
        try:
            finish.enter_context(a_run(f"rarecut {name}"))
        except MlflowException as error:
            raise RarecutError(
                f"MLflow could not start a run: {error.message} Check MLFLOW_TRACKING_URI and MLFLOW_EXPERIMENT_NAME."
            ) from error
        asked = settings
        if hasattr(settings, "report") and not settings.report:
            folder = finish.enter_context(TemporaryDirectory(prefix="rarecut-"))
            settings = settings.model_copy(update={"report": f"{folder}/report.html"})
        summary = action(settings) | ({"report": asked.report} if hasattr(asked, "report") else {})

        logging.getLogger(__name__).info("Logging to MLflow")
        stored = (
            {"model": settings.model, "version": summary["version"]}
            if summary.get("version") and "reason" in summary
            else {}
        )
        given = asked.model_dump(mode="json", exclude_none=True, exclude=NOT_LOGGED)
        return summary | {
            "mlflow": log_run(summary, settings=given, report=getattr(settings, "report", None), **stored)
        }
