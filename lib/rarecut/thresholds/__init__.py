"""The best rule (t, p) for a measure: flag scores above t, and scores equal to t with probability p."""

from rarecut.thresholds.goal import Goal
from rarecut.thresholds.histogram import ScoreHistogram
from rarecut.thresholds.measures import parse_measure
from rarecut.thresholds.threshold import Threshold
from rarecut.thresholds.tuning import best_threshold, tune_threshold

__all__ = ["Goal", "ScoreHistogram", "Threshold", "best_threshold", "parse_measure", "tune_threshold"]
