"""Mask operations, against SciPy and Pillow as references."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from viewtrace.segmentation.masks import (
    downscale_frame,
    fill_holes,
    find_bounds,
    remove_small_components,
    upscale_mask,
)


@pytest.mark.parametrize("seed", range(10))
def test_component_operations_match_scipy(seed):
    rng = np.random.default_rng(seed)
    mask = rng.random(rng.integers(1, 60, 2)) < rng.uniform(0, 0.7)
    labels, _ = ndimage.label(mask, np.ones((3, 3)))
    areas = np.bincount(labels[mask], minlength=1)
    assert np.array_equal(remove_small_components(mask), (areas > areas.max() / 20)[labels])
    assert np.array_equal(fill_holes(mask), ndimage.binary_fill_holes(mask))


@pytest.mark.parametrize("shape", [(30, 40), (1, 9), (9, 2), (2, 1)])
def test_bounds_match_pillow(shape):
    mask = np.random.default_rng(0).random(shape) < 0.005
    mask[-1, shape[1] // 2] = True
    assert find_bounds(mask) == Image.fromarray(mask).getbbox()


@pytest.mark.parametrize("side", [50, 34])
def test_resizing_preserves_the_bounds_of_a_mask(side):
    frame = np.zeros((71, 100, 3), np.uint8)
    frame[12:48, 18:] = 255
    mask = upscale_mask(downscale_frame(frame, side)[..., 0] > 127, frame.shape, side)
    assert mask.shape == (71, 100) and find_bounds(mask) == (18, 12, 100, 48)
