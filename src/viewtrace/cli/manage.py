"""`viewtrace info`, `forget`, `rename`, `remove` and `relabel`"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
lazy from rich.filesize import decimal

import viewtrace
from viewtrace.cli.arguments import Jobs, ModelFile, require_gallery
from viewtrace.cli.model_summary import list_labels
from viewtrace.cli.terminal import print_message, print_table
from viewtrace.models.labels import parse_label
from viewtrace.reports.text import escape_unprintable, format_count
from viewtrace.runtime.errors import InputError, prefix_errors
lazy from viewtrace.models.base import OnlineEstimator
lazy from viewtrace.models.editing import GalleryEstimator
lazy from viewtrace.models.file import updating


def info(
    model_file: ModelFile,
    clips: Annotated[bool, typer.Option("--clips", help="List the clips and the confusable pairs.")] = False,
    views: Annotated[bool, typer.Option("--views", help="Like --clips, with the id of each view.")] = False,
) -> None:
    """Show a model's kind, parameters and objects."""
    model = viewtrace.load(model_file)
    gallery_model = require_gallery(model, model_file) if clips or views else None
    labels = list_labels(model)
    print_table(
        [
            ["method", type(model).__name__],
            ["size", decimal(model_file.stat().st_size)],
            *([name, value] for name, value in model.get_params().items() if name != "n_jobs"),
            ["objects", len(labels)],
        ]
    )
    if gallery_model and labels:
        _print_clips(gallery_model, views)
        _print_confusable_pairs(gallery_model)
    else:
        for label in labels:
            print(f"  {escape_unprintable(label)}")


def forget(
    model_file: ModelFile,
    labels: Annotated[list[str], typer.Argument(help="The objects to remove.")],
    jobs: Jobs = None,
) -> None:
    """Remove objects from a model."""
    with updating(model_file) as model:
        if not isinstance(model, OnlineEstimator):
            raise InputError(f"A {type(model).__name__} cannot forget: learn a new model without the object.")
        model.set_params(n_jobs=jobs)
        for label in dict.fromkeys(parse_label(label, model) for label in labels):
            model.forget(label)
    print_message(f"Forgot {', '.join(labels)}.")


def rename(
    model_file: ModelFile,
    label: Annotated[str, typer.Argument(help="The object's present label.")],
    new_label: Annotated[str, typer.Argument(help="Its new one.")],
) -> None:
    """Give an object another label."""
    with updating(model_file) as model:
        model.rename(parse_label(label, model), parse_label(new_label, model))
    print_message(f"Renamed {label} to {new_label}.")


def remove(
    model_file: ModelFile,
    clip_ids: Annotated[
        list[str] | None, typer.Option("--clip", metavar="ID", help="A clip from `info --clips`. Repeatable.")
    ] = None,
    view_ids: Annotated[
        list[str] | None, typer.Option("--view", metavar="ID", help="A view from `info --views`. Repeatable.")
    ] = None,
    jobs: Jobs = None,
) -> None:
    """Remove clips or views from a model."""
    if bool(clip_ids) == bool(view_ids):
        raise typer.BadParameter("give either --clip ID or --view ID.")
    identifiers = dict.fromkeys(clip_ids or view_ids or ())
    summary = f"Removed {format_count(len(identifiers), 'clip' if clip_ids else 'view')}."
    with _edit_gallery(model_file, jobs, summary) as model:
        for identifier in identifiers:
            (model.remove_clip if clip_ids else model.remove_view)(identifier)


def relabel(
    model_file: ModelFile,
    clip_id: Annotated[str, typer.Argument(metavar="CLIP", help="A clip's id, from `info --clips`.")],
    label: Annotated[str, typer.Argument(help="The object that the clip shows, which may be a new one.")],
    jobs: Jobs = None,
) -> None:
    """Move a clip to another object."""
    with _edit_gallery(model_file, jobs, f"Moved clip {clip_id} to {label}.") as model:
        model.relabel_clip(clip_id, parse_label(label, model))


@contextmanager
def _edit_gallery(path: Path, jobs: int | None, summary: str) -> Iterator[GalleryEstimator]:
    """Like `updating`. After saving, print `summary` and the objects that the edit has removed."""
    with updating(path) as loaded_model:
        model = require_gallery(loaded_model, path).set_params(n_jobs=jobs)
        previous_labels = list_labels(model)
        with prefix_errors(path):
            yield model
    print_message(summary)
    for label in sorted(set(previous_labels).difference(list_labels(model))):
        print_message(f"Forgot {label}, which has no views left.")


def _print_clips(model: GalleryEstimator, include_views: bool) -> None:
    rows: list[list[object]] = [["label", "clip", "views", "source"]]
    for clip in sorted(model.list_clips(), key=lambda clip: clip.label):
        rows.append([clip.label, clip.clip_id, len(clip.view_ids), clip.source])
        if include_views:
            rows += [["", "", view_id, ""] for view_id in clip.view_ids]
    print()
    print_table(rows)


def _print_confusable_pairs(model: GalleryEstimator) -> None:
    pairs = model.find_confusable_pairs()
    print(f"\n{format_count(len(pairs), 'confusable pair')}")
    if pairs:
        rows = ([label, other_label, f"{similarity:.2f}"] for label, other_label, similarity in pairs)
        print_table([["label", "other label", "similarity"], *rows])
