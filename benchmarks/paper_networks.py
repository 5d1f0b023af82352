"""The two paper networks on ETH-80 and COIL-100, beyond the papers' tables that `viewtrace reproduce` makes.

python benchmarks/paper_networks.py DATA [PART ...] [--jobs N]
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import numpy as np
from tables import peak_megabytes, print_row
from threadpoolctl import threadpool_limits

from viewtrace import TemporalCorrelationGraph, TemporalCorrelationNet, load
from viewtrace.backbones.parquet import JetGraphs
from viewtrace.datasets.coil100 import load_coil100
from viewtrace.datasets.eth80 import load_eth80
from viewtrace.experiments import replay
from viewtrace.experiments.papers.columns import HALF, TCG_COIL, TCG_ETH, TCN_COIL, TCN_ETH
from viewtrace.experiments.papers.sets import LIGHTS, load_set
from viewtrace.models import net
from viewtrace.runtime.parallel import get_thread_count
from viewtrace.temporal import clustering
from viewtrace.temporal.codebook import Codebook
from viewtrace.temporal.online import OnlineLearner
from viewtrace.temporal.quantization import Matches, Quantizer

NETWORKS = {"TCG": TemporalCorrelationGraph, "TCN": TemporalCorrelationNet}
COIL = {"TCG": dict(TCG_COIL.changes), "TCN": dict(TCN_COIL.changes)}


@cache
def load_dataset(directory, name, jobs):
    if name == "ETH-80":
        return load_eth80(directory / "eth80-cropped256", n_jobs=jobs)
    return load_coil100(directory / "coil-100", n_jobs=jobs)


def create_model(network, name, jobs, **changes):
    return NETWORKS[network](n_jobs=jobs, **(COIL[network] if name == "COIL-100" else {}) | changes)


@cache
def fit_model(directory, network, name, views, jobs):
    teach, test = load_dataset(directory, name, jobs).split(views)
    return create_model(network, name, jobs).fit(teach.images, teach.categories), test


class RecordedSplit:
    """Level 0's matches on a split of ETH-80, which all networks with the default ϑ_Q share."""

    def __init__(self, dataset, teach, test):
        self.teach, self.test = dataset.select(teach), dataset.select(test)
        self.recording = replay.record(TCG_ETH, dataset.images, "ETH-80", (teach, test), 0)
        self.known_levels = {}

    def fit(self, cell):
        return replay.replay(cell, self.recording, self.teach.categories, self.known_levels)

    def measure(self, model, is_sequence=True, order=slice(None), **parameters):
        indices = np.arange(len(self.test))[order]
        batches = model.set_params(**parameters).iterate_predictions(indices, is_sequence)
        return format_accuracy(np.concatenate(list(batches)), self.test.select(indices))

    def measure_best(self, model, winner_counts):
        scores = {count: self.measure(model, winners=count) for count in winner_counts}
        best = max(scores, key=lambda count: float(scores[count]))
        return f"{scores[best]} (K={best})"


@cache
def record_half(directory, jobs):
    dataset = load_dataset(directory, "ETH-80", jobs)
    return RecordedSplit(dataset, *HALF(dataset))


def format_accuracy(predictions, test):
    return f"{100 * np.mean(predictions == test.categories):.2f}"


def print_header(*names):
    print()
    print_row(*names, header=True)


def speed(directory, jobs):
    """Against the papers' method: the dense product of an image's 81 graphs with the codebook."""
    # On one thread, CPU time also holds on a busy machine.
    clock = time.process_time if get_thread_count(jobs) == 1 else time.perf_counter

    def measure_seconds(function, repeats):
        times = []
        for _ in range(repeats):
            start = clock()
            function()
            times.append(clock() - start)
        return min(times)

    def measure_dense_seconds(codebook):
        prototypes = codebook.prototypes().reshape(len(codebook), -1)
        graphs = [graph.reshape(81, -1) for graph in map(JetGraphs("parquet", 9), test.images[::80])]
        forward, backward = (np.empty((81, len(codebook)), np.float32) for _ in range(2))
        variants = (
            lambda: [np.matmul(graph, prototypes.T, out=forward) for graph in graphs],
            lambda: [np.matmul(prototypes, graph.T, out=backward.reshape(-1, 81)) for graph in graphs],
        )
        with threadpool_limits(get_thread_count(jobs)):
            return min(measure_seconds(variant, 3) for variant in variants) / len(graphs)

    def recognize_stream(model, frames):
        recognition_stream = model.stream()
        return [recognition_stream.recognize(frame) for frame in frames]

    teach, test = load_dataset(directory, "ETH-80", jobs).split(21)
    frames = test.images[::2]
    print_header("Network", "Work", "ms an image", "Dense product, ms", "Times faster")
    for network in NETWORKS:
        model = create_model(network, "ETH-80", jobs)
        model.fit(teach.images[::10], teach.categories[::10]).predict(frames[:2])  # compiles
        times = {"`fit`": measure_seconds(partial(model.fit, teach.images, teach.categories), 1) / len(teach)}
        for name, function in {
            "`predict`": model.predict,
            "`predict_sequence`": model.predict_sequence,
            "a stream, frame by frame": partial(recognize_stream, model),
        }.items():
            times[name] = measure_seconds(partial(function, frames), 2) / len(frames)
        dense = measure_dense_seconds(model.codebook_)
        for name, each in times.items():
            print_row(network, name, f"{1e3 * each:.2f}", f"{1e3 * dense:.1f}", f"{dense / each:.1f}")


def sizes(directory, jobs):
    print_header("Network", "Set", "Neurons by sublayer")
    for network in NETWORKS:
        for name, views in (("ETH-80", 21), ("COIL-100", 36)):
            model, _ = fit_model(directory, network, name, views, jobs)
            print_row(network, name, " / ".join(f"{size:,}" for size in model.network_.sizes))


def match_exactly(split):
    """The test images' nearest prototypes, by the dense product."""
    describe, quantizer = JetGraphs("parquet", 9), Quantizer(Codebook(9, 40), 0.92, exact=False, n_jobs=1)
    quantizer.add_views(map(describe, split.teach.images))
    graphs = np.array(list(map(describe, split.test.images))).reshape(-1, 20 * 81, 9, 40)
    found = (quantizer.codebook.nearest(batch, exact=True) for batch in graphs)
    return Matches(*(np.reshape(part, (len(split.test), -1)) for part in zip(*found, strict=True)))


def search(directory, jobs):
    """The fast codebook search against the exact one, in the same model."""
    print_header(
        "Views taught", "Network", "Search", "In sequence", "Single image", "Nearest prototype found, %"
    )
    dataset = load_dataset(directory, "ETH-80", jobs)
    for split in record_half(directory, jobs), RecordedSplit(dataset, *HALF(dataset)[::-1]):
        exact = match_exactly(split)
        recordings = {
            "exact": split.recording | {"test.ids": exact.ids, "test.similarities": exact.similarities},
            "fast": split.recording,
        }
        for cell in TCG_ETH, TCN_ETH:
            model = split.fit(cell)
            for name, model.recording in recordings.items():
                scores = split.measure(model), split.measure(model, is_sequence=False)
                recall = 100 * np.mean(model.recording["test.ids"] == exact.ids)
                print_row(len(split.teach) // 80, cell.method.upper(), name, *scores, recall)


def switches(directory, jobs):
    """How much feedback depends on the order of the test views."""
    print_header("Network", "In sequence", "Shuffled, with feedback")
    split = record_half(directory, jobs)
    order = np.random.default_rng(0).permutation(len(split.test))
    for cell in TCG_ETH, TCN_ETH:
        model = split.fit(cell)
        print_row(cell.method.upper(), split.measure(model), split.measure(model, order=order))


class HeldTraceLearner(OnlineLearner):
    """Applies Eq. 3 to each of the last T_R stored traces, so that a trace lasts T_R views."""

    def _compute_trace_factors(self):
        return 1 - self.rules.trace_decay ** np.arange(1, self.rules.trace_memory + 1)


class EarlyLinkLearner(OnlineLearner):
    """Links a new level-0 pattern before its temporal sublayer is computed, and has feedback in training."""

    def learn_view(self, ids, values, class_index, rng):
        self.activity.dynamics = replace(self.activity.dynamics, feedback="restricted")
        self._new_nodes, self._rng = ids >= self.synapses[0].sources, rng
        super().learn_view(ids, values, class_index, rng)

    def _advance_sublayer(self, sublayer):
        if sublayer == 1:
            self._link_new_neurons(
                0, self._new_nodes, self._get_recent_winners(1, self._new_nodes), self._rng
            )
        return super()._advance_sublayer(sublayer)


def learning(directory, jobs):
    """What the TCN's Hebbian and trace rules contribute, in several readings of the paper."""
    print_header("Reading", "Random links", "α", "In sequence, best K", "Single image, K=20")
    split, paper_rate = record_half(directory, jobs), 0.00175
    for name, learner, link_strength, rates in (
        ("as implemented", OnlineLearner, 0.12, (0, paper_rate)),
        ("as implemented", OnlineLearner, 0.001, (0, paper_rate, 0.1)),
        ("as implemented", OnlineLearner, 0, (0, paper_rate)),
        ("held traces", HeldTraceLearner, 0.001, (paper_rate,)),
        ("early links", EarlyLinkLearner, 0.01, (0, paper_rate)),
    ):
        for rate in rates:
            with patch.object(net, "OnlineLearner", learner):
                model = split.fit(TCN_ETH.using(link_strength=link_strength, learning_rate=rate))
            scores = split.measure_best(model, (2, 4, 8, 20)), split.measure(model, False, winners=20)
            print_row(name, str(link_strength), str(rate), *scores)


def chain(directory, jobs):
    """How Table 10's first row depends on equally many top patterns for each of eight categories."""
    print_header("Categories", "`quantize_top`", "Top patterns", "In sequence, best K")
    cell = TCG_ETH.using(clear_history=False, train_memory=35, prune_below=0.01)
    dataset = load_dataset(directory, "ETH-80", jobs)
    seven_categories = RecordedSplit(dataset, *HALF(dataset.select(slice(len(dataset) * 7 // 8))))
    for count, split in (8, record_half(directory, jobs)), (7, seven_categories):
        for flag in True, False:
            model = split.fit(cell.using(quantize_top=flag))
            print_row(count, flag, model.network_.sizes[-2], split.measure_best(model, (12, 18, 38)))


def group_size(directory, jobs):
    """Why G does so little in Table 3: with the paper's rule, loose groups within the size are not split."""
    print_header("G", "Groups on level 0", "In sequence", "Single image")
    split = record_half(directory, jobs)
    for size in (50, 250, 1000):
        with patch.object(clustering, "_LOOSE", 0.0), patch.object(split, "known_levels", {}):
            model = split.fit(TCG_ETH.using(max_group_size=size))
        print_row(
            size, model.network_.sizes[1], split.measure(model), split.measure(model, is_sequence=False)
        )


def two_views(directory, jobs):
    """How the TCN's first row of Table 1 depends on the view at which the walk ends."""
    print_header("Stop taught beside the first", "In sequence, best K")
    views = load_dataset(directory, "ETH-80", jobs)
    for stop in (40, 39, 38, 37):
        is_taught = np.isin(views.stops, (0, stop))
        split = RecordedSplit(views, np.flatnonzero(is_taught), np.flatnonzero(~is_taught))
        print_row(stop, split.measure_best(split.fit(TCN_ETH), (4, 8, 20)))


def light(directory, jobs):
    """Invariance as the TCG learns it, on rendered objects: how often a node's winner stays the same."""
    teach, test = load_set("rendered").split_share(0.5)
    print_header("T_tr", "Sublayer", "Lamp moved by 90°", "By 180°", "Another object")
    for memory in (1, 20):
        model = TemporalCorrelationGraph(train_memory=memory, winners=1, n_jobs=jobs)
        model.fit(teach.images, teach.categories)
        winners = []
        for image in test.images:
            model._predict_frame(image, activity := model._create_activity(1, "none"))
            # The middle node, which lies on the object.
            winners.append([ids[len(ids) // 2, 0, 0] for ids in activity.ids[:4]])
        winners = np.reshape(winners, (-1, LIGHTS // 2, 4))
        others = (np.roll(winners, steps, axis) for steps, axis in ((3, 1), (6, 1), (1, 0)))
        shares = [100 * np.mean(winners == other, axis=(0, 1)) for other in others]
        names = (f"level {level}, {kind}" for level in (0, 1) for kind in ("spatial", "temporal"))
        for row in zip(names, *shares, strict=True):
            print_row(memory, *row)


def incremental(directory, jobs):
    """COIL-100 taught to the TCN ten objects at a time, with a save and a load in between."""
    print_header("Objects taught", "Tested on", "In sequence", "Single image")
    teach, test = load_dataset(directory, "COIL-100", jobs).split(36)

    def report(model, count, name, last):
        queries = test.select(test.categories <= last)
        print_row(
            count,
            name,
            *(
                format_accuracy(predict(queries.images), queries)
                for predict in (model.predict_sequence, model.predict)
            ),
        )

    model = create_model("TCN", "COIL-100", jobs)
    with tempfile.TemporaryDirectory() as temporary:
        path = Path(temporary, "coil.viewtrace")
        for count in range(10, 101, 10):
            train_set = teach.select((count - 10 < teach.categories) & (teach.categories <= count))
            model.partial_fit(train_set.images, train_set.categories).save(path)
            model = load(path).set_params(n_jobs=jobs)
            report(model, count, "the first ten", 10)
    report(model, 100, "all", 100)


def memory(directory, jobs):
    """A TCN of over a million neurons, in a process of its own so that the peak is its own."""
    print_header("Neurons", "Links", "File, MB", "Peak memory to teach, save, load and answer, MB")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        print_row(*(f"{figure:,}" for figure in pool.submit(teach_all_views, directory, jobs).result()))


def teach_all_views(directory, jobs):
    views = load_dataset(directory, "COIL-100", jobs)
    with tempfile.TemporaryDirectory() as temporary:
        path = Path(temporary, "coil.viewtrace")
        create_model("TCN", "COIL-100", jobs).fit(views.images, views.categories).save(path)
        model, size = load(path).set_params(n_jobs=jobs), path.stat().st_size
    model.predict(views.images[::72])
    links = sum(len(links.target) for links in model.network_.links)
    return sum(model.network_.sizes), links, size // 10**6, peak_megabytes()


PARTS = {
    part.__name__: part
    for part in (
        memory,
        speed,
        sizes,
        search,
        switches,
        learning,
        chain,
        group_size,
        two_views,
        light,
        incremental,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory with eth80-cropped256/ and coil-100/")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--jobs", type=int, help="threads; by default all cores")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.data, arguments.jobs)
