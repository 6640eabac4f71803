"""format_3/ holds every part that this format added, and every later release must open it.

From input.csv, which is generated data: version 1 has history, a date and a clock apart, and a policy; version 2
cuts an outside score by an epoch; version 3 has no days; version 4 is no better than chance, and waits; version 5
has a screen that dismisses most rows. In the store learning/, version 2 has habits, a control share and an update.
In ruled/, version 1 has rules, a list and unusual rows.
"""

from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rarecut import Predictor
from rarecut.checks.findings import Accepted
from rarecut.checks.soundness import unsound
from rarecut.store import Store
from rarecut.store.nights import nights_since

STORED = Path(__file__).parent / "format_3"


def test_the_store_opens_with_what_the_format_added():
    store = Store(STORED / "store")
    first, outside, undated, waiting = map(store.load, (1, 2, 3, 4))
    assert (first.roles.clock, first.roles.coin_keys, outside.roles.time_unit) == ("clock", "key_text", "s")
    assert (first.history.began, first.history.recipe.needs_clock) == (date(2025, 1, 1), True)
    assert first.csv_reading.styles == {"date": "d-M-yyyy", "amount": "decimal comma"}
    assert first.profile.values["amount"].null_range[0] == (0, 0)
    assert outside.profile.amount_size.mean == pytest.approx(outside.profile.score_size.mean, abs=0.05)
    assert undated.scorer.trained_rows.model_dump() == {"columns": (), "twin_share": 0}  # known by their ids
    assert ([fault.kind for fault in unsound(waiting)], store.current()) == (["chance"], 1)
    assert store.load(5).scorer.screen.dismisses and store.load(5).scorer.screen.share < 0.5
    assert Accepted.of(nights_since(STORED / "store", date.min)).days("repeated_ids") == {date(2025, 1, 16)}


@pytest.mark.filterwarnings("ignore::rarecut.RarecutWarning")
@pytest.mark.parametrize(
    ("version", "table"), [(1, "scored/score_date=2025-01-15"), (2, "outside"), (3, "undated"), (5, "screened")]
)
def test_each_version_gives_its_stored_decisions(version, table):
    rows = pd.read_csv(STORED / "input.csv", sep=";", decimal=",")
    rows["date"] = pd.to_datetime(rows.date, format="%d.%m.%Y").dt.date
    stored = pd.read_parquet(STORED / table).sort_values("id")
    past = {"past": rows} if version == 1 else {}
    decided = Predictor.load(STORED / "store", version, **past).predict(rows[rows.id.isin(stored.id)])
    # Distances are float32 sums, which another processor may round otherwise.
    np.testing.assert_allclose(decided.score, stored.score, rtol=1e-5)
    assert decided.flagged.tolist() == stored.flagged.tolist()
    assert stored.flagged.any()


@pytest.mark.filterwarnings("ignore::rarecut.RarecutWarning")
def test_an_updated_version_with_habits_and_a_control_share_gives_its_stored_decisions():
    rows = pd.read_csv(STORED / "input.csv", sep=";", decimal=",").drop(columns=["date", "clock"])
    stored = pd.read_parquet(STORED / "learned.parquet")
    predictor = Predictor.load(STORED / "learning", past=rows, accept="past")
    decided = predictor.predict(rows[rows.id.isin(stored.id)])
    assert predictor.model.scorer.lookalikes.regions
    assert set(predictor.model.scorer.space.columns) >= {"card_amount_sum_6h", "card_same_channel_share_3d"}
    np.testing.assert_allclose(decided.score, stored.score, rtol=1e-5)
    assert decided.score_status.tolist() == stored.score_status.tolist()
    assert "control" in set(stored.score_status)


def test_a_version_with_rules_and_unusual_rows_gives_its_stored_decisions():
    rows = pd.read_csv(STORED / "input.csv", sep=";", decimal=",")
    stored = pd.read_parquet(STORED / "ruled.parquet")
    predictor = Predictor.load(STORED / "ruled", lists={"trusted": rows.card[:3]})
    decided = predictor.predict(rows)
    assert predictor.model.policy.rules.lists == {"trusted": "lake.trusted"} and predictor.model.policy.by_rule
    np.testing.assert_allclose(decided.novelty, stored.novelty, rtol=1e-5)
    assert (decided.action.tolist(), decided.rule.tolist()) == (stored.action.tolist(), stored.rule.tolist())
    assert {*stored.action} == {"block", "review", "unusual", "pass"}
