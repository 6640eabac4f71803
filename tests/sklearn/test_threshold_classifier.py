import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import f1_score, pairwise_distances, precision_recall_curve, roc_auc_score
from sklearn.model_selection import GroupKFold, TimeSeriesSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from rarecut import RarecutError, tune_threshold
from rarecut.sklearn.threshold import StochasticThresholdClassifier

pytestmark = pytest.mark.filterwarnings("ignore::rarecut.RarecutWarning")

X, y = make_classification(600, 6, weights=[0.85], flip_y=0.05, random_state=0)


@parametrize_with_checks([StochasticThresholdClassifier(LogisticRegression(), cv=3)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_cut_is_tuned_on_out_of_fold_scores():
    groups, weights = np.arange(600) % 40, 1 + np.arange(600) % 3
    fitted = StochasticThresholdClassifier(LogisticRegression(), measure="mcc", cv=GroupKFold(4))
    fitted.fit(X, y, weights, groups=groups)
    options = {"groups": groups, "cv": GroupKFold(4), "params": {"sample_weight": weights}}
    scores = cross_val_predict(LogisticRegression(), X, y, method="predict_proba", **options)[:, 1]
    assert fitted.threshold_ == tune_threshold(scores, y, "mcc", weights=weights)


def test_the_probabilities_are_the_estimators_own_where_it_has_any():
    fitted = StochasticThresholdClassifier(LogisticRegression(), pos_label=0).fit(X, y)
    np.testing.assert_array_equal(fitted.predict_proba(X), LogisticRegression().fit(X, y).predict_proba(X))
    assert not hasattr(StochasticThresholdClassifier(LinearSVC()), "predict_proba")


def test_a_splitter_need_not_test_every_row():
    fitted = StochasticThresholdClassifier(LogisticRegression(), cv=TimeSeriesSplit(2)).fit(X, y)
    assert fitted.threshold_.tp + fitted.threshold_.fn == y[200:].sum()


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVC()])
@pytest.mark.parametrize("rare", ["fraud", "stolen"])
def test_a_prefit_estimator_gets_the_best_f1_whichever_class_is_rare(estimator, rare):
    names = np.where(y, rare, "sound")
    estimator.fit(X[:300], names[:300])
    fitted = StochasticThresholdClassifier(estimator, cv="prefit", pos_label=rare).fit(X[300:], names[300:])
    margins = estimator.decision_function(X[300:])
    precision, recall, _ = precision_recall_curve(y[300:], margins if rare == "stolen" else -margins)
    best = (2 * precision * recall / np.maximum(precision + recall, 1e-300)).max()
    assert f1_score(names[300:], fitted.predict(X[300:]), pos_label=rare) == pytest.approx(best)
    assert roc_auc_score(names[300:], fitted.decision_function(X[300:])) == roc_auc_score(names[300:], margins)


def test_precomputed_distances_are_split_both_ways():
    on_vectors = StochasticThresholdClassifier(KNeighborsClassifier()).fit(X, y)
    on_distances = StochasticThresholdClassifier(KNeighborsClassifier(metric="precomputed"))
    assert on_distances.fit(pairwise_distances(X), y).threshold_ == on_vectors.threshold_


def test_without_ids_the_coin_follows_the_rows_values():
    fitted = StochasticThresholdClassifier(DummyClassifier(), constraints=["alert_rate <= 0.25"], cv="prefit")
    fitted.estimator.fit(X, y)
    flagged = fitted.fit(X, y).predict(X)
    assert flagged.mean() == pytest.approx(0.25, abs=0.05)
    for same in (X[::-1], pd.DataFrame(X[::-1]), sparse.coo_matrix(X[::-1]), X[::-1].tolist()):
        assert (fitted.predict(same) == flagged[::-1]).all()
    assert fitted.predict(np.zeros((600, 6)), ids=range(600)).mean() == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize(
    ("classifier", "labels", "message"),
    [
        (StochasticThresholdClassifier(LinearRegression()), y, "no score to cut"),
        (StochasticThresholdClassifier(LogisticRegression(), pos_label=2), y, r"Choose from \[0, 1\]"),
        (StochasticThresholdClassifier(LogisticRegression(), cv=TimeSeriesSplit(2)), np.sort(y), "only one class"),
        (StochasticThresholdClassifier(LogisticRegression().fit(X, y), cv="prefit"), y + 1, "knows the classes"),
    ],
)
def test_mistakes_are_refused(classifier, labels, message):
    with pytest.raises(RarecutError, match=message):
        classifier.fit(X, labels)
