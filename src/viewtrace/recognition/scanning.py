"""The dense pass over a frame: a pyramid of tiles, each of which proposes objects."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, product
from typing import NamedTuple

import numpy as np

from viewtrace.backbones.base import Backbone, BackboneConfig
from viewtrace.ops.views import Box, Pose, warp_view
from viewtrace.recognition.crops import Crop, create_crop
from viewtrace.recognition.gallery import Gallery
from viewtrace.recognition.proposals import Proposal, propose_objects, select_distinct
from viewtrace.recognition.voting import match_cells
from viewtrace.runtime.parallel import thread_map

FINE_STEP = 0.72  # frame pixels to a scanned one; it finds objects of 32 pixels, and 1 those of 48
_MAX_AREA = 4096 * 2304 / FINE_STEP**2  # scanned pixels; a larger frame is scanned more coarsely
_LEVEL_RATIO = 2.5  # between the pyramid's levels; the taught sizes cover what lies between
_MAX_TILE_SIDE, _TILE_OVERLAP = 544, 48  # pixels
_CELLS_PER_PEAK = 30
_BASE_OBJECTNESS = np.float32(1)  # lets strong votes overrule the backbone on where objects are
_MIN_CONTRAST = 8  # grey levels, below which a tile is blank


class Tile(NamedTuple):
    pose: Pose
    height: int
    width: int


def scan_frame(
    gallery: Gallery,
    frame: np.ndarray,
    rolls: Sequence[float],
    region: Box | None = None,
    min_step: float = FINE_STEP,
) -> Iterator[Proposal]:
    """The distinct proposals at every size, best first: in the whole frame, or around `region`."""

    def propose(tile: Crop) -> list[Proposal]:
        coverage = tile.features.coverage
        prior = coverage * (tile.features.objectness + _BASE_OBJECTNESS) / (1 + _BASE_OBJECTNESS)
        return propose_objects(
            gallery, tile, match_cells(gallery, tile), prior, 4 + coverage.size // _CELLS_PER_PEAK
        )

    proposals = map_tiles(propose, gallery.backbone, frame, rolls, region, min_step)
    return select_distinct(proposals, gallery.backbone.config.side)


def choose_coarse_step(frame: np.ndarray) -> float:
    """The step of a quick scan, whose cost does not grow with the frame's size."""
    return max(1, math.sqrt(frame.shape[0] * frame.shape[1] / (800 * 600)))


def map_tiles[T](
    function: Callable[[Crop], Iterable[T]],
    backbone: Backbone,
    frame: np.ndarray,
    rolls: Sequence[float] = (0,),
    region: Box | None = None,
    min_step: float = 1,
) -> list[T]:
    """All that `function` yields for the tiles that are not blank. Tiles are described in parallel."""

    def process(tile: Tile) -> list[T]:
        view = warp_view(frame, *tile)
        if _is_blank(view, frame):
            return []
        return list(function(create_crop(backbone.describe_scene(view), tile.pose, frame)))

    tiles = list_tiles(backbone.config, frame.shape[1::-1], rolls, region, min_step)
    return list(chain.from_iterable(thread_map(process, tiles, None)))


def _is_blank(view: np.ndarray, frame: np.ndarray) -> bool:
    """Transparency is an outline if the frame has alpha, and otherwise only the frame's end."""
    samples = view[::4, ::4].reshape(-1, 4)
    samples = samples if frame.shape[2] == 4 else samples[samples[:, 3] == 255]
    return not len(samples) or bool(np.ptp(samples.T.copy(), axis=1).max() < _MIN_CONTRAST)


def list_tiles(
    config: BackboneConfig,
    frame_size: tuple[int, ...],
    rolls: Sequence[float],
    region: Box | None,
    min_step: float,
) -> Iterator[Tile]:
    """Overlapping tiles that cover `region` and a margin at each level and roll, the finest level first."""
    steps = [max(min_step, math.sqrt(math.prod(frame_size) / _MAX_AREA))]
    while max(frame_size) / steps[-1] > 1.5 * config.side:
        steps.append(steps[-1] * _LEVEL_RATIO)
    for step, roll in product(steps, rolls):
        corners = np.reshape(region or (0, 0, *frame_size), (2, 2))
        low, high = (corners + _TILE_OVERLAP * step * np.array([[-1], [1]])).clip(0, frame_size)
        level, (width, height) = (
            Pose(complex(*(low + high) / 2), step).changed(roll=roll),
            (high - low) / step,
        )
        cosine, sine = abs(math.cos(math.radians(roll))), abs(math.sin(math.radians(roll)))
        tile_width, columns = _divide_length(width * cosine + height * sine, config.granularity)
        tile_height, rows = _divide_length(height * cosine + width * sine, config.granularity)
        for y, x in product(rows, columns):
            yield Tile(level.then(Pose(complex(x, y), 1)), tile_height, tile_width)


def _divide_length(length: float, granularity: int) -> tuple[int, list[float]]:
    """The side of the fewest tiles that cover `length`, and their centres measured from its middle."""
    count = max(1, math.ceil((length - _TILE_OVERLAP) / (_MAX_TILE_SIDE - _TILE_OVERLAP)))
    side = granularity * max(1, math.ceil(((length - _TILE_OVERLAP) / count + _TILE_OVERLAP) / granularity))
    reach = (length - side) / 2 if count > 1 else 0
    return side, np.linspace(-reach, reach, count).tolist()
