"""Classification of the files in a directory: media, sidecars, and those that cannot be read."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePath

from natsort import natsorted, ns

from viewtrace.media.image_files import open_image
from viewtrace.media.video import is_video
from viewtrace.runtime.errors import InputError, prefix_errors

# In a directory, a file with one of these suffixes must be readable. Its content says which kind it is.
_IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".hif", ".avif", ".jp2"),
}
_VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".3gp", ".webm", ".mkv", ".avi", ".mts", ".m2ts"),
    *(".mpg", ".mpeg", ".wmv", ".flv", ".mjpeg", ".mjpg", ".h264", ".h265", ".hevc"),
}
# These parse as TIFF or MP4, but yield only a preview.
_RAW_SUFFIXES = {
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw", ".raw")
}
_SIDECAR_SUFFIXES = {
    *(".xmp", ".aae", ".pp3", ".dop"),  # photo editors' settings
    *(".thm", ".lrv", ".lrf", ".srt", ".vtt"),  # thumbnails, proxies and subtitles of videos
    *(".txt", ".md", ".json", ".jsonl", ".xml", ".csv", ".yaml", ".yml"),  # notes and annotations
    *(".tsv", ".names", ".labels"),
    ".viewtrace",
}
_SIDECAR_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "readme", "license"}
_OUTPUT_STEM_SUFFIXES = (".annotated", ".explained", ".contact-sheet")  # files that viewtrace writes
_CAMERA_STEM = re.compile(
    r"(IMG|VID|MVI|MVIMG|PXL|DSC[FN]?|DJI|GOPR)[_-]?E?\d{4}.*|\d{8}_\d{6}.*|[\dA-F]{8}(-[\dA-F]{4}){3}-.+",
    re.IGNORECASE,
)
_START_BYTES = 8192


def is_system_name(name: str) -> bool:
    """Whether a file or directory of this name is hidden, or belongs to the operating system."""
    return name.startswith(".") or name.lower() in _SIDECAR_NAMES


def is_sidecar(name: str | os.PathLike) -> bool:
    """Whether a file of this name holds metadata, or viewtrace's output, and is skipped without a warning."""
    path = PurePath(name)
    return (
        is_system_name(path.name)
        or path.suffix.lower() in _SIDECAR_SUFFIXES
        or path.stem.endswith(_OUTPUT_STEM_SUFFIXES)
    )


def list_visible_paths(directory: Path) -> list[Path]:
    with prefix_errors(directory):
        return sorted(path for path in directory.iterdir() if not is_system_name(path.name))


def sort_naturally(paths: Iterable[Path]) -> list[Path]:
    """Files are ordered by stem, so that "mug.jpg" comes before its copy "mug (2).jpg"."""
    return natsorted(paths, key=lambda path: path.name if path.is_dir() else path.stem, alg=ns.IGNORECASE)


def read_file_start(path: Path) -> str:
    """The ASCII characters at the start of a text file, in any encoding, to tell its format by."""
    with prefix_errors(path), path.open("rb") as file:
        return file.read(_START_BYTES).replace(b"\0", b"").decode("ascii", "ignore")


def has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in _IMAGE_SUFFIXES and not is_sidecar(path)


def has_media_suffix(path: Path) -> bool:
    return path.suffix.lower() in _IMAGE_SUFFIXES | _VIDEO_SUFFIXES and not is_sidecar(path)


def is_camera_raw(path: Path) -> bool:
    return path.suffix.lower() in _RAW_SUFFIXES


def has_camera_name(path: Path) -> bool:
    """Whether a camera generated the file's name, as in IMG_0001.MOV."""
    return _CAMERA_STEM.fullmatch(path.stem) is not None


def is_media(path: Path) -> bool:
    """Whether `path` is an image or a video, by its suffix or else by its content."""
    if has_media_suffix(path):
        return path.is_file() or not path.exists()  # A broken link is an error when it is read.
    if not path.is_file() or is_camera_raw(path):
        return False
    try:
        with open_image(path) as image:
            return image.format != "TIFF" or not path.suffix  # Other raw formats parse as TIFF too.
    except Exception:
        try:
            return is_video(path)
        except InputError:
            return False
