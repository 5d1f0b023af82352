"""Output files carry a marker, so that a command replaces its earlier output and no other file."""

import os
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

from viewtrace.media.atomic_write import check_writable, replace_atomically
from viewtrace.runtime.errors import InputError, prefix_errors

#: Each format stores it in metadata within the first or last `_MARKER_RANGE` bytes. It must never change.
OUTPUT_MARKER = "viewtrace-generated-output"
_MARKER_RANGE = 4096


def check_output_path(path: str | os.PathLike) -> None:
    """Raise `InputError` unless `path` is writable, and is new, empty or marked. Call it before the work."""
    check_writable(path)
    with prefix_errors(path):
        if has_content(path) and not _has_marker(Path(path)):
            raise InputError("the file exists and is not marked as viewtrace's output. Move or delete it.")


def has_content(path: str | os.PathLike) -> bool:
    """Whether replacing `path` would lose data."""
    return Path(path).exists() and Path(path).stat().st_size > 0


def write_image(image: Image.Image, path: str | os.PathLike, **options: Any) -> None:
    """Write a marked PNG, JPEG or WebP file atomically. `options` are those of `Image.save`."""
    check_output_path(path)
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = OUTPUT_MARKER
    with prefix_errors(path), replace_atomically(path) as temporary:
        image.save(temporary, exif=exif, **options)


def mark_mp4(path: Path) -> None:
    """Append the marker as a `free` box, which players skip."""
    box = b"free" + OUTPUT_MARKER.encode()
    with prefix_errors(path), path.open("ab") as file:
        file.write((4 + len(box)).to_bytes(4) + box)


def _has_marker(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(_MARKER_RANGE)
        file.seek(max(0, path.stat().st_size - _MARKER_RANGE))
        return OUTPUT_MARKER.encode() in head + file.read()
