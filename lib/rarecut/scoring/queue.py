"""A night's queue: one entry for each case that raised an alert."""

from dataclasses import dataclass, field

from rarecut.checks.masking import Mask
from rarecut.model.version import Model
from rarecut.scoring.decision_record import SimilarRow
from rarecut.scoring.payments import Payment

MOST_ALERTS, MOST_PAYMENTS = 10_000, 20  # in a queue, and listed for one case
REASONS_SHOWN, FRAUDS_SHOWN = 3, 3


@dataclass(frozen=True)
class Entry:
    """`alert` is the row that raised it, which `key` names. The least `urgency` comes first.

    Of the case's `rows` that day, some `reached` a rule or a cut, and `money` is theirs.
    """

    key: str
    urgency: tuple[float, ...]
    owner: str | None
    alert: Payment
    rule: str | None
    novelty: float | None
    is_late: bool
    rows: int
    reached: int
    money: float | None
    payments: list[Payment]
    reasons: list[str]
    similar: list[SimilarRow]

    @property
    def action(self) -> str:
        return self.alert.action or "review"


@dataclass
class Queue:
    """`left_out` counts the alerts beyond MOST_ALERTS."""

    model: Model
    mask: Mask
    entries: list[Entry] = field(default_factory=list)
    left_out: int = 0

    def add(self, entries: list[Entry], left_out: int) -> None:
        merged = sorted([*self.entries, *entries], key=lambda entry: (entry.urgency, entry.key))
        self.entries, self.left_out = merged[:MOST_ALERTS], self.left_out + left_out + len(merged[MOST_ALERTS:])
