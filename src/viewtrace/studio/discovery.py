"""An unlabelled video → groups of frames, and the groups that the user has labelled → training clips."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from fastapi import UploadFile
from PIL import Image

from viewtrace.media.clips import Clip, Label, split_clips
from viewtrace.media.images import composite_on_black
from viewtrace.media.thumbnails import pad_to_square
from viewtrace.media.video import decode_video
from viewtrace.models.base import OnlineEstimator
from viewtrace.models.discovery import check_video, discover_appearances, save_frame, select_frames
from viewtrace.models.labels import parse_label
from viewtrace.runtime.errors import prefix_errors
from viewtrace.server.uploads import store_uploads
from viewtrace.studio.schemas import DiscoveredGroup, LabelledClip, TrainedObject, encode_data_url
from viewtrace.studio.training import train_object
lazy from viewtrace.recognition.discovery_cuts import sample_indices

_THUMBNAIL_COUNT, _THUMBNAIL_SIDE = 8, 160


@contextmanager
def store_video_upload(upload: UploadFile) -> Iterator[Path]:
    with store_uploads([upload]) as (path,):
        if upload.content_type == "video/x-motion-jpeg":
            # Without this suffix, a first frame with Exif data is read as a photo.
            path = path.rename(path.with_suffix(".mjpeg"))
        check_video(path)
        yield path


def discover_groups(video: Path, frame_rate: float | None, n_jobs: int | None) -> list[DiscoveredGroup]:
    """`frame_rate` replaces the timestamps of `video`."""
    frames = decode_video(video)
    if frame_rate:
        frames = (decoded._replace(time=index / frame_rate) for index, decoded in enumerate(frames))
    appearances_by_group = defaultdict(list)
    for group, frame_indices in discover_appearances(video, frames, n_jobs):
        appearances_by_group[group].append(frame_indices)
    groups = list(appearances_by_group.values())
    samples = [sample_indices(np.concatenate(each), _THUMBNAIL_COUNT).tolist() for each in groups]
    thumbnails = {
        index: _encode_thumbnail(frame)
        for index, frame in select_frames(video, {index for sample in samples for index in sample})
    }
    return [
        DiscoveredGroup(appearances=appearances, thumbnails=[thumbnails[index] for index in sample])
        for appearances, sample in zip(groups, samples, strict=True)
    ]


def _encode_thumbnail(frame: np.ndarray) -> str:
    image = pad_to_square(Image.fromarray(composite_on_black(frame)), _THUMBNAIL_SIDE)
    return encode_data_url(np.asarray(image))


def extract_frames(video: Path, clips: Sequence[LabelledClip]) -> dict[int, Path]:
    """Save the frames of `clips` beside `video`, so that it is decoded once for all of them."""
    frames = select_frames(video, {index for clip in clips for index in clip.frame_indices})
    return {index: save_frame(frame, video.parent, index) for index, frame in frames}


def train_clips(
    model: OnlineEstimator, clips: Sequence[LabelledClip], frame_paths: dict[int, Path], source: str
) -> list[TrainedObject]:
    """Train on each label's clips. An error names the label, since all clips have one `source`."""
    clips_by_label: defaultdict[Label, list[Clip]] = defaultdict(list)
    for each in clips:
        label, paths = parse_label(each.label, model), [frame_paths[index] for index in each.frame_indices]
        (clip,) = split_clips(paths, [label] * len(paths))
        clips_by_label[label].append(replace(clip, source=source))
    objects = []
    for label, label_clips in clips_by_label.items():
        with prefix_errors(f"“{label}”"):
            objects.append(TrainedObject(label=label, new_views=train_object(model, label_clips).new_views))
    return objects
