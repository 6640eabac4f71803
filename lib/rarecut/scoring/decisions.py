"""A policy applied to a batch of scored rows. Each row is decided alone; cases are settled afterwards."""

import heapq
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecut.arrays import Bools, Floats, Ints
from rarecut.batching import numbers
from rarecut.columns.arrays import as_numbers, is_number, is_text, plain
from rarecut.columns.identity import identities
from rarecut.columns.keys import key_texts, written_texts
from rarecut.columns.times import days_of, instants
from rarecut.columns.working import AMOUNT, CASE, CLUSTER, DAY, ID, KIND, RULE, SEGMENT, WEIGHT
from rarecut.errors import RarecutError, option
from rarecut.features.arrow_inputs import require_whole
from rarecut.model.version import Model
from rarecut.policies.policy import PASS
from rarecut.policies.prevented import CONTROL
from rarecut.policies.rows import PolicyArrays, expected_loss
from rarecut.policies.rulebook import Rulebook
from rarecut.thresholds.threshold import coin_tosses


class Decided(NamedTuple):
    """`ranks` are what the cuts apply to. A row's band is its place among the policy's actions, or past them all.

    Under a control share, `let_through` is the place among the cuts that a control row would have had, and one past
    them for the others. `precedences` are as RULE.
    """

    ranks: Floats
    chances: Floats
    bands: Ints
    flagged: Bools
    let_through: Ints | None = None
    precedences: np.ndarray | None = None


def no_amounts(name: str, held: str) -> RarecutError:
    return RarecutError(f"The column {name!r} holds {held}, but an amount must be a number.")


class Decisions:
    """`identity_columns` stand for a missing id in the coin. Rules need a `rulebook`, unless the rows have RULE."""

    def __init__(self, model: Model, identity_columns: list[str], rulebook: Rulebook | None = None) -> None:
        self.rulebook = rulebook
        self.policy, self.curve, self.roles = model.policy, model.probability, model.roles
        self.seed, self.timezone, self.identity_columns = model.seed, model.timezone, identity_columns

    @property
    def columns(self) -> list[str]:
        """Those that the policy reads."""
        rules, roles = self.policy.rules, self.roles
        names = [*rules.columns, roles.time if rules.case else None, roles.amount if rules.ranks_by_loss else None]
        return [*filter(None, names), *(self.rulebook.columns if self.rulebook else rules.rule_columns)]

    def decide(self, rows: pa.Table, scores: Floats) -> Decided:
        """A score is NaN where there is none. A rule needs none, and no coin overrules it."""
        rules = self.policy.rules
        if not (rules.rules or rules.unusual):
            return self._by_cuts(rows, scores, None)
        precedences = numbers(rows, RULE, np.int32) if RULE in rows.column_names else np.zeros(len(rows), np.int32)
        if rules.rules and RULE not in rows.column_names:
            assert self.rulebook is not None
            precedences = self.rulebook.decide(rows)
        decided, actions, alerts = (
            self._by_cuts(rows, scores, precedences != 0),
            (*rules.actions, PASS),
            precedences > 0,
        )
        places = np.full(len(rules.rules) + 1, len(actions) - 1)  # by precedence, which may count from the end
        for rule in rules.parsed:
            places[rules.precedences[rule.text]] = actions.index(rule.action)
        bands = np.where(decided.flagged, decided.bands + rules.cut_places.start, places[precedences])
        return Decided(
            decided.ranks, decided.chances + alerts, bands, decided.flagged | alerts, decided.let_through, precedences
        )

    def without_rules(self, rows: pa.Table, scores: Floats) -> Bools:
        """For rows that rules decided: whether a later rule, or else a cut, would have flagged each."""
        assert self.rulebook is not None
        matched = self.rulebook.matches(rows)
        matched[matched.argmax(axis=0), np.arange(len(rows))] = False
        later = self.rulebook.first_of(matched)
        return np.where(later == 0, self._by_cuts(rows, scores, None).flagged, later > 0)

    def _by_cuts(self, rows: pa.Table, scores: Floats, is_ruled: Bools | None) -> Decided:
        """One toss settles all of a row's coins, so bands nest inside a tie."""
        rules, ranks = self.policy.rules, scores
        if rules.ranks_by_loss:
            assert self.curve is not None
            ranks = expected_loss([self.curve], scores, self._amounts(rows))
        chances = self.policy.chances(
            ranks, category_texts(rules.segment, rows[rules.segment], as_written=True) if rules.segment else None
        )
        if is_ruled is not None:
            chances = chances * ~is_ruled
        tosses, tied = np.zeros(len(ranks)), ((chances > 0) & (chances < 1)).any(axis=0)
        if tied.any():
            tosses[tied] = self.tosses(rows.filter(pa.array(tied)))
        bands = (tosses >= chances).sum(axis=0)
        if not rules.control:
            return Decided(ranks, chances[-1], bands, bands < len(chances))
        preventing, passed = [rules.band_names.index(name) for name in rules.preventing_bands], len(chances)
        is_control = np.isin(bands, preventing)
        if is_control.any():  # by a toss of its own, which says nothing of a row's side of a tie
            coins = (f"{CONTROL}:{coin}" for coin in self._coins(rows.filter(pa.array(is_control))))
            is_control[is_control.copy()] = coin_tosses(coins, self.seed) < rules.control
        chance = chances[-1] - rules.control * np.diff(chances, axis=0, prepend=0)[preventing].sum(axis=0)
        bands, let_through = np.where(is_control, passed, bands), np.where(is_control, bands, passed)
        return Decided(ranks, chance, bands, bands < passed, let_through)

    def tosses(self, rows: pa.Table) -> Floats:
        """A row that is tied at a cut is flagged if its toss is below p."""
        return coin_tosses(self._coins(rows), self.seed)

    def cases(self, rows: pa.Table) -> tuple[pa.Array, np.ndarray]:
        """Each row's case as text, and its day."""
        case, time = str(self.policy.rules.case), str(self.roles.time)
        days = days_of(instants(time, rows[time], self.timezone), self.timezone)
        return category_texts(case, rows[case]), days.to_numpy(zero_copy_only=False)

    def identities(self, rows: pa.Table) -> list[str]:
        if ID in rows.column_names:
            return rows[ID].to_pylist()
        return identities(rows, self.roles.id, self.identity_columns, by_key=self.roles.coin_keys == "key_text")

    def _coins(self, rows: pa.Table) -> list[str]:
        """A case has one coin a day, however many of its rows are tied."""
        if not (name := self.policy.rules.case):
            return self.identities(rows)
        cases, days = self.cases(rows)
        if self.roles.coin_keys == "as_written":
            cases = pc.if_else(cases.is_valid(), category_texts(name, rows[name], as_written=True), cases)
        keys = zip(cases.to_pylist(), days.tolist(), self.identities(rows), strict=True)
        return [identity if case is None or day is None else f"{case}:{day}" for case, day, identity in keys]

    def _amounts(self, rows: pa.Table) -> Floats:
        if not is_number((values := plain(rows[name := str(self.roles.amount)])).type):
            raise no_amounts(name, str(values.type))
        return as_numbers(values).to_numpy(zero_copy_only=False)


class CapLeaders:
    """The `count` strongest alerts that one task has seen. A cap is sure to take back any that is weaker than those."""

    def __init__(self, count: int) -> None:
        self._count, self._strengths = count, dict[str, tuple[int, float]]()

    def may_stay(self, rows: pa.Table, decided: Decided, decisions: Decisions) -> Bools:
        places = np.flatnonzero(self._reaches_the_last(decided))
        strengths = zip((-decided.bands[places]).tolist(), decided.ranks[places].tolist(), strict=True)
        self._strengths.update(zip(decisions.identities(rows.take(places)), strengths, strict=True))
        self._strengths = dict(heapq.nlargest(self._count, self._strengths.items(), key=itemgetter(1)))
        return self._reaches_the_last(decided)

    def _reaches_the_last(self, decided: Decided) -> Bools:
        if len(self._strengths) < max(self._count, 1):
            return decided.flagged
        band, rank = min(self._strengths.values())
        return decided.flagged & ((-decided.bands > band) | ((-decided.bands == band) & (decided.ranks >= rank)))


def policy_arrays(rows: pa.Table, scores: Floats) -> PolicyArrays:
    """From working columns. A KIND that is null or negative is unknown."""
    numeric = (WEIGHT, AMOUNT, DAY, CLUSTER, RULE)
    given = {name: plain(rows[name]) for name in (*numeric, SEGMENT, CASE) if name in rows.column_names}
    arrays = {name: given[name].to_numpy(zero_copy_only=False) for name in numeric if name in given}
    kinds = numbers(rows, KIND, np.int64, -1)
    return PolicyArrays(
        scores,
        np.where(kinds < 0, np.nan, kinds > 0),
        arrays.get(WEIGHT),
        arrays.get(AMOUNT),
        arrays.get(DAY),
        category_texts(option("segment"), given[SEGMENT]) if SEGMENT in given else None,
        given.get(CASE),
        arrays.get(CLUSTER),
        arrays.get(RULE),
    )


def category_texts(name: str, column: pa.Array | pa.ChunkedArray, *, as_written: bool = False) -> pa.Array:
    """A segment's or a case's key texts, or its text as it is written."""
    values = plain(column)
    if not (is_text(values.type) or is_number(values.type)):
        raise no_categories(name, str(values.type))
    require_whole(name, values)
    return written_texts(name, values) if as_written and is_text(values.type) else key_texts(name, values)


def no_categories(name: str, held: str) -> RarecutError:
    return RarecutError(f"Column {name!r} holds {held}, but a segment or a case is text or a whole number. Cast it.")
