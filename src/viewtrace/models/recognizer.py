"""The default estimator."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import reduce
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np

from viewtrace.backbones.external import ExternalFeatures, FeatureFunction
from viewtrace.backbones.registry import create_backbone, restore_backbone
from viewtrace.media.clips import Clip, check_length
from viewtrace.media.collections import iterate_images
from viewtrace.media.images import as_decoded_frame
from viewtrace.media.thumbnails import decode_thumbnail
from viewtrace.models.base import OnView, Prediction
from viewtrace.models.editing import GalleryEstimator
from viewtrace.models.migration import migrate_calibration, migrate_gallery
from viewtrace.models.sklearn_protocol import accept_data_keywords
from viewtrace.ops.views import remove_colour
from viewtrace.recognition import storage
from viewtrace.recognition.background import describe_background
from viewtrace.recognition.calibration import check_calibration, load_shipped_calibration
from viewtrace.recognition.crops import embed_frame
from viewtrace.recognition.detection import Detection, suppress_overlaps
from viewtrace.recognition.detector import Detector
from viewtrace.recognition.evidence import align_nearest_view
from viewtrace.recognition.gallery import Gallery
from viewtrace.recognition.orientation import estimate_angle
from viewtrace.recognition.teaching import learn_clips
from viewtrace.recognition.thresholds import select_threshold
from viewtrace.recognition.tracking import Tracker
from viewtrace.recognition.unknown import find_other_objects
from viewtrace.recognition.view import format_view_id
from viewtrace.runtime.errors import InputError
from viewtrace.runtime.library_threads import limit_blas_threads, limit_opencv_threads
from viewtrace.runtime.parallel import limit_threads
from viewtrace.segmentation.masks import threshold_alpha

_ROLLS = {"upright": (0,), "any": tuple(range(0, 360, 45))}


class Recognizer(GalleryEstimator):
    """Learns objects from a few seconds of video or a few photos, and knows them from then on.

    Args:
        threshold: the confidence below which `recognize` says "unknown" and `locate` reports nothing.
        roll: "any" makes a backbone without rotation invariance try eight angles, where "upright" allows
            about 35°. The default backbone matches at any angle, and ignores it.
        n_jobs: the number of threads; None is every core.
        random_state: seeds the augmentation. None is the same as 0.
        features: the backbone. "mobilenetv3" is downloaded once; "learned" ships in the package; "dinov2"
            needs PyTorch. It may also be a directory with MobileNetV3's or a DINOv2's weights, or a function.
        view_thumbnails: whether the model stores a 64×64 image of each view, masked to the object.

    `threshold` and `roll` only govern inference, so they can be changed on a fitted model.
    """

    _format_name = "Recognizer"

    def __init__(
        self,
        threshold: float = 0.5,
        roll: Literal["upright", "any"] = "upright",
        n_jobs: int | None = None,
        random_state: int | None = None,
        features: str | os.PathLike | FeatureFunction = "mobilenetv3",
        view_thumbnails: bool = True,
    ) -> None:
        self.threshold = threshold
        self.roll = roll
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.features = features
        self.view_thumbnails = view_thumbnails

    def learn_background(self, images: Any) -> Self:
        """Learn scenes that show none of the objects, so that nothing in them is taken for one."""
        with self._open_draft() as draft, _limit_libraries():
            gallery = draft._gallery
            detector = draft._create_detector() if gallery.objects else None
            for image in iterate_images(images):
                frame = draft._prepare_frame(as_decoded_frame(image).frame)
                mistakes = detector.find_mistakes(frame) if detector else ()
                codes = describe_background(gallery.backbone, frame, gallery.background, mistakes)
                gallery = replace(gallery, background=(*gallery.background, codes))
            draft._gallery = gallery
        return self

    @accept_data_keywords
    def transform(self, X: Any) -> np.ndarray:
        """float32 (images, dimension), of unit length: an embedding of each image's main object.

        It depends on the backbone, and not on what was taught.
        """
        model = self._take_snapshot()

        def embed(image: Any) -> np.ndarray:
            with _limit_libraries():
                return embed_frame(model._gallery.backbone, threshold_alpha(as_decoded_frame(image).frame))

        rows = model._map_images(embed, X)
        return np.array(rows or np.empty((0, len(embed(np.zeros((1, 1), np.uint8))))), np.float32)

    def calibrate_threshold(self, images: Any, labels: Any, max_false_accept_rate: float = 0.01) -> float:
        """Set `threshold` to the lowest that gives at most this share of images a wrong name; return it.

        The rate holds for the images of taught objects, and for those of untaught ones: any other label, or
        None. If there are none of those, each image is also shown to the model without half of its
        objects, its own among them.
        """
        if not (isinstance(max_false_accept_rate, Real) and 0 <= max_false_accept_rate < 1):
            raise InputError(
                f"`max_false_accept_rate` must be from 0 to below 1, not {max_false_accept_rate!r}."
            )
        model, images = self._take_snapshot(), list(iterate_images(images))
        labels = np.array(check_length(labels, "labels", len(images)), object)

        def list_errors(model: Self, indices: np.ndarray) -> np.ndarray:
            results = model.recognize([images[index] for index in indices])
            return np.array(
                [
                    each.confidence * (each.best_label != labels[index])
                    for index, each in zip(indices, results, strict=True)
                ]
            )

        def find_taught(taught: Sequence[Any]) -> np.ndarray:
            return np.array([label in taught for label in labels], bool)

        is_taught, classes = find_taught(model._labels), model.classes_.tolist()
        if not is_taught.any() or (is_taught.all() and len(classes) < 2):
            raise InputError("Calibrating the threshold needs images of taught objects and of other objects.")
        unknown = list_errors(model, np.flatnonzero(~is_taught))
        for hidden in (classes[::2], classes[1::2]) if is_taught.all() else ():
            reduced = reduce(Recognizer.forget, hidden, copy(model))
            unknown = np.append(unknown, list_errors(reduced, np.flatnonzero(find_taught(hidden))))
        self.threshold = select_threshold(
            [list_errors(model, np.flatnonzero(is_taught)), unknown], max_false_accept_rate
        )
        return self.threshold

    def _reset(self) -> None:
        self._check_parameters()
        self._gallery = Gallery(create_backbone(self.features))
        self._calibration = load_shipped_calibration(self._gallery.backbone.kind)

    def _check_parameters(self) -> None:
        if self.roll not in _ROLLS:
            raise InputError(f'`roll` must be "upright" or "any", not {self.roll!r}.')
        if not (isinstance(self.threshold, Real) and 0 <= self.threshold <= 1):
            raise InputError(f"`threshold` must be a number from 0 to 1, not {self.threshold!r}.")
        if self.random_state is not None and not (
            isinstance(self.random_state, Integral) and self.random_state >= 0
        ):
            raise InputError(
                f"`random_state` must be None or an integer from 0 up, not {self.random_state!r}."
            )

    def _copy(self) -> Self:
        return copy(self)  # The gallery is never changed in place.

    def _teach(self, clips: Sequence[Clip], on_view: OnView | None) -> None:
        self._check_parameters()
        self._check_features()
        with _limit_libraries():
            views = learn_clips(self._gallery, clips, self.random_state or 0, on_view)
            self._gallery = self._gallery.add_views(views, self._class_count)

    def _add(self, clips: list[Clip], on_view: OnView | None) -> None:
        is_first_call = not self._gallery.objects
        super()._add(clips, on_view)
        self._drop_view_thumbnails()
        if is_first_call:  # Later calls often come in series, so they defer this to the next inference.
            _ = self._gallery.fitted

    def _create_thumbnail(self, class_index: int, first_clip: Clip) -> np.ndarray:
        return decode_thumbnail(self._gallery.objects[class_index][0].thumbnail)

    def _forget(self, class_index: int) -> None:
        self._gallery = self._gallery.remove_object(class_index)

    def _create_state(self) -> Tracker:
        return Tracker()

    def _map_images[T](self, function: Callable[[Any], T], images: Any) -> list[T]:
        self._create_detector()  # refits on every thread, and not on the one that happens to predict first
        return super()._map_images(function, images)

    def _predict_probabilities(self, image: Any) -> np.ndarray:
        """Without the view and the angle, which cost more than the quickest labels do."""
        with _limit_libraries():
            frame = self._prepare_frame(as_decoded_frame(image).frame)
            return self._create_detector().recognize(frame).probabilities[self._sorted]

    def _predict_frame(self, frame: np.ndarray, state: Tracker | None) -> Prediction:
        detector = self._create_detector()
        with limit_threads(self.n_jobs), _limit_libraries():
            frame = self._prepare_frame(frame)
            detection = (
                state.recognize(detector, frame, self.threshold) if state else detector.recognize(frame)
            )
            return self._to_prediction(detection)

    def _locate(
        self, frame: np.ndarray, state: Tracker | None, include_unknown: bool
    ) -> Iterable[Prediction]:
        detector = self._create_detector()
        with _limit_libraries():
            frame = self._prepare_frame(frame)
            if state:
                detections = state.locate(detector, frame, self.threshold)
            else:
                detections = suppress_overlaps(detector.locate(frame), self.threshold)
            if include_unknown:
                detections += find_other_objects(detector, frame, detections)
            return list(map(self._to_prediction, detections))

    def _create_detector(self) -> Detector:
        self._check_parameters()
        with limit_threads(self.n_jobs):
            _ = self._gallery.fitted
        roll = "upright" if self._gallery.backbone.config.is_rotation_invariant else self.roll
        return Detector(self._gallery, self._calibration, _ROLLS[roll])

    def _prepare_frame(self, frame: np.ndarray) -> np.ndarray:
        """The frame with its alpha as a mask, and without colour if the taught frames had none."""
        frame = threshold_alpha(frame)
        return remove_colour(frame) if self._gallery.is_grey else frame

    def _to_prediction(self, detection: Detection) -> Prediction:
        left, top, right, bottom = (math.floor(edge + 0.5) for edge in detection.box)
        is_known = detection.confidence >= self.threshold
        evidence, owner = detection.evidence, int(detection.probabilities.argmax())
        fit = (
            align_nearest_view(self._gallery, evidence, owner)
            if evidence.is_global
            else evidence.get_alignment(owner)
        )
        return Prediction(
            detection.probabilities,
            (left, top, right, bottom),
            is_known,
            detection.confidence,
            view_id=format_view_id(fit.view) if fit else None,
            angle=estimate_angle(self._gallery.backbone.config, evidence.crop, fit)
            if fit and is_known
            else None,
        )

    def _get_taught_features(self) -> ExternalFeatures | str:
        return self._gallery.backbone.source

    def _check_features(self) -> None:
        self._gallery.backbone.check()

    def _to_arrays(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        self._check_parameters()
        draft, backbone = copy(self), self._gallery.backbone
        draft._drop_view_thumbnails()  # The parameter may have been changed since teaching.
        metadata = {
            "backbone": backbone.kind,
            "view_side": backbone.config.side,
            "calibration": self._calibration,
        }
        return storage.export_gallery(draft._gallery), metadata

    def _from_arrays(self, arrays: dict[str, np.ndarray], metadata: dict[str, Any]) -> None:
        external = ExternalFeatures.restored(self.features, arrays)
        if "backbone" in metadata:
            backbone_arrays, side = (
                storage.select_prefix(storage.BACKBONE, arrays),
                metadata.get("view_side", 224),
            )
            backbone = restore_backbone(metadata["backbone"], backbone_arrays, side, self.features, external)
            self._gallery, self._calibration = (
                storage.import_gallery(arrays, backbone),
                check_calibration(metadata["calibration"]),
            )
        else:
            if not external:
                self.features = "learned"  # Format 1 has no such parameter.
            self._gallery, self._calibration = (
                migrate_gallery(arrays, external),
                migrate_calibration(external),
            )
        if len(self._gallery.objects) != self._class_count:
            raise ValueError(f"{self._class_count} labels for {len(self._gallery.objects)} objects")


@contextmanager
def _limit_libraries() -> Iterator[None]:
    """BLAS's rounding depends on its thread count. OpenCV's idle threads spin on the backbone's cores."""
    with limit_blas_threads(), limit_opencv_threads():
        yield
