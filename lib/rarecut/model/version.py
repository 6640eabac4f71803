"""One version of a model: everything that scoring and retuning need."""

from datetime import date
from typing import Any

from rarecut.model.drift import Profile
from rarecut.model.roles import LabelRules, Roles
from rarecut.model.stored_scorer import StoredScorer
from rarecut.record import Record
from rarecut.thresholds import Goal, Threshold


class Model(Record):
    """A threshold with the scorer that it was tuned on, or with none where the scores come from outside.

    The version numbers are None until a store gives them. `trained_days` is the first and last day in the index, and
    `tuned_through` the last day that the threshold saw. `evidence` is what training measured, for people to read.
    """

    version: int | None = None
    scorer_version: int | None = None
    roles: Roles
    labels: LabelRules
    goal: Goal
    threshold: Threshold
    scorer: StoredScorer | None = None
    seed: int = 0
    timezone: str = "UTC"
    trained_days: tuple[date, date] | None = None
    tuned_through: date | None = None
    profile: Profile | None = None
    evidence: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)
