"""Stream URLs, which may hold secrets. No message here repeats one."""

import os
import re
from urllib.parse import urlsplit

from viewtrace.runtime.errors import InputError

# FFmpeg's protocols for each scheme. RTSP is a demuxer, not a protocol.
PROTOCOLS = {"http": "http,tcp", "https": "https,tls,tcp", "rtsp": "tcp", "rtsps": "tls,tcp"}


def is_url(source: str | os.PathLike) -> bool:
    """Also true of a URL whose "//" `Path` has collapsed. A drive letter or an existing file is none."""
    has_scheme = re.match(r"\s*[a-z][a-z0-9+.-]+:[/\\]", os.fspath(source), re.IGNORECASE)
    return bool(has_scheme) and not os.path.lexists(source)


def check_not_url(path: str | os.PathLike) -> None:
    if is_url(path):
        raise InputError(
            "Expected a file or directory, but got a URL. Only `recognize` reads one, as its source."
        )


def redact_url(url: str) -> str:
    """Validate `url`, and return it without its user, password, query and parameters in the path."""
    try:
        parts = urlsplit(url)
        # After an unescaped "/", "?" or "#" in a password, its first part would be taken for the host.
        is_valid = parts.hostname and parts.port != 0 and url.count("@") == parts.netloc.count("@")
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"[\s\0-\x1f\ud800-\udfff]", url):
        raise InputError(
            "The URL must have the form scheme://user:password@host:port/path. "
            'Percent-encode spaces, "/?#[]" in the password, and "@" after the host.'
        )
    if parts.scheme not in PROTOCOLS:
        raise InputError(f"The URL's scheme must be one of {', '.join(PROTOCOLS)}, not {parts.scheme!r}.")
    # Some cameras take "/user=admin&password=secret" as the path.
    path = re.split(r"[=;&:]", parts.path)[0]
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
