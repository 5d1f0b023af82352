"""The head's training set: rendered photographs, passed through the frozen trunk and kept on disk."""

from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import safetensors.numpy
from objects import create_object
from photographs import GRID_SIDE, take_photograph

from viewtrace.backbones.imagenet import IMAGENET_DEVIATION, IMAGENET_MEAN
from viewtrace.backbones.mobilenet import WEIGHTS
from viewtrace.backbones.mobilenet_graph import build_trunk
from viewtrace.network.graph import Concatenation, Node
from viewtrace.network.onnx_model import create_onnx_model

TWIN_COUNT, VIEW_COUNT = 2, 4
TAP_CHANNELS = 848
_FAMILIES_PER_JOB = 500  # which share their backgrounds


class TrainingSet(NamedTuple):
    """Each array begins with (objects, VIEW_COUNT, cells). Consecutive objects are twins."""

    taps: np.ndarray
    pixels: np.ndarray  # the cell's normalised RGB, at 4×4 positions
    coverage: np.ndarray
    points: np.ndarray


_CELL_SHAPES = TrainingSet((TAP_CHANNELS,), (16, 3), (), (3,))


def render_training_set(directory: Path, family_count: int) -> TrainingSet:
    """About 2.8 MB on disk for each family of twins. The last quarter are partly hidden and noisy."""
    for name, shape in _CELL_SHAPES._asdict().items():
        shape = TWIN_COUNT * family_count, VIEW_COUNT, GRID_SIDE**2, *shape
        np.lib.format.open_memmap(directory / f"{name}.npy", "w+", np.float16, shape)
    jobs = np.array_split(np.arange(family_count), -(-family_count // _FAMILIES_PER_JOB))
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(_render_families, directory), range(len(jobs)), jobs))
    return open_training_set(directory)


def open_training_set(directory: Path, mode: str = "r") -> TrainingSet:
    return TrainingSet(*(np.load(directory / f"{name}.npy", mode) for name in TrainingSet._fields))


def describe_cells(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`TrainingSet.taps` and `.pixels` of a uint8 RGB image (SIDE, SIDE, 3)."""
    normalised, network = (image - IMAGENET_MEAN) / IMAGENET_DEVIATION, _load_trunk()
    network.setInput(np.ascontiguousarray(normalised.transpose(2, 0, 1)[None]))
    reduced = cv2.resize(normalised, (4 * GRID_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    pixels = reduced.reshape(GRID_SIDE, 4, GRID_SIDE, 4, 3).swapaxes(1, 2).reshape(-1, 16, 3)
    return network.forward("taps").reshape(TAP_CHANNELS, -1).T, pixels


def _render_families(directory: Path, pool: int, seeds: np.ndarray) -> None:
    cv2.setNumThreads(1)
    arrays = open_training_set(directory, "r+")
    for seed in seeds.tolist():
        rng, is_hard = np.random.default_rng([seed, 15]), TWIN_COUNT * seed >= 0.75 * len(arrays.taps)
        for twin in range(TWIN_COUNT):
            render, angle = create_object(seed, twin), rng.uniform(0, 360) * (rng.random() < 0.5)
            for view in range(VIEW_COUNT):
                turn = rng.uniform(-35, 35) if view < 2 else rng.uniform(0, 360)
                size = rng.uniform(0.7, 1.2) if rng.random() < 0.6 else np.exp(rng.uniform(-1.6, -0.3))
                image, coverage, points = take_photograph(render, rng, angle + turn, size, pool, is_hard)
                values = *describe_cells(image), coverage.ravel(), points.reshape(-1, 3)
                for array, value in zip(arrays, values, strict=True):
                    array[TWIN_COUNT * seed + twin, view] = value


@cache
def _load_trunk() -> cv2.dnn.Net:
    taps, _ = build_trunk(safetensors.numpy.load(WEIGHTS.read()), image := Node((), 3))
    model = create_onnx_model({"image": image}, {"taps": Concatenation(tuple(taps), TAP_CHANNELS)})
    return cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
