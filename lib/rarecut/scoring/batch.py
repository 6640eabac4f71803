"""From a batch of raw columns to scores and decisions. The predictor and Spark's workers both call this."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from rarecut.arrays import Bools, Floats
from rarecut.errors import RarecutError, option
from rarecut.explaining.examples import Examples, require_examples
from rarecut.explaining.nearest_positives import NEIGHBORS, nearest_rare_rows
from rarecut.explaining.odd_values import odd_values
from rarecut.explaining.reasons import REASONS, reasons_of
from rarecut.model.version import Model
from rarecut.neighbors import Block
from rarecut.policies.policy import PASS
from rarecut.policies.prevented import CONTROL
from rarecut.policies.rows import case_numbers
from rarecut.policies.rulebook import Rulebook
from rarecut.scoring.cases import CaseAlerts
from rarecut.scoring.columns import identity_columns
from rarecut.scoring.decisions import CapLeaders, Decided, Decisions
from rarecut.scoring.neighbor_search import SearchResults
from rarecut.scoring.scorers import STATUSES, NeighborScorer, Scores, scorer_of
from rarecut.scoring.unusual import Unusual
from rarecut.store.index_files import WORKER_CACHE, IndexCache

DECISIONS = {"score": pa.float64(), "flag_probability": pa.float64(), "flagged": pa.bool_(), "score_status": pa.int8()}
ACTION, CONTROL_BAND = pa.field("action", pa.string()), pa.field("control_band", pa.string())
LOSS, PROBABILITY = pa.field("expected_loss", pa.float64()), pa.field("probability", pa.float64())
RULE_TEXT, NOVELTY = pa.field("rule", pa.string()), pa.field("novelty", pa.float64())
WITHOUT_RULE = pa.field("flagged_without_rule", pa.bool_())


class Scoring:
    """A model at work. It is small enough for a closure, and threads may share it.

    `kept` are the columns that go into the scored table. `shards` are those of a sharded plan. The model's
    `examples` are read here if reasons need them, unless the caller holds them already. A policy with rules
    needs its `rulebook`, and one that wants unusual rows `unusual`.
    """

    def __init__(
        self,
        model: Model,
        kept: Sequence[str],
        explain: int = 0,
        shards: Sequence[Sequence[Block]] = (),
        cache: IndexCache = WORKER_CACHE,
        probability: bool = False,
        reasons: int = 0,
        examples: Examples | None = None,
        rulebook: Rulebook | None = None,
        unusual: Unusual | None = None,
    ) -> None:
        self.reasons, self.examples = reasons, (examples or require_examples(model)) if reasons else None
        if explain and model.scorer is None:
            raise RarecutError(
                f"{option('explain')} needs reference rows, but this model only cuts an outside score. Leave it out."
            )
        self.scorer, self.unusual = scorer_of(model, cache), unusual
        self.decisions = Decisions(model, identity_columns(kept, model), rulebook)
        self.explain, self.shards, self.curve = explain, shards, model.probability if probability else None
        self.rules = model.policy.rules

    @property
    def schema(self) -> pa.Schema:
        """The columns that `score` gives. A status is a code into STATUSES."""
        asked = {
            ACTION: self.rules.has_actions,
            RULE_TEXT: self.rules.rules,
            WITHOUT_RULE: self.rules.rules,
            NOVELTY: self.unusual,
            CONTROL_BAND: self.rules.control,
            LOSS: self.rules.ranks_by_loss,
            PROBABILITY: self.curve,
            NEIGHBORS: self.explain,
            REASONS: self.reasons,
        }
        return pa.schema([*DECISIONS.items(), *self.scorer.extra_fields, *(field for field in asked if asked[field])])

    @property
    def explanation_fields(self) -> list[pa.Field]:
        return [field for field, count in ((NEIGHBORS, self.explain), (REASONS, self.reasons)) if count]

    @property
    def columns(self) -> list[str]:
        """The columns that the scorer and the policy read."""
        return [*self.scorer.columns, *self.decisions.columns]

    @property
    def coin_columns(self) -> list[str]:
        """The columns that settle ties, if there can be any."""
        decisions = self.decisions
        needed = decisions.policy.has_coin or self.rules.case or self.rules.control
        return [*filter(None, [decisions.roles.id]), *decisions.identity_columns] if needed else []

    def score(
        self, rows: pa.Table, cases: CaseAlerts | None = None, leaders: CapLeaders | None = None
    ) -> list[pa.Array]:
        """`rows` holds `columns`, and either the coin's or ID. Give `cases` only if the rows hold theirs whole.

        With `leaders`, an alert that a cap is sure to take back gets no reasons or neighbours.
        """
        return self._decide(rows, self.scorer.score(rows), cases, leaders)

    def finish(self, rows: pa.Table, results: Sequence[SearchResults]) -> list[pa.Array]:
        """The same, where shards have done the search."""
        assert isinstance(self.scorer, NeighborScorer)
        return self._decide(rows, self.scorer.scores(rows, results), None, None)

    def _decide(
        self, rows: pa.Table, scores: Scores, cases: CaseAlerts | None, leaders: CapLeaders | None
    ) -> list[pa.Array]:
        unscored, statuses = scores.statuses != 0, scores.statuses.copy()
        decided = self.decisions.decide(rows, values := np.where(unscored, np.nan, scores.values))
        ranks, let_through, precedences = decided.ranks, decided.let_through, decided.precedences
        statuses[np.isnan(ranks) & ~unscored] = STATUSES.index("missing_amount")
        if let_through is not None:
            statuses[let_through < len(self.rules.bands)] = STATUSES.index(CONTROL)
        distances = None
        if self.unusual:
            decided, distances = self._with_unusual(rows, decided, statuses, self.unusual, has_cases=bool(cases))
        chances, bands, flagged = decided.chances, decided.bands, decided.flagged
        if cases and self.rules.case and decided.chances.any():
            lower, quiet = cases.held_back(rows, decided, self.decisions)
            statuses[lower & flagged], statuses[quiet] = STATUSES.index("same_case"), STATUSES.index("quiet")
            chances, flagged = chances * ~lower, flagged & ~lower & ~quiet

        columns = [pa.array(scores.values, mask=unscored), *map(pa.array, (chances, flagged, statuses))]
        columns += scores.extras.values()
        if self.rules.has_actions:
            columns.append(pa.array([*self.rules.actions, PASS]).take(bands))
        if precedences is not None and self.rules.rules:
            columns += self._rule_columns(rows, values, precedences)
        if distances is not None:
            columns.append(pa.array(distances, from_pandas=True))
        if let_through is not None:
            columns.append(pa.array([*self.rules.band_names, None]).take(let_through))
        if self.rules.ranks_by_loss:
            columns.append(pa.array(ranks, from_pandas=True))
        if self.curve:
            columns.append(pa.array(self.curve(scores.values), mask=unscored))
        if not (self.explain or self.examples):
            return columns
        if leaders:
            flagged = leaders.may_stay(rows, decided, self.decisions)
        is_unusual = np.zeros(len(rows), bool) if distances is None else ~np.isnan(distances)
        return columns + self.explanations(rows, flagged & ~unscored, is_unusual)

    def explanations(self, rows: pa.Table, wanted: Bools, is_unusual: Bools) -> list[pa.Array]:
        """The `explanation_fields` of the wanted rows. An unusual row's reasons say what is odd about it."""
        columns, scorer = [], self.scorer
        if self.explain:
            assert isinstance(scorer, NeighborScorer)
            vectors = scorer.space.encode(scorer.inputs(rows.select(scorer.columns).filter(pa.array(wanted)))).vectors
            columns.append(nearest_rare_rows(scorer.cache, scorer.index, self.shards, vectors, wanted, self.explain))
        if self.examples:
            reasons, is_odd = reasons_of(self.examples, rows, wanted & ~is_unusual, self.reasons), wanted & is_unusual
            if self.unusual and is_odd.any():
                odd_rows = rows.filter(pa.array(is_odd))
                odd = list(odd_values(self.unusual.normal, odd_rows, self.reasons, self.examples.wording))
                places = np.where(is_odd, len(rows) + np.cumsum(is_odd) - 1, np.arange(len(rows)))
                reasons = pa.concat_arrays([reasons, pa.array(odd, REASONS.type)]).take(places)
            columns.append(reasons)
        return columns

    def _rule_columns(self, rows: pa.Table, scores: Floats, precedences: np.ndarray) -> list[pa.Array]:
        by_text, is_ruled, otherwise = self.rules.precedences, precedences != 0, np.zeros(len(rows), bool)
        if not is_ruled.any():
            return [pa.nulls(len(rows), field.type) for field in (RULE_TEXT, WITHOUT_RULE)]
        otherwise[is_ruled] = self.decisions.without_rules(rows.filter(pa.array(is_ruled)), scores[is_ruled])
        texts = pa.array(sorted([*by_text, ""], key=lambda text: by_text.get(text, 0)))
        places = pa.array(precedences - min(0, *by_text.values()), mask=~is_ruled)
        return [texts.take(places), pa.array(otherwise, mask=~is_ruled)]

    def _with_unusual(
        self, rows: pa.Table, decided: Decided, statuses: np.ndarray, unusual: Unusual, *, has_cases: bool
    ) -> tuple[Decided, Floats]:
        """The distances of the far rows that nothing has decided, and NaN for the others."""
        assert decided.precedences is not None
        is_taken = decided.flagged | (statuses == STATUSES.index(CONTROL))
        is_open = ~is_taken & (statuses == 0) & (decided.precedences == 0)
        distances = unusual.normal.distances(rows, is_open, unusual.floor)
        if not unusual.is_final or np.isnan(distances).all():
            return decided, distances
        if has_cases and self.rules.case and is_taken.any():
            case_days = case_numbers(*self.decisions.cases(rows))
            distances[np.isin(case_days, case_days[is_taken])] = np.nan
        is_far = ~np.isnan(distances)
        return decided._replace(
            ranks=np.where(is_far, distances, decided.ranks),
            chances=np.where(is_far, 1.0, decided.chances),
            bands=np.where(is_far, len(self.rules.actions) - 1, decided.bands),
            flagged=decided.flagged | is_far,
            precedences=decided.precedences + is_far / 2,  # so that it leads its case
        ), distances
