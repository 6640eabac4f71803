import numpy as np
import pytest
from pydantic import ValidationError
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier

from rarecut.snn import SNNWeights
from rarecut.snn.distances import class_distances
from snn_rows import blobs


def random_weights(classes, ranks, **form):
    matrix = np.random.default_rng(1).uniform(0.3, 3, (classes, len(ranks)))
    return SNNWeights.equal(classes, ranks, **form).replaced(matrix)


@pytest.mark.parametrize("rule", ["argmin", "pair"])
@pytest.mark.parametrize(("counts", "common"), [([80, 10], 1), ([60, 50, 9, 7], 2)])
def test_equal_weights_at_the_first_rank_are_one_nearest_neighbour(rule, counts, common):
    (points, kinds), (queries, _) = blobs(counts, gap=1), blobs(counts, gap=1, seed=1)
    found = class_distances(cdist(queries, points), kinds, (1,))
    weights = SNNWeights.equal(len(counts), (1,), common=common, rule=rule)
    nearest = KNeighborsClassifier(1).fit(points, kinds).predict(queries)
    np.testing.assert_array_equal(weights.predict(*found), nearest)
    np.testing.assert_array_equal(weights.scores(*found) > weights.cut, nearest >= common)


def test_the_pair_rule_picks_finalists_without_weights_and_argmin_with_them():
    distances, at_zero = np.array([[[2.0], [3.0], [5.0], [4.0]]]), np.zeros((1, 4))
    argmin = SNNWeights(ranks=(1,), weights=((1.0,), (0.1,), (0.1,), (0.25,)), common=2)
    pair = argmin.model_copy(update={"rule": "pair"})
    assert (argmin.predict(distances, at_zero), pair.predict(distances, at_zero)) == (1, 3)
    assert argmin.scores(distances, at_zero) == pytest.approx(0.3 / (0.3 + 0.5))
    assert pair.scores(distances, at_zero) == pytest.approx(2 / (2 + 1))
    assert argmin.nearest_kind(distances) == 3


def test_the_roc_loss_scores_by_the_margin():
    weights = SNNWeights(ranks=(1, 3), weights=((1.0, 2.0), (3.0, 0.0)), loss="roc_auc")
    assert weights.scores(np.array([[[1.0, 2.0], [0.5, 9.0]]]), np.zeros((1, 2))) == 5 - 1.5


def test_where_both_distances_are_zero_the_rows_at_that_point_decide():
    distances, at_zero = np.zeros((2, 2, 1)), np.array([[30.0, 10.0], [1.0, 9.0]])
    weights = random_weights(2, (1,))
    np.testing.assert_allclose(weights.scores(distances, at_zero), [0.25, 0.9])
    np.testing.assert_allclose(weights.shares(distances, at_zero)[:, 1], [0.25, 0.9])
    np.testing.assert_allclose(random_weights(2, (1,), loss="roc_auc").scores(distances, at_zero), [-0.5, 0.8])


@pytest.mark.filterwarnings("error")
def test_one_zero_distance_or_a_class_with_no_neighbour_gives_a_sure_score():
    distances = np.array([[0, 1], [1, 0], [1, np.inf], [np.inf, 1]])[:, :, None].repeat(2, axis=2)
    weights = SNNWeights(ranks=(1, 3), weights=((1.0, 0.0), (0.0, 2.0)))
    np.testing.assert_allclose(weights.scores(distances, np.zeros((4, 2))), [0, 1, 0, 1], atol=1e-100)


@pytest.mark.parametrize("form", [{}, {"rule": "pair"}, {"loss": "roc_auc"}])
def test_a_score_is_the_same_to_the_bit_in_any_batch_and_after_storage(form):
    rng = np.random.default_rng(0)
    distances, at_zero = rng.random((101, 10, 4)), rng.random((101, 10))
    distances[::5] = 0
    weights = random_weights(10, (1, 3, 5, 10), **form)
    stored = SNNWeights.model_validate_json(weights.model_dump_json())
    alone = [stored.scores(distances[[row]], at_zero[[row]])[0] for row in range(101)]
    assert weights.scores(np.asfortranarray(distances), np.asfortranarray(at_zero)).tolist() == alone
    assert weights.scores(distances[:0], at_zero[:0]).shape == (0,)


@pytest.mark.parametrize("matrix", [((1.0,),), ((1.0,), (1.0, 2.0)), ((1.0,), (-1.0,))])
def test_malformed_weights_are_refused(matrix):
    with pytest.raises(ValidationError):
        SNNWeights(ranks=(1,), weights=matrix)
