"""The one inference pass: §4 and Algorithms 1–3 of the first paper, §3.1 of the second.

    activity = Activity(network.topology, Dynamics(winners=18))
    top_ids, top_activities = infer(network, activity, ids, similarities)

A pass visits only the links of active neurons, so its cost follows their number and not the network's size.
"""

import threading
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from viewtrace.runtime.compiled import kernel, subroutine
from viewtrace.temporal.topology import Topology, Wiring
from viewtrace.temporal.weights import Links, Network

Feedback = Literal["restricted", "unrestricted", "none"]
Stack = tuple[np.ndarray, np.ndarray]
Scratch = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

_thread_state = threading.local()
_ID_MASK = 2**32 - 1
_SUBLAYER_COUNT_STEP = 8  # Numba compiles a kernel for each tuple length, so the sublayers are padded.
_NO_LINKS = Links.from_csr(np.zeros(1), np.zeros(0), np.zeros(0), targets=0)


@dataclass(frozen=True)
class Dynamics:
    """How activity spreads.

    Attributes:
        winners: K, the neurons that survive inhibition at a node: one number, or one for each sublayer.
        gain: activity is tanh(gain · input): one number, or one for each sublayer.
        memory: T, the depth of the activity stack.
        feedback: "restricted" reaches only the survivors of inhibition; "unrestricted" reaches every
            linked neuron, before inhibition; with "none", images do not affect each other.
        compress: do not shift a node's stack while the same neurons stay active (§4.5).
        look_up: above level 0, activate just the spatial neuron nearest to the children's strongest
            groups, as a codebook would (§7.3).
    """

    winners: int | tuple[int, ...]
    gain: float | tuple[float, ...] = 1.0
    memory: int = 1
    feedback: Feedback = "none"
    compress: bool = False
    look_up: bool = False


class Activity:
    """One stream's state: every node's activity stack. Threads must not share one.

    Attributes:
        ids: for each sublayer, int32 (nodes, T, K), newest first; -1 is padding. A node's strongest
            neuron is its first, and the others are in no particular order.
        values: their activities, float32, 0 in padding.
        drive: for each sublayer, every node's strongest input before feedback and activation.
    """

    def __init__(self, topology: Topology, dynamics: Dynamics) -> None:
        self.dynamics = dynamics
        nodes = np.repeat(topology.nodes, 2)
        widths = np.broadcast_to(dynamics.winners, len(nodes))
        shapes = [(count, dynamics.memory, width) for count, width in zip(nodes, widths, strict=True)]
        self.gains = np.broadcast_to(dynamics.gain, len(nodes)).astype(float).tolist()
        self.ids = [np.full(shape, -1, np.int32) for shape in shapes]
        self.values = [np.zeros(shape, np.float32) for shape in shapes]
        self.drive = [np.zeros(count, np.float32) for count in nodes]

    def winners(self, sublayer: int) -> tuple[np.ndarray, np.ndarray]:
        """A sublayer's ids and activities now, each (nodes, K). The next pass overwrites them."""
        return self.ids[sublayer][:, 0], self.values[sublayer][:, 0]

    def reset(self) -> None:
        for ids, values in zip(self.ids, self.values, strict=True):
            ids.fill(-1)
            values.fill(0)


def _get_scratch(neurons: int) -> Scratch:
    """This thread's buffers for the input sums of `neurons` neurons. The kernels leave them zeroed."""
    if getattr(_thread_state, "neurons", -1) < neurons:
        size = 2 * neurons
        _thread_state.scratch = (
            np.zeros(size, np.float32),
            np.zeros(size, np.uint8),
            np.empty(size + 1, np.uint32),
            np.empty(size + 1, np.int64),
        )
        _thread_state.neurons = size
    return _thread_state.scratch


def infer(network: Network, activity: Activity, ids: np.ndarray, values: np.ndarray) -> Stack:
    """Advance `activity` by some images (Algorithm 1). Returns the top's winners, each (images, nodes, K).

    Args:
        ids: (images, nodes, k), the level-0 spatial neurons that each image excites; -1 is padding.
        values: (images, nodes, k), by how much.
    """
    sublayers = [_describe_sublayer(network, activity, index) for index in range(len(activity.ids))]
    padded = (*sublayers, *sublayers[:1] * (-len(sublayers) % _SUBLAYER_COUNT_STEP))
    shape = len(ids), *activity.winners(-1)[0].shape
    top = np.empty(shape, np.int32), np.empty(shape, np.float32)
    inputs = _as_stack(ids, values, (len(ids), network.topology.nodes[0], 1, -1))
    _run_passes(padded, len(sublayers), inputs, _get_scratch(max(network.sizes)), top)
    return top


def excite(network: Network, activity: Activity, ids: np.ndarray, values: np.ndarray) -> None:
    """The first step of a pass: level 0's spatial sublayer, for one image."""
    inputs = _as_stack(ids, values, (network.topology.nodes[0], 1, -1))
    _update_nodes(_describe_sublayer(network, activity, 0), inputs, _get_scratch(max(network.sizes)))


def propagate(network: Network, activity: Activity, sublayer: int) -> None:
    """A further step of a pass. An online learner adds neurons between the steps."""
    below = activity.ids[sublayer - 1], activity.values[sublayer - 1]
    _update_nodes(_describe_sublayer(network, activity, sublayer), below, _get_scratch(max(network.sizes)))


def _as_stack(ids: np.ndarray, values: np.ndarray, shape: tuple[int, ...]) -> Stack:
    return (
        np.require(ids, np.int32, ("C", "W")).reshape(shape),
        np.require(values, np.float32, ("C", "W")).reshape(shape),
    )


class _Sublayer(NamedTuple):
    """All that the kernels need to update a sublayer, but its input."""

    stack: Stack
    drive: np.ndarray
    input_wiring: Wiring
    input_links: Links
    above: Stack
    output_wiring: Wiring
    output_links: Links  # by target if feedback is unrestricted
    gain: float
    feedback_depth: int
    is_first: bool
    unrestricted: bool
    look_up: bool
    compress: bool


def _describe_sublayer(network: Network, activity: Activity, index: int) -> _Sublayer:
    dynamics, wirings = activity.dynamics, network.topology.wirings
    spatial, top = index % 2 == 0, index == len(network.links)
    above = index if top else index + 1
    unrestricted = dynamics.feedback == "unrestricted"
    return _Sublayer(
        (activity.ids[index], activity.values[index]),
        activity.drive[index],
        wirings[index],
        _as_read_only(network.links[index - 1] if index else _NO_LINKS),
        (activity.ids[above], activity.values[above]),
        wirings[above],
        _as_read_only(
            _NO_LINKS if top else (network.reversed_links if unrestricted else network.links)[index]
        ),
        activity.gains[index],
        # Spatial neurons get feedback from the last T images (§4.3), temporal ones from the last (§4.6).
        0 if top or dynamics.feedback == "none" else int(dynamics.memory) if spatial else 1,
        index == 0,
        unrestricted,
        dynamics.look_up and spatial and index > 0,
        dynamics.compress,
    )


def _as_read_only(links: Links) -> Links:
    """Numba needs all sublayers to have one type, and a memory-mapped model's arrays are read-only."""
    views: list[Any] = [array.view() for array in links[:5]]
    for view in views:
        view.flags.writeable = False
    views += links[5:]
    return Links(*views)


@kernel
def _run_passes(
    sublayers: tuple[_Sublayer, ...], count: int, inputs: Stack, scratch: Scratch, top: Stack
) -> None:
    for image in range(len(inputs[0])):
        below = inputs[0][image], inputs[1][image]
        for index in range(count):
            sublayer = sublayers[index]
            _update_nodes(sublayer, below, scratch)
            below = sublayer.stack
        for node in range(top[0].shape[1]):
            for rank in range(top[0].shape[2]):
                top[0][image, node, rank] = below[0][node, 0, rank]
                top[1][image, node, rank] = below[1][node, 0, rank]


@kernel
def _update_nodes(sublayer: _Sublayer, below: Stack, scratch: Scratch) -> None:
    """Algorithms 2 and 3, which differ only in their arguments, for every node of a sublayer.

    A subroutine takes all of a node's neurons: a call costs as much as visiting dozens of links.
    """
    sums, seen, touched, _ = scratch
    (stack_ids, stack_values), (below_ids, below_values) = sublayer.stack, below
    wiring, (above_ids, above_values) = sublayer.input_wiring, sublayer.above
    width, gain = stack_ids.shape[2], sublayer.gain
    ids, values = np.empty(width, np.int32), np.empty(width, np.float32)
    for node in range(len(stack_ids)):
        # §4.1: feedforward input, the sum in Eq. 3.
        count: Any = np.int64(0)  # A literal 0 would compile `_accumulate_inputs` twice.
        for child in wiring.children[wiring.bounds[node] : wiring.bounds[node + 1]]:
            sources, outputs = below_ids[child, 0], below_values[child, 0]
            if sublayer.is_first:
                for rank, source in enumerate(sources):
                    if source >= 0:
                        touched[count] = source
                        count += 1 - seen[source]
                        seen[source] = 1
                        sums[source] += outputs[rank]
                continue
            if sublayer.look_up:
                sources, outputs = sources[:1], np.ones(1, np.float32)
            count = _accumulate_inputs(
                sublayer.input_links, wiring.slot[child], sources, outputs, scratch, count
            )
        parent, slot = sublayer.output_wiring.parent[node], sublayer.output_wiring.slot[node]
        for age in range(sublayer.feedback_depth if sublayer.unrestricted else 0):
            sources, outputs = above_ids[parent, age], above_values[parent, age]
            count = _accumulate_inputs(sublayer.output_links, slot, sources, outputs, scratch, count)

        # §4.2: inhibition.
        active = _select_winners(scratch, count, 1 if sublayer.look_up else width, ids, values)
        sublayer.drive[node] = values[0] if active else 0

        # §4.3: feedback, to the survivors only.
        if sublayer.feedback_depth and not sublayer.unrestricted:
            past = (
                above_ids[parent, : sublayer.feedback_depth],
                above_values[parent, : sublayer.feedback_depth],
            )
            _add_feedback(sublayer.output_links, slot, past, sums, ids[:active], values)

        # §4.4 and §4.5: activation (Eq. 3), and transfer to the stack.
        past_ids, past_values = stack_ids[node], stack_values[node]
        for rank in range(active):
            values[rank] = _compute_tanh(gain * values[rank])
        if len(past_ids) > 1 and not (
            sublayer.compress and _has_same_neurons(ids, active, past_ids[0], seen)
        ):
            for age in range(len(past_ids) - 1, 0, -1):
                for rank in range(width):
                    past_ids[age, rank] = past_ids[age - 1, rank]
                    past_values[age, rank] = past_values[age - 1, rank]
        for rank in range(width):
            past_ids[0, rank] = ids[rank] if rank < active else -1
            past_values[0, rank] = values[rank] if rank < active else 0


@subroutine
def _accumulate_inputs(
    links: Links, slot: int, sources: np.ndarray, outputs: np.ndarray, scratch: Scratch, count: int
) -> int:
    """Add some neurons' outputs to their targets' sums; return how many neurons have had input so far."""
    sums, seen, touched, _ = scratch
    start, stop, targets, weights, scale, slots, _ = links
    for rank in range(len(sources)):
        if sources[rank] < 0:
            break
        row, output = sources[rank] * slots + slot, outputs[rank]
        # Unsigned indices skip the check for negative ones.
        for link in range(np.uint64(start[row]), np.uint64(stop[row])):
            target, weight = np.uint32(targets[link]), weights[link]
            if len(scale):
                weight *= scale[np.uint64(target * slots + slot)]
            touched[np.uint64(count)] = target
            count += 1 - seen[target]
            seen[target] = 1
            sums[target] += weight * output
    return count


@subroutine
def _select_winners(scratch: Scratch, count: int, capacity: int, ids: np.ndarray, values: np.ndarray) -> int:
    """Write the neurons with the largest positive sums, the largest first, and clear the sums."""
    sums, seen, touched, keys = scratch
    # A key has a sum's bits, which order like positive floats, and then the id: the lower wins a tie.
    sum_bits, value_bits = sums.view(np.int32), values.view(np.int32)
    active, min_key = 0, np.int64(_ID_MASK)
    for position in range(count):
        neuron = touched[position]
        key = (np.int64(sum_bits[neuron]) << 32) + (_ID_MASK - np.int64(neuron))
        sums[neuron], seen[neuron] = 0, 0
        if key > min_key and count <= capacity:  # All survive, so they need no ranking.
            first_key = keys[0] if active else key
            keys[active], keys[0] = min(key, first_key), max(key, first_key)
            active += 1
        elif key > min_key:
            active = min(active + 1, capacity)
            rank = active - 1
            while rank and keys[np.uint64(rank - 1)] < key:
                keys[np.uint64(rank)] = keys[np.uint64(rank - 1)]
                rank -= 1
            keys[np.uint64(rank)] = key
            if active == capacity:
                min_key = keys[capacity - 1]
    for rank in range(active):
        ids[rank], value_bits[rank] = _ID_MASK - (keys[rank] & _ID_MASK), keys[rank] >> 32
    return active


@subroutine
def _add_feedback(
    links: Links, slot: int, past: Stack, sums: np.ndarray, ids: np.ndarray, values: np.ndarray
) -> None:
    """Add to each survivor the weighted past activity (ages, K) of its targets; put the strongest first."""
    start, stop, targets, weights, scale, slots, _ = links
    past_ids, past_values = past
    for age in range(len(past_ids)):
        for rank in range(past_ids.shape[1]):
            target = past_ids[age, rank]
            if target >= 0:
                factor = scale[target * slots + slot] if len(scale) else np.float32(1)
                sums[target] += factor * past_values[age, rank]
    for rank in range(len(ids)):
        row, total = ids[rank] * slots + slot, np.float32(0)
        for link in range(np.uint64(start[row]), np.uint64(stop[row])):
            total += weights[link] * sums[np.uint32(targets[link])]
        values[rank] += total
        if values[rank] > values[0] or (values[rank] == values[0] and ids[rank] < ids[0]):
            ids[0], values[0], ids[rank], values[rank] = ids[rank], values[rank], ids[0], values[0]
    for age in range(len(past_ids)):
        for rank in range(past_ids.shape[1]):
            if past_ids[age, rank] >= 0:
                sums[past_ids[age, rank]] = 0


@subroutine
def _compute_tanh(x: float) -> float:
    """Lambert's continued fraction, to 1e-7. Unlike `math.tanh`, it is vectorised."""
    x = min(x, 9.0)
    numerator, denominator = 1.0, 31.0
    for odd in range(29, 0, -2):
        numerator, denominator = denominator, odd * denominator + x * x * numerator
    return x * numerator / denominator


@subroutine
def _has_same_neurons(ids: np.ndarray, active: int, past_ids: np.ndarray, seen: np.ndarray) -> bool:
    for rank in range(active):
        seen[ids[rank]] = 1
    past = shared = 0
    for neuron in past_ids:
        if neuron >= 0:
            past += 1
            shared += seen[neuron]
    for rank in range(active):
        seen[ids[rank]] = 0
    return past == active and shared == active
