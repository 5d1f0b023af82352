"""Learning a network level by level from temporal correlation graphs (the first paper's §5)."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from viewtrace.runtime.compiled import kernel, subroutine
from viewtrace.temporal.clustering import cluster_by_class, cluster_by_size
from viewtrace.temporal.topology import Topology
from viewtrace.temporal.weights import Links, Network


class GraphRules(NamedTuple):
    """The parameters of learning; `TemporalCorrelationGraph` describes them."""

    similarity_threshold: float
    train_memory: int
    max_group_size: int
    groups_per_pattern: int | None
    prune_below: float
    clear_history: bool
    quantize_top: bool


def learn_graph(
    topology: Topology,
    ids: np.ndarray,
    classes: np.ndarray,
    rules: GraphRules,
    seed: int,
    known_levels: dict | None = None,
) -> tuple[Network, Links]:
    """A network and its readout.

    With K = 1, feedback cannot change a winner, so training needs no activities: a spatial neuron
    always leads to the group to which it has its strongest weight.

    Args:
        ids: (views, nodes), the level-0 spatial neuron at each node of each view, or -1.
        classes: each view's class index.
        known_levels: keeps each level's clustering for later calls. That is most of the work, and
            depends neither on N_G and ϑ_P nor on the levels above.
    """
    level_cache = {} if known_levels is None else known_levels
    runs = np.cumsum(np.diff(classes, prepend=classes[0]) != 0) * rules.clear_history
    links = []
    for level in range(topology.levels - 1):
        cache_key = ids.tobytes(), runs.tobytes(), rules.train_memory, rules.max_group_size, seed
        if cache_key not in level_cache:
            graph = build_correlation_graph(ids, runs, rules.train_memory)
            groups = cluster_by_size(graph, rules.max_group_size, seed)
            group_sums = sum_edges_by_group(graph, groups)
            level_cache[cache_key] = group_sums, compute_group_similarity(group_sums, groups)
        group_sums, similarity = level_cache[cache_key]
        weights = compute_membership_weights(group_sums, rules.groups_per_pattern)
        links.append(_to_links(_prune_weights(weights, rules.prune_below)))
        slots = topology.count_slots(2 * level + 2)
        inputs = np.full((len(ids), topology.nodes[level + 1], slots), -1, np.int32)
        winners = np.where(ids >= 0, _find_row_argmax(weights)[ids], -1)
        inputs[:, topology.parents[level], topology.slots[level]] = winners
        if rules.quantize_top or level < topology.levels - 2:
            patterns, ids = quantize_patterns(inputs, similarity, rules.similarity_threshold)
        else:
            patterns, ids = inputs[:, 0], np.arange(len(inputs))[:, None]
        links.append(_to_links(compute_pattern_weights(patterns, similarity, rules.prune_below), slots))

    graph = build_correlation_graph(ids, runs, rules.train_memory)
    wins = csr_array(
        _encode_one_hot(ids[:, 0], graph.shape[0]).T @ _encode_one_hot(classes, classes.max() + 1)
    )
    wins.sort_indices()
    groups = cluster_by_class(graph, wins, seed)
    weights = compute_membership_weights(sum_edges_by_group(graph, groups), rules.groups_per_pattern)
    links.append(_to_links(_prune_weights(weights, rules.prune_below)))
    return Network(topology, links), _link_groups_to_classes(groups, wins)


def build_correlation_graph(ids: np.ndarray, runs: np.ndarray, memory: int) -> csr_array:
    """M: how often two neurons are in one node's activity stack together (Algorithm 6, Eq. 6).

    Args:
        ids: (views, nodes), the winning spatial neurons.
        runs: a number for each view; the stack is emptied where it changes.
    """
    size, series = ids.max() + 1, ids.T.ravel()
    segments = (np.arange(ids.shape[1])[:, None] * (runs.max() + 1) + runs).ravel()
    # §4.5: a neuron that stays active does not shift the stack.
    is_change = (np.diff(series, prepend=-2) != 0) | (np.diff(segments, prepend=-1) != 0)
    series, segments = series[is_change], segments[is_change]
    first, second = [np.empty(0, np.int32)], [np.empty(0, np.int32)]
    for lag in range(1, memory):
        current, previous = series[lag:], series[:-lag]
        is_pair = (
            (segments[lag:] == segments[:-lag]) & (current != previous) & (current >= 0) & (previous >= 0)
        )
        first.append(current[is_pair])
        second.append(previous[is_pair])
    pairs = np.concatenate(first), np.concatenate(second)
    counts = csr_array((np.ones(len(pairs[0]), np.float32), pairs), shape=(size, size))
    counts = counts + counts.T
    # Eq. 6. As printed it is not symmetric, so it is averaged with its transpose.
    factors = np.float32(0.5) / counts.max(axis=1).toarray().clip(1)
    counts.data *= np.repeat(factors, np.diff(counts.indptr)) + factors[counts.indices]
    return csr_array(counts + sparse.eye_array(size, dtype=np.float32))


def sum_edges_by_group(graph: csr_array, groups: np.ndarray) -> csr_array:
    """Eq. 10: S_st (patterns, groups)."""
    sums = graph @ _encode_one_hot(groups, groups.max() + 1)
    sums.sort_indices()
    return sums


def compute_membership_weights(group_sums: csr_array, groups_per_pattern: int | None) -> csr_array:
    """The weights (patterns, groups) from spatial to temporal neurons, given `sum_edges_by_group`."""
    weights = group_sums.copy()
    if groups_per_pattern is not None:
        weights.data[_rank_entries(weights) >= groups_per_pattern] = 0
        weights.eliminate_zeros()
    # Eq. 11
    weights.data /= weights.sum(axis=1)[_get_row_indices(weights)]
    return weights


def compute_group_similarity(group_sums: csr_array, groups: np.ndarray) -> csr_array:
    """S_tg for all pairs of groups, given `sum_edges_by_group`."""
    cuts = csr_array(_encode_one_hot(groups, groups.max() + 1).T) @ group_sums
    # The product counts an edge within a group twice, but a pattern's edge to itself only once.
    inner = (cuts.diagonal() + np.bincount(groups)) / 2
    first, second = _get_row_indices(cuts), cuts.indices
    # Eq. 7
    cuts.data[:] = np.where(first == second, 1, cuts.data / (inner[first] + inner[second] + cuts.data))
    return cuts


def quantize_patterns(
    inputs: np.ndarray, similarity: csr_array, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """An upper level's codebook (patterns, slots), and the nearest pattern to each of the inputs (…, slots).

    An inactive child, -1, is a group similar only to itself. An all-inactive input gets no pattern.
    """
    flat = inputs.reshape(-1, inputs.shape[-1])
    active_rows = np.flatnonzero((flat >= 0).any(axis=1))
    queries = np.ascontiguousarray(flat[active_rows] + 1, np.uint32)
    # Eq. 8 is computed as C minus the sum. A group that exceeds `max_deficit` by itself is pruned.
    max_deficit = flat.shape[1] * (1 - float(threshold)) + 1e-6
    padded = sparse.block_diag(
        [csr_array([[1]]), _prune_weights(similarity, 0.999 - max_deficit)], "csr", np.float32
    )
    table = padded.indptr.astype(np.int64), padded.indices.astype(np.uint32), padded.data
    patterns, nearest = np.empty_like(queries), np.full(len(queries), -1, np.int32)
    count = _quantize(queries, *table, max_deficit, patterns, nearest)
    ids = np.full(len(flat), -1, np.int32)
    ids[active_rows] = nearest
    return patterns[:count].astype(np.int32) - 1, ids.reshape(inputs.shape[:-1])


def compute_pattern_weights(patterns: np.ndarray, similarity: csr_array, prune_below: float) -> csr_array:
    """The weights (groups × slots, patterns) from temporal neurons to the next level's spatial ones."""
    groups, slots = similarity.shape[0], patterns.shape[1]
    # Eq. 9
    slot_weights = _prune_weights(similarity / np.float32(slots), prune_below)
    by_slot = sparse.vstack(
        [slot_weights @ _encode_one_hot(column, groups).T for column in patterns.T], "csr"
    )
    weights = by_slot[np.arange(groups * slots).reshape(slots, groups).T.ravel()]
    weights.sort_indices()
    return weights


@kernel
def _quantize(
    queries: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    max_deficit: float,
    patterns: np.ndarray,
    nearest: np.ndarray,
) -> int:
    """Algorithm 5 in a first sweep; in a second, Eq. 5 in the finished codebook. Returns its size."""
    slots, groups, count = queries.shape[1], len(indptr) - 1, 0
    slot_similarities = np.zeros((slots, groups), np.float32)
    # A match has a positive similarity in one of any `probe_count` slots, so probe the cheapest.
    probe_count = int(max_deficit) + 1
    # Patterns that have the same group in a slot form a linked list.
    list_heads, next_patterns = np.full((slots, groups), -1, np.int32), np.empty(patterns.shape, np.int32)
    lengths, costs = np.zeros((slots, groups), np.int32), np.zeros(slots, np.int64)
    for sweep in range(2):
        for row in range(len(queries)):
            if nearest[row] >= 0:
                continue
            query = queries[row]
            for slot in range(slots):
                costs[slot] = 0
                for entry in range(indptr[query[slot]], indptr[query[slot] + 1]):
                    slot_similarities[slot, indices[entry]] = data[entry]
                    costs[slot] += lengths[slot, indices[entry]]
            min_deficit, best = max_deficit, -1
            for _ in range(probe_count):
                slot = int(costs.argmin())
                costs[slot] = len(queries) + 1
                for entry in range(indptr[query[slot]], indptr[query[slot] + 1]):
                    pattern = list_heads[slot, indices[entry]]
                    while pattern >= 0:
                        deficit = _compute_deficit(slot_similarities, patterns[pattern], min_deficit)
                        if deficit < min_deficit or (deficit == min_deficit and pattern < best):
                            min_deficit, best = deficit, pattern
                        pattern = next_patterns[pattern, slot]
            if best < 0:
                for slot, group in enumerate(query):
                    patterns[count, slot], next_patterns[count, slot] = group, list_heads[slot, group]
                    list_heads[slot, group] = count
                    lengths[slot, group] += 1
                nearest[row] = count
                count += 1
            elif sweep == 1:
                nearest[row] = best
            for slot in range(slots):
                for entry in range(indptr[query[slot]], indptr[query[slot] + 1]):
                    slot_similarities[slot, indices[entry]] = 0
    return count


@subroutine
def _compute_deficit(slot_similarities: np.ndarray, pattern: np.ndarray, limit: float) -> float:
    """C minus Eq. 8's sum. Exits early once that exceeds `limit`."""
    deficit = 0.0
    for slot in range(len(pattern)):
        deficit += 1 - slot_similarities[slot, pattern[slot]]
        if deficit > limit:
            break
    return deficit


def _link_groups_to_classes(groups: np.ndarray, wins: csr_array) -> Links:
    """Link each top group to the class for which its patterns won most often (§5.2)."""
    group_classes = (_encode_one_hot(groups, groups.max() + 1).T @ wins).toarray().argmax(axis=1)
    return _to_links(_encode_one_hot(group_classes, wins.shape[1]))


def _get_row_indices(matrix: csr_array) -> np.ndarray:
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def _find_row_argmax(matrix: csr_array) -> np.ndarray:
    """The lowest column of each row's largest entry. No row may be empty."""
    is_largest = matrix.data == np.maximum.reduceat(matrix.data, matrix.indptr[:-1])[_get_row_indices(matrix)]
    return np.minimum.reduceat(np.where(is_largest, matrix.indices, matrix.shape[1]), matrix.indptr[:-1])


def _rank_entries(matrix: csr_array) -> np.ndarray:
    """Each stored entry's rank in its row, largest first."""
    rows = _get_row_indices(matrix)
    ranks = np.empty(len(rows), np.int32)
    ranks[np.lexsort((-matrix.data, rows))] = np.arange(len(rows)) - matrix.indptr[rows]
    return ranks


def _encode_one_hot(indices: np.ndarray, count: int) -> csr_array:
    rows = np.flatnonzero(indices >= 0).astype(
        np.int32
    )  # With int64, products would convert the other matrix.
    coordinates = rows, indices[rows].astype(np.int32)
    return csr_array((np.ones(len(rows), np.float32), coordinates), shape=(len(indices), count))


def _prune_weights(weights: csr_array, threshold: float) -> csr_array:
    weights = weights.copy()
    weights.data[weights.data < threshold] = 0
    weights.eliminate_zeros()
    return weights


def _to_links(weights: csr_array, slots: int = 1) -> Links:
    return Links.from_csr(weights.indptr, weights.indices, weights.data, weights.shape[1], slots)
