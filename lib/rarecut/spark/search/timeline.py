"""The recent rows of one row's owner, such as its card, and the row that raised its case's alert."""

from dataclasses import dataclass
from datetime import date, timedelta

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rarecut.checks.masking import Mask
from rarecut.columns import keys
from rarecut.lake.names import column
from rarecut.model.version import Model
from rarecut.scoring.payments import DECIDED, Payment, payments_of
from rarecut.spark.inputs.collecting import collected
from rarecut.spark.inputs.days import DayRange, time_of
from rarecut.spark.inputs.keys import key_text

MOST_ROWS, MOST_DAYS = 15, 30


@dataclass(frozen=True)
class Timeline:
    """Of the rows whose `owner` column has this `key`, up to the end of a `day`."""

    model: Model
    owner: str
    key: str
    day: date

    def owned(self, rows: DataFrame) -> DataFrame:
        return rows.where(key_text(rows, self.owner) == F.lit(self.key))

    def span(self, frame: DataFrame) -> DayRange:
        """Whole days, as a case is settled among all its rows of one."""
        time = time_of(frame, self.model.roles)
        earlier = self.owned(frame).where(time.within(self.day - timedelta(MOST_DAYS), self.day - timedelta(1)))
        days = earlier.select(time.day.alias("day")).orderBy(F.desc("day")).take(MOST_ROWS)
        return DayRange(days[-1].day if days else self.day, self.day)

    def nearest(self, decided: DataFrame, is_row: Column, seconds: float, prefix: str) -> DataFrame:
        """The row itself first, then that day's alerts, then the rows nearest to it in time."""
        time = time_of(decided, self.model.roles)
        is_alert = column(prefix + "flagged") & (time.day == F.lit(self.day))
        order = is_row.desc(), is_alert.desc(), F.abs(time.seconds - seconds), column(str(self.model.roles.id))
        return decided.orderBy(*order).limit(MOST_ROWS)

    def as_published(self, payments: list[Payment], scored: DataFrame, prefix: str) -> list[Payment]:
        """With the decisions of those that the scored table has."""
        time, id = time_of(scored, self.model.roles), str(self.model.roles.id)
        wanted = [key for payment in payments if (key := keys.key_text(payment.id or ""))]
        rows = scored.where(time.within(self.day - timedelta(MOST_DAYS), self.day) & key_text(scored, id).isin(wanted))
        found = {keys.key_text(one.id or ""): one for one in self._payments(rows.limit(10 * MOST_ROWS), prefix)}
        return [
            payment.model_copy(update=published.model_dump(include={*DECIDED, "is_published"}))
            if (published := found.get(keys.key_text(payment.id or "")))
            else payment
            for payment in payments
        ]

    def published_alert(self, scored: DataFrame, prefix: str) -> Payment | None:
        """That of the case's day or, if the day was kept quiet, the latest before it, or else the first after."""
        rows, day, flagged = self.owned(scored), time_of(scored, self.model.roles).day, column(prefix + "flagged")
        since = F.datediff(F.lit(self.day), day)
        is_quiet = not rows.where((since == 0) & (column(prefix + "score_status") == "quiet")).isEmpty()
        alerts = rows.where(flagged & (since.isNotNull() if is_quiet else since == 0))
        first = alerts.orderBy(since < 0, F.abs(since), column(prefix + "score").desc()).limit(1)
        return next(iter(self._payments(first, prefix)), None)

    def _payments(self, rows: DataFrame, prefix: str) -> list[Payment]:
        roles = self.model.roles
        names = [name for name in (roles.id, roles.time, *(prefix + name for name in DECIDED)) if name in rows.columns]
        return payments_of(collected(rows.select(*map(column, names))), self.model, [], prefix, Mask())
