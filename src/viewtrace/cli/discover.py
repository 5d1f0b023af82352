"""`viewtrace discover`"""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer
lazy import numpy as np

from viewtrace.cli.arguments import Jobs
from viewtrace.cli.terminal import create_progress_bar, print_message, print_table
from viewtrace.reports.text import format_count
from viewtrace.runtime.errors import InputError, prefix_errors
lazy from viewtrace.media.atomic_write import check_writable
lazy from viewtrace.media.file_types import list_visible_paths
lazy from viewtrace.media.images import composite_on_black
lazy from viewtrace.media.outputs import write_image
lazy from viewtrace.media.video import decode_video
lazy from viewtrace.models.discovery import check_video, discover_appearances, save_frame, select_frames
lazy from viewtrace.reports.contact_sheet import ContactSheet
lazy from viewtrace.runtime.temporary import create_temporary_directory

_SHEET_NAME = "groups.contact-sheet.png"  # `learn` skips a file with this ending.


def discover(
    video: Annotated[Path, typer.Argument(metavar="VIDEO", help="Objects, shown one after another.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIRECTORY", help="A new or empty directory.")
    ],
    jobs: Jobs = None,
) -> None:
    """Sort the frames of an unlabelled video into a directory for each object, for `learn`."""
    check_video(video)
    _prepare_output_directory(output)
    appearance_counts, image_counts = Counter[str](), Counter[str]()
    directories: dict[int, Path] = {}
    with create_progress_bar() as bar:
        frames = bar.track(decode_video(video), description="Reading frames")
        for group, frame_indices in discover_appearances(video, frames, jobs):
            label = f"group-{group:03}"
            appearance_counts[label] += 1
            image_counts[label] += len(frame_indices)
            directories |= dict.fromkeys(frame_indices, Path(label, f"appearance-{appearance_counts[label]}"))
        keyframes = bar.track(
            select_frames(video, set(directories)), len(directories), description="Writing frames"
        )
        _write_groups(keyframes, directories, output)

    rows = [(label, count, image_counts[label]) for label, count in appearance_counts.items()]
    print_table([("Group", "Appearances", "Images"), *rows])
    print_message(
        f"Wrote {format_count(len(rows), 'group')} to {output}. Check {output / _SHEET_NAME}, rename each "
        f"directory after its object, and give {output} to `viewtrace learn`."
    )


def _prepare_output_directory(directory: Path) -> None:
    if directory.exists() and (not directory.is_dir() or list_visible_paths(directory)):
        raise InputError(f"{directory} exists and is not an empty directory. Give -o another path.")
    with prefix_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
    check_writable(directory / _SHEET_NAME)


def _write_groups(
    keyframes: Iterable[tuple[int, np.ndarray]], directories: dict[int, Path], output: Path
) -> None:
    """Write each frame to the "group/appearance" in `directories` for its index.

    The groups are moved into `output` only once all are written, so a failed run leaves it empty.
    """
    sheet = ContactSheet()
    with create_temporary_directory(output) as temporary:
        for index, frame in keyframes:
            (directory := temporary / directories[index]).mkdir(parents=True, exist_ok=True)
            save_frame(frame, directory, index)
            sheet.add(directory.parent.name, composite_on_black(frame))
        _prepare_output_directory(output)  # Another process may have written to it since the first check.
        write_image(sheet.draw(), output / _SHEET_NAME)
        for label in sheet.counts:
            (temporary / label).rename(output / label)
