"""Uploaded files and a user-drawn box → training clips."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from fastapi import UploadFile

from viewtrace.media.clips import AnnotatedFrame, Clip, Label, split_clips
from viewtrace.media.file_types import is_sidecar
from viewtrace.media.images import Box, DecodedFrame, as_decoded_frame, composite_on_black, scale_box
from viewtrace.media.video import decode_video, is_video, skip_duplicates
from viewtrace.segmentation.box import segment_box
from viewtrace.segmentation.masks import find_bounds
from viewtrace.server.uploads import store_uploads

type Uploads = dict[Path, PurePosixPath]  # temporary file → the client's name for it, in upload order


class Selection(NamedTuple):
    """A box that the user has drawn on one frame of the first file."""

    box: Box
    frame_width: int | None = None  # of the displayed frame; None if that had the original's size
    time: float = 0  # seconds from the start of a video; earlier frames are skipped


@contextmanager
def store_media_uploads(uploads: Sequence[UploadFile]) -> Iterator[Uploads]:
    """`store_uploads` without the sidecar files, unless there are no others."""
    uploads = [upload for upload in uploads if not is_sidecar(upload.filename or "")] or uploads
    with store_uploads(uploads) as paths:
        yield {path: PurePosixPath(each.filename or "") for path, each in zip(paths, uploads, strict=True)}


def create_clips(label: Label, uploads: Uploads, selection: Selection | None = None) -> list[Clip]:
    """The images form one clip, and each video another. A clip's source is the client's name for it."""
    paths = list(uploads)
    box = _fit_box(_decode_selected_frame(paths[0], selection.time), selection) if selection else None
    clips = split_clips(paths, [label] * len(paths), boxes=[box] + [None] * (len(paths) - 1))
    if selection and selection.time and is_video(paths[0]):
        clips[0] = replace(clips[0], read=lambda: _read_video_from(paths[0], selection.time, box))
    # The source of a clip of several images is their temporary directory.
    sources = [Path(clip.source) for clip in clips]
    image_names = [name for path, name in uploads.items() if path not in sources]
    return [
        replace(clip, source=_describe_files([uploads[source]] if source in uploads else image_names))
        for clip, source in zip(clips, sources, strict=True)
    ]


def _describe_files(names: Sequence[PurePosixPath]) -> str:
    first = names[0]
    if set(names) == {first}:
        return first.name
    return first.parent.name or f"{first.name} and {len(names) - 1} more"


def _decode_selected_frame(path: Path, time: float) -> np.ndarray:
    if not is_video(path):
        return as_decoded_frame(path, min_side=None).frame
    with closing(_seek_video(path, time)) as frames:
        return next(frames).frame


def _seek_video(path: Path, time: float) -> Generator[DecodedFrame]:
    """The full-size frames, from the one that a player displays at `time`."""
    frames = decode_video(path, min_side=None)
    displayed = first = next(frames)
    for decoded in frames:
        if decoded.time is None or decoded.time - (first.time or 0) > time + 1e-4:
            yield from chain([displayed, decoded], frames)
            return
        displayed = decoded
    yield displayed


def _read_video_from(path: Path, time: float, box: Box | None) -> Iterator[AnnotatedFrame]:
    for index, decoded in enumerate(skip_duplicates(_seek_video(path, time))):
        yield AnnotatedFrame(decoded.frame, box=None if index else box)


def _fit_box(frame: np.ndarray, selection: Selection) -> Box:
    """Scale the box to `frame` and shrink it to the object, whose size the model would overestimate."""
    scale = frame.shape[1] / (selection.frame_width or frame.shape[1])
    (clip,) = split_clips([frame], [0], boxes=[scale_box(selection.box, scale, scale)])
    ((_, _, box),) = clip  # clipped to the frame
    assert box is not None
    return find_bounds(segment_box(np.ascontiguousarray(composite_on_black(frame)), box))
