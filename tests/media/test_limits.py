"""Concurrent decoders share one pixel budget."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from PIL import Image

from viewtrace import InputError, read_image
from viewtrace.media import image_frames
from viewtrace.media.limits import PixelBudget


def test_requests_within_the_capacity_run_concurrently():
    budget, barrier = PixelBudget(100), Barrier(2)

    def reserve_and_wait(pixel_count):
        with budget.reserve(pixel_count):
            return barrier.wait(timeout=30)

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(reserve_and_wait, [40, 60])) == [0, 1]


def test_decoding_waits_for_the_budget_and_releases_it_after_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(image_frames, "DECODING_BUDGET", budget := PixelBudget(100))
    Image.new("RGB", (64, 64)).save(tmp_path / "a.bmp")
    (tmp_path / "cut.bmp").write_bytes((tmp_path / "a.bmp").read_bytes()[:500])
    with pytest.raises(InputError, match="truncated"):
        read_image(tmp_path / "cut.bmp")
    with ThreadPoolExecutor(1) as pool:
        with budget.reserve(1):
            future = pool.submit(read_image, tmp_path / "a.bmp")
            with pytest.raises(TimeoutError):
                future.result(timeout=0.1)
        assert future.result().shape == (64, 64, 3)


def test_a_narrow_image_too_long_to_reduce_is_refused(tmp_path):
    Image.new("1", (70_000, 1)).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="65,535 on a side"):
        read_image(tmp_path / "a.png")
