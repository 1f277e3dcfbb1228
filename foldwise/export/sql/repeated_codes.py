"""Stops the exported statement at a column that repeats a code, as `core.data.repeated_codes` describes."""

from foldwise.core.data.features import Features
from foldwise.core.data.repeated_codes import LEAST_SURPLUS, SMALL_CODE
from foldwise.export.sql.terms import TermWriter
from foldwise.export.sql.writer import case, number, passes


def unless_codes_repeat(terms: TermWriter, features: Features, stage: str) -> list[str]:
    """Return one condition that either holds or ends the statement, or none if no column needs it.

    `stage` has the typed cells. One pass over it tests all columns.
    """
    sql = terms.sql
    branches = []
    for name, usual in features.usual_ranges.items():
        cell = sql.alias("cell", name)
        is_usual = f"{cell} BETWEEN {number(usual.lower)} AND {number(usual.upper)}"
        is_code = f"{cell} < {number(usual.far_negative)} AND {cell} = FLOOR({cell})"
        if usual.codes:
            is_code += f" OR {cell} IN ({', '.join(map(number, usual.codes))})"
        votes = [(f"{cell} IS NULL OR {is_usual}", "0"), (terms.new_code_condition(name), "0")]
        known = features.known_codes(name)
        if known:
            votes.append((f"{cell} IN ({', '.join(map(number, known))})", "0"))
        surplus = f"SUM({case([*votes, (is_code, '1')], '-1')})"
        may_be_coded = f"(MAX({cell}) >= 0 OR MIN({cell}) < -{SMALL_CODE})"
        words = (
            f"{name} repeats what looks like a code for a missing value, far from its training values. Make "
            "such cells NULL or, if they are amounts, train with the kind numeric for it. "
            "Rows affected, at least"
        )
        failure = sql.failure(words, surplus, "double")
        branches.append((f"{surplus} >= {LEAST_SURPLUS} AND {may_be_coded}", failure))
    return [passes(f"SELECT {case(branches, '0')}\nFROM {stage}")] if branches else []
