"""Gabor jets against their definition, and the graphs that are made of them."""

import numpy as np
import pytest

from viewtrace.backbones.gabor import GaborLattice
from viewtrace.backbones.parquet import JetGraphs


def compute_reference_jet(grey, row, column):
    y, x = np.mgrid[: len(grey), : len(grey)] - np.array([row, column])[:, None, None]
    sigma, jet = 2 * np.pi, []
    for k in np.pi / 2 * 2 ** (-np.arange(5) / 2):
        for angle in np.arange(8) * np.pi / 8:
            wave = np.exp(1j * k * (x * np.cos(angle) + y * np.sin(angle))) - np.exp(-(sigma**2) / 2)
            wavelet = k**2 / sigma**2 * np.exp(-(k**2) * (x**2 + y**2) / (2 * sigma**2)) * wave
            jet.append(abs((wavelet * grey).sum()))
    return jet / np.linalg.norm(jet)


@pytest.fixture
def view():
    return np.random.default_rng(0).integers(0, 128, (128, 128, 1), np.uint8).repeat(3, axis=2)


def test_separable_filtering_equals_the_wavelets(view):
    positions = np.array([-3, 20, 129])
    jets = GaborLattice(128, positions).compute_jets(view[..., 0])
    expected = [
        [compute_reference_jet(view[..., 0], row, column) for column in positions] for row in positions
    ]
    np.testing.assert_allclose(jets, expected, atol=1e-4)


@pytest.mark.parametrize(("scale", "direction"), [(0, 0), (1, 3), (2, 4), (4, 7)])
def test_a_grating_excites_its_own_filter_most(scale, direction):
    y, x = np.mgrid[:128, :128]
    k, angle = np.pi / 2 * 2 ** (-scale / 2), direction * np.pi / 8
    grating = 128 + 100 * np.cos(k * (x * np.cos(angle) + y * np.sin(angle)))
    assert GaborLattice(128, np.array([64])).compute_jets(grating).argmax() == 8 * scale + direction


def test_contrast_does_not_matter_and_black_has_a_defined_jet(view):
    graphs = JetGraphs("parquet", 9)
    np.testing.assert_allclose(graphs(view), graphs(2 * view), atol=1e-5)
    np.testing.assert_allclose(graphs(0 * view), 40**-0.5, rtol=1e-6)


@pytest.mark.parametrize(("side", "first", "last"), [(9, 7, 119), (8, 8, 120)])
def test_nodes_lie_where_the_paper_puts_them(view, side, first, last):
    graphs = JetGraphs("parquet", side)(view)
    np.testing.assert_allclose(
        graphs[side - 1, 4], compute_reference_jet(view[..., 0], first, last), atol=1e-4
    )
    np.testing.assert_allclose(graphs[-1, 1], compute_reference_jet(view[..., 0], last - 10, last), atol=1e-4)


def test_a_square_graph_is_the_corners_and_centre_of_a_parquet_graph(view):
    np.testing.assert_array_equal(JetGraphs("square", 9)(view), JetGraphs("parquet", 9)(view)[:, ::2])


def test_jets_off_the_mask_are_inactive(view):
    graphs, mask = JetGraphs("parquet", 9), np.zeros((128, 128), bool)
    mask[:, :64] = True
    row, column = np.moveaxis(graphs.points, 2, 0)
    on = (row >= 0) & (row < 128) & (column >= 0) & (column < 64)
    np.testing.assert_array_equal(graphs(view, mask), graphs(view) * on[..., None])
