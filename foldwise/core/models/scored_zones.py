"""Errors and warnings for times to be scored whose time zones differ from those in training.

`core.data.clocks` says how they are then read.
"""

from collections.abc import Iterator

from foldwise.core.data.clocks import UTC, has_several_zones, offset_text
from foldwise.core.errors import InputError
from foldwise.core.models.model import Model
from foldwise.core.preprocessing.expressions import DatePart
from foldwise.core.table import Column, Profile
from foldwise.core.wording import listing

SUMMER_TIME = 60  # The minutes by which a zone's own offset may differ from any that training saw.


def require_local_clocks(model: Model, profile: Profile) -> None:
    """Raise an InputError for times in UTC if the model needs local times that UTC cannot give back."""
    for trained, scored in _columns_with_date_parts(model, profile):
        if scored.zone == UTC and has_several_zones(trained) and 0 not in trained.offsets:
            raise InputError(
                f"{profile.origin}: the times in {scored.name!r} are in UTC. The model learned from the "
                f"local clocks of several zones ({_named(trained.offsets)}), which UTC does not show. Write "
                "each time with its own offset, or as the local time without a zone."
            )


def zone_warnings(model: Model, profile: Profile) -> Iterator[str]:
    """Yield a warning for each column whose clock may not be the one that the model learned from."""
    for trained, scored in _columns_with_date_parts(model, profile):
        for difference in _zone_differences(trained, scored, profile.n_rows):
            yield f"The column {scored.name!r} {difference}"


def _columns_with_date_parts(model: Model, profile: Profile) -> Iterator[tuple[Column, Column]]:
    """Yield each column whose date parts the model reads, as training had it and as the table has it."""
    if not model.features.dates:
        return
    parts = (part for term in model.terms for part in term.expression.walk())
    names = {part.column for part in parts if isinstance(part, DatePart)}
    for trained in model.inputs:
        if trained.name in names:
            yield trained, profile.by_name[trained.name]


def _zone_differences(trained: Column, scored: Column, n_rows: int) -> Iterator[str]:
    """Yield each way in which the zones differ, as the rest of a sentence that starts with the column."""
    if not trained.offsets:
        if scored.offsets:
            yield (
                f"has times with a zone ({_named(scored.offsets)}), but the training times had none. "
                "Their hours were read as written. If the training times were in another zone, convert "
                "these to that zone."
            )
        return
    if trained.zone == UTC:
        others = tuple(minutes for minutes in scored.offsets if minutes)
        if others:
            yield (
                f"has times at {_named(others)}, but the training times were all in UTC. So they were "
                "read in UTC."
            )
        return

    zone = trained.zone or "several zones"
    lacks_zones = scored.unzoned if scored.offsets else scored.missing < n_rows
    if lacks_zones and not trained.unzoned:
        yield (
            f"has times without a zone, but the training times were in {zone}. They were read as "
            "local times. If they are in UTC, write them with their zone."
        )
    if trained.zone and 0 in scored.offsets and 0 not in trained.offsets:
        yield (
            f"has times in UTC, but the training times were in {zone}. So they were converted to the "
            f"local clock of {zone}."
        )
    if not trained.zone and scored.zone == UTC:
        yield (
            "has only times in UTC, but the training times were in several zones. They were read as "
            "local times. If they were converted to UTC, write each with its own offset instead."
        )
    far = tuple(
        minutes
        for minutes in scored.offsets
        if (minutes or not trained.zone)
        and all(abs(minutes - seen) > SUMMER_TIME for seen in trained.offsets)
    )
    if far or _is_another_region(trained, scored):
        yield (
            f"has times at {_named(far or scored.offsets)}, but the training times were in {zone}. "
            "Their hours were read as written. That is right if they are the local times of these "
            "rows."
        )


def _is_another_region(trained: Column, scored: Column) -> bool:
    """Return whether the table has an offset that training's region, with its summer time, never had."""
    has_both_seasons = trained.zone is not None and len(trained.offsets) > 1
    return has_both_seasons and not {*scored.offsets} <= {0, *trained.offsets}


def _named(offsets: tuple[int, ...]) -> str:
    """Return a list in words of these offsets from UTC, which are given in minutes."""
    return listing([offset_text(minutes) if minutes else UTC for minutes in offsets])
