"""Estimators for one machine."""

from rarecut.sklearn.auto import AutoClassifier
from rarecut.sklearn.knn import KNNClassifier
from rarecut.sklearn.snn import SNNClassifier
from rarecut.sklearn.threshold import StochasticThresholdClassifier

__all__ = ["AutoClassifier", "KNNClassifier", "SNNClassifier", "StochasticThresholdClassifier"]
