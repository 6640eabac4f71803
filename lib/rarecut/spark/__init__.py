"""Train, score, tune, retune and evaluate on DataFrames."""

from rarecut.spark.evaluate import evaluate
from rarecut.spark.histogram import score_histogram
from rarecut.spark.retune import retune
from rarecut.spark.score import score
from rarecut.spark.stages import (
    KNNClassificationModel,
    KNNClassifier,
    SNNClassificationModel,
    SNNClassifier,
    ThresholdTuner,
    ThresholdTunerModel,
)
from rarecut.spark.train import train
from rarecut.spark.trained import TrainedModel, load
from rarecut.spark.tune import tune

__all__ = [
    "KNNClassificationModel",
    "KNNClassifier",
    "SNNClassificationModel",
    "SNNClassifier",
    "ThresholdTuner",
    "ThresholdTunerModel",
    "TrainedModel",
    "evaluate",
    "load",
    "retune",
    "score",
    "score_histogram",
    "train",
    "tune",
]
