"""pyspark.ml stages over `train`, `tune` and `score`."""

from typing import Any, TypeVar

from pyspark.ml import Estimator, Model
from pyspark.ml.functions import array_to_vector, vector_to_array
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rarecut.errors import RarecutError
from rarecut.model import version
from rarecut.model.roles import Roles
from rarecut.runtime.trained import TrainedModel
from rarecut.spark.inputs.columns import column, require_columns
from rarecut.spark.inputs.labels import label_settings
from rarecut.spark.jobs.score import score
from rarecut.spark.jobs.train import train
from rarecut.spark.jobs.tune import tune
from rarecut.spark.metrics.histogram import number_column
from rarecut.spark.stages_params import ClassifierParams, SNNParams, StageParams, TunerParams
from rarecut.spark.stages_storage import Stored
from rarecut.thresholds import Goal, Threshold

_PREFIX = "_rarecut_stage_"
_INPUT = _PREFIX + "input"


class _Fitted(StageParams, Model, Stored):
    """`trained` is what `train` returns: it can be plotted, or saved to the nightly job's store."""

    trained: TrainedModel

    @property
    def threshold(self) -> Threshold:
        return self.trained.threshold

    @property
    def summary(self) -> dict[str, Any]:
        return self.trained.summary

    def _scored(self, frame: DataFrame, **keywords: Any) -> DataFrame:
        # A Pipeline transforms the rows that it has just fitted, so their days cannot be refused.
        return score(frame, self.trained, keep=frame.columns, prefix=_PREFIX, allow_in_sample=True, **keywords)


class _ClassifierModel(ClassifierParams, _Fitted):
    def _transform(self, dataset: DataFrame) -> DataFrame:
        scores, scorer = F.col(_PREFIX + "score"), self.trained.model.scorer
        # Spark's evaluators refuse nulls, so in the vectors a row with no score comes last.
        raw, share = F.coalesce(scores, F.lit(float("-inf"))), F.coalesce(scores, F.lit(0.0))
        if scorer and scorer.snn and scorer.snn.by_margin:
            share = 1 / (1 + F.exp(-raw))
        outputs = {
            "scoreCol": scores,
            "rawPredictionCol": array_to_vector(F.array(-raw, raw)),
            "probabilityCol": array_to_vector(F.array(1 - share, share)),
            "predictionCol": _prediction(),
        }
        taken, added = {name.lower() for name in dataset.columns}, []
        for param, values in outputs.items():
            if name := self.getOrDefault(param):
                if name.lower() in taken:
                    raise RarecutError(f"There is already a column {name!r}. Set {param} to another name, or to ''.")
                taken.add(name.lower())
                added.append(values.alias(name))
        scored = self._scored(dataset, plan=self.getPlan(), index_memory=self.getIndexMemory())
        return scored.select(*map(column, dataset.columns), *added)


class KNNClassificationModel(_ClassifierModel):
    """A fitted KNNClassifier."""


class SNNClassificationModel(SNNParams, _ClassifierModel):
    """A fitted SNNClassifier."""


class ThresholdTunerModel(TunerParams, _Fitted):
    """A fitted ThresholdTuner. Its prediction replaces an earlier stage's."""

    def _transform(self, dataset: DataFrame) -> DataFrame:
        scored = self._scored(_with_input(dataset, self.getScoreCol()))
        decided = scored.select(*map(column, dataset.columns), _PREFIX + "flagged")
        return decided.withColumn(self.getPredictionCol(), _prediction()).drop(_PREFIX + "flagged")


class KNNClassifier(ClassifierParams, Estimator, Stored):
    """Hashed kNN scores, and the cut that is best for `measure` on leave-one-out scores. See `explainParams()`.

    >>> KNNClassifier(k=100, constraints=["alert_rate <= 0.001"]).fit(labelled).transform(today)  # doctest: +SKIP
    """

    def _fit(self, dataset: DataFrame) -> KNNClassificationModel:
        return _fitted(KNNClassificationModel(), self, train(dataset, scorer="knn", **self._keywords()))


class SNNClassifier(SNNParams, Estimator, Stored):
    """SNN scores, and the cut that is best for `measure` on leave-one-out scores. See `explainParams()`."""

    def _fit(self, dataset: DataFrame) -> SNNClassificationModel:
        return _fitted(SNNClassificationModel(), self, train(dataset, scorer="snn", **self._keywords()))


class ThresholdTuner(TunerParams, Estimator, Stored):
    """The exact best cut for another model's scores. Fit it on rows that the model did not train on."""

    def _fit(self, dataset: DataFrame) -> ThresholdTunerModel:
        keywords = self._keywords()
        del keywords["workspace"]  # taken as every stage takes it, but a cut needs no files
        tuned = tune(_with_input(dataset, self.getScoreCol()), score=_INPUT, **keywords)
        model = version.Model(
            roles=Roles(id=self.getIdCol(), label=self.getLabelCol(), score=_INPUT),
            labels=label_settings(self.getPositive(), None, False, None)[0],
            goal=Goal(self.getMeasure(), self.getConstraints(), self.getConfidence(), self.getCoin()),
            threshold=tuned.threshold,
            seed=self.getSeed(),
            evidence={"labels": tuned.summary["labels"]},
        )
        return _fitted(ThresholdTunerModel(), self, TrainedModel(model, tuned.histogram))


_AnyFitted = TypeVar("_AnyFitted", bound=_Fitted)


def _fitted(model: _AnyFitted, estimator: StageParams, trained: TrainedModel) -> _AnyFitted:
    model.trained = trained
    return estimator._copyValues(model._resetUid(estimator.uid))


def _prediction() -> Column:
    return F.col(_PREFIX + "flagged").cast("double")


def _with_input(frame: DataFrame, name: str) -> DataFrame:
    require_columns(frame, [name])
    if not isinstance(frame.schema[name].dataType, VectorUDT):
        return frame.withColumn(_INPUT, number_column(frame, name))
    last = F.element_at(vector_to_array(column(name)), -1)
    return frame.withColumn(_INPUT, F.when(column(name).isNotNull(), last))
