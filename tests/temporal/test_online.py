"""The online learner against values worked out from the second paper's Eqs. 1–3."""

import numpy as np
import pytest

from viewtrace.temporal.online import OnlineLearner, OnlineRules
from viewtrace.temporal.quantization import Matches
from viewtrace.temporal.synapses import Synapses
from viewtrace.temporal.topology import Topology

ALPHA, ETA = 0.1, 0.3
RULES = OnlineRules(
    train_memory=65,
    trace_memory=50,
    trace_decay=ETA,
    learning_rate=ALPHA,
    spatial_threshold=0.9,
    temporal_threshold=0,
    link_strength=0,
    epochs=1,
    prune_below=1e-5,
)


def train_learner(sides, ids, classes=None, similarity=1.0, **changes):
    """A learner that has seen these level-0 neurons, a row for each view."""
    learner = OnlineLearner(Topology.grid(sides), RULES._replace(**changes), seed=0)
    ids = np.reshape(ids, (len(ids), -1))
    matches = Matches(ids, np.full(ids.shape, similarity))
    learner.learn_views(matches, matches, np.zeros(len(ids), int) if classes is None else np.array(classes))
    return learner


def weights(learner, sublayer):
    return learner.network.links[sublayer].to_dense().squeeze()


def normalize(vector):
    return np.array(vector) / np.linalg.norm(vector)


def test_the_trace_rule_ties_later_patterns_to_an_earlier_group():
    spatial = np.tanh(np.pi * 0.4)
    temporal = np.tanh(np.pi * spatial)
    # Temporal neuron 0 is active on the first view only, and Eq. 2 fades its trace from then on.
    traces = (1 - ETA) * temporal * ETA ** np.arange(3)
    # Eq. 3, with the neuron's weights normalised after each view.
    expected = normalize([*normalize([1, ALPHA * traces[1] * spatial]), ALPHA * traces[2] * spatial])
    found = weights(train_learner((1,), [0, 1, 2], similarity=0.4), 0)
    np.testing.assert_allclose(found[:, 0], expected, rtol=1e-5)
    np.testing.assert_allclose(found[:, 2], [0, 0, 1], rtol=1e-5)


@pytest.mark.parametrize(
    ("changes", "linked"),
    [
        ({}, 6),
        ({"trace_memory": 3}, 3),
        ({"prune_below": 0.01}, 2),
        ({"classes": [0, 0, 0, 0, 1, 1]}, 4),
    ],
)
def test_a_trace_ends_with_its_memory_the_smallest_weight_or_the_class(changes, linked):
    assert np.count_nonzero(weights(train_learner((1,), range(6), **changes), 0)[:, 0]) == linked


def test_the_hebbian_rule_adds_the_group_that_was_active_with_a_pattern():
    # Three of four children repeat, which is enough for the pattern above them to win again.
    learner = train_learner((2, 1), [[0, 1, 2, 3], [0, 1, 2, 4]], spatial_threshold=0.7, trace_decay=0)
    child = np.tanh(np.pi * np.tanh(np.pi))
    pattern = np.tanh(np.pi * 3 / 4 * child)
    expected = np.zeros((5, 4))
    expected[[0, 1, 2], [0, 1, 2]] = 1 / 4
    # Eq. 1, then the norm of 1/C for each slot.
    expected[3:, 3] = normalize([1 / 4, ALPHA * child * pattern]) / 4
    np.testing.assert_allclose(weights(learner, 1), expected, rtol=1e-5)


def test_the_thresholds_decide_when_neurons_are_made():
    views = [[0, 1, 2, 3], [0, 1, 2, 4]]
    assert train_learner((2, 1), views, spatial_threshold=0.7).network.sizes == [5, 5, 1, 1]
    assert train_learner((2, 1), views).network.sizes == [5, 5, 2, 2]
    # Linked before the next sublayer is computed, the new pattern joins the recent group.
    assert train_learner((2, 1), views, link_strength=0.1).network.sizes == [5, 5, 2, 1]
    assert train_learner((2, 1), views, link_strength=0.1, temporal_threshold=0.5).network.sizes == [
        5,
        5,
        2,
        2,
    ]


def test_nodes_with_the_same_input_share_one_new_neuron():
    assert train_learner((2, 1), [[0, 0, 0, 1]]).network.sizes == [2, 2, 1, 1]


def test_random_links_reach_the_recent_winners_of_the_same_class():
    found = weights(
        train_learner((1,), range(6), [0] * 5 + [1], link_strength=0.2, learning_rate=0, train_memory=2), 0
    )
    assert [np.flatnonzero(row).tolist() for row in found] == [
        [0],
        [0, 1],
        [0, 1, 2],
        [1, 2, 3],
        [2, 3, 4],
        [5],
    ]
    assert np.tril(found / found.diagonal(), -1).max() <= 0.2


def test_epochs_leave_only_neurons_that_still_win():
    views = np.arange(24).reshape(6, 4)
    # No pattern reaches a threshold of 1, so each epoch makes all six anew.
    assert train_learner((2, 1), views, spatial_threshold=1, epochs=3).network.sizes[2] == 6


def test_the_readout_is_each_class_s_mean_activity_normalised():
    learner = train_learner((1,), [0, 1, 0, 0, 2], [0, 0, 0, 0, 1], learning_rate=0)
    np.testing.assert_allclose(
        learner.readout.links.to_dense()[:, 0].T, [normalize([3, 1, 0]), [0, 0, 1]], rtol=1e-5
    )


def test_forgetting_keeps_what_another_class_uses():
    learner = train_learner((1,), [0, 1, 1, 2], [0, 0, 1, 1])
    assert learner.forget(0).tolist() == [False, True, True]
    np.testing.assert_allclose(np.linalg.norm(weights(learner, 0), axis=0), 1, rtol=1e-5)
    assert learner.readout.links.to_dense().shape == (2, 1, 1)


def test_lazy_normalisation_equals_normalising_after_every_change():
    rng, synapses, plain = np.random.default_rng(0), Synapses.empty(2, 0.5, floor=1e-9), np.zeros((14, 3))
    synapses.resize(7, 3)
    # So many large changes would overflow the raw weights if they were never rescaled.
    rows, targets, amounts = rng.integers(0, 14, 6000), rng.integers(0, 3, 6000), rng.random(6000)
    synapses.strengthen(rows, targets, amounts)
    for row, target, amount in zip(rows, targets, amounts, strict=True):
        plain[row, target] += amount
        plain[row % 2 :: 2, target] = normalize(plain[row % 2 :: 2, target]) / 2
    np.testing.assert_allclose(synapses.links.to_dense().reshape(14, 3), plain, atol=1e-5)


def test_a_long_row_has_one_link_to_each_target():
    rng, synapses = np.random.default_rng(0), Synapses.empty(1, 1, floor=0)
    synapses.resize(2, 70)
    synapses.strengthen(rng.integers(0, 2, 3000), rng.integers(0, 70, 3000), np.full(1, 0.01))
    row, target, _ = synapses.links.list_entries()
    assert sorted(row * 70 + target) == list(range(140))


def test_weights_that_shrink_below_the_floor_are_deleted():
    synapses = Synapses.empty(1, 1, floor=0.01)
    synapses.resize(2, 1)
    synapses.strengthen(np.array([0] + [1] * 10), np.array(0), np.array(1))
    synapses.prune_weights()
    assert synapses.links.list_entries()[0].tolist() == [1]
