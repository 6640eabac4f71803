from dataclasses import replace

import numpy as np
import pytest

from rarecut.snn import SNNWeights
from rarecut.snn.losses import LabelledDistances
from rarecut.snn.training import SOLVERS, Training, average_weights, fit_weights
from sklearn import metrics
from snn_rows import blob_rows

PEERS = {"f1": metrics.f1_score, "mcc": metrics.matthews_corrcoef, "accuracy": metrics.accuracy_score}


def measured(weights, rows):
    """The training measure by scikit-learn."""
    rare, predicted = rows.kinds >= weights.common, weights.predict(rows.distances, rows.at_zero)
    if weights.loss == "roc_auc":
        return metrics.roc_auc_score(rare, weights.scores(rows.distances, rows.at_zero), sample_weight=rows.weights)
    if weights.loss == "balanced_error":
        return metrics.balanced_accuracy_score(rows.kinds, predicted, sample_weight=rows.weights)
    return PEERS[weights.loss](rare, predicted >= weights.common, sample_weight=rows.weights)


@pytest.mark.parametrize("loss", [*PEERS, "balanced_error"])
@pytest.mark.parametrize("seed", range(3))
def test_with_two_classes_no_ratio_of_weights_beats_the_sweep(loss, seed):
    rows = blob_rows([100, 20], gap=1, seed=seed)
    # Rounding gives tied ratios and zero distances.
    distances = (2 * rows.distances).round()
    weights = np.random.default_rng(seed).uniform(1, 4, 120)
    rows = replace(rows, distances=distances, at_zero=(distances[:, :, 0] == 0) * [5.0, 3.0], weights=weights)
    training = fit_weights(rows, (3,), loss=loss, solver="sweep")
    values = np.unique(distances[distances > 0])
    ratios = np.append(np.unique(values[:, None] / values) * 1.001, 1e-3)
    best = max(measured(training.weights.replaced(np.array([[1.0], [ratio]])), rows) for ratio in ratios)
    assert measured(training.weights, rows) == pytest.approx(best)
    assert training.value == pytest.approx(best)


@pytest.mark.parametrize("rule", ["argmin", "pair"])
@pytest.mark.parametrize("loss", ["f1", "balanced_error"])
def test_with_many_classes_no_change_of_one_weight_beats_the_sweep(rule, loss):
    rows = blob_rows([120, 90, 20, 15], gap=1.5)
    training = fit_weights(rows, (3,), loss=loss, common=2, rule=rule, solver="sweep")
    assert training.value > training.equal_value
    for kind in range(4):
        for factor in np.geomspace(0.5, 2, 20):
            matrix = training.weights.matrix
            matrix[kind] *= factor
            assert measured(training.weights.replaced(matrix), rows) <= training.value + 1e-9


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("loss", ["f1", "mcc", "balanced_error", "roc_auc"])
@pytest.mark.parametrize(("counts", "ranks", "rule"), [([200, 15], (1,), "argmin"), ([90, 12, 12], (1, 3), "pair")])
def test_weights_are_never_worse_than_equal_ones(solver, loss, counts, ranks, rule):
    for seed, gap in enumerate([0, 1, 2, 4]):
        rows = blob_rows(counts, ranks, gap, seed)
        training = fit_weights(rows, ranks, loss=loss, rule=rule, solver=solver)
        equal = measured(SNNWeights.equal(len(counts), ranks, loss=loss), rows)
        assert training.equal_value == pytest.approx(equal)
        assert training.value == pytest.approx(measured(training.weights, rows))
        assert training.value >= equal - 1e-12


def test_where_classes_overlap_the_hinge_collapses_and_the_sweep_steps_in():
    rows = blob_rows([300, 30], gap=0)
    rows.distances[rows.kinds == 1, 0] /= 10
    training = fit_weights(rows, (3,), solver="cutting_plane")
    assert training.collapsed and training.guarded and training.converged
    assert training.value == fit_weights(rows, (3,), solver="sweep").value > training.equal_value


def test_where_classes_stand_apart_the_cutting_planes_gain_unaided():
    training = fit_weights(blob_rows([1500, 30], (10,), gap=2.5), (10,), solver="cutting_plane")
    assert training.converged and not training.guarded
    assert training.value > training.equal_value


def test_the_unit_of_distance_changes_no_score():
    rows = blob_rows([300, 30], (1, 3))
    metres = fit_weights(rows, (1, 3), loss="roc_auc").weights
    microns = fit_weights(replace(rows, distances=rows.distances * 2**20), (1, 3), loss="roc_auc").weights
    np.testing.assert_allclose(metres.matrix, microns.matrix * 2**20)


@pytest.mark.parametrize("loss", ["f1", "gmean", "roc_auc", "balanced_error"])
def test_a_class_of_weight_three_equals_its_rows_repeated(loss):
    weighted = blob_rows([200, 30], gap=3, class_weights=[3, 1])
    repeats = np.repeat(np.arange(230), weighted.weights.astype(int))
    repeated = LabelledDistances(
        weighted.distances[repeats], weighted.at_zero[repeats], weighted.kinds[repeats], np.ones(630)
    )
    one, other = (fit_weights(rows, (3,), loss=loss, solver="cutting_plane") for rows in (weighted, repeated))
    np.testing.assert_allclose(one.weights.matrix, other.weights.matrix, rtol=0.02)


def test_the_average_leaves_out_collapsed_weights_unless_all_are():
    def training(common, rare, collapsed):
        return Training(SNNWeights(ranks=(1,), weights=((common,), (rare,))), 0.0, 0.0, collapsed=collapsed)

    weights, spread = average_weights([training(1, 1, False), training(1, 3, False), training(9, 1, True)])
    np.testing.assert_allclose(weights.matrix / weights.matrix.sum(), [[0.375], [0.625]])
    np.testing.assert_allclose(spread, [[0.125], [0.125]])
    assert average_weights([training(9, 1, True)])[0].weights == ((9,), (1,))
