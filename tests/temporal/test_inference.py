"""The compiled pass against a plain transcription of the first paper's Algorithms 1–3."""

import numpy as np
import pytest

from viewtrace.runtime.errors import InputError
from viewtrace.temporal.inference import Activity, Dynamics, infer
from viewtrace.temporal.topology import ARCHITECTURES, Topology
from viewtrace.temporal.weights import Links, Network


def generate_network(topology, rng, scaled=False):
    sizes = rng.integers(5, 12, 2 * topology.levels)
    links = []
    for sublayer in range(1, len(sizes)):
        sources, targets, slots = sizes[sublayer - 1], sizes[sublayer], topology.count_slots(sublayer)
        row, target = np.nonzero(rng.random((sources * slots, targets)) < 0.4)
        weight = rng.random(len(row)) / slots / 2
        links.append(Links.from_entries(row, target, weight, sources, targets, slots))
        if scaled:
            links[-1] = links[-1]._replace(scale=rng.random(targets * slots, np.float32))
    return Network(topology, links)


def run_reference_pass(network, dynamics, stacks, ids, values):
    """`stacks[sublayer][node]` is a list of dense activity vectors, newest first."""
    weights, wirings = [links.to_dense() for links in network.links], network.topology.wirings
    widths = np.broadcast_to(dynamics.winners, len(stacks))
    for sublayer, size in enumerate(network.sizes):
        look_up = dynamics.look_up and sublayer > 0 and sublayer % 2 == 0
        for node, stack in enumerate(stacks[sublayer]):
            forward, back = np.zeros(size), np.zeros(size)
            for child in np.flatnonzero(wirings[sublayer].parent == node):
                if sublayer == 0:
                    np.add.at(forward, ids[node][ids[node] >= 0], values[node][ids[node] >= 0])
                    continue
                below = stacks[sublayer - 1][child][0]
                if look_up:
                    below = np.eye(len(below))[below.argmax()] * below.any()
                forward += below @ weights[sublayer - 1][:, wirings[sublayer].slot[child]]
            if dynamics.feedback != "none" and sublayer < len(weights):
                parent, slot = wirings[sublayer + 1].parent[node], wirings[sublayer + 1].slot[node]
                for past in stacks[sublayer + 1][parent][: 1 if sublayer % 2 else dynamics.memory]:
                    back += weights[sublayer][:, slot] @ past
            if dynamics.feedback == "unrestricted":
                forward, back = forward + back, 0
            forward[np.argsort(-forward, kind="stable")[1 if look_up else widths[sublayer] :]] = 0
            now = np.tanh(dynamics.gain * (forward + back)) * (forward > 0)
            if dynamics.compress and stack and np.array_equal(now > 0, stack[0] > 0):
                stack.pop(0)
            stack.insert(0, now)


POOLED = Topology([np.array([0, 1, 0, 1, 1]), np.array([0, 0])], [np.array([0, 0, 0, 1, 1]), np.arange(2)])


@pytest.mark.parametrize("topology", [Topology.grid((4, 2, 1)), POOLED, Topology([], [], nodes=3)])
@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize(
    "dynamics",
    [
        Dynamics(3),
        Dynamics(3, memory=2, feedback="restricted", compress=True),
        Dynamics(1, memory=3, feedback="restricted", compress=True),
        Dynamics(2, gain=np.pi, memory=3, feedback="restricted"),
        Dynamics(20, memory=2, feedback="restricted"),
        Dynamics(3, memory=2, feedback="unrestricted"),
        Dynamics(3, memory=2, feedback="restricted", look_up=True),
    ],
)
def test_the_pass_follows_the_algorithms(topology, scaled, dynamics):
    rng = np.random.default_rng(0)
    network = generate_network(topology, rng, scaled)
    activity = Activity(topology, dynamics)
    stacks = [[[] for _ in range(nodes)] for nodes in np.repeat(topology.nodes, 2)]
    for step in range(8):
        if step % 3 != 2:  # Repeats exercise the compressed stack.
            ids = rng.integers(-1, network.sizes[0], (topology.nodes[0], 2))
        values = rng.random(ids.shape) / 2
        infer(network, activity, ids[None], values[None])
        run_reference_pass(network, dynamics, stacks, ids, values)
        for sublayer, size in enumerate(network.sizes):
            for node, stack in enumerate(stacks[sublayer]):
                for age, expected in enumerate(stack[: dynamics.memory]):
                    found = np.zeros(size + 1)
                    found[activity.ids[sublayer][node, age]] = activity.values[sublayer][node, age]
                    np.testing.assert_allclose(found[:-1], expected, atol=1e-5)
                assert activity.values[sublayer][node, 0, 0] == activity.values[sublayer][node, 0].max()


def test_one_call_for_many_images_equals_a_call_for_each():
    rng = np.random.default_rng(0)
    network = generate_network(Topology.grid((4, 2, 1)), rng)
    ids, values = rng.integers(0, network.sizes[0], (6, 16)), rng.random((6, 16))
    together, apart = (
        Activity(network.topology, Dynamics(3, memory=2, feedback="restricted")) for _ in range(2)
    )
    top_ids, top_values = infer(network, together, ids, values)
    for image in range(6):
        infer(network, apart, ids[[image]], values[[image]])
        np.testing.assert_array_equal((top_ids[image], top_values[image]), apart.winners(-1))


def test_activation_is_tanh_up_to_saturation():
    inputs = np.geomspace(1e-6, 50, 200)
    network = generate_network(Topology([], [], nodes=len(inputs)), np.random.default_rng(0))
    activity = Activity(network.topology, Dynamics(1))
    infer(network, activity, np.zeros((1, len(inputs))), inputs[None])
    np.testing.assert_allclose(activity.winners(0)[1][:, 0], np.tanh(inputs), rtol=3e-7)


def test_each_sublayer_keeps_its_own_number_of_winners_strongest_first():
    rng = np.random.default_rng(1)
    network = generate_network(Topology.grid((2, 1)), rng)
    activity = Activity(network.topology, Dynamics((2, 3, 1, 2)))
    infer(network, activity, np.tile(np.arange(4), (1, 4, 1)), rng.random((1, 4, 4)))
    for sublayer, width in enumerate((2, 3, 1, 2)):
        ids, values = activity.winners(sublayer)
        assert ids.shape[1] == width
        assert not values.argmax(axis=1).any()


def test_inactive_input_gives_a_inactive_top_even_with_feedback():
    rng = np.random.default_rng(2)
    network = generate_network(Topology.grid((2, 1)), rng)
    activity = Activity(network.topology, Dynamics(3, memory=2, feedback="restricted"))
    infer(network, activity, np.arange(4)[None], np.ones((1, 4)))
    assert (activity.winners(-1)[0] >= 0).any()
    infer(network, activity, np.full((1, 4), -1), np.zeros((1, 4)))
    assert (activity.winners(-1)[0] == -1).all()


def test_a_network_survives_storage():
    network = generate_network(POOLED, np.random.default_rng(3), scaled=True)
    copy = Network.from_arrays(network.to_arrays(), POOLED, network.sizes[0])
    assert copy.topology.nodes == network.topology.nodes
    for links, copied in zip(network.links, copy.links, strict=True):
        np.testing.assert_array_equal(links.to_dense(), copied.to_dense())


@pytest.mark.parametrize("sides", ARCHITECTURES.values())
def test_grids_fill_every_slot_once(sides):
    topology = Topology.grid(sides)
    assert topology.nodes == [side**2 for side in sides]
    for parent, slot in zip(topology.parents, topology.slots, strict=True):
        assert sorted(parent * (slot.max() + 1) + slot) == list(range(len(parent)))


def test_grids_must_divide():
    with pytest.raises(InputError, match="cannot converge"):
        Topology.grid((9, 2, 1))
