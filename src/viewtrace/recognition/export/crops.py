"""`recognition.crops` as a graph. Points are measured from the centre, in the frame as in a crop."""

from typing import NamedTuple

from onnx import GraphProto

from viewtrace.backbones.base import BackboneConfig
from viewtrace.backbones.imagenet import IMAGENET_DEVIATION, IMAGENET_MEAN
from viewtrace.recognition.crops import MARGIN, OBJECT_LEVEL, OVERVIEW_SIDE
from viewtrace.recognition.export.serialization import inline_graph
from viewtrace.recognition.export.tensor import (
    Complex,
    Tensor,
    concatenate,
    create_complex_constant,
    select,
    to_integers,
)
from viewtrace.recognition.proposals import MIN_EDGE

_MAX_STEP = 1.5  # as in `warp_view`


class Frame(NamedTuple):
    """An RGB `image` (1, 3, height, width), and the backbone that describes its crops."""

    image: Tensor
    network: GraphProto
    config: BackboneConfig

    @property
    def size(self) -> Complex:
        shape = Tensor("Shape", self.image).to_float()
        return Complex(shape.take([[3]]), shape.take([[2]]))


class Crop:
    """The region of `size` pixels whose point p is the frame's `centre + step * p`.

    Cells are flattened: `descriptors` are (dimension, cells), `colours` (3, cells), and `points`, `coverage`
    and `weights` (1, cells). `view` is premultiplied RGB (1, 3, height, width).
    """

    def __init__(self, frame: Frame, centre: Complex, step: Complex, size: Complex) -> None:
        self.centre, self.step, self.size, self.stride = centre, step, size, frame.config.stride
        self.view, alpha = self._warp_frame(frame)
        self.grid_size = size / self.stride
        grid = _create_grid(self.grid_size)
        self.points = _flatten_grid(grid) * self.stride
        radius = grid.divide_components(self.grid_size.map(lambda count: (count - 1) / 2)).squared_norm
        image = (self.view - alpha * IMAGENET_MEAN[:, None, None]) / IMAGENET_DEVIATION[:, None, None]
        descriptors, logits, self.last_block = inline_graph(
            frame.network, image=image, radius=self.to_grid(radius)
        )
        self.descriptors = normalize(flatten_cells(descriptors))
        self.colours = flatten_cells(self.view.downsample(self.stride)).round()
        self.coverage = flatten_cells(alpha.downsample(self.stride))
        weights = self.coverage * flatten_cells(logits).sigmoid() + 1e-9
        self.weights = weights / weights.max()

    def to_grid(self, values: Tensor) -> Tensor:
        """From (channels, cells) to (1, channels, rows, columns)."""
        shape = concatenate([[[1, -1]], self.grid_size.imag, self.grid_size.real], axis=1)
        return Tensor("Reshape", values, to_integers(shape.reshape(-1)))

    def compute_adjacency(self) -> Tensor:
        """(cells, cells): the mask of each cell's 3×3 neighbourhood."""
        return (self.points - self.points.map(Tensor.transpose)).squared_norm < 3 * self.stride**2

    def dilate(self, values: Tensor, size: int) -> Tensor:
        return flatten_cells(self.to_grid(values).pool("MaxPool", size, padding=size // 2))

    def find_edges(self) -> Tensor:
        is_opaque = self.coverage > 254.5 / 255
        highest = self.dilate(self.colours * is_opaque, 3)
        lowest = 255 - self.dilate((255 - self.colours) * is_opaque, 3)
        return (highest - lowest).max(0) > MIN_EDGE

    def _warp_frame(self, frame: Frame) -> tuple[Tensor, Tensor]:
        """RGB and alpha. A pixel is the mean of 2×2 samples, which coincide unless `step` would alias."""
        is_supersampled = abs(self.step) > _MAX_STEP
        offsets = (_create_grid(self.size * 2) / 2).map(
            lambda offset: select(is_supersampled, offset, offset.floor() + 0.5)
        )
        points = (self.step * offsets + self.centre).divide_components(frame.size / 2)
        alpha = (points.map(abs).max_component <= 1).unsqueeze(0).unsqueeze(0)
        return (frame.image.sample(points, "border") * alpha).downsample(2).round(), alpha.downsample(2)


def crop_whole_frame(frame: Frame) -> Crop:
    size, granularity = frame.size, frame.config.granularity
    step = (size.real * size.imag).sqrt().maximum(size.max_component / 1.5) / OVERVIEW_SIDE
    # An elongated frame gives exactly 10.5, which Python's `round` rounds down.
    crop_size = (size / step).map(
        lambda length: (length / granularity - 1e-4).round().maximum(1) * granularity
    )
    step = size.divide_components(crop_size).max_component
    return Crop(frame, create_complex_constant(0), create_complex_constant(1) * step, crop_size)


def frame_main_object(frame: Frame, overview: Crop) -> tuple[Complex, Tensor]:
    """The centre and step of an upright crop around the connected region with the most objectness."""
    zoom = 4
    smooth = flatten_cells(overview.to_grid(overview.weights).upsample(zoom))
    level = OBJECT_LEVEL * smooth.max()
    region = overview.to_grid(_find_main_region(overview, overview.weights >= level))
    is_object = (smooth >= level) * (flatten_cells(region.upsample(zoom)) > 0)
    points = _flatten_grid(_create_grid(overview.grid_size * zoom)) * (overview.stride / zoom) * overview.step
    half = frame.size / 2
    low, high = (
        Complex(corner.real.clip(-half.real, half.real), corner.imag.clip(-half.imag, half.imag))
        for corner in find_bounds(points, is_object)
    )
    side = ((high - low).max_component.maximum(1) * MARGIN).minimum(frame.size.max_component)
    return (low + high) / 2, side / frame.config.side


def find_bounds(points: Complex, mask: Tensor) -> tuple[Complex, Complex]:
    """The minimum and maximum coordinates of the `points` where `mask` is 1."""
    penalty = 1e9 * (1 - mask)
    return points.map(lambda each: (each + penalty).min()), points.map(lambda each: (each - penalty).max())


def flatten_cells(grid: Tensor) -> Tensor:
    """From (1, channels, rows, columns) to (channels, cells)."""
    return Tensor("Flatten", grid, axis=2)


def normalize(columns: Tensor) -> Tensor:
    return columns / ((columns**2).sum(0).sqrt() + 1e-20)


def _find_main_region(crop: Crop, is_object: Tensor) -> Tensor:
    """Connected components of cells, by repeated squaring of the adjacency matrix."""
    is_connected = crop.compute_adjacency() * is_object * is_object.transpose()
    for _ in range(5):
        is_connected = (is_connected @ is_connected).minimum(1)
    return is_connected.take_rows((crop.weights @ is_connected).argmax())


def _create_grid(size: Complex) -> Complex:
    """Centred coordinates with unit spacing: x is (1, columns), and y (rows, 1)."""
    axes = size.map(lambda count: Tensor("Range", 0, Tensor("Squeeze", count), 1) - (count - 1) / 2)
    return Complex(axes.real, axes.imag.transpose())


def _flatten_grid(grid: Complex) -> Complex:
    return Complex(grid.real + 0 * grid.imag, grid.imag + 0 * grid.real).map(Tensor.reshape, 1, -1)
