"""What each rule of a labelled, scored table did and would be missed for, and what its unusual alerts found."""

from collections.abc import Collection
from typing import Any

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from rarecut.columns.working import KIND
from rarecut.lake.names import column
from rarecut.model.roles import Roles
from rarecut.policies import PolicyRules
from rarecut.policies.policy import PASS, UNUSUAL, RuleFigures
from rarecut.policies.prevented import CONTROL
from rarecut.spark.alerts.added_columns import is_unusual
from rarecut.spark.inputs.days import row_day
from rarecut.spark.inputs.keys import key_text
from rarecut.spark.inputs.prevented import own_weight
from rarecut.spark.inputs.rules import rule_of

_CUT = ""  # in place of a rule's text


def rule_figures(
    labelled: DataFrame,
    roles: Roles,
    rules: PolicyRules,
    prefix: str,
    days: int,
    one_sided: Collection[str] = (),
) -> dict[str, Any]:
    """The entries "rules" and "unusual" of a summary, where the table has such. Alerts are cases, under a model's.

    The rules that are `one_sided` prevented outcomes, and get no precision.
    """
    rule, unusual = rule_of(labelled, prefix), is_unusual(labelled, prefix)
    if rule is None and unusual is None:
        return {}
    source = F.coalesce(
        *(part for part in (rule, None if unusual is None else F.when(unusual, UNUSUAL)) if part is not None)
    )
    day, status = row_day(labelled, roles), column(prefix + "score_status")
    is_judged = (otherwise := prefix + "flagged_without_rule") in labelled.columns
    has_cases = rules.case in labelled.columns and day is not None
    columns = {
        "source": source,
        "wants": (column(prefix + "action") != PASS) | (status == CONTROL),
        "otherwise": column(otherwise).eqNullSafe(True) if is_judged else F.lit(False),
        "flagged": column(prefix + "flagged"),
        "is_rare": F.col(KIND) > 0,
        "weight": own_weight(roles.weight),
        "case": F.concat(day, F.lit(" "), key_text(labelled, str(rules.case)))
        if has_cases and day is not None
        else F.lit(None).cast("string"),
    }
    rows = labelled.select(*(value.alias(name) for name, value in columns.items()))
    # Who would raise this row's alert if its rule were gone: nobody else, if that is still the rule.
    owner = F.when(
        F.col("wants"), F.when(F.col("otherwise") | F.col("source").isNull(), _CUT).otherwise(F.col("source"))
    )
    rows = rows.withColumn("owner", owner)
    unit = {"unit_is_rare": F.col("is_rare"), "is_alone": F.col("owner") == F.col("source")}
    if has_cases:
        case = Window.partitionBy("case")
        whole = {
            "unit_is_rare": F.max("is_rare").over(case),
            "is_alone": unit["is_alone"] & (F.min("owner").over(case) == F.max("owner").over(case)),
        }
        cases = rows.where(F.col("case").isNotNull()).withColumns(whole)
        rows = cases.union(rows.where(F.col("case").isNull()).withColumns(unit))
    else:
        rows = rows.withColumns(unit)

    def weight_of(chosen: Column) -> Column:
        return F.sum(F.when(chosen, F.col("weight")).otherwise(0.0))

    flagged, is_rare, spared = F.col("flagged"), F.col("unit_is_rare"), ~F.col("wants") & F.col("otherwise")
    totals = {
        "rows": F.count("*"),
        "positives": F.count_if("is_rare"),
        "alerts": weight_of(flagged),
        "caught": weight_of(flagged & is_rare),
        "reviewed": weight_of(flagged & is_rare.isNotNull()),
        "alone": weight_of((flagged & is_rare & F.col("is_alone")) | (spared & F.col("is_rare"))),
        "spared": weight_of(spared),
    }
    counted = rows.dropna(subset="source").groupBy("source").agg(*(total.alias(name) for name, total in totals.items()))
    by_source = {row.source: row.asDict() for row in counted.collect()}

    def figures(name: str) -> RuleFigures:
        sums, passes = by_source.get(name, dict.fromkeys(totals, 0)), name.startswith(f"{PASS}:")
        return RuleFigures(
            rule=name,
            **{figure: sums[figure] for figure in ("rows", "positives", "alerts")},
            alerts_per_day=sums["alerts"] / days if days and not passes else None,
            precision=sums["caught"] / sums["reviewed"] if sums["reviewed"] and name not in one_sided else None,
            alone=sums["alone"] if is_judged or name == UNUSUAL else None,
            spared=sums["spared"] if is_judged and passes else None,
        )

    names = dict.fromkeys([*rules.rules, *sorted(by_source.keys() - {UNUSUAL})])
    entries = {"rules": list(map(figures, names))} if names else {}
    return entries | ({} if unusual is None else {"unusual": figures(UNUSUAL)})
