"""Tables whose figures are declared as cells, and filled in from the runner's scores."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from statistics import stdev
from typing import Any, NamedTuple, Self

from viewtrace.experiments.cells import Cell, Choices, Score
from viewtrace.experiments.splits import Shuffled, Split

MARGIN = 2  # points by which a figure may lie below the paper's before it is marked
_SYMBOLS = {"winners": "K", "memory": "T"}


class Figure(NamedTuple):
    """A figure in per cent."""

    value: float
    spread: float | None = None  # the standard deviation over folds or seeds
    choice: str = ""  # the setting that was best on the test set
    is_below_paper: bool = False  # by more than `MARGIN`

    def __str__(self) -> str:
        spread = "" if self.spread is None else f" ± {self.spread:.1f}"
        choice = f" ({self.choice})" if self.choice else ""
        return f"{self.value:.2f}{spread}{choice}{' *' * self.is_below_paper}"


@dataclass(frozen=True)
class Measure:
    """A cell's accuracy.

    Attributes:
        choices: values to try for some parameters. The best counts, as in the papers.
        splits: folds or seeds, whose answers are pooled. By default just the cell's own split.
        label: count only the images of this label.
    """

    cell: Cell
    choices: Choices = ()
    splits: tuple[Split, ...] = ()
    label: str | None = None

    def best_of(self, **choices: Iterable[Any]) -> Self:
        return replace(self, choices=tuple((name, tuple(values)) for name, values in choices.items()))

    @property
    def single(self) -> Self:
        return replace(self, cell=self.cell.single)

    def apply_seed(self, seed: int) -> Self:
        """A copy with `random_state=seed`, and with shuffles that no other seed has."""
        splits = (
            replace(split, seed=split.seed + seed * len(self.splits))
            if isinstance(split, Shuffled)
            else split
            for split in self.splits
        )
        return replace(self, cell=self.cell.using(random_state=seed), splits=tuple(splits))

    def list_options(self) -> Iterator[tuple[str, list[Cell]]]:
        """Each choice's description, with its cell for each split."""
        for setting in product(*([(name, each) for each in values] for name, values in self.choices)):
            varied = (
                pair for pair, (_, values) in zip(setting, self.choices, strict=True) if len(values) > 1
            )
            description = ", ".join(f"{_SYMBOLS.get(name, name)}={value}" for name, value in varied)
            cell = self.cell.using(**dict(setting))
            if (
                len(self.splits) < 2 and self.label is None
            ):  # Then one cell's errors decide which choice is best.
                cell = replace(cell, choices=self.choices)
            yield description, [cell.on(split) for split in self.splits or [cell.split]]

    def compute_figure(self, scores: Mapping[Cell, Score]) -> Figure:
        figures = (
            self._pool_scores([scores[cell] for cell in cells], description)
            for description, cells in self.list_options()
        )
        return max(figures, key=lambda figure: figure.value)

    def _pool_scores(self, scores: list[Score], choice: str) -> Figure:
        counted = ([score[label] for label in score if self.label in (None, label)] for score in scores)
        correct_counts, totals = zip(
            *(map(sum, zip(*pairs, strict=True)) for pairs in counted if pairs), strict=True
        )
        rates = [100 * correct / total for correct, total in zip(correct_counts, totals, strict=True)]
        return Figure(
            100 * sum(correct_counts) / sum(totals), stdev(rates) if len(rates) > 1 else None, choice
        )


class Column(NamedTuple):
    """Figures to measure, or to quote from the paper. None is a gap."""

    group: str  # a heading that neighbouring columns may share
    title: str
    entries: Sequence[Measure | float | None]
    paper: Sequence[float | None] = ()  # the reference values; it gets a column of its own


class Series(NamedTuple):
    """A column with its figures."""

    group: str
    title: str
    figures: list[Figure | None]
    is_quoted: bool


class Table(NamedTuple):
    row_title: str
    rows: Sequence[str]
    columns: Sequence[Column]
    caption: str = ""

    def list_cells(self) -> list[Cell]:
        measures = (each for column in self.columns for each in column.entries if isinstance(each, Measure))
        return [cell for measure in measures for _, cells in measure.list_options() for cell in cells]

    def compute_series(self, scores: Mapping[Cell, Score]) -> list[Series]:
        def figure(entry: Measure | float | None, paper: float | None = None) -> Figure | None:
            if not isinstance(entry, Measure):
                return None if entry is None else Figure(entry)
            measured = entry.compute_figure(scores)
            return measured._replace(
                is_below_paper=paper is not None and round(paper - measured.value, 2) > MARGIN
            )

        series = []
        for group, title, entries, paper in self.columns:
            if paper:
                series.append(Series(group, "paper", [figure(each) for each in paper], True))
            pairs = zip(entries, paper or [None] * len(self.rows), strict=True)
            is_quoted = not any(isinstance(entry, Measure) for entry in entries)
            series.append(Series(group, title, [figure(*pair) for pair in pairs], is_quoted))
        return series


class Experiment(NamedTuple):
    title: str
    protocol: str
    tables: Sequence[Table]

    def list_cells(self) -> list[Cell]:
        return [cell for table in self.tables for cell in table.list_cells()]

    def apply_seed(self, seed: int) -> Self:
        def seed_column(column: Column) -> Column:
            entries = (
                each.apply_seed(seed) if isinstance(each, Measure) else each for each in column.entries
            )
            return column._replace(entries=list(entries))

        return self._replace(
            tables=[table._replace(columns=list(map(seed_column, table.columns))) for table in self.tables]
        )

    def drop_method(self, method: str) -> Self:
        """A copy without the columns that measure `method`."""

        def is_kept(column: Column) -> bool:
            return not any(
                isinstance(each, Measure) and each.cell.method == method for each in column.entries
            )

        return self._replace(
            tables=[table._replace(columns=list(filter(is_kept, table.columns))) for table in self.tables]
        )

    def list_sets(self) -> list[str]:
        return list(dict.fromkeys(cell.data for cell in self.list_cells()))


def list_records(experiments: Mapping[str, Experiment], scores: Mapping[Cell, Score]) -> list[dict[str, Any]]:
    """One flat record for each figure, for CSV and JSON."""
    return [
        {
            "experiment": name,
            "table": table.caption,
            "row": row,
            "group": series.group,
            "column": series.title,
            "accuracy": round(figure.value, 2),
            "sd": None if figure.spread is None else round(figure.spread, 2),
            "choice": figure.choice,
            "is_quoted": series.is_quoted,
            "is_below_paper": figure.is_below_paper,
        }
        for name, experiment in experiments.items()
        for table in experiment.tables
        for series in table.compute_series(scores)
        for row, figure in zip(table.rows, series.figures, strict=True)
        if figure
    ]


def format_legend(experiments: Iterable[Experiment], scores: Mapping[Cell, Score]) -> str:
    """How to read these experiments' tables."""
    series = [
        each
        for experiment in experiments
        for table in experiment.tables
        for each in table.compute_series(scores)
    ]
    figures = [figure for each in series for figure in each.figures if figure]
    sentences = {
        'Per cent right. "Single" is each image on its own; "in sequence", earlier images feed back.': True,
        '"Paper" and "quoted" are from Lessmann & Würtz (2014).': any(each.is_quoted for each in series),
        "± is the standard deviation over folds or seeds.": any(each.spread is not None for each in figures),
        "A setting in brackets was the best on the test set.": any(each.choice for each in figures),
        f"* is more than {MARGIN} points below the paper.": any(each.is_below_paper for each in figures),
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)
