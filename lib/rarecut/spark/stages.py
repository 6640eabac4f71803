"""pyspark.ml stages over `train`, `tune` and `score`."""

import traceback
import warnings
from typing import Any, Self

from pyspark.ml import Estimator, Model, Pipeline
from pyspark.ml.functions import array_to_vector, vector_to_array
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rarecut.checks.findings import Gate
from rarecut.checks.soundness import unsound
from rarecut.errors import RarecutError, RarecutWarning
from rarecut.lake.names import column
from rarecut.model.roles import Roles
from rarecut.settings.jobs import TrainSettings, TuneSettings
from rarecut.spark.inputs.columns import require_columns
from rarecut.spark.jobs.score import score
from rarecut.spark.jobs.train import train
from rarecut.spark.jobs.tune import tune
from rarecut.spark.metrics.histogram import number_column
from rarecut.spark.stages_base import KNNSettings, SNNSettings, Stage, TunerSettings
from rarecut.thresholds import Threshold
from rarecut.training.trained import TrainedModel

_PREFIX = "_rarecut_stage_"
_INPUT = _PREFIX + "input"
_OF_A_FITTED_STAGE = """It has its estimator's Params. Those that name score and output columns can still be changed, as
    can a classifier's `past`, `plan` and `indexMemory`.

    Attributes
    ----------
    threshold : Threshold
        The tuned rule.
    summary : dict
        The rule, and what fitting chose and measured.
    trained : TrainedModel
        To plot, or to save to the nightly job's store.

    Examples"""


class _Fitted(Stage, Model):
    trained: TrainedModel

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.__doc__ = (cls.__doc__ or "").replace("Examples", _OF_A_FITTED_STAGE)

    @classmethod
    def _of(cls, estimator: Stage, trained: TrainedModel) -> Self:
        # Not left to `save`, which Spark calls only once it has deleted the pipeline that is being overwritten.
        if faults := unsound(trained.model):
            Gate().enforce(faults, trained.summary, "The stage was not fitted.")
        model = cls()
        model.trained = trained
        return estimator._copyValues(model._resetUid(estimator.uid))

    @property
    def threshold(self) -> Threshold:
        return self.trained.threshold

    @property
    def summary(self) -> dict[str, Any]:
        return self.trained.summary

    def _decisions(self) -> dict[str, Column]:
        action = {"actionCol": F.col(_PREFIX + "action")} if self.trained.model.policy.rules.has_actions else {}
        return {"predictionCol": F.col(_PREFIX + "flagged").cast("double")} | action

    def _scored(self, frame: DataFrame, **keywords: Any) -> DataFrame:
        # A Pipeline transforms the rows that it has just fitted, so their days cannot be refused.
        return score(frame, self.trained, keep=frame.columns, prefix=_PREFIX, allow_in_sample=True, **keywords)


class _ClassifierModel(_Fitted):
    def _transform(self, dataset: DataFrame) -> DataFrame:
        scores, scorer = F.col(_PREFIX + "score"), self.trained.model.scorer
        # Spark's evaluators refuse nulls, so in the vectors a row with no score comes last.
        raw = F.coalesce(scores, F.lit(float("-inf")))
        calibrated = bool(self.getProbabilityCol() and self.trained.model.probability)
        probability = F.coalesce(F.col(_PREFIX + "probability") if calibrated else scores, F.lit(0.0))
        if self.getProbabilityCol() and not calibrated:
            message = "This stage's format has no calibration, so its probability only ranks rows. Fit it again."
            warnings.warn(message, RarecutWarning, stacklevel=1)
            if scorer and scorer.snn and scorer.snn.by_margin:
                probability = 1 / (1 + F.exp(-raw))
        outputs = {
            "scoreCol": scores,
            "rawPredictionCol": array_to_vector(F.array(-raw, raw)),
            "probabilityCol": array_to_vector(F.array(1 - probability, probability)),
            **self._decisions(),
        }
        taken, added = {name.lower() for name in dataset.columns}, []
        for param, values in outputs.items():
            if name := self.getOrDefault(param):
                if name.lower() in taken:
                    raise RarecutError(f"There is already a column {name!r}. Set {param} to another name, or to ''.")
                taken.add(name.lower())
                added.append(values.alias(name))
        search = {"plan": self.getPlan(), "index_memory": self.getIndexMemory()}
        scored = self._scored(dataset, past=self.getPast(), probability=calibrated, **search)
        return scored.select(*map(column, dataset.columns), *added)


class KNNClassificationModel(_ClassifierModel, settings=KNNSettings):
    """A fitted KNNClassifier, whose `transform` adds scores and decisions.

    Examples
    --------
    >>> rows = spark.range(200).selectExpr("id", "double(id) AS x", "int(id >= 160) AS label")
    >>> model = KNNClassifier(featuresCol=["x"], k=3, scaling="none").fit(rows)
    >>> model.setPredictionCol("alert").transform(rows.where("id = 190")).first().alert
    1.0
    """


class SNNClassificationModel(_ClassifierModel, settings=SNNSettings):
    """A fitted SNNClassifier, whose `transform` adds scores and decisions.

    Examples
    --------
    >>> rows = spark.range(200).selectExpr("id", "double(id) AS x", "int(id >= 160) AS label")
    >>> model = SNNClassifier(featuresCol=["x"], k=3, scaling="none", subsets=1).fit(rows)
    >>> model.setPredictionCol("alert").transform(rows.where("id = 190")).first().alert
    1.0
    """


class ThresholdTunerModel(_Fitted, settings=TunerSettings):
    """A fitted ThresholdTuner, whose `transform` adds a prediction or replaces an earlier stage's.

    Examples
    --------
    >>> rows = spark.range(200).selectExpr("id", "double(id) AS x", "int(id >= 160) AS label")
    >>> ThresholdTuner(scoreCol="x").fit(rows).transform(rows).where("prediction = 1").count()
    40
    """

    def _transform(self, dataset: DataFrame) -> DataFrame:
        scored = self._scored(_with_input(dataset, self.getScoreCol()))
        decided = [_PREFIX + name for name in ("flagged", "action") if _PREFIX + name in scored.columns]
        outputs = {name: values for param, values in self._decisions().items() if (name := self.getOrDefault(param))}
        return scored.select(*map(column, dataset.columns), *decided).withColumns(outputs).drop(*decided)


class KNNClassifier(Stage, Estimator, settings=KNNSettings):
    """Hashed kNN scores, and the cut that is best for `measure` on leave-one-out scores.

    `fit` returns a KNNClassificationModel.

    Parameters
    ----------

    Examples
    --------
    >>> rows = spark.range(200).selectExpr("id", "double(id) AS x", "int(id >= 160) AS label")
    >>> KNNClassifier(featuresCol=["x"], k=3, scaling="none").fit(rows).threshold.recall > 0.9
    True
    """

    def _fit(self, dataset: DataFrame) -> KNNClassificationModel:
        return KNNClassificationModel._of(self, train(dataset, scorer="knn", **self._keywords(TrainSettings)))


class SNNClassifier(Stage, Estimator, settings=SNNSettings):
    """SNN scores, and the cut that is best for `measure` on leave-one-out scores.

    `fit` returns a SNNClassificationModel.

    Parameters
    ----------

    Examples
    --------
    >>> rows = spark.range(200).selectExpr("id", "double(id) AS x", "int(id >= 160) AS label")
    >>> snn = SNNClassifier(featuresCol=["x"], k=3, scaling="none", subsets=1)
    >>> snn.fit(rows).threshold.recall > 0.9
    True
    """

    def _fit(self, dataset: DataFrame) -> SNNClassificationModel:
        return SNNClassificationModel._of(self, train(dataset, scorer="snn", **self._keywords(TrainSettings)))


class ThresholdTuner(Stage, Estimator, settings=TunerSettings):
    """The exact best cut for another model's scores. Fit it on rows that the model did not train on.

    `fit` returns a ThresholdTunerModel.

    Parameters
    ----------

    Examples
    --------
    >>> rows = spark.range(200).selectExpr("id", "double(id) AS x", "int(id >= 160) AS label")
    >>> ThresholdTuner(scoreCol="x").fit(rows).threshold.t
    160.0
    """

    def _fit(self, dataset: DataFrame) -> ThresholdTunerModel:
        if not self.getAllowInSample() and (learner := _earlier_learner(self)):
            raise RarecutError(
                f"In this Pipeline {type(learner).__name__} learns from the rows that ThresholdTuner would tune on, so "
                "their scores are too good. Fit the tuner on held-out rows and join the two in a PipelineModel; "
                "rarecut's classifiers need no tuner, as they take its Params. If the scores do not come from that "
                "stage, set allowInSample=True."
            )
        tuned = tune(_with_input(dataset, self.getScoreCol()), **self._keywords(TuneSettings) | {"score": _INPUT})
        model = tuned.model
        assert model is not None
        if model.policy.rules.is_one_cut:  # then rows to be decided need no column but their score and id
            roles = Roles(id=self.getIdCol(), label=self.getLabelCol(), score=_INPUT)
            model = model.model_copy(update={"roles": roles})
        return ThresholdTunerModel._of(self, TrainedModel(model, tuned.histogram))


def _earlier_learner(tuner: ThresholdTuner) -> Estimator | None:
    """A Pipeline tells a stage nothing of those before it, so it is looked for among the callers."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "_fit" and isinstance(pipeline := frame.f_locals.get("self"), Pipeline):
            stages = _flat_stages(pipeline)
            earlier = stages[: stages.index(tuner)] if tuner in stages else []
            if learner := next(filter(_learns_scores, earlier), None):
                return learner
    return None


def _flat_stages(stage: Any) -> list[Any]:
    if isinstance(stage, Pipeline):
        return [inner for outer in stage.getStages() for inner in _flat_stages(outer)]
    return [stage]


def _learns_scores(stage: Any) -> bool:
    if not isinstance(stage, Estimator) or isinstance(stage, ThresholdTuner):
        return False
    is_validator = stage.hasParam("estimator")
    return is_validator or (stage.hasParam("labelCol") and stage.hasParam("predictionCol"))


def _with_input(frame: DataFrame, name: str) -> DataFrame:
    require_columns(frame, [name])
    if not isinstance(frame.schema[name].dataType, VectorUDT):
        return frame.withColumn(_INPUT, number_column(frame, name))
    last = F.element_at(vector_to_array(column(name)), -1)
    return frame.withColumn(_INPUT, F.when(column(name).isNotNull(), last))
