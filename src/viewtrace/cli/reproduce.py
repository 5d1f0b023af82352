"""`viewtrace reproduce`"""

import csv
import json
import sys
from collections.abc import Mapping
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from viewtrace.cli.arguments import Jobs, Report, Scheduler, check_report
from viewtrace.cli.experiment_runner import Cache, print_experiments, run_experiments, write_report
from viewtrace.cli.terminal import print_table
from viewtrace.models.methods import Method
from viewtrace.runtime.errors import InputError
lazy from viewtrace.experiments.cells import Cell, Score
lazy from viewtrace.experiments.papers import EXPERIMENTS
lazy from viewtrace.experiments.papers.sets import load_set
lazy from viewtrace.experiments.tables import Experiment, format_legend, list_records

_TITLE = "The papers' experiments"


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    markdown = "markdown"


def reproduce(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="NAME...", help="Experiments, such as tcg-5 for that table.")
    ] = None,
    list_names: Annotated[bool, typer.Option("--list", help="Name all experiments.")] = False,
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="DIRECTORY",
            help="A directory that holds the public sets. By default they are downloaded.",
        ),
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Fewer folds, seeds and values of K.")] = False,
    no_recognizer: Annotated[
        bool, typer.Option("--no-recognizer", help="Leave out the columns that measure `Recognizer`.")
    ] = False,
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, max=2**32 - 1, help="Seeds every model and shuffle.")
    ] = 0,
    output_format: Annotated[Format, typer.Option("--format", help="The output format.")] = Format.table,
    report: Report = None,
    cache: Cache = None,
    scheduler: Scheduler = None,
    jobs: Jobs = None,
) -> None:
    """Run the papers' experiments, and print our figures beside theirs."""
    if list_names:
        listed = ((name, declare(quick)) for name, declare in EXPERIMENTS.items())
        print_table([(name, each.title, ", ".join(each.list_sets())) for name, each in listed])
        return
    if not names:
        raise typer.BadParameter("name an experiment, as in tcg-5. --list shows them all.")
    for name in names:
        if name.lower() not in EXPERIMENTS:
            raise InputError(f"There is no experiment called {name!r}. There are {', '.join(EXPERIMENTS)}.")
    check_report(report)
    experiments = {name: EXPERIMENTS[name](quick).apply_seed(seed) for name in map(str.lower, names)}
    if no_recognizer:
        experiments = {name: each.drop_method(Method.recognizer) for name, each in experiments.items()}
    scores = run_experiments(experiments.values(), partial(load_set, directory=data), cache, scheduler, jobs)
    match output_format:
        case Format.table:
            print_experiments(experiments, scores)
        case Format.csv:
            records = list_records(experiments, scores)
            writer = csv.DictWriter(sys.stdout, records[0], lineterminator="\n")
            writer.writeheader()
            writer.writerows(records)
        case Format.json:
            print(json.dumps(list_records(experiments, scores), indent=2))
        case Format.markdown:
            options = ["--quick"] * quick + ["--no-recognizer"] * no_recognizer + [f"--seed {seed}"]
            _print_markdown(experiments, scores, options)
    write_report(report, _TITLE, experiments, scores)


def _print_markdown(
    experiments: Mapping[str, Experiment], scores: Mapping[Cell, Score], options: list[str]
) -> None:
    command = " ".join(["viewtrace reproduce", *experiments, *options, "--format markdown"])
    lines = [f"# {_TITLE}", "", f"Written by `{command}`.", "", format_legend(experiments.values(), scores)]
    for name, experiment in experiments.items():
        lines += ["", f"## {experiment.title} (`{name}`)", "", experiment.protocol]
        for table in experiment.tables:
            columns = [[table.row_title, "---", *table.rows]]
            for group, title, figures, _ in table.compute_series(scores):
                heading = f"{group}: {title}" if group else title
                columns.append([heading, "---", *(str(figure or "-") for figure in figures)])
            lines += ["", table.caption] if table.caption else []
            lines += ["", *(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))]
    print("\n".join(lines).replace("*", "\\*"))
