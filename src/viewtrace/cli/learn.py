"""`viewtrace learn`"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import viewtrace
from viewtrace.cli.arguments import Jobs, Overwrite, Scheduler, check_model_output, save_new_model
from viewtrace.cli.model_summary import format_object_count, warn_about_confusable_pairs
from viewtrace.cli.terminal import clamp_progress, create_progress_bar, print_message, print_warning
from viewtrace.models.labels import parse_label
from viewtrace.models.methods import Method, get_estimator_class
from viewtrace.reports.text import format_count
from viewtrace.runtime.errors import InputError
lazy from viewtrace.cli.cluster_training import fit_on_cluster
lazy from viewtrace.media.clips import AnnotatedFrame, Clip
lazy from viewtrace.media.layouts import find_files, normalize_label
lazy from viewtrace.media.outputs import write_image
lazy from viewtrace.media.video import read_background_frames
lazy from viewtrace.models import file
lazy from viewtrace.reports.contact_sheet import ContactSheet


class Roll(StrEnum):
    any = "any"


def learn(
    sources: Annotated[
        list[Path] | None,
        typer.Argument(help="A directory with a subdirectory or video per object, or videos named by label."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="MODEL", help="Write a new model.")
    ] = None,
    add_to: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Teach an existing model more.")
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="NAME", help="All sources show this one object.")
    ] = None,
    box: Annotated[
        str | None, typer.Option(metavar="X,Y,W,H", help="Where the object is in the first frame, in pixels.")
    ] = None,
    background: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH",
            help="An image, video or directory of scenes with none of the objects. Repeatable.",
        ),
    ] = None,
    method: Annotated[
        Method | None, typer.Option(help="The default recognizer, or one of the papers' networks.")
    ] = None,
    roll: Annotated[
        Roll | None, typer.Option(help="Try eight angles. The default features need no such help.")
    ] = None,
    features: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="mobilenetv3 (the default), learned, dinov2, or a directory of weights; "
            "for tcg and tcn the default is parquet, and there is also square.",
        ),
    ] = None,
    no_view_thumbnails: Annotated[
        bool,
        typer.Option(
            "--no-view-thumbnails",
            help="Store no image of each view. With --add-to, also delete the old ones.",
        ),
    ] = False,
    overwrite: Overwrite = False,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Learn objects from videos and images."""
    path = output or add_to
    if path is None or (output and add_to):
        raise typer.BadParameter("give either -o MODEL for a new model, or --add-to MODEL.")
    if not (sources or (add_to and background)):
        raise typer.BadParameter("give the videos, images or directories to learn from.")
    if add_to and features is not None:
        raise typer.BadParameter(
            "a model keeps the features that it was made with: leave this out, or make a new model with -o.",
            param_hint="--features",
        )
    corners = _parse_box(box) if box else None
    if output:
        check_model_output(output, overwrite)
    if sources and scheduler is not None:  # Workers have different working directories.
        sources = [source.absolute() for source in sources]
    clips = viewtrace.find_clips(sources, label and normalize_label(label), corners) if sources else []
    background_files = [each for source in background or [] for each in find_files(source)]
    parameters = {"n_jobs": jobs} | ({"view_thumbnails": False} if no_view_thumbnails else {})

    if add_to:
        with file.updating(path) as model:
            _check_can_add(model, method, roll)
            clips = [replace(clip, label=parse_label(clip.label, model)) for clip in clips]
            sheet = _fit_model(model.set_params(**parameters), clips, background_files, scheduler)
    else:
        model = get_estimator_class(method or Method.recognizer)().set_params(**parameters)
        options = {"roll": roll and roll.value, "features": features}
        model.set_params(**{name: value for name, value in options.items() if value is not None})
        sheet = _fit_model(model, clips, background_files, scheduler)
        save_new_model(model, path, overwrite)

    labels = list(dict.fromkeys(clip.label for clip in clips))
    summary = _format_labels(labels) if labels else "the background"
    print_message(f"Learned {summary}. {format_object_count(model, path)}")
    warn_about_confusable_pairs(model, labels)
    if sheet.counts:
        _write_contact_sheet(sheet, path.with_name(f"{path.stem}.contact-sheet.png"))


def _write_contact_sheet(sheet: ContactSheet, path: Path) -> None:
    """A failure is only a warning, because the model has been saved."""
    try:
        write_image(sheet.draw(), path, compress_level=1)
    except InputError as error:
        print_warning(f"the model is saved, but its contact sheet is not. {error}")
    else:
        print_message(f"Check that it learned the right things: {path}")


def _format_labels(labels: list[Any]) -> str:
    """List the first four labels, which reveal a wrong directory layout."""
    names = ", ".join(map(str, labels[:4])) + ", …" * (len(labels) > 4)
    return f"{format_count(len(labels), 'object')} ({names})"


def _parse_box(text: str) -> tuple[int, int, int, int]:
    try:
        x, y, width, height = (round(float(part)) for part in text.split(","))
    except ValueError, OverflowError:
        raise typer.BadParameter("expected four numbers, as in 120,80,200,150.", param_hint="--box") from None
    return x, y, x + width, y + height


def _check_can_add(model: Any, method: Method | None, roll: Roll | None) -> None:
    class_name = type(model).__name__
    if not hasattr(model, "partial_fit"):
        raise InputError(f"A {class_name} learns all its objects at once: make a new model with -o.")
    if (method and get_estimator_class(method) is not type(model)) or (
        roll and getattr(model, "roll", None) != roll
    ):
        raise InputError(f"--method and --roll cannot change an existing model, and this one is {model!r}.")


def _fit_model(
    model: Any, clips: list[Clip], background_files: list[Path], scheduler: str | None
) -> ContactSheet:
    if background_files and not hasattr(model, "learn_background"):
        raise InputError(
            f"A {type(model).__name__} cannot learn --background scenes; the default method can."
        )
    if scheduler is not None and not hasattr(model, "merge"):
        raise InputError(f"A {type(model).__name__} cannot learn with --scheduler; the default method can.")
    with create_progress_bar() as bar:
        task = bar.add_task("Learning clips", total=len(clips) or None)

        def update_progress(clip_count: int) -> None:
            bar.update(task, completed=clamp_progress(clip_count, len(clips)))

        if not clips:
            sheet = ContactSheet()
        elif scheduler is None:
            sheet = _fit_locally(model, clips, update_progress)
        else:
            sheet = fit_on_cluster(model, clips, scheduler, update_progress)
        if background_files:
            bar.add_task("Learning the background", total=None)
            model.learn_background(read_background_frames(background_files))
    return sheet


def _fit_locally(model: Any, clips: list[Clip], on_progress: Callable[[int], None]) -> ContactSheet:
    sheet, finished_indices = ContactSheet(), set()

    def read_clip(index: int) -> Iterator[AnnotatedFrame]:
        yield from clips[index]
        finished_indices.add(index)
        on_progress(len(finished_indices))

    fit = model.partial_fit_clips if hasattr(model, "partial_fit") else model.fit_clips
    fit([replace(clip, read=partial(read_clip, index)) for index, clip in enumerate(clips)], sheet.add)
    return sheet
