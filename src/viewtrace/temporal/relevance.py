"""Tracing a class's score down through the network, to the level-0 nodes that it came from."""

import numpy as np

from viewtrace.temporal.inference import Activity
from viewtrace.temporal.weights import Links, Network


def compute_node_relevance(
    network: Network, readout: Links, activity: Activity, class_index: int
) -> np.ndarray:
    """Each level-0 node's contribution (nodes,) to the score of class `class_index`.

    A neuron distributes its relevance in proportion to its inputs' contributions (the z-rule of
    layer-wise relevance propagation). What came only from earlier frames goes to no node.
    """
    (ids,), (values,) = activity.winners(-1)
    relevance = (values * get_weights_between(readout, ids, 0, np.array([class_index]))[:, 0])[None]
    for sublayer in reversed(range(len(network.links))):
        links, wiring = network.links[sublayer], network.topology.wirings[sublayer + 1]
        (sources, values), (targets, _) = activity.winners(sublayer), activity.winners(sublayer + 1)
        inputs = np.array(
            [
                values[node, :, None] * get_weights_between(links, sources[node], slot, targets[parent])
                for node, (parent, slot) in enumerate(zip(wiring.parent, wiring.slot, strict=True))
            ]
        )
        totals = np.zeros(targets.shape)
        np.add.at(totals, wiring.parent, inputs.sum(axis=1))
        per_input = np.divide(relevance, totals, out=np.zeros(totals.shape), where=totals > 0)
        relevance = np.einsum("nst,nt->ns", inputs, per_input[wiring.parent])
    return relevance.sum(axis=1)


def get_weights_between(links: Links, sources: np.ndarray, slot: int, targets: np.ndarray) -> np.ndarray:
    """The weights (sources, targets) among a few neurons. An id of -1 is padding, and has none."""
    rows = sources.clip(0).astype(np.int64) * links.slots + slot
    lengths = (links.stop[rows] - links.start[rows]) * (sources >= 0)
    link_indices = np.repeat(links.start[rows] - (np.cumsum(lengths) - lengths), lengths) + np.arange(
        lengths.sum()
    )
    link, column = np.nonzero(links.target[link_indices, None] == targets)
    weights = np.zeros((len(sources), len(targets)))
    np.add.at(
        weights, (np.arange(len(sources)).repeat(lengths)[link], column), links.weight[link_indices[link]]
    )
    return weights * links.scale[targets.clip(0) * links.slots + slot] if len(links.scale) else weights
