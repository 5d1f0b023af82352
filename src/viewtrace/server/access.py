"""Access control for the read-only service: a bearer token, or else loopback without browsers."""

import re
from collections.abc import Awaitable, Callable
from ipaddress import ip_address
from pathlib import Path
from secrets import compare_digest
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from viewtrace.runtime.errors import InputError, prefix_errors

MIN_TOKEN_LENGTH = 16

_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def read_token(path: Path) -> bytes:
    """The token in the file at `path`, without surrounding whitespace. Errors never quote it."""
    with prefix_errors(path):
        token = path.read_bytes().strip()
        if len(token) < MIN_TOKEN_LENGTH or not re.fullmatch(rb"[!-~]+", token):
            raise InputError(
                f"a token must be one line of at least {MIN_TOKEN_LENGTH} ASCII characters, without spaces"
            )
    return token


def is_loopback(host: str) -> bool:
    """Other names than "localhost" are not resolved, because their addresses can change."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def create_token_check(token: bytes) -> Callable[..., Awaitable[None]]:
    """Create a dependency that rejects requests without `token`."""

    async def check_token(credentials: _Credentials) -> None:
        if not (credentials and compare_digest(credentials.credentials.encode(), token)):
            message = "The header `Authorization: Bearer TOKEN` is missing, or its token is wrong."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    return check_token


async def reject_browser_requests(request: Request) -> None:
    """Any web page can send a request to loopback, but the browser then adds an Origin header."""
    if "origin" in request.headers:
        raise HTTPException(403, "Requests with an Origin header need a server with --token-file.")
