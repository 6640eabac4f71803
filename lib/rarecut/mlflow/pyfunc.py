"""A version as an MLflow pyfunc: a store of its own, the predictor and our source. Nothing is pickled."""

import re
import sys
from collections.abc import Sequence
from importlib import metadata, resources
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow
import numpy as np
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, ParamSchema, ParamSpec, Schema

from rarecut.columns.keys import NO, YES, plain_label
from rarecut.errors import RarecutError
from rarecut.explaining.examples import EXAMPLES
from rarecut.filesystem.uris import Location
from rarecut.model.version import Model
from rarecut.scoring.batch import Scoring
from rarecut.scoring.columns import as_names
from rarecut.scoring.predictor import Predictor
from rarecut.store import Store
from rarecut.training.trained import TrainedModel, as_trained

REASONS = 3
PAST = "rarecut_past"  # true for the rows of a call that are only the past of the others
_PREFIX = "_rarecut_pyfunc_"


class Pyfunc:
    """The predictor behind MLflow's one table: raw rows and their past, or rows that bring their history features."""

    def __init__(self, model: Model) -> None:
        self.model, self.outputs, self._predictor = model, output_types(model), Predictor(model)

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        try:
            return self._decided(model_input, **(params or {}))
        except RarecutError as error:  # a server passes on only the messages of MLflow's own errors
            raise mlflow.MlflowException.invalid_parameter_value(str(error)) from error

    def _decided(self, rows: pd.DataFrame, accept: Sequence[str] = (), cases: bool = True) -> pd.DataFrame:
        model, predictor, past = self.model, self._predictor, None
        has_features = any(name in rows.columns for name in model.history_names)
        _require_whole_table(model, needs_past=bool(model.history) and not has_features, cases=cases)
        rows = rows.assign(**{name: None for name in omissible_columns(model) if name not in rows.columns})
        if PAST in rows.columns:
            is_past = _marks(rows[PAST])
            rows, past = rows[~is_past], rows[is_past]
        if has_features:
            predictor, past = predictor.without_history(), None
        scored = predictor.predict(
            rows,
            past=past,
            prefix=_PREFIX,
            probability="probability" in self.outputs,
            reasons=REASONS if "reasons" in self.outputs else 0,
            cases=cases,
            accept=accept,
        )
        result = scored[[_PREFIX + name for name in self.outputs]].set_axis(list(self.outputs), axis=1)
        if "reasons" in self.outputs:
            texts = ("" if row is None else "; ".join(reason["text"] for reason in row) for row in result["reasons"])
            result = result.assign(reasons=pd.Series(texts, result.index, object))
        return result


def _marks(values: pd.Series) -> np.ndarray:
    texts = values.astype(object).where(values.notna(), NO[0]).map(plain_label)
    if len(wrong := texts[~texts.isin([*NO, *YES, ""])]):
        raise RarecutError(f"Column {PAST!r} holds {wrong.iloc[0]!r}. Give true for the past, and false for the rest.")
    return texts.isin(YES).to_numpy()


def _require_whole_table(model: Model, *, needs_past: bool, cases: bool) -> None:
    """spark_udf cuts a table into batches where it likes, which parts a row from its past and from its case."""
    if "pyspark" not in sys.modules or sys.modules["pyspark"].TaskContext.get() is None:
        return
    if needs_past:
        raise RarecutError("A batch of spark_udf has no past. Add the features with rs.add_history, or use rs.score.")
    if cases and (case := model.policy.rules.case):
        raise RarecutError(
            f"The model raises one alert for each {case!r} and day, and a batch of spark_udf holds only some of those "
            "rows. Use rs.score or, to decide each row alone, give spark_udf params={'cases': False}."
        )


def _load_pyfunc(path: str) -> Pyfunc:
    """MLflow calls this with the folder that `log_model` gave it."""
    return Pyfunc(Store(path).load())


def output_types(model: Model) -> dict[str, str]:
    rules = model.policy.rules
    optional = {
        "probability": model.probability and "double",
        "expected_loss": rules.ranks_by_loss and "double",
        "novelty": rules.unusual and "double",
        "action": rules.has_actions and "string",
        "rule": rules.rules and "string",
        "reasons": model.scorer and EXAMPLES in model.scorer.files and "string",
    }
    always = {"score": "double", "flag_probability": "double", "flagged": "boolean", "score_status": "string"}
    return always | {name: str(column_type) for name, column_type in optional.items() if column_type}


def omissible_columns(model: Model) -> list[str]:
    """Those that had nulls in training, which JSON writers leave out. The absence of any other is a mistake."""
    health = model.profile.columns if model.profile else {}
    with_nulls = [name for name, column in health.items() if column.null_rate]
    names = [name for name in with_nulls if name not in model.history_names]
    if model.history:
        recipe = model.history.recipe
        names += [key[0] for key in recipe.keys if len(key) == 1 and recipe.longest_count(key) in with_nulls]
    return names


def signature_of(model: Model) -> ModelSignature:
    """Every input is of any type. MLflow's own types refuse or change what the predictor reads rightly."""
    roles, omissible = model.roles, omissible_columns(model)
    read = as_names(filter(None, [roles.id, *Scoring(model, ()).columns]))
    required = [name for name in read if name not in (*omissible, *model.history_names)]
    # A row with no id tosses its coin by these.
    others = roles.time, roles.clock, roles.group, roles.weight, roles.amount
    history = [*model.history.columns, PAST] if model.history else []
    names = as_names(filter(None, [*read, *others, *history]))
    return ModelSignature(
        Schema([ColSpec(AnyType(), name, required=name in required) for name in names]),
        Schema([ColSpec(column_type, name) for name, column_type in output_types(model).items()]),
        ParamSchema([ParamSpec("accept", "string", [], (-1,)), ParamSpec("cases", "boolean", True)]),
    )


def log_model(model: TrainedModel | Location, *, version: int | None = None, name: str = "model") -> str:
    """Log a model to the active MLflow run, as a pyfunc over `rarecut.Predictor`.

    Parameters
    ----------
    model : TrainedModel, str or path
        A model, or its store.
    version : int, optional
        Which of a store's versions; by default, the current one.
    name : str, default "model"
        Its name in the run.

    Returns
    -------
    str
        The URI that `mlflow.pyfunc.load_model`, `mlflow.pyfunc.spark_udf` and `mlflow.register_model` take.

    Examples
    --------
    >>> from rarecut.sklearn import AutoClassifier
    >>> _ = AutoClassifier(k=1).fit([[0], [1], [2], [7], [8], [9]], [0, 0, 0, 1, 1, 1]).save("logged")
    >>> with mlflow.start_run():
    ...     uri = log_model("logged")
    >>> mlflow.pyfunc.load_model(uri).predict(pd.DataFrame({"x0": [0.5, 8.5]}))["flagged"].tolist()
    [False, True]
    """
    chosen = as_trained(model, version).model
    chosen.goal.require_storable()
    with TemporaryDirectory(prefix="rarecut-") as folder, resources.as_file(resources.files("rarecut")) as source:
        Store(store := Path(folder, "store")).publish(chosen, promote=True)
        return mlflow.pyfunc.log_model(
            name=name,
            loader_module=__name__,
            data_path=str(store),
            code_paths=[str(source)],  # rarecut is on no package index, from which a server could install it
            metadata={"rarecut_version": chosen.version, "rarecut_scorer_version": chosen.scorer_version},
            signature=signature_of(chosen),
            pip_requirements=_requirements(),
        ).model_uri


def _requirements() -> list[str]:
    """At the versions that are installed here."""
    names = [re.split(r"[^\w-]", line)[0] for line in metadata.requires("rarecut") or () if "extra ==" not in line]
    return [f"{name}=={metadata.version(name)}" for name in (*names, "pandas")]
