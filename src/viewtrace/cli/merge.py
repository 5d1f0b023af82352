"""`viewtrace merge`"""

from pathlib import Path
from typing import Annotated

import typer

import viewtrace
from viewtrace.cli.arguments import Jobs, Overwrite, check_model_output, require_gallery, save_new_model
from viewtrace.cli.model_summary import format_object_count, list_labels, warn_about_confusable_pairs
from viewtrace.cli.terminal import print_message
from viewtrace.reports.text import format_count
from viewtrace.runtime.errors import InputError, prefix_errors


def merge(
    model_files: Annotated[
        list[Path], typer.Argument(metavar="MODEL...", help="The result has the first one's parameters.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The new model.")],
    overwrite: Overwrite = False,
    jobs: Jobs = None,
) -> None:
    """Combine models into a new one. Equal labels become one object."""
    if output.exists() and any(map(output.samefile, model_files)):
        raise InputError(f"{output} is one of the inputs, which are never changed. Give -o another path.")
    check_model_output(output, overwrite)
    models = (require_gallery(viewtrace.load(path), path) for path in model_files)
    merged, added_labels = next(models).set_params(n_jobs=jobs), set()
    for path, model in zip(model_files[1:], models, strict=True):
        with prefix_errors(f"{path} cannot be merged into {model_files[0]}"):
            merged.merge(model)
        added_labels.update(list_labels(model))
    save_new_model(merged, output, overwrite)
    print_message(f"Merged {format_count(len(model_files), 'model')}. {format_object_count(merged, output)}")
    warn_about_confusable_pairs(merged, added_labels)
