"""Each command's settings: its job's, and those that only a command has. Its docstring is its --help's head."""

from rarecut.settings.jobs import (
    BacktestSettings,
    EvaluateSettings,
    ExplainSettings,
    NightSettings,
    RetuneSettings,
    TrainSettings,
    TuneSettings,
)
from rarecut.settings.options import REQUIRED, Settings, declare, reworded
from rarecut.settings.steps import CheckSettings
from rarecut.settings.update import UpdateSettings
from rarecut.settings.values import Pairs, Place, Switch, Whole


class Common(Settings):
    """Settings and results"""

    config: str | None = declare(Place("FILE.toml"), "Read any of these flags from a file. A flag given here wins.")
    json: bool = declare(Switch(), "Print the summary as one JSON object on standard output.")
    summary: str | None = declare(Place("PATH"), "Write the same object to a file, on failure too.")
    verbose: bool = declare(Switch(), "Say more, and show Spark's log and tracebacks.")


class Input(Settings):
    """The input"""

    input: str = declare(Place("T"), "A path (Parquet, CSV, Delta, Iceberg) or a catalog name.", REQUIRED)
    spark_conf: dict[str, str] = declare(Pairs(), "A setting for the Spark session, if rarecut starts it.")


class WithStore(Settings):
    model: str = declare(Place("DIR"), "The model store, which the driver and the workers both see.", REQUIRED)


class Tracked(Settings):
    """MLflow"""

    mlflow: bool = declare(Switch(), "Log the settings, the figures, the report and any new version to MLflow.")


class Demo(Common):
    """Generate raw card payments, then train, score, evaluate and write a night's queue.

    rarecut demo --out demo
    """

    out: str | None = declare(Place("DIR"), "Keep the data, the model, the scored tables, a report and the queue here.")


class Train(Input, WithStore, TrainSettings, Tracked, Common, without=["workspace"]):  # type: ignore[misc]
    """Learn from a labelled table, choose the cut, and store both as a model version.

    rarecut train --input payments.parquet --model models/cards --id id --label fraud --time time \\
        --amount amount --label-delay 7 --history card,merchant --constraint "alerts_per_day <= 200"
    """

    promote: bool = reworded(TuneSettings.promote)
    report: str | None = reworded(EvaluateSettings.report)


class Score(Input, WithStore, NightSettings, Common):
    """Score a table, or some days of it, and publish the result.

    rarecut score --input payments.parquet --model models/cards --output lake/scored --date 2025-03-01
    """

    output: str = declare(Place("T"), "The scored table: a path or a catalog name.", REQUIRED)


class Tune(Input, TuneSettings, Tracked, Common, without=["workspace"]):
    """Find the best cut for scores from any model.

    rarecut tune --input scored.parquet --score p_fraud --label fraud --constraint "fpr <= 0.001"
    """


class Retune(Input, WithStore, RetuneSettings, Tracked, Common, without=["workspace"]):
    """Tune the cut again on recent scored days, and promote it if it is better.

    rarecut retune --input lake/scored --model models/cards --label fraud \\
        --label-table lake/chargebacks --positives-only --label-delay 7 --window 28
    """


class Update(Input, WithStore, UpdateSettings, Tracked, Common, without=["workspace"]):
    """Add the frauds confirmed since training to the model, so that rows like them are flagged.

    rarecut update --input payments.parquet --model models/cards --label-table lake/verdicts
    """


class Evaluate(Input, EvaluateSettings, Tracked, Common, without=["workspace"]):
    """Measure a scored table against its labels.

    rarecut evaluate --input lake/scored --label fraud --model models/cards --report report.html
    """


class Backtest(Input, BacktestSettings, Tracked, Common):
    """Replay past days as production would have lived them, beside a rival. Changes no store.

    rarecut backtest --input payments.parquet --model models/cards --date 2026-01-01..2026-03-31 \\
        --against old_score --retrain-every 28 --report backtest.html
    """


class Explain(Input, WithStore, ExplainSettings, Common):
    """Write one page on one row's decision: the score, the cut, the reasons, similar rows and the version.

    rarecut explain --input payments.parquet --model models/cards --row 48213 --scored lake/scored
    """

    report: str | None = reworded(ExplainSettings.report, unset="row-ID.html")


class Models(WithStore, Common):
    """List a store's versions and what made them, promote one, or roll back. Needs no Spark.

    rarecut models --model models/cards --promote previous
    """

    promote: int | str | None = declare(
        Whole(1, shape="N|previous", words=("previous",)), "Make a version current. `previous` also sets a hold."
    )
    accept: tuple[str, ...] = reworded(CheckSettings.accept)
    hold: bool = declare(Switch(), "Stop every automatic promotion.")
    release: bool = declare(Switch(), "End the hold.")
    history: bool = declare(Switch(), "Show every promotion, hold and prune.")
    prune: int | None = declare(
        Whole(0, shape="KEEP"), "Keep the newest KEEP versions, the current and the previous. Remove all else."
    )


COMMANDS: dict[str, type[Common]] = {
    command.__name__.lower(): command
    for command in (Demo, Train, Score, Tune, Retune, Update, Evaluate, Backtest, Explain, Models)
}
