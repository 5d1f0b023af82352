"""Standard input as a file object for FFmpeg, and whether a pipe delivers its video in real time."""

import io
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import Any

from viewtrace.runtime.errors import InputError

PROBE_SECONDS = 2.0
# Within `PROBE_SECONDS`, a camera delivers less, even with the backlog that built up while the model loaded.
_MAX_LIVE_FRAMES, _MAX_LIVE_BYTES = 300, 256_000_000
_HEAD_BYTES = 256


@contextmanager
def open_standard_input() -> Iterator[Any]:
    """A binary file, which is seekable if standard input is a file or the format needs it."""
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("expected a pipe or a redirected file, not a terminal")
    # Unbuffered: a read returns what has arrived, and a blocked one holds no lock at interpreter exit.
    with io.FileIO(sys.stdin.fileno(), closefd=False) as file:
        if file.seekable():
            yield file
        elif _has_trailing_index((pipe := _PeekedPipe(file)).head):
            with TemporaryFile() as spooled:
                shutil.copyfileobj(pipe, spooled)
                spooled.seek(0)
                yield spooled
        else:
            yield pipe


def probe_pipe(packets: Iterator[Any], stream_index: int) -> tuple[list[Any], bool]:
    """Read packets for up to `PROBE_SECONDS`. Return them, and whether they arrive at a camera's rate."""
    buffered, frame_count, byte_count = [], 0, 0
    deadline = time.monotonic() + PROBE_SECONDS
    for packet in packets:
        buffered.append(packet)
        frame_count += packet.stream_index == stream_index
        byte_count += packet.size
        if frame_count > _MAX_LIVE_FRAMES or byte_count > _MAX_LIVE_BYTES:
            break
        if packet.size and time.monotonic() > deadline:  # An empty packet marks the end.
            return buffered, True
    return buffered, False


class _PeekedPipe(io.RawIOBase):
    """A pipe whose first bytes can be inspected before they are read."""

    def __init__(self, file: io.FileIO) -> None:
        self._file, self.head = file, b""
        while len(self.head) < _HEAD_BYTES and (data := file.read(_HEAD_BYTES - len(self.head))):
            self.head += data

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data, self.head = self.head[:size], self.head[size:]
        return data or self._file.read(size)


def _has_trailing_index(head: bytes) -> bool:
    """Whether this is an MP4 or MOV file whose media data precedes the index that decoding needs."""
    return head[4:8] == b"ftyp" and b"moov" not in head.partition(b"mdat")[0]
