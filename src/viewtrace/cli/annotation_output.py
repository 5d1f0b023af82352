"""`viewtrace recognize --format coco|yolo`"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from viewtrace.cli.results import FrameResult
from viewtrace.cli.rows import Format
from viewtrace.media.annotations.writers import CocoWriter, ScoredBox, YoloWriter
from viewtrace.media.atomic_write import check_writable, replace_atomically
from viewtrace.media.outputs import has_content
from viewtrace.runtime.errors import InputError, prefix_errors


@contextmanager
def open_annotation_writer(
    output_format: Format, labels: Sequence[Any], include_unknown: bool, output: Path | None
) -> Iterator[Callable[[FrameResult], None]]:
    """Yield the function that adds an image. A COCO document is written when the block ends."""
    names = {label: str(label) for label in labels}
    if include_unknown:
        unknown_name = "unknown"
        while unknown_name in names:
            unknown_name += "_"
        names[None] = unknown_name
    class_indices = {label: index for index, label in enumerate(names)}
    writer: CocoWriter | YoloWriter
    if output_format is Format.yolo:
        assert output is not None
        writer = YoloWriter(list(names.values()), output)
    else:
        writer = CocoWriter(list(names.values()))
        _check_new_file(output)

    def add_image(result: FrameResult) -> None:
        boxes = [
            ScoredBox(class_indices[each.label], each.box, each.confidence)
            for each in result.recognitions
            if each.box and each.label in class_indices
        ]
        writer.add_image(Path(result.source), (result.image_width, result.image_height), boxes)

    yield add_image
    if isinstance(writer, CocoWriter):
        _write_document(writer.format_document(), output)


def _check_new_file(output: Path | None) -> None:
    if output:
        check_writable(output)
        if has_content(output):
            raise InputError(f"{output}: the file exists. Choose a new name, or move it.")


def _write_document(text: str, output: Path | None) -> None:
    if output is None:
        print(text)
        return
    _check_new_file(output)  # It may have been created since the start.
    with prefix_errors(output), replace_atomically(output) as temporary:
        temporary.write_text(text + "\n", "utf-8")
