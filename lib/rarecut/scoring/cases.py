"""Cases and quiet days on one machine: among the rows of a call, and beside the alerts of earlier calls."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecut.arrays import Bools
from rarecut.history.past import LATE_DAYS
from rarecut.policies.rows import case_numbers
from rarecut.scoring.decisions import Decided, Decisions, category_texts
from rarecut.scoring.lock import Lock

MOST_PENDING = 100_000  # alerts whose rows have yet to be observed


class Alert(NamedTuple):
    """`day` and `quiet_until` count days from 1970."""

    case: str
    band: int
    day: int
    quiet_until: int
    identity: str


class CaseAlerts:
    """An alert holds back later calls only once its row is confirmed, so asking about a row never silences a case."""

    def __init__(self) -> None:
        self._pending: dict[str, Alert] = {}
        self._raised: dict[str, list[Alert]] = {}
        self._sweep_at, self._turn = 0, Lock()

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    def held_back(self, rows: pa.Table, decided: Decided, decisions: Decisions) -> tuple[Bools, Bools]:
        """The rows whose case has another alert that day, and those that an earlier day's keeps quiet.

        Only an alert of the same band or a stricter one does that. The Spark job decides alike.
        """
        cases, days = decisions.cases(rows)
        lower, quiet = _not_highest(rows, case_numbers(cases, days), decided, decisions), np.zeros(len(rows), bool)
        places = np.flatnonzero(decided.flagged & ~lower & np.asarray(cases.is_valid()) & ~np.isnat(days))
        places = places[np.argsort(days[places], kind="stable")]
        now: dict[str, list[Alert]] = {}
        with self._turn:
            for row, identity in zip(places, decisions.identities(rows.take(places)), strict=True):
                case, band, day = cases[row].as_py(), int(decided.bands[row]), int(days[row].astype(np.int64))
                others = (*self._raised.get(case, ()), *now.get(case, ()))
                rivals = [other for other in others if other.band <= band and other.identity != identity]
                lower[row] = any(other.day == day for other in rivals)
                quiet[row] = not lower[row] and any(other.day < day <= other.quiet_until for other in rivals)
                if not (lower[row] or quiet[row]):
                    alert = Alert(case, band, day, day + decisions.policy.rules.quiet_days, identity)
                    now.setdefault(case, []).append(alert)
                    self._pending[identity] = alert
            drop_oldest(self._pending)
        return lower, quiet

    def confirm(self, identities: Iterable[str]) -> None:
        with self._turn:
            for alert in filter(None, [self._pending.pop(identity, None) for identity in identities]):
                lasting = [old for old in self._raised.pop(alert.case, ()) if old.quiet_until + LATE_DAYS >= alert.day]
                self._raised[alert.case] = [*(old for old in lasting if old != alert), alert]
            if len(self._raised) > self._sweep_at:
                self._forget()

    def _forget(self) -> None:
        """The present is the median day of the latest alerts, so that one wrong clock forgets nothing."""
        present = np.median([alerts[-1].day for alerts in islice(reversed(self._raised.values()), 11)])
        self._raised = {
            case: alerts
            for case, alerts in self._raised.items()
            if max(alert.quiet_until for alert in alerts) + LATE_DAYS >= present
        }
        self._sweep_at = 2 * len(self._raised) + 100


def drop_oldest(pending: dict) -> None:
    """Leaves the latest MOST_PENDING entries, as some rows are never observed."""
    for oldest in list(islice(pending, max(len(pending) - MOST_PENDING, 0))):
        del pending[oldest]


def _not_highest(rows: pa.Table, case_days: np.ndarray, decided: Decided, decisions: Decisions) -> Bools:
    """Among equal rows the segment that is last as text comes first, as in tuning, and then the lesser identity."""
    rivals = np.flatnonzero(np.isin(case_days, case_days[decided.chances > 0]))
    contenders, segment = rows.take(rivals), decisions.policy.rules.segment
    keys = {
        "case": case_days[rivals],
        **({} if decided.precedences is None else {"rule": decided.precedences[rivals]}),
        "rank": pa.array(decided.ranks[rivals], from_pandas=True),
        **({"segment": category_texts(segment, contenders[segment]).cast(pa.string())} if segment else {}),
        "identity": pa.array(decisions.identities(contenders), pa.string()),
    }
    order = [(name, "descending" if name in ("rule", "rank", "segment") else "ascending") for name in keys]
    rivals, lower = rivals[pc.sort_indices(pa.table(keys), order).to_numpy()], np.zeros(len(rows), bool)
    lower[rivals] = np.diff(case_days[rivals], prepend=-1) == 0
    return lower
