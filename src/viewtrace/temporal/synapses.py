"""Weights that grow and change one link at a time, and stay normalised."""

from math import sqrt

import numpy as np

from viewtrace.runtime.compiled import kernel, subroutine
from viewtrace.runtime.simd import LANES, lanes_above, load, splat
from viewtrace.temporal.weights import Links

# A factor this small is folded into its weights, before they overflow.
_MIN_SCALE = 1e-15


class Synapses:
    """`Links` with spare capacity, in which the weights into each neuron and slot have a fixed norm.

    Args:
        links: the weights so far, which are copied. A `scale` of 0 marks a slot without links.
        norm: the Euclidean norm of the weights into one neuron through one slot.
        floor: ϑ_L. Smaller weights are not created, and `prune_weights` deletes those that decay below it.
    """

    def __init__(self, links: Links, norm: float, floor: float) -> None:
        self.norm, self.floor = float(norm), float(floor)
        self._copy_links(links)

    def _copy_links(self, links: Links) -> None:
        self.sources, self.targets, self.slots = links.sources, links.targets, links.slots
        # A row may grow up to its limit; beyond that it moves to the free end of the arrays.
        self._start, self._stop, self._limit = links.start.copy(), links.stop.copy(), links.stop.copy()
        self._used = int(links.stop.max(initial=0))
        self._target, self._weight = (
            grow_array(array[: self._used], self._used + 1, 1.25) for array in (links.target, links.weight)
        )
        self._scale = links.scale.copy()

    @classmethod
    def empty(cls, slots: int, norm: float, floor: float) -> Synapses:
        return cls(Links.from_csr(np.zeros(1), np.zeros(0), np.zeros(0), 0, slots), norm, floor)

    @property
    def links(self) -> Links:
        """The weights as they are now. Any change makes this view stale."""
        rows, columns = self.sources * self.slots, self.targets * self.slots
        start, stop, scale = self._start[:rows], self._stop[:rows], self._scale[:columns]
        return Links(start, stop, self._target, self._weight, scale, self.slots, self.targets)

    def resize(self, sources: int, targets: int) -> None:
        """Add unlinked neurons, up to these numbers."""
        self.sources, self.targets = int(sources), int(targets)
        rows = sources * self.slots
        self._start, self._stop, self._limit = (
            grow_array(a, rows) for a in (self._start, self._stop, self._limit)
        )
        self._scale = grow_array(self._scale, targets * self.slots)

    def strengthen(
        self, rows: np.ndarray, targets: np.ndarray, amounts: np.ndarray, only_new: bool = False
    ) -> None:
        """Add each amount to its link in turn, and normalise the target's weights after each.

        The arguments are broadcast together. Entries with a negative row or target are skipped, and
        with `only_new` so are links that exist.
        """
        shape = np.broadcast(rows, targets, amounts).shape
        changes = np.empty(shape, np.int64), np.empty(shape, np.int64), np.empty(shape, np.float64)
        for array, values in zip(changes, (rows, targets, amounts), strict=True):
            array[...] = values
        rows, targets, amounts = (array.ravel() for array in changes)
        applied_count = 0
        while applied_count < len(rows):
            applied_count, self._used, required_capacity = _strengthen(
                self.links,
                self._limit,
                self._used,
                rows,
                targets,
                amounts,
                applied_count,
                self.norm,
                self.floor,
                only_new,
            )
            if required_capacity:
                self._target, self._weight = (
                    grow_array(self._target, required_capacity),
                    grow_array(self._weight, required_capacity),
                )
            elif applied_count < len(rows):
                self.prune_weights()

    def prune_weights(self) -> None:
        """Delete the weights below the floor."""
        _prune_weights(self.links, self.floor)

    def keep_neurons(self, sources: np.ndarray, targets: np.ndarray) -> None:
        """Delete the neurons that are marked false, renumber the others, and normalise."""
        links, slots = self.links, self.slots
        row, target, weight = links._replace(scale=links.scale[:0]).list_entries()
        kept = np.repeat(sources, slots)[row] & targets[target]
        row = compute_renumbering(np.repeat(sources, slots))[row[kept]]
        target, weight = compute_renumbering(targets)[target[kept]], weight[kept]
        count = int(targets.sum())
        squares = np.bincount(target * slots + row % slots, np.square(weight, dtype=float), count * slots)
        scale = self.norm / np.sqrt(np.where(squares > 0, squares, np.inf))
        links = Links.from_entries(row, target, weight, int(sources.sum()), count, slots)
        self._copy_links(links._replace(scale=scale.astype(np.float32)))


def compute_renumbering(kept: np.ndarray) -> np.ndarray:
    """Each old index's new one, or -1. An extra last entry takes -1 to -1."""
    return np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1).astype(np.int32)


def grow_array(array: np.ndarray, length: int, factor: float = 1.5) -> np.ndarray:
    """The array, or if it is shorter than `length` a copy padded with zeros."""
    if len(array) >= length:
        return array
    larger = np.zeros(int(length * factor), array.dtype)
    larger[: len(array)] = array
    return larger


@kernel
def _strengthen(
    links: Links,
    limit: np.ndarray,
    used: int,
    rows: np.ndarray,
    targets: np.ndarray,
    amounts: np.ndarray,
    first: int,
    norm: float,
    floor: float,
    only_new: bool,
) -> tuple[int, int, int]:
    """Returns the count of changes applied, the capacity used, and the capacity required to continue or 0."""
    start, stop, target, weight, scale, slots, _ = links
    for change in range(first, len(rows)):
        row, neuron, amount = rows[change], targets[change], amounts[change]
        if row < 0 or neuron < 0 or amount <= 0:
            continue
        column = neuron * slots + row % slots
        factor = scale[column] if scale[column] else 1.0
        if factor < _MIN_SCALE:
            return change, used, 0
        link = _find_link(target, start[row], stop[row], neuron)
        if link < stop[row] and only_new:
            continue
        if link == stop[row]:
            if amount < floor:
                continue
            if link == limit[row]:
                length = link - start[row]
                # The last row in the arrays can simply be extended.
                new_start = start[row] if link == used else used
                end = used + 1 if link == used else used + length + length // 2 + 1
                if end > len(target):
                    return change, used, end
                for offset in range(length if new_start != start[row] else 0):
                    target[new_start + offset] = target[start[row] + offset]
                    weight[new_start + offset] = weight[start[row] + offset]
                start[row], limit[row], link, used = new_start, end, new_start + length, end
            target[link], weight[link], stop[row] = neuron, 0, link + 1
        square = (norm * norm if scale[column] else 0.0) + amount * (2 * weight[link] * factor + amount)
        weight[link] += amount / factor
        scale[column] = factor * norm / sqrt(square)
    return len(rows), used, 0


@subroutine
def _find_link(target: np.ndarray, link: int, stop: int, neuron: int) -> int:
    """The link to a neuron, or `stop`. A common pattern has thousands, so they are compared in lanes."""
    query = splat(np.int32(neuron))
    while link + LANES <= stop:
        found = load(target, link)
        if lanes_above(found, query) | lanes_above(query, found) != (1 << LANES) - 1:
            break
        link += LANES
    while link < stop and target[np.uint64(link)] != neuron:
        link += 1
    return link


@kernel
def _prune_weights(links: Links, floor: float) -> None:
    start, stop, target, weight, scale, slots, _ = links
    for row in range(len(start)):
        kept, slot = start[row], row % slots
        for link in range(start[row], stop[row]):
            factor = scale[target[link] * slots + slot]
            if weight[link] * factor >= floor:
                target[kept] = target[link]
                weight[kept] = weight[link] * factor if factor < _MIN_SCALE else weight[link]
                kept += 1
        stop[row] = kept
    for column in range(len(scale)):
        if 0 < scale[column] < _MIN_SCALE:
            scale[column] = 1
