"""Directory layouts and annotated data sets → files in natural order, and labelled clips."""

import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from viewtrace.media.annotations.crops import create_clips
from viewtrace.media.annotations.datasets import (
    is_annotation_file,
    read_annotated_directory,
    read_annotation_file,
)
from viewtrace.media.annotations.file_index import IMAGE_DIRECTORY_NAMES
from viewtrace.media.annotations.records import AnnotatedImage
from viewtrace.media.clips import Clip, Label, escape_undecodable_bytes, normalize_label, split_clips
from viewtrace.media.file_types import (
    has_camera_name,
    is_camera_raw,
    is_media,
    is_sidecar,
    list_visible_paths,
    sort_naturally,
)
from viewtrace.media.images import Box, is_path
from viewtrace.media.splits import ALL_SPLIT_NAMES, SPLIT_NAMES, Split, choose_split_name
from viewtrace.media.urls import check_not_url
from viewtrace.media.video import is_video
from viewtrace.runtime.errors import InputError

Sources = str | os.PathLike | Iterable[str | os.PathLike]

_MAX_NAMED_PATHS = 10  # in one warning


class LabelledData(NamedTuple):
    files: list[tuple[Path, Label]]  # images and videos of one object each
    annotated_images: list[AnnotatedImage]


def find_clips(
    sources: Sources, label: Label | None = None, box: Box | None = None, *, split: Split = "train"
) -> list[Clip]:
    """The clips in some files and directories, for `fit_clips`. They are decoded only as they are learned.

    A directory holds a subdirectory for each label, with videos, frames or directories of frames in it;
    or a video for each label, named after it. A file given by itself is named after its label too.
    COCO, YOLO, Pascal VOC or a CSV of boxes, as a directory or an annotation file, gives a clip for each
    label, with a crop around each of its boxes.

    Args:
        label: everything found shows this one object, whatever the names and the annotations.
        box: the object's (left, top, right, bottom) in the first frame, if there is just one clip.
        split: in a directory of splits, "train" reads `train/`, and "test" reads `test/` or else `val/`.
    """
    files, annotated_images = find_labelled_data(sources, label, split)
    if box is not None and annotated_images:
        raise InputError("A box cannot be given for annotated images, which have their own boxes.")
    if not files:
        return create_clips(annotated_images)
    paths, labels = zip(*files, strict=True)
    boxes = [box] + [None] * (len(paths) - 1)
    clips = split_clips(paths, labels, sequences=[path.parent for path in paths], boxes=boxes)
    if box is not None and len(clips) > 1:
        raise InputError(f"A box marks the first frame of one clip, but there are {len(clips)} clips.")
    return clips + create_clips(annotated_images)


def find_labelled_data(sources: Sources, label: Label | None = None, split: Split = "train") -> LabelledData:
    """Each image or video of the layouts that `find_clips` describes, with its label or its boxes."""
    if split not in SPLIT_NAMES:
        raise InputError(f'`split` must be "train" or "test", not {split!r}.')
    files, annotated_images = data = LabelledData([], [])
    with _open_scanner() as scanner:
        for source in map(Path, [sources] if is_path(sources) else sources):  # type: ignore[list-item, arg-type]
            check_not_url(source)
            if is_annotation_file(source):
                if label is not None:
                    raise InputError(f"{source}: an annotation file has its own labels, so give no label")
                annotated_images += read_annotation_file(source, split, scanner.record_warning)
            elif label is not None:
                files += [(path, label) for path in scanner.find_files(scanner.select_split(source, split))]
            elif not source.is_dir():
                files.append((source, scanner.label_file(source)))
            elif images := read_annotated_directory(
                source, split, _find_split_directories(source).values(), scanner.record_warning
            ):
                annotated_images += images
            else:
                files += scanner.label_entries(scanner.select_split(source, split), split)
    if not (files or annotated_images):
        raise InputError("No files or directories were given.")
    return data


def find_files(source: Path) -> list[Path]:
    """The file itself, or the images and videos anywhere below a directory, in natural order."""
    check_not_url(source)
    with _open_scanner() as scanner:
        return scanner.find_files(source)


class _Scanner:
    """Traverses directories, and collects the paths to warn about."""

    def __init__(self) -> None:
        self.paths_by_warning: defaultdict[str, list[Path]] = defaultdict(list)

    def find_files(self, source: Path) -> list[Path]:
        files = list(self._walk_directory(source)) if source.is_dir() else [source]
        if not files:
            raise InputError(f"{source}: there are no images or videos in it")
        return files

    def select_split(self, source: Path, split: Split) -> Path:
        """The subdirectory for `split` if `source` is a directory of splits, and otherwise `source`."""
        if not (splits := _find_split_directories(source)):
            return source
        if (name := choose_split_name(split, splits)) is None:
            raise InputError(
                f"{source}: it has the splits {', '.join(splits)}, but no {split} split. "
                "To use one of those, give its directory."
            )
        self.record_warning(f"Only the {splits[name].name}/ split is read from", source)
        return splits[name]

    def label_entries(self, directory: Path, split: Split) -> list[tuple[Path, Label]]:
        entries = self._list_entries(directory)
        videos = {entry for entry in entries if not entry.is_dir() and is_video(entry)}
        image_stems = {entry.stem for entry in entries if not entry.is_dir() and entry not in videos}
        labelled_files: list[tuple[Path, Label]] = []
        for entry in entries:
            is_live_photo = entry.stem in image_stems and has_camera_name(entry)
            if entry in videos and not is_live_photo:
                labelled_files.append((entry, self.label_file(entry)))
            elif not entry.is_dir():
                self._record_skip(entry, "in no object's directory")
            elif files := list(self._walk_directory(self.select_split(entry, split), (directory.resolve(),))):
                labelled_files += [(path, normalize_label(entry.name)) for path in files]
            else:
                self._record_skip(entry, "no images or videos in it")
        if not labelled_files:
            raise InputError(
                f"{directory}: expected a directory or a video for each object in it. "
                "If its images all show one object, give that object's label (--label)."
            )
        if {str(label).lower() for _, label in labelled_files} <= IMAGE_DIRECTORY_NAMES:
            raise InputError(
                f"{directory}: it has {labelled_files[0][1]}/, but no COCO, Pascal VOC or CSV annotations, "
                "nor YOLO's with data.yaml or classes.txt. If it shows one object, give its label (--label)."
            )
        return labelled_files

    def label_file(self, path: Path) -> Label:
        if has_camera_name(path):
            self.record_warning("A camera's file name became a label (see --label):", path)
        return normalize_label(path.stem)

    def record_warning(self, message: str, path: Path) -> None:
        self.paths_by_warning[message].append(path)

    def _record_skip(self, path: Path, cause: str) -> None:
        self.record_warning(f"Input was skipped ({cause}):", path)

    def _walk_directory(self, directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
        if directory.resolve() in ancestors:  # a symbolic link cycle
            return
        ancestors += (directory.resolve(),)
        for entry in self._list_entries(directory):
            yield from self._walk_directory(entry, ancestors) if entry.is_dir() else [entry]

    def _list_entries(self, directory: Path) -> list[Path]:
        """The subdirectories and media files, in natural order."""
        paths = [path for path in list_visible_paths(directory) if path.is_dir() or not is_sidecar(path)]
        entries = [path for path in paths if path.is_dir() or is_media(path)]
        stems = {entry.stem for entry in entries if not entry.is_dir()}
        for path in sorted(set(paths).difference(entries)):
            if not (is_camera_raw(path) and path.stem in stems):  # A RAW+JPEG pair is one photo.
                self._record_skip(path, "not in a supported format")
        return sort_naturally(entries)


@contextmanager
def _open_scanner() -> Iterator[_Scanner]:
    """A scanner that warns at the end of the block, also after an error, which a skipped file may explain."""
    scanner = _Scanner()
    try:
        yield scanner
    finally:
        for message, paths in scanner.paths_by_warning.items():
            warnings.warn(f"{message} {_summarize_paths(paths)}", stacklevel=1)


def _summarize_paths(paths: list[Path]) -> str:
    summary = ", ".join(map(str, paths[:_MAX_NAMED_PATHS]))
    if remaining := Counter(path.suffix.lower() or "without a suffix" for path in paths[_MAX_NAMED_PATHS:]):
        counts = ", ".join(f"{count} {suffix}" for suffix, count in remaining.most_common(_MAX_NAMED_PATHS))
        summary += f" and {remaining.total()} more ({counts})"
    return escape_undecodable_bytes(summary)


def _find_split_directories(source: Path) -> dict[str, Path]:
    """The subdirectories by their names in lower case, if `source` is a directory of splits."""
    directories = _list_subdirectories(source) if source.is_dir() else []
    splits = {path.name.lower(): path for path in directories if path.name.lower() in ALL_SPLIT_NAMES}
    # An object may be called "train", so two of these three conditions must hold.
    is_nested = any(map(_list_subdirectories, splits.values()))
    return splits if (len(splits) > 1) + (len(splits) == len(directories)) + is_nested >= 2 else {}


def _list_subdirectories(directory: Path) -> list[Path]:
    return [path for path in list_visible_paths(directory) if path.is_dir()]
