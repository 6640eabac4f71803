"""Which of a user's columns are features, which a scored table keeps, and which it adds."""

import re
from collections.abc import Iterable, Sequence

from rarecut.errors import RarecutError, option, suggestion
from rarecut.history.recipe import Recipe
from rarecut.model.roles import Roles
from rarecut.model.version import Model

_IN_ORDER = (
    *("score", "probability", "expected_loss", "novelty", "flag_probability", "flagged", "action", "rule"),
    *("flagged_without_rule", "control_band", "score_status", "model_version", "scorer_version", "nearest_class"),
    *("neighbors", "reasons", "score_date"),
)
ON_REQUEST = (
    "probability",
    "expected_loss",
    "novelty",
    "action",
    "rule",
    "flagged_without_rule",
    "control_band",
    "reasons",
)
ADDED = tuple(name for name in _IN_ORDER if name not in ON_REQUEST)
PANDAS_INDEX = "__index_level_"  # what pandas calls the row numbers that it saves with a filtered table


def as_names(names: str | Iterable[str] | None) -> list[str]:
    """Column names, each once. A lone name stands for itself, not for its letters."""
    return [names] if isinstance(names, str) else list(dict.fromkeys(names or ()))


def named_in(condition: str | None, names: Iterable[str]) -> set[str]:
    """Those of the columns that a SQL condition mentions."""
    code = re.sub(r"'[^']*'", "", condition or "")
    return {name for name in names if re.search(rf"(?<!\w){re.escape(name)}(?![\w(])", code, re.IGNORECASE)}


def require_names(present: Sequence[str], names: Iterable[str | None], table: str = "The table") -> None:
    """Raise unless each name, None aside, is one of the columns present."""
    lowercase = [name.lower() for name in present]
    for name in names:
        if name is None:
            continue
        if name not in present:
            raise RarecutError(f"{table} has no column {name!r}. {suggestion(name, present)}")
        if lowercase.count(name.lower()) > 1:
            raise RarecutError(f"{table} has several columns named {name!r}, letter case aside. Rename or drop one.")


def feature_names(
    present: Sequence[str],
    roles: Roles,
    features: Sequence[str],
    exclude: Sequence[str],
    recipe: Recipe | None = None,
    case: str | None = None,
) -> list[str]:
    """The columns named, or else all that have no other role and are not excluded. Amounts and segments are features.

    So are all of a recipe's features, unless some of them are named.
    """
    if features and exclude:
        raise RarecutError(
            f"Both {option('features')} and {option('exclude')} were given. Name the columns to use, or those to "
            "leave out."
        )
    made, read = (recipe.names, (*recipe.key_columns, recipe.label_time)) if recipe else ((), ())
    require_names([*present, *made], [*features, *exclude])
    if features:
        return [*features, *(() if set(features) & set(made) else made)]
    others = {roles.id, roles.label, roles.time, roles.clock, roles.group, roles.weight, case, *read, *exclude}
    return [name for name in (*present, *made) if name not in others and not name.startswith(PANDAS_INDEX)]


def with_blend(present: Sequence[str], features: Sequence[str], roles: Roles, blend: str | None) -> list[str]:
    """The columns that a scorer reads: the features, and then another model's score, which is none of them."""
    require_names(present, [blend])
    if blend is not None and blend in roles.columns:
        raise RarecutError(
            f"{option('blend')} names {blend!r}, which has another role. Name a column of another model's scores."
        )
    return list(features) if blend is None else [*(name for name in features if name != blend), blend]


def added_names(model: Model, probability: bool = False, reasons: bool = False) -> list[str]:
    """The names that a scored table reserves, in order. Some come only on request, as an input may have them."""
    if probability and model.probability is None:
        raise RarecutError(
            f"{option('probability')} needs a curve from scores to probabilities, and version {model.version} is older "
            "than those. Train again, or run rarecut retune and promote its version."
        )
    rules = model.policy.rules
    asked = {
        "probability": probability,
        "expected_loss": rules.ranks_by_loss,
        "novelty": rules.unusual,
        "action": rules.has_actions,
        "rule": rules.rules,
        "flagged_without_rule": rules.rules,
        "control_band": rules.control,
        "reasons": reasons,
    }
    return [name for name in _IN_ORDER if asked.get(name, True)]


def deciding_names(model: Model) -> list[str]:
    """The columns and history features that a row's score and decision are made from."""
    scored = model.scorer.space.columns if model.scorer else [str(model.roles.score)]
    return as_names([*scored, *model.policy.rules.rule_columns])


def kept_names(
    present: Sequence[str], model: Model, keep: Sequence[str], prefix: str, reserved: Sequence[str] = ADDED
) -> list[str]:
    """The input columns that a scored table holds: with no id, all of them. History features only on request."""
    roles, made, rules = model.roles, set(model.history_names), model.policy.rules
    require_names(present, [roles.id, *keep, *rules.columns])
    raw = [name for name in present if name not in made]
    names = as_names([roles.id, *keep, *_always_kept(present, roles), *rules.columns] if roles.id else [*raw, *keep])
    if roles.score == prefix + "score" and roles.score in names:
        names.remove(roles.score)  # an outside score comes back under its own name
    require_names(present, names)
    added = {(prefix + name).lower() for name in reserved}
    if taken := [name for name in names if name.lower() in added]:
        raise RarecutError(
            f"The column {taken[0]!r} would be kept, but the scored table has its own column of that name. "
            f"Set the added columns apart with {option('prefix')}, such as {option('prefix', 'rarecut_')}."
        )
    return names


def identity_columns(kept: Sequence[str], model: Model) -> list[str]:
    """The columns that stand for a missing id. A row whose id is null must decide alike whatever is kept beside it."""
    if model.roles.id:
        return _always_kept(kept, model.roles)
    made = model.history_names
    return [name for name in kept if name not in made]


def _always_kept(present: Sequence[str], roles: Roles) -> list[str]:
    return as_names(name for name in (roles.time, roles.group, roles.weight, roles.amount) if name and name in present)
