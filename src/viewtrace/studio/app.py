"""The studio application: the server's inference routes, its own routes and the static page."""

import mimetypes
from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles
from starlette.middleware.trustedhost import TrustedHostMiddleware

from viewtrace.server.app import create_base_app
from viewtrace.server.inference_routes import create_inference_routes
from viewtrace.server.listener import LOOPBACK_HOST
from viewtrace.studio.discovery_routes import create_discovery_routes
from viewtrace.studio.file_routes import create_file_routes
from viewtrace.studio.model_routes import create_model_routes
from viewtrace.studio.same_origin import SameOriginMiddleware
from viewtrace.studio.training_routes import create_training_routes
from viewtrace.studio.workspace import Workspace

MAX_BODY_BYTES = 2**30


def create_studio_app(workspace: Workspace, max_body_bytes: int = MAX_BODY_BYTES) -> FastAPI:
    app = create_base_app(
        title="viewtrace studio",
        summary="Train and recognise objects. Each edit is saved to the model file before its response.",
        max_body_bytes=max_body_bytes,
    )
    app.include_router(create_model_routes(workspace), prefix="/api")
    app.include_router(create_file_routes(), prefix="/api")
    app.include_router(create_training_routes(workspace), prefix="/api")
    app.include_router(create_discovery_routes(workspace), prefix="/api")
    app.include_router(create_inference_routes(workspace), prefix="/api")
    mimetypes.add_type("text/javascript", ".js")  # The Windows registry may map it to another type.
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    app.add_middleware(SameOriginMiddleware)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[LOOPBACK_HOST, "localhost"])
    return app
