"""One version of a model: everything that scoring and retuning need."""

from datetime import date
from typing import Any

from pydantic import Field

from rarecut.features import FeatureSpace
from rarecut.lookalikes.novelty import Novelty
from rarecut.lookalikes.regions import Lookalikes
from rarecut.model.csv_reading import CsvReading
from rarecut.model.origin import Origin
from rarecut.model.profile import Profile
from rarecut.model.roles import LabelRules, Roles, StoredHistory
from rarecut.neighbors import Block
from rarecut.policies import Policy
from rarecut.record import Record
from rarecut.screen import Screen
from rarecut.snn import SNNWeights
from rarecut.snn.stack import Stack
from rarecut.thresholds import Goal, Threshold
from rarecut.thresholds.calibration import ProbabilityCurve

SECOND_FOLDER = "second"


class SecondIndex(Record):
    """The index of a stack's second space, whose files are in SECOND_FOLDER."""

    probe_radius: float
    blocks: tuple[Block, ...]


class TrainedRows(Record):
    """How the fingerprints of training's rows were made: from these `columns` or, with none, from the id.

    `twin_share` of those rows had the same fingerprint as another.
    """

    columns: tuple[str, ...]
    twin_share: float


class StoredScorer(Record):
    """What turns a row into a score: a kNN scorer, unless `snn` or `stack` is set. Retuned versions share it.

    So do updated ones, but for their `lookalikes`.
    `files` maps each index file's name to its SHA-256. `folder` says where they are now, and is not stored.
    """

    space: FeatureSpace
    k: int
    snn: SNNWeights | None = None
    stack: Stack | None = None
    kinds: tuple[str, ...]
    hash: str
    probe_radius: float
    blocks: tuple[Block, ...]
    second: SecondIndex | None = None
    screen: Screen | None = None
    trained_rows: TrainedRows | None = None
    lookalikes: Lookalikes | None = None
    novelty: Novelty | None = None
    files: dict[str, str]
    folder: str = Field(default="", exclude=True)

    @property
    def name(self) -> str:
        return "stacked" if self.stack else "snn" if self.snn else "knn"


class TunedCut(Record):
    """A cut as it was before an update raised it."""

    threshold: Threshold
    policy: Policy


class Model(Record):
    """A policy with the scorer that it was tuned on, or with none where the scores come from outside.

    The `policy` decides, and the `threshold` holds the figures of all its alerts together.

    The version numbers are None until a store gives them. `trained_days` is the first and last day in the index, and
    `tuned_through` the last day that the threshold saw. `evidence` is what training measured, for people to read,
    and `where` the condition on the rows that the threshold saw. `origins` are the job that made the scorer and then,
    in their order, the latest retune and the latest update.
    """

    version: int | None = None
    scorer_version: int | None = None
    roles: Roles
    labels: LabelRules
    goal: Goal
    threshold: Threshold
    policy: Policy
    tuned_cut: TunedCut | None = None
    probability: ProbabilityCurve | None = None
    scorer: StoredScorer | None = None
    seed: int = 0
    trained_days: tuple[date, date] | None = None
    tuned_through: date | None = None
    profile: Profile | None = None
    history: StoredHistory | None = None
    where: str | None = None
    evidence: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)
    origins: tuple[Origin, ...] = ()

    @property
    def timezone(self) -> str:
        return self.roles.timezone

    def cut_summary(self) -> dict[str, Any]:
        """The entries of a summary that tell the cuts. The threshold says all that there is to say of one cut."""
        policy = {} if self.policy.rules.is_one_cut else {"policy": self.policy.summary()}
        return {"threshold": self.threshold.summary(), **policy}

    @property
    def training(self) -> Origin | None:
        """The run of `train` that made the scorer, if that is on record."""
        return next((origin for origin in self.origins if origin.job == "train"), None)

    @property
    def csv_reading(self) -> CsvReading:
        """How `train` or `tune` read its input, if that was CSV."""
        return next((origin.csv for origin in self.origins if origin.csv), CsvReading())

    @property
    def alerts_per_row(self) -> float:
        """The tuned alert rate among rows. Under cases the threshold's own is among those."""
        cut = self.threshold
        if not self.policy.rules.case:
            return cut.alert_rate
        return cut.alert_rate * (cut.tn + cut.fp + cut.fn + cut.tp + cut.unlabelled) / self.policy.rows

    @property
    def cut_alerts_per_row(self) -> float:
        """The same, without the rules' alerts."""
        if not (spent := sum(rule.alerts for rule in self.policy.by_rule)):
            return self.alerts_per_row
        cut = self.threshold
        return self.alerts_per_row * max(
            1 - spent / (cut.alert_rate * (cut.tn + cut.fp + cut.fn + cut.tp + cut.unlabelled)), 0.0
        )

    @property
    def column_types(self) -> dict[str, str]:
        """How a reader is to take each column that is scored. One that was empty in training is "ignored"."""
        policy = self.policy
        money = {str(self.roles.amount): "number"} if policy.rules.ranks_by_loss else {}
        return self._scored_types | money | dict.fromkeys(policy.text_columns, "text")

    @property
    def _scored_types(self) -> dict[str, str]:
        if self.scorer is None:
            return {str(self.roles.score): "number"}
        health = self.profile.columns if self.profile else {}
        empty = {name for name in self.scorer.space.unused_columns if name in health and health[name].null_rate == 1}
        types = {column.name: "ignored" if column.name in empty else column.type for column in self.scorer.space.inputs}
        if self.history is None:
            return types
        recipe = self.history.recipe
        raw = dict.fromkeys(recipe.key_columns, "text") | types | dict.fromkeys(recipe.values, "number")
        made = self.history_names
        return {name: held for name, held in raw.items() if name not in made}

    @property
    def positive_rate(self) -> float | None:
        """The share of positives among the labelled rows that the cut was tuned on."""
        return self.policy.positive_rate

    @property
    def history_names(self) -> tuple[str, ...]:
        """The columns that the model makes itself, from each row's past."""
        return self.history.recipe.names if self.history else ()
