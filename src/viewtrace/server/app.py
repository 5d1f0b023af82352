"""The FastAPI application's error handlers and request validation, and the server that runs it."""

import socket

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import ClientDisconnect

from viewtrace import __version__
from viewtrace.reports.text import escape_surrogates
from viewtrace.runtime.errors import InputError, format_error
from viewtrace.server.schemas import ErrorResponse


def create_base_app(title: str, summary: str, max_body_bytes: int) -> FastAPI:
    """Create an application to which the caller adds routes and access control."""
    app = FastAPI(
        title=title,
        summary=summary,
        version=__version__,
        docs_url=None,  # FastAPI's documentation viewers load their scripts from a CDN.
        redoc_url=None,
        responses={"4XX": {"model": ErrorResponse, "description": "Rejected; nothing has changed."}},
        generate_unique_id_function=lambda route: route.name,
        dependencies=[Depends(_reject_unknown_parameters)],
    )
    for error_type in (InputError, MemoryError, OSError, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(error_type, _handle_error)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=max_body_bytes)
    return app


def run_app(app: FastAPI, listener: socket.socket) -> None:
    """Serve `app` on `listener` until interrupted."""
    uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none")).run([listener])


async def _reject_unknown_parameters(request: Request) -> None:
    """FastAPI ignores query parameters that a route does not declare, which hides a client's mistakes."""
    if not request.query_params:
        return
    declared_names = [
        parameter["name"]
        for operations in request.app.openapi()["paths"].values()
        for operation in operations.values()
        if operation["operationId"] == request.scope["route"].name
        for parameter in operation.get("parameters", [])
        if parameter["in"] == "query"
    ]
    for name in request.query_params:
        if name not in declared_names:
            expected = ", ".join(declared_names) or "none"
            raise HTTPException(422, f"{name}: unknown query parameter; this route takes {expected}")


async def _handle_error(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        messages = (f"{detail['loc'][-1]}: {detail['msg']}" for detail in error.errors())
        return JSONResponse({"detail": "; ".join(messages)}, 422)
    status_code = 503 if isinstance(error, MemoryError) else 400
    return JSONResponse({"detail": escape_surrogates(format_error(error))}, status_code)
