"""Training: a feature space, an index, and the cut that is best on the training rows' left-out scores."""

from collections.abc import Callable, Iterable
from datetime import date
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rarecut.filesystem import files
from rarecut.model.reference import ReferenceRule
from rarecut.model.roles import Roles
from rarecut.model.stored_scorer import StoredScorer
from rarecut.model.version import Model
from rarecut.neighbors.families import check_family
from rarecut.neighbors.fidelity import check_fidelity
from rarecut.neighbors.vectors import check_k, check_metric
from rarecut.runtime.index_building import reference_encoder
from rarecut.runtime.neighbor_search import NeighborSearch
from rarecut.runtime.plans import INDEX_MEMORY, check_plan, choose_plan
from rarecut.runtime.trained import TrainedModel
from rarecut.spark.inputs.columns import KIND, SCORE, WEIGHT, column
from rarecut.spark.inputs.days import day_of
from rarecut.spark.inputs.features import feature_inputs, fit_space
from rarecut.spark.inputs.labels import label_settings, with_labels
from rarecut.spark.inputs.training_rows import as_names, feature_names, with_working_columns
from rarecut.spark.metrics.cuts import best_cut
from rarecut.spark.metrics.drift import training_profile
from rarecut.spark.search.index import build_index, calibrate_search
from rarecut.spark.search.left_out import AMOUNT, DAY, left_out_scores
from rarecut.spark.search.plans import Search
from rarecut.spark.search.subsets import check_subsets, train_weights
from rarecut.spark.workspace import workspace_folder
from rarecut.store import Store
from rarecut.thresholds import Goal


def train(
    frame: DataFrame,
    *,
    label: str,
    id: str | None = None,
    positive: object = (),
    label_table: DataFrame | str | None = None,
    positives_only: bool = False,
    label_delay: int | None = None,
    as_of: str | date | None = None,
    measure: str | Callable[..., Any] | None = None,
    constraints: str | Iterable[str] = (),
    confidence: float | None = None,
    coin: bool = True,
    weight: str | None = None,
    amount: str | None = None,
    features: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] = (),
    time: str | None = None,
    group: str | None = None,
    timezone: str = "UTC",
    scorer: str = "auto",
    k: int | str = "auto",
    scaling: str = "auto",
    metric: str = "euclidean",
    hash: str = "learned",
    fidelity: float = 0.95,
    seed: int = 0,
    plan: str = "auto",
    index_memory: str | int = INDEX_MEMORY,
    max_reference: int | None = None,
    snn_loss: str | None = None,
    subsets: int = 4,
    workspace: files.Location | None = None,
) -> TrainedModel:
    """Train on a labelled frame. The keywords are the flags of `rarecut train`.

    `workspace` is a folder that the driver and the workers both see, which holds the model until it is saved.

    >>> model = train(labelled, id="id", label="fraud", constraints=["alert_rate <= 0.001"])  # doctest: +SKIP
    >>> model.save("/Volumes/risk/models/cards")  # doctest: +SKIP
    """
    goal = Goal(measure, constraints, confidence, coin)
    check_family(hash)
    check_metric(metric)
    check_fidelity(fidelity)
    check_plan(plan, index_memory)
    check_subsets(snn_loss, subsets)
    roles = Roles(id=id, label=label, time=time, group=group, weight=weight, amount=amount)
    rules, listed = label_settings(positive, label_table, positives_only, label_delay)
    names = feature_names(frame, roles, as_names(features), as_names(exclude))
    day = day_of(frame, time, timezone) if time else None
    goal.require(amounts=amount is not None, days=day is not None)
    store = Store(workspace_folder(frame.sparkSession, workspace))

    labelled = with_labels(frame, roles, rules, label_table=listed, as_of=as_of, timezone=timezone, unique_ids=True)
    rule = ReferenceRule.of(labelled.counts, max_reference, labelled.time_span, day is not None, label_delay)
    rows = with_working_columns(labelled.frame, roles, names, timezone)
    known = rows.where(F.col(KIND).isNotNull())
    fitted = fit_space(
        known,
        names,
        counts=labelled.counts,
        scorer=scorer,
        k=k,
        scaling=scaling,
        metric=metric,
        seed=seed,
        window=rule.window,
        thinning=rule.thinning,
        timezone=timezone,
        repeats=id is None,
    )
    space, reference = fitted.space, reference_encoder(fitted.space, rule)
    inputs = feature_inputs(rows, space, timezone)
    neighbors = NeighborSearch(len(labelled.counts), fitted.k, fitted.ranks if fitted.scorer == "snn" else None)
    sizes, members = rule.sizes(labelled.counts), bool(time or group)

    def fit_snn(distances: DataFrame) -> Any:
        return train_weights(
            distances, counts=labelled.counts, ranks=fitted.ranks, loss=snn_loss, goal=goal, subsets=subsets, seed=seed
        )

    folder = store.new_scorer_folder()
    try:
        stored, total_weight = build_index(
            known, inputs, reference, fitted.sample, sizes, folder, family=hash, seed=seed, members=members
        )
        check_k(fitted.k, total_weight)
        search = Search(
            stored, choose_plan(stored, plan, index_memory, members=members), neighbors, space.dimensions, True, members
        )
        probing = calibrate_search(frame.sparkSession, search, fitted.sample, rule, fidelity, seed)
        beside = {
            name: value
            for name, value in ((AMOUNT, column(amount) if amount else None), (DAY, day))
            if value is not None
        }
        staging = files.join(store.uri, "staging")
        with left_out_scores(rows, inputs, beside, reference, search, probing.probe_radius, fit_snn, staging) as scored:
            cut = best_cut(
                scored.frame,
                goal,
                score=F.col(SCORE),
                kind=F.col(KIND),
                weight=F.col(WEIGHT) if weight else None,
                amount=F.col(AMOUNT) if amount else None,
                day=None if day is None else F.col(DAY),
                seed=seed,
            )
        profile = training_profile(labelled.frame, space, cut.histogram, cut.threshold, timezone, id)
    except BaseException:
        files.remove(folder)
        raise

    evidence = {
        **search.plan.summary(),
        **fitted.evidence,
        "features": names,
        "labels": labelled.summary(),
        "search": {"hash": hash, "asked_fidelity": fidelity, **probing.summary()},
        "reference": {"rows": round(sum(sizes)), "thinning": rule.thinning, "time_window": rule.window},
        "tuning": cut.notes,
    } | ({"snn": scored.snn_summary} if scored.snn else {})
    fitted_scorer = StoredScorer(
        space=space,
        k=fitted.k,
        snn=scored.snn,
        kinds=labelled.kinds,
        hash=hash,
        reach=probing.probe_radius,
        blocks=stored.blocks,
        files=dict(stored.files),
        folder=folder,
    )
    model = Model(
        roles=roles,
        labels=rules,
        goal=goal,
        threshold=cut.threshold,
        scorer=fitted_scorer,
        seed=seed,
        timezone=timezone,
        trained_days=labelled.days,
        tuned_through=labelled.days and labelled.days[1],
        profile=profile,
        evidence=evidence,
    )
    return TrainedModel(model, cut.histogram)
