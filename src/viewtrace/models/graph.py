"""The first paper's network, which learns in batch, level by level."""

from collections.abc import Sequence
from numbers import Integral, Real

from viewtrace.backbones.external import FeatureFunction
from viewtrace.media.clips import Clip
from viewtrace.models.base import OnView
from viewtrace.models.paper import PaperNetwork
from viewtrace.runtime.library_threads import limit_blas_threads
from viewtrace.temporal.inference import Dynamics, Feedback
lazy from viewtrace.temporal import graph  # Only training needs SciPy.


class TemporalCorrelationGraph(PaperNetwork):
    """Lessmann & Würtz's Temporal Correlation Graph (Neural Networks 54, 2014).

    Patterns that follow each other at a node are clustered into groups, whose arrangements are the
    next level's patterns. The defaults are the paper's for ETH-80; for COIL-100 it has `winners=1`.
    `winners`, `memory`, `feedback`, `look_up` and `search` can be changed without fitting again.

    Args:
        features: "parquet" (nine jets) or "square" (five); or "dinov2", its directory or your own function.
        architecture: "default", "arch-1" to "arch-4", or the side of each level's grid, as in (9, 3, 1).
        similarity_threshold: ϑ_Q. A pattern less similar to every prototype becomes one.
        train_memory: T_tr, over how many steps patterns count as following each other.
        max_group_size: G.
        groups_per_pattern: N_G, how many groups a spatial neuron excites; None is all.
        prune_below: ϑ_P. Smaller weights are dropped; 0 keeps all, and takes far more time and memory.
        clear_history: in training, empty the activity stack when the label changes.
        quantize_top: apply ϑ_Q on the top level too. If False, each training view is a top pattern, as nearly
            all were in the paper, and a larger K is best.
        winners: K_te, how many neurons survive at a node; None is no inhibition.
        memory: T_te, how many earlier frames feed back in a sequence or stream.
        feedback: in a sequence or stream: "restricted" to active neurons, "unrestricted" or "none".
        look_up: above level 0, find the nearest prototype instead of summing weighted inputs.
        search: on level 0, "fast" (indexed) or "exact". With masks it is always exact.
        n_jobs: the number of threads; None is all cores.
        random_state: seeds the eigenvector search.
    """

    _known_levels: dict | None = None  # Experiments share clusterings between networks through this.

    _format_name = "TemporalCorrelationGraph"

    def __init__(
        self,
        *,
        features: str | FeatureFunction = "parquet",
        architecture: str | tuple[int, ...] = "default",
        similarity_threshold: float = 0.92,
        train_memory: int = 20,
        max_group_size: int = 50,
        groups_per_pattern: int | None = None,
        prune_below: float = 0.003,
        clear_history: bool = True,
        quantize_top: bool = True,
        winners: int | None = 18,
        memory: int = 2,
        feedback: Feedback = "restricted",
        look_up: bool = False,
        search: str = "fast",
        n_jobs: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.features = features
        self.architecture = architecture
        self.similarity_threshold = similarity_threshold
        self.train_memory = train_memory
        self.max_group_size = max_group_size
        self.groups_per_pattern = groups_per_pattern
        self.prune_below = prune_below
        self.clear_history = clear_history
        self.quantize_top = quantize_top
        self.winners = winners
        self.memory = memory
        self.feedback = feedback
        self.look_up = look_up
        self.search = search
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _check_training_parameters(self) -> None:
        super()._check_training_parameters()
        self._check_choice("clear_history", (True, False))
        self._check_choice("quantize_top", (True, False))
        self._check_range("max_group_size", Integral, 1)
        self._check_range("prune_below", Real, 0, 1)
        if self.groups_per_pattern is not None:
            self._check_range("groups_per_pattern", Integral, 1)

    def _check_inference_parameters(self) -> None:
        super()._check_inference_parameters()
        self._check_choice("look_up", (True, False))

    def _teach(self, clips: Sequence[Clip], on_view: OnView | None) -> None:
        if self.clear_history:
            # Only patterns that follow each other are grouped, so a class's clips must be adjacent.
            clips = sorted(clips, key=lambda clip: clip.label)
        rules = graph.GraphRules(*(getattr(self, name) for name in graph.GraphRules._fields))
        with limit_blas_threads():
            _, matches, classes = self._quantize(clips, on_view)
            self.network_, self.readout_ = graph.learn_graph(
                self.network_.topology,
                matches.ids,
                classes,
                rules,
                self._seed,
                self._known_levels,
            )

    def _create_dynamics(self, winners: int | tuple[int, ...], memory: int, feedback: Feedback) -> Dynamics:
        return Dynamics(winners, memory=memory, feedback=feedback, compress=True, look_up=bool(self.look_up))
