"""From the top level's activity to a score for each class."""

import numpy as np

from viewtrace.temporal.weights import Links


def decode(readout: Links, ids: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Dot-product decoding: scores (images, classes). With no active neuron all are 0 (§4.7).

    Args:
        readout: links from the neurons to the classes.
        ids, values: (images, nodes, K), the active neurons and their activities; -1 is padding.
    """
    active = np.nonzero(ids >= 0)
    start = readout.start[ids[active]]
    lengths = readout.stop[ids[active]] - start
    links = np.repeat(start - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
    votes = readout.weight[links] * np.repeat(values[active], lengths)
    bins = np.repeat(active[0], lengths) * readout.targets + readout.target[links]
    scores = np.bincount(bins, votes, len(ids) * readout.targets).reshape(len(ids), -1)
    return scores * readout.scale[: readout.targets] if len(readout.scale) else scores
