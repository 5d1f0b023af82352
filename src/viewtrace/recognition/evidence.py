"""What one crop says about each candidate object: votes, geometric checks and the LDA heads."""

from typing import NamedTuple

import numpy as np
lazy import cv2

from viewtrace.backbones.base import BackboneConfig, sigmoid
from viewtrace.ops.views import Pose, is_colourless
from viewtrace.recognition.alignment import Alignment, align_view, compare_colours
from viewtrace.recognition.calibration import ScoreFeatures
from viewtrace.recognition.crops import Crop
from viewtrace.recognition.gallery import Gallery
from viewtrace.recognition.view import WEIGHT, scatter_cells
from viewtrace.recognition.voting import SHARPNESS, Matches, map_votes, match_cells, pool_regions, sum_votes

VIEW_COUNTS = 3, 3, 2, 1, 1, 1  # that are aligned for each candidate, the likeliest first
SHORTLIST_LENGTH = len(VIEW_COUNTS)
GLOBAL_KIND = "global"  # in a calibration
SALIENT_WEIGHT = np.float32(0.3)
MIN_WEIGHT = 0.1  # below which a cell is not aligned


class Evidence(NamedTuple):
    """
    Attributes:
        matches: None, and `alignments` empty, if only a global descriptor was computed.
        candidates: class indices.
        alignments: for each candidate, that of its best view with `cells`.
        cells: bool (rows, columns), those on the object.
        weights: (rows, columns), their objectness.
        extent: (rows, columns), a map of the object from which its box is taken.
    """

    crop: Crop
    matches: Matches | None
    candidates: np.ndarray
    features: ScoreFeatures
    alignments: list[Alignment]
    cells: np.ndarray
    weights: np.ndarray
    extent: np.ndarray

    @property
    def is_global(self) -> bool:
        return self.matches is None

    @property
    def best_alignment(self) -> Alignment:
        return max(self.alignments, key=lambda fit: fit.recall)

    def get_alignment(self, owner: int) -> Alignment | None:
        """That of a class index, if it is among the candidates."""
        return next(
            (fit for each, fit in zip(self.candidates, self.alignments, strict=False) if each == owner), None
        )


def gather_evidence(gallery: Gallery, crop: Crop, is_scanned: bool = False) -> Evidence:
    config = gallery.backbone.config
    matches = match_cells(
        gallery, crop, None if crop.kind == "aligned" else crop.features.weights > MIN_WEIGHT
    )
    weights, visible_weights, extent = _weigh_cells(gallery, crop, matches)
    votes = sum_votes(matches.owners, matches.votes, weights / weights.sum(), len(gallery.objects))
    log_votes = np.log(votes + 0.02 * votes.max() + 1e-6)
    lacks_colour = is_colourless(crop.features.colours) and not gallery.is_grey
    heads = [head for head in range(len(config.heads)) if head != config.grey_head]
    if lacks_colour and config.grey_head is not None:
        heads[:2] = [config.grey_head] * 2
    pooled = {head: crop.features.pool(visible_weights, head) for head in set(heads)}
    distances = np.log([gallery.fitted.discriminants[head].compute_distances(pooled[head]) for head in heads])
    candidates = np.argsort(3 * distances.mean(axis=0) - log_votes, kind="stable")[:SHORTLIST_LENGTH]

    cells = weights > MIN_WEIGHT
    alignments, features = _align_candidates(gallery, crop, matches, candidates, weights, cells)
    colours = _reduce_colours(crop)
    colour_gaps = np.array([compare_colours(config, each, colours, lacks_colour) for each in alignments])
    features |= zip(("light change", "lightness gap", "hue gap"), -np.log(colour_gaps.T + 0.02), strict=True)
    features |= {"vote": log_votes[candidates], **_list_object_features(gallery, candidates)}
    for slot, head in enumerate(heads):
        features |= _list_head_features(gallery, candidates, slot, head, pooled[head], distances[slot])
    if len(heads) > 1:
        features |= _gate_by_light(features)
    scores = ScoreFeatures(features, len(gallery.objects), crop.kind, is_scanned)
    return Evidence(crop, matches, candidates, scores, alignments, cells, weights, extent)


def gather_global_evidence(gallery: Gallery, crop: Crop) -> Evidence:
    """From the first head alone, which costs a tenth as much on a backbone that computes layers on demand."""
    weights = crop.features.weights
    pooled = crop.features.pool(weights, 0)
    distances = np.log(gallery.fitted.discriminants[0].compute_distances(pooled))
    candidates = np.argsort(distances, kind="stable")[:SHORTLIST_LENGTH]
    features = _list_object_features(gallery, candidates) | _list_head_features(
        gallery, candidates, 0, 0, pooled, distances
    )
    scores = ScoreFeatures(features, len(gallery.objects), GLOBAL_KIND, is_scanned=False)
    return Evidence(crop, None, candidates, scores, [], weights > MIN_WEIGHT, weights, weights)


def align_nearest_view(gallery: Gallery, evidence: Evidence, owner: int) -> Alignment:
    """For global evidence: the alignment of the object's view whose global descriptor is nearest."""
    crop, cells = evidence.crop, evidence.cells
    differences = gallery.stack_global_descriptors(owner, 0) - crop.features.pool(evidence.weights, 0)
    view = gallery.objects[owner][np.einsum("nk,nk->n", differences, differences).argmin()]
    query = crop.features.descriptors[cells], crop.points[cells], evidence.weights[cells]
    return align_view(gallery.backbone.config, view, *query, is_framed=True)


def _list_object_features(gallery: Gallery, candidates: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "spread": np.array([gallery.measure_spread(owner) for owner in candidates]),
        "single view": np.array([float(len(gallery.objects[owner]) == 1) for owner in candidates]),
    }


def _list_head_features(
    gallery: Gallery, candidates: np.ndarray, slot: int, head: int, pooled: np.ndarray, distances: np.ndarray
) -> dict[str, np.ndarray]:
    """`distances` are the logarithms of the head's LDA distances, by class index."""
    nearest = gallery.measure_nearest_views(candidates, head, pooled)
    return {f"head {slot} class": -distances[candidates], f"head {slot} view": -nearest}


def _align_candidates(
    gallery: Gallery,
    crop: Crop,
    matches: Matches,
    candidates: np.ndarray,
    weights: np.ndarray,
    cells: np.ndarray,
) -> tuple[list[Alignment], dict[str, np.ndarray]]:
    """Each candidate's best alignment among its views with the most votes, and their score features."""
    config, shares = gallery.backbone.config, weights[cells] / weights[cells].sum()
    query = crop.features.descriptors[cells], crop.points[cells], weights[cells]
    view_votes = sum_votes(matches.views, matches.view_votes, weights, len(gallery.views))
    is_framed = bool(np.ptp(np.nonzero(cells), axis=1).max() > 0.7 * config.grid_side)
    alignments, nearest, aligned = [], [], []
    for owner, view_count in zip(candidates.tolist(), VIEW_COUNTS, strict=False):
        views = gallery.view_ranges[owner]
        ranking = np.argsort(-view_votes[views.start : views.stop], kind="stable")[:view_count]
        fits = [align_view(config, gallery.views[views[index]], *query, is_framed) for index in ranking]
        alignments.append(max(fits, key=lambda fit: fit.aligned @ shares + fit.recall))
        nearest.append(np.maximum.reduce([fit.nearest for fit in fits]))
        aligned.append(np.maximum.reduce([fit.aligned for fit in fits]))
    return alignments, {
        "view recall": 10 * np.array([each.recall for each in alignments]),
        "view recall gap": -10 * np.array([each.recall_gap for each in alignments]),
        **_summarize_similarities("nearest", np.array(nearest), shares, config),
        **_summarize_similarities("aligned", np.array(aligned), shares, config),
        **_summarize_similarities(
            "best view", np.array([each.aligned for each in alignments]), shares, config
        ),
    }


def _gate_by_light(features: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The first head assumes the taught light, so what the second gains on it measures a change of light."""
    change = sigmoid(5 * (features["head 1 view"].max() - features["head 0 view"].max()))
    gates = {"head 0 class": 1 - change, "head 1 class": change, "aligned wins": change}
    return {f"gated {name}": gate * (features[name] - features[name].max()) for name, gate in gates.items()}


def _reduce_colours(crop: Crop) -> np.ndarray:
    """The mean RGB of a cell-sized window, at two positions to a cell."""
    rows, columns = crop.points.shape
    reduced = cv2.resize(crop.features.view, (2 * columns, 2 * rows), interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(reduced[..., :3].astype(np.float32), (3, 3), 0)


def _summarize_similarities(
    name: str, similarities: np.ndarray, shares: np.ndarray, config: BackboneConfig
) -> dict[str, np.ndarray]:
    """Score features from cosines (candidates, cells). The cells' `shares` sum to 1."""
    odds = np.exp(SHARPNESS * (similarities - config.null_similarity))
    margins = (similarities - config.null_similarity) / (1 - config.null_similarity)
    return {
        f"{name} mean": 10 * similarities @ shares,
        f"{name} peaks": np.log(margins.clip(0) ** 3 @ shares + 1e-3),
        f"{name} gaps": -10 * (0.5 - margins).clip(0, 1) ** 2 @ shares,
        f"{name} wins": np.log(odds / (1 + odds.sum(axis=0)) @ shares + 0.01),
    }


def _weigh_cells(gallery: Gallery, crop: Crop, matches: Matches) -> tuple[np.ndarray, ...]:
    """Weights (rows, columns) of the object's cells, and of those that are not hidden; and `Evidence.extent`.

    In an aligned crop they are mainly the outline of the taught view that fits best.
    """
    config, features = gallery.backbone.config, crop.features
    if crop.kind != "aligned":
        return (features.weights,) * 3
    prior = np.exp(-(np.abs(crop.points / (0.5 * config.side)) ** 2)) * (features.coverage + np.float32(1e-6))
    index = sum_votes(matches.views, matches.view_votes, prior, len(gallery.views)).argmax()
    descriptors = features.descriptors.reshape(prior.size, -1)
    fit = align_view(config, gallery.views[index], descriptors, crop.points.ravel(), prior.ravel())
    outline = _draw_outline(config, fit, crop.points) * features.coverage + 1e-4 * prior
    outline /= outline.max()
    aligned = fit.aligned.reshape(outline.shape)
    visible = outline * ((aligned - np.average(aligned, weights=outline)) / 0.15 + 1).clip(0.01, 1)
    visible = (visible / visible.max()).astype(np.float32)
    if not config.estimates_objectness:
        return outline, visible, outline
    votes = pool_regions(map_votes(matches, gallery.view_owners[index, None], outline.shape), 2)[..., 0]
    extent = outline + features.weights + votes / (votes.max() + np.float32(1e-9))
    # Without objectness, a part of an unknown object could pass for the whole of a taught one.
    return np.maximum(outline, SALIENT_WEIGHT * features.weights), visible, extent


def _draw_outline(config: BackboneConfig, fit: Alignment, points: np.ndarray) -> np.ndarray:
    """The aligned view's objectness at the crop's `points`."""
    side = config.grid_side
    grid = scatter_cells(fit.view.cells, fit.view.cells[:, WEIGHT] / 255, side)
    centre, step = Pose(complex(side - 1, side - 1) / 2, 1 / config.stride).then(fit.pose.invert())
    sources = centre + step * points
    return cv2.remap(grid, sources.real.astype(np.float32), sources.imag.astype(np.float32), cv2.INTER_LINEAR)
