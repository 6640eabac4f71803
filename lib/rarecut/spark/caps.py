"""A number of alerts that overrules the cuts: a hard cap, or exactly so many a day."""

from numbers import Integral

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from rarecut.errors import RarecutError
from rarecut.model.version import Model
from rarecut.spark.cases import BARRED
from rarecut.spark.decisions import toss
from rarecut.spark.inputs.columns import column
from rarecut.spark.inputs.identity import values_hash
from rarecut.spark.scored_columns import Extras, ScoredColumns

MAX_ALERTS = 10_000_000  # one task sorts this many
SLICES = 64
_PLACE = "_rarecut_place"


def check_alert_count(flag: str, count: int | None) -> None:
    if count is not None and not (isinstance(count, Integral) and 0 <= count <= MAX_ALERTS):
        raise RarecutError(f"{flag} is {count!r}. Give a whole number from 0 to {MAX_ALERTS:,}.")


def check_exact_alerts(model: Model, max_alerts: int | None, extras: Extras, *, quiet_over_days: bool) -> None:
    conflicts = {
        "is already a cap. Leave out --max-alerts": max_alerts is not None,
        "would undo this model's cuts by segment. Use --max-alerts": model.decisions.rules.segment,
        "picks its rows after the search, so some would have no neighbours. Leave out --explain": extras.explain,
        "picks its rows after the search, so some would have no reasons. Leave out --reasons": extras.reasons,
        "with --quiet-days settles one day after another. Give --date, or --quiet-days 0": quiet_over_days,
    }
    for reason in (reason for reason, holds in conflicts.items() if holds):
        raise RarecutError(f"--exact-alerts {reason}.")


def exactly(scored: DataFrame, own: ScoredColumns, count: int) -> DataFrame:
    """Flag each day's `count` highest rows that may raise an alert. Those that no cut reached join the last band."""
    open_to_alert = own.rank.isNotNull() & ~(F.col(BARRED) if BARRED in scored.columns else F.lit(False))
    identity, day = own.identity(scored), own.day(scored)
    order = own.rank.desc(), own.band, toss(identity, own.model.seed), values_hash(scored, scored.columns)
    # First within slices of the day, so that no task sorts all of it.
    part = F.pmod(F.xxhash64(identity), F.lit(SLICES))
    rows = scored.withColumn(_PLACE, F.row_number().over(Window.partitionBy(day, open_to_alert, part).orderBy(*order)))
    leads = open_to_alert & (F.col(_PLACE) <= count)
    final = F.row_number().over(Window.partitionBy(day, F.when(leads, -1).otherwise(part)).orderBy(*order))
    rows = rows.withColumn(_PLACE, leads & (final <= count))
    rows = own.taken_back(rows, own["flagged"] & ~F.col(_PLACE), "capped")
    action = F.lit((own.model.decisions.rules.band_names or [""])[-1])
    filled = {"flagged": F.lit(True), "score_status": F.lit("filled"), "action": action}
    return own.changed(rows, F.col(_PLACE) & ~own["flagged"], filled).drop(_PLACE)


def capped(scored: DataFrame, own: ScoredColumns, max_alerts: int) -> DataFrame:
    """A staged table with at most `max_alerts` rows flagged, one for an id."""
    id = own.model.roles.id
    return cap_alerts(_one_alert_an_id(scored, own, id) if id else scored, own, max_alerts)


def cap_alerts(scored: DataFrame, own: ScoredColumns, max_alerts: int) -> DataFrame:
    """Keep the stricter bands flagged, and then the highest rows. The frame is read more than once.

    Ties go by the coin, and between repeated ids by the rest of the row, so no partitioning changes the result.
    """
    flagged = own["flagged"]
    tiebreak = F.concat(toss(own.identity(scored), own.model.seed), values_hash(scored, scored.columns))
    keys = {"band": own.band, "lowness": -own.rank, "tiebreak": tiebreak}
    alerts = scored.where(flagged).select(*(key.alias(name) for name, key in keys.items()))
    # Only the first row past the cap comes to the driver.
    leaders = alerts.orderBy(*keys).limit(int(max_alerts) + 1).groupBy(*keys).count()
    ((count, last),) = leaders.agg(F.sum("count"), F.max(F.struct(*leaders.columns))).collect()
    if (count or 0) <= max_alerts:
        return scored

    band, lowness, edge, copies = last
    tied = flagged & (own.band == band) & (own.rank == -lowness)
    lower = (own.band > band) | ((own.band == band) & (own.rank < -lowness))
    past_cap = (flagged & lower) | (tied & (tiebreak >= edge))
    if copies == 1:
        return own.taken_back(scored, past_cap, "capped")
    # The cap falls among identical rows, so it does not matter which of them stay. One partition numbers them 0, 1...
    at_edge = tied & (tiebreak == edge)
    identical = scored.where(at_edge).repartition(1).withColumn(_PLACE, F.monotonically_increasing_id())
    identical = own.taken_back(identical, F.col(_PLACE) >= copies - 1, "capped").drop(_PLACE)
    return own.taken_back(scored.where(~at_edge), past_cap, "capped").unionByName(identical)


def _one_alert_an_id(scored: DataFrame, own: ScoredColumns, id: str) -> DataFrame:
    """Of an id's flagged rows, the highest stays flagged."""
    is_alert = own["flagged"] & column(id).isNotNull()
    if scored.where(is_alert).groupBy(column(id).alias("id")).count().where(F.col("count") > 1).isEmpty():
        return scored
    copies = Window.partitionBy(column(id)).orderBy(own.rank.desc(), values_hash(scored, scored.columns))
    alerts = scored.where(is_alert).withColumn(_PLACE, F.row_number().over(copies))
    return scored.where(~is_alert).unionByName(own.taken_back(alerts, F.col(_PLACE) > 1, "capped").drop(_PLACE))
