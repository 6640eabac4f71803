"""Estimators for one machine."""

from rarecut.sklearn.knn import KNNClassifier
from rarecut.sklearn.snn import SNNClassifier
from rarecut.sklearn.threshold import StochasticThresholdClassifier

__all__ = ["KNNClassifier", "SNNClassifier", "StochasticThresholdClassifier"]
