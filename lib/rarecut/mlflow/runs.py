"""A job's settings, figures, report and model, as one MLflow run."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import mlflow
from pydantic_core import to_jsonable_python

from rarecut import __version__
from rarecut.filesystem import files
from rarecut.filesystem.files import Location
from rarecut.mlflow.pyfunc import log_model
from rarecut.runtime.trained import TrainedModel, as_trained

# The parts of a summary whose keys are ours. The others hold users' names, which MLflow may refuse for a metric.
FIGURES = (
    *("threshold", "held_out", "labels", "search", "comparison", "money"),
    *("total", "rarecut", "against", "only_rarecut", "only_against"),
)


def a_run(name: str | None = None) -> AbstractContextManager[Any]:
    """The active run, or else a new one that ends with the block."""
    return nullcontext(active) if (active := mlflow.active_run()) else mlflow.start_run(run_name=name)


def log_run(
    summary: Mapping[str, Any],
    *,
    model: TrainedModel | Location | None = None,
    version: int | None = None,
    settings: Mapping[str, Any] | None = None,
    report: Location | None = None,
) -> dict[str, Any]:
    """Log a job as `--mlflow` does: to the active run, or else to a new one in the current experiment.

    Parameters
    ----------
    summary : dict
        The `summary` of any job's result. Its figures become metrics, and the whole is kept as summary.json.
    model : TrainedModel, str or path, optional
        A model or its store, to log as a pyfunc.
    version : int, optional
        Which of a store's versions; by default, the current one.
    settings : dict, optional
        The run's parameters; by default, the settings that made the model.
    report : str or path, optional
        A report that has been written, to keep as report.html.

    Returns
    -------
    dict
        The "run_id", and the "model_uri" or None.

    Examples
    --------
    >>> run_id = log_run({"precision": 0.5}, settings={"k": 10})["run_id"]
    >>> mlflow.get_run(run_id).data.metrics
    {'precision': 0.5}
    """
    trained = None if model is None else as_trained(model, version)
    origin = trained.model.origins[-1] if trained and trained.model.origins else None
    plain = to_jsonable_python(summary, fallback=lambda value: value.tolist(), inf_nan_mode="strings")
    tags = {"release": __version__, "version": trained and trained.version, "store": trained and trained.store}
    tags |= {"input": origin.input.name, "snapshot": origin.input.snapshot} if origin and origin.input else {}
    with a_run() as run:
        mlflow.log_params(dict(origin.settings if settings is None and origin else settings or {}))
        mlflow.set_tags({f"rarecut.{name}": value for name, value in tags.items() if value is not None})
        mlflow.log_metrics(dict(_figures(plain)))
        mlflow.log_text(json.dumps(plain), "summary.json")
        if report is not None:
            mlflow.log_text(files.read_bytes(report).decode(), "report.html")
        return {"run_id": run.info.run_id, "model_uri": trained and log_model(trained)}


def _figures(summary: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in summary.items():
        if isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
            yield prefix + name, value
        elif isinstance(value, Mapping) and not prefix and name in FIGURES:
            yield from _figures(value, f"{name}.")
