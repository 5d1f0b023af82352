"""Experiments' tables as an HTML page, each with plots."""

import os
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from viewtrace.experiments.cells import Cell, Score
from viewtrace.experiments.tables import Experiment, Series, Table, format_legend
from viewtrace.reports.pages import create_plot, escape_plot_text, write_page

_MAX_TICK_LENGTH = 14  # characters; rows with longer names are numbered


def write_experiments(
    path: str | os.PathLike, title: str, experiments: Mapping[str, Experiment], scores: Mapping[Cell, Score]
) -> None:
    sections = [
        (
            name,
            experiment,
            [_create_table_context(table, table.compute_series(scores)) for table in experiment.tables],
        )
        for name, experiment in experiments.items()
    ]
    legend = format_legend(experiments.values(), scores)
    write_page(path, "experiments.html", title=title, sections=sections, legend=legend)


def _create_table_context(table: Table, series: list[Series]) -> dict[str, Any]:
    groups = [(name, list(members)) for name, members in groupby(series, lambda each: each.group)]
    measured = [(name, members) for name, members in groups if not all(each.is_quoted for each in members)]
    plots = [(name, _plot_series(table, members)) for name, members in measured]
    return {"table": table, "series": series, "groups": groups, "plots": plots}


def _plot_series(table: Table, series: Sequence[Series]) -> Figure:
    fits = max(map(len, table.rows)) <= _MAX_TICK_LENGTH and all(map(_is_latin1, table.rows))
    axes = create_plot(table.row_title if fits else "Row", "% right")
    positions = np.arange(1, len(table.rows) + 1)
    # A line would suggest something between rows that are not steps along a scale.
    is_scale = all(row[0].isdigit() for row in table.rows)
    for each in series:
        values = [figure.value if figure else np.nan for figure in each.figures]
        style = {"color": "#71717a", "marker": "x"} if each.is_quoted else {"marker": "o", "markersize": 4}
        line = "none" if not is_scale else "--" if each.is_quoted else "-"
        axes.plot(positions, values, label=escape_plot_text(each.title), linestyle=line, **style)  # type: ignore[arg-type]
    if fits:
        axes.set_xticks(positions, map(escape_plot_text, table.rows), fontsize=8)
    else:
        axes.locator_params("x", integer=True)
    axes.set_xlim(0.5, len(positions) + 0.5)
    axes.legend(frameon=False)
    return axes.figure  # type: ignore[return-value]


def _is_latin1(text: str) -> bool:
    return all(ord(character) < 256 for character in text)
