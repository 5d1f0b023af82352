"""The command line and the studio's HTTP call, timed beside `speed_peer.py`. Linux only; `speed.py` runs it.

A command is timed from the start of its process to the end, with its kernels compiled and its files cached.
"""

import io
import re
import subprocess
import sys
import threading
import time
from contextlib import chdir, contextmanager, suppress
from functools import cache
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import av
import cv2
import numpy as np
import safetensors.numpy
from PIL import Image
from tables import print_row

from viewtrace.backbones.mobilenet import WEIGHTS
from viewtrace.backbones.mobilenet_graph import build_trunk
from viewtrace.experiments.scenes import load_handheld_videos
from viewtrace.network.graph import AveragePool, Node
from viewtrace.network.onnx_model import create_onnx_model

PHOTO_COUNT, DISTINCT_PHOTO_COUNT, FRAME_COUNT = 24, 6, 120
EVALUATED_COUNTS = 24, 240
OURS = sys.executable, "-m", "viewtrace"
PEER = sys.executable, Path(__file__).resolve().with_name("speed_peer.py")
NETWORKS = "peer.onnx", "-"


def measure_commands(tasks, model_file):
    """Print a table of its own.

    Args:
        model_file: a `Recognizer` that was taught `tasks.split(tasks.eth, 9)`.
    """
    model_file = Path(model_file).resolve()
    with TemporaryDirectory() as directory:
        write_inputs(tasks, Path(directory))
        Path(directory, NETWORKS[0]).write_bytes(build_peer_graph())
        with chdir(directory):
            print_row(
                "What",
                "ms",
                "Peer's ms",
                "Times as fast",
                "Decoding alone, ms",
                "Peak MB",
                "Peer's MB",
                header=True,
            )
            time_commands(model_file)
            time_servers(model_file)


def build_peer_graph():
    """MobileNetV3 up to its pooled last block."""
    last_block = build_trunk(safetensors.numpy.load(WEIGHTS.read()), image := Node((), 3))[1]
    pooled = AveragePool((last_block,), last_block.channel_count, None)
    return create_onnx_model({"image": image}, {"embedding": pooled}).SerializeToString()


def time_commands(model_file):
    def compare(name, job, source, *arguments, runs=1):
        programs = [(*OURS, job, *arguments), *((*PEER, job, network) for network in NETWORKS)]
        report(f"`{job}`, {name}", *(time_best_run(runs, *program, source) for program in programs))

    video, output_options = f"{FRAME_COUNT} frames of 1080p", ("-o", "train.viewtrace", "--overwrite")
    time_process(*OURS, "learn", "warm-up.mp4", *output_options)
    compare("8 frames of 1080p", "learn", "warm-up.mp4", *output_options)
    compare(video, "learn", "train.mp4", *output_options)
    for kind in ("plain", "cluttered"):
        compare(f"a 12-megapixel photo, {kind}", "recognize", f"{kind}/0.jpg", model_file, runs=2)
        compare(f"{PHOTO_COUNT} such photos", "recognize", kind, model_file)
    for name, path in ("640×480", "small.jpg"), ("12 megapixels", "cluttered/0.jpg"):
        peers = [time_best_run(2, *PEER, "recognize", network, path) for network in NETWORKS]
        report(
            f"`explain`, {name}", time_process(*OURS, "explain", model_file, path, "-o", "why.png"), *peers
        )
        report(
            f"`recognize --locate`, {name}",
            time_process(*OURS, "recognize", model_file, path, "--locate"),
            *peers,
        )
    for count in EVALUATED_COUNTS:
        peers = [time_process(*PEER, "recognize", network, f"labelled-{count}") for network in NETWORKS]
        report(
            f"`evaluate`, {count} images",
            time_process(*OURS, "evaluate", model_file, f"labelled-{count}"),
            *peers,
        )
    compare(f"{video}, its one object", "recognize", "later.mp4", "train.viewtrace")
    compare(f"{video}, an unknown object", "recognize", "later.mp4", model_file)


def time_servers(model_file):
    photos = [path.read_bytes() for path in sorted(Path("plain").glob("?.jpg"))[:DISTINCT_PHOTO_COUNT]]
    uploads = {"12 megapixels": photos, "640×480": list(map(downscale_jpeg, photos))}
    servers = [(*OURS, "studio", model_file, "--port", "0", "--no-browser")]
    servers += [(*PEER, "serve", network) for network in NETWORKS]
    figures = {name: [] for name in uploads}
    for arguments in servers:
        with start_server(arguments) as (post, process):
            for name, bodies in uploads.items():
                milliseconds = min(np.mean([post(body) for body in bodies]) for _ in range(3))
                figures[name].append((milliseconds, peak_megabytes(process)))
    for name, row in figures.items():
        report(f"`POST /api/recognize`, {name}, plain", *row)


def report(name, ours, peer, decode_only):
    times = (f"{figure[0]:,.0f}" if figure[0] > 100 else figure[0] for figure in (ours, peer, decode_only))
    print_row(name, next(times), next(times), f"{peer[0] / ours[0]:.1f}×", next(times), ours[1], peer[1])


@cache
def time_best_run(runs, *arguments):
    return min(time_process(*arguments) for _ in range(runs))


def time_process(*arguments):
    """Milliseconds and peak megabytes."""
    start, peaks, finished = time.perf_counter(), [0], threading.Event()
    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)

    def poll_memory():
        while not finished.wait(0.02):
            peaks.append(peak_megabytes(process))

    threading.Thread(target=poll_memory).start()
    _, messages = process.communicate()
    finished.set()
    assert process.returncode == 0, messages
    return 1000 * (time.perf_counter() - start), max(peaks)


def peak_megabytes(process):
    # Not `ru_maxrss`, which a child inherits from this much larger process.
    with suppress(OSError):
        if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            return round(int(peak[1]) * 1024 / 1e6)
    return 0


@contextmanager
def start_server(arguments):
    """A function that posts an image and returns the milliseconds that it took, and the server's process."""
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            connection = HTTPConnection(urlsplit(process.stdout.readline().strip()).netloc)

            def post(body):
                start = time.perf_counter()
                connection.request("POST", "/api/recognize", body, {"Content-Type": "image/jpeg"})
                response = connection.getresponse()
                response_body = response.read()
                assert response.status == 200, response_body
                return 1000 * (time.perf_counter() - start)

            yield post, process
        finally:
            process.terminate()


def write_inputs(tasks, directory):
    """Real images, enlarged and given a sensor's noise so that they decode as slowly as a camera's."""
    rng = np.random.default_rng(7)
    noise = rng.integers(0, 9, (3000, 4000, 1), np.uint8).repeat(3, axis=2)

    def enlarge_image(image, width, height):
        top, left = rng.integers(3001 - height), rng.integers(4001 - width)
        large = cv2.resize(image, (width, height), interpolation=cv2.INTER_CUBIC)
        return cv2.add(large, noise[top : top + height, left : left + width])

    test_views = tasks.split(tasks.eth, 9)[1]
    views = test_views.select(rng.choice(len(test_views), DISTINCT_PHOTO_COUNT, replace=False))
    for kind, images, border in (
        ("plain", views.images, cv2.BORDER_CONSTANT),
        ("cluttered", tasks.disturbed(views, ["clutter"]).images, cv2.BORDER_REFLECT),
    ):
        paths = [directory / kind / f"{number}.jpg" for number in range(PHOTO_COUNT)]
        paths[0].parent.mkdir()
        for path, image in zip(paths, images, strict=False):
            framed = cv2.copyMakeBorder(image, 32, 32, 64, 64, border)
            Image.fromarray(enlarge_image(framed, 4000, 3000)).save(path, quality=92)
        for path, earlier in zip(paths[DISTINCT_PHOTO_COUNT:], paths, strict=False):
            path.hardlink_to(earlier)

    (directory / "small.jpg").write_bytes(downscale_jpeg((directory / "cluttered/0.jpg").read_bytes()))
    for count in EVALUATED_COUNTS:
        for index in rng.choice(len(test_views), count, replace=False):
            path = directory / f"labelled-{count}" / test_views.objects[index] / f"{index}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(test_views.images[index]).save(path, quality=92)

    frames = load_handheld_videos(tasks.directory / "handheld")[0].between(0, 1)
    for name, length in (("train.mp4", FRAME_COUNT), ("later.mp4", FRAME_COUNT), ("warm-up.mp4", 8)):
        with av.open(directory / name, "w") as video:
            stream = video.add_stream(
                "libx264", 30, {"preset": "superfast", "b": "16M"}, width=1920, height=1080
            )
            for frame, _ in islice(frames, length):
                video.mux(stream.encode(av.VideoFrame.from_ndarray(enlarge_image(frame[60:420], 1920, 1080))))
            video.mux(stream.encode(None))


def downscale_jpeg(photo):
    image, small = Image.open(io.BytesIO(photo)), io.BytesIO()
    image.thumbnail((640, 480))
    image.save(small, "JPEG", quality=90)
    return small.getvalue()
