"""The batch learner against the first paper's Eqs. 6–11, and its clustering on planted groups."""

from itertools import product

import numpy as np
import pytest
from scipy.sparse import csr_array

from viewtrace.temporal.clustering import cluster_by_class, cluster_by_size, cluster_k_lines
from viewtrace.temporal.graph import (
    build_correlation_graph,
    compute_group_similarity,
    compute_membership_weights,
    compute_pattern_weights,
    quantize_patterns,
    sum_edges_by_group,
)


def generate_planted_graph(sizes, between, seed=0):
    """Dense groups of these sizes, with a few edges between them."""
    rng, truth = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    chance = np.where(truth[:, None] == truth, 0.8, between)
    upper = np.triu((rng.random(chance.shape) < chance) * rng.uniform(0.5, 1, chance.shape), 1)
    return csr_array((upper + upper.T + np.eye(len(truth))).astype(np.float32)), truth


def test_the_correlation_graph_counts_what_shares_a_stack():
    ids, runs, memory = np.random.default_rng(0).integers(-1, 9, (30, 3)), np.arange(30) // 10, 4
    counts = np.zeros((10, 10))
    for node, run in product(range(3), range(3)):
        stack = []
        for neuron in ids[runs == run, node]:
            if stack[:1] != [neuron]:
                stack = [neuron, *stack][:memory]
                for earlier in stack[1:]:
                    counts[neuron, earlier] += neuron != earlier
    counts = (counts + counts.T)[:9, :9]
    rows = counts / counts.max(axis=1, keepdims=True)
    found = build_correlation_graph(ids, runs, memory).toarray()
    np.testing.assert_allclose(found, (rows + rows.T) / 2 + np.eye(9), atol=1e-6)


@pytest.mark.parametrize("groups_per_pattern", [None, 1, 2])
def test_membership_weights_follow_equations_10_and_11(groups_per_pattern):
    graph, groups = generate_planted_graph([4, 5, 3, 6], between=0.3)
    sums = np.array([[row[groups == group].sum() for group in range(4)] for row in graph.toarray()])
    for row in sums:
        row[np.argsort(-row)[groups_per_pattern or 4 :]] = 0
    found = compute_membership_weights(sum_edges_by_group(graph, groups), groups_per_pattern).toarray()
    np.testing.assert_allclose(found, sums / sums.sum(axis=1, keepdims=True), atol=1e-6)


def test_group_similarity_follows_equation_7():
    graph, groups = generate_planted_graph([4, 5, 3], between=0.3)
    matrix, found = (
        graph.toarray(),
        compute_group_similarity(sum_edges_by_group(graph, groups), groups).toarray(),
    )
    for a, b in product(range(3), range(3)):
        union = np.isin(groups, (a, b))
        cut, volume = matrix[groups == a][:, groups == b].sum(), np.triu(matrix[union][:, union]).sum()
        assert found[a, b] == pytest.approx(1 if a == b else cut / volume, abs=1e-6)


def test_upper_codebooks_and_their_weights_follow_equations_8_and_9():
    graph, groups = generate_planted_graph([4, 5, 3], between=0.5)
    similarity = compute_group_similarity(sum_edges_by_group(graph, groups), groups)
    table = similarity.toarray()
    inputs, expected = np.random.default_rng(0).integers(0, 3, (60, 4)), []
    for pattern in inputs:
        if all(table[pattern, known].mean() < 0.75 for known in expected):
            expected.append(pattern)
    patterns, ids = quantize_patterns(inputs, similarity, 0.75)
    np.testing.assert_array_equal(patterns, expected)
    likeness = table[inputs[:, None], patterns].mean(axis=2)
    np.testing.assert_allclose(likeness[np.arange(60), ids], likeness.max(axis=1), atol=1e-6)

    weights = table[:, patterns.T] / 4
    for threshold in (0, 0.1):
        found = compute_pattern_weights(patterns, similarity, threshold).toarray().reshape(weights.shape)
        np.testing.assert_allclose(found, weights * (weights >= threshold), atol=1e-6)


@pytest.mark.parametrize("threshold", [0.93, 0.8, 0.55, 0.3])
def test_upper_codebooks_miss_no_match_when_most_groups_are_unlike(threshold):
    rng = np.random.default_rng(0)
    # Sixteenths add up exactly, so that there are ties.
    table = np.triu(rng.integers(1, 16, (9, 9)) / 16 * (rng.random((9, 9)) < 0.3), 1)
    table += table.T + np.eye(9)
    inputs, expected = rng.integers(0, 9, (600, 4)), np.empty((0, 4), int)
    for pattern in inputs:
        if (table[pattern, expected].mean(axis=1) < threshold).all():
            expected = np.vstack([expected, pattern])
    patterns, ids = quantize_patterns(inputs, csr_array(table), threshold)
    np.testing.assert_array_equal(patterns, expected)
    np.testing.assert_array_equal(ids, table[inputs[:, None], patterns].mean(axis=2).argmax(axis=1))


def test_inactive_nodes_make_no_pattern():
    patterns, ids = quantize_patterns(
        np.array([[-1, -1], [0, -1], [0, 0], [0, -1]]), csr_array([[1.0]]), 0.92
    )
    assert patterns.tolist() == [[0, -1], [0, 0]]
    assert ids.tolist() == [-1, 0, 1, 0]


def test_k_lines_separates_lines_whatever_the_distance_from_the_origin():
    lengths, truth = np.tile([-3, 0.1, 1, 5], 2), np.arange(8) >= 4
    angles = np.where(truth, 1.0, 0.2)
    sides = (truth ^ (np.arange(8) == 2)).astype(np.int32)
    cluster_k_lines(*(lengths * [np.cos(angles), np.sin(angles)]).astype(np.float32), sides)
    np.testing.assert_array_equal(sides, truth)


@pytest.mark.parametrize("between", [0, 0.005])
@pytest.mark.parametrize("sizes", [[40, 45, 30, 48, 35, 42], [20, 20]])
def test_clustering_finds_planted_groups(sizes, between):
    graph, truth = generate_planted_graph(sizes, between)
    np.testing.assert_array_equal(cluster_by_size(graph, 50, seed=0), truth)


def test_no_group_is_too_large_even_in_a_clique():
    assert np.bincount(cluster_by_size(csr_array(np.ones((130, 130), np.float32)), 7, seed=0)).max() <= 7


def test_a_chain_at_the_top_is_cut_into_equal_parts():
    classes = np.arange(1680) // 210
    chain = build_correlation_graph(np.arange(1680)[:, None], np.zeros(1680, int), memory=35)
    assert np.mean(cluster_by_class(chain, csr_array(np.eye(8)[classes]), seed=0) == classes) > 0.99


def test_the_top_is_split_until_every_class_has_a_group():
    graph, truth = generate_planted_graph([60, 10, 10], between=0.01)
    # A fourth class leads at no vertex, and must not cause cuts in vain.
    wins = csr_array(np.c_[3 * np.eye(3)[truth], np.ones(80)])
    np.testing.assert_array_equal(cluster_by_class(graph, wins, seed=0), truth)
