"""What a table's columns mean to a model, and how its labels are read."""

from rarecut.record import Record


class Roles(Record):
    """The columns that are not features. `score` names an outside model's score column."""

    id: str | None = None
    label: str
    time: str | None = None
    group: str | None = None
    weight: str | None = None
    amount: str | None = None
    score: str | None = None


class LabelRules(Record):
    """`positive` lists the rare kinds as text; when it is empty, labels are binary. The delay is in days."""

    positive: tuple[str, ...] = ()
    label_table: str | None = None
    positives_only: bool = False
    label_delay: int | None = None
