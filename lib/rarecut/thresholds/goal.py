"""What the user wants of a threshold."""

from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

from rarecut.errors import RarecutError
from rarecut.record import Record
from rarecut.thresholds.constraints import BUDGETS, Constraint
from rarecut.thresholds.measures import parse_measure

PROMISED = ("fpr", "recall")  # the quantities that a confidence applies to


class Goal(Record):
    """A measure to maximise under constraints. The default is f1, or recall under an alert budget."""

    measure: str | Callable[..., Any]
    constraints: tuple[str, ...] = ()
    confidence: float | None = None
    coin: bool = True

    def __init__(
        self,
        measure: str | Callable[..., Any] | None = None,
        constraints: str | Iterable[str] | None = (),
        confidence: float | None = None,
        coin: bool = True,
    ) -> None:
        # Checked here, as pydantic would wrap a validator's error in its own.
        texts = _texts(constraints)
        quantities = {Constraint.parse(text).quantity for text in texts}
        if measure is None:
            measure = "recall" if quantities.intersection(BUDGETS) else "f1"
        parse_measure(measure)
        if confidence is not None:
            if not (isinstance(confidence, Real) and 0.5 <= confidence < 1):
                raise RarecutError(f"The confidence {confidence!r} is not from 0.5 up to 1. Give one such as 0.95.")
            if quantities.isdisjoint(PROMISED):
                raise RarecutError(
                    f"The confidence {confidence} applies to an fpr cap or a recall floor, and there is neither. "
                    "Add a constraint such as 'fpr <= 0.001', or drop the confidence."
                )
        super().__init__(measure=measure, constraints=texts, confidence=confidence, coin=coin)  # type: ignore[call-arg]

    @property
    def limits(self) -> tuple[Constraint, ...]:
        return tuple(Constraint.parse(text) for text in self.constraints)

    def require(self, *, amounts: bool, days: bool) -> None:
        """Raise if the goal needs amounts or days and the rows have none."""
        if (measure := parse_measure(self.measure)).needs_amounts and not amounts:
            raise RarecutError(
                f"The measure {measure.name!r} counts money, but no positive row has an amount. Name their column "
                "with --amount (with arrays, pass amounts=)."
            )
        if not days and any(limit.quantity == "alerts_per_day" for limit in self.limits):
            raise RarecutError(
                "alerts_per_day needs each row's day. Name a date or timestamp column with --time (with arrays, pass "
                "days=), or cap alert_rate instead."
            )

    def require_storable(self) -> None:
        if callable(self.measure):
            raise RarecutError(
                f"The measure {parse_measure(self.measure).name!r} is a function, which a stored model cannot hold. "
                "Write it as text, such as 'tp**2 * tn'."
            )

    def revised(
        self,
        measure: str | Callable[..., Any] | None = None,
        constraints: str | Iterable[str] | None = None,
        confidence: float | None = None,
        coin: bool | None = None,
    ) -> "Goal":
        """This goal, but for what is given. A constraint replaces only those on its own quantity."""
        given = _texts(constraints)
        replaced = {Constraint.parse(text).quantity for text in given}
        kept = [text for text in self.constraints if Constraint.parse(text).quantity not in replaced]
        return Goal(
            self.measure if measure is None else measure,
            [*kept, *given],
            self.confidence if confidence is None else confidence,
            self.coin if coin is None else coin,
        )


def _texts(constraints: str | Iterable[str] | None) -> tuple[str, ...]:
    return (constraints,) if isinstance(constraints, str) else tuple(constraints or ())
