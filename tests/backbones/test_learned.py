"""The learned backbone, against reference implementations."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
lazy from level0_pairs import generate_scene, render_family, sample_family_pairs
lazy from level0_training import train_level0

from viewtrace.backbones.learned import LearnedBackbone
from viewtrace.backbones.learned_layers import BRIGHTNESS, LAYERS
from viewtrace.backbones.registry import create_backbone
from viewtrace.datasets.solids import random_solid
from viewtrace.datasets.turntable import photograph

BACKBONE = create_backbone("learned")


def compute_descriptors(view, backbone=BACKBONE):
    """The local descriptors without their colour."""
    return normalize(backbone.describe(view).descriptors[..., :32])


def compute_coverage(view):
    return view[..., 3].reshape(16, 8, 16, 8).mean((1, 3), dtype=np.float32) / 255


def run_reference_layers(arrays, view):
    activity, layers = BRIGHTNESS[view[..., :3]].astype(float), []
    for depth, (width, stride, dilation, padding, _) in enumerate(LAYERS):
        padded = np.pad(activity, [(padding, padding), (padding, padding), (0, 0)])
        windows = sliding_window_view(padded, [dilation * (width - 1) + 1] * 2, axis=(0, 1))
        windows = windows[::stride, ::stride, :, ::dilation, ::dilation]
        activity = np.einsum("yxcij,ijco->yxo", windows, arrays[f"weights{depth}"]) + arrays[f"biases{depth}"]
        activity = activity.clip(-32 if depth == len(LAYERS) - 1 else 0, 32)
        layers.append(activity)
    return layers


def normalize(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.fixture(scope="module")
def view():
    return photograph(random_solid(3, style="printed"), 20).copy()


@pytest.mark.parametrize("shape", [(8, 8), (40, 24), (56, 104)])
def test_descriptors_are_those_of_a_reference_convolutional_network(shape):
    view = np.random.default_rng(0).integers(256, size=(*shape, 4), dtype=np.uint8)
    np.testing.assert_allclose(
        compute_descriptors(view), normalize(run_reference_layers(BACKBONE.arrays, view)[-1]), atol=0.015
    )
    features = BACKBONE.describe(view)
    np.testing.assert_allclose(
        features.colours, view.reshape(shape[0] // 8, 8, -1, 8, 4).mean((1, 3)), atol=0.51
    )
    np.testing.assert_allclose(np.linalg.norm(features.descriptors, axis=2), 1, atol=1e-5)


def test_no_image_overflows_the_integers():
    first = BACKBONE.arrays["weights0"]
    for channel in range(first.shape[3]):
        view = np.zeros((32, 32, 4), np.uint8)
        view[11:17, 11:17, :3] = 255 * (first[..., channel] > 0)  # what excites this filter most
        similarities = (
            compute_descriptors(view) * normalize(run_reference_layers(BACKBONE.arrays, view)[-1])
        ).sum(axis=2)
        assert similarities.min() > 0.99


def test_global_descriptor_holds_the_inverted_second_moments(view):
    weights = compute_coverage(view) * (compute_coverage(view) > 0.1)
    expected = []
    for layer in run_reference_layers(BACKBONE.arrays, view)[1:3]:
        moments = np.einsum("yx,yxa,yxb->ab", weights, layer, layer)
        ridge, identity = 0.1 * moments.diagonal().mean(), np.eye(len(moments))
        inverse = ridge * np.linalg.inv(moments + ridge * identity) * np.where(identity, 1, 1.41)
        expected.append(inverse[np.triu_indices(len(moments))])

    textures, colours = np.split(BACKBONE.describe(view).pool(weights, 0), [sum(map(len, expected))])
    np.testing.assert_allclose(textures, np.concatenate(expected), atol=0.015)
    assert np.square(colours).sum() == pytest.approx(2, abs=1e-3)


def test_balancing_undoes_a_change_of_light(view):
    pair = view, (view * [0.5, 0.65, 0.8, 1]).astype(np.uint8)
    unbalanced, balanced = (
        [BACKBONE.describe(each).pool(compute_coverage(view), head) for each in pair] for head in (0, 1)
    )
    assert np.linalg.norm(balanced[0] - balanced[1]) < 0.4 * np.linalg.norm(unbalanced[0] - unbalanced[1])


def test_descriptors_match_across_viewpoints():
    def describe_object(seed, azimuth):
        view = photograph(random_solid(seed), azimuth).copy()
        return compute_descriptors(view)[compute_coverage(view) > 0.5]

    references, queries = ([describe_object(seed, azimuth) for seed in range(8)] for azimuth in (0, 20))
    similarities = np.array(
        [[(query @ reference.T).max(1).mean() for reference in references] for query in queries]
    )
    assert (similarities.argmax(1) == np.arange(8)).all()


def test_training_exports_the_network_that_it_trained(view):
    torch = pytest.importorskip("torch", reason="training needs the `tools` extra")

    families, losses = [render_family(seed) for seed in range(2)], []
    rng, scenes = np.random.default_rng(0), [generate_scene(0, families)]
    batch = [pair for family in families for pair in sample_family_pairs(rng, family, scenes)]
    level = train_level0(lambda: batch, 12, lambda step, loss, level: losses.append(loss)).eval()

    assert losses[-1] < 0.8 * losses[0]
    expected = level(torch.from_numpy(BRIGHTNESS[view[None, ..., :3]]).permute(0, 3, 1, 2)).detach().numpy()
    descriptors = compute_descriptors(view, LearnedBackbone(level.arrays()))
    np.testing.assert_allclose(descriptors.reshape(expected.shape), normalize(expected), atol=0.015)
