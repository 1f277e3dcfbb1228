"""The functions of DuckDB that are written for other engines, each so that it gives DuckDB's answer.

A function that is not listed here is refused. A translator such as SQLGlot knows many more, but writes some
as SQL that runs and means something else: a natural logarithm for `log`, or a LIKE that ignores case.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from foldwise.export.sql import cells
from foldwise.export.sql.query_values import Kind, NotPortableError, SqlValue, SqlValues

DATE_PARTS = {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H"}  # With SQLite's code for each.
# Letters whose other case is one letter in DuckDB, and two or another one elsewhere.
IRREGULAR_LETTERS = {"lower": "[İΣ]", "upper": "[ßŉǰΐΰﬀ-ﬆ]"}
# Letters that keep their case in SQLite, and in a PostgreSQL database whose language is C.
ACCENTED_LETTERS = {"lower": "[À-ÖØ-ÞĀ-ԯḀ-ῼ]", "upper": "[µß-öø-ԯḀ-ῼ]"}


@dataclass(frozen=True)
class Call:
    """One call of a DuckDB function in the query, with its arguments already translated."""

    values: SqlValues
    name: str
    arguments: list[SqlValue]
    key: int  # Tells this call from the others in the query.

    def taking(self, *kinds: Kind) -> list[SqlValue]:
        """Return the arguments converted to these kinds. Another number of arguments is not portable."""
        if len(kinds) != len(self.arguments):
            raise NotPortableError
        return [self.values.converted(each, kind) for each, kind in zip(self.arguments, kinds, strict=True)]


FUNCTIONS: dict[str, Callable[[Call], SqlValue]] = {}


def translates(*names: str) -> Callable[[Callable[[Call], SqlValue]], Callable[[Call], SqlValue]]:
    """Return a decorator that registers a function as the translation of these DuckDB functions."""

    def register(function: Callable[[Call], SqlValue]) -> Callable[[Call], SqlValue]:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


@translates("+", "-", "*")
def _arithmetic(call: Call) -> SqlValue:
    if len(call.arguments) == 1:
        (operand,) = call.taking("number")
        return replace(operand, sql=f"({call.name}{operand.sql})", constant=None)
    left, right = call.taking("number", "number")
    # Two constants would be multiplied as integers of 32 bits, or as decimals.
    first = call.values.double(left) if left.constant and right.constant else left.sql
    result = call.values.one_of(f"({first} {call.name} {right.sql})", [left, right])
    return replace(result, digits="rounded") if result.digits == "decimal" else result


@translates("/")
def _quotient(call: Call) -> SqlValue:
    dividend, divisor = call.taking("number", "number")
    divisor = call.values.exact(divisor)
    quotient = f"({dividend.sql} / {call.values.double(divisor)})"
    if divisor.constant and float(divisor.constant):
        return SqlValue(quotient, "number", undefined=dividend.undefined)
    return call.values.guarded(call.key, f"{divisor.sql} = 0", "division by zero", dividend, quotient)


@translates("abs", "@")
def _absolute(call: Call) -> SqlValue:
    (operand,) = call.taking("number")
    return call.values.one_of(f"ABS({operand.sql})", [operand])


@translates("floor", "ceil", "ceiling", "sign")
def _floor_ceil_or_sign(call: Call) -> SqlValue:
    (operand,) = call.taking("number")
    keeps_infinity = call.name != "sign" and operand.digits != "rounded"
    operand = operand if keeps_infinity else call.values.exact(operand)
    function = call.name.upper().removesuffix("ING")
    sql = call.values.sql.cast(f"{function}({operand.sql})", "double")
    is_double = operand.digits == "double" and call.name != "sign"
    return SqlValue(sql, "number", "double" if is_double else "whole", operand.undefined)


@translates("exp", "sin", "cos")
def _exp_sin_or_cos(call: Call) -> SqlValue:
    (operand,) = call.taking("number")
    return SqlValue(f"{call.name.upper()}({call.values.double(call.values.defined(operand))})", "number")


@translates("pi")
def _pi(call: Call) -> SqlValue:
    call.taking()
    return call.values.literal("NUMERIC", f"{math.pi}e0")


@translates("sqrt")
def _square_root(call: Call) -> SqlValue:
    (operand,) = call.taking("number")
    root = f"SQRT({call.values.double(operand)})"
    return call.values.guarded(call.key, f"{operand.sql} < 0", "no square root", operand, root)


@translates("ln", "log", "log10", "log2")
def _logarithm(call: Call) -> SqlValue:
    values = call.values
    log10 = values.sql.dialect.log10.format
    if len(call.arguments) == 2 and call.name == "log":
        base, operand = call.taking("number", "number")
        base = values.defined(base)
        outside = f"{operand.sql} <= 0 OR {base.sql} <= 0 OR {base.sql} = 1"
        result = f"{log10(values.double(operand))} / {log10(values.double(base))}"
        return values.guarded(call.key, outside, "no logarithm", operand, result)
    (operand,) = call.taking("number")
    natural = f"LN({values.double(operand)})"
    result = {"ln": natural, "log2": f"{natural} / {math.log(2)}e0"}.get(
        call.name, log10(values.double(operand))
    )
    logarithm = values.guarded(call.key, f"{operand.sql} <= 0", "no logarithm", operand, result)
    # An engine that divides two natural logarithms finds 2.9999999999999996 for 1,000.
    is_quotient = call.name == "log2" or (
        call.name != "ln" and values.sql.dialect.name in ("sqlite", "snowflake")
    )
    return replace(logarithm, digits="rounded") if is_quotient else logarithm


@translates("pow", "power", "**", "^")
def _power(call: Call) -> SqlValue:
    values = call.values
    base, exponent = call.taking("number", "number")
    is_positive = bool(exponent.constant) and float(str(exponent.constant)) > 0
    base = base if is_positive else values.defined(base)
    exponent = values.defined(exponent)
    result = f"POWER({values.double(base)}, {values.double(exponent)})"
    if is_positive and exponent.digits == "whole":
        return SqlValue(result, "number", undefined=base.undefined)
    is_complex = f"{base.sql} < 0 AND {exponent.sql} <> FLOOR({exponent.sql})"
    outside = f"({is_complex}) OR ({base.sql} = 0 AND {exponent.sql} < 0)"
    return values.guarded(call.key, outside, "no such power", base, result)


@translates("greatest", "least")
def _greatest_or_least(call: Call) -> SqlValue:
    """Translate GREATEST or LEAST so that it skips NULLs, as it does in DuckDB.

    Most engines would return NULL, so each operand that is NULL is replaced by one of the others.
    """
    values = call.values
    operands = [values.defined(each) for each in values.alike(call.arguments)]
    if len(operands) == 1:
        return operands[0]
    texts = [values.sortable(each) if each.kind == "text" else each.sql for each in operands]
    filled = [f"COALESCE({', '.join([*texts[first:], *texts[:first]])})" for first in range(len(texts))]
    dialect = values.sql.dialect
    function = dialect.greatest if call.name == "greatest" else dialect.least
    return values.one_of(f"{function}({', '.join(filled)})", operands)


@translates("nullif")
def _null_if(call: Call) -> SqlValue:
    value, blank = (call.values.exact(each) for each in call.values.alike(call.arguments))
    if value.kind != call.arguments[0].kind:
        raise NotPortableError
    return call.values.one_of(f"NULLIF({value.sql}, {blank.sql})", [value])


@translates("if")
def _if(call: Call) -> SqlValue:
    condition = call.values.converted(call.arguments[0], "truth")
    then, otherwise = call.values.alike(call.arguments[1:])
    sql = f"CASE WHEN {condition.sql} THEN {then.sql} ELSE {otherwise.sql} END"
    return call.values.one_of(sql, [then, otherwise])


@translates("lower", "lcase", "upper", "ucase")
def _lower_or_upper(call: Call) -> SqlValue:
    """Translate LOWER or UPPER, with an error for letters that the engine would convert differently."""
    (text,) = call.taking("text")
    sql = call.values.sql
    name = "lower" if call.name in ("lower", "lcase") else "upper"
    accented = ACCENTED_LETTERS[name]
    if sql.dialect.name == "sqlite":
        differs = f"{text.sql} GLOB {sql.literal(f'*{accented}*')}"
    else:
        differs = sql.matches(text.sql, IRREGULAR_LETTERS[name])
    if sql.dialect.name == "postgres":
        differs += f" OR (LOWER('É') <> 'é' AND {sql.matches(text.sql, accented)})"
    refusal = sql.failure(f"{name}() would differ from training", text.sql, "text")
    return SqlValue(f"CASE WHEN {differs} THEN {refusal} ELSE {name.upper()}({text.sql}) END", "text")


@translates("trim", "ltrim", "rtrim")
def _trimmed(call: Call) -> SqlValue:
    if len(call.arguments) == 1:
        (text,) = call.taking("text")
        return SqlValue(f"{call.name.upper()}({text.sql})", "text")
    text, signs = call.taking("text", "text")
    if call.values.sql.dialect.name == "spark":
        end = {"trim": "BOTH", "ltrim": "LEADING", "rtrim": "TRAILING"}[call.name]
        return SqlValue(f"TRIM({end} {signs.sql} FROM {text.sql})", "text")
    return SqlValue(f"{call.name.upper()}({text.sql}, {signs.sql})", "text")


@translates("length", "len", "char_length", "character_length")
def _length(call: Call) -> SqlValue:
    (text,) = call.taking("text")
    return SqlValue(call.values.sql.cast(f"LENGTH({text.sql})", "double"), "number", "whole")


@translates("replace")
def _replaced(call: Call) -> SqlValue:
    operands = call.taking("text", "text", "text")
    return SqlValue(f"REPLACE({', '.join(each.sql for each in operands)})", "text")


@translates("||")
def _concatenation(call: Call) -> SqlValue:
    left, right = call.taking("text", "text")
    return SqlValue(f"({left.sql} || {right.sql})", "text")


@translates("substring", "substr")
def _substring(call: Call) -> SqlValue:
    """Translate SUBSTRING to a call with a position from 1 and a length from 0, on which engines agree.

    In DuckDB, position 0 lies before the text, a negative one counts from the end, and a negative length
    takes the letters before the position.
    """
    kinds: list[Kind] = ["text", "number", "number"]
    text, start, *lengths = call.taking(*kinds[: max(2, len(call.arguments))])
    numbers = [call.values.defined(each) for each in (start, *lengths)]
    if all((each.constant or "").isdecimal() for each in numbers) and start.constant != "0":
        return SqlValue(f"SUBSTR({text.sql}, {', '.join(each.sql for each in numbers)})", "text")
    call.values.needs_integers |= not all(each.constant for each in numbers)
    first = f"CASE WHEN {start.sql} < 0 THEN LENGTH({text.sql}) + {start.sql} + 1 ELSE {start.sql} END"
    bounds = [_at_least(first, "1")]
    if lengths:
        length = lengths[0].sql
        begin = _at_least(f"{first} - {_at_least(f'-{length}', '0')}", "1")
        end = f"{first} + {_at_least(length, '0')}"
        bounds = [begin, _at_least(f"{end} - {begin}", "0")]
    integer_type = "INT64" if call.values.sql.dialect.name == "bigquery" else "INTEGER"
    return SqlValue(
        f"SUBSTR({text.sql}, {', '.join(f'CAST({each} AS {integer_type})' for each in bounds)})", "text"
    )


def _at_least(sql: str, limit: str) -> str:
    """Return SQL for the greater of the two. A NULL stays NULL, where some engines' GREATEST skips it."""
    return f"CASE WHEN {sql} < {limit} THEN {limit} ELSE {sql} END"


@translates("year", "month", "day", "dayofmonth", "hour", "dayofweek", "weekday")
def _part_of_date(call: Call) -> SqlValue:
    (moment,) = call.taking("date")
    sql = call.values.sql
    part = call.name.replace("dayofmonth", "day")
    if part in ("dayofweek", "weekday"):
        text = sql.dialect.weekday.format(moment.sql)
    elif sql.dialect.name == "sqlite":
        text = f"STRFTIME('{DATE_PARTS[part]}', {moment.sql})"
    elif sql.dialect.name == "spark" and part != "hour":
        text = f"{part.upper()}(CAST({moment.sql} AS DATE))"
    else:
        text = sql.dialect.date_part.format(moment.sql, part.upper())
    return SqlValue(sql.cast(text, "double"), "number", "whole")


@translates("date_part", "datepart")
def _named_part_of_date(call: Call) -> SqlValue:
    part = (call.arguments[0].constant or "").lower().replace("dow", "dayofweek")
    if FUNCTIONS.get(part) is not _part_of_date:
        raise NotPortableError
    return _part_of_date(replace(call, name=part, arguments=call.arguments[1:]))


@translates("date_diff", "datediff")
def _days_between(call: Call) -> SqlValue:
    unit, start, end = call.taking("text", "date", "date")
    if (unit.constant or "").lower() not in ("day", "days"):
        raise NotPortableError
    first, last = (cells.as_days(call.values.sql, each.sql) for each in (start, end))
    return SqlValue(call.values.sql.cast(f"FLOOR({last}) - FLOOR({first})", "double"), "number", "whole")
