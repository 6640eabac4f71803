"""Whether a model's cut should stay. `retune` acts on this verdict, and the report shows the same one."""

import logging

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rarecut.model import promotion
from rarecut.model.version import Model
from rarecut.runtime.training import Cut
from rarecut.spark.inputs.columns import column
from rarecut.spark.inputs.identity import identity_text
from rarecut.spark.metrics.cuts import exact_cut
from rarecut.spark.metrics.histogram import ScoredRows
from rarecut.thresholds import ScoreHistogram


def fold_of(scored: DataFrame, model: Model) -> Column:
    """A card's rows share a fold, so that one run of fraud cannot both choose a cut and confirm it."""
    id, group = (name if name in scored.columns else None for name in (model.roles.id, model.roles.group))
    identity = identity_text(scored, id, scored.columns if id is None else ())
    unit = identity if group is None else F.coalesce(column(group).cast("string"), identity)
    return F.pmod(F.xxhash64(F.lit(model.seed), unit), F.lit(promotion.FOLDS)).cast("int")


def judge_cut(rows: ScoredRows, histogram: ScoreHistogram, model: Model) -> tuple[Cut, promotion.Verdict]:
    """The best cut of rows that have their `fold_of`, and whether it should replace the model's. No cap counts."""
    best = exact_cut(rows, histogram, model.goal, model.seed)
    logging.getLogger(__name__).info("Comparing it with the current cut")
    folds = rows.by_fold(promotion.comparison_edges(best.histogram, best.threshold, model.threshold), promotion.FOLDS)
    return best, promotion.judge(folds, best.histogram.days, model.goal, model.threshold, model.seed)
