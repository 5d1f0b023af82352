"""Recursive spectral clustering with K-lines (the first paper's §6.2)."""

from itertools import pairwise
from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from viewtrace.runtime.compiled import kernel, subroutine

# Below the top a rough cut is enough. The top graph may be one chain, whose eigenvectors converge slowly.
_LANCZOS_STEPS, _TOP_LANCZOS_STEPS = 16, 128
_MAX_CONVERGED_SIZE = 256  # of a part in which `_LANCZOS_STEPS` converge
_LOOSE = 0.75  # A group with a smaller normalised cut is split; a uniform clique's is 1.


class _Graph(NamedTuple):
    """A graph that is reordered in place, so that each part is a range of rows, with no edge to another.

    Row n is the vertex `vertices[n]`. It has the edges `start[n]` to `stop[n]`, whose `neighbours` count
    from the first row of its part.
    """

    vertices: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    neighbours: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_csr(cls, graph: csr_array) -> _Graph:
        bounds = (graph.indptr[:-1].astype(np.uint64), graph.indptr[1:].astype(np.uint64))
        edges = graph.indices.astype(np.uint32), graph.data.astype(np.float32)
        return cls(np.arange(graph.shape[0]), *bounds, *edges)


def cluster_by_size(graph: csr_array, max_size: int, seed: int) -> np.ndarray:
    """Each vertex's group, after splitting those that are weakly connected or exceed `max_size` (G).

    The paper stops at the size alone. That leaves similar objects in one group if they have few
    patterns, although only a few shared ones join them.
    """
    rows, noise = _Graph.from_csr(graph), _generate_noise(graph, seed)
    groups, parts = [], [(0, graph.shape[0])]
    while parts:
        first, last = parts.pop()
        max_cut = np.inf if last - first > max_size else _LOOSE
        bounds = _split_part(rows, first, last, noise, _LANCZOS_STEPS, max_cut).tolist()
        groups += [rows.vertices[first:last]] if len(bounds) == 2 else []
        parts += pairwise(bounds) if len(bounds) > 2 else []
    return _assign_group_indices(groups)


def cluster_by_class(graph: csr_array, wins: csr_array, seed: int) -> np.ndarray:
    """Each vertex's group, after splitting until every class has the majority in some group.

    The graph alone decides where a group is cut; the classes only decide which group is cut next.

    Args:
        wins: (vertices, classes), how often each vertex won for each class.
    """
    rows, noise = _Graph.from_csr(graph), _generate_noise(graph, seed)

    def split_part(first: int, last: int, max_cut: float) -> dict[tuple[int, int], int]:
        """The new parts, each with the class that has the majority in it."""
        bounds = _split_part(rows, first, last, noise, _TOP_LANCZOS_STEPS, max_cut).tolist()
        return {part: wins[rows.vertices[slice(*part)]].sum(axis=0).argmax() for part in pairwise(bounds)}

    majorities = split_part(0, graph.shape[0], 0.0)
    # No cut can help a class that has the majority at no vertex.
    majority_classes = wins.argmax(axis=1)
    while len(missing := np.setdiff1d(majority_classes, list(majorities.values()))):
        is_unrepresented = np.isin(majority_classes[rows.vertices], missing)
        part = max(majorities, key=lambda part: np.count_nonzero(is_unrepresented[slice(*part)]))
        del majorities[part]
        majorities |= split_part(*part, np.inf)
    return _assign_group_indices([rows.vertices[slice(*part)] for part in majorities])


@kernel
def cluster_k_lines(x: np.ndarray, y: np.ndarray, sides: np.ndarray) -> None:
    """Fit two lines through the origin to points. `sides` has each point's line, 0 or 1, and is updated."""
    for _ in range(30):
        # Squaring doubles the angles, so that a line's two ends coincide and its direction is a sum.
        first_line = second_line = 0j
        for point in range(len(x)):
            square = complex(x[point], y[point]) ** 2
            first_line += square * (1 - sides[point])
            second_line += square * sides[point]
        normal = (second_line * abs(first_line) - first_line * abs(second_line)).conjugate()
        new_sides, second_count, change_count = np.empty_like(sides), 0, 0
        for point in range(len(x)):
            new_sides[point] = (complex(x[point], y[point]) ** 2 * normal).real > 0
            second_count += new_sides[point]
            change_count += new_sides[point] != sides[point]
        if not change_count or second_count in (0, len(x)):
            break
        for point in range(len(x)):
            sides[point] = new_sides[point]


def _generate_noise(graph: csr_array, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(graph.shape[0], np.float32)


@kernel
def _split_part(
    graph: _Graph, first: int, last: int, noise: np.ndarray, step_count: int, max_cut: float
) -> np.ndarray:
    """Split some rows into components, or else in two if the normalised cut is below `max_cut`.

    Returns the new parts' bounds, from `first` to `last`.
    """
    part = _Graph(
        graph.vertices[first:last],
        graph.start[first:last],
        graph.stop[first:last],
        graph.neighbours,
        graph.weights,
    )
    labels = np.empty(last - first, np.int32)
    count = _label_components(part, labels)
    if count == 1 and len(labels) > 1 and max_cut > 0:
        _bisect(part, noise, step_count, labels)
        count += max_cut == np.inf or _compute_normalised_cut(part, labels) < max_cut
    bounds = np.full(count + 1, first)
    bounds[-1] = last
    if count > 1:
        _separate_parts(part, labels, bounds)
    return bounds


@subroutine
def _label_components(graph: _Graph, labels: np.ndarray) -> int:
    """Breadth-first search. Returns the number of components."""
    labels.fill(-1)
    queue, head, tail, count = np.empty(len(labels), np.uint32), 0, 0, 0
    for root in range(len(labels)):
        if labels[root] < 0:
            labels[root], queue[tail] = count, root
            tail += 1
            while head < tail < len(labels):
                for edge in range(graph.start[queue[head]], graph.stop[queue[head]]):
                    if labels[graph.neighbours[edge]] < 0:
                        labels[graph.neighbours[edge]], queue[tail] = count, graph.neighbours[edge]
                        tail += 1
                head += 1
            count += 1
    return count


@subroutine
def _separate_parts(graph: _Graph, labels: np.ndarray, bounds: np.ndarray) -> None:
    """Sort the rows by label, delete the edges between labels, and fill in the inner `bounds`."""
    vertices, start, stop, neighbours, weights = graph
    sizes, ranks = np.zeros(len(bounds), np.int64), np.empty(len(labels), np.uint32)
    for row, label in enumerate(labels):
        ranks[row] = sizes[label]
        sizes[label] += 1
    for label in range(1, len(bounds)):
        bounds[label] = bounds[label - 1] + sizes[label - 1]
    old_vertices, old_start, old_stop = vertices.copy(), start.copy(), stop.copy()
    for row, label in enumerate(labels):
        end = old_start[row]
        for edge in range(old_start[row], old_stop[row]):
            neighbour = neighbours[edge]
            neighbours[end], weights[end] = ranks[neighbour], weights[edge]
            end += np.uint64(labels[neighbour] == label)
        new_row = bounds[label] - bounds[0] + ranks[row]
        vertices[new_row], start[new_row], stop[new_row] = old_vertices[row], old_start[row], end


@subroutine
def _compute_normalised_cut(graph: _Graph, sides: np.ndarray) -> float:
    volumes, cut = np.zeros(2), 0.0
    for row, side in enumerate(sides):
        for edge in range(graph.start[row], graph.stop[row]):
            volumes[side] += graph.weights[edge]
            cut += graph.weights[edge] * (side < sides[graph.neighbours[edge]])
    return cut / volumes[0] + cut / volumes[1]


@subroutine
def _bisect(graph: _Graph, noise: np.ndarray, step_count: int, sides: np.ndarray) -> None:
    """K-lines on the two leading eigenvectors of D^(−1/2) M D^(−1/2).

    The second is the best that `step_count` Lanczos steps find.
    """
    size = len(sides)
    basis = np.empty((min(size, step_count + 1), size), np.float32)  # Row 0 is the leading eigenvector.
    vector, scaled, factors = noise[:size].copy(), np.ones(size, np.float32), np.empty(size, np.float32)
    _multiply(graph, scaled, factors)
    volume = factors.sum()
    for row in range(size):
        basis[0, row], factors[row] = sqrt(factors[row] / volume), 1 / sqrt(factors[row])
    tridiagonal, step = np.zeros((len(basis) + 1, len(basis) + 1), np.float32), 0
    while True:
        tridiagonal[step, step] = _subtract_projection(vector, basis[step])
        for earlier in range(step - 1, -1, -1):
            # The basis loses its orthogonality only once an eigenvector has converged.
            if earlier in (0, step - 1) or size <= _MAX_CONVERGED_SIZE or step_count > _LANCZOS_STEPS:
                _subtract_projection(vector, basis[earlier])
        norm = sqrt(_compute_product(vector, vector))
        if step + 1 == len(basis) or (step and norm < 1e-4):
            break
        step += 1
        tridiagonal[step, step - 1] = tridiagonal[step - 1, step] = norm
        for row in range(size):
            basis[step, row] = vector[row] / np.float32(norm)
            scaled[row] = basis[step, row] * factors[row]
        _multiply(graph, scaled, vector)
        for row in range(size):
            vector[row] *= factors[row]
    coefficients = np.linalg.eigh(tridiagonal[1 : step + 1, 1 : step + 1])[1]
    vector.fill(0)
    for index in range(step):
        for row in range(size):
            vector[row] += coefficients[index, step - 1] * basis[index + 1, row]
    for row in range(size):
        sides[row] = vector[row] > 0
    cluster_k_lines(basis[0], vector, sides)


@subroutine
def _multiply(graph: _Graph, vector: np.ndarray, product: np.ndarray) -> None:
    _, start, stop, neighbours, weights = graph
    for row in range(len(product)):
        total = np.float32(0)
        for edge in range(start[row], stop[row]):
            total += weights[edge] * vector[neighbours[edge]]
        product[row] = total


@subroutine
def _compute_product(first: np.ndarray, second: np.ndarray) -> np.float32:
    total = np.float32(0)
    for index in range(len(first)):
        total += first[index] * second[index]
    return total


@subroutine
def _subtract_projection(vector: np.ndarray, direction: np.ndarray) -> np.float32:
    """Make `vector` orthogonal to the unit vector `direction`. Returns the product that they had."""
    product = _compute_product(vector, direction)
    for index in range(len(vector)):
        vector[index] -= product * direction[index]
    return product


def _assign_group_indices(groups: list[np.ndarray]) -> np.ndarray:
    group_indices = np.empty(sum(map(len, groups)), np.int32)
    for group_index, vertices in enumerate(sorted(groups, key=lambda vertices: vertices[0])):
        group_indices[vertices] = group_index
    return group_indices
