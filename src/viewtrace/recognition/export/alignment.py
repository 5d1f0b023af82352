"""`recognition.alignment` as a graph, for a batch of views. Each row belongs to one view."""

from typing import NamedTuple

import numpy as np

from viewtrace.ops.views import OPPONENT_AXES
from viewtrace.recognition.alignment import (
    ANCHOR_COUNT,
    MAX_PENALTY,
    MAX_SCALE,
    MIN_SCALE,
    TOLERANCE,
    USUAL_HUE_GAP,
)
from viewtrace.recognition.export.crops import Crop
from viewtrace.recognition.export.gallery import GalleryTables
from viewtrace.recognition.export.tensor import (
    Complex,
    Tensor,
    concatenate,
    create_complex_constant,
    select,
    to_integers,
)
from viewtrace.recognition.view import CODE_SCALE

_UPRIGHTNESS = 0.05  # of a rotation-invariant backbone


class Affine(NamedTuple):
    centre: Complex
    step: Complex
    shear: Complex

    def map_points(self, points: Complex) -> Complex:
        return self.centre + self.step * points + self.shear * points.conjugate()


class Alignment(NamedTuple):
    """`affine` maps a view's pixels to the crop's. `nearest` and `aligned` are (views, cells)."""

    affine: Affine
    nearest: Tensor
    aligned: Tensor
    recall: Tensor
    recall_gap: Tensor


def align_views(
    gallery: GalleryTables,
    views: Tensor,
    crop: Crop,
    weights: Tensor,
    cells: Tensor | None = None,
    is_framed: Tensor | float = 0,
) -> Alignment:
    """Fit `views` (n, 1) to the cells in the mask `cells`. It and `weights` are (1 or n, cells)."""
    indices, is_valid = gallery.list_cells(views, is_framed)
    # (views, taught cells, cells). Subtracting 2 from a cosine excludes it from every maximum.
    similarities = gallery.codes.take(indices, axis=0) @ (crop.descriptors / CODE_SCALE)
    similarities -= 2 * (1 - is_valid).unsqueeze(2)
    if cells is not None:
        similarities, weights = similarities - 2 * (1 - cells).unsqueeze(1), weights * cells
    points = crop.points / crop.stride
    taught = gallery.cell_points.map(Tensor.take, indices) * gallery.config.grid_side

    nearest, matched, recalled = _find_best_matches(similarities)
    sources = taught.map(Tensor.take_along_rows, matched)
    strengths = weights * (14 * nearest - 8 * recalled.take_along_rows(matched) - 6).exp()
    affine = _sample_consensus(points, sources, strengths)
    for _ in range(2):
        affine = _refine_affine(points, sources, strengths, affine)
        distances = (affine.map_points(taught).map(Tensor.unsqueeze, 2) - points).squared_norm
        penalties = (distances * (MAX_PENALTY / (2 * TOLERANCE) ** 2)).minimum(MAX_PENALTY)
        aligned, matched, recalled = _find_best_matches(similarities - penalties)
        sources, strengths = taught.map(Tensor.take_along_rows, matched), weights * (6 * aligned - 6).exp()

    shares = (gallery.cell_weights.take(indices) ** 2 + 1) * is_valid
    gap = ((recalled.max() - recalled) ** 2).average(shares).sqrt()
    affine = affine._replace(centre=affine.centre * crop.stride)
    return Alignment(affine, nearest, aligned, recalled.average(shares), gap)


def compare_colours(gallery: GalleryTables, views: Tensor, affine: Affine, crop: Crop) -> list[Tensor]:
    """The change of light, the lightness gap and the hue gap, each (views, 1)."""
    padding = to_integers([0, 0, 1, 1] * 2)
    colours = Tensor("Pad", crop.view.downsample(crop.stride // 2).round(), padding, mode="reflect")
    colours = colours.pool("AveragePool", 2).pool("AveragePool", 2)  # a 3×3 Gaussian blur
    indices, is_valid = gallery.list_cells(views, is_full_size_only=1)
    points = affine.map_points(gallery.cell_points.map(Tensor.take, indices) * gallery.config.side)
    seen = colours.sample(points.divide_components(crop.size / 2), "border")
    ratios = ((seen + 25) / (gallery.cell_colours.take(indices, axis=1) + 25)).log()
    changes = [(ratios * axis[:, None, None]).sum(1, False).sum(0, False) for axis in OPPONENT_AXES.T]
    shares = (gallery.cell_weights.take(indices) + 1) ** 4 * is_valid
    means = [each.average(shares) for each in changes]
    variances = [((each - mean) ** 2).average(shares) for each, mean in zip(changes, means, strict=True)]

    differences = crop.colours.take([1, 2], axis=0) - crop.colours.take([0, 1], axis=0)
    has_colour = (abs(differences).max(1).max(0) > 1).maximum(float(gallery.is_grey))
    return [
        ((0.3 * means[0]) ** 2 + has_colour * (means[1] ** 2 + means[2] ** 2)).sqrt(),
        variances[0].sqrt(),
        has_colour * (variances[1] + variances[2]).sqrt() + (1 - has_colour) * USUAL_HUE_GAP,
    ]


def _find_best_matches(similarities: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each cell's best cosine and the index of its taught cell, and each taught cell's best cosine."""
    return (
        similarities.max(1, keepdims=False).maximum(0),
        similarities.argmax(1, keepdims=False),
        similarities.max(2, keepdims=False).maximum(0),
    )


def _sample_consensus(points: Complex, sources: Complex, strengths: Tensor) -> Affine:
    anchors, remaining = [], strengths
    for _ in range(ANCHOR_COUNT):
        anchors.append(remaining.argmax())
        remaining *= (0.15 * (points - points.map(Tensor.take, anchors[-1])).squared_norm).minimum(1)
    pairs = [concatenate(anchors, axis=1).take(ranks, axis=1) for ranks in np.tril_indices(ANCHOR_COUNT)]
    first_point, second_point = (points.map(Tensor.take, each) for each in pairs)
    first_source, second_source = (sources.map(Tensor.take_along_rows, each) for each in pairs)
    baseline = first_source - second_source
    step = (first_point - second_point) * baseline.conjugate() / baseline.squared_norm.maximum(1)
    step = select(baseline.squared_norm > 1, step, create_complex_constant(1))
    centre = (first_point + second_point - step * (first_source + second_source)) / 2

    # (views, pairs, cells)
    moved = step.map(Tensor.unsqueeze, 2) * sources.map(Tensor.unsqueeze, 1) + centre.map(Tensor.unsqueeze, 2)
    support = (strengths.unsqueeze(1) * _weigh_residual(moved - points)).sum(keepdims=False)
    support *= _is_scale_valid(step) * (_UPRIGHTNESS * (step.real / abs(step).maximum(MIN_SCALE) - 1)).exp()
    centre, step = (each.map(Tensor.take_along_rows, support.argmax()) for each in (centre, step))
    return Affine(centre, step, create_complex_constant(0))


def _refine_affine(points: Complex, sources: Complex, strengths: Tensor, affine: Affine) -> Affine:
    weights = strengths * _weigh_residual((affine.map_points(sources) - points) / 1.5)
    total = weights.sum() + 1e-12
    shares = weights / total

    def compute_mean(values: Complex) -> Complex:
        return (values * shares).map(Tensor.sum)

    source, point = compute_mean(sources), compute_mean(points)
    sources, points = sources - source, points - point
    spread, skew = (sources.squared_norm * shares).sum(), compute_mean(sources * sources)
    along = compute_mean(points * sources.conjugate()) + affine.step * 0.3
    across = compute_mean(points * sources)
    determinant = (spread + 0.3) * (spread + 3) - skew.squared_norm
    step = (along * (spread + 3) - across * skew.conjugate()) / determinant
    shear = (across * (spread + 0.3) - along * skew) / determinant
    fitted = point - step * source - shear * source.conjugate(), step, shear
    is_valid = _is_scale_valid(step) * (total >= 1e-11)
    return Affine(*(select(is_valid, new, old) for new, old in zip(fitted, affine, strict=True)))


def _weigh_residual(residual: Complex) -> Tensor:
    return (1 - residual.squared_norm / TOLERANCE**2).maximum(0)


def _is_scale_valid(step: Complex) -> Tensor:
    scale = abs(step)
    return (scale >= MIN_SCALE) * (scale <= MAX_SCALE)
