"""The structural nearest-neighbour classifier: class weights learned for a measure."""

from rarecut.snn.weights import SNNWeights

__all__ = ["SNNWeights"]
