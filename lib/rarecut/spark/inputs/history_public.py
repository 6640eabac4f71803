"""History features for any other model."""

import logging
import warnings
from collections.abc import Iterable, Sequence

from pyspark.sql import DataFrame

from rarecut.errors import RarecutError, RarecutWarning
from rarecut.history import ARRIVAL, KIND, Recipe, check_past
from rarecut.history.checks import greatest_counts
from rarecut.spark.inputs.columns import require_columns
from rarecut.spark.inputs.history import with_history
from rarecut.spark.inputs.history_days import day_counts
from rarecut.spark.inputs.history_labels import with_known_labels
from rarecut.spark.inputs.labels import label_settings

NO_LABELS = (
    "History uses no labels, as nothing says when they become known. Give --label-delay or --label-time to add "
    "each key's share of positives."
)


def add_history(
    rows: DataFrame,
    *,
    history: str | Iterable[str | Sequence[str]],
    time: str,
    amount: str | None = None,
    windows: str | Iterable[str] | None = None,
    history_of: str | Iterable[str] | None = None,
    label: str | None = None,
    positive: object = (),
    label_table: DataFrame | str | None = None,
    positives_only: bool = False,
    label_delay: int | None = None,
    label_time: str | None = None,
    id: str | None = None,
    past: DataFrame | str | None = None,
    timezone: str = "UTC",
) -> DataFrame:
    """Add the history features that `train` would use, each from strictly earlier rows and labels known by then.

    The call checks the times and labels, and warns of days that the past lacks. The features are computed lazily.

    Parameters
    ----------
    rows : DataFrame
    history : str or list
        The key columns, such as `["card", "merchant"]`. `card+merchant` is a pair.
    time : str
        A timestamp, date or ISO text column.
    amount : str, optional
        A numeric column to compare with each key's past.
    windows : str or list, optional
        By default `1h,1d,7d,30d`.
    history_of : str or list, optional
        More numeric columns to treat as the amount is.
    label : str, optional
        The label column, of the rows or of `label_table`. It is used only with `label_delay` or `label_time`.
    positive : value or list, optional
        The label's rare values, where it is not 0 and 1.
    label_table : DataFrame or str, optional
        A table of labels, joined on `id`.
    positives_only : bool
        Whether `label_table` lists only positives.
    label_delay : int, optional
        The days after which a row's label is known.
    label_time : str, optional
        The column, in whichever table has the labels, that says when each arrived.
    id : str, optional
        The column on which `label_table` is joined.
    past : DataFrame or str, optional
        More rows for history. It may hold `rows` too: a row that is in both counts once.
    timezone : str
        The zone of days and hours, and of times that name none.

    Returns
    -------
    DataFrame
        Each of `rows`, in no set order, with its columns and then the features as floats.

    Examples
    --------
    >>> payments = spark.createDataFrame(
    ...     [("a", "2025-01-01 09:00", 10.0), ("a", "2025-01-02 09:30", 30.0)], "card string, ts string, amount double"
    ... )
    >>> featured = add_history(payments, history="card", time="ts", amount="amount")
    >>> [tuple(row) for row in featured.orderBy("ts").select("card_count_7d", "card_amount_ratio_7d").collect()]
    [(0.0, None), (1.0, 3.0)]
    """
    recipe = Recipe.of(
        history,
        time=time,
        timezone=timezone,
        windows=windows,
        history_of=history_of,
        amount=amount,
        label_delay=label_delay,
        label_time=label_time,
    )
    rules, listed = label_settings(positive, label_table, positives_only, label_delay)
    recipe.require_not_label(label)
    if past is not None and not hasattr(past, "sparkSession"):
        from rarecut.lake import read_table

        past = read_table(rows.sparkSession, str(past))
    frames: list[DataFrame] = [rows] if past is None else [rows, past]  # type: ignore[list-item]
    if not recipe.uses_labels and (label or label_table is not None):
        warnings.warn(NO_LABELS, RarecutWarning, stacklevel=2)
    elif not recipe.uses_labels:
        logging.getLogger(__name__).info(RarecutWarning(NO_LABELS))
    elif label_table is None and label is None:
        raise RarecutError(
            "--label-delay and --label-time describe labels, and there are none. Name them with --label."
        )
    elif label_table is None and label not in rows.columns:
        require_columns(frames[-1], [label], "The table" if past is None else "The past")

    frames = [with_known_labels(frame, recipe, rules, label=label, id=id, label_table=listed) for frame in frames]
    featured = with_history(frames[0], recipe, *frames[1:])
    counts = [day_counts(recipe, frame) for frame in frames]
    if days := [day for day, count in counts[0].items() if count.rows]:
        for message in check_past(recipe, greatest_counts(counts), days[0], days[-1], warming_up=past is None)[1]:
            warnings.warn(message, RarecutWarning, stacklevel=2)
    return featured.drop(KIND, ARRIVAL)
