"""Sparse weights, and the network that they make."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from viewtrace.ops.validation import check_stored, get_checked_array
from viewtrace.temporal.topology import Topology

UNSCALED = np.empty(0, np.float32)


class Links(NamedTuple):
    """The weights from one sublayer to the next, by source. Feedback uses the same ones (Eqs. 1–2).

    Row `source * slots + slot` reaches `target[start[row]:stop[row]]`. Rows may lie anywhere in the
    arrays, with gaps, so that a learner can grow them in place.

    Attributes:
        start, stop: int64, for each row.
        target: int32, for each link.
        weight: float32, for each link.
        scale: float32, empty or a factor on all weights into `target * slots + slot`. It lets a
            learner normalise a neuron's incoming weights without visiting them.
        slots: the number of rows for each source.
        targets: the number of neurons in the next sublayer.
    """

    start: np.ndarray
    stop: np.ndarray
    target: np.ndarray
    weight: np.ndarray
    scale: np.ndarray
    slots: int
    targets: int

    @classmethod
    def from_csr(
        cls, indptr: np.ndarray, target: np.ndarray, weight: np.ndarray, targets: int, slots: int = 1
    ) -> Links:
        indptr = np.require(indptr, np.int64, ("C", "W"))
        target, weight = np.require(target, np.int32, ("C", "W")), np.require(weight, np.float32, ("C", "W"))
        return cls(indptr[:-1], indptr[1:], target, weight, UNSCALED, int(slots), int(targets))

    @classmethod
    def from_entries(
        cls,
        row: np.ndarray,
        target: np.ndarray,
        weight: np.ndarray,
        sources: int,
        targets: int,
        slots: int = 1,
    ) -> Links:
        """From one (row, target, weight) for each link, in any order."""
        order = np.argsort(row, kind="stable")
        indptr = np.concatenate([[0], np.cumsum(np.bincount(row, minlength=sources * slots))])
        return cls.from_csr(indptr, target[order], weight[order], targets, slots)

    @property
    def sources(self) -> int:
        return len(self.start) // self.slots

    def list_entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Every link's row, target and weight, with `scale` applied."""
        row = np.repeat(np.arange(len(self.start), dtype=np.int32), self.stop - self.start)
        _, target, weight = self._compact_rows()
        if len(self.scale):
            weight = weight * self.scale[target * self.slots + row % self.slots]
        return row, target, weight

    def to_dense(self) -> np.ndarray:
        """The weights as an array (sources, slots, targets), for inspecting a small network."""
        row, target, weight = self.list_entries()
        matrix = np.zeros((len(self.start), self.targets), np.float32)
        matrix[row, target] = weight
        return matrix.reshape(self.sources, self.slots, self.targets)

    def transpose(self) -> Links:
        """The same weights by target."""
        row, target, weight = self.list_entries()
        source, slot = np.divmod(row, self.slots)
        row = target * self.slots + slot
        return Links.from_entries(row, source, weight, self.targets, self.sources, self.slots)

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        arrays = (*self._compact_rows(), self.scale, np.array([self.slots, self.targets]))
        return {f"{prefix}.{name}": array for name, array in zip(_ARRAY_KEYS, arrays, strict=True)}

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], prefix: str, sources: int, slots: int = 1
    ) -> Links:
        """Undo `to_arrays`. Raises `InputError` unless they are valid links from `sources` neurons."""
        stored_slots, targets = get_checked_array(arrays, f"{prefix}.shape", np.int64, (2,), 0).tolist()
        check_stored(stored_slots == slots, f"{prefix}.shape", f"has {stored_slots} slots, not {slots}")
        target = get_checked_array(arrays, f"{prefix}.target", np.int32, (None,), 0, targets - 1)
        weight = get_checked_array(arrays, f"{prefix}.weight", np.float32, target.shape)
        indptr = get_checked_array(
            arrays, f"{prefix}.indptr", np.int64, (sources * slots + 1,), 0, len(target)
        )
        check_stored((np.diff(indptr) >= 0).all(), f"{prefix}.indptr", "is not sorted")
        scale = get_checked_array(arrays, f"{prefix}.scale", np.float32, (None,), 0)
        check_stored(len(scale) in (0, targets * slots), f"{prefix}.scale", f"has the length {len(scale)}")
        links = cls.from_csr(indptr, target, weight, targets, slots)
        return links._replace(scale=np.require(scale, np.float32, ("C", "W")))

    def _compact_rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        lengths = self.stop - self.start
        indptr = np.concatenate([[0], np.cumsum(lengths)])
        if np.array_equal(self.start, indptr[:-1]):
            return indptr, self.target[: indptr[-1]], self.weight[: indptr[-1]]
        link_indices = np.repeat(self.start - indptr[:-1], lengths)
        link_indices += np.arange(len(link_indices))
        return indptr, self.target[link_indices], self.weight[link_indices]


_ARRAY_KEYS = ("indptr", "target", "weight", "scale", "shape")


@dataclass
class Network:
    """A topology and its weights: `links[s]` leads from sublayer s to sublayer s + 1."""

    topology: Topology
    links: list[Links]

    @property
    def sizes(self) -> list[int]:
        """The number of neurons in each sublayer."""
        return [self.links[0].sources, *(links.targets for links in self.links)]

    @cached_property
    def reversed_links(self) -> list[Links]:
        """Only unrestricted feedback needs these."""
        return [links.transpose() for links in self.links]

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = self.topology.to_arrays()
        for sublayer, links in enumerate(self.links):
            arrays |= links.to_arrays(f"links.{sublayer}")
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], topology: Topology, input_size: int) -> Network:
        """Undo `to_arrays`. Raises `InputError` unless they match `topology` and `input_size`."""
        for name, expected in topology.to_arrays().items():
            check_stored(np.array_equal(arrays[name], expected), name, "does not match the architecture")
        links: list[Links] = []
        for sublayer in range(2 * topology.levels - 1):
            sources, slots = links[-1].targets if links else input_size, topology.count_slots(sublayer + 1)
            links.append(Links.from_arrays(arrays, f"links.{sublayer}", sources, slots))
        return cls(topology, links)
