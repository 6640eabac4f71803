"""The most violated labelling: the one whose loss plus margin is greatest.

Of all labellings that flag a positives and b negatives, the one that flags those of highest margin violates most
(Joachims, 2005). So only the counts are searched, which is exact when rows of one class weigh the same.
"""

from collections.abc import Callable

import numpy as np

from rarecut.arrays import Bools, Floats, Ints

CountLoss = Callable[[Ints, Ints], Floats]
CountSearch = Callable[[CountLoss, Floats, Floats], tuple[int, int]]

BOXES_AT_ONCE = 1 << 15


def worst_flags(
    margins: Floats, rare: Bools, weights: Floats, loss: Callable[[Floats, Floats], Floats], search: CountSearch
) -> Bools:
    """The flags that maximise loss(tp, fp) plus the weighted margins of the flagged rows."""
    order = np.argsort(-margins, kind="stable")
    positives, negatives = order[rare[order]], order[~rare[order]]
    tp, fp = _prefix_sums(weights[positives]), _prefix_sums(weights[negatives])
    gains = weights * margins
    a, b = search(lambda a, b: loss(tp[a], fp[b]), _prefix_sums(gains[positives]), _prefix_sums(gains[negatives]))
    flags = np.zeros(len(margins), dtype=bool)
    flags[positives[:a]] = flags[negatives[:b]] = True
    return flags


def bisect_counts(loss: CountLoss, gain_a: Floats, gain_b: Floats) -> tuple[int, int]:
    """The best (a, b) in O(n log n), for a loss that is concave in b, as 1 − Fβ is."""
    a = np.arange(len(gain_a))
    low, high = np.zeros_like(a), np.full_like(a, len(gain_b) - 1)
    while (low < high).any():
        b = (low + high) // 2
        following = np.minimum(b + 1, high)
        rising = loss(a, following) + gain_b[following] > loss(a, b) + gain_b[b]
        low, high = np.where(rising, following, low), np.where(rising, high, b)
    best = int(np.argmax(loss(a, low) + gain_a + gain_b[low]))
    return best, int(low[best])


def bound_counts(loss: CountLoss, gain_a: Floats, gain_b: Floats) -> tuple[int, int]:
    """The best (a, b) by branch and bound, for any loss that never rises when a mistake is corrected."""
    # Past the peak of gain_a, or short of the peak of gain_b, both the gain and the loss only fall.
    pending = [np.array([[0, gain_a.argmax(), gain_b.argmax(), len(gain_b) - 1]])]
    best, best_value = (0, 0), -np.inf
    while pending:
        boxes = pending.pop()
        least_a, most_a, least_b, most_b = boxes.T
        middle_a, middle_b = (least_a + most_a) // 2, (least_b + most_b) // 2
        values = loss(middle_a, middle_b) + gain_a[middle_a] + gain_b[middle_b]
        if values[top := values.argmax()] > best_value:
            best, best_value = (int(middle_a[top]), int(middle_b[top])), values[top]
        promising = loss(least_a, most_b) + gain_a[most_a] + gain_b[least_b] > best_value
        quarters = np.concatenate(
            [
                np.column_stack([*half_a, *half_b])[promising]
                for half_a in ((least_a, middle_a), (middle_a + 1, most_a))
                for half_b in ((least_b, middle_b), (middle_b + 1, most_b))
            ]
        )
        quarters = quarters[(quarters[:, 0] <= quarters[:, 1]) & (quarters[:, 2] <= quarters[:, 3])]
        pending += [quarters[start : start + BOXES_AT_ONCE] for start in range(0, len(quarters), BOXES_AT_ONCE)]
    return best


def worst_swaps(margins: Floats, rare: Bools, weights: Floats) -> Floats:
    """For each row, the share of all positive–negative pairs that it is in and that the worst ranking swaps.

    That ranking swaps every pair whose margins differ by less than 1.
    """
    shares = weights / np.where(rare, weights[rare].sum(), weights[~rare].sum())
    # A positive goes after the negatives that it ties with, so that such a pair is not swapped.
    order = np.lexsort((rare, margins - rare))
    positives_below = np.cumsum((shares * rare)[order])
    negatives_above = np.cumsum((shares * ~rare)[order][::-1])[::-1]
    partners = np.empty(len(margins))
    partners[order] = np.where(rare[order], negatives_above, positives_below)
    return shares * partners


def _prefix_sums(values: Floats) -> Floats:
    return np.concatenate([[0.0], values.cumsum()])
