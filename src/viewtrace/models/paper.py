"""What the two paper networks share: their input, level 0, and inference."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import batched
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np

from viewtrace.backbones.external import FINGERPRINT_KEY, MAX_LENGTH, ExternalFeatures, FeatureFunction
from viewtrace.backbones.parquet import GRAPHS, ExternalGraphs, JetGraphs, as_view
from viewtrace.media.clips import AnnotatedFrame, Clip
from viewtrace.media.collections import iterate_images
from viewtrace.media.images import as_decoded_frame, composite_on_black
from viewtrace.models.base import Estimator, OnView, Prediction
from viewtrace.models.novelty import MIN_FAMILIARITY, compute_familiarity, is_blank, measure_clutter_distance
from viewtrace.models.sklearn_protocol import accept_data_keywords
from viewtrace.ops.validation import check_stored, get_checked_array
from viewtrace.runtime.errors import InputError
from viewtrace.runtime.library_threads import limit_blas_threads
from viewtrace.runtime.parallel import limit_threads, thread_map
from viewtrace.temporal.codebook import Codebook
from viewtrace.temporal.inference import Activity, Dynamics, Feedback, infer
from viewtrace.temporal.quantization import Matches, Quantizer
from viewtrace.temporal.readout import decode
from viewtrace.temporal.topology import ARCHITECTURES, Topology
from viewtrace.temporal.weights import Links, Network

MAX_STEP_COUNT = 10_000  # bounds the activity stacks that a model file can request
_FRAMES_PER_CALL = 32  # of a sequence, which share the overhead of `infer`

_get_jet_graphs = cache(JetGraphs)


class PaperNetwork(Estimator):
    """A network over graphs of Gabor jets. An image is stretched to 128×128 and converted to greyscale.

    Attributes:
        codebook_: level 0's prototypes.
        network_: the topology and weights; `network_.sizes` counts each sublayer's neurons.
        readout_: links from the top temporal neurons to the classes, in the order first taught.
    """

    features: str | FeatureFunction
    architecture: str | tuple[int, ...]
    similarity_threshold: float
    train_memory: int
    memory: int
    winners: int | None
    feedback: Feedback
    search: str

    codebook_: Codebook
    network_: Network
    readout_: Links

    # A cache by `search`, which snapshots share. It is replaced whenever the codebook changes.
    _clutter_distances: dict[str, float]
    _detects_novelty = True

    @abstractmethod
    def _create_dynamics(self, winners: int | tuple[int, ...], memory: int, feedback: Feedback) -> Dynamics:
        """How activity spreads in this kind of network."""

    @accept_data_keywords
    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities (images, classes), each image on its own. Columns follow `classes_`."""
        model = self._take_snapshot()
        model._detects_novelty = False  # It takes time, and has no effect on the probabilities.
        return super(PaperNetwork, model).predict_proba(X)

    def predict_sequence(self, frames: Any) -> np.ndarray:
        """The best label for each frame of one video, given as images or a file. Earlier frames feed back."""
        model = self._take_snapshot()
        # Only the pass depends on earlier frames: level 0 is matched ahead of it, on every core.
        matches = thread_map(
            lambda each: model._match(as_decoded_frame(each).frame), iterate_images(frames), self.n_jobs
        )
        activity = model._create_state()
        with limit_blas_threads():
            batches = (zip(*batch, strict=True) for batch in batched(matches, _FRAMES_PER_CALL, strict=False))
            labels = [model._predict_labels(Matches(*map(np.array, batch)), activity) for batch in batches]
        return np.concatenate([model.classes_[:0], *labels])

    def _predict_labels(self, matches: Matches, activity: Activity) -> np.ndarray:
        return self.classes_[self._compute_scores(matches, activity)[:, self._sorted].argmax(axis=1)]

    def _predict_frame(self, frame: np.ndarray, state: Activity | None) -> Prediction:
        view = as_view(composite_on_black(frame))
        ids, similarities = self._match(view)
        matches = Matches(ids[None], similarities[None])
        (scores,) = self._compute_scores(matches, state or self._create_activity(1, "none"))
        if not (self._detects_novelty and scores.sum() > 0):
            return Prediction(scores)
        familiarity = self._compute_familiarity(view, similarities)
        confidence = familiarity * scores.max() / scores.sum()
        return Prediction(scores, is_known=familiarity >= MIN_FAMILIARITY, confidence=confidence)

    def _compute_familiarity(self, view: np.ndarray, similarities: np.ndarray) -> float:
        if is_blank(view):
            return 0
        if self.codebook_.has_masked_prototypes:  # Those with few active jets are similar to any graph.
            return 1
        if self.search not in self._clutter_distances:
            with limit_blas_threads():
                distance = measure_clutter_distance(lambda clutter: self._match(clutter)[1])
            self._clutter_distances[self.search] = distance
        return compute_familiarity(similarities, self._clutter_distances[self.search])

    def _match(self, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with limit_threads(self.n_jobs):
            return self._find_nearest(self._graphs(as_view(composite_on_black(frame))))

    def _find_nearest(self, graphs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.codebook_.nearest(graphs, self.search == "exact")

    def _compute_scores(self, matches: Matches, activity: Activity) -> np.ndarray:
        return decode(self.readout_, *infer(self.network_, activity, *matches))

    def _create_state(self) -> Activity:
        return self._create_activity(self.memory, self.feedback)

    def _create_activity(self, memory: int, feedback: Feedback) -> Activity:
        self._check_inference_parameters()
        # Level 0 has a single candidate, unless feedback raises others.
        sizes = self.network_.sizes if feedback == "unrestricted" else [1, *self.network_.sizes[1:]]
        winners = tuple(max(1, min(size, self.winners or size)) for size in sizes)
        return Activity(self.network_.topology, self._create_dynamics(winners, memory, feedback))

    def _quantize(self, clips: Sequence[Clip], on_view: OnView | None) -> tuple[Matches, Matches, np.ndarray]:
        """Grow the codebook. Returns what `Quantizer.finish` does, and each view's class index."""
        classes: list[int] = []

        def describe(labelled: tuple[int, AnnotatedFrame]) -> tuple[int, np.ndarray, np.ndarray]:
            class_index, (frame, mask, box) = labelled
            window = np.s_[:, :] if box is None else np.s_[box[1] : box[3], box[0] : box[2]]
            view = as_view(composite_on_black(frame[window]))
            graphs = self._graphs(view, None if mask is None else as_view(mask[window]))
            if mask is not None and not graphs.any():
                raise InputError(
                    f"A mask of {self._labels[class_index]!r} is too small: give a box around it too."
                )
            return class_index, view, graphs

        def iterate_graphs() -> Iterator[np.ndarray]:
            labelled_frames = ((clip.label, annotated) for clip in clips for annotated in clip)
            for class_index, view, graphs in thread_map(describe, labelled_frames, self.n_jobs):
                classes.append(class_index)
                if on_view:
                    on_view(class_index, view)
                yield graphs

        quantizer = self._create_quantizer()
        quantizer.add_views(iterate_graphs())
        return *quantizer.finish(), np.array(classes)

    def _create_quantizer(self) -> Quantizer:
        return Quantizer(self.codebook_, self.similarity_threshold, self.search == "exact", self.n_jobs)

    def _reset(self) -> None:
        self._check_parameters()
        self._sides = self._get_sides()
        self._external_features = ExternalFeatures.of(self.features, tuple(GRAPHS))
        self._kind = None if self._external_features else self.features
        self._seed = int(np.random.default_rng(self.random_state).integers(2**31))
        self.codebook_, self._clutter_distances = Codebook(*self._graphs.shape), {}
        self.network_ = Network(Topology.grid(self._sides), [])

    @property
    def _graphs(self) -> JetGraphs | ExternalGraphs:
        side = self._sides[0]
        return (
            ExternalGraphs(self._external_features, side)
            if self._external_features
            else _get_jet_graphs(self._kind, side)
        )

    def _get_taught_features(self) -> ExternalFeatures | str:
        return self._external_features or str(self._kind)

    def _to_arrays(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        self._check_parameters()  # `set_params` accepts any value.
        arrays = self.codebook_.to_arrays() | self.network_.to_arrays() | self.readout_.to_arrays("readout")
        return arrays, {"features": self._kind, "sides": list(map(int, self._sides)), "seed": self._seed}

    def _from_arrays(self, arrays: dict[str, np.ndarray], metadata: dict[str, Any]) -> None:
        self._kind, self._sides, self._seed = metadata["features"], tuple(metadata["sides"]), metadata["seed"]
        check_stored(_are_valid_sides(self._sides), "sides", "is not an architecture")
        check_stored(isinstance(self._seed, int) and self._seed >= 0, "seed", "is not a natural number")
        self._external_features = ExternalFeatures.restored(self.features, arrays)
        if self._external_features:
            length = len(get_checked_array(arrays, FINGERPRINT_KEY, np.float32, (None,)))
            check_stored(0 < length <= MAX_LENGTH, FINGERPRINT_KEY, f"has the length {length}")
        else:
            check_stored(self._kind in GRAPHS, "features", "is not a kind of graph")
        self.codebook_, self._clutter_distances = Codebook.from_arrays(arrays, *self._graphs.shape), {}
        self.network_ = Network.from_arrays(arrays, Topology.grid(self._sides), len(self.codebook_))
        self.readout_ = Links.from_arrays(arrays, "readout", self.network_.sizes[-1])
        check_stored(self.readout_.targets == self._class_count, "readout.shape", "does not match the labels")

    def _get_sides(self) -> tuple[int, ...]:
        """The side of each level's grid, according to `architecture`."""
        if not isinstance(self.architecture, tuple | list):
            self._check_choice("architecture", tuple(ARCHITECTURES))
            return ARCHITECTURES[self.architecture]
        if not _are_valid_sides(sides := tuple(self.architecture)):
            raise InputError(f"`architecture` needs sides of up to 32 that end in 1, not {sides}.")
        return sides

    def _check_parameters(self) -> None:
        self._check_inference_parameters()
        self._check_training_parameters()
        self._get_sides()
        if self.random_state is not None:
            self._check_range("random_state", Integral, 0)

    def _check_training_parameters(self) -> None:
        self._check_range("similarity_threshold", Real, 0.01, 1)
        self._check_range("train_memory", Integral, 1, MAX_STEP_COUNT)

    def _check_inference_parameters(self) -> None:
        """Check the parameters that `set_params` can change without a new `fit`."""
        self._check_choice("feedback", get_args(Feedback))
        self._check_choice("search", ("fast", "exact"))
        self._check_range("memory", Integral, 1, MAX_STEP_COUNT)
        if self.winners is not None:
            self._check_range("winners", Integral, 1)

    def _check_choice(self, name: str, choices: tuple) -> None:
        if (value := getattr(self, name)) not in choices:
            raise InputError(f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}.")

    def _check_range(self, name: str, kind: type, low: float, high: float = np.inf) -> None:
        value = getattr(self, name)
        numeric: Any = value if isinstance(value, kind) else np.nan
        if not low <= numeric <= high:
            limits = f"at least {low}" if high == np.inf else f"from {low} to {high}"
            noun = "an integer" if kind is Integral else "a number"
            raise InputError(f"`{name}` must be {noun}, {limits}, not {value!r}.")


def _are_valid_sides(sides: tuple) -> bool:
    return all(isinstance(side, Integral) and 0 < int(side) <= 32 for side in sides) and sides[-1:] == (1,)
