"""The studio's inference routes: single images, and cameras with temporal context."""

from functools import lru_cache
from typing import Annotated

from fastapi import APIRouter, Path, Query

from viewtrace.server.inference import CameraStream, ImageProcessor, InferenceQuery
from viewtrace.server.model_watcher import ModelWatcher
from viewtrace.server.schemas import InferenceResponse
from viewtrace.server.uploads import IMAGE_BODY_SPEC, ImageBody

MAX_CAMERAS = 64  # Beyond this, the least recently used stream is evicted.

CameraName = Annotated[str, Path(max_length=100, description="Any name. Each has its own stream.")]
QueryParameters = Annotated[InferenceQuery, Query()]


def create_inference_routes(watcher: ModelWatcher) -> APIRouter:
    router = APIRouter(tags=["inference"])
    get_stream = lru_cache(MAX_CAMERAS)(lambda _: CameraStream(watcher))

    @router.post("/recognize", openapi_extra=IMAGE_BODY_SPEC)
    def recognize_image(body: ImageBody, query: QueryParameters) -> InferenceResponse:
        """Run inference on one image, without temporal context."""
        return ImageProcessor(watcher).process_image(body, query)

    @router.post("/cameras/{camera}", openapi_extra=IMAGE_BODY_SPEC)
    def recognize_next_frame(
        camera: CameraName, body: ImageBody, query: QueryParameters
    ) -> InferenceResponse:
        """Run inference on a camera's next frame, with its earlier frames as temporal context."""
        return get_stream(camera).process_image(body, query)

    @router.delete("/cameras/{camera}", status_code=204)
    def reset_camera(camera: CameraName) -> None:
        """Discard a camera's temporal context."""
        get_stream(camera).reset_state()

    return router
