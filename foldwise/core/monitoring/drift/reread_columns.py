"""Finds the columns that differ only because this release parses them better than the champion's did."""

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.monitoring.drift.centuries import NOW_CORRECTED, corrected_centuries
from foldwise.core.monitoring.drift.columns import (
    KIND_WORDS,
    features_and_target,
    is_emptied,
    is_left_out,
    may_be_reread,
)
from foldwise.core.wording import listing


def columns_parsed_differently(old: Evidence, new: Evidence) -> dict[str, str]:
    """Return the columns in use that newer parsing rules read differently, with a clause that says how."""
    found = dict.fromkeys(corrected_centuries(old, new), NOW_CORRECTED)
    if old.data.profile.reader >= new.data.profile.reader:
        return found
    columns = old.data.profile.by_name
    used_before = features_and_target(old)
    used_now = features_and_target(new)
    for now in new.data.profile.columns:
        name = now.name
        before = columns.get(name)
        is_used = name in used_before or name in used_now
        if not (before and is_used) or is_emptied(before, now, old, new):
            continue
        kept = sorted({*now.level_words} & {*before.blank_words})
        if before.kind in ("category", "text") and _were_variants(name, old):
            found[name] = "is now read as its values, not as bytes"
        elif old.data.profile.reader > 1:
            continue  # Only the first rules differ in the ways below.
        elif before.kind != now.kind and name not in used_before:
            found[name] = f"is now read as {KIND_WORDS[now.kind]}, and so is used"
        elif before.kind != now.kind and may_be_reread(before, now, old):
            found[name] = f"is now read as {KIND_WORDS[now.kind]}"
        elif (
            name not in used_now
            and (now.counter or now.only_rounding)
            and not is_left_out(name, used_before[name], new)
        ):
            found[name] = f"is now set aside ({new.data.roles[name].reason})"
        elif kept:
            found[name] = f"now keeps {listing(list(map(repr, kept)))} as a level"
        elif (
            name in used_before
            and before.kind != "numeric"
            and old.sample.frame[name].isin(now.blank_words).any()
        ):
            found[name] = "now has blanks where it had a level such as 'NA'"
    return found


def _were_variants(name: str, old: Evidence) -> bool:
    """Return whether the champion read this column's Variant values as their raw bytes."""
    cells = old.sample.frame[name].dropna() if name in old.sample.frame else []
    return len(cells) > 0 and all(cell.startswith('{"metadata": "b\'') for cell in cells)
