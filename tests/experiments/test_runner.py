"""The runner matches the estimators' predictions, caches its work, and never serves another run's results."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from viewtrace import InputError, TemporalCorrelationGraph
from viewtrace.backbones import external
from viewtrace.backbones.parquet import JetGraphs
from viewtrace.datasets.collection import Collection
from viewtrace.datasets.turntable import turntable
from viewtrace.experiments import replay, runner, store
from viewtrace.experiments.cells import Cell
from viewtrace.experiments.splits import Fold, Share, Shuffled
from viewtrace.experiments.tables import Column, Measure, Table
from viewtrace.temporal import graph, quantization

TCG = Cell("solids", Share(0.5), "tcg")


@pytest.fixture(scope="module")
def solids():
    """Four objects in two categories, with views so far apart that the networks make mistakes."""
    images, objects = turntable(4, range(0, 360, 60))
    return Collection(images, np.repeat(["b", "a"], 12), objects, np.tile(np.arange(6), 4))


@pytest.fixture
def run(solids, tmp_path):
    def run(cells, dataset=solids, **options):
        return runner.run(cells, lambda _: dataset, store.Store(tmp_path / "store"), **options)

    return run


@pytest.fixture
def call_counts(monkeypatch):
    """Counts the costly steps."""
    counts = Counter()

    def count(owner, name, step):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: counts.update([step]) or original(*arguments))

    count(JetGraphs, "__call__", "graphs")
    count(quantization.Quantizer, "finish", "codebooks")
    count(graph, "cluster_by_size", "clusterings")
    count(graph, "learn_graph", "networks")
    return counts


def compute_expected_score(cell, dataset):
    teach, test = map(dataset.select, cell.split(dataset))
    model = cell.create_model().fit(teach.images, teach.categories)
    videos = (
        [test.objects == name for name in dict.fromkeys(test.objects)]
        if cell.inference_mode == "clips"
        else [...]
    )
    predict = model.predict if cell.inference_mode == "single" else model.predict_sequence
    correct = np.concatenate([predict(test.images[video]) for video in videos]) == test.categories
    return {
        label: (correct[test.categories == label].sum(), sum(test.categories == label))
        for label in set(test.categories.tolist())
    }


def test_scores_are_those_of_fit_and_predict(run, solids):
    cells = [
        TCG,
        TCG.single,
        replace(TCG, inference_mode="clips"),
        TCG.using(winners=1),
        TCG.using(prune_below=0.1, groups_per_pattern=1),
        TCG.using(quantize_top=False),
        TCG.using(architecture="arch-2", look_up=True),
        TCG.using(similarity_threshold=0.7, max_group_size=3),
        TCG.on(Shuffled("all", 0)),
        TCG.on(Shuffled("all", 0)).using(clear_history=False),
        replace(TCG, method="tcn"),
        replace(TCG, method="tcn").single.on(Fold(0, 2)),
    ]
    scores = run(cells)
    assert scores == {cell: compute_expected_score(cell, solids) for cell in cells}
    assert len(set(map(str, scores.values()))) > 3


def test_cells_share_their_work(run, call_counts):
    run([TCG, TCG.single, TCG.using(winners=2), TCG.using(prune_below=0.01), TCG.on(Share(0.3))])
    assert call_counts == {"graphs": 24, "codebooks": 2, "clusterings": 4, "networks": 3}
    call_counts.clear()
    run([TCG, TCG.using(winners=18), TCG.single.using(memory=5), replace(TCG, method="tcn")])
    assert not call_counts


def test_a_fold_resumes_the_codebook_of_the_views_that_it_shares_with_the_last(run, solids, monkeypatch):
    for module in quantization, replay:
        monkeypatch.setattr(module, "BATCH_SIZE", 4)
    batches, select = [], quantization._select_new_prototypes
    monkeypatch.setattr(
        quantization, "_select_new_prototypes", lambda *arguments: batches.append(1) or select(*arguments)
    )
    cells = [TCG.on(Fold(number, 4)) for number in range(4)]
    scores = run([*cells, cells[-1].using(similarity_threshold=0.7)])
    # Each codebook has 5 batches. The third fold shares 6 views with the second, and the last 12 with it.
    assert len(batches) == 5 * 5 - 1 - 3
    assert scores == {cell: compute_expected_score(cell, solids) for cell in scores}


def test_tuning_abandons_losing_choices_and_gives_the_same_figure(run, solids, monkeypatch):
    monkeypatch.setattr(replay, "_FRAMES_PER_BATCH", 1)
    measure = Measure(TCG).best_of(winners=(18, 1, 2), memory=(1, 2))
    tuned = Table("", [""], [Column("", "", [measure])]).list_cells()
    complete = [replace(cell, choices=()) for cell in tuned]
    scores = run(tuned + complete)
    complete_scores = {cell: scores[twin] for cell, twin in zip(tuned, complete, strict=True)}
    assert measure.compute_figure(scores) == measure.compute_figure(complete_scores)
    assert any(scores[cell] != complete_scores[cell] for cell in tuned)


def test_an_interrupted_run_resumes(run, call_counts, solids):
    def interrupt(step, done, count):
        if step.startswith("Models") and done == 1:
            raise KeyboardInterrupt

    cells = [TCG, TCG.using(train_memory=2)]
    with pytest.raises(KeyboardInterrupt):
        run(cells, on_progress=interrupt)
    call_counts.clear()
    scores = run(cells)
    assert call_counts == {"clusterings": 2, "networks": 1}
    assert scores[TCG] == compute_expected_score(TCG, solids)


@pytest.mark.parametrize("change", ["pixel", "file", "label", "clip", "source", "damage"])
def test_results_are_recomputed_when_inputs_change(change, run, call_counts, solids, tmp_path, monkeypatch):
    dataset = solids.select(np.flatnonzero(solids.stops < 2))
    if change == "file":
        paths = [tmp_path / f"{index}.png" for index in range(len(dataset))]
        for path, image in zip(paths, dataset.images, strict=True):
            Image.fromarray(image).save(path)
        dataset = replace(dataset, images=np.array(paths))
    run([TCG], dataset)
    match change:
        case "pixel":
            dataset.images[-1, 64, 64] += 1
        case "file":
            paths[0].write_bytes(paths[1].read_bytes())
        case "label":
            dataset.categories[-1] = "b"
        case "clip":
            dataset.objects[-1] = "other"
        case "source":
            monkeypatch.setattr(store, "compute_source_digest", lambda: "a later version")
        case "damage":
            for path in (tmp_path / "store").iterdir():
                path.write_bytes(path.read_bytes()[:100])
    run([TCG], dataset)
    assert call_counts["networks"] == call_counts["codebooks"] == 2


def test_a_directory_of_weights_counts_by_its_content(run, call_counts, tmp_path, monkeypatch):
    def dinov2(view, source):
        return view[::8, ::8] + float(Path(source, "config.json").read_text())

    monkeypatch.setattr(external, "describe_with_dinov2", dinov2)
    (directory := tmp_path / "weights").mkdir()
    for content, codebooks in ("1", 1), ("1", 1), ("2", 2):
        (directory / "config.json").write_text(content)
        run([TCG.using(features=directory)])
        assert call_counts["codebooks"] == call_counts["networks"] == codebooks


def test_a_directory_that_shares_a_built_in_name_is_not_taken_for_weights(
    run, call_counts, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name in "parquet", "square":
        Path(name).mkdir()
    run([TCG, TCG.using(features="square")])
    assert call_counts["networks"] == 2


def test_labels_may_be_python_objects(run, solids):
    assert run([TCG], replace(solids, categories=solids.categories.astype(object))) == run([TCG])


@pytest.mark.parametrize(
    "change", [{"winners": 0}, {"look_up": "no"}, {"clear_history": "no"}, {"features": lambda view: view}]
)
def test_a_bad_parameter_stops_a_run_before_any_work(run, call_counts, change):
    with pytest.raises(InputError, match=next(iter(change))):
        run([TCG, TCG.using(**change)])
    assert not call_counts


@pytest.mark.parametrize(("count", "objects"), [(10, 8), (80, 1)])
def test_folds_hold_out_whole_objects_once_each(count, objects):
    numbers = np.arange(240)
    dataset = Collection(numbers, numbers // 30, numbers // 3, numbers % 3)
    folds = [Fold(number, count)(dataset) for number in range(count)]
    assert sorted(np.concatenate([test for _, test in folds])) == list(numbers)
    for teach, test in folds:
        assert sorted([*teach, *test]) == list(numbers)
        assert set(dataset.objects[teach]).isdisjoint(dataset.objects[test])
        assert len(set(dataset.objects[test])) == len(set(dataset.categories[test])) == objects


@pytest.mark.parametrize(("within", "ends"), [("object", 5), ("category", 2), ("family", 1), ("all", 0)])
def test_a_shuffle_stays_within_its_blocks(within, ends):
    numbers = np.arange(240)
    dataset = Collection(numbers, np.repeat(["cow", "dog", "cup"], 80), numbers // 40, numbers % 40)
    teach, test = Shuffled(within, 0, (("cow", "dog"),))(dataset)
    assert (sorted(teach), list(test)) == (list(numbers[::2]), list(numbers[1::2]))
    # A block ends where all earlier views have been taught.
    assert np.count_nonzero((np.maximum.accumulate(teach) == numbers[::2])[19:-1:20]) == ends


def test_a_figure_pools_folds_and_takes_the_best_choice():
    folds = (Fold(0, 2), Fold(1, 2))
    measure = Measure(TCG, splits=folds).best_of(winners=(1, 2), memory=(2,))
    table = Table("", ["all", "a"], [Column("", "", [measure, replace(measure, label="a")], [82, 92.01])])
    correct_counts = [(9, 9), (0, 0), (8, 8), (8, 8)]  # K = 1 on each fold, then K = 2
    totals = [(10, 10), (0, 5), (10, 10), (10, 10)]
    scores = {
        cell: {label: pair for label, *pair in zip("ab", correct, total, strict=True) if pair[1]}
        for cell, correct, total in zip(table.list_cells(), correct_counts, totals, strict=False)
    }
    paper, ours = table.compute_series(scores)
    assert list(map(str, paper.figures)) == ["82.00", "92.01"]
    assert list(map(str, ours.figures)) == ["80.00 ± 0.0 (K=2)", "90.00 (K=1) *"]
    assert (
        str(Measure(TCG, splits=folds).best_of(winners=(1,), memory=(2,)).compute_figure(scores))
        == "72.00 ± 63.6"
    )


def test_a_subclass_is_measured_with_its_own_methods_and_never_from_the_cache(run):
    class ConstantNetwork(TemporalCorrelationGraph):
        label = "a"

        def predict_sequence(self, frames):
            return np.full(len(frames), self.label)

    cell = replace(TCG, method=ConstantNetwork)
    scores = run([cell, cell.single, TCG.single])
    assert scores[cell] == {"a": (6, 6), "b": (0, 6)}
    assert scores[cell.single] == scores[TCG.single]
    ConstantNetwork.label = "b"
    assert run([cell])[cell] == {"a": (0, 6), "b": (6, 6)}


@pytest.mark.parametrize("method", ["Recognizer", dict, TemporalCorrelationGraph()])
def test_cell_rejects_a_method_that_is_no_estimator_class(method):
    with pytest.raises(InputError, match="`method` must be one of recognizer, tcg, tcn or a subclass"):
        Cell("solids", Share(0.5), method)


def test_built_in_features_are_not_read_as_a_directory():
    for name in "mobilenetv3", "learned", "dinov2", "parquet":
        assert store.compute_features_digest(name) == name
