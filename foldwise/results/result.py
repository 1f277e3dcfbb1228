"""Result and Comparison, the objects that the Python calls return."""

import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd

from foldwise.core import comparison, result
from foldwise.core.data.spellings import levels_lost_to_pandas
from foldwise.core.errors import InputError, suggestion
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import DATAFRAME, ReadOptions
from foldwise.core.finding import Finding
from foldwise.core.table import Table
from foldwise.forecasts import forecast
from foldwise.reading.addresses import last_written
from foldwise.reading.parsing.typed_table import source_rows_of
from foldwise.reading.requests import RequestReader
from foldwise.reading.sources import open_table
from foldwise.reading.table_sources import TableSources
from foldwise.report_file import require_html_name, write_report
from foldwise.results.given_tables import Source, path_or_frame
from foldwise.results.labels import Labels, traced_labels
from foldwise.results.out_of_fold import sampled
from foldwise.row_scoring import whole_numbers
from foldwise.scoring import Scorer


class Result(result.Result):
    """A cross-validated, checked model. A notebook displays it as its report."""

    def __init__(
        self,
        evidence: Evidence,
        findings: dict[str, Finding],
        out_of_fold: Callable[[], list[pd.DataFrame]] | None = None,
        labels: Labels | None = None,
        registry: dict[str, Any] | None = None,
        history: Callable[[], AbstractContextManager[Table]] | None = None,
        tables: TableSources | None = None,
    ) -> None:
        """Wrap a checked model. Users get a Result from `evaluate`, `run`, `load` or a Comparison.

        Args:
            evidence: The fitted model and all that cross-validation measured.
            findings: Each check's finding, by the check's name.
            out_of_fold: Loads the out-of-fold predictions. By default they come from the Evidence's sample.
            labels: Finds the index of the DataFrame that was trained on.
            registry: For a stored result, its name, version and run_id, and whether it was the champion when
                it was loaded.
            history: Opens the table that a forecast continues from.
            tables: Where the source and the further tables are. By default, where training found them.
        """
        super().__init__(evidence, findings)
        self._out_of_fold = out_of_fold or partial(sampled, evidence)
        self._labels = labels
        self.registry = registry
        self._history = history
        self._tables = tables or TableSources.of(evidence)

    @property
    def version(self) -> int | None:
        """The number of the registered version, or None for a result that is not stored."""
        return self.registry["version"] if self.registry else None

    @cached_property
    def model(self) -> Any:
        """The fitted scikit-learn pipeline. It takes rows as the source has them, and predicts."""
        from foldwise.saved_model import pipeline_of

        return pipeline_of(self.evidence)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as strict JSON values, as `--json` prints them."""
        return super().to_dict() | ({"registry": dict(self.registry)} if self.registry else {})

    def predict(
        self,
        rows: Source | None = None,
        interval: float | None = None,
        explain: bool = False,
        *,
        adverse: Any = None,
        reasons: int | None = None,
        read: Mapping[str, Any] | None = None,
        as_of: str | date | None = None,
        tables: Mapping[str, Source] | None = None,
    ) -> pd.DataFrame:
        """Return a DataFrame of predictions, with the columns that `foldwise predict` writes.

        The rows are read as the training table was. A pandas frame's index is kept, unless the experiment's
        `query` merges or stacks rows. New levels, and rows unlike the training rows, give warnings.

        Args:
            rows: The table to score, as a path or in memory. If the experiment has a `label`, leave it out to
                score every active entity, as of `as_of` or else the newest data.
            interval: The level of a prediction interval to add, such as 0.95. It is for regression only.
            explain: Whether to add the reasons for each prediction, such as its largest contributions.
            adverse: The bad outcome: a class or, for a numeric target, "high" or "low". Each row then gets
                the reasons that count towards that outcome.
            reasons: The most adverse reasons to give for a row, 4 by default. It needs `adverse`.
            read: Options for reading `rows`, such as {"sheet": "2024"}. They override those of training.
            as_of: The date to score as of, from the further tables' rows before it. It needs a further table
                with a `time`. A row that has a time of its own is scored as of that time.
            tables: Tables to use in place of the further tables of the same names. The name "source" replaces
                the table of entities.
        """
        source = None if rows is None else path_or_frame(rows)
        sources = self._sources(as_of, tables)
        scorer = Scorer(self.evidence, self.version, adverse=adverse, reasons=reasons, tables=sources)
        with scorer.open(source, ReadOptions.parse(dict(read or {}))) as table:
            scores = pd.concat(scorer.batches(table, interval=interval, explain=explain), ignore_index=True)
            for warning in scorer.warnings(table):
                warnings.warn(warning, stacklevel=2)
            return scores.set_axis(_index_like(source, table, scorer))

    def features(
        self,
        rows: Source | None = None,
        *,
        read: Mapping[str, Any] | None = None,
        as_of: str | date | None = None,
        tables: Mapping[str, Source] | None = None,
    ) -> pd.DataFrame:
        """Return the ids and the model's input columns for the rows that `predict` would score.

        The saved model accepts the returned DataFrame. A column that `query` redefines under its own name is
        left out, because the saved model would derive it a second time.

        Args:
            rows: The table, as a path or in memory. If the experiment has a `label`, leave it out to get
                every active entity.
            read: Options for reading `rows`, as for `predict`.
            as_of: The date to compute the features as of, as for `predict`.
            tables: Tables to use in place of those of the same names, as for `predict`.
        """
        source = None if rows is None else path_or_frame(rows)
        scorer = Scorer(self.evidence, tables=self._sources(as_of, tables))
        reader = RequestReader(scorer.model, optional=())
        with scorer.open(source, ReadOptions.parse(dict(read or {}))) as table:
            present = table.profile.by_name
            ids = [present[column.name] for column in scorer.carried if column.name in present]
            inputs = [column for column in scorer.model.inputs if not reader.takes_for_its_source(column)]
            names = list(dict.fromkeys(column.name for column in (*ids, *inputs)))
            features = pd.concat(table.batches(names), ignore_index=True).astype(whole_numbers(ids))
            features = features.set_axis(_index_like(source, table, scorer))
        utc_columns = {name: features[name].dt.tz_localize("UTC") for name in names if present[name].offsets}
        # As NaN, the saved model could not tell these blanks from a level that pandas.read_csv had lost.
        real_blanks = {
            column.name: features[column.name].astype(object).where(features[column.name].notna(), None)
            for column in inputs
            if levels_lost_to_pandas(column)
        }
        return features.assign(**utc_columns, **real_blanks)

    def _sources(self, as_of: str | date | None, tables: Mapping[str, Source] | None) -> TableSources:
        """Return where to read the tables from, with the caller's replacements and cut at `as_of`."""
        sources = self._tables.replaced_by(
            {name: path_or_frame(table) for name, table in (tables or {}).items()}
        )
        return sources if as_of is None else sources.replayed(as_of)

    def forecast(
        self, interval: float | None = None, future: Source | None = None, *, history: Source | None = None
    ) -> pd.DataFrame:
        """Return a DataFrame of each series' next periods, with the columns that `foldwise forecast` writes.

        Args:
            interval: The level of a prediction interval to add, such as 0.9.
            future: A table of the `known` columns' values in the periods to come. By default those values
                come from the history.
            history: A table to continue from, in place of the experiment's source. It is read as the source
                was.
        """
        self.evidence.experiment.study_kind.require("forecast", self.evidence.experiment.name)
        experiment = self._tables.experiment
        plans = None if future is None else path_or_frame(future)
        source = experiment.source if history is None else path_or_frame(history)
        if history is None and self._history:
            opened = self._history()
        elif isinstance(source, str):
            opened = open_table(experiment.changed(source=source), None, self._tables.frames)
        else:
            opened = open_table(experiment.changed(source=DATAFRAME), source, self._tables.frames)
        with opened as table:
            forecasted = forecast(
                self.evidence,
                table,
                future=plans,
                interval=interval,
                version=self.version,
                tables=self._tables,
                written_at=last_written(source),
            )
        for warning in forecasted.warnings:
            warnings.warn(warning, stacklevel=2)
        return forecasted.rows

    @property
    def coefficients(self) -> pd.DataFrame:
        """The coefficients, with a row for each term or, beyond two classes, for each term and class.

        The DataFrame is empty for a model that has no coefficients.
        """
        rows = pd.DataFrame(
            [vars(row) for row in self.evidence.fit.coefficients] or {"term": [], "estimate": []}
        )
        if rows.empty:
            return rows.set_index("term")
        rows = rows.drop(columns=["columns", "by_fold"]).dropna(axis=1, how="all")
        rows = rows.rename(columns={"label": "class"})
        index_columns = [key for key in ("term", "class") if key in rows]
        return rows.set_index(index_columns).astype(float)

    @property
    def importance(self) -> pd.DataFrame:
        """The features' importance, with a row for each feature and the most important first."""
        rows = pd.DataFrame(
            map(asdict, self.interpretation.importance),
            columns=["column", "share", "loss_increase", "std_error"],
        )
        return rows.set_index("column").dropna(axis=1, how="all")

    @property
    def checks(self) -> pd.DataFrame:
        """The findings, with a row for each check and the same fields as in the JSON."""
        rows = [finding.to_dict() for finding in self.findings.values()]
        table = pd.DataFrame(rows, pd.Index(self.findings, name="check"))
        return table.assign(status=table.status.map(str), classic_status=table.classic_status.map(str))

    @cached_property
    def out_of_fold(self) -> pd.DataFrame:
        """The out-of-fold predictions, in the table's order.

        Each row has its ids, and the prediction of the fold that did not train on it.
        """
        rows = pd.concat(self._out_of_fold()).sort_values("row", kind="stable")
        rows = rows.astype(whole_numbers(column for column in self.evidence.model.ids if column.name in rows))
        positions = rows["row"].to_numpy() - 1
        if self._labels is None:
            return rows.set_axis(positions)
        return rows.set_axis(self._labels(self.evidence.data.profile)[positions])

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write the HTML report.

        Args:
            path: The file to write or replace. Its name must end in .html or .htm.
        """
        from foldwise.report.advice import Invocation

        require_html_name(Path(path))
        write_report(self, Path(path), self.registry, Invocation(python=True))

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        dialect: str | None = None,
        table: str | Mapping[str, str] | None = None,
        points: float | None = None,
        odds: float | None = None,
        double: float | None = None,
    ) -> None:
        """Write the model as SQL, or as tables to apply by hand, as `foldwise export` does.

        `dialect` and `table` are for SQL. `points`, `odds` and `double` scale the scorecard of a two-class
        model, in .xlsx or .csv.

        Args:
            path: The file to write. Its ending gives the format: .sql, .xlsx or .csv.
            dialect: One of duckdb (the default), postgres, sqlite, bigquery, snowflake and spark.
            table: The database's name for the table that the SQL reads. A mapping gives its names for
                "source" and for the further tables.
            points: The score of a row whose odds are `odds`, 600 by default.
            odds: The odds against the positive class at which a row scores `points`, 50 (to 1) by default.
            double: The number of points that doubles those odds, 20 by default.
        """
        from foldwise.export import ScorecardScale, export

        export(
            self,
            Path(path),
            self.version,
            dialect=dialect,
            table=table,
            scale=ScorecardScale.asked(points, odds, double),
        )

    def __repr__(self) -> str:
        experiment = self.evidence.experiment
        metric = self.evidence.metrics.judged
        name = experiment.name + (f" version {self.version}" if self.version else "")
        score = f"{metric} {self.evidence.judged_metrics[metric]:.3f}"
        return f"<foldwise result of {name}: {experiment.model_name}, {score}, {self.verdict}>"

    def __str__(self) -> str:
        from foldwise.report.advice import Invocation
        from foldwise.report.terminal import summary

        return _as_text(summary(self, registry=self.registry, invocation=Invocation(python=True)))

    def _repr_html_(self) -> str:
        from foldwise.report.page import notebook_frame

        return notebook_frame(self)


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """The models of one task, ranked on the same folds. `comparison["ridge"]` is that model's Result."""

    _ranked: comparison.Comparison
    _results: dict[str, Result]

    @property
    def recommended(self) -> str | None:
        """The name of the simplest sound model that is as good as the best, or None if no model is sound."""
        return self._ranked.recommended.name if self._ranked.recommended else None

    @property
    def ranking(self) -> pd.DataFrame:
        """The ranking, with a row for each model and the best first.

        The column `tuned` holds the `params` that train that model again.
        """
        return pd.DataFrame(self.to_dict()["candidates"]).drop(columns="metrics").set_index("model")

    def to_dict(self) -> dict[str, Any]:
        """Return the ranking as strict JSON values, as `--json` prints them."""
        return self._ranked.to_dict()

    def __getitem__(self, model: str) -> Result:
        if model not in self._results:
            error = next((each.error for each in self._ranked.candidates if each.name == model), None)
            raise InputError(f"There is no result for {model!r}. {error or suggestion(model, self._results)}")
        return self._results[model]

    def __repr__(self) -> str:
        from foldwise.report.terminal import ranking

        return _as_text(ranking(self._ranked))


def _index_like(source: str | pd.DataFrame | None, table: Table, scorer: Scorer) -> pd.Index:
    """Return an index for the scored table, with the labels of the DataFrame that its rows came from."""
    n_rows = table.profile.n_rows
    if not isinstance(source, pd.DataFrame):
        return pd.RangeIndex(n_rows)
    if len(source) == n_rows and scorer.keeps_rows:
        return source.index
    return traced_labels(source.index, source_rows_of(table), n_rows)


def _as_text(renderable: Any) -> str:
    """Return what Rich would print for `renderable`, as text without colour."""
    from rich.console import Console

    console = Console(width=110, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        console.print(renderable)
    return captured.get().strip("\n")
