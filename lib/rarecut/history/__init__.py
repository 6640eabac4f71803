"""Features from a row's past, which never see the future."""

from rarecut.history.checks import DayCount, check_past, closed_weekdays, day_counts, warm_up
from rarecut.history.events import ARRIVAL, KIND, MICROS
from rarecut.history.in_memory import Past, history_features
from rarecut.history.recipe import Recipe

__all__ = [
    "ARRIVAL",
    "KIND",
    "MICROS",
    "DayCount",
    "Past",
    "Recipe",
    "check_past",
    "closed_weekdays",
    "day_counts",
    "history_features",
    "warm_up",
]
