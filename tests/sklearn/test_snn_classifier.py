import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import balanced_accuracy_score, f1_score, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import check_estimator

from rarecut import RarecutError
from rarecut.sklearn import snn
from rarecut.sklearn.snn import SNNClassifier
from snn_rows import blobs


@pytest.mark.parametrize("settings", [{}, {"metric": "precomputed"}, {"metric": "dtw", "dtw_window": 1}], ids=str)
def test_it_passes_the_estimator_checks(settings):
    results = check_estimator(SNNClassifier(**settings), on_fail=None, on_skip=None)
    assert len(results) > 40
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    # In training a row is left out with its whole weight, while its repeats would stay.
    failed.pop("check_sample_weight_equivalence_on_dense_data", None)
    assert failed == {}


@pytest.mark.parametrize("metric", ["euclidean", "precomputed", "dtw"])
def test_for_a_new_row_a_weight_of_two_equals_a_repeated_row(metric):
    (points, labels), (queries, _) = blobs([120, 30]), blobs([30, 30], seed=1)
    weights = np.random.default_rng(0).integers(0, 4, len(labels))
    queries[:20] = points[-20:]
    rows, new = (cdist(own, points) if metric == "precomputed" else own for own in (points, queries))
    model = SNNClassifier((1, 6), metric=metric, dtw_window=1, scaling="none", search="exact")
    model.fit(rows, labels, sample_weight=weights)
    repeated, kinds = points.repeat(weights, axis=0), labels.repeat(weights)
    common, rare = (np.sort(cdist(queries, repeated[kinds == own]))[:, [0, 5]] @ model.weights_[own] for own in (0, 1))
    np.testing.assert_allclose(model.predict_proba(new)[:, 1], common / (common + rare), atol=1e-5)


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_training_leaves_a_row_out_with_its_whole_weight_and_counts_it_by_that(metric):
    points, labels = blobs([120, 30], gap=1.5)
    weights = np.random.default_rng(0).choice([0.5, 1, 3], len(labels))
    distances = cdist(points, points)
    model = SNNClassifier(3, metric=metric, scaling="none", search="exact")
    model.fit(distances if metric == "precomputed" else points, labels, sample_weight=weights)
    halves = (2 * weights).astype(int)
    others = (distances + np.diag(np.full(len(labels), np.inf))).repeat(halves, axis=1)
    common, rare = (np.sort(others[:, labels.repeat(halves) == own])[:, 5] * model.weights_[own] for own in (0, 1))
    assert model.training_.value == pytest.approx(f1_score(labels, rare < common, sample_weight=weights))
    with pytest.raises(RarecutError, match="Scale the weights up"):
        SNNClassifier().fit(points, labels, sample_weight=weights / weights.sum())


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("counts", [[30, 300], [20, 200, 25, 150]])
def test_vectors_and_their_distance_matrix_give_the_same_model(metric, counts):
    (points, labels), (queries, _) = blobs(counts), blobs(counts, seed=1)
    from_vectors = SNNClassifier(metric=metric, scaling="none", search="exact", solver="sweep").fit(points, labels)
    if metric == "cosine":
        points, queries = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (points, queries))
    from_matrix = SNNClassifier(metric="precomputed", solver="sweep").fit(cdist(points, points), labels)
    expected = from_matrix.predict_proba(cdist(queries, points))
    np.testing.assert_allclose(from_vectors.predict_proba(queries), expected, atol=1e-3)


def test_the_prediction_is_the_class_at_the_least_weighted_distance():
    (points, kinds), (queries, _) = blobs([20, 200, 30], gap=1.5), blobs([50, 50, 50], seed=1)
    labels = np.array(["skim", "none", "theft"])[kinds]
    model = SNNClassifier((1, 4), metric="precomputed").fit(cdist(points, points), labels)
    by_class = [np.sort(cdist(queries, points[labels == name]))[:, [0, 3]] for name in model.classes_]
    weighted = [distances @ weights for distances, weights in zip(by_class, model.weights_, strict=True)]
    assert model.rare_classes_.tolist() == ["skim", "theft"]
    np.testing.assert_array_equal(model.predict(cdist(queries, points)), model.classes_[np.argmin(weighted, axis=0)])


@pytest.mark.parametrize("loss", ["f1", "gmean", "roc_auc"])
def test_the_rare_class_may_be_either_label(loss):
    (points, labels), (queries, _) = blobs([300, 30]), blobs([50, 50], seed=1)
    one, zero = (SNNClassifier(loss=loss, search="exact").fit(points, y) for y in (labels, 1 - labels))
    np.testing.assert_allclose(one.predict_proba(queries), zero.predict_proba(queries)[:, ::-1])
    np.testing.assert_array_equal(one.predict(queries), 1 - zero.predict(queries))


def test_each_loss_beats_one_nearest_neighbour_on_new_rows_at_its_own_measure():
    (points, labels), (queries, truth) = (blobs([1500, 60, 60], gap=2.2, seed=seed) for seed in (0, 1))
    nearest = KNeighborsClassifier(1).fit(points, labels).predict(queries)
    paired, balanced = (SNNClassifier(rule=rule).fit(points, labels).predict(queries) for rule in ("pair", "argmin"))
    ranked = SNNClassifier(loss="roc_auc").fit(points, labels > 0).predict_proba(queries)[:, 1]
    assert f1_score(truth > 0, paired > 0) > f1_score(truth > 0, nearest > 0)
    assert balanced_accuracy_score(truth, balanced) > balanced_accuracy_score(truth, nearest) + 0.1
    assert roc_auc_score(truth > 0, ranked) > roc_auc_score(truth > 0, nearest > 0) + 0.1


def test_hashed_scores_meet_the_fidelity_on_new_rows():
    rng = np.random.default_rng(0)
    labels = rng.random(24_000) < 0.03
    points = rng.normal(size=(24_000, 8)) + labels[:, None]
    model = SNNClassifier(5, fidelity=0.9, scaling="none").fit(points[2000:], labels[2000:])
    common, rare = (
        weight * np.partition(cdist(points[:2000], points[2000:][labels[2000:] == label]), 4)[:, 4]
        for label, weight in enumerate(model.weights_[:, 0])
    )
    close = np.isclose(model.predict_proba(points[:2000])[:, 1], common / (common + rare), rtol=0.02, atol=0)
    assert 0.9 <= close.mean() < 1


def test_weights_from_a_sample_of_a_large_class_come_close_to_those_from_all_rows(monkeypatch):
    points, labels = blobs([8000, 300])
    whole = SNNClassifier(5, solver="cutting_plane").fit(points, labels).weights_
    monkeypatch.setattr(snn, "TRAINING_ROWS_A_CLASS", 2000)
    sampled = SNNClassifier(5, solver="cutting_plane").fit(points, labels).weights_
    assert sampled[0] / sampled[1] == pytest.approx(whole[0] / whole[1], rel=0.15)


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_repeated_rows_are_scored_by_the_labels_at_their_point(metric):
    points = np.repeat([0.0, 5.0], [40, 20])[:, None]
    labels = np.repeat([0, 1, 0, 1], [30, 10, 8, 12])
    rows = cdist(points, points) if metric == "precomputed" else points
    model = SNNClassifier(5, metric=metric).fit(rows, labels)
    np.testing.assert_allclose(model.predict_proba(rows[[0, -1]])[:, 1], [0.25, 0.6])
    assert model.predict(rows[[0, -1]]).tolist() == [0, 1]


def warped(one, other, window):
    cost = np.full((len(one) + 1, len(other) + 1), np.inf)
    cost[0, 0] = 0
    for i, j in np.ndindex(len(one), len(other)):
        if window is None or abs(i - j) < window:
            cost[i + 1, j + 1] = (one[i] - other[j]) ** 2 + min(cost[i, j], cost[i, j + 1], cost[i + 1, j])
    return np.sqrt(cost[-1, -1])


@pytest.mark.parametrize("window", [None, 2])
def test_time_series_give_the_same_folds_as_their_warping_distances(window, monkeypatch):
    monkeypatch.setattr(snn, "PAIRS_AT_ONCE", 100)
    rng = np.random.default_rng(0)
    labels = np.arange(36) % 3 == 0
    series = rng.normal(size=(36, 7)) + 3 * labels[:, None] * np.eye(7)[rng.integers(7, size=36)]
    matrix = np.array([[warped(one, other, window) for other in series] for one in series])
    np.testing.assert_allclose(
        cross_val_predict(SNNClassifier(metric="dtw", dtw_window=window), series, labels, method="predict_proba"),
        cross_val_predict(SNNClassifier(metric="precomputed"), matrix, labels, method="predict_proba"),
        atol=1e-6,
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_neighbors": 5}, "class 1 has 5 rows, but SNN at k = 5 needs 6"),
        ({"n_neighbors": (1, 7)}, "Lower k to 4"),
        *(({"n_neighbors": k}, "whole numbers") for k in (0, 2.5, (), "five", None, 10**9)),
        ({"loss": "roc"}, "roc_auc"),
        ({"loss": "fp + fn"}, "higher for fewer mistakes"),
        ({"loss": "roc_auc", "solver": "sweep"}, "cutting_plane"),
        ({"solver": "swep"}, "Did you mean 'sweep'"),
        ({"rule": "paper"}, "no rule 'paper'"),
        ({"metric": "manhattan"}, "no metric"),
        ({"metric": "dtw", "dtw_window": 0}, "dtw_window is 0"),
        ({"C": 0}, "above 0"),
        *(({"rare_classes": given}, "Name some of them") for given in ([2], [0, 1], [])),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::rarecut.RarecutWarning")
def test_bad_settings_get_a_clear_error(settings, message):
    with pytest.raises(RarecutError, match=message):
        SNNClassifier(**settings).fit(*blobs([20, 5]))


def test_a_bad_distance_matrix_gets_a_clear_error():
    points, labels = blobs([20, 10])
    matrix = cdist(points, points)
    model = SNNClassifier(metric="precomputed")
    with pytest.raises(RarecutError, match="30 by 29, but fit needs a square one"):
        model.fit(matrix[:, 1:], labels)
    model.fit(matrix, labels)
    assert not matrix.diagonal().any()
    for value in np.nan, np.inf, -1:
        matrix[3, 7] = value
        for call in lambda: model.fit(matrix, labels), lambda: model.predict(matrix[:5]):
            with pytest.raises(RarecutError, match=f"row 3, column 7 is {value}"):
                call()
