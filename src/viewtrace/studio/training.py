"""Training on uploaded clips."""

import numpy as np

from viewtrace.media.clips import AnnotatedFrame, Clip
from viewtrace.models.base import Estimator, OnlineEstimator
from viewtrace.models.recognizer import Recognizer
from viewtrace.runtime.errors import InputError
from viewtrace.segmentation.backdrop import separate_backdrop
from viewtrace.segmentation.masks import downscale_frame
from viewtrace.studio.schemas import TrainingResponse, encode_data_url

MAX_THUMBNAILS = 48
_SEGMENTATION_SIDE = 192
_MIN_OBJECT_AREA_SHARE = 0.002


class NoObjectError(InputError):
    """A clip contains only a plain backdrop."""


def require_online_estimator(model: Estimator) -> OnlineEstimator:
    if not isinstance(model, OnlineEstimator):
        raise InputError(f"A {type(model).__name__} does not support incremental training or removal.")
    return model


def train_object(model: OnlineEstimator, clips: list[Clip]) -> TrainingResponse:
    for clip in clips:
        # A `Recognizer` would treat the backdrop as a close-up of the object, and learn all of it.
        if isinstance(model, Recognizer) and all(map(_is_empty_frame, clip)):
            raise NoObjectError(f"{clip.source}: no object was found, only a plain backdrop.")
    views = []
    model.partial_fit_clips(clips, lambda _, view: views.append(view))
    indices = np.linspace(0, len(views) - 1, min(len(views), MAX_THUMBNAILS)).round().astype(int)
    return TrainingResponse(
        new_views=len(views), pictures=[encode_data_url(views[index]) for index in indices]
    )


def _is_empty_frame(annotated: AnnotatedFrame) -> bool:
    if annotated.box or annotated.mask is not None or annotated.frame.shape[2] == 4:
        return False
    mask, is_plain = separate_backdrop(downscale_frame(annotated.frame, _SEGMENTATION_SIDE))
    return is_plain and mask.mean() < _MIN_OBJECT_AREA_SHARE
