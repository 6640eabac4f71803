"""Users' columns by exact name, and the working columns that rarecut adds beside them."""

from collections.abc import Iterable

from pyspark.sql import DataFrame

from rarecut.errors import RarecutError, suggestion
from rarecut.lake.names import column as column
from rarecut.model.working_columns import GROUP as GROUP
from rarecut.model.working_columns import ID as ID
from rarecut.model.working_columns import KEY as KEY
from rarecut.model.working_columns import KIND as KIND
from rarecut.model.working_columns import SCORE as SCORE
from rarecut.model.working_columns import TIME as TIME
from rarecut.model.working_columns import WEIGHT as WEIGHT


def require_columns(frame: DataFrame, names: Iterable[str | None], table: str = "The table") -> None:
    """Raise unless each name, None aside, is one column of the frame."""
    present = frame.columns
    for name in names:
        if name is None:
            continue
        if name not in present:
            raise RarecutError(f"{table} has no column {name!r}. {suggestion(name, present)}")
        if sum(other.lower() == name.lower() for other in present) > 1:
            raise RarecutError(f"{table} has several columns named {name!r}, letter case aside. Rename or drop one.")
