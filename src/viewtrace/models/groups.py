"""The patches of a temporal group. A model keeps no images, so the training data is searched for it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from viewtrace.backbones.parquet import as_view
from viewtrace.media.clips import Clip
from viewtrace.media.images import composite_on_black
from viewtrace.models.base import Estimator
from viewtrace.models.explaining import Attribution
from viewtrace.models.paper import PaperNetwork
from viewtrace.models.recognizer import Recognizer
from viewtrace.recognition.activity import VoteActivity
from viewtrace.recognition.framing import frame_objects

_PATCH_FRACTION = 0.28  # of a view's side: about a level-0 node's receptive field

# A training view, its grid, and for each group the prototype (if any), node and strength that excite it most.
_ViewMatches = tuple[np.ndarray, tuple[int, ...], list[tuple[Any, int, float]]]


class Member(NamedTuple):
    """A prototype of a group, as the training patch that excites it most."""

    strength: float
    frame_index: int  # the index of its frame in the training data
    label: Any
    patch: np.ndarray


class Group(NamedTuple):
    """Patterns that followed each other in training, or that `Recognizer`'s projection maps together."""

    node: int  # where it is the most active one
    patch: np.ndarray  # what the explained image shows there
    members: list[Member]  # in the order of the training data


def trace_groups(
    model: Estimator,
    attribution: Attribution,
    clips: Iterable[Clip],
    group_count: int = 3,
    member_count: int = 10,
) -> list[Group]:
    """The groups at the `group_count` nodes with most evidence, each with its strongest members."""
    nodes = _select_strongest_nodes(attribution, group_count)
    match_clip = (_create_descriptor_matcher if isinstance(model, Recognizer) else _create_network_matcher)(
        model, attribution, nodes
    )
    members_by_group: list[dict[Any, Member]] = [{} for _ in nodes]
    views = ((clip.label, *matches) for clip in clips for matches in match_clip(clip))
    for frame_index, (label, view, shape, patterns) in enumerate(views):
        for members_by_prototype, (pattern, node, strength) in zip(members_by_group, patterns, strict=True):
            member_id = frame_index if pattern is None else pattern
            if strength > (
                members_by_prototype[member_id].strength if member_id in members_by_prototype else 0
            ):
                members_by_prototype[member_id] = Member(
                    strength, frame_index, label, _crop_patch(view, node, shape)
                )

    groups = []
    for node, members_by_prototype in zip(nodes, members_by_group, strict=True):
        strongest = sorted(members_by_prototype.values(), key=lambda member: -member.strength)[:member_count]
        strongest.sort(key=lambda member: member.frame_index)
        groups.append(Group(node, _crop_patch(attribution.view, node, attribution.evidence.shape), strongest))
    return groups


def _select_strongest_nodes(attribution: Attribution, group_count: int) -> list[int]:
    """Nodes with different groups, far enough apart to show different things."""
    side, groups = attribution.evidence.shape[1], attribution.activity.winners(1)[0][:, 0]
    if isinstance(
        attribution.activity, VoteActivity
    ):  # Each cell's descriptor stands for a group of its own.
        groups = np.arange(attribution.evidence.size)
    selected_nodes: list[int] = []
    for node in np.argsort(-attribution.evidence, axis=None, kind="stable").tolist():
        is_new = all(
            groups[node] != groups[other]
            and np.abs(np.subtract(divmod(node, side), divmod(other, side))).max() > side / 6
            for other in selected_nodes
        )
        if (
            is_new
            and groups[node] >= 0
            and attribution.evidence.flat[node] > 0
            and len(selected_nodes) < group_count
        ):
            selected_nodes.append(node)
    return selected_nodes


def _create_descriptor_matcher(
    model: Any, attribution: Attribution, nodes: list[int]
) -> Callable[[Clip], Iterator[_ViewMatches]]:
    assert isinstance(attribution.activity, VoteActivity)
    backbone, descriptors = model._gallery.backbone, attribution.activity.descriptors[nodes]

    def match_clip(clip: Clip) -> Iterator[_ViewMatches]:
        for framed in frame_objects(backbone, clip):
            features = framed.crop.features
            cosines = np.einsum("nk,rck->nrc", descriptors, features.descriptors) * (framed.weights > 0.1)
            patterns = [(None, int(each.argmax()), float(each.max())) for each in cosines]
            yield features.view[..., :3], framed.weights.shape, patterns

    return match_clip


def _create_network_matcher(
    model: Any, attribution: Attribution, nodes: list[int]
) -> Callable[[Clip], Iterator[_ViewMatches]]:
    assert isinstance(model, PaperNetwork)
    links = model.network_.links[0]
    source, target, weight = links.list_entries()
    # The last column stays 0, for the id -1.
    weights = np.zeros((len(nodes), links.sources + 1), np.float32)
    for row, group in zip(weights, attribution.activity.winners(1)[0][nodes, 0], strict=True):
        np.add.at(row, source[target == group], weight[target == group])

    def match_clip(clip: Clip) -> Iterator[_ViewMatches]:
        for frame, _, _ in clip:
            ids, similarities = map(np.ravel, model._match(frame))
            inputs = weights[:, ids] * similarities
            patterns = [(ids[each.argmax()], int(each.argmax()), float(each.max())) for each in inputs]
            yield as_view(composite_on_black(frame)), attribution.evidence.shape, patterns

    return match_clip


def _crop_patch(view: np.ndarray, node: int, grid_shape: tuple[int, ...]) -> np.ndarray:
    radius, stride = round(_PATCH_FRACTION * max(view.shape[:2]) / 2), len(view) // grid_shape[0]
    top, left = (int((index + 0.5) * stride) for index in divmod(node, grid_shape[1]))
    padded = np.pad(view, [(radius, radius)] * 2 + [(0, 0)])
    return padded[top : top + 2 * radius, left : left + 2 * radius].copy()
