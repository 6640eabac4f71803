"""How often a cap or a floor, tuned on a sample, holds on the distribution that the sample came from."""

import numpy as np
from scipy.stats import binomtest, norm

from harness import parser, print_table
from rarecut import tune_threshold

NEGATIVES, POSITIVES, SHIFT = 5000, 300, 2.0
LABELS = np.arange(NEGATIVES + POSITIVES) < POSITIVES


def holds(random, constraint, step, confidence):
    """Scores are normal in each class, rounded down to the step if there is one, so the true rates are known."""
    scores = random.normal(size=len(LABELS)) + SHIFT * LABELS
    scores = np.floor(scores / step) * step if step else scores
    quantity, _, bound = constraint.split()
    is_cap = quantity == "fpr"
    cut = tune_threshold(scores, LABELS, "recall" if is_cap else "tnr", constraints=[constraint], confidence=confidence)
    t = cut.t if is_cap else cut.t - SHIFT
    rate = cut.p * norm.sf(t) + (1 - cut.p) * norm.sf(t + step)
    return rate <= float(bound) if is_cap else rate >= float(bound)


def simulate(constraint, step, trials):
    row = {"constraint": constraint, "scores": f"in steps of {step}" if step else "continuous"}
    for name, confidence, count in (("no confidence", None, trials // 5), ("confidence 0.95", 0.95, trials)):
        random = np.random.default_rng(0)
        held = sum(holds(random, constraint, step, confidence) for _ in range(count))
        low, high = binomtest(held, count).proportion_ci()
        row[name] = f"{held / count:.3f} ({low:.3f} to {high:.3f})"
    return row | {"target 0.95": "met" if high >= 0.95 else "MISSED"}


if __name__ == "__main__":
    arguments = parser(__doc__, data=False)
    arguments.add_argument("--trials", type=int, default=500)
    trials = arguments.parse_args().trials
    print_table([simulate(limit, step, trials) for limit in ("fpr <= 0.01", "recall >= 0.9") for step in (0, 0.5)])
