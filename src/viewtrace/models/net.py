"""The second paper's network, which learns online, on all levels at once."""

from collections.abc import Sequence
from copy import copy
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from viewtrace.backbones.external import FeatureFunction
from viewtrace.media.clips import Clip
from viewtrace.models.base import OnlineEstimator, OnView
from viewtrace.models.paper import MAX_STEP_COUNT, PaperNetwork
from viewtrace.runtime.library_threads import limit_blas_threads
from viewtrace.temporal.inference import Dynamics, Feedback
from viewtrace.temporal.online import GAIN, OnlineLearner, OnlineRules


class TemporalCorrelationNet(PaperNetwork, OnlineEstimator):
    """Lessmann & Würtz's Temporal Correlation Net (ICANN 2014).

    It grows neurons where none responds, and adapts their weights by the Hebbian and trace rules.
    `partial_fit` takes a frame or a clip and resumes where the last call ended, also after loading.

    The defaults are the paper's for ETH-80. For COIL-100 it has `similarity_threshold=1`,
    `spatial_threshold=0.95`, `train_memory=25` and `trace_memory=25`; add `winners=4`.
    `winners`, `memory`, `feedback` and `search` can be changed without fitting again.

    Args:
        features: "parquet" (nine jets) or "square" (five); or "dinov2", its directory or your own function.
        architecture: "default", "arch-1" to "arch-4", or the side of each level's grid, as in (9, 3, 1).
        similarity_threshold: ϑ_Q. A graph less similar to every prototype becomes one.
        spatial_threshold: ϑ_S. A node whose spatial neurons all get less input gets a new one.
        temporal_threshold: ϑ_T, likewise; at 0, a temporal neuron is made only if none is active.
        train_memory: T_tr. A new spatial neuron is linked to the temporal winners of so many views.
        link_strength: those links are uniform up to this share of a temporal neuron's initial link.
        trace_memory: T_R, for how many views a trace is kept.
        trace_decay: η, the share of a trace that outlasts a view.
        learning_rate: α.
        prune_below: ϑ_L. Smaller weights are deleted.
        epochs: N_E, how often a call goes through its views before it drops the new neurons that
            no longer win.
        winners: K, how many neurons survive at a node; None is no inhibition.
        memory: T_te, how many earlier frames feed back in a sequence or stream.
        feedback: in a sequence or stream: "restricted" to active neurons, "unrestricted" or "none".
        search: on level 0, "fast" (indexed) or "exact". With masks it is always exact.
        n_jobs: the number of threads; None is all cores.
        random_state: seeds the links of new neurons.
    """

    _format_name = "TemporalCorrelationNet"

    def __init__(
        self,
        *,
        features: str | FeatureFunction = "parquet",
        architecture: str | tuple[int, ...] = "default",
        similarity_threshold: float = 0.92,
        spatial_threshold: float = 0.9,
        temporal_threshold: float = 0.0,
        train_memory: int = 65,
        link_strength: float = 0.12,
        trace_memory: int = 50,
        trace_decay: float = 0.3,
        learning_rate: float = 0.00175,
        prune_below: float = 1e-5,
        epochs: int = 3,
        winners: int | None = 20,
        memory: int = 2,
        feedback: Feedback = "restricted",
        search: str = "fast",
        n_jobs: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.features = features
        self.architecture = architecture
        self.similarity_threshold = similarity_threshold
        self.spatial_threshold = spatial_threshold
        self.temporal_threshold = temporal_threshold
        self.train_memory = train_memory
        self.link_strength = link_strength
        self.trace_memory = trace_memory
        self.trace_decay = trace_decay
        self.learning_rate = learning_rate
        self.prune_below = prune_below
        self.epochs = epochs
        self.winners = winners
        self.memory = memory
        self.feedback = feedback
        self.search = search
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _reset(self) -> None:
        super()._reset()
        self._store_learner(OnlineLearner(self.network_.topology, self._get_rules(), self._seed))

    def _teach(self, clips: Sequence[Clip], on_view: OnView | None) -> None:
        learner = self._resume_learner()
        with limit_blas_threads():
            learner.learn_views(*self._quantize(clips, on_view))
        self._store_learner(learner)

    def _forget(self, class_index: int) -> None:
        learner = self._resume_learner()
        with limit_blas_threads():
            self.codebook_.keep_prototypes(learner.forget(class_index))
        self._store_learner(learner)

    def _copy(self) -> Self:
        # A learner works on its own copy of the weights, and a codebook is copy-on-write.
        draft = copy(self)
        draft.codebook_, draft._clutter_distances = copy(self.codebook_), {}
        return draft

    def _resume_learner(self) -> OnlineLearner:
        self._check_training_parameters()
        return OnlineLearner.resume(
            self.network_, self.readout_, self._learner_arrays, self._get_rules(), self._seed
        )

    def _store_learner(self, learner: OnlineLearner) -> None:
        self.network_, self.readout_ = learner.network, learner.readout.links
        self._learner_arrays = learner.to_arrays()

    def _get_rules(self) -> OnlineRules:
        return OnlineRules(*(getattr(self, name) for name in OnlineRules._fields))

    def _create_dynamics(self, winners: int | tuple[int, ...], memory: int, feedback: Feedback) -> Dynamics:
        return Dynamics(winners, GAIN, memory, feedback)

    def _to_arrays(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays, metadata = super()._to_arrays()
        return arrays | self._learner_arrays, metadata

    def _from_arrays(self, arrays: dict[str, np.ndarray], metadata: dict[str, Any]) -> None:
        super()._from_arrays(arrays, metadata)
        OnlineLearner.check_arrays(self.network_, self.readout_, arrays)
        self._learner_arrays = {name: array for name, array in arrays.items() if name.startswith("learner.")}

    def _check_training_parameters(self) -> None:
        super()._check_training_parameters()
        for name in (
            "spatial_threshold",
            "temporal_threshold",
            "link_strength",
            "trace_decay",
            "learning_rate",
        ):
            self._check_range(name, Real, 0, 1)
        self._check_range("prune_below", Real, 0, 0.01)
        self._check_range("trace_memory", Integral, 1, MAX_STEP_COUNT)
        self._check_range("epochs", Integral, 1, MAX_STEP_COUNT)
