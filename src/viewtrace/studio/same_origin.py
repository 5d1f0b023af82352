"""Protection against cross-site request forgery and framing."""

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_CONTENT_POLICY = b"default-src 'self'; img-src 'self' data: blob:; media-src blob:; frame-ancestors 'none'"
_SECURITY_HEADERS = [
    (b"content-security-policy", _CONTENT_POLICY),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-cache"),
]


class SameOriginMiddleware:
    """Rejects cross-origin requests. Those without an Origin header, from non-browser clients, pass."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", []), *_SECURITY_HEADERS]
            await send(message)

        handler = self._app
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            if headers.get("origin") not in (None, f"http://{headers.get('host')}"):
                handler = JSONResponse({"detail": "The Origin header must be the studio's own origin."}, 403)
        await handler(scope, receive, send_with_headers)
