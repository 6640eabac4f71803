"""The part of a model that turns a row into a score. Retuned versions share it."""

from pydantic import Field

from rarecut.features import FeatureSpace
from rarecut.neighbors import Block
from rarecut.record import Record
from rarecut.snn import SNNWeights


class StoredScorer(Record):
    """A kNN scorer, or an SNN scorer where `snn` is set.

    `files` maps each index file's name to its SHA-256. `folder` says where they are now, and is not stored.
    """

    space: FeatureSpace
    k: int
    snn: SNNWeights | None = None
    kinds: tuple[str, ...]
    hash: str
    reach: float  # the probe radius, under its stored name
    blocks: tuple[Block, ...]
    files: dict[str, str]
    folder: str = Field(default="", exclude=True)
