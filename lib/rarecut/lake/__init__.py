"""Reading and publishing tables."""

from rarecut.lake.output import Output
from rarecut.lake.reading import read_table

__all__ = ["Output", "read_table"]
