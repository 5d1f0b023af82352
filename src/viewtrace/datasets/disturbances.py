"""Synthetic image disturbances: pose, clutter, occlusion, blur and lighting."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageFilter

from viewtrace.ops.views import Pose, warp_view


def disturb(
    image: np.ndarray, kinds: Sequence[str], rng: np.random.Generator, photographs: Sequence[np.ndarray]
) -> np.ndarray:
    """A square RGBA image of an object on black, as an RGB image with these disturbances.

    | Kind | What happens |
    | --- | --- |
    | moved | scale 0.5–0.9, anywhere in the frame |
    | rolled, spun | turned in the image plane, by up to ±30° or by any angle |
    | clutter | a piece of a photograph behind |
    | occluded | a piece of a photograph, of half the side, on top |
    | blurred | a Gaussian of σ = 1–2 pixels |
    | relit | gain 0.5–1.2, each channel ±15%, noise of σ = 4 |
    """
    side = len(image)
    zoom = rng.uniform(0.5, 0.9) if "moved" in kinds else 1.0
    roll = rng.uniform(-1, 1) * (180 if "spun" in kinds else 30 if "rolled" in kinds else 0)
    shift = complex(*rng.uniform(-0.5, 0.5, 2)) * side * (1 - zoom)
    pose = Pose.around((0, 0, side, side), side).changed(zoom, roll).then(Pose(shift, 1))
    layers = warp_view(image, pose, side, side).astype(np.float32)
    pixels: np.ndarray = layers[..., :3]
    if "clutter" in kinds:
        pixels += (1 - layers[..., 3:] / 255) * crop_randomly(photographs, rng, side)
    if "occluded" in kinds:
        half = side // 2
        top, left = rng.integers(half + 1, size=2)
        pixels[top : top + half, left : left + half] = crop_randomly(photographs, rng, half)
    if "blurred" in kinds:
        sharp = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        pixels = np.asarray(sharp.filter(ImageFilter.GaussianBlur(rng.uniform(1, 2))))
    if "relit" in kinds:
        pixels = pixels * rng.uniform(0.5, 1.2) * rng.uniform(0.85, 1.15, 3) + rng.normal(0, 4, pixels.shape)
    return np.rint(pixels).clip(0, 255).astype(np.uint8)


def crop_randomly(photographs: Sequence[np.ndarray], rng: np.random.Generator, side: int) -> np.ndarray:
    photograph = photographs[int(rng.integers(len(photographs)))]
    top, left = (rng.integers(length - side + 1) for length in photograph.shape[:2])
    return photograph[top : top + side, left : left + side]
