"""The paper networks in two stages, so that many can share the expensive first one.

`record` does all that needs pixels: jets, the codebook and its search. `replay` trains and runs the
levels above it. Together they give the results of `fit` and `predict`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from viewtrace.backbones.parquet import as_view
from viewtrace.experiments.cells import Cell
from viewtrace.experiments.splits import Indices, encode_by_first_occurrence
from viewtrace.experiments.store import compute_features_digest
from viewtrace.media.clips import Clip
from viewtrace.media.images import as_decoded_frame, composite_on_black
from viewtrace.models.base import OnView
from viewtrace.models.graph import TemporalCorrelationGraph
from viewtrace.models.net import TemporalCorrelationNet
from viewtrace.models.paper import PaperNetwork
from viewtrace.temporal.quantization import BATCH_SIZE, Matches, Quantizer

Recording = dict[str, np.ndarray]

_CACHE_BYTES = 10**9  # of graphs, in each process: enough for COIL-100
_FRAMES_PER_BATCH = 32


@dataclass
class _Cache:
    """What the recordings of one set of images, with one kind of graph, share within a process."""

    graphs: dict[int, np.ndarray] = field(default_factory=dict)
    # The level-0 parameters and the first training indices of a recording, with its state after those.
    checkpoint: tuple[tuple, np.ndarray, Quantizer] | None = None


def get_level0_parameters(cell: Cell) -> tuple[str, int, float, str]:
    """All of a model that a recording depends on. The first two decide the graphs."""
    model = _create_network(cell)
    return (
        compute_features_digest(model.features),
        model._sides[0],
        float(model.similarity_threshold),
        model.search,
    )


def count_shared_views(first: np.ndarray, second: np.ndarray) -> int:
    """How many indices two training sets have in common at their start, in whole batches of the quantizer."""
    length = min(len(first), len(second))
    return int(np.append(first[:length] == second[:length], False).argmin()) // BATCH_SIZE * BATCH_SIZE


def record(
    cell: Cell, images: Sequence[Any], images_digest: str, indices: Indices, shared_count: int
) -> Recording:
    """Level 0's matches for the training and test images.

    Args:
        shared_count: how many training views the next recording starts with too. It resumes after those.
    """
    model, parameters, (teach, test) = _create_network(cell), get_level0_parameters(cell), indices
    cache = _get_cache(images_digest, *parameters[:2])

    def get_graphs(index: int) -> np.ndarray:
        if (found := cache.graphs.get(index)) is None:
            found = model._graphs(as_view(composite_on_black(as_decoded_frame(images[index]).frame)))
            if len(cache.graphs) * found.nbytes < _CACHE_BYTES:
                cache.graphs[index] = found
        return found

    quantizer, done_count = model._create_quantizer(), 0
    if checkpoint := cache.checkpoint:
        checkpoint_parameters, prefix, state = checkpoint
        if checkpoint_parameters == parameters and np.array_equal(prefix, teach[: len(prefix)]):
            quantizer, done_count = state.fork(), len(prefix)
    if shared_count > done_count:
        quantizer.add_views(map(get_graphs, teach[done_count:shared_count].tolist()))
        cache.checkpoint, done_count = (parameters, teach[:shared_count], quantizer.fork()), shared_count
    quantizer.add_views(map(get_graphs, teach[done_count:].tolist()))
    (early, final), model.codebook_ = quantizer.finish(), quantizer.codebook
    test_graphs = map(get_graphs, test.tolist())
    test_matches = Matches(*map(np.array, zip(*map(model._find_nearest, test_graphs), strict=True)))
    parts = {"early": early, "final": final, "test": test_matches}
    return {f"{part}.{name}": array for part in parts for name, array in parts[part]._asdict().items()}


def clear_cache() -> None:
    _get_cache.cache_clear()


def replay(cell: Cell, recording: Recording, labels: np.ndarray, known_levels: dict) -> ReplayNetwork:
    """The cell's network, taught the recorded views, which have these labels."""
    model = _create_network(cell)
    model.recording, model.classes = recording, encode_by_first_occurrence(labels)
    if isinstance(model, TemporalCorrelationGraph):
        model._known_levels = known_levels
    model._set_labels(dict.fromkeys(labels.tolist()))
    model._teach([], None)
    return model


class ReplayNetwork(PaperNetwork):
    """A network whose level 0 is a recording."""

    recording: Recording
    classes: np.ndarray

    def iterate_predictions(self, indices: np.ndarray, is_sequence: bool) -> Iterator[np.ndarray]:
        """The labels for some test images, in batches. Later calls of `set_params` do not affect them."""
        activity = self._create_state() if is_sequence else self._create_activity(1, "none")
        ids, similarities = self._get_matches("test")
        batches = np.array_split(indices, -(-len(indices) // _FRAMES_PER_BATCH))
        return (self._predict_labels(Matches(ids[batch], similarities[batch]), activity) for batch in batches)

    def _quantize(self, clips: Sequence[Clip], on_view: OnView | None) -> tuple[Matches, Matches, np.ndarray]:
        return self._get_matches("early"), self._get_matches("final"), self.classes

    def _get_matches(self, part: str) -> Matches:
        return Matches(*(self.recording[f"{part}.{name}"] for name in Matches._fields))


class _Graph(ReplayNetwork, TemporalCorrelationGraph):
    pass


class _Net(ReplayNetwork, TemporalCorrelationNet):
    pass


def _create_network(cell: Cell) -> ReplayNetwork:
    model = (_Graph if cell.method == "tcg" else _Net)(**cell.create_model().get_params())
    model._reset()
    return model


@lru_cache(maxsize=1)
def _get_cache(images_digest: str, features: str, side: int) -> _Cache:
    return _Cache()
