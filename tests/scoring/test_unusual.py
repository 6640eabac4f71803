"""Unusual rows on one machine: distances against SciPy's, and what a predictor flags."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from rarecut import Predictor, RarecutError
from rarecut.datasets import transactions
from rarecut.explaining.normal_rows import require_novelty
from rarecut.lookalikes.novelty import far_distances, in_blocks
from rarecut.sklearn import AutoClassifier
from rarecut.store import Store

pytestmark = pytest.mark.filterwarnings("ignore::rarecut.RarecutWarning")


@pytest.mark.parametrize(("kept", "axes"), [(1, 1), (33, 5), (500, 40)])
def test_stopping_early_changes_no_distance_beyond_the_floor(kept, axes):
    random = np.random.default_rng(kept)
    normal, rows = (random.normal(size=(size, axes)).astype(np.float32) for size in (kept, 400))
    expected = cdist(rows, normal).min(axis=1)[::2]
    floor = np.sort(expected)[150:152].mean()
    found = far_distances(np.ascontiguousarray(rows.T), in_blocks(normal), floor, np.arange(0, 400, 2))
    np.testing.assert_allclose(found, np.where(expected > floor, expected, np.nan), rtol=1e-5)


@pytest.fixture(scope="module")
def model_and_rows(tmp_path_factory):
    rows, store = transactions(days=60, per_day=400).to_pandas().drop(columns="card"), tmp_path_factory.mktemp("model")
    past, later = rows[:12_000], rows[12_000:]
    fitted = AutoClassifier(
        scorer="knn", k=5, scaling="standard", id="id", time="time", constraints="alert_rate <= 0.004"
    )
    fitted.fit(past.drop(columns="fraud"), past.fraud).save(store)
    model = Store(store).load()
    policy = model.policy.model_copy(update={"rules": model.policy.rules.revised(unusual=4)})
    return model.model_copy(update={"policy": policy}), later[later.fraud == 0]


def test_a_predictor_flags_about_as_many_ordinary_rows_a_day_as_were_asked(model_and_rows):
    model, rows = model_and_rows
    decided = Predictor(model).predict(rows)
    assert 2 < (decided.action == "unusual").sum() / 30 < 6
    assert decided.novelty.notna().equals(decided.flagged & (decided.action == "unusual"))


@pytest.mark.parametrize(("column", "value"), [("amount", 25e6), ("merchant", "casino"), ("hour", np.nan)])
def test_a_value_that_no_normal_row_has_is_flagged_and_named(model_and_rows, column, value):
    model, rows = model_and_rows
    predictor = Predictor(model)
    ordinary = rows[predictor.predict(rows).score == 0][:50]
    decided = predictor.predict(ordinary.assign(**{column: value}), reasons=2)
    assert decided.flagged.all()
    assert {reasons[0]["feature"] for reasons in decided.reasons[decided.action == "unusual"]} == {column}
    alone = pd.concat(predictor.predict(ordinary[at : at + 1].assign(**{column: value})) for at in range(5))
    np.testing.assert_array_equal(alone.novelty, decided.novelty[:5])


def test_a_version_with_no_normal_rows_says_what_to_do(model_and_rows):
    model = model_and_rows[0]
    older = model.model_copy(update={"scorer": model.scorer.model_copy(update={"novelty": None})})
    with pytest.raises(RarecutError, match="Train it again"):
        require_novelty(older)
