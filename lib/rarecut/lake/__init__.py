"""Reading and publishing tables."""

from rarecut.lake.days import Days
from rarecut.lake.output import Output
from rarecut.lake.reading import read_table

__all__ = ["Days", "Output", "read_table"]
