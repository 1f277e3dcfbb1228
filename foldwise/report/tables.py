"""The report's tables, as text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from foldwise.core.data.features import spelling
from foldwise.core.data.roles import NOT_KEPT
from foldwise.core.evidence.champion_comparison import ChampionComparison
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.special_uses import special_uses
from foldwise.core.preprocessing.expressions import PERIODS
from foldwise.core.table import Column
from foldwise.core.wording import counted, listing, metric_name
from foldwise.report.drivers import UNSTABLE, UNSTABLE_VIF, is_unstable, strongest, term_label, vif_name
from foldwise.report.formats import capitalized, column_numbers, number, p_value, relativity, score, setting
from foldwise.report.text_table import TextTable

STATISTIC_NAMES = {
    "adjusted_r2": "Adjusted R2",
    "r2_uncentred": "Uncentred R2",
    "aic": "AIC",
    "bic": "BIC",
    "effective_dof": "Effective degrees of freedom",
    "noise_variance_ml": "Noise variance (maximum likelihood)",
    "noise_variance_unbiased": "Noise variance (unbiased)",
    "residual_dof": "Residual degrees of freedom",
    "f_p_value": "p-value of the F test",
    "pseudo_r2": "McFadden's pseudo R2",
    "likelihood_ratio_p_value": "p-value of the likelihood-ratio test",
    "std_errors": "Standard errors",
}


def metrics(evidence: Evidence) -> TextTable:
    """Return the table of each metric on held-out rows, on the training rows and for the baseline."""
    found = evidence.metrics
    columns = {
        "Held out": found.cv,
        "SD over folds": {name: sd for name, sd in found.cv_std.items() if name not in found.pooled},
        "Training rows": found.train,
        "Baseline": found.baseline,
    }
    columns = {heading: values for heading, values in columns.items() if values}
    rows = [
        (capitalized(metric_name(name)), *(score(values.get(name)) for values in columns.values()))
        for name in found.cv
    ]
    note = ""
    if "inertia" in found.cv:
        note = "The last two metrics grow with the number of rows, so they are smaller on a held-out fold."
    weight = evidence.experiment.weight
    if weight:
        note += f" Rows are weighted by {weight}."
    return TextTable(["Metric", *columns], rows, note=note)


def coefficients(evidence: Evidence) -> TextTable:
    """Return the table of the coefficients, with the strongest first and the intercept last."""
    terms = [*strongest(evidence), *(row for row in evidence.fit.coefficients if not row.columns)]
    has_classes = evidence.task.has_classes
    columns = {
        "Odds ratio per SD or level" if has_classes else "Coefficient per SD or level": [
            number(row.odds_ratio if has_classes else row.standardized) if row.columns else ""
            for row in terms
        ],
        "Log-odds per unit" if has_classes else "Per unit": [number(row.estimate) for row in terms],
    }
    multiplies = evidence.model.family.takes_exposure
    if multiplies:
        columns = {
            "Relativity per SD or level": [
                relativity(row.standardized) if row.columns else "" for row in terms
            ],
            "Log per unit": columns["Per unit"],
            "Relativity per unit": [relativity(row.estimate) for row in terms],
        }
    if any(row.std_error is not None for row in terms):
        format_bound = relativity if multiplies else number
        columns["95% interval"] = [
            number(None)
            if row.ci_low is None
            else f"{format_bound(row.ci_low)} to {format_bound(row.ci_high)}"
            for row in terms
        ]
        columns["p-value"] = [p_value(row.p_value) for row in terms]
    else:
        heading = "SD over folds (log scale)" if multiplies else "SD over folds"
        columns[heading] = [number(row.fold_std, 2) for row in terms]
    if any(row.vif is not None for row in terms):
        columns[vif_name(evidence, terms)] = ["" if row.vif is None else number(row.vif, 3) for row in terms]
    note = (
        "For a number, the first figure is the effect of a rise of one standard deviation (SD). For a level "
        "of a category, it is the effect compared with the reference level. For a number with only two "
        "values, it is the effect of going from one to the other, although the JSON gives that per SD. The "
        "other figures are in the term's own units."
    )
    if "Adjusted VIF" in columns:
        note += (
            " The adjusted VIF (variance inflation factor) is that of the collinearity check. It leaves out "
            "the indicators of blanks, and indicators that duplicate others. The JSON's vif includes them."
        )
    if multiplies:
        per = f" per {evidence.experiment.exposure}" if evidence.experiment.exposure else ""
        note += f" A relativity multiplies the expected {evidence.experiment.target}{per}."
    if any(map(is_unstable, terms)):
        note += (
            f" {UNSTABLE} Unstable: this term is collinear with others (VIF above {UNSTABLE_VIF}), so its "
            "size and even its sign could change with new data."
        )
    return TextTable(
        ["Term", *columns], list(zip(map(term_label, terms), *columns.values(), strict=True)), note=note
    )


def columns(evidence: Evidence) -> TextTable:
    """Return the table of how each column is treated.

    Columns that the model does not learn from come first, since they are the ones to question.
    """
    model = evidence.model
    rows = []
    learned = model.encoding.describe()
    uses = special_uses(model) if evidence.experiment.study_kind.fits_source_rows else {}
    # The features that were not kept have a table of their own.
    listed = [
        column for column in evidence.data.profile.columns if evidence.data.roles[column.name] != NOT_KEPT
    ]
    for column in sorted(listed, key=lambda each: evidence.data.roles[each.name].name == "feature"):
        role = evidence.data.roles[column.name]
        if uses.get(column.name):
            treatments = list(_special_treatments(evidence, column, uses[column.name]))
            if role.name == "time":
                treatments.insert(0, "orders the folds")
            treatment = capitalized("; ".join(treatments))
        elif role.name == "feature" and column.name in model.features.typed:
            treatment = "Passed to the Pipeline unchanged"
        elif role.name == "time" and column.name in uses:
            treatment = "Orders the folds, and is a feature too"
        elif role.name == "feature" and evidence.experiment.study_kind.fits_source_rows:
            treatment = capitalized("; ".join(_treatments(evidence, column.name, learned[column.name])))
        else:
            treatment = _role_in_words(evidence, role.name) + (f": {role.reason}" if role.reason else "")
        rows.append((column.name, column.kind, f"{column.missing:,}", treatment))
    return TextTable(["Column", "Kind", "Blanks", "Treatment"], rows, text_columns=(0, 1, 3))


def _role_in_words(evidence: Evidence, role: str) -> str:
    """Return the description of what is done with a column that has this role."""
    is_logged = evidence.model.features.family.log_target
    return {
        "target": "The target, fitted as its logarithm" if is_logged else "The target",
        "id": "Set aside as an identifier",
        "group": "Groups the rows: each group stays in one fold",
        "time": "Orders the folds",
        "series": "Names the series",
        "feature": "Used",
        "weight": "Weights the rows",
        "exposure": "The exposure: predictions are in proportion to it",
        "ignored": "Set aside",
    }[role]


def _special_treatments(evidence: Evidence, column: Column, uses: Sequence[str]) -> Iterator[str]:
    """Yield a clause for each way in which a date, a code, a text or a place is used."""
    features = evidence.model.features
    cycles = [use for use in uses if use in PERIODS]
    if cycles:
        without_zone = "in each row's local time" if column.offsets else "as written"
        clock = f"in the time zone {column.zone}" if column.zone else without_zone
        yield f"{listing(cycles)}, {clock}"
    if "elapsed time" in uses:
        yield "elapsed time"
    if "trend" in uses:
        yield "its trend is carried forward"
    if "span" in uses:
        yield "the days between it and other dates"
    if "code" in uses:
        yield f"a code: each of its {len(features.levels[column.name]):,} levels has a shrunken effect"
    if "words" in uses:
        yield f"text: {len(features.words[column.name]):,} words and pairs of words have a weight each"
    if "place" in uses:
        place_columns = {name for place in features.places if column.name in place for name in place}
        [other] = place_columns - {column.name}
        yield f"forms a location together with {other}"


def _treatments(evidence: Evidence, name: str, learned: Mapping[str, Any]) -> Iterator[str]:
    """Yield a clause for each preprocessing step of a feature, given what the encoding `learned` of it."""
    encoding = evidence.model.encoding
    levels = learned.get("levels")
    if levels:
        yield counted(len(levels), "level") + ", plus one that pools the rare levels" * learned["pooled"]
        if evidence.data.profile.by_name[name].kind == "numeric":
            yield "its numbers are treated as codes"
        if encoding.basis.drop_first:
            yield f"the reference level is {levels[0] or 'blank'}"
        category = encoding.category(name)
        if category.fitted_as is not None:
            yield f"the rare levels count as the commonest, {category.fitted_as or 'blank'}"
        return
    transform = encoding.features.transforms.get(name)
    if transform:
        yield f"transformed by {transform}"
    if name in evidence.data.blanks:
        yield "blanks are filled with the mean"
    for code in encoding.features.missing_codes.get(name, ()):
        yield f"{spelling(code)} is taken for a missing value"
    mean = learned["mean"]
    deviation = learned["deviation"]
    # The values around the mean tell a year from an amount of the same size.
    facts = f"mean {column_numbers([mean, mean - deviation, mean + deviation])[0]}, SD {number(deviation)}"
    yield f"{'standardized' if encoding.basis.standardize else 'not scaled'} ({facts})"


def champion(evidence: Evidence, comparison: ChampionComparison) -> TextTable:
    """Return the table that compares this model with the champion, for Evidence that holds no diff."""
    rows = [
        ("Model", comparison.model, evidence.model.spec.name),
        ("Rows", f"{comparison.rows_used:,}", f"{evidence.data.rows_used:,}"),
    ]
    own = evidence.judged_metrics
    if comparison.metric in own:
        label = f"{capitalized(metric_name(comparison.metric))}, each on its own data"
        rows.append((label, score(comparison.score), score(own[comparison.metric])))
    note = (
        f"This model does not use the champion's {listing(comparison.dropped, 10)}."
        if comparison.dropped
        else ""
    )
    return TextTable(["Measure", f"Version {comparison.version}", "This model"], rows, note=note)


def statistics(evidence: Evidence) -> dict[str, str]:
    """Return the statistics that are particular to the model, such as its AIC, as text by their labels."""
    return {
        STATISTIC_NAMES.get(key, capitalized(key.replace("_", " "))): (
            f"{len(value):,} of {evidence.n_terms:,}" if isinstance(value, list | tuple) else setting(value)
        )
        for key, value in evidence.fit.statistics.items()
        if value is not None
    }


def settings(evidence: Evidence) -> str:
    """Return the model's settings on one line, without those that are unset."""
    given = {key: value for key, value in evidence.model.params.items() if value is not None and value != {}}
    return "; ".join(f"{key} = {setting(value)}" for key, value in given.items())
