"""Reads a label's `value`, and rewrites it so that it also holds for an entity with no row in the window."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from foldwise.core.errors import InputError, suggestion
from foldwise.core.wording import quoted
from foldwise.reading.sql.lineage import NULL_TESTS
from foldwise.reading.sql.queries import AGGREGATE_MACROS, Node, Query, converted, nodes
from foldwise.reading.sql.syntax import (
    aggregates_in,
    conjunction,
    expression,
    expression_text,
    lowered,
    names_read,
)

# SQL makes these null over no rows, where anyone would say that no orders are worth 0.
OVER_NO_ROWS = {
    **dict.fromkeys(("sum", "fsum", "sumkahan", "kahan_sum", "count_if", "countif"), "0"),
    "bool_or": "false",
    "bool_and": "true",
}
# These depend on the order of the rows, which is that of time unless the label gives another.
ORDERED = frozenset({"first", "last", "any_value", "arbitrary", "list", "array_agg", "string_agg", "listagg"})
CONDITIONS = frozenset({"COMPARISON", "CONJUNCTION", "BETWEEN", "OPERATOR"})


@dataclass(frozen=True)
class LabelValue:
    """A label's `value` as SQL: an aggregate over the events that a left join gives each row."""

    sql: str
    names: frozenset[str]  # The columns that it may read, in lower case.

    @classmethod
    def parse(cls, text: str, time: str, columns: Collection[str]) -> "LabelValue":
        """Return the parsed and rewritten `value`, or raise if it is not a valid aggregate.

        `time` and `columns` are the SQL names of the table's time column and of all its columns.
        """
        tree = _one_expression(text)
        names = names_read(tree)
        is_event = expression(f"{quoted(time)} IS NOT NULL")
        by_time = expression(f"first(1 ORDER BY {quoted(time)})")["order_bys"]
        calls = aggregates_in(tree)
        if not calls:
            raise InputError(
                f"label.value: {text!r:.200} is not an aggregate, so it gives no single value for an "
                "entity's rows. Write it like: count(*) = 0, sum(amount), or bool_or(status = 'cancelled')"
            )
        for node in nodes(tree):
            name = node["column_names"][-1] if node.get("class") == "COLUMN_REF" else None
            if name and name.lower() not in lowered(columns) and not _has_lambda(tree):
                raise InputError(
                    f"label.value: the label's table has no column {name!r}. {suggestion(name, columns)} "
                    "Text goes in 'single quotes'."
                )
        # A macro takes no filter. Its arguments are null where there is no event, which it skips.
        for call in (call for call in calls if call["function_name"] not in AGGREGATE_MACROS):
            call["filter"] = conjunction([is_event, *filter(None, [call["filter"]])])
            if call["function_name"] in ORDERED and not (call["order_bys"]["orders"] or call["distinct"]):
                call["order_bys"] = by_time
            default = _default_for_no_rows(call)
            if default is not None:
                _give_default(call, default)
        return cls(expression_text(tree), names)


def names_needing_values(text: str) -> frozenset[str]:
    """Return the names that a label's `value` reads, less those whose blanks it gives a meaning itself."""
    tree = _one_expression(text)
    tests = [node for node in nodes(tree) if node.get("type") in NULL_TESTS and not aggregates_in(node)]
    return names_read(tree) - names_read(tests)


def _one_expression(text: str) -> Node:
    """Return the tree of the text. Raise unless it is one expression over one entity's rows."""
    # The line break ends a comment.
    statement = f"SELECT ({text}\n)"
    parsed = json.loads(converted("json_serialize_sql", statement))
    if not parsed["error"] and len(parsed["statements"]) == 1:
        root = Query(statement, parsed).root
        items = root.get("select_list", [])
        if len(items) == 1 and root["from_table"]["type"] == "EMPTY":
            if any(node.get("class") in ("SUBQUERY", "WINDOW") for node in nodes(items)):
                raise InputError(
                    f"label.value: {text!r:.200} holds a subquery or a window, but a label may read only one "
                    "entity's rows. Derive that column in the table's `query`, and aggregate it here."
                )
            return items[0]
    cause = f" ({parsed['error_message']})" if parsed.get("error_type") == "parser" else ""
    raise InputError(
        f"label.value: {text!r:.200} is not one SQL expression{cause}. Write it like: count(*) = 0"
    )


def _has_lambda(tree: Node) -> bool:
    """Return whether the tree has a lambda, whose parameters look like columns but are not."""
    return any(node.get("class") == "LAMBDA" for node in nodes(tree))


def _default_for_no_rows(call: Node) -> str | None:
    """Return the SQL of what an aggregate should give over no rows, or None to leave it null."""
    if call["function_name"] != "max" or len(call["arguments"]) != 1:
        return OVER_NO_ROWS.get(call["function_name"])
    # The largest of some flags says whether any row meets a condition, and with no rows none does.
    argument = call["arguments"][0]["expression"]
    if argument["class"] == "CASE" and argument["else_expr"]["class"] == "CONSTANT":
        return expression_text(argument["else_expr"])
    is_flag = argument["class"] == "CAST" and argument["child"]["class"] in CONDITIONS
    return "0" if is_flag else None


def _give_default(call: Node, default: str) -> None:
    """Turn the call into coalesce(call, default), in place."""
    wrapped = expression(f"coalesce({expression_text(call)}, {default})")
    call.clear()
    call.update(wrapped)
