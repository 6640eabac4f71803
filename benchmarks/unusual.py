"""Attacks that training never saw: `--unusual` beside IsolationForest and ECOD, at 2 alerts in 1,000 rows.

Each day has one attack, of as many rows as there are alerts. Every side ranks the rows that the model's cut left, and
the shares are of the attacks' rows among those. A peer gets the better of two inputs: the model's features as they
are, and the standardised logarithms that `--unusual` starts from. The metric was chosen on new_attacks.py's attacks,
with seeds 0 and 1. With --timed, a night is timed instead: plain, with `--unusual`, and with ten rules.
"""

import re
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

import rarecut.spark as rs
from harness import local_spark, parser, print_table, timed, verdict
from rarecut import RarecutWarning
from rarecut.commands.session import NO_CALL_SITES
from rarecut.datasets import payments, transactions
from rarecut.features.arrow_inputs import space_inputs

FIRST_DAY, TRAINED_DAYS, DAYS_AN_ATTACK, LABEL_DELAY = pd.Timestamp("2025-01-01", tz="UTC"), 60, 4, 7
UNUSUAL_SHARE, CUT_SHARE = 0.002, 0.01
ROLES = {"id": "id", "label": "fraud", "time": "time", "amount": "amount"}
TEN_RULES = [
    "pass: card in trusted",
    "block: card in stolen",
    "block: amount > 10000",
    "block: amount > 3000 and channel = 'online'",
    "review: times_usual > 40",
    "review: minutes_since_last < 1 and km_from_home > 1000",
    "review: merchant in ('travel', 'electronics') and hour < 2 and amount > 1000",
    "review: km_from_home is null and amount > 1500",
    "review: km_from_home / minutes_since_last > 2000",
    "pass: amount < 1 and not channel = 'online'",
]


def attacks(random, n):
    """Each changes some of one day's honest payments, whose history is then made afresh."""

    def within(rows, minutes):
        return rows.time.min() + pd.to_timedelta(random.integers(minutes * 60, size=n), "s")

    def one(rows, *names):
        return {name: rows[name].iloc[0] for name in names}

    return {
        "a burst of 1.00 on one card": lambda rows: rows.assign(**one(rows, "card"), amount=1.0, time=within(rows, 10)),
        "payments of about 25,000": lambda rows: rows.assign(amount=random.uniform(20_000, 30_000, n).round(2)),
        "many cards at one shop": lambda rows: rows.assign(**one(rows, "merchant"), time=within(rows, 10)),
        "one card at one shop, all day": lambda rows: rows.assign(**one(rows, "card", "merchant", "amount", "channel")),
        "refunds": lambda rows: rows.assign(amount=-rows.amount),
        "a channel never used": lambda rows: rows.assign(channel="phone"),
        "hidden among normal values": lambda rows: rows.assign(amount=(rows.amount * 1.2).round(2)),
    }


def attacked(per_day, seed):
    random = np.random.default_rng(seed)
    changes = attacks(random, size := round(UNUSUAL_SHARE * per_day))
    kinds = [*changes] * DAYS_AN_ATTACK
    rows = payments(days=TRAINED_DAYS + len(kinds), per_day=per_day, seed=seed).to_pandas().assign(kind="")
    days = (rows.time - FIRST_DAY).dt.days
    for day, kind in enumerate(kinds, TRAINED_DAYS):
        honest = rows[(days == day) & (rows.fraud == 0)].sample(size, random_state=random)
        rows.loc[honest.index] = changes[kind](honest).assign(kind=kind)
    return rows


def peers(model, normal, test):
    """Each peer's scores of the test rows, under each input."""
    from pyod.models.ecod import ECOD
    from sklearn.ensemble import IsolationForest

    space, both = model.scorer.space, pd.concat([normal, test])
    as_they_are = pd.get_dummies(both[list(space.columns)]).astype(float)
    inputs = space_inputs(pa.table(both[list(space.columns)]), space, "UTC")
    for table in (
        as_they_are.fillna(as_they_are[: len(normal)].median()).fillna(0).to_numpy(),
        model.scorer.novelty.space.plain.coordinates(space, inputs).T,
    ):
        fitted, asked = table[: len(normal)], table[len(normal) :]
        yield "IsolationForest", -IsolationForest(random_state=0).fit(fitted).score_samples(asked)
        yield "ECOD", ECOD().fit(fitted).decision_function(asked)


def compare(spark, per_day, seed, folder):
    """How many of each attack's rows the cut left, and how many of those each side caught."""
    rows, alerts = attacked(per_day, seed), round(UNUSUAL_SHARE * per_day)
    rows.drop(columns="kind").to_parquet(path := str(folder / f"rows-{seed}.parquet"), coerce_timestamps="us")
    first, last = (FIRST_DAY + pd.Timedelta(days=TRAINED_DAYS)).date(), rows.time.max().date()
    goal = {"history": "card,merchant", "label_delay": LABEL_DELAY, "constraints": f"alert_rate <= {CUT_SHARE}"}
    model = rs.train(path, as_of=first, **ROLES, **goal).model
    asked = {"keep": model.scorer.space.columns, "unusual": alerts, "allow_in_sample": True, "accept": "past"}
    scored = rs.score(spark.read.parquet(path), model, date=(model.trained_days[0], last), **asked).toPandas()
    scored = scored.drop(columns="time").merge(rows[["id", "time", "fraud", "kind"]]).sort_values("id")
    day = scored.time.dt.date
    normal, test = scored[(day <= model.trained_days[1]) & (scored.fraud == 0)], scored[day >= first]
    test = test[test.action != "review"]

    def caught(flagged):
        return flagged.groupby(test.kind).sum().drop("")

    sides = {"left by the cut": caught(test.id > 0), "unusual": caught(test.action == "unusual")}
    for name, scores in peers(model, normal, test):
        found = caught(pd.Series(scores, test.index).groupby(day).rank("first", ascending=False) <= alerts)
        sides[name] = max(found, sides.get(name, found), key=lambda counts: (counts / sides["left by the cut"]).mean())
    return pd.DataFrame(sides)


def report(by_seed):
    counts = pd.concat(by_seed).groupby("kind").sum()
    left = counts.pop("left by the cut")
    shares = counts.div(left, axis=0)
    shares.loc["mean"] = mean = shares.mean()
    print_table(shares.round(3).assign(rows_left=left).fillna("").reset_index().to_dict("records"))
    print("lead over the better peer:", verdict(mean["unusual"] - mean.drop("unusual").max(), at_least=0))


def night_and_training(rows, has_history):
    """A table whose last day is the night, one to train on, and the options and rules for it."""
    if has_history:
        days, rules = 40, [rule for rule in TEN_RULES if not re.search("times_usual|km_from_home|hour", rule)]
        rules += [f"review: card_count_{window} >= {count}" for window, count in (("1h", 12), ("1d", 30), ("7d", 90))]
        rules += ["review: card_amount_ratio_7d > 200", "review: merchant_count_1h > 50 and amount < 2"]
        night, options = payments(days, rows // days, seed=1, first_day="2025-03-01"), {"history": "card,merchant"}
        return night, payments(days=55, per_day=600), options | {"label_delay": LABEL_DELAY}, rules
    night = transactions(days=1, per_day=rows, seed=1)
    later = pc.add(night["time"], pa.scalar(pd.Timedelta(days=35))).cast(night["time"].type)
    return night.set_column(1, "time", later), transactions(days=30, per_day=1000), {"group": "card"}, TEN_RULES


def time_nights(rows, has_history, folder):
    """Whole nights with their checks and writing, in turns."""
    night, training, options, rules = night_and_training(rows, has_history)
    parquet.write_table(training, trained := str(folder / "train.parquet"))
    parquet.write_table(night, path := str(folder / "night.parquet"), 200_000)
    lists = {name: folder / f"{name}.txt" for name in ("trusted", "stolen")}
    for place, file in enumerate(lists.values()):
        file.write_text("\n".join([f"card-{place:04}", *(f"other-{number}" for number in range(10_000))]))
    goal, day = {"constraints": f"alert_rate <= {CUT_SHARE}", **ROLES, **options}, night["time"][-1].as_py().date()
    rs.train(trained, model=folder / "plain", **goal)
    rs.train(trained, model=folder / "rules", rules=rules, lists=lists, **goal)
    sides = {"plain": ("plain", {}), "unusual": ("plain", {"unusual": 50}), "ten rules": ("rules", {})}

    def seconds(side, turn):
        store, asked = sides[side]
        output = folder / f"scored-{side.replace(' ', '-')}-{turn}"
        return timed(lambda: rs.score_to_table(path, folder / store, output, date=day, accept="columns", **asked))[0]

    plain, unusual, ruled = np.min([[seconds(side, turn) for side in sides] for turn in range(3)], axis=0)
    print(f"plain {plain:.1f} s, unusual {unusual:.1f} s:", verdict(unusual / plain, at_most=1.3))
    print(f"plain {plain:.1f} s, ten rules {ruled:.1f} s:", verdict(ruled / plain, at_most=1.1))


def main():
    arguments = parser(__doc__, data=False)
    arguments.add_argument("--per-day", type=int, default=5000)
    arguments.add_argument("--seeds", type=int, nargs="+", default=[2, 3])
    arguments.add_argument("--timed", type=int, nargs="?", const=3_000_000, help="the rows of the table to time")
    arguments.add_argument("--history", action="store_true", help="time a model with history, on the last of 40 days")
    given, spark = arguments.parse_args(), local_spark(**NO_CALL_SITES)  # as the command sets it
    warnings.simplefilter("ignore", RarecutWarning)
    with TemporaryDirectory() as folder:
        if given.timed:
            time_nights(given.timed, given.history, Path(folder))
        else:
            report([compare(spark, given.per_day, seed, Path(folder)) for seed in given.seeds])


if __name__ == "__main__":
    main()
