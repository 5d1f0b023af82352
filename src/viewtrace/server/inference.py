"""An encoded image and query parameters → an inference response. Nothing here modifies the model."""

from copy import copy
from threading import Lock
from typing import Annotated, Literal

from fastapi import Query

from viewtrace.media.images import DEFAULT_MIN_SIDE, LOCATE_MIN_SIDE, DecodedFrame
from viewtrace.models.base import Estimator
from viewtrace.models.explaining import ExplainingStream, Explanation, explain
from viewtrace.models.recognition import CANDIDATE_COUNT, Recognition
from viewtrace.server.model_watcher import ModelWatcher
from viewtrace.server.schemas import ExplanationSchema, InferenceResponse, RecognitionSchema, Schema
from viewtrace.server.uploads import decode_upload

Mode = Annotated[
    Literal["recognize", "locate", "explain"],
    Query(description="The main object; every known object; or the main object with an explanation."),
]
Threshold = Annotated[
    float | None,
    Query(
        ge=0, le=1, description="The confidence below which an object is unknown. By default, the model's."
    ),
]
Top = Annotated[
    int, Query(ge=0, le=CANDIDATE_COUNT, description="The maximum number of `candidates` in each result.")
]
IncludeUnknown = Annotated[
    bool, Query(description="When locating, also report untaught objects, with a null `label`.")
]


class InferenceQuery(Schema):
    mode: Mode = "recognize"
    threshold: Threshold = None
    top: Top = CANDIDATE_COUNT
    include_unknown: IncludeUnknown = False


class ImageProcessor:
    """Runs inference on images without temporal context. It is stateless, so threads can share it."""

    def __init__(self, watcher: ModelWatcher) -> None:
        self._watcher = watcher

    def process_image(self, body: bytes, query: InferenceQuery) -> InferenceResponse:
        frame = decode_upload(body, LOCATE_MIN_SIDE if query.mode == "locate" else DEFAULT_MIN_SIDE)
        model, revision = self._watcher.get_snapshot()
        response = InferenceResponse(revision=revision, width=frame.size[0], height=frame.size[1], found=[])
        if model.__sklearn_is_fitted__():
            results = self._run_inference(model, frame, query)
            if isinstance(results, Explanation):
                response.why, results = ExplanationSchema.from_explanation(results), [results.recognition]
            response.found = [RecognitionSchema.from_recognition(result, query.top) for result in results]
        return response

    def _run_inference(
        self, model: Estimator, frame: DecodedFrame, query: InferenceQuery
    ) -> Explanation | list[Recognition]:
        if query.threshold is not None:
            model = copy(model).set_params(threshold=query.threshold)
        if query.mode == "explain":
            return explain(model, frame)
        if query.mode == "locate":
            return model.locate(frame, query.include_unknown)
        return model.recognize([frame])


class CameraStream(ImageProcessor):
    """A thread-safe inference stream that restarts whenever the model is replaced."""

    def __init__(self, watcher: ModelWatcher) -> None:
        super().__init__(watcher)
        self._model: Estimator | None = None
        self._lock = Lock()

    def reset_state(self) -> None:
        with self._lock:
            self._model = None

    def _run_inference(
        self, model: Estimator, frame: DecodedFrame, query: InferenceQuery
    ) -> Explanation | list[Recognition]:
        with self._lock:
            if model is not self._model:
                self._model, self._private_model = model, copy(model)
                self._stream = ExplainingStream(self._private_model)
            threshold = getattr(model, "threshold", None) if query.threshold is None else query.threshold
            if threshold is not None:  # The paper networks have none.
                self._private_model.set_params(threshold=threshold)
            if query.mode == "explain":
                return self._stream.explain(frame)
            if query.mode == "locate":
                return self._stream.locate(frame, include_unknown=query.include_unknown)
            return [self._stream.recognize(frame)]
