"""The part of a query's filter that PostgreSQL can apply, so that it need not send the whole table.

The query still runs in full afterwards. So a condition here may let too many rows through, but never too
few, and anything that the two databases could judge differently is left out.
"""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime

from foldwise.core.data.roles import matching_names
from foldwise.core.wording import quoted
from foldwise.reading.engine import literal
from foldwise.reading.sql.queries import Node, Query, mentions, nodes

OPERATORS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "<>",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
}
# A number that is no integer is compared as the float64 that it is read as.
NUMBER_CASTS = {
    "int2": "",
    "int4": "",
    "int8": "",
    "float8": "",
    "float4": "::text::float8",
    "numeric": "::float8",
}
NUMBER = re.compile(r"-?\d{1,15}(\.\d{0,15})?")


def server_filter(query: Query, declared: Collection[str], types: Mapping[str, str]) -> str | None:
    """Return a condition that PostgreSQL can apply to the source, or None if there is no safe one.

    `types` has PostgreSQL's type for each column. Columns whose kind is `declared` are not used, since they
    may be read as another type.
    """
    tables = (node for node in nodes(query.tree) if node.get("type") == "BASE_TABLE")
    scans = [table for table in tables if table["table_name"].lower() == "source"]
    is_shadowed = any(str(node.get("key")).lower() == "source" for node in nodes(query.tree))
    if len(scans) != 1 or is_shadowed or "rowid" in mentions(query.tree):
        return None
    scan = scans[0]
    select = next((node for node in nodes(query.tree) if node.get("from_table") is scan), None)
    if not select or select.get("sample") or scan.get("sample") or scan.get("column_name_alias"):
        return None
    names = [name.lower() for name in types]
    columns = {
        (*qualifier, name.lower()): (quoted(name), kind)
        for name, kind in types.items()
        for qualifier in ((), ((scan["alias"] or "source").lower(),))
        if names.count(name.lower()) == 1 and not matching_names(name, declared)
    }
    return _condition(select["where_clause"], columns) if select.get("where_clause") else None


def _condition(node: Node, columns: Mapping[tuple[str, ...], tuple[str, str]]) -> str | None:
    """Return the condition in PostgreSQL's SQL, or a looser one, or None if no part can be sent."""

    def compared(left: Node, operator: str, right: Node) -> str | None:
        if right["class"] == "COLUMN_REF":
            left, right = right, left
            operator = operator if operator == "<>" else operator.translate(str.maketrans("<>", "><"))
        column = columns.get(tuple(name.lower() for name in left.get("column_names", ())))
        return _comparison(*column, operator, right) if column else None

    match node["type"]:
        case "CONJUNCTION_AND":
            return _all_of([_condition(child, columns) for child in node["children"]])
        case "CONJUNCTION_OR":
            return _any_of([_condition(child, columns) for child in node["children"]])
        case "COMPARE_IN":
            return _any_of([compared(node["children"][0], "=", value) for value in node["children"][1:]])
        case "COMPARE_BETWEEN":
            ends = ((">=", node["lower"]), ("<=", node["upper"]))
            return _all_of([compared(node["input"], operator, value) for operator, value in ends])
        case kind if kind in OPERATORS and node["class"] == "COMPARISON":
            return compared(node["left"], OPERATORS[kind], node["right"])
    return None


def _all_of(conditions: list[str | None]) -> str | None:
    """Return the AND of the conditions that were translated. Omitting one only lets more rows through."""
    return f"({' AND '.join(filter(None, conditions))})" if any(conditions) else None


def _any_of(conditions: list[str | None]) -> str | None:
    """Return the OR of the conditions, or None unless all of them could be translated."""
    return f"({' OR '.join(filter(None, conditions))})" if all(conditions) else None


def _comparison(column: str, kind: str, operator: str, value: Node) -> str | None:
    """Return PostgreSQL's comparison of a column with a constant, or None if DuckDB's might differ."""
    cast = value["type_expr"].get("type_name", "").upper() if value["class"] == "CAST" else None
    value = value["child"] if cast else value
    if value["class"] != "CONSTANT":
        return None
    text = str(value["literal"].get("text"))
    is_string = value["literal"]["kind"] == "STRING"
    if kind in NUMBER_CASTS and not (cast or is_string) and NUMBER.fullmatch(text):
        return f"{column}{NUMBER_CASTS[kind]} {operator} {text}"
    if kind in ("date", "timestamp", "timestamptz") and is_string and cast in (None, "DATE", "TIMESTAMP"):
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            if moment.tzinfo is None:
                moment_text = str(moment.date() if cast == "DATE" else moment)
                return f"{column} {operator} TIMESTAMP {literal(moment_text)}"
    if (
        kind in ("text", "varchar", "bpchar")
        and operator == "="
        and not cast
        and re.fullmatch("[A-Za-z _-]+", text)
    ):
        # Reading merges levels that differ in case, spacing, a final full stop or Unicode form. So only the
        # letters are compared, and any cell that is not plain ASCII is let through.
        letters = re.sub("[^a-z]", "", text.lower())
        plain = f'{column} COLLATE "C"'
        folded = f"regexp_replace(lower({plain}), '[^a-z]', '', 'g')"
        return f"({folded} = {literal(letters)} OR {plain} ~ '[^ -~]')"
    return None
