import re

import numpy as np
import pytest

from every_rule import MEASURES, apply_rule, best_value, meets, value_of
from rarecut import RarecutError, RarecutWarning, ScoreHistogram, best_threshold, tune_threshold

pytestmark = pytest.mark.filterwarnings("ignore::rarecut.RarecutWarning", "error::RuntimeWarning")

CONSTRAINTS = [
    [],
    ["alert_rate <= 0.23"],
    ["alerts_per_day <= 4.5"],
    ["fpr <= 0.1"],
    ["precision >= 0.55"],
    ["recall >= 0.8"],
    ["recall >= 0.3", "precision >= 0.4", "alert_rate <= 0.45"],
]


def small_table(random):
    """Ties, weights and unlabelled rows; some scores share a bin, and some tables rank worse than chance."""
    rows = random.integers(10, 70)
    level = random.integers(0, random.integers(1, 7), rows)
    scores = level / 6 + random.integers(0, 2, rows) * random.choice([0, 1e-9])
    labels = (random.random(rows) < 0.35 + level * random.uniform(-0.05, 0.12)).astype(float)
    labels[random.random(rows) < random.choice([0, 0.2])] = np.nan
    labels[:2] = 0, 1
    return scores, labels, random.uniform(0.2, 3, rows) if random.random() < 0.5 else None


@pytest.mark.parametrize("measure", MEASURES)
def test_the_sweep_is_as_good_as_brute_force_and_reproduces_its_counts(measure):
    random = np.random.default_rng(list(MEASURES).index(measure))
    for constraints in CONSTRAINTS:
        for coin in (True, True, True, False):
            scores, labels, weights = small_table(random)
            days = np.datetime64("2025-01-01") + np.arange(len(scores)) % 3
            options = {"weights": weights, "days": days, "constraints": constraints, "coin": coin}
            plain = best_value(scores, labels, measure, constraints, weights, days=3, steps=1)
            brute = best_value(scores, labels, measure, constraints, weights, days=3) if coin else plain
            try:
                cut = tune_threshold(scores, labels, measure, **options)
            except RarecutError:
                assert brute == -np.inf
                continue
            outcome = apply_rule(scores, labels, cut.t, cut.p, weights, days=3)
            assert cut.value >= brute - 1e-12
            assert cut.value == pytest.approx(value_of(measure, outcome), abs=1e-9)
            assert {name: getattr(cut, name) for name in outcome} == pytest.approx(outcome, abs=1e-9)
            assert meets(constraints, outcome, slack=1e-11)
            assert cut.t in scores
            assert cut.gap == 0
            assert coin or cut.p in (0, 1)
            assert cut.coin_gain == (None if plain == -np.inf else pytest.approx(cut.value - plain, abs=1e-9))


@pytest.mark.parametrize("theta", [0.01, 0.5, 1, 2, 7, 100])
def test_example_4_of_singh_and_khim(theta):
    histogram = ScoreHistogram.from_arrays([0.3] * 100, [1] * 30 + [0] * 70)
    cut = best_threshold(histogram, f"tp**{theta} * tn")
    assert (cut.t, cut.p) == (0.3, pytest.approx(theta / (theta + 1), abs=1e-7))
    assert cut.coin_gain == cut.value > 0
    assert best_threshold(histogram, f"tp**{theta} * tn", coin=False).value == 0


def test_experiment_1_on_the_true_probabilities():
    histogram = ScoreHistogram.from_arrays([0, 0, 0.5, 0.5, 1, 1], [0, 0, 0, 1, 1, 1])
    cut = best_threshold(histogram, lambda tn, fp, fn, tp: tp * tn)
    assert (cut.t, cut.p, cut.value, cut.coin_gain) == pytest.approx((0.5, 0.5, 25 / 144, 25 / 144 - 1 / 6))


@pytest.mark.parametrize("size", [1, 1e-2, 1e-4, 1e-5])
def test_p_is_found_in_a_tie_too_small_to_move_the_measure_much(size):
    # tp * tn is (a + size * p) * (b + size * (1 - p)), whose peak is at p = (b - a + size) / (2 * size) = 0.37.
    weights = [1, size, size, 1 - 0.26 * size]
    cut = tune_threshold([1, 0.5, 0.5, 0], [1, 1, 0, 0], "tp * tn", weights=weights)
    assert cut.p == pytest.approx(0.37, abs=1e-6)


def test_p_is_found_at_a_kink_and_on_a_narrow_step():
    scores, labels = [0.5] * 100, [1] * 30 + [0] * 70
    assert tune_threshold(scores, labels, "min(3 * tpr, tnr)").p == pytest.approx(0.25, abs=1e-9)

    def step(tn, fp, fn, tp):
        return tp * tn + (tp / 0.3 >= 0.81234) * (fp / 0.7 <= 0.81236)

    assert tune_threshold(scores, labels, step).p == pytest.approx(0.81234, abs=1e-9)


def test_a_measure_that_falls_is_warned_of_and_still_searched():
    with pytest.warns(RarecutWarning, match="can fall when a mistake is corrected"):
        cut = tune_threshold([0.5] * 100, [1] * 30 + [0] * 70, "-abs(tp + fp - 0.123)")
    assert cut.p == pytest.approx(0.123, abs=1e-6)


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("positives", [1, 50, 99])
def test_true_measures_are_not_said_to_fall(measure, positives):
    cut = tune_threshold(np.arange(100), np.arange(100) < positives, measure)
    assert not any("can fall" in warning for warning in cut.warnings)


def test_equal_optima_give_no_coin_and_then_the_fewest_alerts():
    level = tune_threshold([0.9, 0.5, 0.5, 0.1], [1, 1, 0, 0], "accuracy")
    assert (level.t, level.p) == (0.9, 1)
    nothing = tune_threshold([0.9, 0.5, 0.4, 0.1], [0, 0, 0, 1], "accuracy")
    assert (nothing.t, nothing.p) == (0.9, 0)
    crowded = tune_threshold(0.5 - 1e-12 * np.arange(50), np.arange(50) < 7, constraints=["alert_rate <= 0.5"])
    assert (crowded.tp, crowded.fp, crowded.p) == (7, 0, 1)
    plateau = tune_threshold([0.5] * 4, [0, 1, 0, 1], "min(recall, 0.3)", constraints=["alert_rate <= 0.6"])
    assert plateau.p == pytest.approx(0.3)


def test_a_cap_met_exactly_needs_no_coin():
    cut = tune_threshold(np.arange(100), np.arange(100) > 0, constraints=["alert_rate <= 0.29"])
    assert (cut.tp, cut.p) == (29, 1)


def test_a_precision_floor_is_met_again_below_a_dip():
    labels = [1, 0, 0, 0, 1, 1, 1, 1, 1, 0, 0]
    cut = tune_threshold(-np.arange(11), labels, "recall", constraints=["precision >= 0.65"])
    assert (cut.tp, cut.fp) == (6, 3)


def test_money_measures_equal_brute_force():
    random = np.random.default_rng(0)
    scores, weights, amounts = random.random(400).round(2), random.uniform(1, 2, 400), random.lognormal(2, 1.5, 400)
    labels = random.random(400) < scores**3
    options = {"weights": weights, "amounts": amounts}
    cut = tune_threshold(scores, labels, "savings(review_cost=4)", **options)
    assert cut.value == pytest.approx(max((weights * (labels * amounts - 4))[scores >= t].sum() for t in scores))

    cut = tune_threshold(scores, labels, "amount_recall", constraints=["alert_rate <= 0.1"], **options)
    assert cut.alert_rate == pytest.approx(0.1)
    caught = np.average(cut.flag_probability(scores), weights=weights * amounts * labels)
    assert cut.value == cut.amount_recall == pytest.approx(caught)


@pytest.mark.parametrize(
    ("constraints", "nearest"),
    [
        (["precision >= 0.99"], ["0.6666"]),
        (["recall >= 1", "alert_rate <= 0.3"], ["0.6666", "0.6"]),
        (["precision >= 0.9", "recall >= 1", "fpr <= 0"], ["0.5"]),
    ],
)
def test_impossible_constraints_give_the_nearest_value_that_can_be_met(constraints, nearest):
    scores, labels = 0.5 - 1e-10 * np.arange(10), [0, 1, 1, 0, 0, 1, 0, 0, 0, 0]
    with pytest.raises(RarecutError, match="No threshold reaches") as refusal:
        tune_threshold(scores, labels, constraints=constraints)
    assert re.findall(r"the best is ([\d.]+),", str(refusal.value)) == nearest
