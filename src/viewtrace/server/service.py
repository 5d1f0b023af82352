"""The read-only application that `viewtrace serve` runs."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.responses import HTMLResponse
from starlette.middleware.trustedhost import TrustedHostMiddleware

from viewtrace.models.recognition import CANDIDATE_COUNT
from viewtrace.reports.text import escape_surrogates
from viewtrace.server.access import create_token_check, reject_browser_requests
from viewtrace.server.app import create_base_app
from viewtrace.server.docs_page import render_docs_page
from viewtrace.server.inference import ImageProcessor, IncludeUnknown, InferenceQuery, Threshold, Top
from viewtrace.server.listener import LOOPBACK_HOST, format_host
from viewtrace.server.polling_watcher import PollingWatcher
from viewtrace.server.request_queue import RequestQueue
from viewtrace.server.schemas import ErrorResponse, HealthResponse, InferenceResponse, ModelResponse
from viewtrace.server.uploads import IMAGE_BODY_SPEC, MAX_FRAME_BYTES

_INFERENCE_SPEC: dict[str, Any] = {
    "openapi_extra": IMAGE_BODY_SPEC,
    "responses": {503: {"model": ErrorResponse, "description": "The queue is full; see Retry-After."}},
}


def create_service_app(
    watcher: PollingWatcher, queue: RequestQueue, token: bytes | None, host: str = LOOPBACK_HOST
) -> FastAPI:
    """Without a `token`, `host` is the loopback address on which the caller listens."""
    app = create_base_app(
        title="viewtrace",
        summary="Recognise and locate objects with one model. No route changes it.",
        max_body_bytes=MAX_FRAME_BYTES,
    )
    check_access = create_token_check(token) if token else reject_browser_requests
    app.include_router(
        _create_model_routes(watcher, queue), prefix="/v1", dependencies=[Depends(check_access)]
    )
    if not token:  # After DNS rebinding a page is same-origin, but its Host header has the attacker's domain.
        app.add_middleware(
            TrustedHostMiddleware, allowed_hosts=["localhost", format_host(host), LOOPBACK_HOST]
        )

    @app.get("/healthz")
    async def get_health() -> HealthResponse:
        """Succeeds while the server is running, even if its queue is full. It needs no token."""
        return HealthResponse()

    @app.get("/docs", include_in_schema=False)
    async def get_docs_page() -> HTMLResponse:
        return HTMLResponse(render_docs_page(app.openapi()))

    return app


def _create_model_routes(watcher: PollingWatcher, queue: RequestQueue) -> APIRouter:
    router, processor = APIRouter(), ImageProcessor(watcher)

    @router.get("/model")
    async def get_model() -> ModelResponse:
        """Describe the model that is in use."""
        model, revision = watcher.get_snapshot()
        return ModelResponse(
            revision=revision,
            method=type(model).__name__,
            threshold=getattr(model, "threshold", None),
            labels=model.classes_.tolist() if model.__sklearn_is_fitted__() else [],
            load_error=watcher.load_error and escape_surrogates(watcher.load_error),
        )

    @router.post("/recognize", **_INFERENCE_SPEC)
    async def recognize_image(
        request: Request, threshold: Threshold = None, top: Top = CANDIDATE_COUNT
    ) -> InferenceResponse:
        """Recognise the main object in the image file that is the request body."""
        query = InferenceQuery(threshold=threshold, top=top)
        return await queue.process_body(request, partial(processor.process_image, query=query))

    @router.post("/locate", **_INFERENCE_SPEC)
    async def locate_objects(
        request: Request,
        threshold: Threshold = None,
        top: Top = CANDIDATE_COUNT,
        include_unknown: IncludeUnknown = False,
    ) -> InferenceResponse:
        """Find every taught object in the image file that is the request body."""
        query = InferenceQuery(mode="locate", threshold=threshold, top=top, include_unknown=include_unknown)
        return await queue.process_body(request, partial(processor.process_image, query=query))

    return router
