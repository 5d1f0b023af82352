"""The NumPy side of the DINOv2 backbone. A stub replaces the transformer, so PyTorch is not needed."""

import cv2
import numpy as np
import pytest

from viewtrace import InputError, Recognizer, load
from viewtrace.backbones import dinov2
from viewtrace.backbones.registry import load_shipped_arrays
from viewtrace.datasets.turntable import turntable

WIDTH = 384  # of dinov2-small's tokens, which the shipped projection expects
FREQUENCIES = np.random.default_rng(0).normal(0, 0.02, (3, 3 * WIDTH)).astype(np.float32)


def compute_stub_tokens(source, view, patch_mask):
    """Fourier features of each patch's mean colour. The class token is their mean."""
    colours = cv2.resize(view[..., :3], patch_mask.shape, interpolation=cv2.INTER_AREA)[patch_mask]
    tokens = np.sin(colours @ FREQUENCIES + 1).reshape(-1, 3, WIDTH)
    return np.concatenate([(tokens.sum(axis=0, keepdims=True) + 1) / (len(tokens) + 1), tokens])


@pytest.fixture(autouse=True)
def stub_transformer(monkeypatch):
    monkeypatch.setattr(dinov2, "_compute_tokens", compute_stub_tokens)


def create_opaque_view(pixels):
    return np.dstack([pixels, np.full(pixels.shape[:2], 255)]).astype(np.uint8)


def test_masked_patches_are_zero_and_the_others_have_scaled_tokens():
    view = create_opaque_view(np.random.default_rng(0).integers(256, size=(128, 128, 3)))
    view[:, 65:, 3] = 0  # One pixel column of the ninth patch column is still opaque.
    grid = dinov2.describe_with_dinov2(view).reshape(16, 16, 4, WIDTH)
    assert not grid[:, 9:].any()
    np.testing.assert_allclose(np.linalg.norm(grid[:, :9], axis=3) / [2, 2, 1, 1], 1, atol=1e-5)
    assert (grid[:, :9, 3] == grid[0, 0, 3]).all()


def test_only_dim_views_are_brightened():
    pattern = np.random.default_rng(0).integers(29, size=(128, 128, 3))
    dark, dim, target, bright = (
        dinov2.describe_with_dinov2(create_opaque_view(16 + gain * pattern)) for gain in (1, 2, 4, 8)
    )
    np.testing.assert_array_equal(dark, target)
    np.testing.assert_array_equal(dim, target)
    assert not np.allclose(bright, target, atol=0.01)


def test_a_recognizer_uses_the_shipped_projection_and_survives_saving(tmp_path, monkeypatch):
    model = Recognizer(features="dinov2").fit(*turntable(2, (0, 20)))
    images, labels = turntable(2, (10,))
    assert [each.label for each in model.recognize(images)] == labels.tolist()

    model.save(path := tmp_path / "model")
    loaded = load(path)
    assert loaded.features == "dinov2"
    np.testing.assert_array_equal(
        loaded._gallery.backbone.arrays["projection"], load_shipped_arrays("dinov2")["projection"]
    )
    assert loaded.recognize(images) == model.recognize(images)

    monkeypatch.setattr(dinov2, "_compute_tokens", lambda *arguments: -compute_stub_tokens(*arguments))
    with pytest.raises(InputError, match="answer differently"):
        load(path).predict(images)
