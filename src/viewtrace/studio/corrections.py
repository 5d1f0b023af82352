"""Corrections: clips of one frame, which replace the earlier corrections that they contradict."""

import re
import zlib
from copy import copy
from dataclasses import replace

from viewtrace.media.clips import Label
from viewtrace.media.images import Box
from viewtrace.models.base import OnlineEstimator
from viewtrace.models.editing import ClipInfo, GalleryEstimator
from viewtrace.ops.views import compute_overlap
from viewtrace.studio.clips import Selection, Uploads, create_clips
from viewtrace.studio.schemas import CorrectionResponse
from viewtrace.studio.training import train_object

# A correction's clip source has the image's checksum and the box, so both survive undo and restart.
_SOURCE_PATTERN = re.compile(r"Correction (?P<checksum>[0-9a-f]{8})(?: (?P<box>-?\d+(?:,-?\d+){3}))?")
_MIN_BOX_OVERLAP = 0.5  # IoU of two boxes on the same object


def apply_correction(
    model: OnlineEstimator, label: Label, uploads: Uploads, box: Box | None, view_id: str | None
) -> CorrectionResponse:
    """`view_id` is that of the recognition which is being corrected."""
    checksum = f"{zlib.crc32(next(iter(uploads)).read_bytes()):08x}"
    source = f"Correction {checksum} {','.join(map(str, box or ()))}".strip()
    clips = create_clips(label, uploads, Selection(box) if box else None)
    response = train_object(model, [replace(clip, source=source) for clip in clips])
    replaced_labels = []
    if isinstance(model, GalleryEstimator):
        for clip in model.list_clips():
            if clip.label == label or not (earlier := _SOURCE_PATTERN.fullmatch(clip.source)):
                continue
            is_same_image, caused_error = earlier["checksum"] == checksum, view_id in clip.view_ids
            if (is_same_image and _is_same_region(earlier["box"], box)) or (
                caused_error and (is_same_image or _is_duplicate(model, clip, label))
            ):
                model.remove_clip(clip.clip_id)
                replaced_labels.append(clip.label)
    return CorrectionResponse(**dict(response), replaced_labels=replaced_labels)


def _is_same_region(earlier_box: str | None, box: Box | None) -> bool:
    if earlier_box is None or box is None:
        return earlier_box is None and box is None
    left, top, right, bottom = map(int, earlier_box.split(","))
    return compute_overlap((left, top, right, bottom), box) >= _MIN_BOX_OVERLAP


def _is_duplicate(model: GalleryEstimator, clip: ClipInfo, label: Label) -> bool:
    """Whether `clip` would add no view to `label`, as with two frames of a static scene."""
    relabelled = copy(model).relabel_clip(clip.clip_id, label)
    return len(relabelled.list_clips(label)) == len(model.list_clips(label))
