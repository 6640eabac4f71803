"""Made-up card payments for demos and benchmarks: about 1% fraud, of kinds that overlap with honest spending."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecut.errors import RarecutError

FIRST_DAY = np.datetime64("2025-01-01", "s")
MERCHANTS = ("groceries", "fuel", "dining", "clothing", "travel", "electronics", "digital")
PRICE_LEVELS = np.array([1.0, 1.2, 0.7, 1.6, 4.0, 3.5, 0.3])


class Habit(NamedTuple):
    """How one kind of payer behaves. Spend is a multiple of the card's usual; distances and gaps are medians."""

    share: float
    fraud: bool
    spend: float
    km: float
    minutes: float
    hour: float
    online: float
    merchants: tuple[float, ...]


EVERYDAY = (30, 14, 22, 10, 3, 6, 15)
HABITS = {
    "everyday": Habit(0.939, False, 1.0, 6, 900, 14, 0.25, EVERYDAY),
    "holiday": Habit(0.035, False, 1.4, 500, 400, 16, 0.1, (8, 12, 40, 12, 22, 2, 4)),
    "big purchase": Habit(0.015, False, 2.5, 10, 900, 18, 0.6, (0, 0, 0, 25, 30, 45, 0)),
    "stolen card": Habit(0.003, True, 3.0, 250, 20, 22, 0.0, (5, 25, 5, 25, 0, 40, 0)),
    "account takeover": Habit(0.004, True, 4.0, 1500, 120, 2, 1.0, (0, 0, 0, 15, 30, 45, 10)),
    "card testing": Habit(0.003, True, 0.1, 2000, 4, 4, 1.0, (0, 0, 5, 0, 0, 0, 95)),
    "disputed by the holder": Habit(0.001, True, 1.0, 6, 900, 14, 0.25, EVERYDAY),
}


def transactions(days: int = 60, per_day: int = 500, cards: int = 2000, seed: int = 0) -> pa.Table:
    """Columns id, time, card, amount, times_usual, km_from_home, minutes_since_last, hour, merchant, channel, fraud."""
    random = np.random.default_rng(seed)
    rows = days * per_day
    shares, *traits = map(np.array, zip(*HABITS.values(), strict=True))
    chosen = random.choice(len(HABITS), rows, p=shares)
    fraud, spend, km, minutes, usual_hour, online, merchants = (trait[chosen] for trait in traits)

    card = random.integers(cards, size=rows)
    merchant = random.multinomial(1, merchants / 100).argmax(axis=1)
    times_usual = spend * PRICE_LEVELS[merchant] * random.lognormal(0, 0.6, rows)
    usual = random.lognormal(3.3, 0.5, cards)[card]
    hour = random.normal(usual_hour, 3.5) % 24
    seconds = random.integers(days, size=rows) * 86_400 + (hour * 3600).astype(np.int64)
    unlocated = random.random(rows) < 0.03
    table = pa.table(
        {
            "time": pa.array(FIRST_DAY + seconds).cast(pa.timestamp("us", "UTC")),
            "card": [f"card-{number:04}" for number in card],
            "amount": (usual * times_usual).round(2),
            "times_usual": times_usual.round(2),
            "km_from_home": pa.array((km * random.lognormal(0, 1.2, rows)).round(1), mask=unlocated),
            "minutes_since_last": (minutes * random.lognormal(0, 1.3, rows)).round(),
            "hour": hour.astype(np.int32),
            "merchant": np.array(MERCHANTS)[merchant],
            "channel": np.where(random.random(rows) < online, "online", "in store"),
            "fraud": fraud.astype(np.int32),
        }
    )
    return table.sort_by("time").add_column(0, "id", pa.array(np.arange(1, rows + 1)))


class Episode(NamedTuple):
    """A kind of run of payments by one card. Spend is a multiple of the card's usual; minutes are the mean gap."""

    share: float
    fraud: bool
    payments: float
    minutes: float
    spend: float
    unfamiliar: float
    online: float


EPISODES = {
    "everyday": Episode(0.0, False, 1, 1, 1.0, 0.08, 0.25),  # has whatever share the others leave
    "errands": Episode(0.06, False, 3, 40, 0.9, 0.15, 0.05),
    "holiday": Episode(0.02, False, 6, 420, 1.3, 0.9, 0.1),
    "big purchase": Episode(0.006, False, 1, 1, 3.5, 0.5, 0.5),
    "stolen card": Episode(0.008, True, 7, 15, 1.8, 1.0, 0.5),
    "account takeover": Episode(0.002, True, 2, 120, 7.0, 0.9, 0.9),
}
FAVOURITES = 6  # merchants a card
COMPROMISED_SHARE, COMPROMISED_DAYS, COMPROMISED_FRAUD = 0.004, 28, 0.9


def payments(
    days: int = 90,
    per_day: int = 500,
    cards: int | None = None,
    merchants: int | None = None,
    seed: int = 0,
    first_day: str = "2025-01-01",
) -> pa.Table:
    """Make raw card payments whose fraud shows mainly against the past.

    Stolen cards spend in bursts at merchants new to them, taken-over accounts spend far above their habit, and
    compromised merchants take fraudulent payments for weeks. Errands, holidays and big purchases look similar.

    Parameters
    ----------
    days : int
    per_day : int
        The mean number of payments a day.
    cards, merchants : int, optional
        By default, as many of each as there are payments a day.
    seed : int
    first_day : str
        As YYYY-MM-DD.

    Returns
    -------
    pyarrow.Table
        `days * per_day` rows in order of time: id, time, card, merchant, amount, channel and fraud.

    Examples
    --------
    >>> payments(days=10).shape
    (5000, 7)
    """
    cards, merchants = (per_day if count is None else count for count in (cards, merchants))
    if min(days, per_day, cards, merchants) < 1:
        raise RarecutError(f"{days=}, {per_day=}, {cards=} and {merchants=} must each be 1 or more.")
    random, rows = np.random.default_rng(seed), days * per_day
    shares, *traits = map(np.array, zip(*EPISODES.values(), strict=True))
    shares[0], lengths = 1 - shares.sum(), traits[1]
    kinds = random.choice(len(EPISODES), rows, p=shares / lengths / (shares / lengths).sum())
    episode = np.repeat(np.arange(rows), 1 + random.poisson(lengths[kinds] - 1))[:rows]
    fraud, _, minutes, spend, unfamiliar, online = (trait[kinds[episode]] for trait in traits)

    def drawn(weights: np.ndarray, size: int | tuple[int, int]) -> np.ndarray:
        return random.choice(len(weights), size, p=weights / weights.sum())

    card = drawn(random.lognormal(0, 0.6, cards), rows)[episode]
    popularity = random.lognormal(0, 0.8, merchants)
    favourite = drawn(popularity, (cards, FAVOURITES))[card, random.integers(FAVOURITES, size=rows)]
    merchant = np.where(random.random(rows) < unfamiliar, drawn(popularity, rows), favourite)
    usual = random.lognormal(3.3, 0.9, cards)[card] * random.lognormal(0, 0.25, merchants)[merchant]

    hour = random.normal(np.where(fraud, 19, 14), np.where(fraud, 7, 4))
    begins = random.integers(days, size=rows) * 86_400 + hour % 24 * 3600
    first, elapsed = np.searchsorted(episode, episode), random.exponential(minutes * 60).cumsum()
    seconds = (begins[first] + elapsed - elapsed[first]).astype(np.int64) % (days * 86_400)
    breaches = random.uniform(0, COMPROMISED_DAYS / COMPROMISED_SHARE, merchants)
    since_breach = (seconds / 86_400 - breaches[merchant]) % (COMPROMISED_DAYS / COMPROMISED_SHARE)
    compromised = (since_breach < COMPROMISED_DAYS) & (random.random(rows) < COMPROMISED_FRAUD)

    def named(prefix: str, numbers: np.ndarray) -> pa.Array:
        return pc.binary_join_element_wise(prefix, pc.utf8_lpad(pa.array(numbers).cast(pa.string()), 4, "0"), "-")

    table = pa.table(
        {
            "time": pa.array(np.datetime64(first_day, "s") + seconds).cast(pa.timestamp("us", "UTC")),
            "card": named("card", card),
            "merchant": named("shop", merchant),
            "amount": (usual * spend * random.lognormal(0, 0.4, rows)).round(2),
            "channel": pc.if_else(random.random(rows) < online, "online", "in store"),
            "fraud": (fraud | compromised).astype(np.int32),
        }
    )
    return table.sort_by("time").add_column(0, "id", pa.array(np.arange(1, rows + 1)))
