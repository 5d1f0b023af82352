"""`viewtrace sweep`"""

import csv
import sys
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import viewtrace
from viewtrace.cli.arguments import Jobs, Report, Scheduler, check_report
from viewtrace.cli.experiment_runner import Cache, print_experiments, run_experiments, write_report
from viewtrace.cli.terminal import create_progress_bar
from viewtrace.models.methods import Method
from viewtrace.reports.text import escape_formula
lazy from viewtrace.experiments.cells import Cell, Score
lazy from viewtrace.experiments.sweep import Sweep, parse_grid


class Format(StrEnum):
    table = "table"
    csv = "csv"


def sweep(
    sources: Annotated[list[Path], typer.Argument(help="Images and videos, laid out as for `learn`.")],
    method: Annotated[Method, typer.Option(help="The estimator to measure.")] = Method.recognizer,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=A,B", help="Values to try for a parameter. Repeatable."),
    ] = None,
    folds: Annotated[
        int | None,
        typer.Option(metavar="N", help="Folds of whole clips. By default 5, or the fewest clips of a label."),
    ] = None,
    test: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Test on these clips instead of cross-validating. Repeatable."),
    ] = None,
    frames: Annotated[
        int, typer.Option(metavar="N", min=1, help="The most frames to take from a clip, evenly spaced.")
    ] = 50,
    output_format: Annotated[Format, typer.Option("--format", help="The output format.")] = Format.table,
    report: Report = None,
    cache: Cache = None,
    scheduler: Scheduler = None,
    jobs: Jobs = None,
) -> None:
    """Measure every combination of some parameters on your own clips."""
    if test and folds is not None:
        raise typer.BadParameter("give either --folds or --test.")
    check_report(report)
    grid = parse_grid(assignments or [])
    clips, held_out = viewtrace.find_clips(sources), viewtrace.find_clips(test, split="test") if test else []
    with create_progress_bar() as bar:
        bar.add_task("Reading clips", total=None)
        plan = Sweep(method.value, grid, clips, held_out, folds, frames)
    experiments = {"sweep": plan.experiment}
    scores = run_experiments(experiments.values(), lambda _: plan.dataset, cache, scheduler, jobs)
    if output_format is Format.csv:
        _print_csv(plan, scores)
    else:
        print_experiments(experiments, scores)
    write_report(report, "A sweep", experiments, scores)


def _print_csv(plan: Sweep, scores: Mapping[Cell, Score]) -> None:
    series = plan.experiment.tables[0].compute_series(scores)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*plan.settings[0], "single", "single_sd", "in_sequence", "in_sequence_sd"])
    for row, setting in enumerate(plan.settings):
        numbers = [number for each in series if (figure := each.figures[row]) for number in figure[:2]]
        texts = ["" if number is None else f"{number:.2f}" for number in numbers]
        writer.writerow([*(escape_formula(str(value)) for value in setting.values()), *texts])
