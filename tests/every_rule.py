"""Thresholds by brute force, from the definitions, for tests to check against."""

import numpy as np


def share(part, whole):
    return np.where(whole > 0, part / np.where(whole > 0, whole, 1), 0.0)[()]


def fbeta(beta):
    return lambda tn, fp, fn, tp: share((1 + beta**2) * tp, (1 + beta**2) * tp + beta**2 * fn + fp)


def of_rates(combine):
    return lambda tn, fp, fn, tp: combine(share(tp, tp + fn), share(tn, tn + fp))


def kappa(tn, fp, fn, tp):
    chance = (tp + fp) * (tp + fn) + (tn + fn) * (tn + fp)
    return share(tp + tn - chance, 1 - chance)


MEASURES = {
    "accuracy": lambda tn, fp, fn, tp: tp + tn,
    "balanced_accuracy": of_rates(lambda tpr, tnr: (tpr + tnr) / 2),
    "precision": lambda tn, fp, fn, tp: share(tp, tp + fp),
    "recall": lambda tn, fp, fn, tp: share(tp, tp + fn),
    "f1": fbeta(1),
    "f0.5": fbeta(0.5),
    "fbeta(3)": fbeta(3),
    "gmean": of_rates(lambda tpr, tnr: np.sqrt(tpr * tnr)),
    "hmean": of_rates(lambda tpr, tnr: share(2 * tpr * tnr, tpr + tnr)),
    "mcc": lambda tn, fp, fn, tp: share(tp * tn - fp * fn, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))),
    "kappa": kappa,
    "jaccard": lambda tn, fp, fn, tp: share(tp, tp + fp + fn),
    "min_tpr_tnr": of_rates(np.minimum),
    "cost(fp=1, fn=7, tp=0.5)": lambda tn, fp, fn, tp: -(fp + 7 * fn + 0.5 * tp),
    "tp**2 * tn": lambda tn, fp, fn, tp: tp**2 * tn,
    "max(tpr * tnr**3, 0.9 * tpr**4 * tnr)": of_rates(lambda tpr, tnr: np.maximum(tpr * tnr**3, 0.9 * tpr**4 * tnr)),
}


def apply_rule(scores, labels, t, p, weights=None, days=1):
    """The expected counts and rates of the rule (t, p), where p may be an array. A NaN label is unknown."""
    weights = np.ones(len(scores)) if weights is None else weights

    def split(rows):
        above, tied, below = (weights[rows & side].sum() for side in (scores > t, scores == t, scores < t))
        return above + np.asarray(p) * tied, below + (1 - np.asarray(p)) * tied

    (tp, fn), (fp, tn), (alerts, passed) = split(labels == 1), split(labels == 0), split(np.ones(len(scores), bool))
    rates = {"precision": share(tp, tp + fp), "recall": share(tp, tp + fn), "fpr": share(fp, fp + tn)}
    budgets = {"alert_rate": alerts / (alerts + passed), "alerts_per_day": alerts / days}
    return {"tn": tn, "fp": fp, "fn": fn, "tp": tp} | rates | budgets


def value_of(measure, outcome):
    cells = [outcome[name] for name in ("tn", "fp", "fn", "tp")]
    return MEASURES.get(measure, measure)(*(cell / sum(cells) for cell in cells))


def meets(constraints, outcome, slack=1e-14):
    met = np.ones(np.shape(outcome["tp"]), dtype=bool)
    for quantity, sign, bound in map(str.split, constraints):
        met &= outcome[quantity] <= float(bound) + slack if sign == "<=" else outcome[quantity] >= float(bound) - slack
    return met


def best_value(scores, labels, measure, constraints=(), weights=None, days=1, steps=1000):
    """The best value over every t and a grid of p; -inf if no rule meets the constraints. One step means no coin."""
    outcomes = (apply_rule(scores, labels, t, np.linspace(0, 1, steps + 1), weights, days) for t in np.unique(scores))
    return max(np.where(meets(constraints, each), value_of(measure, each), -np.inf).max() for each in outcomes)
