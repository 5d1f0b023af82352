"""Temporal learning of level 0: a node should be invariant to its surface point's viewpoint and lighting."""

from collections.abc import Callable

import numpy as np
import torch
from level0_pairs import Pair, generate_scene, render_family, sample_family_pairs
from torch import Tensor, nn
from torch.nn import functional

from viewtrace.backbones.learned_layers import BRIGHTNESS, LAYERS

INVERSE_TEMPERATURE = 16.0
NULL_SIMILARITY = 0.55  # the similarity that a true match should beat and a background node should not
SAMPLED_NODE_COUNT = 72  # nodes of each query image that enter the loss


class Level0(nn.Module):
    """The layers as they are trained, with batch normalisation and shortcuts that `arrays` folds away."""

    def __init__(self) -> None:
        super().__init__()
        inputs = [3, *(layer.channels for layer in LAYERS)]
        self.filters = nn.ModuleList(
            nn.Conv2d(
                count, layer.channels, layer.width, layer.stride, layer.padding, layer.dilation, bias=False
            )
            for count, layer in zip(inputs, LAYERS, strict=False)
        )
        self.norms = nn.ModuleList(nn.BatchNorm2d(layer.channels) for layer in LAYERS)

    def forward(self, activity: Tensor) -> Tensor:
        """(n, 3, h, w) brightness → (n, nodes, channels)."""
        for depth, (convolve, norm) in enumerate(zip(self.filters, self.norms, strict=True)):
            response = norm(convolve(activity))
            if response.shape == activity.shape:
                response = response + activity
            activity = response if depth == len(LAYERS) - 1 else functional.relu(response)
        return activity.permute(0, 2, 3, 1).flatten(1, 2)

    def arrays(self) -> dict[str, np.ndarray]:
        """Each layer's plain weights (row, column, input, output) and biases."""
        arrays = {}
        state = {name: value.numpy() for name, value in self.state_dict().items()}
        for depth, layer in enumerate(LAYERS):
            gain = state[f"norms.{depth}.weight"] / np.sqrt(state[f"norms.{depth}.running_var"] + 1e-5)
            weights = state[f"filters.{depth}.weight"].transpose(2, 3, 1, 0) * gain
            if layer.stride == 1 and weights.shape[2] == layer.channels:
                weights[layer.width // 2, layer.width // 2] += np.eye(layer.channels)
            arrays[f"weights{depth}"] = np.ascontiguousarray(weights)
            arrays[f"biases{depth}"] = (
                state[f"norms.{depth}.bias"] - gain * state[f"norms.{depth}.running_mean"]
            )
        return arrays


def train_level0(
    sample_batch: Callable[[], list[Pair]], steps: int, report_loss: Callable[[int, float, Level0], None]
) -> Level0:
    torch.manual_seed(0)
    level = Level0().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    filters = [convolve.weight for convolve in level.filters]
    optimisers = [_Muon(filters, 0.02), torch.optim.Adam(level.norms.parameters(), 0.01)]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min((step + 1) / 30, 1 - step / steps))
        for optimiser in optimisers
    ]
    for step in range(steps):
        loss = _compute_loss(level, sample_batch())
        level.zero_grad()
        loss.backward()
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            schedule.step()
        report_loss(step, loss.item(), level)
    return level


class _Muon(torch.optim.Optimizer):
    """Momentum with orthogonalised steps (Jordan et al. 2024). PyTorch's own takes no convolutions."""

    def __init__(self, filters: list, rate: float) -> None:
        super().__init__(filters, {"lr": rate})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in group["params"]:
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            momentum.mul_(0.9).add_(weight.grad)
            left, _, right = torch.linalg.svd((weight.grad + 0.9 * momentum).flatten(1), full_matrices=False)
            weight.mul_(1 - 0.03 * group["lr"]).sub_((left @ right).view(weight.shape), alpha=group["lr"])


def _compute_loss(level: Level0, pairs: list[Pair]) -> Tensor:
    reference_images, query_images, reference_point_array, query_point_array = map(
        np.array, zip(*pairs, strict=True)
    )
    images = torch.from_numpy(BRIGHTNESS.take(np.concatenate([reference_images, query_images]))).permute(
        0, 3, 1, 2
    )
    reference_features, query_features = level(images).chunk(2)

    # Mostly nodes on the object; a few off it, which must learn to match nothing.
    query_points, reference_points = (
        torch.from_numpy(query_point_array),
        torch.from_numpy(reference_point_array),
    )
    priority = torch.rand(query_features.shape[:2]) + 0.45 * query_points[..., 0].isfinite()
    selected = priority.topk(SAMPLED_NODE_COUNT).indices[..., None]
    query_features, query_points = (
        query_features.take_along_dim(selected, 1),
        query_points.take_along_dim(selected, 1),
    )
    distances = torch.cdist(query_points, reference_points).nan_to_num(torch.inf)
    on_object, is_reference_valid = query_points[..., 0].isfinite(), reference_points[..., 0].isfinite()

    queries, prototypes = (
        functional.normalize(query_features, dim=-1),
        functional.normalize(reference_features, dim=-1),
    )
    return _compute_matching_loss(queries, prototypes, distances, on_object, is_reference_valid)


def _compute_matching_loss(
    queries: Tensor, prototypes: Tensor, distances: Tensor, on_object: Tensor, is_reference_valid: Tensor
) -> Tensor:
    """Queries (n, sampled nodes, dimension) against prototypes (n, nodes, dimension) of n objects."""
    owners = torch.arange(len(queries))
    flat = queries.flatten(0, 1)
    with torch.no_grad():
        winners = [
            torch.from_numpy((flat @ nodes[kept].T).numpy().argmax(1))
            if kept.any()
            else torch.zeros(len(flat), dtype=torch.long)
            for nodes, kept in zip(prototypes, is_reference_valid, strict=True)
        ]
        order = (~is_reference_valid).long().argsort(dim=1, stable=True)
        nearest = (
            order.gather(1, torch.stack(winners)) + prototypes.shape[1] * torch.arange(len(order))[:, None]
        )
    best = (
        (functional.embedding(nearest, prototypes.flatten(0, 1)) * flat)
        .sum(-1)
        .T.unflatten(0, queries.shape[:2])
    )
    is_own = functional.one_hot(owners, len(prototypes)).bool()[:, None]
    null_logits = torch.full((*best.shape[:2], 1), INVERSE_TEMPERATURE * NULL_SIMILARITY)
    negative_logits = torch.cat(
        [(INVERSE_TEMPERATURE * best).masked_fill(is_own, -50), null_logits], -1
    ).logsumexp(-1)

    # A node should find its own piece of surface, and a background node should find nothing.
    own_logits = (INVERSE_TEMPERATURE * queries @ prototypes.mT).masked_fill(
        ~is_reference_valid[:, None], -50
    )
    positive_logits = (own_logits - (distances.clamp(max=9) - 0.7).relu().square() * 2).logsumexp(-1)
    log_partition = torch.logaddexp(own_logits.logsumexp(-1), negative_logits)
    visible = distances.amin(-1) < 1.2
    node_loss = (log_partition - positive_logits) * visible
    node_loss = torch.where(on_object, node_loss, (log_partition - INVERSE_TEMPERATURE * NULL_SIMILARITY))

    # Together the nodes should identify the object, which rewards weak features that many of them share.
    node_weights = on_object / on_object.sum(1, keepdim=True).clamp(min=1)
    evidence = (best * node_weights[..., None]).sum(1)
    return node_loss.mean() + 0.3 * functional.cross_entropy(2.5 * INVERSE_TEMPERATURE * evidence, owners)


def train_filters(family_count: int, step_count: int) -> dict[str, np.ndarray]:
    """The learned backbone's arrays. With the shipped counts it takes 35 minutes on one core, and 5 GB."""
    families = [render_family(seed) for seed in range(family_count)]
    scenes = [generate_scene(seed, families) for seed in range(family_count // 2)]
    rng, losses = np.random.default_rng(0), []

    def sample_batch() -> list[Pair]:
        selected = rng.choice(family_count, 12, replace=False)
        return [pair for family in selected for pair in sample_family_pairs(rng, families[family], scenes)]

    def report_loss(step: int, loss: float, _: Level0) -> None:
        losses.append(loss)
        if (step + 1) % 250 == 0:
            print(f"filters: step {step + 1} of {step_count}, loss {np.mean(losses[-250:]):.3f}", flush=True)

    return train_level0(sample_batch, step_count, report_loss).arrays()
