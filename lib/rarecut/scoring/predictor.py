"""A stored model at work on one machine, with no Spark."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa

from rarecut.checks.findings import Gate
from rarecut.columns.arrays import column_names, to_arrow, with_columns
from rarecut.columns.times import readable_instants
from rarecut.errors import RarecutError
from rarecut.explaining.examples import Examples
from rarecut.filesystem.uris import Location
from rarecut.history.features import as_column
from rarecut.model.roles import unused_past
from rarecut.model.version import Model
from rarecut.policies.rulebook import Rulebook
from rarecut.scoring.arriving import as_arrived, require_no_lost_words, with_times_read
from rarecut.scoring.batch import Scoring
from rarecut.scoring.cases import CaseAlerts
from rarecut.scoring.columns import added_names, as_names, identity_columns, kept_names, require_names
from rarecut.scoring.decisions import Decisions
from rarecut.scoring.known_past import KnownPast, unused_labels
from rarecut.scoring.one_payment import PassedRow, Passing, Values, values_of
from rarecut.scoring.scorers import STATUSES, NeighborScorer, scorer_of
from rarecut.scoring.unusual import Unusual
from rarecut.store import Store
from rarecut.store.index_files import IndexCache

MOST_LAYOUTS = 16  # of a caller's columns, for which a passed row is remembered
_STATUS_TEXTS = pa.array(STATUSES)


class Predictor:
    """Scores rows on one machine, to the bit as Spark does. It needs neither pyspark nor Java.

    It holds the whole index in memory, and threads may share it. `observe` and `observe_labels` keep it up to date.

    Parameters
    ----------
    model : Model
        A version of a store. Use `Predictor.load` to get one by its path.
    past : pandas.DataFrame or pyarrow.Table, optional
        For a model with history: the earlier rows, with their labels.
    label_table : pandas.DataFrame or pyarrow.Table, or a list of them, optional
        The past's labels, where training had them in tables of their own. They are joined on the id; the later wins.
    scored : pandas.DataFrame or pyarrow.Table, optional
        The past's decisions, by id. A row whose outcome was prevented has no label, unless a verdict gives one.
    accept : str or list of str
        "past" turns into a warning the DriftError that `predict` raises for a past that cannot be whole.
    lists : dict, optional
        In place of the rules' lists where the model remembers them: by name, a path, a table or the values.

    Examples
    --------
    >>> from rarecut.sklearn import AutoClassifier
    >>> _ = AutoClassifier(k=1).fit([[0], [1], [2], [7], [8], [9]], [0, 0, 0, 1, 1, 1]).save("small")
    >>> scored = Predictor.load("small").predict(pa.table({"x0": [0.5, 8.5]}))
    >>> scored["flagged"].to_pylist()
    [False, True]
    >>> scored.column_names
    ['x0', 'score', 'flag_probability', 'flagged', 'score_status', 'model_version', 'scorer_version']
    """

    def __init__(
        self,
        model: Model,
        *,
        past: Any = None,
        label_table: Any = None,
        scored: Any = None,
        accept: str | Iterable[str] = (),
        lists: Mapping[str, Any] | None = None,
    ) -> None:
        self._gate = Gate.of(accept=accept)
        self.model, self._cache, self._label_table = model, IndexCache(), label_table
        self._scored = scored
        self._past, self._examples = self._prepared(past, label_table), Examples.read(model)
        self._alerts, self._unusual = CaseAlerts(), Unusual.of_some_rows(model, is_final=True)
        self._passing, self._passed = Passing.of(model), dict[tuple, PassedRow]()
        self._lists: Mapping[str, Any] = {}
        self.read_lists(lists)
        if isinstance(scorer := scorer_of(model, self._cache), NeighborScorer):
            for space in range(len(scorer.spaces)):
                scorer.load(space)

    @classmethod
    def load(
        cls,
        path: Location,
        version: int | None = None,
        *,
        past: Any = None,
        label_table: Any = None,
        scored: Any = None,
        accept: str | Iterable[str] = (),
        lists: Mapping[str, Any] | None = None,
    ) -> Self:
        """Read a `version` of the model store at `path`: by default the one that is current now.

        A later promotion does not change this predictor. The keywords are those of `Predictor`.
        """
        model = Store(path).load(version, check_index=False)
        return cls(model, past=past, label_table=label_table, scored=scored, accept=accept, lists=lists)

    def predict(
        self,
        rows: Any,
        *,
        past: Any = None,
        label_table: Any = None,
        keep: str | Iterable[str] = (),
        explain: int = 0,
        prefix: str = "",
        probability: bool = False,
        reasons: int = 0,
        cases: bool = True,
        accept: str | Iterable[str] | None = None,
    ) -> Any:
        """Score and decide each row. Cases and quiet days are settled among these rows and those that were observed.

        Parameters
        ----------
        rows : pandas.DataFrame, pyarrow.Table or pyarrow.RecordBatch
            The columns that the model was trained on, in any order.
        past, label_table : pandas.DataFrame or pyarrow.Table, optional
            In place of the predictor's own. The rows are each other's past too.
        keep : str or list of str
            Further input columns to copy. A model with no id copies them all.
        explain : int, default 0
            Give each flagged row this many of its nearest known positives, in `neighbors`.
        prefix : str
            Goes before the names of the added columns.
        probability : bool
            Add each row's calibrated `probability` of being rare.
        reasons : int, default 0
            Give each flagged row up to this many `reasons`: the features that most make it look like a positive.
        cases : bool, default True
            False decides each row alone, so that a case may raise several alerts and has no quiet days.
        accept : str or list of str, optional
            In place of the predictor's own.

        Returns
        -------
        pandas.DataFrame or pyarrow.Table
            The scored table's columns, for the same rows in the same order. A DataFrame keeps its index.
        """
        if past is None and label_table is not None:
            raise RarecutError("label_table holds the labels of a past. Give past with it, or give both to load.")
        label_table = self._label_table if label_table is None else label_table
        gate = self._gate if accept is None else Gate.of(accept=accept)
        known, keep = self._past if past is None else self._prepared(past, label_table), as_names(keep)
        is_usual = past is None and not (keep or explain or probability or reasons)
        values = values_of(rows) if is_usual else None
        features, score = self._at_a_glance(values, gate) if values else (None, None)
        layout = (prefix, *(values or ()))
        if score is not None and (passed := self._passed.get(layout)):
            return passed.like(rows, prefix + "score", score)

        model, present = self.model, column_names(rows)
        require_no_lost_words(rows, model)
        reserved, made = added_names(model, probability, bool(reasons)), dict.fromkeys(model.history_names)
        if model.history:
            model.history.recipe.require_free_names(present)
        kept = kept_names([*present, *made], model, keep, prefix, reserved)
        prepared: dict[str, Any] = {"examples": self._examples, "rulebook": self._rulebook, "unusual": self._unusual}
        scoring = Scoring(model, kept, explain, cache=self._cache, probability=probability, reasons=reasons, **prepared)
        names = as_names([*scoring.columns, *scoring.coin_columns, *filter(None, [model.roles.id])])
        raw = [name for name in names if name not in made]
        arrow = self._converted(rows, raw)
        if features is None:
            features = known.features(arrow, gate, keep) if known else {}
        require_names(present, raw)
        table, used = as_arrived(arrow, raw, model.roles), [name for name in names if name in features]
        doubles = np.array([features[name] for name in used], np.float64)
        table = pa.Table.from_arrays([*table.columns, *map(pa.array, doubles)], [*raw, *used])
        inputs = model.scorer.space.inputs if model.scorer else ()
        table = with_times_read(table, [column.name for column in inputs if column.type == "time"], model.timezone)
        if scoring.rules.case and not known:  # a row whose day cannot be read would be a case of its own
            readable_instants(time := str(model.roles.time), table[time], model.timezone)

        alerts = self._alerts if past is None else CaseAlerts()
        added = dict(zip(scoring.schema.names, scoring.score(table, alerts if cases else None), strict=True))
        if known and "action" in added:
            known.decided(arrow, added["action"])
        added["score_status"] = _STATUS_TEXTS.take(added["score_status"])
        for name, version in (("model_version", model.version), ("scorer_version", model.scorer_version)):
            added[name] = pa.repeat(pa.scalar(version, pa.int32()), len(table))
        columns = {name: as_column(features[name]) if name in made else None for name in kept}
        scored = with_columns(rows, columns | {prefix + name: added[name] for name in reserved if name in added})
        if score is not None and len(self._passed) < MOST_LAYOUTS:
            self._passed[layout] = PassedRow.of(scored, len(kept))
        return scored

    def observe(self, rows: Any) -> None:
        """Add rows that have happened to the past. The alerts that `predict` gave them now hold back their cases.

        A row whose id is there already counts once. Rows that no window reaches any more are forgotten. One whose
        outcome `predict` prevented is not taken for normal, until `observe_labels` gives a verdict.

        Parameters
        ----------
        rows : pandas.DataFrame, pyarrow.Table or pyarrow.RecordBatch
            As for `predict`, with any labels that are known.
        """
        if self._past and not ((values := values_of(rows)) and self._past.observe_one(values, self._gate)):
            self._past.observe(self._converted(rows, ()), self._gate)
        model, present = self.model, column_names(rows)
        if self._alerts.has_pending:
            reserved = added_names(model)
            kept = kept_names([*present, *model.history_names], model, (), "_rarecut_", reserved)
            decisions = Decisions(model, identity_columns(kept, model))
            names = as_names([*filter(None, [model.roles.id]), *decisions.identity_columns])
            self._alerts.confirm(decisions.identities(as_arrived(rows, names, model.roles)))

    def observe_labels(self, labels: Any) -> int:
        """Give rows of the past their outcomes, in place of any that they had.

        Parameters
        ----------
        labels : pandas.DataFrame or pyarrow.Table
            As a label table: the id, the label and, if the model has one, the label's time. Each is a verdict.

        Returns
        -------
        int
            How many of the ids are in the past. The others were never observed, or are too old to matter.
        """
        if not self._past:
            raise unused_labels()
        return self._past.observe_labels(labels, self._gate)

    def read_lists(self, lists: Mapping[str, Any] | None = None) -> None:
        """Read the rules' lists again. If one cannot be read, they all stay as they were.

        Parameters
        ----------
        lists : dict, optional
            As for `Predictor`. The others come from where they did before.
        """
        rules, roles = self.model.policy.rules, self.model.roles
        given = {**self._lists, **rules.used_lists(lists or {})}
        self._rulebook = Rulebook.read(rules, roles.time, roles.timezone, given) if rules.rules else None
        self._lists = given

    def without_history(self) -> Self:
        """A predictor that shares this one's index, for rows that bring their history features as columns."""
        other = copy.copy(self)
        other.model, other._past = self.model.model_copy(update={"history": None}), None
        other._passed = {}
        return other

    def _at_a_glance(self, values: Values, gate: Gate) -> tuple[dict[str, np.ndarray] | None, np.ndarray | None]:
        """A plain payment's history features and, if it passes without a search, its score."""
        found = self._past.features_of_one(values, gate) if self._past else ({}, 0)
        if found is None:
            return None, None
        features, id = found
        score = self._passing.score(values, features, self._rulebook) if self._passing else None
        if score is not None and self._past:
            self._past.passed(id)
        return features, score

    def _converted(self, rows: Any, names: Iterable[str]) -> pa.Table:
        """Those of these columns, and of the ones that history reads, which the rows have. Each is converted once."""
        roles, present = self.model.roles, column_names(rows)
        wanted = {*names, roles.id, roles.clock, *(self.model.history.columns if self.model.history else ())}
        require_names(present, read := [name for name in present if name in wanted])
        return to_arrow(rows, read)

    def _prepared(self, past: Any, label_table: Any) -> KnownPast | None:
        if self.model.history:
            return KnownPast(self.model, past, label_table, self._scored)
        if past is not None or label_table is not None:
            raise unused_past()
        return None
