"""What a user asks of a policy, and the tuned one: a cut (t, p) for each band and segment, with its figures."""

import json
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pydantic import field_serializer

from rarecut.arrays import Floats
from rarecut.columns.keys import key_text, places_among
from rarecut.credentials import without_credentials
from rarecut.errors import RarecutError, RarecutWarning, option, suggestion
from rarecut.policies.conditions import HardRule, parse_rule, unusable
from rarecut.record import Record
from rarecut.settings.jobs import CutSettings
from rarecut.settings.steps import GoalSettings, PolicySettings
from rarecut.thresholds.goal import BUDGETS, Constraint, Goal, as_texts

PASS, REVIEW, UNUSUAL = "pass", "review", "unusual"  # without bands, a cut's action is to review
PREVENTING, NOTHING = ("block", "decline"), "none"
MAX_BANDS, MAX_SEGMENTS, MAX_RULES = 8, 1_000, 100
Cuts = tuple[tuple[float, float], ...]


def preventing_actions(prevents: Sequence[str]) -> tuple[str, ...]:
    """The actions after which a row's outcome is never seen."""
    return () if NOTHING in prevents else (*PREVENTING, *prevents)


class PolicyRules(Record):
    """Bands are texts such as "block: precision >= 0.95", strictest first. With nothing set, the policy is one cut.

    `rules` are texts such as "pass: merchant in trusted", which come before any cut. `lists` says where those are.
    """

    bands: tuple[str, ...] = ()
    segment: str | None = None
    segment_constraints: tuple[str, ...] = ()
    case: str | None = None
    quiet_days: int = 0
    rank_by: str = "score"
    prevents: tuple[str, ...] = ()
    control: float = 0.0
    rules: tuple[str, ...] = ()
    lists: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)
    unusual: int = 0

    @field_serializer("lists", when_used="json")
    def _public_places(self, lists: dict[str, str]) -> dict[str, str]:
        return without_credentials(lists)

    def revised(self, **given: Any) -> Self:
        """These rules, but for the policy's options that are given, checked."""
        asked = PolicySettings(**given)
        rules = self.model_copy(update=asked.given)._with_checked_rules(self.lists, asked.lists)
        if len(rules.bands) > MAX_BANDS:
            raise RarecutError(f"There are {len(rules.bands)} bands, and the limit is {MAX_BANDS}. Merge some.")
        for text, name in zip(rules.bands, rules.band_names, strict=True):
            if ":" not in text or not name:
                raise RarecutError(f"The band {text!r} has no name. Write each as in 'block: precision >= 0.95'.")
            if name == PASS or rules.band_names.count(name) > 1:
                raise RarecutError(f"The action {name!r} is taken. Give each band its own name, other than {PASS!r}.")
        if rules.limits and rules.segment_constraints and not rules.segment:
            raise RarecutError(
                f"{option('segment_constraints')} bounds segments, and there are none. "
                f"Name their column with {option('segment')}."
            )
        if rules.quiet_days and not rules.case:
            raise no_cases()
        for name in rules.prevents:
            if name not in (*rules.band_names, *(rule.action for rule in rules.parsed), *PREVENTING, NOTHING):
                hint = suggestion(name, [*rules.band_names, NOTHING])
                raise RarecutError(f"{option('prevents')} names {name!r}, which is no band. {hint}")
        if rules.control and not rules.preventing_bands:
            raise RarecutError(
                f"{option('control', rules.control)} lets a share of a preventing band through, and there is none. "
                f"Call a {option('bands')} block or decline, name it with {option('prevents')}, or give a share of 0."
            )
        if rules.unusual and UNUSUAL in rules.band_names:
            raise RarecutError(f"The action {UNUSUAL!r} is taken by {option('unusual')}. Give that band another name.")
        return rules

    def _with_checked_rules(self, earlier: Mapping[str, str], given: Mapping[str, str]) -> Self:
        """Each in its one spelling, with only the lists that they use."""
        if len(self.rules) > MAX_RULES:
            raise RarecutError(f"There are {len(self.rules)} rules, and the limit is {MAX_RULES}. Join some with 'or'.")
        texts = () if self.rules == (NOTHING,) else tuple(rule.text for rule in self.parsed)
        rules, actions = self.model_copy(update={"rules": texts}), [*self.band_names, *PREVENTING, REVIEW, PASS]
        places = {**earlier, **given}
        for rule in rules.parsed:
            if rule.action not in actions:
                raise unusable(rule.text, f"{rule.action!r} is no band or action. {suggestion(rule.action, actions)}")
            if texts.count(rule.text) > 1:
                raise unusable(rule.text, "it is given twice. Leave one out")
            for name in rule.condition.leaves("list"):
                if name not in places:
                    way_out = suggestion(name, places) if places else f"Give {option('lists', {name: 'T'})}"
                    raise unusable(rule.text, f"there is no list {name!r}. {way_out}")
        rules.used_lists(given)
        return rules.model_copy(update={"lists": {name: places[name] for name in rules.list_names}})

    def used_lists(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Of these, the ones that a rule names. It warns of any other, which may be misspelt."""
        for name in given.keys() - {*self.list_names}:
            hint = f" {suggestion(name, self.list_names)}" if self.list_names else ""
            warnings.warn(f"No rule uses the list {name!r}, so it is not read.{hint}", RarecutWarning, stacklevel=4)
        return {name: given[name] for name in self.list_names if name in given}

    def require_unlabelled(self, *labels: str | None) -> None:
        for rule in self.parsed:
            for name in {*labels}.intersection(rule.condition.leaves("column")):
                raise unusable(rule.text, f"{name!r} tells the outcome, which is not known when a row is decided")

    def goal(
        self,
        measure: str | Callable[..., Any] | None,
        constraints: str | Iterable[str] | None,
        confidence: float | None,
        coin: bool = True,
    ) -> Goal:
        """Bands, like a budget, make the default measure recall: of money, where rows are ranked by it."""
        constraints = as_texts(constraints)
        budgeted = self.bands or any(Constraint.parse(text).quantity in BUDGETS for text in constraints)
        if measure is None and budgeted:
            measure = "amount_recall" if self.ranks_by_loss else "recall"
        return Goal(measure, constraints, confidence, coin, bool(self.limits))

    def require(self, *, amounts: bool, days: bool) -> None:
        if self.ranks_by_loss and not amounts:
            raise RarecutError(
                f"{option('rank_by', self.rank_by)} needs each row's money. Name its column with {option('amount')}."
            )
        if self.case and not days:
            raise RarecutError(
                f"{option('case')} makes one alert a day for each value. "
                f"Name a date or timestamp with {option('time')}."
            )
        if self.unusual and not days:
            raise no_days()
        Goal(constraints=map(str, self.limits)).require(amounts=amounts, days=days)

    @property
    def is_one_cut(self) -> bool:
        return self == PolicyRules(prevents=self.prevents)

    @property
    def ranks_by_loss(self) -> bool:
        return self.rank_by == "expected_loss"

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.segment, self.case) if name]

    @property
    def cuts_scores(self) -> bool:
        """Whether the cuts apply to every row's own score."""
        return not (self.case or self.ranks_by_loss or self.rules)

    @property
    def parsed(self) -> list[HardRule]:
        return list(map(parse_rule, self.rules))

    @property
    def rule_columns(self) -> tuple[str, ...]:
        return _leaves(self.rules, "column")

    @property
    def list_names(self) -> tuple[str, ...]:
        return _leaves(self.rules, "list")

    @property
    def has_actions(self) -> bool:
        return bool(self.bands or self.rules or self.unusual)

    @property
    def actions(self) -> tuple[str, ...]:
        """All that raise an alert, strictest first."""
        return _actions(self.bands, self.rules, bool(self.unusual))

    @property
    def cut_places(self) -> range:
        """Where the cuts' own are among the `actions`."""
        first = self.actions.index((self.band_names or [REVIEW])[0])
        return range(first, first + (len(self.bands) or 1))

    @property
    def precedences(self) -> Mapping[str, int]:
        """By each rule's text: from -1 down for those that pass, and from 1 up for the others.

        Of a case's rows, the one of the highest leads: that of the strictest action, and then of the first rule.
        """
        return _precedences(self.rules, self.actions)

    @property
    def prevents_outcomes(self) -> bool:
        actions = (*self.band_names, *(rule.action for rule in self.parsed))
        return any(action in preventing_actions(self.prevents) for action in actions)

    @property
    def band_names(self) -> list[str]:
        return [text.partition(":")[0].strip() for text in self.bands]

    @property
    def preventing_bands(self) -> list[str]:
        return [name for name in self.band_names if name in preventing_actions(self.prevents)]

    @property
    def band_limits(self) -> list[tuple[Constraint, ...]]:
        """For each band, or for the one cut that stands for a band where there are none."""
        bounds = (re.split(r",|\sand\s", text.partition(":")[2]) for text in self.bands)
        return [tuple(map(Constraint.parse, texts)) for texts in bounds] or [()]

    @property
    def segment_limits(self) -> list[tuple[str | None, Constraint]]:
        """Each with the segment that it names, or None if it bounds them all."""
        parts = (text.rpartition(":") for text in self.segment_constraints)
        return [((key_text(name) or "") if colon else None, Constraint.parse(bound)) for name, colon, bound in parts]

    @property
    def limits(self) -> list[Constraint]:
        return [*(limit for band in self.band_limits for limit in band), *(limit for _, limit in self.segment_limits)]

    def limits_of(self, segment: str | None) -> list[Constraint]:
        """A bound that names the segment replaces the general one on its quantity. Rows with no segment have none."""
        limits = self.segment_limits if segment is not None else []
        return list(
            {limit.quantity: limit for scope in (None, segment) for name, limit in limits if name == scope}.values()
        )


@lru_cache(256)
def _leaves(rules: tuple[str, ...], kind: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for rule in map(parse_rule, rules) for name in rule.condition.leaves(kind)))


@lru_cache(256)
def _actions(bands: tuple[str, ...], rules: tuple[str, ...], has_unusual: bool) -> tuple[str, ...]:
    of_cuts = PolicyRules(bands=bands).band_names or [REVIEW]
    others = {parse_rule(text).action for text in rules} - {*of_cuts}
    before, after = ([name for name in names if name in others] for names in (PREVENTING, [REVIEW]))
    return (*before, *of_cuts, *after, *([UNUSUAL] if has_unusual else []))


@lru_cache(256)
def _precedences(rules: tuple[str, ...], actions: tuple[str, ...]) -> Mapping[str, int]:
    alerting, passing = (
        [text for text in rules if (parse_rule(text).action == PASS) == side] for side in (False, True)
    )
    alerting.sort(key=lambda text: actions.index(parse_rule(text).action))
    above = {text: len(alerting) - place for place, text in enumerate(alerting)}
    return above | {text: -1 - place for place, text in enumerate(passing)}


def asked_policy(settings: CutSettings) -> tuple[PolicyRules, Goal]:
    given = dict(settings.only(PolicySettings).given)
    if "scored" in settings.given and not (
        settings.bands or settings.rules
    ):  # they are then bands of the model that scored that table
        given.pop("prevents", None)
    rules = PolicyRules().revised(**given)
    return rules, rules.goal(settings.measure, settings.constraints, settings.confidence, settings.coin)


def revised_policy(earlier: PolicyRules, goal: Goal, settings: CutSettings) -> tuple[PolicyRules, Goal]:
    """A model's rules and goal, but for what is given. New bands or a new ranking bring their default measure."""
    given = dict(settings.only(PolicySettings).given)
    if earlier.segment_constraints and given.get("segment", earlier.segment) != earlier.segment:
        if "segment_constraints" not in given:
            message = f"The bounds on the segments of {earlier.segment!r} are dropped."
            warnings.warn(f"{message} Give new ones with {option('segment_constraints')}.", RarecutWarning, 3)
        given.setdefault("segment_constraints", ())
    rules = earlier.revised(**given)
    revised = goal.model_copy(update={"more_bounds": bool(rules.limits)}).revised(**settings.only(GoalSettings).given)
    had_default = goal.measure == earlier.goal(None, goal.constraints, None).measure
    if settings.measure is None and had_default and rules != earlier:
        revised = revised.revised(rules.goal(None, revised.constraints, None).measure)
    return rules, revised


def no_cases() -> RarecutError:
    return RarecutError(
        f"{option('quiet_days')} keeps a case quiet, and this model has no cases. "
        f"Train or tune it with {option('case')}."
    )


def no_days() -> RarecutError:
    return RarecutError(f"{option('unusual')} counts alerts a day. Train with a date or timestamp as {option('time')}.")


def too_many_segments() -> RarecutError:
    return RarecutError(
        f"The {option('segment')} column has more than {MAX_SEGMENTS:,} values, which is the limit. Group them first, "
        f"as into countries or kinds of merchant. For one alert a card, use {option('case')}."
    )


class AlertFigures(Record):
    """The weight of some alerts, and their figures under `Threshold`'s names. `rule_alerts` are among them."""

    alerts: float
    tn: float
    fp: float
    fn: float
    tp: float
    precision: float
    recall: float
    fpr: float
    alert_rate: float
    alerts_per_day: float | None = None
    amount_recall: float | None = None
    rule_alerts: float = 0.0


class RuleFigures(Record):
    """The `rows` that a rule decided, of which `positives` were rare, and the weight of its alerts.

    `alone` are the positives that nothing else would have caught or, for a rule that passes, that it alone let through.
    Such a rule `spared` some alerts.
    """

    rule: str
    rows: int
    positives: int
    alerts: float
    alerts_per_day: float | None
    precision: float | None
    alone: float | None = None
    spared: float | None = None

    @property
    def action(self) -> str:
        return self.rule.partition(":")[0]


class BandFigures(AlertFigures):
    """A cut that `stays` was not tuned again. If it prevents outcomes, it keeps its earlier precision and recall."""

    band: str
    bounds: tuple[str, ...]
    t: float
    p: float
    alerts_in_a_day: tuple[float, float] | None = None
    stays: bool = False


class SegmentFigures(AlertFigures):
    """`rows` and `positives` are counts, and `weight` is that of the rows."""

    segment: str | None
    rows: int
    positives: int
    weight: float
    own_cut: bool
    cuts: Cuts


class HeldOutGain(Record):
    """The measure under one cut and under the segments' own, on rows that did not tune them."""

    shrinkage: float
    one_cut: float
    own_cuts: float
    is_gain: bool
    gain: float


class Policy(Record):
    """Cuts run from the strictest band on, and each takes in the bands before it. Other segments take the `shared`.

    `rows` is the weight of the scored rows of tuning, and `positive_rate` that of the labelled ones. `text_columns`
    are those of the rules that held text, which a reader must keep so.
    """

    rules: PolicyRules = PolicyRules()
    shared: Cuts
    by_segment: dict[str, Cuts] = {}  # noqa: RUF012 (pydantic copies defaults)
    rows: float = 0.0
    positive_rate: float | None = None
    bands: tuple[BandFigures, ...] = ()
    segments: tuple[SegmentFigures, ...] = ()
    by_rule: tuple[RuleFigures, ...] = ()
    over_one_cut: HeldOutGain | None = None
    text_columns: tuple[str, ...] = ()

    @property
    def lowest_cut(self) -> float:
        return float(self._table[0].min())

    @property
    def has_coin(self) -> bool:
        return bool(((self._table[1] > 0) & (self._table[1] < 1)).any())

    @property
    def unprevented_rate(self) -> float | None:
        """The share of positives to expect among the rows whose outcomes are seen."""
        prevented = sum(band.recall for band in self.bands if band.band in self.rules.preventing_bands)
        unbanded = {*preventing_actions(self.rules.prevents)} - {*self.rules.band_names}
        if stopped := sum(rule.alerts * (rule.precision or 0) for rule in self.by_rule if rule.action in unbanded):
            prevented += stopped / max(self.rows * (self.positive_rate or 0), stopped)
        return self.positive_rate and self.positive_rate * max(1 - prevented, 0.0)

    def chances(self, values: Floats, segments: pa.Array | None = None) -> Floats:
        """(bands, rows): the chance that each row is in that band or a stricter one. It is 0 for NaN."""
        places: Any = [-1]
        if self.by_segment and segments is not None:
            places = places_among(segments, [*self.by_segment]).fill_null(-1).to_numpy()
        t, p = self._table[:, :, places]
        return np.maximum.accumulate(np.where(values == t, p, values > t), axis=0)

    def summary(self) -> dict[str, Any]:
        summary = self.rules.model_dump(include={"segment", "case", "quiet_days", "rank_by"})
        summary |= self.rules.model_dump(
            mode="json", include={"prevents", "control", "lists", "unusual"}, exclude_defaults=True
        )
        for name, parts in (("bands", self.bands), ("segments", self.segments)):
            if parts:
                summary[name] = [json.loads(part.model_dump_json(exclude_defaults=True)) for part in parts]
        if self.by_rule:
            summary["rules"] = [rule.model_dump(exclude={"alone", "spared"}) for rule in self.by_rule]
        if self.segments:
            summary["over_one_cut"] = self.over_one_cut and json.loads(self.over_one_cut.model_dump_json())
        return summary

    @property
    def _table(self) -> Floats:
        """(2, bands, segments), with the shared cuts last."""
        return np.array([*self.by_segment.values(), self.shared]).T
