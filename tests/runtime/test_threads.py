"""`n_jobs` reaches every pool, and the process is left as it was found."""

import subprocess
import sys
import threading
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from threadpoolctl import threadpool_info, threadpool_limits

from viewtrace.datasets.webcam import render_presentation
from viewtrace.ops.clutter import generate_clutter
from viewtrace.runtime import library_threads, parallel
from viewtrace.runtime.parallel import (
    get_allotted_thread_count,
    get_thread_count,
    limit_threads,
    locked_cached_property,
    prefetch,
    thread_map,
)

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads a process's threads from /proc")


@pytest.fixture(scope="module")
def video(tmp_path_factory, write_video):
    """An object in clutter, which takes OpenCV to find."""
    frames = render_presentation(1, range(0, 160, 20), generate_clutter(np.random.default_rng(1), 640)[:480])
    return write_video(tmp_path_factory.mktemp("video") / "toy.mp4", frames, pixels="yuv420p")


def list_threads(process):
    """Every thread that a process is seen to have until it ends."""
    seen = set()
    while True:
        seen.update(path.name for path in Path(f"/proc/{process.pid}/task").iterdir())
        try:
            assert process.wait(0.002) == 0
            return seen
        except subprocess.TimeoutExpired:
            pass


def test_pools_within_a_pool_share_its_threads():
    assert set(thread_map(lambda _: get_thread_count(4), range(9), 4)) == {1}
    assert list(thread_map(lambda _: get_thread_count(4), range(2), 4)) == [2, 2]
    with limit_threads(1):
        assert set(thread_map(lambda _: threading.get_ident(), range(9), 4)) == {threading.get_ident()}


def test_a_decoder_has_the_threads_of_the_pool_that_it_feeds():
    decoded = (get_allotted_thread_count() for _ in range(20))
    assert {(granted, get_allotted_thread_count()) for granted in thread_map(int, decoded, 3)} == {(3, 1)}


def test_reading_ahead_is_bounded_and_raises_errors_in_order():
    numbers = count()
    ahead = prefetch(numbers, 4)
    assert [next(ahead), next(ahead)] == [0, 1]
    ahead.close()
    assert next(numbers) <= 6
    ahead = prefetch((1 / number for number in (2, 1, 0)), 4)
    assert [next(ahead), next(ahead)] == [0.5, 1]
    with pytest.raises(ZeroDivisionError):
        next(ahead)


def test_overlapping_limits_end_with_the_last_of_them():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["filepath"] in held}

    held = [blas.filepath for blas in library_threads._find_blas_libraries("scipy.linalg" in sys.modules)]
    first, second = library_threads.limit_blas_threads(), library_threads.limit_blas_threads()
    with threadpool_limits(2, "blas"):
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert counts() == {1}
        assert counts() == {2}


def test_blas_is_limited_from_any_thread():
    def get_counts(_):
        with library_threads.limit_blas_threads():
            libraries = library_threads._find_blas_libraries("scipy.linalg" in sys.modules)
            return {blas.get_num_threads() for blas in libraries}

    with threadpool_limits(2, "blas"):
        assert list(thread_map(get_counts, range(2), 2)) == [{1}, {1}]


def test_a_property_is_computed_once_for_each_object_and_objects_do_not_wait_for_each_other():
    both, calls = threading.Barrier(2, timeout=30), []

    class Slow:
        @locked_cached_property
        def value(self):
            calls.append(self)
            return both.wait()

    first, second = Slow(), Slow()
    assert set(thread_map(lambda each: each.value, [first, first, second, second], 4)) == {0, 1}
    assert len(calls) == 2 and list(vars(first)) == ["value"]


@on_linux
def test_with_one_job_a_command_starts_no_thread(video, tmp_path):
    Image.linear_gradient("L").save(tmp_path / "photo.avif")
    for words in (
        ["learn", video, "-o", "a.viewtrace"],
        ["recognize", "a.viewtrace", video, "photo.avif", "--annotate", "out"],
    ):
        with subprocess.Popen(
            [sys.executable, "-m", "viewtrace", *words, "--jobs", "1"], cwd=tmp_path
        ) as process:
            assert len(list_threads(process)) == 1


_LIBRARY_USE = """
import gc, importlib, os, pkgutil, sys, threading
import av, cv2, joblib, numba, numpy, pillow_heif, scipy.fft, scipy.linalg, scipy.ndimage, threadpoolctl
from PIL import AvifImagePlugin, Image

def get_settings():
    pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    decoders = pillow_heif.options.DECODE_THREADS, AvifImagePlugin.DEFAULT_MAX_THREADS, Image.MAX_IMAGE_PIXELS
    return pools, decoders, cv2.getNumThreads(), gc.get_threshold(), dict(os.environ)

def count_new_threads(work):
    counts, done = [0], threading.Event()
    def watch():
        usual = len(os.listdir("/proc/self/task"))
        while not done.wait(0.001):
            counts.append(len(os.listdir("/proc/self/task")) - usual)
    watcher = threading.Thread(target=watch)
    watcher.start()
    work()
    done.set()
    watcher.join()
    return max(counts)

before, formats = get_settings(), set(Image.OPEN)
import viewtrace
for directory in ("media", "segmentation", "cli"):
    for module in pkgutil.iter_modules([f"{viewtrace.__path__[0]}/{directory}"]):
        importlib.import_module(f"viewtrace.{directory}.{module.name}")
assert (get_settings(), set(Image.OPEN)) == (before, formats)

_, video, tiled = sys.argv
model = viewtrace.Recognizer(n_jobs=1)
assert count_new_threads(lambda: model.fit([video] * 2, [1, 2], boxes=[None, (200, 100, 450, 380)])) == 0
assert count_new_threads(lambda: (model.predict(video), model.predict_sequence(video))) == 0
assert count_new_threads(lambda: model.forget(2).stream().recognize(numpy.zeros((64, 64, 3), "u1"))) == 0
# For each tile in progress, libheif has a thread that works and one that waits for it.
assert count_new_threads(lambda: model.predict([tiled])) < 2 * 2
assert count_new_threads(lambda: model.set_params(n_jobs=2).predict(video)) >= 2
assert get_settings() == before
"""


@on_linux
def test_the_library_keeps_to_n_jobs_and_leaves_every_setting_alone(video):
    tiled = Path(__file__).parents[1] / "files" / "tiled.heic"
    subprocess.run([sys.executable, "-c", _LIBRARY_USE, video, tiled], check=True)


def test_the_default_thread_count_is_joblib_s_which_respects_a_cpu_quota(monkeypatch, request):
    monkeypatch.setattr("joblib.cpu_count", lambda: 37)
    parallel._get_core_count.cache_clear()
    request.addfinalizer(parallel._get_core_count.cache_clear)
    assert (get_thread_count(None), get_thread_count(-2)) == (37, 36)
