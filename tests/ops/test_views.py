import cmath

import numpy as np
import pytest
from scipy import ndimage

from viewtrace.datasets.solids import random_solid
from viewtrace.datasets.turntable import photograph
from viewtrace.ops.views import VIEW_SIDE, Pose, compute_overlap, find_tight_pose, warp_view
from viewtrace.segmentation.masks import find_bounds


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("seed", range(5))
def test_a_view_is_bilinear_interpolation(seed, channels):
    rng = np.random.default_rng(seed)
    frame = rng.integers(256, size=(*rng.integers(1, 40, 2), channels), dtype=np.uint8)
    pose = Pose(complex(*frame.shape[1::-1]) / 2, cmath.rect(rng.uniform(0.3, 1.4), rng.uniform(0, 6)))

    view = warp_view(frame, pose, 40, 50)

    rows, columns = np.indices((40, 50))
    points = pose.centre + pose.step * (columns + 0.5 - 25 + 1j * (rows + 0.5 - 20))
    inside = (
        (points.real >= 0) & (points.real < frame.shape[1]) & (points.imag >= 0) & (points.imag < len(frame))
    )
    planes = [*np.moveaxis(frame, 2, 0), np.full(frame.shape[:2], 255)][:4]
    where = [points.imag - 0.5, points.real - 0.5]
    expected = np.dstack(
        [ndimage.map_coordinates(p.astype(float), where, order=1, mode="nearest") for p in planes]
    )
    np.testing.assert_allclose(view, expected * inside[..., None], atol=3)


@pytest.mark.parametrize("step", range(1, 16))
def test_shrinking_keeps_a_colour(step):
    view = warp_view(np.full((90, 90, 3), (90, 77, 255), np.uint8), Pose(45 + 45j, step), 4, 4)
    assert (view == (90, 77, 255, 255)).all()


def test_shrinking_averages_fine_stripes():
    stripes = np.zeros((600, 600, 3), np.uint8)
    stripes[:, ::2] = 200
    view = warp_view(stripes, Pose.around((0, 0, 600, 600), VIEW_SIDE), VIEW_SIDE, VIEW_SIDE)
    assert np.abs(view[..., :3] - 100.0).max() < 20


@pytest.mark.parametrize(("roll", "stretch"), [(30, 0), (-100, 0.2), (200, 0.1 - 0.2j)])
def test_a_tight_pose_is_the_smallest_that_contains_the_object(roll, stretch):
    image = photograph(random_solid(1), 0).copy()
    view = warp_view(image, find_tight_pose(image, roll, stretch), VIEW_SIDE, VIEW_SIDE, stretch)
    left, top, right, bottom = find_bounds(view[..., 3] > 127)
    assert max(right - left, bottom - top) >= VIEW_SIDE - 4
    assert (left + right, top + bottom) == pytest.approx((VIEW_SIDE, VIEW_SIDE), abs=4)


def test_overlap():
    assert compute_overlap((0, 0, 10, 10), (5, 0, 15, 10)) == pytest.approx(1 / 3)
    assert compute_overlap((0, 0, 10, 10), (2, 2, 4, 4), of_smaller=True) == 1
    assert compute_overlap((0, 0, 10, 10), (20, 20, 30, 30)) == 0
