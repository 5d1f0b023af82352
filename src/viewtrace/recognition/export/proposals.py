"""`recognition.proposals` as a graph."""

from viewtrace.recognition.detector import BASE_OBJECTNESS
from viewtrace.recognition.export.alignment import align_views
from viewtrace.recognition.export.crops import Crop
from viewtrace.recognition.export.gallery import GalleryTables
from viewtrace.recognition.export.tensor import Complex, Tensor
from viewtrace.recognition.export.voting import match_cells
from viewtrace.recognition.proposals import MIN_PEAK_SHARE

_PEAK_COUNT = 3


def propose_object(gallery: GalleryTables, overview: Crop) -> tuple[Complex, Complex, Tensor]:
    """The centre and step of the best proposal in the frame, and whether there is any proposal."""
    matches, points = match_cells(gallery, overview), overview.points
    prior = (overview.weights + BASE_OBJECTNESS * overview.coverage) * overview.find_edges().maximum(0.05)
    regions = (matches.votes.transpose() * prior) @ overview.compute_adjacency() / 9  # (objects, cells)
    is_peak = (regions >= overview.dilate(regions, 5)) * (regions > MIN_PEAK_SHARE * regions.max(0))
    heights = (regions * is_peak).transpose().reshape(1, -1)
    peaks = heights.find_largest(_PEAK_COUNT).transpose()
    heights, cells = heights.take(peaks), ((peaks + 0.5) / gallery.object_count).floor()
    owners = peaks - cells * gallery.object_count

    distances = abs(points - points.map(Tensor.take, cells)) / gallery.config.side
    is_near = distances < 0.6
    weights = prior * is_near * (-8 * distances**2).exp()
    views = ((weights @ matches.view_votes) * gallery.view_owners.equals(owners)).argmax()
    fits = align_views(gallery, views, overview, weights, is_near)
    best = (fits.recall + 0.1 * heights.maximum(1e-30).log()).argmax(0)
    centre, step = (each.map(Tensor.take, best) for each in fits.affine[:2])
    return overview.centre + overview.step * centre, overview.step * step, heights.take(best) > 0
