"""The listening socket."""

import socket
from contextlib import suppress

from viewtrace.runtime.errors import InputError, prefix_errors

LOOPBACK_HOST = "127.0.0.1"
DEFAULT_PORT = 8417  # Browsers store the camera permission per origin, so the port should be stable.


def open_listener(port: int | None, host: str = LOOPBACK_HOST) -> socket.socket:
    """`port=None` selects `DEFAULT_PORT`, or an ephemeral port if that is in use."""
    if port is None:
        with suppress(InputError):
            return open_listener(DEFAULT_PORT, host)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with prefix_errors(f"{host}, port {port}", TypeError):  # TypeError: `host` cannot be encoded.
        listener = socket.create_server((host, port or 0), family=family)
    # Accepted connections inherit this. Without it, every response waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def format_host(host: str) -> str:
    """`host` as it appears in a URL and in a Host header: an IPv6 address is in brackets."""
    return f"[{host}]" if ":" in host else host


def format_url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://{format_host(host)}:{port}/"
