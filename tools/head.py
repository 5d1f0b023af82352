"""The projection head on MobileNetV3: local descriptors by temporal grouping, and objectness.

A descriptor is trained to stay the same while one surface point is seen from elsewhere, in another light
and against another background, and to differ from other points and from the object's twin (InfoNCE).
"""

from collections.abc import Callable

import numpy as np
import torch
from photographs import GRID_SIDE
from torch import nn
from torch.nn import functional
from training_set import TAP_CHANNELS, TWIN_COUNT, VIEW_COUNT, TrainingSet

from viewtrace.backbones.mobilenet import compute_radius
from viewtrace.backbones.mobilenet_graph import OBJECTNESS_DILATIONS

_COLOUR_CHANNELS, _HIDDEN_CHANNELS, _DIMENSION, _OBJECTNESS_CHANNELS = 48, 384, 128, 48
_SIMILAR_COUNT, _FAMILY_COUNT = 48, 10  # in a batch: objects of one colour, and pairs of twins
_ANCHORS_PER_VIEW, _EXTRA_NEGATIVES = 22, 6
_TEMPERATURE = 0.08
# Distances on an object that spans -1…1: up to which two cells show one point, and from which they do not.
_SAME_POINT, _OTHER_POINT = 0.25, 0.45
_MIN_COVERAGE = 0.35


class Head(nn.Module):
    """`mobilenet_graph` mirrors it. A linear layer here is a 1×1 convolution there."""

    def __init__(self, mean: np.ndarray, deviation: np.ndarray) -> None:
        super().__init__()
        self.mean, self.deviation = torch.tensor(mean), torch.tensor(deviation)
        width = _COLOUR_CHANNELS + TAP_CHANNELS
        self.colour = nn.ModuleList([nn.Linear(3, 32), nn.Linear(32, _COLOUR_CHANNELS)])
        self.linear, self.hidden = nn.Linear(width, _DIMENSION), nn.Linear(width, _HIDDEN_CHANNELS)
        self.output = nn.Linear(_HIDDEN_CHANNELS, _DIMENSION)
        channels = _OBJECTNESS_CHANNELS
        self.objectness_input = nn.Linear(width + 1, channels)
        self.objectness = nn.ModuleList(
            nn.Conv2d(channels, channels, 3, 1, d, d) for d in OBJECTNESS_DILATIONS
        )
        self.objectness_output = nn.Conv2d(channels, 1, 1)
        with torch.no_grad():  # or the few colour channels would be lost among the taps
            self.colour[1].weight *= 6

    def join_features(self, taps: np.ndarray, pixels: np.ndarray) -> torch.Tensor:
        colour = self.colour[1](self.colour[0](torch.from_numpy(pixels).float()).relu()).relu().mean(-2)
        return torch.cat([colour, (torch.from_numpy(taps).float() - self.mean) / self.deviation], -1)

    def compute_descriptors(self, features: torch.Tensor) -> torch.Tensor:
        return functional.normalize(self.linear(features) + self.output(self.hidden(features).relu()), dim=-1)

    def compute_objectness(self, features: torch.Tensor) -> torch.Tensor:
        """Logits (n, cells), from features (n, cells, channels)."""
        radius = torch.from_numpy(compute_radius(GRID_SIDE, GRID_SIDE)).view(1, -1, 1)
        state = self.objectness_input(torch.cat([features, radius.expand(len(features), -1, -1)], -1)).relu()
        state = state.unflatten(1, (GRID_SIDE, GRID_SIDE)).permute(0, 3, 1, 2)
        for convolution in self.objectness:
            state = state + convolution(state).relu()
        return self.objectness_output(state).flatten(1)

    def export_arrays(self) -> dict[str, np.ndarray]:
        """Convolution weights, with the taps' standardisation folded in."""
        arrays = {name: value.numpy().copy() for name, value in self.state_dict().items()}
        taps = slice(_COLOUR_CHANNELS, _COLOUR_CHANNELS + TAP_CHANNELS)
        for name in ("linear", "hidden", "objectness_input"):
            weight = arrays[f"{name}.weight"]
            weight[:, taps] /= self.deviation.numpy()
            arrays[f"{name}.bias"] -= weight[:, taps] @ self.mean.numpy()
        for name in (name for name in arrays if name.endswith("weight")):
            arrays[name] = arrays[name].reshape(*arrays[name].shape, 1, 1).astype(np.float16)
            arrays[name] = arrays[name].reshape(arrays[name].shape[:4])
        return arrays


def train_head(data: TrainingSet, step_count: int) -> Head:
    torch.manual_seed(0)
    rng, sample = np.random.default_rng(0), data.taps[:200, 0].reshape(-1, TAP_CHANNELS).astype(np.float32)
    head = Head(sample.mean(axis=0), sample.std(axis=0))
    colours = _measure_colours(data)

    def compute_descriptor_loss() -> torch.Tensor:
        # Objects of one colour make a batch, or colour alone would tell them apart.
        centre = colours[rng.integers(len(colours))]
        distances = np.linalg.norm(colours - centre, axis=1) * rng.uniform(1, 2, len(colours))
        similar = np.argpartition(distances, _SIMILAR_COUNT)[:_SIMILAR_COUNT]
        families = rng.choice(len(colours) // TWIN_COUNT, _FAMILY_COUNT, replace=False)
        twins = TWIN_COUNT * families[:, None] + np.arange(TWIN_COUNT)
        return _compute_contrastive_loss(head, data, np.union1d(similar, twins), rng)

    _optimize(head, "descriptors", step_count, compute_descriptor_loss)
    _optimize(head, "objectness", step_count // 2, lambda: _compute_objectness_loss(head, data, rng))
    return head


def _measure_colours(data: TrainingSet) -> np.ndarray:
    """Each object's mean lightness, at less weight, and two opponent colours."""
    coverage = data.coverage.astype(np.float32) ** 2
    sums = np.einsum("ovc,ovck->ok", coverage, data.pixels[..., 5, :].astype(np.float32))
    return (
        sums
        / (coverage.sum(axis=(1, 2))[:, None] + 1e-6)
        @ np.array([[0.3, 1, 0.5], [0.3, -1, 0.5], [0.3, 0, -1]])
    )


def _optimize(head: Head, name: str, step_count: int, compute_loss: Callable[[], torch.Tensor]) -> None:
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=step_count, pct_start=0.1)
    losses = []
    for step in range(1, step_count + 1):
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        if step % 250 == 0:
            print(f"{name}: step {step} of {step_count}, loss {np.mean(losses[-250:]):.3f}", flush=True)


def sample_pairs(
    data: TrainingSet, objects: np.ndarray, rng: np.random.Generator
) -> tuple[tuple, tuple, np.ndarray]:
    """Indices of cells (objects, anchors) in two views, and whether each pair shows one surface point."""
    objects = objects[:, None]
    first, second = rng.random((len(objects), VIEW_COUNT)).argsort(axis=1).T[:2, :, None]
    points, coverage = (
        [torch.from_numpy(array[objects, view][:, 0]).float() for view in (first, second)]
        for array in (data.points, data.coverage)
    )
    distances, nearest = (torch.cdist(*points) + (coverage[1] < _MIN_COVERAGE)[:, None]).min(dim=2)
    is_valid = ((distances < _SAME_POINT) & (coverage[0] > _MIN_COVERAGE)).numpy()
    anchors = (rng.random(is_valid.shape) - is_valid).argsort(axis=1)[:, :_ANCHORS_PER_VIEW]
    matches, is_valid = (np.take_along_axis(each, anchors, 1) for each in (nearest.numpy(), is_valid))
    return (objects, first, anchors), (objects, second, matches), is_valid


def _compute_contrastive_loss(
    head: Head, data: TrainingSet, objects: np.ndarray, rng: np.random.Generator
) -> torch.Tensor:
    anchors, (objects, view, matches), is_valid = sample_pairs(data, objects, rng)
    target_cells = (
        objects,
        view,
        np.hstack([matches, rng.integers(GRID_SIDE**2, size=(len(objects), _EXTRA_NEGATIVES))]),
    )
    queries, targets = (
        head.compute_descriptors(head.join_features(data.taps[cells], data.pixels[cells]))
        for cells in (anchors, target_cells)
    )
    # Cells of one object that lie close together are not negatives of each other.
    points = torch.from_numpy(data.points[target_cells]).float()
    is_near = torch.cdist(points[:, :_ANCHORS_PER_VIEW], points) < _OTHER_POINT
    is_near &= torch.from_numpy(data.coverage[target_cells] > 0.1)[:, None] & ~torch.eye(
        *is_near.shape[1:], dtype=bool
    )
    exclusions = torch.block_diag(*(-1e4 * is_near))[is_valid.ravel()]
    logits = torch.addmm(exclusions, queries[is_valid], targets.flatten(0, 1).T, alpha=1 / _TEMPERATURE)
    positives = torch.arange(logits.shape[1]).view(len(objects), -1)[:, :_ANCHORS_PER_VIEW][is_valid]
    return functional.cross_entropy(logits, positives)


def _compute_objectness_loss(head: Head, data: TrainingSet, rng: np.random.Generator) -> torch.Tensor:
    views = rng.integers(len(data.taps), size=24), rng.integers(VIEW_COUNT, size=24)
    with torch.no_grad():
        features = head.join_features(data.taps[views], data.pixels[views])
    truth = torch.from_numpy(data.coverage[views]).float()
    return functional.binary_cross_entropy_with_logits(head.compute_objectness(features), truth)
