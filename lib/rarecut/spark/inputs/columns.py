"""Users' columns by exact name, and the working columns that rarecut adds beside them."""

from collections.abc import Iterable

from pyspark.sql import DataFrame

from rarecut.errors import RarecutError, suggestion
from rarecut.lake.names import column as column

KIND = "_rarecut_kind"  # int: 0 is the common class, 1 and up the rare kinds, null unknown
ID = "_rarecut_id"  # string: the row's id, or what stands for it
KEY = "_rarecut_key"  # long: a hash of the row's identity, for samples and folds
SCORE = "_rarecut_score"  # double; null for a row that has none
WEIGHT = "_rarecut_weight"  # double, above 0
GROUP = "_rarecut_group"  # long: a hash of the group, 0 for none
TIME = "_rarecut_time"  # double: seconds, or a numeric time column's own value; null for none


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
