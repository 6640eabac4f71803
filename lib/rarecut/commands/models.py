"""`rarecut models`, which starts no Spark."""

from typing import Any

from rarecut.checks.soundness import promote_if_sound, unsound
from rarecut.commands.console import Lines, Outcome, told
from rarecut.commands.flags import Models
from rarecut.errors import RarecutError
from rarecut.model.version import Model
from rarecut.report.wording import count, cut, minute, number, origin_facts, percent
from rarecut.store import Store
from rarecut.store.ledger import Event, State
from rarecut.store.versions import version_record

Versions = dict[int, tuple[Model | None, dict[str, Any]]]


def _load(store: Store, version: int, history: list[Event]) -> tuple[Model | None, dict[str, Any]]:
    """A version and its part of the summary. One that is damaged must not hide those that could replace it."""
    try:
        model = store.load(version, check_index=False)
    except RarecutError as error:
        return None, {"version": version, "error": str(error)}
    record, rules = version_record(model, store, history), model.policy.rules
    return model, record | {
        "unsound": [] if record["promoted"] else [fault.name for fault in unsound(model)],
        "where": model.where,
        "constraints": model.goal.constraints,
        "threshold": model.threshold.summary(),
        "policy": None if rules.is_one_cut else rules.model_dump(mode="json"),
    }


def run_models(settings: Models) -> Outcome:
    store = Store(settings.model)
    if not store.versions():
        raise RarecutError(f"There is no model in {store.uri}. Check the path, or run `rarecut train` first.")
    if settings.promote == "previous":
        store.roll_back()
    elif settings.promote is not None:
        promote_if_sound(store, int(settings.promote), settings.accept)
    if settings.hold:
        store.hold()
    if settings.release:
        store.release()
    removed = None if settings.prune is None else store.prune(settings.prune)
    history = store.history()
    versions = {version: _load(store, version, history) for version in store.versions()}
    state, events = State.after(history), history if settings.history else []
    summary: dict[str, Any] = {"current": state.current, "previous": state.previous, "held": state.held}
    summary["versions"] = [entry for _, entry in versions.values()]
    if removed is not None:
        summary["removed"] = removed
    if settings.history:
        summary["history"] = history
    return Outcome(summary, models_lines(state, versions, events, removed))


def models_lines(state: State, versions: Versions, events: list[Event], removed: list[int] | None) -> Lines:
    rows = [("version", "", "stored (UTC)", "scorer", "tuned through", "cut", "ties flagged", "goal")]
    for version, (model, entry) in versions.items():
        role = {state.previous: "previous", state.current: "current"}.get(version, "")
        rows.append((str(version), role, *_cells(model, entry)))
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    for version, (model, entry) in versions.items():
        if model and model.origins:
            yield f"Version {version}"
            # A retuned version's scorer is told of under its own number, unless that has been pruned.
            origins = entry["origins"][-1:] if model.scorer_version in versions else entry["origins"]
            yield from told(origin_facts(origins))
    for event in events:
        if event.action == "damaged":
            yield f"{event.reason} is damaged"
            continue
        numbers = ", ".join(map(str, event.removed or [event.version]))
        reason = f" ({event.reason})" if event.action == "promote" else ""
        yield f"{minute(str(event.time))}  {event.action.replace('roll_back', 'roll back to')} {numbers}{reason}"
    if removed is not None:
        yield f"Removed {count(len(removed), 'version')}."
    if state.held:
        yield "On hold: retune and update promote nothing until --release."


def _cells(model: Model | None, entry: dict[str, Any]) -> tuple[str, str, str, str, str, str]:
    if model is None:
        return "damaged", "", "", "", "", ""
    threshold, rules, unsound = model.threshold, model.policy.rules, entry["unsound"]
    parts = [
        ", ".join([f"{threshold.measure} = {number(threshold.value)}", *model.goal.constraints]),
        count(len(rules.rules), "rule") if rules.rules else None,
        *rules.bands,
        f"{rules.unusual} unusual" if rules.unusual else None,
        rules.segment and f"segment {rules.segment}",
        rules.case and f"case {rules.case}",
        "by expected loss" if rules.ranks_by_loss else None,
        model.where and f"where {model.where}",
        unsound and f"unsound ({', '.join(unsound)})",
    ]
    stored, scorer = minute(entry["created"]), f"{entry['scorer']} of {model.scorer_version}"
    goal = "; ".join(filter(None, parts))
    return stored, scorer, str(model.tuned_through or ""), cut(threshold.t), percent(threshold.p), goal
