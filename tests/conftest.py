import os
from fractions import Fraction
from functools import cache
from pathlib import Path

import numpy as np
import pytest
lazy import av
lazy from distributed import LocalCluster

lazy from viewtrace.datasets.turntable import turntable

QUALITY = {
    "libx264": {"crf": "4"},
    "libx265": {"crf": "4", "x265-params": "log-level=none:pools=none"},
    "libvpx-vp9": {"crf": "4"},
}


@pytest.fixture(scope="session")
def data():
    """The directory of public data sets."""
    directory = os.environ.get("VIEWTRACE_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip(
            "needs real data: set VIEWTRACE_DATA to a directory with coil-100/, eth80-cropped256/, ..."
        )
    return Path(directory)


@pytest.fixture(scope="session")
def write_video():
    """A function that encodes RGB arrays, or FFmpeg frames, as a file. `times` are in milliseconds."""

    def write(path, frames, codec="libx264", pixels="yuv444p", times=None, prepare=None, **container):
        frames = [
            av.VideoFrame.from_ndarray(each) if isinstance(each, np.ndarray) else each for each in frames
        ]
        quality = {"qmax": "8"} | QUALITY.get(codec, {})
        path.parent.mkdir(parents=True, exist_ok=True)
        with av.open(f"file:{path}", "w", **container) as output:
            stream = output.add_stream(codec, 25, quality)
            encoder = stream.cctx
            encoder.width, encoder.height, encoder.pix_fmt = frames[0].width, frames[0].height, pixels
            if times:
                encoder.time_base = Fraction(1, 1000)
            if prepare:
                prepare(stream)
            for index, frame in enumerate(frames):
                frame.pts, frame.time_base = times[index] if times else 40 * index, Fraction(1, 1000)
                output.mux(stream.encode(frame))
            output.mux(stream.encode(None))
        return path

    return write


@pytest.fixture(scope="session")
def turning():
    """Three rendered objects, as (images, labels) for training and (images, labels) from other angles."""
    return turntable(3, range(0, 120, 15)), turntable(3, range(5, 110, 30))


@pytest.fixture(scope="module")  # An idle cluster would disturb later tests of memory.
def scheduler():
    """The address of a Dask scheduler on loopback, with two worker processes. One that dies is replaced."""
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Its health pages cannot be turned off.
    ) as cluster:
        yield cluster.scheduler_address


@pytest.fixture(scope="session")
def render_object():
    """A function that gives a tight RGBA view of a rendered solid, `side` pixels long."""
    from viewtrace.datasets.solids import random_solid
    from viewtrace.datasets.turntable import photograph
    from viewtrace.ops.views import find_tight_pose, warp_view

    @cache
    def render(seed, azimuth=0, side=128, roll=0):
        image = photograph(random_solid(seed), azimuth, size=160).copy()
        return warp_view(image, find_tight_pose(image, roll, side=side), side, side)

    return render


@pytest.fixture(scope="session")
def discovery_frames():
    """Object 0, an empty scene, object 1, and object 0 again in overlapping views."""
    first, second = np.split(turntable(2, range(0, 50, 10))[0], 2)
    return np.concatenate([first[:3], np.zeros_like(first[:4]), second[:3], first[2:]])
