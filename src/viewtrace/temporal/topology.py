"""Which nodes converge on which."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from viewtrace.runtime.errors import InputError


class Wiring(NamedTuple):
    """How the nodes of one sublayer feed those of the next.

    Node n feeds `parent[n]` through `slot[n]`; `children[bounds[p]:bounds[p + 1]]` feed node p.
    """

    parent: np.ndarray
    slot: np.ndarray
    children: np.ndarray
    bounds: np.ndarray

    @classmethod
    def from_parents(cls, parent: np.ndarray, slot: np.ndarray) -> Wiring:
        children = np.argsort(parent, kind="stable")
        bounds = np.concatenate([[0], np.cumsum(np.bincount(parent))])
        return cls(*(np.array(array, np.int32) for array in (parent, slot, children, bounds)))

    @classmethod
    def one_to_one(cls, nodes: int) -> Wiring:
        return cls.from_parents(np.arange(nodes), np.zeros(nodes, np.int32))


class Topology:
    """A converging hierarchy. Level l has a spatial sublayer, 2l, and a temporal one, 2l + 1.

    Args:
        parents: for each level but the top, the node of the next level that each node feeds.
        slots: likewise, each node's position ν under its parent. Weights depend on the slot and not on
            the node, so children that share a slot are pooled.
        nodes: the number of nodes, needed only if there is a single level.

    Attributes:
        nodes: the number of nodes on each level.
        wirings: for each sublayer, how it is fed; the first is the input's, one to one.
    """

    def __init__(self, parents: Sequence[np.ndarray], slots: Sequence[np.ndarray], nodes: int = 1) -> None:
        self.parents = [np.asarray(parent, np.int32) for parent in parents]
        self.slots = [np.asarray(slot, np.int32) for slot in slots]
        self.nodes = [len(self.parents[0]) if self.parents else nodes]
        self.wirings = [Wiring.one_to_one(self.nodes[0])] * 2
        for parent, slot in zip(self.parents, self.slots, strict=True):
            if not len(parent) == len(slot) == self.nodes[-1] or min(parent.min(), slot.min()) < 0:
                raise InputError(f"A level of {self.nodes[-1]} nodes needs a parent and a slot for each.")
            self.nodes.append(int(parent.max()) + 1)
            self.wirings += [Wiring.from_parents(parent, slot), Wiring.one_to_one(self.nodes[-1])]

    @classmethod
    def grid(cls, sides: Sequence[int]) -> Topology:
        """Square grids, numbered by rows, whose blocks converge: (9, 3, 1) is 9×9 → 3×3 → 1."""
        parents, slots = [], []
        for side, next_side in pairwise(sides):
            if not 0 < next_side <= side or side % next_side:
                raise InputError(f"A grid of side {side} cannot converge on one of side {next_side}.")
            block = side // next_side
            row, column = np.divmod(np.arange(side * side), side)
            parents.append(row // block * next_side + column // block)
            slots.append(row % block * block + column % block)
        return cls(parents, slots, sides[0] ** 2)

    @property
    def levels(self) -> int:
        return len(self.nodes)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"topology.nodes": np.array(self.nodes)}
        for level, pair in enumerate(zip(self.parents, self.slots, strict=True)):
            arrays[f"topology.{level}"] = np.stack(pair)
        return arrays

    def count_slots(self, sublayer: int) -> int:
        """Through how many slots a sublayer is fed: the paper's C for a spatial one, else 1."""
        return int(self.wirings[sublayer].slot.max()) + 1


#: The sides of the grids in the first paper's §7.4.
ARCHITECTURES = {
    "default": (9, 3, 1),
    "arch-1": (8, 1),
    "arch-2": (8, 2, 1),
    "arch-3": (8, 4, 1),
    "arch-4": (8, 4, 2, 1),
}
