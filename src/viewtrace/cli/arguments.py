"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

import viewtrace
from viewtrace.runtime.errors import InputError, prefix_errors
lazy from viewtrace.media.atomic_write import check_writable
lazy from viewtrace.media.outputs import has_content
lazy from viewtrace.models.base import Estimator
lazy from viewtrace.models.container import check_signature
lazy from viewtrace.models.editing import GalleryEstimator
lazy from viewtrace.models.file import lock_model_file
lazy from viewtrace.reports.pages import check_page_path

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
Jobs = Annotated[int | None, typer.Option(metavar="N", min=1, help="Threads to use. By default, all cores.")]
Scheduler = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS", help="Run on the Dask cluster with this scheduler, as in tcp://host:8786."
    ),
]
Threshold = Annotated[
    float | None,
    typer.Option(
        metavar="P", min=0, max=1, help='Say "unknown" below this confidence, instead of the model\'s.'
    ),
]
Features = Annotated[
    str,
    typer.Option(
        metavar="NAME", help="The backbone of a new model: mobilenetv3, learned, dinov2 or a directory."
    ),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the model that -o names.")]
Report = Annotated[Path | None, typer.Option(metavar="PAGE", help="Also write an HTML page with plots.")]


def check_report(report: Path | None) -> None:
    if report:
        check_page_path(report)


def check_model_output(path: Path, overwrite: bool) -> None:
    """Raise `InputError` unless a new model may be saved at `path`. `overwrite` replaces only a model."""
    check_writable(path)
    if has_content(path):
        with prefix_errors(f"{path} exists and is not replaced"):
            check_signature(path)
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Use --overwrite to replace it, or `learn --add-to` to extend it.")


def save_new_model(model: Estimator, path: Path, overwrite: bool) -> None:
    with lock_model_file(path):
        check_model_output(path, overwrite)  # Another process may have written `path` since the first check.
        model.save(path)


def require_gallery(model: Estimator, path: Path) -> GalleryEstimator:
    """Return `model`, which was loaded from `path`, or raise `InputError` if it stores no clips."""
    if not isinstance(model, GalleryEstimator):
        raise InputError(f"{path}: a {type(model).__name__} stores no clips or views; only a Recognizer does")
    return model


def load_for_inference(path: Path, jobs: int | None, threshold: float | None = None) -> Estimator:
    model = viewtrace.load(path).set_params(n_jobs=jobs)
    if not model.__sklearn_is_fitted__():
        raise InputError(f"{path}: the model knows no objects")
    with prefix_errors(path):
        if threshold is not None:
            model.set_params(threshold=threshold)
        model._check_features()  # Otherwise the error would be attributed to each input file.
    return model
