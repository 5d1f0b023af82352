import socket

import pytest

from viewtrace import InputError
from viewtrace.server import listener


def test_default_port_falls_back_when_in_use_but_explicit_port_raises(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        port = occupied_socket.getsockname()[1]
        monkeypatch.setattr(listener, "DEFAULT_PORT", port)
        with listener.open_listener(None) as fallback_socket:
            assert fallback_socket.getsockname()[0] == "127.0.0.1"
        with pytest.raises(InputError, match=f"port {port}"):
            listener.open_listener(port)
