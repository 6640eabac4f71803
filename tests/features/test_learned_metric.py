import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.metrics import average_precision_score, log_loss
from sklearn.neighbors import KNeighborsClassifier

from feature_rows import batch_of, rows_of
from rarecut.features import fit_features
from rarecut.features.additive import design_effect, fit_curves, interpolation
from rarecut.features.relevance import EPSILON, SMOOTHING, Minibatch, inclusion_chances, loss_gradient


def test_the_curves_recover_an_additive_model_and_flatten_a_bystander():
    rng = np.random.default_rng(0)
    x, knots = rng.uniform(-2, 2, (2, 40_000)), np.linspace(-2, 2, 9)
    bystander = np.clip(x[0] + rng.normal(size=40_000), -2, 2)
    gap = rng.random(40_000) < 0.1
    rare = rng.random(40_000) < expit(np.abs(x[0]) + np.where(gap, 2, x[1] / 2) - 3)
    design = interpolation([x[0], np.where(gap, np.nan, x[1]), bystander], [knots] * 3)
    bent, straight, flat = fit_curves(design, [10] * 3, rare, np.ones(40_000))[0].reshape(3, 10)
    np.testing.assert_allclose(bent[:9] - bent[4], np.abs(knots), atol=0.25)
    np.testing.assert_allclose(straight - straight[4], [*knots / 2, 2], atol=0.25)
    assert np.ptp(flat[:9]) < 0.15


def test_eight_copies_of_a_row_count_as_one_and_eight_strangers_as_eight():
    rng, clusters = np.random.default_rng(0), np.arange(8000) // 8
    x, rare, knots = rng.random((3, 8000)), rng.random(8000) < 0.2, [np.linspace(0, 1, 6)] * 3
    copies = design_effect(interpolation(list(x[:, clusters]), knots), rare[clusters], np.ones(8000), clusters)
    strangers = design_effect(interpolation(list(x), knots), rare, np.ones(8000), clusters)
    assert (copies, strangers) == pytest.approx((8, 1), rel=0.1)


def test_the_gradient_is_that_of_the_soft_neighbours_log_loss():
    rng = np.random.default_rng(0)
    points, rare, weights = rng.normal(size=(30, 3)), np.arange(30) % 3 == 0, rng.uniform(1, 3, 30)
    related = np.eye(30, dtype=bool)

    def loss(logs):
        scaled = points * np.exp(logs)
        votes = np.exp(-np.sqrt(cdist(scaled, scaled, "sqeuclidean") + EPSILON)) * weights * ~related
        predicted = (1 - SMOOTHING) * (votes @ rare) / votes.sum(axis=1) + SMOOTHING * 0.3
        return log_loss(rare, predicted, sample_weight=weights, normalize=False)

    draw = Minibatch(np.arange(30), *(values.astype(np.float32) for values in (points, rare, weights)))
    np.testing.assert_allclose(loss_gradient(draw, draw, related, 0.3), approx_fprime(np.zeros(3), loss), rtol=1e-3)


def test_chances_are_proportional_up_to_one():
    np.testing.assert_allclose(inclusion_chances(np.array([1.0, 100, 2, 1]), 3), [0.5, 1, 1, 0.5])


@pytest.mark.parametrize(
    "log_odds",
    [lambda x: 4 * x[0] * x[1] - 6, lambda x: 8.0 * ((x[0] > 1) & (np.abs(x[1]) < 0.5)) - 6],
    ids=["product", "rule"],
)
def test_neighbours_come_near_the_true_probability_despite_idle_and_heavy_tailed_columns(log_odds):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(15, 10_000))
    columns, rare = np.sinh(3 * x), rng.random(10_000) < expit(log_odds(x))
    rows = rows_of(columns[:, :5000], rare[:5000])

    def precision(space):
        vectors = space.encode(batch_of(columns)).vectors
        scores = (
            KNeighborsClassifier(30, algorithm="brute").fit(vectors[:5000], rare[:5000]).predict_proba(vectors[5000:])
        )
        return average_precision_score(rare[5000:], scores[:, 1])

    learned, standard = (fit_features(rows, list("abcdefghijklmno"), scaling=name) for name in ("learned", "standard"))
    best = average_precision_score(rare[5000:], log_odds(x)[5000:])
    assert precision(learned) > best - 0.08 > precision(standard) + 0.2
    assert list(dict.fromkeys(axis.input for axis in learned.axes))[:2] in ([0, 1], [1, 0])
