"""Learning on all levels at once, one view at a time (the second paper's §3.2)."""

from collections.abc import Mapping
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from viewtrace.ops.validation import check_stored, get_checked_array
from viewtrace.temporal.inference import Activity, Dynamics, excite, propagate
from viewtrace.temporal.quantization import Matches
from viewtrace.temporal.synapses import Synapses, compute_renumbering, grow_array
from viewtrace.temporal.topology import Topology
from viewtrace.temporal.weights import Links, Network

GAIN = np.pi
_SHARED = -1


class OnlineRules(NamedTuple):
    """The parameters of learning; `TemporalCorrelationNet` describes them."""

    train_memory: int
    trace_memory: int
    trace_decay: float
    learning_rate: float
    spatial_threshold: float
    temporal_threshold: float
    link_strength: float
    epochs: int
    prune_below: float


class OnlineLearner:
    """A network in training, with the state that the next view needs.

    Attributes:
        synapses: the weights from each sublayer to the next.
        readout: the top temporal neurons' summed activity for each class, normalised.
        owners: for each sublayer, the one class for which each neuron has won, or -1 if several.
        activity: the winners of the last views.
        views: how many views have been taught.
        last_class: the last view's class, or -1.
    """

    def __init__(self, topology: Topology, rules: OnlineRules, seed: int) -> None:
        self.topology, self.rules, self.seed = topology, rules, seed
        slots = [topology.count_slots(sublayer) for sublayer in range(1, 2 * topology.levels)]
        self.synapses = [Synapses.empty(count, 1 / count, rules.prune_below) for count in slots]
        self.readout = Synapses.empty(1, norm=1, floor=0)
        self.owners = [np.zeros(0, np.int32) for _ in range(2 * topology.levels)]
        depth = max(rules.train_memory, rules.trace_memory)
        self.activity = Activity(topology, Dynamics(winners=1, gain=GAIN, memory=depth))
        self.views, self.last_class = 0, -1
        self._trace_factors = self._compute_trace_factors()

    @property
    def network(self) -> Network:
        return Network(self.topology, [synapses.links for synapses in self.synapses])

    def learn_views(self, early: Matches, final: Matches, classes: np.ndarray) -> None:
        """Iterate over the views once for each epoch, then drop the new neurons that no longer win.

        Args:
            early: the matches in the growing codebook, for the first epoch.
            final: the matches in the codebook that the first epoch leaves, for the others.
            classes: each view's class index.
        """
        previous_sizes, history = self.network.sizes, (self.activity, self.last_class)
        for epoch in range(self.rules.epochs):
            self.activity, self.last_class = deepcopy(history)
            winners = []
            for view, (ids, values) in enumerate(zip(*(final if epoch else early), strict=True)):
                rng = np.random.default_rng([self.seed, epoch, self.views + view])
                self.learn_view(ids, values, int(classes[view]), rng)
                winners.append([ids[:, 0, 0].copy() for ids in self.activity.ids])
                if epoch == self.rules.epochs - 1:
                    self._update_readout(int(classes[view]))
        self.views += len(classes)
        for synapses in self.synapses:
            synapses.prune_weights()
        keep_masks = [
            np.arange(size) < old for size, old in zip(self.network.sizes, previous_sizes, strict=True)
        ]
        for keep_mask, winner_ids in zip(
            keep_masks, map(np.concatenate, zip(*winners, strict=True)), strict=True
        ):
            keep_mask[winner_ids[winner_ids >= 0]] = True
        keep_masks[0][:] = True  # These are the codebook's.
        if not all(keep_mask.all() for keep_mask in keep_masks):
            self._keep_neurons(keep_masks, np.ones(self.readout.targets, bool))

    def learn_view(
        self, ids: np.ndarray, values: np.ndarray, class_index: int, rng: np.random.Generator
    ) -> None:
        """Infer with K = 1, adding neurons where none responds; then adapt the weights."""
        if class_index != self.last_class:
            self.activity.reset()
            self.last_class = class_index
        new_neuron_mask = ids >= self.synapses[0].sources
        self._add_neurons(0, max(0, ids.max() + 1 - self.synapses[0].sources))
        excite(self.network, self.activity, ids, values)
        # On level 0 a new pattern is linked too late to excite a recent group, so it creates its own.
        recent = self._get_recent_winners(1, new_neuron_mask)
        self._advance_sublayer(1)
        self._link_new_neurons(0, new_neuron_mask, recent, rng)
        # Above, it is linked in time and joins one, so groups are few and feedback reaches far.
        for sublayer in range(2, len(self.owners), 2):
            new_neuron_mask = self._advance_sublayer(sublayer)
            self._link_new_neurons(
                sublayer, new_neuron_mask, self._get_recent_winners(sublayer + 1, new_neuron_mask), rng
            )
            self._advance_sublayer(sublayer + 1)
        for sublayer in range(len(self.synapses)):
            self._adapt_weights(sublayer)
        for owners, stack in zip(self.owners, self.activity.ids, strict=True):
            winners = stack[:, 0, 0][stack[:, 0, 0] >= 0]
            owners[winners[owners[winners] != class_index]] = _SHARED

    def forget(self, class_index: int) -> np.ndarray:
        """Delete a class, and the neurons that only it has used. Returns which prototypes stay."""
        keep_masks = [
            owners[:size] != class_index for owners, size in zip(self.owners, self.network.sizes, strict=True)
        ]
        self._keep_neurons(keep_masks, np.arange(self.readout.targets) != class_index)
        for owners in self.owners:
            owners[owners > class_index] -= 1
        self.last_class = (
            -1 if self.last_class == class_index else self.last_class - (self.last_class > class_index)
        )
        return keep_masks[0]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """All but the network and the readout."""
        arrays = {"learner.progress": np.array([self.views, self.last_class])}
        for sublayer, size in enumerate(self.network.sizes):
            arrays[f"learner.owners.{sublayer}"] = self.owners[sublayer][:size]
            arrays[f"learner.ids.{sublayer}"] = self.activity.ids[sublayer]
            arrays[f"learner.values.{sublayer}"] = self.activity.values[sublayer]
        return arrays

    @staticmethod
    def check_arrays(network: Network, readout: Links, arrays: Mapping[str, np.ndarray]) -> None:
        """Raise `InputError` unless `resume` can use these."""
        for links in (*network.links, readout):
            check_stored(len(links.scale) == links.targets * links.slots, "scale", "is empty")
        views, last_class = get_checked_array(arrays, "learner.progress", np.int64, (2,), -1, 2**62)
        check_stored(views >= 0 and last_class < readout.targets, "learner.progress", "is out of range")
        for sublayer, size in enumerate(network.sizes):
            get_checked_array(
                arrays, f"learner.owners.{sublayer}", np.int32, (size,), -1, readout.targets - 1
            )
            shape = network.topology.nodes[sublayer // 2], None, 1
            ids = get_checked_array(arrays, f"learner.ids.{sublayer}", np.int32, shape, -1, size - 1)
            get_checked_array(arrays, f"learner.values.{sublayer}", np.float32, ids.shape, 0, 1)

    @classmethod
    def resume(
        cls, network: Network, readout: Links, arrays: Mapping[str, np.ndarray], rules: OnlineRules, seed: int
    ) -> OnlineLearner:
        """A learner that resumes from `to_arrays`. It does not modify its arguments."""
        learner = cls(network.topology, rules, seed)
        learner.synapses = [Synapses(links, 1 / links.slots, rules.prune_below) for links in network.links]
        learner.readout = Synapses(readout, norm=1, floor=0)
        learner.views, learner.last_class = arrays["learner.progress"].tolist()
        for sublayer in range(len(learner.owners)):
            learner.owners[sublayer] = arrays[f"learner.owners.{sublayer}"].copy()
            for name, stacks in (("ids", learner.activity.ids), ("values", learner.activity.values)):
                past = arrays[f"learner.{name}.{sublayer}"][:, : learner.activity.dynamics.memory]
                stacks[sublayer][:, : past.shape[1]] = past
        return learner

    def _advance_sublayer(self, sublayer: int) -> np.ndarray:
        """Compute a sublayer, and add a neuron for each node with too little input. Returns their mask."""
        propagate(self.network, self.activity, sublayer)
        ids, values = (array[:, 0] for array in self.activity.winners(sublayer))
        below = self.activity.winners(sublayer - 1)[0][:, 0]
        wiring, synapses = self.topology.wirings[sublayer], self.synapses[sublayer - 1]
        inputs = np.full((len(ids), synapses.slots), -1)
        inputs[wiring.parent, wiring.slot] = below
        threshold = self.rules.temporal_threshold if sublayer % 2 else self.rules.spatial_threshold
        needs_neuron = ((self.activity.drive[sublayer] < threshold) | (ids < 0)) & (inputs.max(axis=1) >= 0)
        if needs_neuron.any():
            # Weights are shared between nodes, so nodes with the same input get the same neuron.
            patterns: dict[tuple[int, ...], int] = {}
            offsets = [
                patterns.setdefault(tuple(row), len(patterns)) for row in inputs[needs_neuron].tolist()
            ]
            first = synapses.targets
            self._add_neurons(sublayer, len(patterns))
            rows = np.array(list(patterns)) * synapses.slots + np.arange(synapses.slots)
            synapses.strengthen(rows, first + np.arange(len(patterns))[:, None], np.ones(1))
            drive = np.bincount(wiring.parent, self.activity.winners(sublayer - 1)[1][:, 0]) * synapses.norm
            ids[needs_neuron], values[needs_neuron] = (
                first + np.array(offsets),
                np.tanh(GAIN * drive[needs_neuron]),
            )
        return needs_neuron

    def _add_neurons(self, sublayer: int, count: int) -> None:
        chain = [*self.synapses, self.readout]
        first = chain[sublayer].sources
        chain[sublayer].resize(first + count, chain[sublayer].targets)
        if sublayer:
            chain[sublayer - 1].resize(chain[sublayer - 1].sources, first + count)
        self.owners[sublayer] = grow_array(self.owners[sublayer], first + count)
        self.owners[sublayer][first : first + count] = self.last_class

    def _get_recent_winners(self, sublayer: int, nodes: np.ndarray) -> np.ndarray:
        """The winners at some nodes over the last T_tr views."""
        return self.activity.ids[sublayer][nodes, : self.rules.train_memory, 0]

    def _link_new_neurons(
        self, sublayer: int, nodes: np.ndarray, recent: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Connect the new spatial neurons at some nodes, at random, to recent temporal neurons."""
        synapses = self.synapses[sublayer]
        if synapses.targets:
            # `scale` is what normalisation has left of an initial link: early and late links end alike.
            strengths = rng.uniform(0, self.rules.link_strength, recent.shape) * synapses.links.scale[recent]
            synapses.strengthen(self.activity.winners(sublayer)[0][nodes], recent, strengths, only_new=True)

    def _compute_trace_factors(self) -> np.ndarray:
        """Eq. 2, unrolled: a neuron's trace is the sum of its past activities, times these factors by age."""
        factors = (1 - self.rules.trace_decay) * self.rules.trace_decay ** np.arange(self.rules.trace_memory)
        return factors[factors > 1e-6]  # Older activity is lost in rounding.

    def _adapt_weights(self, sublayer: int) -> None:
        """Change the weights from this sublayer's winners to the next sublayer."""
        rules, synapses, wiring = self.rules, self.synapses[sublayer], self.topology.wirings[sublayer + 1]
        ids, values = self.activity.winners(sublayer)
        rows = ids * synapses.slots + wiring.slot[:, None]
        past_ids = self.activity.ids[sublayer + 1][wiring.parent, :, 0]
        past_values = self.activity.values[sublayer + 1][wiring.parent, :, 0]
        if sublayer % 2:
            # Eq. 1
            synapses.strengthen(rows, past_ids[:, :1], rules.learning_rate * values * past_values[:, :1])
        else:
            age_count = len(self._trace_factors)
            traces = self._trace_factors * past_values[:, :age_count]
            # Eq. 3
            synapses.strengthen(rows, past_ids[:, :age_count], rules.learning_rate * traces * values)

    def _update_readout(self, class_index: int) -> None:
        """Add the top activity to its class's sum."""
        self.readout.resize(self.readout.sources, max(self.readout.targets, class_index + 1))
        ids, values = self.activity.winners(-1)
        # Scaled like the sum so far, a late view counts as much as an early one.
        self.readout.strengthen(
            ids, np.array(class_index), values * (self.readout.links.scale[class_index] or 1)
        )

    def _keep_neurons(self, keep_masks: list[np.ndarray], classes: np.ndarray) -> None:
        for synapses, sources, targets in zip(
            [*self.synapses, self.readout], keep_masks, [*keep_masks[1:], classes], strict=True
        ):
            synapses.keep_neurons(sources, targets)
        for sublayer, keep_mask in enumerate(keep_masks):
            self.owners[sublayer] = self.owners[sublayer][: len(keep_mask)][keep_mask]
            self.activity.ids[sublayer] = compute_renumbering(keep_mask)[self.activity.ids[sublayer]]
