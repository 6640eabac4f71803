"""What a table's columns mean to a model, and how its labels are read."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from typing import Any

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

    def among(self, present: Collection[str]) -> list[str]:
        """The columns that these roles need of a table. Its label may be in a label table instead."""
        others = [self.id, self.time, self.group, self.weight, self.amount, self.score]
        return [name for name in others if name is not None] + [self.label] * (self.label in present)


class LabelRules(Record):
    """`positive` lists the rare kinds as text; when it is empty, labels are binary. The delay is in days.

    `csv_options` are the label table's.
    """

    positive: tuple[str, ...] = ()
    label_table: str | None = None
    positives_only: bool = False
    label_delay: int | None = None
    csv_options: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)


@dataclass(frozen=True)
class LabelCounts:
    """What a table's matured rows hold. `counts` are the labelled rows by kind, from 0, and `kinds` name the rare."""

    kinds: tuple[str, ...]
    counts: tuple[int, ...]
    unlabelled: int
    immature: int
    days: tuple[date, date] | None
    time_span: tuple[float, float] | None

    def summary(self) -> dict[str, Any]:
        counts = {"negatives": self.counts[0], "positives": sum(self.counts[1:])}
        by_kind = {"by_kind": dict(zip(self.kinds, self.counts[1:], strict=True))} if len(self.kinds) > 1 else {}
        return counts | by_kind | {"unlabelled": self.unlabelled, "immature": self.immature}
