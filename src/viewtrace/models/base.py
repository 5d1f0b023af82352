"""All that the three estimators share."""

import operator
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy, deepcopy
from dataclasses import replace
from itertools import batched, chain, islice
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
lazy from sklearn.exceptions import NotFittedError

from viewtrace.backbones.external import FINGERPRINT_KEY, ExternalFeatures
from viewtrace.media.clips import Clip, Label, check_labels, check_length, migrate_labels, split_clips
from viewtrace.media.collections import iterate_images
from viewtrace.media.images import LOCATE_MIN_SIDE, Box, DecodedFrame, ImageLike, as_decoded_frame
from viewtrace.media.thumbnails import THUMBNAIL_SHAPE, create_thumbnail
from viewtrace.media.video import is_video
from viewtrace.models.container import Contents, write_contents
from viewtrace.models.recognition import CANDIDATE_COUNT, EMPTY_RECOGNITION, Recognition
from viewtrace.models.sklearn_protocol import SklearnClassifier, accept_data_keywords
from viewtrace.models.stream import Stream
from viewtrace.ops.views import MaskedObject
from viewtrace.runtime.errors import InputError
from viewtrace.runtime.library_threads import limit_blas_threads
from viewtrace.runtime.parallel import get_thread_count, limit_threads, thread_map
lazy from viewtrace.segmentation.pipeline import segment_clip

OnView = Callable[[Any, np.ndarray], None]
_MAX_CHUNK_SIZE = 8


class Prediction(NamedTuple):
    """A subclass's result for a frame, or for one object in it."""

    scores: np.ndarray  # (classes,), by class index, not negative; all zero if no inference is possible
    box: Box | None = None  # in the frame's pixels; None is the whole frame
    is_known: bool = True  # False says "unknown"
    confidence: float | None = None  # None is the best class's share of the scores
    view_id: str | None = None
    angle: float | None = None


class Estimator(SklearnClassifier, ABC):
    """A scikit-learn classifier of images that also processes videos and saves itself.

    Images are arrays, PIL images or paths, of any sizes. Arrays are RGB (OpenCV's are BGR), and uint8 or
    float in 0…1. Where inference takes many images, the path of a video stands for its frames.
    Any number of threads may predict while one trains: each call uses the model as it was at its start.

    A subclass's constructor only stores its arguments, among them `n_jobs` and `random_state`. Its hooks, the
    abstract methods, never see labels, only class indices in the order in which the objects were first
    taught. Hooks that change the model run on a draft, which replaces the model only if they succeed. Methods
    that a subclass adds get the same with `with self._open_draft() as draft:`.
    """

    _format_name: ClassVar[str]  # names the class in a model file
    n_jobs: int | None
    random_state: int | None

    _labels: tuple[Label, ...] = ()  # by class index
    _thumbnails: tuple[np.ndarray, ...] = ()  # by class index
    _sorted: np.ndarray  # the class index of each entry of `classes_`
    _revision = 0  # counts changes; 0 until `_reset` has run

    @abstractmethod
    def _reset(self) -> None:
        """Check the parameters (raise `InputError`) and set up a model that knows nothing."""

    @abstractmethod
    def _teach(self, clips: Sequence[Clip], on_view: OnView | None) -> None:
        """Learn from clips, whose `.label` is a class index; `_class_count` already includes new ones.

        A clip yields at least one (frame, mask or None, box or None) and may be read more than once;
        frames are RGB or RGBA. If `on_view` is given, call it from this thread with `clip.label` and a
        uint8 RGB image of each view that is learned.
        """

    @abstractmethod
    def _predict_frame(self, frame: np.ndarray, state: Any) -> Prediction:
        """Predict for an RGB or RGBA frame, updating a stream's `state`; None is an image on its own.

        Threads call this at the same time, so it must not change the model.
        """

    @abstractmethod
    def _create_state(self) -> Any:
        """A mutable state for a stream that has seen nothing."""

    @abstractmethod
    def _to_arrays(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """What was learned, as named numeric arrays and JSON metadata. Parameters are saved already."""

    @abstractmethod
    def _from_arrays(self, arrays: dict[str, np.ndarray], metadata: dict[str, Any]) -> None:
        """Undo `_to_arrays`, in place of `_reset`. The parameters and `_class_count` are set."""

    @abstractmethod
    def _get_taught_features(self) -> ExternalFeatures | str:
        """The external features that the model was taught with, or the name or directory of built-in ones."""

    def _check_features(self) -> None:
        """Raise now what the first image would: that the features are unavailable, or have changed."""
        if isinstance(features := self._get_taught_features(), ExternalFeatures):
            features.check()

    def _locate(self, frame: np.ndarray, state: Any, include_unknown: bool) -> Iterable[Prediction]:
        """A prediction for each object in the frame. A model that cannot segment finds no unknown ones."""
        prediction = self._predict_frame(frame, state)
        return [prediction] if prediction.is_known and prediction.scores.any() else []

    def _create_thumbnail(self, class_index: int, first_clip: Clip) -> np.ndarray:
        """Of an object that has just been taught, without its surroundings."""
        for frame, mask, box, _ in segment_clip(islice(first_clip, 1)):
            assert mask is not None
            return create_thumbnail(MaskedObject.of(frame, mask, box).pixels)
        return np.zeros(THUMBNAIL_SHAPE, np.uint8)

    # Training

    @accept_data_keywords
    def fit(self, X: Any, y: Any, sequences: Any = None, masks: Any = None, boxes: Any = None) -> Self:
        """Learn these objects and no others. If it fails, the model stays as it was.

        Args:
            X: the images: an array (n, height, width[, 3]) or a sequence. Paths are read as needed.
                The path of a video is a clip of its own, with a mask or box for its first frame.
            y: for each image, its label: all strings or all integers.
            sequences: for each image, the id of its clip; order within a clip is time. By default a
                run of equal labels is a clip.
            masks: for each image, None or an image of the same size that is true on the object.
            boxes: for each image, None or the object's (left, top, right, bottom).
        """
        return self.fit_clips(split_clips(X, y, sequences, masks, boxes))

    def fit_clips(self, clips: Iterable[Clip], on_view: OnView | None = None) -> Self:
        """`fit` on clips that are decoded as they are learned, such as those of `find_clips`.

        `on_view(label, image)` is called with each view that is learned.
        """
        with self._open_draft(from_scratch=True) as draft:
            draft._add(list(clips), on_view)
        return self

    def rename(self, label: Label, new_label: Label) -> Self:
        """Give an object another label."""
        class_index = self._get_class_index(label)
        if new_label != label and new_label in self._labels:
            raise InputError(f"The model already has an object called {new_label!r}.")
        self._set_labels([*self._labels[:class_index], new_label, *self._labels[class_index + 1 :]])
        return self

    def set_thumbnail(self, label: Label, image: ImageLike) -> Self:
        """Give an object another thumbnail than its first view."""
        thumbnails = list(self._thumbnails)
        thumbnails[self._get_class_index(label)] = create_thumbnail(as_decoded_frame(image).frame)
        self._thumbnails = tuple(thumbnails)
        return self

    # Inference

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted."""
        self._check_fitted()
        return np.array(self._labels)[self._sorted]

    @property
    def thumbnails_(self) -> dict[Label, np.ndarray]:
        """A small RGB image of each object, without its surroundings."""
        self._check_fitted()
        return {self._labels[class_index]: self._thumbnails[class_index] for class_index in self._sorted}

    @accept_data_keywords
    def predict(self, X: Any) -> np.ndarray:
        """The best label for each image, each on its own. Only `recognize` can say "unknown"."""
        model = self._take_snapshot()
        return model.classes_[model.predict_proba(X).argmax(axis=1)]

    @accept_data_keywords
    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities (images, classes), each image on its own. Columns follow `classes_`."""
        model = self._take_snapshot()
        rows = model._map_images(model._predict_probabilities, X)
        return np.reshape(rows, (len(rows), model._class_count))

    def predict_sequence(self, frames: Any) -> np.ndarray:
        """The best label for each frame of one video, given as images or a file. Earlier frames feed back."""
        model = self._take_snapshot()
        classes, state = model.classes_, model._create_state()
        with limit_threads(model.n_jobs):
            return classes[
                [model._recognize_one(frame, state)[0].argmax() for frame in iterate_images(frames)]
            ]

    def recognize(self, images: Any) -> list[Recognition]:
        """A `Recognition` for each image, each on its own."""
        model = self._take_snapshot()
        return model._map_images(lambda image: model._recognize_one(image, None)[1], images)

    def locate(self, image: ImageLike | DecodedFrame, include_unknown: bool = False) -> list[Recognition]:
        """A `Recognition` for each object found in one image, the most confident first.

        `include_unknown` adds untaught objects, with the label None. The paper networks find at most one
        object, and no untaught one.
        """
        if is_video(image):
            raise InputError(f"{image} is a video: give its frames to `stream().locate`, one at a time.")
        return self._take_snapshot()._locate_in(image, None, include_unknown)

    def stream(self) -> Stream:
        """A new state for one camera or video."""
        return Stream(self)

    @accept_data_keywords
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict`."""
        predicted = self.predict(X).tolist()
        expected = check_length(y, "labels", len(predicted))
        return float(
            np.average(list(map(operator.eq, predicted, expected, strict=True)), weights=sample_weight)
        )

    def save(self, path: str | os.PathLike) -> None:
        """Write the model to one file, which is replaced whole or not at all."""
        if not self._revision:
            self._check_fitted()
        write_contents(self._export(), path)

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._labels)

    # Shared

    @property
    def _class_count(self) -> int:
        return len(self._labels)

    def _check_fitted(self) -> None:
        if not self._labels:
            raise NotFittedError(f"This {type(self).__name__} knows no objects yet: call `fit` first.")

    def _take_snapshot(self) -> Self:
        """The fitted model as it is now, which later changes do not reach."""
        model = copy(self)
        model._check_fitted()
        return model

    def _get_class_index(self, label: Label) -> int:
        if label not in self._labels:
            raise InputError(f"The model has no object called {label!r}.")
        return self._labels.index(label)

    def _set_labels(self, labels: Iterable[Any]) -> None:
        self._labels = tuple(check_labels(labels))
        self._sorted = np.argsort(self._labels)

    def _copy(self) -> Self:
        """A draft that can be changed without harming this model. A subclass may know a cheaper way."""
        return deepcopy(self)

    @contextmanager
    def _open_draft(self, from_scratch: bool = False) -> Iterator[Self]:
        """A draft to change, which replaces this model unless the block raises."""
        with limit_threads(self.n_jobs):
            if from_scratch or not self._revision:
                draft = type(self)(**self.get_params())
                draft._reset()
            else:
                draft = self._copy()
            yield draft
        draft._revision = self._revision + 1
        # One assignment, so that an interrupt cannot leave a mixture. Attributes that callers set are kept.
        self.__dict__ = vars(self) | vars(draft)

    def _add(self, clips: list[Clip], on_view: OnView | None) -> None:
        if not clips:
            raise InputError("There are no clips to learn from.")
        self._set_labels(dict.fromkeys([*self._labels, *check_labels(clip.label for clip in clips)]))
        class_indices = {label: index for index, label in enumerate(self._labels)}
        clips = [replace(clip, label=class_indices[clip.label]) for clip in clips]
        self._teach(clips, (lambda index, view: on_view(self._labels[index], view)) if on_view else None)
        first_clips = {clip.label: clip for clip in reversed(clips)}
        new_indices = range(len(self._thumbnails), self._class_count)
        self._thumbnails += tuple(self._create_thumbnail(index, first_clips[index]) for index in new_indices)

    def _map_images[T](self, function: Callable[[Any], T], images: Any) -> list[T]:
        images = iterate_images(images)
        # Submitting a task costs a tenth of the quickest predictions, so a long list is chunked.
        chunk_size = 1 + operator.length_hint(images) // (16 * get_thread_count(self.n_jobs))
        chunks = batched(images, min(_MAX_CHUNK_SIZE, chunk_size), strict=False)
        with limit_blas_threads():
            return list(
                chain.from_iterable(thread_map(lambda chunk: list(map(function, chunk)), chunks, self.n_jobs))
            )

    def _predict_probabilities(self, image: ImageLike | DecodedFrame) -> np.ndarray:
        return self._recognize_one(image, None)[0]

    def _recognize_one(self, image: ImageLike | DecodedFrame, state: Any) -> tuple[np.ndarray, Recognition]:
        decoded = as_decoded_frame(image)
        return self._interpret(self._predict_frame(decoded.frame, state), decoded)

    def _locate_in(
        self, image: ImageLike | DecodedFrame, state: Any, include_unknown: bool
    ) -> list[Recognition]:
        with limit_threads(self.n_jobs):
            decoded = as_decoded_frame(image, LOCATE_MIN_SIDE)
            predictions = self._locate(decoded.frame, state, include_unknown)
        return sorted(
            (self._interpret(each, decoded)[1] for each in predictions), key=lambda each: -each.confidence
        )

    def _interpret(self, prediction: Prediction, decoded: DecodedFrame) -> tuple[np.ndarray, Recognition]:
        """Probabilities in the order of `classes_`, and the result in the user's labels and pixels."""
        scores = prediction.scores[self._sorted].astype(np.float64)
        total = scores.sum()
        if not total > 0:
            return np.full(len(scores), 1 / len(scores)), EMPTY_RECOGNITION
        probabilities = scores / total
        ranking = np.argsort(-probabilities, kind="stable")[:CANDIDATE_COUNT]
        labels, shares = [self._labels[index] for index in self._sorted[ranking]], probabilities[ranking]
        confidence = float(shares[0] if prediction.confidence is None else prediction.confidence)
        return probabilities, Recognition(
            label=labels[0] if prediction.is_known else None,
            confidence=confidence,
            box=(0, 0, *decoded.size) if prediction.box is None else decoded.to_original(prediction.box),
            best_label=labels[0],
            candidates=tuple(zip(labels, (shares / shares[0] * confidence).tolist(), strict=True)),
            view_id=prediction.view_id,
            angle=prediction.angle,
        )

    def _export(self) -> Contents:
        with limit_threads(self.n_jobs):
            arrays, metadata = self._to_arrays()
        features = self._get_taught_features()
        if isinstance(features, ExternalFeatures):
            arrays[FINGERPRINT_KEY], features = features.fingerprint, features.name
        parameters = self.get_params() | {"features": features}
        del parameters["n_jobs"]  # It belongs to the machine, not to the model.
        thumbnails = np.array(self._thumbnails, np.uint8).reshape(-1, *THUMBNAIL_SHAPE)
        kind = type(self)
        subclass = None if "_format_name" in vars(kind) else f"{kind.__module__}.{kind.__qualname__}"
        return Contents(
            self._format_name, parameters, list(self._labels), thumbnails, arrays, metadata, subclass
        )

    @classmethod
    def _restore(cls, contents: Contents) -> Self:
        model = cls(**contents.parameters)
        model._set_labels(migrate_labels(contents.labels))
        model._thumbnails = tuple(contents.thumbnails)
        model._revision = 1
        model._from_arrays(contents.arrays, contents.metadata)
        return model


class OnlineEstimator(Estimator):
    """An estimator that learns more objects, and forgets some, at any time."""

    @abstractmethod
    def _forget(self, class_index: int) -> None:
        """Remove a class, and move the later ones down by one. `_class_count` still includes it."""

    @accept_data_keywords
    def partial_fit(
        self, X: Any, y: Any, sequences: Any = None, masks: Any = None, boxes: Any = None, classes: Any = None
    ) -> Self:
        """Learn more views or more objects. The arguments are those of `fit`.

        `classes`, as in scikit-learn, lists the labels that `y` may contain. It is optional, and a label
        enters `classes_` only once it has been taught.
        """
        clips = split_clips(X, y, sequences, masks, boxes)
        if classes is not None:
            for label in {clip.label for clip in clips}.difference(check_labels(classes)):
                raise InputError(f"The label {label!r} is not among `classes`.")
        return self.partial_fit_clips(clips)

    def partial_fit_clips(self, clips: Iterable[Clip], on_view: OnView | None = None) -> Self:
        """`partial_fit` on clips. The arguments are those of `fit_clips`."""
        with self._open_draft() as draft:
            draft._add(list(clips), on_view)
        return self

    def forget(self, label: Label) -> Self:
        """Remove an object."""
        class_index = self._get_class_index(label)
        with self._open_draft() as draft:
            draft._forget(class_index)
            draft._set_labels(self._labels[:class_index] + self._labels[class_index + 1 :])
            draft._thumbnails = self._thumbnails[:class_index] + self._thumbnails[class_index + 1 :]
        return self
