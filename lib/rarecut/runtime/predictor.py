"""A stored model at work on one machine, with no Spark."""

from collections.abc import Iterable
from typing import Any, Self

import pyarrow as pa

from rarecut.filesystem.files import Location
from rarecut.model.version import Model
from rarecut.runtime.cache import IndexCache
from rarecut.runtime.columns import ADDED, as_names, kept_names, require_names
from rarecut.runtime.frames import column_names, to_arrow, with_columns
from rarecut.runtime.scorers import STATUSES, NeighborScorer, scorer_of
from rarecut.runtime.scoring import Scoring
from rarecut.store import Store

_STATUS_TEXTS = pa.array(STATUSES)


class Predictor:
    """Scores rows on one machine, to the bit as Spark does. It needs neither pyspark nor Java.

    It holds the whole index in memory, and threads may share it.

    Parameters
    ----------
    model : Model
        A version of a store. Use `Predictor.load` to get one by its path.

    Examples
    --------
    >>> from rarecut.sklearn import AutoClassifier
    >>> _ = AutoClassifier(k=1).fit([[0], [1], [2], [7], [8], [9]], [0, 0, 0, 1, 1, 1]).save("small")
    >>> Predictor.load("small").predict(pa.table({"x0": [8.5]})).column_names
    ['x0', 'score', 'flag_probability', 'flagged', 'score_status', 'model_version', 'scorer_version']
    """

    def __init__(self, model: Model) -> None:
        self.model, self._cache = model, IndexCache()
        if isinstance(scorer := scorer_of(model), NeighborScorer):
            self._cache.load(scorer.index, scorer.index.blocks)

    @classmethod
    def load(cls, path: Location, version: int | None = None) -> Self:
        """Read a model from a store.

        Parameters
        ----------
        path : str or path
            The model store.
        version : int, optional
            By default, the one that is current now. A later promotion does not change this predictor.

        Returns
        -------
        Predictor

        Examples
        --------
        >>> from rarecut.sklearn import AutoClassifier
        >>> _ = AutoClassifier(k=1).fit([[0], [1], [2], [7], [8], [9]], [0, 0, 0, 1, 1, 1]).save("versions")
        >>> Predictor.load("versions", version=1).model.version
        1
        """
        return cls(Store(path).load(version, check_index=False))

    def predict(self, rows: Any, *, keep: str | Iterable[str] = (), explain: int = 0, prefix: str = "") -> Any:
        """Score and decide each row.

        Parameters
        ----------
        rows : pandas.DataFrame, pyarrow.Table or pyarrow.RecordBatch
            The columns that the model was trained on, in any order.
        keep : str or list of str
            Further input columns to copy. A model with no id copies them all.
        explain : int, default 0
            Give each flagged row this many of its nearest known positives, in `neighbors`.
        prefix : str
            Goes before the names of the added columns.

        Returns
        -------
        pandas.DataFrame or pyarrow.Table
            The scored table's columns, for the same rows in the same order. A DataFrame keeps its index.

        Examples
        --------
        >>> import pandas as pd
        >>> from rarecut.sklearn import AutoClassifier
        >>> _ = AutoClassifier(k=1).fit([[0], [1], [2], [7], [8], [9]], [0, 0, 0, 1, 1, 1]).save("decisions")
        >>> Predictor.load("decisions").predict(pd.DataFrame({"x0": [0.5, 8.5]}))["flagged"].tolist()
        [False, True]
        """
        model, present = self.model, column_names(rows)
        kept = kept_names(present, model.roles, as_names(keep), prefix)
        scoring = Scoring(model, kept, explain, cache=self._cache)
        require_names(present, scoring.scorer.columns)
        table = to_arrow(rows, as_names([*scoring.scorer.columns, *scoring.coin_columns]))
        added = dict(zip(scoring.schema.names, scoring.score(table), strict=True))
        added["score_status"] = _STATUS_TEXTS.take(added["score_status"])
        for name, version in (("model_version", model.version), ("scorer_version", model.scorer_version)):
            added[name] = pa.repeat(pa.scalar(version, pa.int32()), len(table))
        return with_columns(rows, kept, {prefix + name: added[name] for name in ADDED if name in added})
