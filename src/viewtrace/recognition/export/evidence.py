"""`recognition.evidence` as a graph. Each row belongs to one candidate."""

from typing import NamedTuple

import numpy as np

from viewtrace.recognition.evidence import MIN_WEIGHT, SALIENT_WEIGHT, SHORTLIST_LENGTH, VIEW_COUNTS
from viewtrace.recognition.export.alignment import Affine, align_views, compare_colours
from viewtrace.recognition.export.crops import Crop, find_bounds, flatten_cells
from viewtrace.recognition.export.gallery import GalleryTables
from viewtrace.recognition.export.global_descriptor import pool_descriptors
from viewtrace.recognition.export.tensor import Tensor, create_constant
from viewtrace.recognition.export.voting import Matches, match_cells
from viewtrace.recognition.voting import SHARPNESS


class Evidence(NamedTuple):
    crop: Crop
    matches: Matches
    candidates: Tensor  # (candidates, 1)
    features: dict[str, Tensor]  # each (candidates, 1)
    nearest: Tensor  # (candidates, cells), of each candidate's best alignment
    cells: Tensor  # (1, cells), the mask of the object
    weights: Tensor  # (1, cells)


def gather_evidence(gallery: GalleryTables, crop: Crop, kind: str) -> Evidence:
    """`kind` is "salient" or "aligned", as `Crop.kind`."""
    matches = match_cells(gallery, crop)
    if kind == "aligned":
        weights, visible_weights = _weigh_aligned_cells(gallery, crop, matches)
    else:
        weights = visible_weights = crop.weights
    cells = weights > MIN_WEIGHT
    vote_weights = weights if kind == "aligned" else weights * cells
    votes = vote_weights @ matches.votes / weights.sum()
    log_votes = (votes + 0.02 * votes.max() + 1e-6).log()
    pooled = [pool_descriptors(crop, visible_weights, head) for head in range(len(gallery.discriminants))]
    distances = [
        ((((each @ projection - centres) ** 2).sum() + 1e-6) / centres.shape[1]).log().transpose()
        for each, (projection, centres) in zip(pooled, gallery.discriminants, strict=True)
    ]
    scores = log_votes - 3 * sum(distances) / len(distances)
    candidates = scores.find_largest(min(SHORTLIST_LENGTH, gallery.object_count)).transpose()

    views, is_valid = gallery.list_views(candidates)
    # The second term breaks ties as a stable sort does, and the third ranks the padding last.
    view_votes = (vote_weights @ matches.view_votes).take(views) - 1e-30 * views - (1 - is_valid)
    nearest, features = _align_candidates(gallery, crop, views, view_votes, weights * cells, cells)
    features |= {
        "vote": log_votes.take(candidates),
        "spread": gallery.spreads.take(candidates),
        "single view": is_valid.sum().equals(1),
    }
    for head, stored in enumerate(gallery.global_descriptors):
        squares = ((stored.take(views, axis=0) / 127 - pooled[head]) ** 2).sum(keepdims=False)
        features[f"head {head} class"] = -distances[head].take(candidates)
        features[f"head {head} view"] = -(squares.min() + 0.005).log()
    return Evidence(crop, matches, candidates, features | _gate_by_light(features), nearest, cells, weights)


def _align_candidates(
    gallery: GalleryTables, crop: Crop, views: Tensor, view_votes: Tensor, weights: Tensor, cells: Tensor
) -> tuple[Tensor, dict[str, Tensor]]:
    """`Evidence.nearest` and the alignments' score features. `views` are (candidates, `max_view_count`)."""
    counts = np.minimum(VIEW_COUNTS[: gallery.object_count], gallery.max_view_count)
    ranks = np.arange(counts.max())
    # The batch holds each candidate's `counts` best views. `batch_rows` has their rows, padded by repetition.
    batch_rows = (counts.cumsum() - counts)[:, None] + np.minimum(ranks, counts[:, None] - 1)
    views = views.take_along_rows(view_votes.find_largest(len(ranks)))
    views = views.take(np.flatnonzero(ranks < counts[:, None])[:, None])
    low, high = find_bounds(crop.points, cells)
    is_framed = (high - low).max_component > 0.7 * gallery.config.side
    fits = align_views(gallery, views, crop, weights, cells, is_framed)
    qualities = (fits.aligned.average(weights) + fits.recall).take(batch_rows)
    best = create_constant(batch_rows).take_along_rows(qualities.argmax())

    features = {
        "view recall": 10 * fits.recall.take(best),
        "view recall gap": -10 * fits.recall_gap.take(best),
    }
    for name, similarities in {
        "nearest": fits.nearest.take(batch_rows, axis=0).max(1, keepdims=False),
        "aligned": fits.aligned.take(batch_rows, axis=0).max(1, keepdims=False),
        "best view": fits.aligned.take_rows(best),
    }.items():
        features |= _summarize_similarities(name, similarities, weights, gallery.config.null_similarity)
    affine = Affine(*(each.map(Tensor.take, best) for each in fits.affine))
    gaps = [-(gap + 0.02).log() for gap in compare_colours(gallery, views.take(best), affine, crop)]
    features |= zip(("light change", "lightness gap", "hue gap"), gaps, strict=True)
    return fits.nearest.take_rows(best), features


def _summarize_similarities(
    name: str, similarities: Tensor, weights: Tensor, null_similarity: float
) -> dict[str, Tensor]:
    odds = (SHARPNESS * (similarities - null_similarity)).exp()
    margins = (similarities - null_similarity) / (1 - null_similarity)
    return {
        f"{name} mean": 10 * similarities.average(weights),
        f"{name} peaks": ((margins.maximum(0) ** 3).average(weights) + 1e-3).log(),
        f"{name} gaps": -10 * ((0.5 - margins).clip(0, 1) ** 2).average(weights),
        f"{name} wins": ((odds / (1 + odds.sum(0))).average(weights) + 0.01).log(),
    }


def _gate_by_light(features: dict[str, Tensor]) -> dict[str, Tensor]:
    change = (5 * (features["head 1 view"].max(0) - features["head 0 view"].max(0))).sigmoid()
    gates = {"head 0 class": 1 - change, "head 1 class": change, "aligned wins": change}
    return {f"gated {name}": gate * (features[name] - features[name].max(0)) for name, gate in gates.items()}


def _weigh_aligned_cells(gallery: GalleryTables, crop: Crop, matches: Matches) -> tuple[Tensor, Tensor]:
    """The weights of the object's cells, and of those that are not occluded."""
    radius = gallery.config.side / 2
    prior = (-(crop.points / radius).squared_norm).exp() * (crop.coverage + 1e-6)
    view = (prior @ matches.view_votes).argmax()
    fit = align_views(gallery, view, crop, prior)
    centre, step, _ = fit.affine
    sources = (crop.points - centre) * step.conjugate() / (step.squared_norm * radius)
    outline = flatten_cells(gallery.outlines.take(view, axis=0).sample(sources, "zeros")) / 255
    outline = outline * crop.coverage + 1e-4 * prior
    outline /= outline.max()
    visible = outline * ((fit.aligned - fit.aligned.average(outline)) / 0.15 + 1).clip(0.01, 1)
    return outline.maximum(SALIENT_WEIGHT * crop.weights), visible / visible.max()
