"""Previews of what a recording in progress would teach."""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from threading import Lock

import numpy as np

from viewtrace.media.clips import AnnotatedFrame, Clip
from viewtrace.media.images import Box
from viewtrace.models.base import OnlineEstimator
from viewtrace.models.labels import parse_label
from viewtrace.models.recognizer import Recognizer
from viewtrace.segmentation.masks import downscale_frame
from viewtrace.segmentation.pipeline import segment_clip
from viewtrace.segmentation.tracking import BoxTracker
from viewtrace.studio.clips import Selection, Uploads, create_clips
from viewtrace.studio.schemas import PreviewResponse, TrainingResponse, encode_data_url
from viewtrace.studio.training import NoObjectError, train_object

SATURATION_FRAME_COUNT = 16  # consecutive frames that add no view
_HIGHLIGHT_SIDE = 320


class TrainingPreview:
    """Trains a scratch model on a recording, one batch of frames at a time.

    The real model is trained on the complete clip, for which segmentation is more reliable.
    """

    def __init__(self, model: OnlineEstimator) -> None:
        self._model = copy(model).set_params(n_jobs=1)  # The other cores remain available for inference.
        self._redundant_frame_count = 0
        self._tracker: BoxTracker | None = None
        self._lock = Lock()

    def add_frames(self, label_text: str, uploads: Uploads, box: Box | None) -> PreviewResponse:
        """`box` applies to the recording's first frame."""
        with self._lock:
            selection = Selection(box) if box and not self._tracker else None
            clip, *_ = create_clips(parse_label(label_text, self._model), uploads, selection)
            frames = list(self._track_box(clip) if box else clip)
            if isinstance(self._model, Recognizer):  # The other estimators learn whole frames.
                segmented = segment_clip(frames, segments_photographs=False)
                frames = [AnnotatedFrame(each.frame, each.mask) for each in segmented]
            if frames:
                with suppress(NoObjectError):
                    response = train_object(self._model, [replace(clip, read=lambda: frames)])
                    return self._create_response(response, frames[-1], len(uploads))
            return PreviewResponse(new_views=0, pictures=[], enough=False, object_found=False, highlight=None)

    def _create_response(
        self, response: TrainingResponse, last: AnnotatedFrame, frame_count: int
    ) -> PreviewResponse:
        self._redundant_frame_count = 0 if response.new_views else self._redundant_frame_count + frame_count
        if last.mask is None:
            highlight = response.pictures[-1] if response.pictures else None
        else:
            dimmed = np.where(last.mask[..., None], last.frame[..., :3], last.frame[..., :3] // 4)
            highlight = encode_data_url(downscale_frame(dimmed, _HIGHLIGHT_SIDE))
        is_saturated = self._redundant_frame_count >= SATURATION_FRAME_COUNT
        return PreviewResponse(**dict(response), enough=is_saturated, object_found=True, highlight=highlight)

    def _track_box(self, clip: Clip) -> Iterator[AnnotatedFrame]:
        """Track the box across batches; a model tracks it only within one clip."""
        for frame, _, box in clip:
            if box:
                self._tracker = BoxTracker(frame[..., :3], box)
            elif self._tracker:
                box = self._tracker.update(frame[..., :3])
            if box:
                yield AnnotatedFrame(frame, box=box)
