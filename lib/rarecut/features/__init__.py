"""Columns to vectors: encoding, scaling and the learned metric."""

from rarecut.features.fitting import SCALINGS, fit_features
from rarecut.features.inputs import STATUSES, input_name
from rarecut.features.rows import Rows
from rarecut.features.space import Encoded, FeatureSpace

__all__ = ["SCALINGS", "STATUSES", "Encoded", "FeatureSpace", "Rows", "fit_features", "input_name"]
