"""Cell execution and table output for `reproduce` and `sweep`."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated

import typer

from viewtrace.cli.terminal import clamp_progress, create_progress_bar, print_message, print_table
lazy from viewtrace.datasets.collection import Collection
lazy from viewtrace.experiments.cells import Cell, Score
lazy from viewtrace.experiments.cluster import running_on
lazy from viewtrace.experiments.runner import run
lazy from viewtrace.experiments.store import Store
lazy from viewtrace.experiments.tables import Experiment, format_legend
lazy from viewtrace.reports.experiment_page import write_experiments

Cache = Annotated[
    Path | None,
    typer.Option(metavar="DIRECTORY", help="The cache directory for results. By default, the user's."),
]


def run_experiments(
    experiments: Iterable[Experiment],
    load: Callable[[str], Collection],
    cache: Path | None,
    scheduler: str | None,
    jobs: int | None,
) -> dict[Cell, Score]:
    with running_on(scheduler, jobs), create_progress_bar() as bar:
        task, last_step = bar.add_task("Starting", total=None), None

        def update_progress(description: str, completed: int, total: int) -> None:
            nonlocal last_step
            bar.update(task, description=description, completed=clamp_progress(completed, total), total=total)
            # Redirected output has no bar, so it gets a line for each tenth of a stage.
            if bar.disable and total and (step := (description, 10 * completed // total)) != last_step:
                last_step = step
                print_message(f"{description}: {completed}/{total}")

        return run(
            (cell for each in experiments for cell in each.list_cells()), load, Store(cache), update_progress
        )


def print_experiments(experiments: Mapping[str, Experiment], scores: Mapping[Cell, Score]) -> None:
    for name, experiment in experiments.items():
        print(f"{name}: {experiment.title}\n{experiment.protocol}\n")
        for table in experiment.tables:
            series = table.compute_series(scores)
            groups = [each.group for each in series]
            heading = [
                "" if group == previous else group
                for previous, group in zip(["", *groups], groups, strict=False)
            ]
            columns = [[table.row_title, *table.rows]]
            columns += [[each.title, *(figure or "-" for figure in each.figures)] for each in series]  # type: ignore[list-item]
            if table.caption:
                print(table.caption)
            print_table([*([["", *heading]] if any(heading) else []), *zip(*columns, strict=True)])
            print()
    print(format_legend(experiments.values(), scores))


def write_report(
    report: Path | None, title: str, experiments: Mapping[str, Experiment], scores: Mapping[Cell, Score]
) -> None:
    if report:
        write_experiments(report, title, experiments, scores)
        print_message(f"Wrote {report}.")
