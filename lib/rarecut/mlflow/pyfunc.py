"""A version as an MLflow pyfunc: a store of its own, the predictor and our source. Nothing is pickled."""

import re
from importlib import metadata, resources
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema

from rarecut.filesystem.files import Location
from rarecut.model.version import Model
from rarecut.runtime.columns import as_names
from rarecut.runtime.examples import EXAMPLES
from rarecut.runtime.predictor import Predictor
from rarecut.runtime.scoring import Scoring
from rarecut.runtime.trained import TrainedModel, as_trained
from rarecut.store import Store

REASONS = 3
# MLflow refuses whole numbers with gaps as "long", and any as "double", so those columns are left to the predictor.
CHECKED_TYPES = {"double": "double", "float": "double", "string": "string"}
_PREFIX = "_rarecut_pyfunc_"


class Pyfunc:
    """Decides each row alone, as MLflow cuts rows into batches where it likes. So history comes as columns."""

    def __init__(self, model: Model) -> None:
        self.predictor, self.outputs = Predictor(model.model_copy(update={"history": None})), output_types(model)

    def predict(self, model_input: pd.DataFrame, params: None = None) -> pd.DataFrame:
        asked = {"probability": "probability" in self.outputs, "reasons": REASONS * ("reasons" in self.outputs)}
        scored = self.predictor.predict(model_input, prefix=_PREFIX, cases=False, **asked)  # type: ignore[arg-type]
        result = scored[[_PREFIX + name for name in self.outputs]].set_axis(list(self.outputs), axis=1)
        if "reasons" in self.outputs:
            texts = ("" if own is None else "; ".join(reason["text"] for reason in own) for own in result["reasons"])
            result = result.assign(reasons=pd.Series(texts, result.index, object))
        return result


def _load_pyfunc(path: str) -> Pyfunc:
    """MLflow calls this with the folder that `log_model` gave it."""
    return Pyfunc(Store(path).load())


def output_types(model: Model) -> dict[str, str]:
    rules = model.decisions.rules
    optional = {
        "probability": model.probability and "double",
        "expected_loss": rules.ranks_by_loss and "double",
        "action": rules.bands and "string",
        "reasons": model.scorer and EXAMPLES in model.scorer.files and "string",
    }
    always = {"score": "double", "flag_probability": "double", "flagged": "boolean", "score_status": "string"}
    return always | {name: str(kind) for name, kind in optional.items() if kind}


def signature_of(model: Model) -> ModelSignature:
    roles, held = model.roles, model.origins[0].columns if model.origins else {}
    held = held | dict.fromkeys(model.history_names, "float")
    names = as_names(filter(None, [roles.id, *Scoring(model, ()).columns]))
    inputs = Schema([ColSpec(CHECKED_TYPES.get(held.get(name, ""), AnyType()), name) for name in names])
    return ModelSignature(inputs, Schema([ColSpec(kind, name) for name, kind in output_types(model).items()]))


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
