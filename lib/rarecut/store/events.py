"""The append-only record of a store, and the state that it adds up to."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from rarecut.record import Record


class Event(Record):
    """One change. `version` is current after it; `removed` lists what a prune took."""

    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    action: Literal["promote", "roll_back", "hold", "release", "prune"]
    version: int | None
    reason: str = "requested"
    removed: tuple[int, ...] = ()


@dataclass
class State:
    """`promoted` is a stack: a promotion pushes and a roll-back pops, so a second roll-back goes further back."""

    promoted: list[int | None] = field(default_factory=list)
    held: bool = False
    removed: set[int] = field(default_factory=set)

    @classmethod
    def after(cls, events: Iterable[Event]) -> "State":
        state = cls()
        for event in events:
            match event.action:
                case "promote":
                    state.promoted.append(event.version)
                case "roll_back":
                    state.promoted.pop()
                    state.held = True
                case "hold" | "release":
                    state.held = event.action == "hold"
                case "prune":
                    state.removed.update(event.removed)
        return state

    @property
    def current(self) -> int | None:
        return self.promoted[-1] if self.promoted else None

    @property
    def previous(self) -> int | None:
        return self.promoted[-2] if len(self.promoted) > 1 else None
