"""Streams from servers that these tests start on loopback, and from pipes."""

import os
import re
import shutil
import ssl
import struct
import subprocess
import sys
import threading
import time
import traceback
from base64 import b64encode
from contextlib import ExitStack, closing, suppress
from io import BytesIO
from itertools import islice
from socketserver import StreamRequestHandler, ThreadingTCPServer

import numpy as np
import pytest
from PIL import Image

from viewtrace import InputError, find_clips
from viewtrace.media import standard_input, streams
from viewtrace.media.streams import StreamReader
from viewtrace.media.urls import redact_url

pytestmark = pytest.mark.filterwarnings("error:The demuxer did not use")

FRAMES = [np.full((48, 64, 3), 8 * index, np.uint8) for index in range(30)]
AUTHORIZATION = b64encode(b"admin:secret")
MJPEG_HEADER = b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n"


def encode_jpeg(frame):
    Image.fromarray(frame).save(file := BytesIO(), "JPEG")
    return file.getvalue()


def encode_parts(frames):
    header = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"
    return b"".join(header % (len(data), data) for data in map(encode_jpeg, frames))


def get_frame_index(decoded):
    return round(decoded.frame.mean() / 8)


def read_indices(source, delay=0.0, **options):
    frames = StreamReader(options.pop("on_warning", pytest.fail), **options).read_frames(source, None)
    return [time.sleep(delay) or get_frame_index(decoded) for decoded in frames]


@pytest.fixture
def serve(monkeypatch):
    """Starts a server that requires a password, and passes each request to `respond`. Returns its URL."""
    monkeypatch.setattr(streams, "_MIN_RETRY_DELAY", 0.01)

    def start_server(respond, scheme="http", context=None):
        class Handler(StreamRequestHandler):
            def handle(self):
                with suppress(OSError):
                    while request := b"".join(iter(lambda: self.rfile.readline().rstrip(b"\r\n"), b"")):
                        sequence = re.search(rb"CSeq: \d+|", request[request.find(b"CSeq") :])[0]
                        if AUTHORIZATION not in request:
                            self.wfile.write(
                                b"%b/1.0 401 Unauthorized\r\n" % scheme[:4].upper().encode()
                                + (sequence and sequence + b"\r\n")
                                + b'WWW-Authenticate: Basic realm="a"\r\nContent-Length: 0\r\n\r\n'
                            )
                        elif not respond(self, request, sequence):
                            return
                        if scheme != "rtsp":
                            return

        server = stack.enter_context(ThreadingTCPServer(("127.0.0.1", 0), Handler))
        server.daemon_threads = True
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        stack.callback(server.shutdown)
        return f"{scheme}://admin:secret@127.0.0.1:{server.server_address[1]}/video?token=secret"

    with ExitStack() as stack:
        yield start_server


def create_responder(*responses):
    """Sends each response on one connection, and then errors."""
    remaining = iter(responses)
    return lambda handler, *_: handler.wfile.write(next(remaining, b"HTTP/1.0 503 Busy\r\n\r\n")) < 0


def format_response(body):
    return b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


def test_a_live_stream_drops_frames_and_reconnects_with_back_off(serve):
    warnings, indices, has_ended = [], [], threading.Event()
    url = serve(create_responder(*[MJPEG_HEADER + encode_parts(FRAMES)] * 2))

    def record_warning(message):
        warnings.append(message)
        if len(warnings) == 4:
            has_ended.set()

    with pytest.raises(InputError, match=r"^http://127.0.0.1:\d+/video: .*5XX") as error:
        for decoded in StreamReader(record_warning, max_retries=3).read_frames(url, None):
            assert has_ended.wait(30) and abs(decoded.time - time.time()) < 600
            indices.append(get_frame_index(decoded))
    assert len(indices) <= 2 and indices[-1] == 29
    assert [message.split()[-2] for message in warnings] == ["0.01", "0.01", "0.02", "0.04"]
    assert "secret" not in "".join([*warnings, *traceback.format_exception(error.value)])


def test_a_recording_loses_no_frame_and_ends(serve, write_video, tmp_path, monkeypatch):
    proxy_requests = []
    proxy = serve(lambda *each: proxy_requests.append(each))
    monkeypatch.setenv("http_proxy", f"http://{proxy.partition('@')[2]}")
    url = serve(create_responder(format_response(write_video(tmp_path / "a.mkv", FRAMES).read_bytes())))
    assert read_indices(url, delay=0.003) == list(range(30)) and not proxy_requests


def test_failures_before_the_first_frame_are_final(serve, write_video, tmp_path):
    requests = []
    other = serve(lambda *each: requests.append(each)).encode()
    video = write_video(tmp_path / "a.ts", FRAMES)
    playlist = b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nfile:%b\n#EXT-X-ENDLIST\n" % bytes(video)
    for url, message in [
        (serve(create_responder()).replace(":secret", ":wrong-secret"), "401"),
        (serve(lambda handler, *_: handler.rfile.read() is None), "timed out after 0.5 s"),
        (serve(create_responder(b"HTTP/1.0 302 Found\r\nLocation: %b\r\n\r\n" % other)), "redirect"),
        (serve(create_responder(format_response(playlist))), "not in a supported"),
    ]:
        with pytest.raises(InputError, match=message) as error:
            read_indices(url, timeout=0.5 if "timed" in message else 10)
        assert "secret" not in str(error.value)
    assert not requests


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to create a certificate")
def test_a_certificate_must_be_trusted(serve, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=127.0.0.1"
    extension = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *extension, "-out", certificate, "-keyout", key], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    url = serve(create_responder(format_response(encode_jpeg(FRAMES[7]))), "https", context)
    with pytest.raises(InputError, match=r"^https://127.0.0.1"):
        read_indices(url)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert read_indices(url) == [7]


def test_an_rtsp_camera_is_read_over_tcp(serve, write_video, tmp_path):
    video = write_video(tmp_path / "a.h264", [FRAMES[9]] * 30, pixels="yuv420p").read_bytes()
    description = b"v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:track1\r\n"
    responses = {
        b"DESCRIBE": b"Content-Length: %d\r\n\r\n%b" % (len(description), description),
        b"SETUP": b"Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n",
    }

    def respond(handler, request, sequence):
        method = request.split()[0]
        handler.wfile.write(b"RTSP/1.0 200 OK\r\n%b\r\n%b" % (sequence, responses.get(method, b"\r\n")))
        for number, unit in enumerate(re.split(b"\0?\0\0\1", video)[1:] if method == b"PLAY" else ()):
            header = struct.pack(">cBHBBHII", b"$", 0, 12 + len(unit), 0x80, 96, number, 3600 * number, 1)
            handler.wfile.write(header + unit)
        return method != b"PLAY"

    warnings, has_ended = [], threading.Event()
    reader = StreamReader(lambda message: warnings.append(message) or has_ended.set())
    with closing(reader.read_frames(serve(respond, "rtsp"), None)) as frames:
        assert get_frame_index(next(frames)) == 9 and has_ended.wait(30)
        assert list(map(get_frame_index, islice(frames, 2))) == [9, 9]  # The second needs a reconnection.
    assert re.match(r"rtsp://127.0.0.1:\d+/video: ", warnings[0])


@pytest.fixture
def pipe_input(monkeypatch):
    """Makes standard input a pipe, to which a thread writes the chunks."""

    def start_writer(chunks):
        def write_chunks():
            with os.fdopen(write_descriptor, "wb") as file:
                for chunk in chunks:
                    file.write(chunk)
                    file.flush()

        read_descriptor, write_descriptor = os.pipe()
        monkeypatch.setattr(sys, "stdin", stack.enter_context(os.fdopen(read_descriptor, "rb")))
        threading.Thread(target=write_chunks, daemon=True).start()

    with ExitStack() as stack:
        yield start_writer


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "y4m"])
def test_a_piped_file_loses_no_frame(pipe_input, write_video, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(standard_input, "PROBE_SECONDS", 600)
    noise = np.random.default_rng(0).integers(0, 3, (30, 48, 64, 3), np.uint8)
    codec = "rawvideo" if suffix == "y4m" else "libx264"
    pipe_input([write_video(tmp_path / f"a.{suffix}", FRAMES + noise, codec).read_bytes()])
    assert read_indices("-", delay=0.003) == list(range(30))


def test_a_slow_pipe_is_live(pipe_input, monkeypatch):
    monkeypatch.setattr(standard_input, "PROBE_SECONDS", -1)
    pipe_input(map(encode_jpeg, FRAMES))
    warnings = []
    with closing(StreamReader(warnings.append).read_frames("-", None)) as frames:
        assert next(frames).time > 1e9
    assert "--no-live" in warnings[0]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://admin:sec@ret@camera:554/live?token=secret#secret", "rtsp://camera:554/live"),
        ("RTSP://[::1]/user=admin&password=secret", "rtsp://[::1]/user"),
        ("rtsp://admin:secret#1@camera/", None),
        ("rtsp://admin:12/secret@camera/", None),
        ("rtsp://admin:secret", None),
        ("rtmp://admin:secret@camera/", None),
    ],
)
def test_a_url_is_shown_without_its_secrets(url, expected):
    if expected:
        assert redact_url(url) == expected
    for function in [find_clips] if expected else [find_clips, redact_url]:
        with pytest.raises(InputError) as error:
            function(url)
        assert "secret" not in str(error.value)
