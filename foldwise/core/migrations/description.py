"""Rewrites a format 1 model as a description: terms with expressions, and predictors that name them.

Format 1 stored what each step had learned, and laid the terms out by position: the numbers and their powers,
then the flags of blanks, then the flags of levels.
"""

from collections import Counter
from typing import Any

import numpy as np

from foldwise.core.migrations.stored import Document, StoredRecord

ROUNDING = 2.0**-46


def describe_models(record: StoredRecord) -> None:
    """Give each model its `terms`, and rewrite its predictor to refer to them."""
    for model in record.each("Model"):
        encoding = model["encoding"]
        encoding["categories"] = _named_categories(encoding)
        flagged = [encoding["features"]["numbers"][position] for position in encoding.pop("blanks")]
        dense = [*_number_terms(encoding, record), *map(_blank_flag, flagged)]
        encoding["terms"] = _named_apart([*dense, *_level_flags(encoding)])
        with_codes = _named_apart([*dense, *map(_category_term, encoding["categories"])])
        coded_terms = with_codes[len(dense) :] + with_codes[: len(dense)]

        predictor = model["predictor"]
        if predictor["kind"] in ("tree", "regression_tree"):
            model["predictor"] = _upgraded_tree(predictor, encoding["terms"], record)
        elif predictor["kind"] == "boosted":
            _describe_boosted(predictor, coded_terms, record)
        elif predictor["kind"] == "additive":
            _describe_additive(predictor, coded_terms)
        model["runs_query"] = False


def mark_blank_flags(record: StoredRecord) -> None:
    """Give each of the geometry's terms its `flags_blanks`, which only its name showed."""
    for evidence in record.each("Evidence"):
        for term in (evidence.get("geometry") or {}).get("terms", []):
            term["flags_blanks"] = term["name"].endswith("[blank]")


def _named_categories(encoding: Document) -> list[Document]:
    """Return the categories with the names of their levels, in place of positions."""
    columns = encoding["features"]["levels"].items()
    return [
        {
            "column": column,
            "kept": [levels[position] for position in category["kept"]],
            "pooled": category["pooled"],
            "rare": [levels[position] for position in category.get("rare", [])],
        }
        for (column, levels), category in zip(columns, encoding["categories"], strict=True)
    ]


def _number_terms(encoding: Document, record: StoredRecord) -> list[Document]:
    """Return the terms of the numeric columns or, above degree 1, of their powers and products."""
    features = encoding["features"]
    basis = encoding["basis"]
    means = record.array(encoding["mean"]).tolist()
    deviations = record.array(encoding["deviation"]).tolist()
    numbers = []
    for position, column in enumerate(features["numbers"]):
        mean = means[position]
        expression = {"kind": "number", "column": column, "fill": mean}
        if position in features.get("only_rounding", []):
            expression["tolerance"] = max(1e-6 * abs(mean), 1e-9)
        elif deviations[position] == 0:
            expression["tolerance"] = 2**10 * ROUNDING * abs(mean)
        transform = features.get("transforms", {}).get(column)
        name = f"{transform}({column})" if transform else column
        numbers.append(_number_term(name, expression, mean, deviations[position], basis))
    if basis["degree"] == 1:
        return numbers

    powers = _powers(len(numbers), features.get("two_valued", []), basis["degree"])
    means = record.array(encoding["power_mean"]).tolist()
    deviations = record.array(encoding["power_deviation"]).tolist()
    factors = [
        {"kind": "scaled", "operand": term["expression"], "centre": term["centre"], "scale": term["scale"]}
        for term in numbers
    ]
    products = []
    for power, mean, deviation in zip(powers, means, deviations, strict=True):
        names = [
            numbers[j]["name"] + (f"^{times}" if times > 1 else "") for j, times in Counter(power).items()
        ]
        expression = {"kind": "product", "factors": [factors[j] for j in power]}
        products.append(_number_term("*".join(names), expression, mean, deviation, basis))
    return products


def _powers(count: int, two_valued: list[int], degree: int) -> list[tuple[int, ...]]:
    """Return the column positions that each polynomial term multiplies, in format 1's order."""
    layer: list[tuple[int, ...]] = [(j,) for j in range(count)]
    powers = list(layer)
    for _ in range(1, degree):
        layer = [(*power, j) for power in layer for j in range(power[-1] + (power[-1] in two_valued), count)]
        powers += layer
    return powers


def _number_term(name: str, expression: Document, mean: float, deviation: float, basis: Document) -> Document:
    is_centred = basis.get("always_centre") or (basis["standardize"] and basis["intercept"])
    is_scaled = basis["standardize"] and deviation > 0
    scaling = {"centre": mean if is_centred else 0.0, "scale": deviation if is_scaled else 1.0}
    return _term(name, "number", "numbers", expression, mean=mean, deviation=deviation, **scaling)


def _blank_flag(column: str) -> Document:
    return _term(f"{column}[blank]", "blank", "blanks", {"kind": "is_blank", "column": column})


def _level_flags(encoding: Document) -> list[Document]:
    flags = []
    for category in encoding["categories"]:
        column = category["column"]
        kept = category["kept"]
        for level in kept[encoding["basis"]["drop_first"] :]:
            is_level = _lookup(column, [level], [1], default=0)
            flags.append(_term(f"{column}[{level or 'blank'}]", "level", "levels", is_level, level=level))
        if category["pooled"]:
            is_other = _lookup(column, kept, [0] * len(kept), default=1)
            flags.append(_term(f"{column}[other]", "level", "levels", is_other))
    return flags


def _category_term(category: Document) -> Document:
    """Return the term that holds a whole category as one code."""
    kept = category["kept"]
    default = len(kept) if category["pooled"] else -1
    codes = _lookup(category["column"], kept, list(range(len(kept))), default)
    return _term(category["column"], "category", "levels", codes)


def _lookup(column: str, levels: list[str], values: list[int], default: int) -> Document:
    return {"kind": "lookup", "column": column, "levels": levels, "values": values, "default": default}


def _term(name: str, kind: str, step: str, expression: Document, **more: Any) -> Document:
    return {"name": name, "kind": kind, "step": step, "expression": expression, **more}


def _named_apart(terms: list[Document]) -> list[Document]:
    """Return the terms with apostrophes added to repeated names, so that each is unique."""
    taken = {"intercept"}
    renamed = []
    for term in terms:
        name = term["name"]
        while name in taken:
            name += "'"
        taken.add(name)
        renamed.append(term | {"name": name})
    return renamed


def _upgraded_tree(old: Document, terms: list[Document], record: StoredRecord) -> Document:
    """Return a format 1 tree as today's predictor, which holds a forest of one tree."""
    thresholds = record.array(old["threshold"])
    # The first release compared in single precision, and did not say so.
    if old.get("single_precision", old["kind"] == "tree"):
        thresholds = _in_double_precision(thresholds)
    forest = {
        "terms": terms,
        "roots": record.add(np.zeros(1, dtype=np.intp)),
        "left": old["left"],
        "right": old["right"],
        "term": old["term"],
        "threshold": record.add(thresholds),
        "level_set": record.add(np.full(len(thresholds), -1)),
        "goes_left": record.add(np.empty((0, 0), dtype=bool)),
    }
    values = old["probabilities" if old["kind"] == "tree" else "values"]
    kept = {key: old[key] for key in ("rows", "importances")}
    return {"kind": "tree", "forest": forest, "values": values, **kept}


def _in_double_precision(thresholds: np.ndarray) -> np.ndarray:
    """Return the greatest numbers that, rounded to single precision, are at most the thresholds."""
    single = thresholds.astype(np.float32)
    below = np.where(single > thresholds, np.nextafter(single, np.float32(-np.inf)), single)
    halfway = (below.astype(np.float64) + np.nextafter(below, np.float32(np.inf))) / 2
    return np.where(halfway.astype(np.float32) > thresholds, np.nextafter(halfway, -np.inf), halfway)


def _describe_boosted(predictor: Document, terms: list[Document], record: StoredRecord) -> None:
    """Rewrite a boosted predictor in place, so that it lists its terms and a leaf's children are -1."""
    forest = predictor["forest"]
    is_leaf = record.array(forest["left"]) == 0
    for side in ("left", "right"):
        forest[side] = record.add(np.where(is_leaf, -1, record.array(forest[side])))
    forest["terms"] = terms
    forest["term"] = forest.pop("column")
    predictor["values"] = forest.pop("value")
    del predictor["layout"]


def _describe_additive(predictor: Document, terms: list[Document]) -> None:
    """Rewrite an additive predictor in place, so that each axis holds its term and not a position."""
    numbers = [term for term in terms if term["kind"] == "number"]
    categories = [term for term in terms if term["kind"] == "category"]
    blanks = {term["expression"]["column"]: term for term in terms if term["kind"] == "blank"}
    for effect in predictor["effects"]:
        for axis in effect["axes"]:
            term = (categories if axis["shape"] == "levels" else numbers)[axis.pop("column")]
            axis["term"] = term
            axis["blank"] = blanks.get(term["expression"]["column"])
    predictor["terms"] = terms
    del predictor["layout"]
