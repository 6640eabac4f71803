"""The former home of `rarecut.datasets.transactions`, which released programs import."""

from rarecut.datasets import transactions

__all__ = ["transactions"]
