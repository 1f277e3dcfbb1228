"""What changes by itself among the features from keyed tables, and so is no sign of drift."""

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.table import Profile

GROWING = ("rows", "days", "sum", "distinct", "days_since_first", "days_since_last")


def grow_with_time(profile: Profile) -> set[str]:
    """Return the features over all of an entity's history that rise as the history lengthens."""
    recipes = profile.event_features
    over_all_time = (name for name in profile.dated_features if recipes[name].seconds is None)
    return {name for name in over_all_time if recipes[name].statistic in GROWING}


def reselected_features(old: Evidence, new: Evidence) -> set[str]:
    """Return the features that only one of two tables has, though both summarise the column behind them.

    Such features change by themselves: their time windows depend on the length of the history, and their
    shares on which levels are commonest.
    """
    before = old.data.profile.event_features
    now = new.data.profile.event_features
    columns = [{(recipe.table, recipe.column) for recipe in recipes.values()} for recipes in (before, now)]
    shared = columns[0] & columns[1]
    recipes = before | now
    return {
        name for name in before.keys() ^ now.keys() if (recipes[name].table, recipes[name].column) in shared
    }
