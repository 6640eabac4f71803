"""What the pyspark.ml stages share: Params from the declared options, and saving without the JVM, which Connect lacks.

A saved stage is the `metadata` folder that a Pipeline expects, and for a fitted one a model store in `model`.
"""

import json
import os
import re
import tempfile
import time
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pyspark
from pyspark.ml import Model
from pyspark.ml.param import Param, Params
from pyspark.ml.util import DefaultParamsReader, MLReadable, MLReader, MLWritable, MLWriter

from rarecut.errors import RarecutError, suggestion
from rarecut.filesystem import files
from rarecut.model.version import StoredScorer
from rarecut.settings.jobs import TrainSettings, TuneSettings
from rarecut.settings.options import Option, Settings, declare, documented, reworded
from rarecut.settings.values import ColumnName, Switch, is_frame
from rarecut.store import Store
from rarecut.thresholds import Goal
from rarecut.training.trained import load

METADATA = "metadata", "part-00000"
# Where Spark puts the stages of a pipeline, and the models of a validator.
NESTED = re.compile(r"/(stages/[^/]+|bestModel|subModels/.+)/?$")
# A pipeline has read and chosen its rows already.
OF_A_TABLE = ("where", "csv_options", "label_table", "positives_only", "as_of", "strict", "scored", "train_days")
OF_A_STORE = ("model", "promote", "promote_if_better")
PARAM_NAMES = {"features": "featuresCol", "snn_loss": "loss"}


class StageSettings(Settings):
    label: str | None = reworded(TrainSettings.label, "The label: 0/1, true/false or yes/no.", default="label")
    prediction: str = declare(ColumnName(), "Output: 1.0 where flagged, else 0.0.", "prediction")
    action: str = declare(ColumnName(), "Output, with bands or rules: the row's action, or `pass`.", "action")


class TunerSettings(StageSettings, TuneSettings, without=(*OF_A_TABLE, *OF_A_STORE)):
    score: str = declare(ColumnName(), "The scores: numbers, or vectors whose last entry is used.", "probability")
    allow_in_sample: bool = declare(Switch(), "Fit it even after a stage that learns from the same rows' labels.")


class SNNSettings(
    StageSettings, TrainSettings, without=(*OF_A_TABLE, *OF_A_STORE, "exclude", "scorer", "screen", "blend")
):
    features: tuple[str, ...] = reworded(
        TrainSettings.features, "A vector or array column, or a list of any columns.", default="features", unset=None
    )
    past: Any = reworded(
        TrainSettings.past, "Earlier rows for history. A name is saved with the stage, a frame is not."
    )
    score: str = declare(ColumnName(), "Output: the score. An empty name leaves any output out.", "score")
    raw_prediction: str = declare(ColumnName(), "Output: the vector (-score, score).", "rawPrediction")
    probability: str = declare(ColumnName(), "Output: (1 - p, p) for the calibrated probability p.", "probability")


class KNNSettings(SNNSettings, without=("snn_loss", "subsets")):
    pass


def param_name(declared: Option) -> str:
    first, *others = declared.name.split("_")
    name = first + "".join(map(str.capitalize, others))
    return PARAM_NAMES.get(declared.name, f"{name}Col" if isinstance(declared.value, ColumnName) else name)


def _plain(value: Any) -> Any:
    """A value that JSON can hold, where a grid or a user gives NumPy's or a path."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


class Stage(Params, MLReadable, MLWritable):
    """Each option of a subclass's `settings` is a Param `name`, which also has `getName` and `setName`."""

    _options: ClassVar[dict[str, Option]]

    def __init_subclass__(cls, settings: type[Settings] | None = None) -> None:
        super().__init_subclass__()
        if settings is None:
            return
        cls._options = {param_name(declared): declared for declared in settings.options.values()}
        spellings = {declared.name: f"`{name}`" for name, declared in cls._options.items()}
        as_params = [
            replace(declared, name=name, sentence=declared.meaning(lambda other: spellings.get(other, other)))
            for name, declared in cls._options.items()
        ]
        for declared in as_params:
            setattr(cls, declared.name, Param(Params._dummy(), declared.name, declared.sentence, _plain))
        if not issubclass(cls, Model):
            cls.__doc__ = documented(cls.__doc__, as_params, before="Examples")

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._setDefault(**self._defaults())
        self.setParams(**settings)

    def setParams(self, **settings: Any) -> Self:
        """Set several Params at once, by name."""
        known = [setting.name for setting in self.params]
        for name in settings.keys() - known:
            raise RarecutError(f"{type(self).__name__} has no parameter {name!r}. {suggestion(name, known)}")
        return self._set(**settings)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        verb, name = method[:3], method[3:4].lower() + method[4:]
        if verb not in ("get", "set") or not isinstance(getattr(type(self), name, None), Param):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {method!r}")
        return partial(self.getOrDefault, name) if verb == "get" else lambda value: self.setParams(**{name: value})

    def _defaults(self) -> dict[str, Any]:
        return {name: declared.parameter.default for name, declared in self._options.items()}

    def _keywords(self, job: type[Settings]) -> dict[str, Any]:
        """The job's options that were set, or that have another default here."""
        return {
            declared.name: self.getOrDefault(name)
            for name, declared in self._options.items()
            if declared.name in job.options
            and (self.isSet(name) or declared.default != job.options[declared.name].default)
        }

    def write(self) -> MLWriter:
        """What saves this stage; `save(path)` is short for `write().save(path)`."""
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader:
        """What loads a stage of this class; `load(path)` is short for `read().load(path)`."""
        return _Reader(cls)


class _Writer(MLWriter):
    def __init__(self, stage: Any) -> None:
        super().__init__()
        self.stage = stage

    def save(self, path: files.Location) -> None:
        stage = self.stage
        Goal(stage.getMeasure()).require_storable()
        if files.names(path) and not self.shouldOverwrite:
            raise RarecutError(f"{path} already exists. Choose another path, or use write().overwrite().save(path).")
        given = {param.name: stage.getOrDefault(param) for param in stage.params if stage.isSet(param)}
        metadata = {
            "class": _class_name(type(stage)),
            "timestamp": round(time.time() * 1000),
            "sparkVersion": pyspark.__version__,
            "uid": stage.uid,
            "paramMap": {name: value for name, value in given.items() if not is_frame(value)},
            "defaultParamMap": stage._defaults(),
        }
        text = json.dumps(metadata)
        if hasattr(stage, "trained"):
            _save_model(stage, files.join(path, "model"))
            Store(files.join(path, "model")).prune(1)
        files.remove(files.join(path, METADATA[0]))
        files.write_bytes(files.join(path, *METADATA), text.encode())


class _Reader(MLReader):
    def __init__(self, stage_class: type) -> None:
        super().__init__()
        self.stage_class = stage_class

    def load(self, path: files.Location) -> Any:
        if not files.exists(location := files.join(path, *METADATA)):
            raise RarecutError(f"{path} holds no saved rarecut stage. Give the path that save() was given.")
        metadata = json.loads(files.read_bytes(location))
        if metadata["class"] != _class_name(self.stage_class):
            raise RarecutError(f"{path} holds a {metadata['class']}. Load it with that class.")
        stage = self.stage_class()
        stage._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(stage, metadata)
        if isinstance(stage, Model):
            stage.trained = load(files.join(path, "model"))  # type: ignore[attr-defined]
            if NESTED.search(files.absolute(path)):
                stage._spare_index = _spare_index(stage.trained.model.scorer)  # type: ignore[attr-defined]
        return stage


def _spare_index(scorer: StoredScorer | None) -> StoredScorer | None:
    """A copy on the driver's disk. To overwrite a pipeline, Spark deletes its folder before it calls any stage."""
    if scorer is None:
        return None
    folder = tempfile.mkdtemp(prefix="rarecut-")
    spare = scorer.model_copy(update={"folder": folder})
    weakref.finalize(spare, files.remove, folder)
    for name in scorer.files:
        files.write_bytes(files.join(folder, name), files.read_bytes(files.join(scorer.folder, name)))
    return spare


def _save_model(stage: Any, store: str) -> None:
    trained, spare = stage.trained, getattr(stage, "_spare_index", None)
    if spare and not files.names(trained.model.scorer.folder):
        # Spark has deleted the index that the stage was reading, so from now on it reads the one saved here.
        stage.trained = replace(trained, model=trained.model.model_copy(update={"scorer": spare}))
        stage.trained.save(store, promote=True)
    else:
        # A new version, as the stage may be reading its index from here. A copy, so it does not start to.
        replace(trained).save(store, promote=True)


def _class_name(stage_class: type) -> str:
    return f"{stage_class.__module__}.{stage_class.__name__}"
