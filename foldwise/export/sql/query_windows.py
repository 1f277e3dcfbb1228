"""The aggregates and windows of DuckDB that are written for other engines."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from foldwise.export.sql.middle_rows import FEWEST_WITH_A_MIDDLE
from foldwise.export.sql.query_values import NotPortableError, SqlValue, SqlValues
from foldwise.reading.sql.queries import Node
from foldwise.reading.sql.ties import counts_rows

AGGREGATES = {"sum": "SUM", "avg": "AVG", "mean": "AVG", "min": "MIN", "max": "MAX"}
AGGREGATES |= {"count": "COUNT", "count_star": "COUNT"}
RANKS = ("row_number", "rank", "dense_rank")

Translate = Callable[[Node], SqlValue]


def aggregate(values: SqlValues, call: Node, translate: Translate, over: str = "") -> SqlValue:
    """Return an aggregate of a group or, with `over`, of a window."""
    name = call["function_name"]
    arguments = [values.defined(translate(each["expression"])) for each in call["arguments"]]
    is_sorted = call.get("arg_orders") or call.get("order_bys", {}).get("orders")
    if name not in AGGREGATES or len(arguments) > 1 or is_sorted or (over and call["distinct"]):
        raise NotPortableError
    function = AGGREGATES[name]
    given = arguments[0] if arguments else values.literal("INTEGER", "1")
    operand = (
        values.converted(given, "number") if function in ("SUM", "AVG") or given.kind == "truth" else given
    )
    sql = values.double(operand) if function in ("SUM", "AVG") else values.sortable(operand)
    condition = call.get("filter") or call.get("filter_expr")
    if condition:
        sql = f"CASE WHEN {values.converted(translate(condition), 'truth').sql} THEN {sql} END"
    if call["distinct"]:
        sql = f"DISTINCT {sql}"
    sql = f"{function}({sql}){over}"
    if function == "COUNT":
        return SqlValue(values.sql.cast(sql, "double"), "number", "whole")
    if function == "AVG":
        return SqlValue(sql, "number")
    if function == "SUM":
        return SqlValue(sql, "number", "rounded" if operand.digits == "decimal" else operand.digits)
    return (
        SqlValue(f"({sql} = 1)", "truth")
        if given.kind == "truth"
        else replace(operand, sql=sql, constant=None)
    )


def window(
    values: SqlValues, call: Node, translate: Translate, row_keys: Sequence[SqlValue], ties_descend: bool
) -> SqlValue:
    """Return a window function. One that counts rows needs an ORDER BY, since a table has no order.

    `row_keys` has the values that tell rows apart. They decide the order of tied rows.
    """
    name = call["function_name"]
    if call["ignore_nulls"] or call["exclude_clause"] != "NO_OTHER":
        raise NotPortableError
    clauses = []
    if call["partitions"]:
        keys = (_partition_key(values, translate(key)) for key in call["partitions"])
        clauses.append(f"PARTITION BY {', '.join(keys)}")
    if call["orders"]:
        orders = [_order_key(values, order, translate(order["expression"])) for order in call["orders"]]
        if counts_rows(call):
            tied_on = [*call["partitions"], *(order["expression"] for order in call["orders"])]
            equal = {translate(each).sql for each in tied_on}
            last_keys = [key.sql for key in row_keys if key.sql not in equal]
            orders += [f"{key} DESC" if ties_descend else key for key in last_keys]
        clauses.append(f"ORDER BY {', '.join(orders)}")
    if name in AGGREGATES:
        over = " ".join([*clauses, _frame(values, call, translate)]).strip()
        return aggregate(values, call, translate, f" OVER ({over})")
    over = f"OVER ({' '.join(clauses)})"
    if call["arg_orders"] or not call["orders"]:
        raise NotPortableError
    if name in RANKS:
        return SqlValue(values.sql.cast(f"{name.upper()}() {over}", "double"), "number", "whole")
    if name not in ("lag", "lead"):
        raise NotPortableError
    operand, *rest = (translate(each["expression"]) for each in call["arguments"])
    steps = rest[0].constant if rest else "1"
    if not (steps or "").isdecimal():
        raise NotPortableError
    choices = [operand, *(values.converted(default, operand.kind) for default in rest[1:])]
    # DuckDB rounds the default to the operand's type.
    if operand.digits == "whole" and any(each.digits != "whole" for each in choices if each.kind == "number"):
        raise NotPortableError
    first, *default = (values.double(each) if each.kind == "number" else each.sql for each in choices)
    return values.one_of(f"{name.upper()}({', '.join([first, str(steps), *default])}) {over}", choices)


def blank_in_large_ties(
    values: SqlValues, value: SqlValue, call: Node, translate: Translate, row_keys: Sequence[SqlValue]
) -> SqlValue:
    """Return the window's `value`, made blank in each tie of unequal rows that has a middle row."""

    def n_alike(keys: Sequence[SqlValue]) -> str:
        texts = dict.fromkeys(_partition_key(values, key) for key in keys)
        return f"COUNT(*) OVER (PARTITION BY {', '.join(texts)})"

    terms = [*call["partitions"], *(order["expression"] for order in call["orders"])]
    tied_on = [translate(term) for term in terms]
    n_tied = n_alike(tied_on)
    is_tested = f"{n_tied} < {FEWEST_WITH_A_MIDDLE} OR {n_tied} = {n_alike([*tied_on, *row_keys])}"
    return replace(value, sql=f"CASE WHEN {is_tested} THEN {value.sql} END")


def _partition_key(values: SqlValues, key: SqlValue) -> str:
    key = values.exact(key)
    if key.kind == "number" and values.sql.dialect.name == "bigquery":
        # BigQuery cannot partition by a FLOAT64. Seventeen digits tell any two doubles apart, and adding 0
        # turns -0 into 0.
        return f"FORMAT('%.17g', {values.double(key)} + 0)"
    return key.sql


def _order_key(values: SqlValues, order: Node, key: SqlValue) -> str:
    """Return an ORDER BY key that says where NULLs go. DuckDB's default is last, in either direction."""
    is_descending = order["type"] == "DESCENDING"
    blanks_first = order["null_order"] == "NULLS FIRST"
    sql = values.sortable(key) + (" DESC" if is_descending else "")
    if values.sql.dialect.name != "bigquery":
        return f"{sql} NULLS {'FIRST' if blanks_first else 'LAST'}"
    # BigQuery sorts NULL as the least value, and allows no other place for it in a RANGE frame.
    if blanks_first != is_descending:
        return sql
    return f"{key.sql} IS NULL DESC, {sql}" if blanks_first else f"{key.sql} IS NULL, {sql}"


def _frame(values: SqlValues, call: Node, translate: Translate) -> str:
    """Return the frame of a window, or nothing if it is the whole partition."""
    ends = [call["start"], call["end"]]
    is_whole = ends == ["UNBOUNDED_PRECEDING", "UNBOUNDED_FOLLOWING"]
    unit = "ROWS" if is_whole or any(end.endswith("_ROWS") for end in ends) else "RANGE"
    if not call["orders"] and (is_whole or ends == ["UNBOUNDED_PRECEDING", "CURRENT_ROW_RANGE"]):
        return ""
    if not call["orders"] or any(end.endswith("_GROUPS") for end in ends):
        raise NotPortableError
    bounds = []
    for end, distance in zip(ends, (call["start_expr"], call["end_expr"]), strict=True):
        words = end.removesuffix(f"_{unit}").replace("_", " ")
        if distance:
            steps = translate(distance).constant or ""
            # BigQuery takes a distance only along one key, and the place of blanks needs a second.
            if not steps.isdecimal() or (unit == "RANGE" and values.sql.dialect.name == "bigquery"):
                raise NotPortableError
            words = words.replace("EXPR", steps)
        bounds.append(words)
    return f"{unit} BETWEEN {bounds[0]} AND {bounds[1]}"
