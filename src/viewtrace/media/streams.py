"""Video from a URL or standard input. A live stream drops frames and reconnects; a recording loses none."""

import errno
import ssl
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, NamedTuple

lazy import av
lazy from av import VideoFrame
lazy from av.container import InputContainer

from viewtrace.media.images import DecodedFrame
from viewtrace.media.limits import MAX_VIDEO_PIXELS
from viewtrace.media.live import iterate_latest
from viewtrace.media.standard_input import open_standard_input, probe_pipe
from viewtrace.media.urls import PROTOCOLS, redact_url
from viewtrace.media.video import CONTAINERS, create_decoder, decode_packets, find_video_stream
from viewtrace.runtime.errors import InputError, format_cause, prefix_errors
from viewtrace.runtime.parallel import get_allotted_thread_count
lazy from viewtrace.media.video_frames import convert_frames

STANDARD_INPUT = "-"
_CONTAINERS = f"{CONTAINERS},mjpeg,mpjpeg,jpeg_pipe,png_pipe"
_MIN_RETRY_DELAY, _MAX_RETRY_DELAY = 0.5, 30.0  # seconds
_MAX_DECODER_THREADS = 4  # Each adds a frame of latency.
_MAX_STATED_SECONDS = 86_400  # Live muxers may state a larger duration as a placeholder.
_NANOSECOND = Fraction(1, 10**9)


class _CapturedFrame(NamedTuple):
    frame: VideoFrame
    aspect_ratio: float  # of a pixel
    is_live: bool


@dataclass(frozen=True)
class StreamReader:
    """Reads a stream's frames. A live frame's time is its arrival in Unix time.

    Attributes:
        on_warning: receives messages, which never contain a URL's secrets, on another thread.
        timeout: the seconds to wait for a connection or for more data from a URL.
        max_retries: consecutive attempts to reconnect; None is unlimited.
        is_live: overrides the detection of whether the stream is live.
    """

    on_warning: Callable[[str], None]
    timeout: float = 10.0
    max_retries: int | None = None
    is_live: bool | None = None

    def read_frames(self, source: str, min_side: int | None) -> Generator[DecodedFrame]:
        """`source` is a URL or `STANDARD_INPUT`."""
        thread_count, done = min(get_allotted_thread_count(), _MAX_DECODER_THREADS), threading.Event()
        if source == STANDARD_INPUT:
            name, captured = "standard input", self._read_standard_input(thread_count)
        else:
            name, captured = redact_url(source), self._read_url(source, thread_count, done)
        latest = iterate_latest(captured, attrgetter("is_live"), done)
        # Only the frames that are not dropped are converted.
        with prefix_errors(name, av.FFmpegError), closing(latest):
            for aspect_ratio, run in groupby(latest, attrgetter("aspect_ratio")):
                yield from convert_frames((each.frame for each in run), aspect_ratio, min_side)

    def _read_standard_input(self, thread_count: int) -> Iterator[_CapturedFrame]:
        with (
            open_standard_input() as file,
            self._open_container(file, protocol_whitelist="none") as container,
        ):
            stream, is_live = find_video_stream(container), self.is_live
            packets: Iterator[Any] = container.demux()
            if is_live is None and not (file.seekable() or _has_stated_length(container, stream)):
                buffered, is_live = probe_pipe(packets, stream.index)
                packets = chain(buffered, packets)
                del buffered  # `chain` releases it once it is exhausted.
                if is_live:
                    self.on_warning("standard input is live, so frames may be dropped (see --no-live).")
            yield from _capture_frames(packets, stream, thread_count, bool(is_live))

    def _read_url(self, url: str, thread_count: int, done: threading.Event) -> Iterator[_CapturedFrame]:
        """A failure before the first frame is final: the URL or its password is probably wrong."""
        is_live, has_frames, retry_count, delay = self.is_live, False, 0, _MIN_RETRY_DELAY
        while True:
            try:
                with self._open_url(url) as container:
                    stream = find_video_stream(container)
                    is_live = _is_live_url(container, stream) if is_live is None else is_live
                    for captured in _capture_frames(container.demux(), stream, thread_count, is_live):
                        has_frames, retry_count, delay = True, 0, _MIN_RETRY_DELAY
                        yield captured
                if not is_live:
                    return
                raise InputError("the stream ended")
            except InputError as error:
                if not (is_live and has_frames) or retry_count == self.max_retries:
                    raise
                self.on_warning(f"{redact_url(url)}: {error}; reconnecting in {delay:g} s.")
            if done.wait(delay):
                return
            retry_count, delay = retry_count + 1, min(2 * delay, _MAX_RETRY_DELAY)

    def _open_url(self, url: str) -> AbstractContextManager[InputContainer]:
        scheme, _, remainder = url.partition(":")
        scheme = scheme.lower()
        options = {"protocol_whitelist": PROTOCOLS[scheme]}
        if scheme.startswith("rtsp"):
            options |= {"format_whitelist": "rtsp", "rtsp_transport": "tcp", "allowed_media_types": "video"}
        else:  # A redirect or a proxy would send the password to a host, or by a protocol, not in the URL.
            options |= {"max_redirects": "0", "http_proxy": ""}
        if "tls" in PROTOCOLS[scheme]:
            ca_file = ssl.get_default_verify_paths().cafile
            options |= {"tls_verify": "1"} | ({"ca_file": ca_file} if ca_file else {})
        return self._open_container(f"{scheme}:{remainder}", self.timeout, **options)

    @contextmanager
    def _open_container(
        self, file: Any, timeout: float | None = None, **options: str
    ) -> Iterator[InputContainer]:
        """FFmpeg's errors contain the URL, so only their causes leave this block."""
        try:
            with av.open(
                file,
                "r",
                options={"max_pixels": str(MAX_VIDEO_PIXELS)},  # Probing decodes frames.
                container_options={"format_whitelist": _CONTAINERS, "fpsprobesize": "0"} | options,
                timeout=timeout,
            ) as container:
                yield container
        except av.ExitError:
            raise InputError(f"timed out after {self.timeout:g} s") from None
        except av.InvalidDataError, av.ArgumentError, av.EOFError:
            raise InputError("the data is empty, damaged, or not in a supported video format") from None
        except av.FFmpegError as error:
            # FFmpeg reports all of these as EIO.
            hint = " (a lost connection, an untrusted certificate, or a redirect, which is not followed)"
            has_hint = error.errno == errno.EIO and isinstance(file, str)
            raise InputError(format_cause(error) + hint * has_hint) from None


def _has_stated_length(container: InputContainer, stream: Any) -> bool:
    # A fragmented MP4 has no frame count, and its duration is that of the first fragment.
    is_fragmented = "mp4" in container.format.name and not stream.frames
    return not is_fragmented and 0 < (container.duration or 0) / av.time_base < _MAX_STATED_SECONDS


def _is_live_url(container: InputContainer, stream: Any) -> bool:
    # Some MJPEG cameras send a huge Content-Length.
    has_length = (container.size or 0) > 0 or _has_stated_length(container, stream)
    return container.format.name == "mpjpeg" or not has_length


def _capture_frames(
    packets: Iterable[Any], stream: Any, thread_count: int, is_live: bool
) -> Iterator[_CapturedFrame]:
    decoder, aspect_ratio = create_decoder(stream, thread_count), float(stream.sample_aspect_ratio or 1)
    for frame in (_decode_live_packets if is_live else decode_packets)(packets, stream, decoder):
        yield _CapturedFrame(frame, aspect_ratio, is_live)


def _decode_live_packets(packets: Iterable[Any], stream: Any, decoder: Any) -> Iterator[VideoFrame]:
    """A live stream may start between key frames or lose packets, so invalid data is skipped."""
    for packet in packets:
        if packet.stream_index == stream.index:
            with suppress(av.InvalidDataError):
                for frame in decoder.decode(packet):
                    # Its own timestamps restart at each connection, and MJPEG has none.
                    frame.time_base, frame.pts = _NANOSECOND, time.time_ns()
                    yield frame
