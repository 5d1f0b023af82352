"""A model that any release has saved opens whole in every later one.

Each format's first release wrote its files, and they are never written again. Those of format 2 have
`describe_tiles` as their features, and later ones the default ones. Each model was taught
`turntable(2, (0, 20, 40))` backwards, so its classes are not in sorted order. To keep the first two
`Recognizer`s small, they were given a fortieth of the common background and 2 spare directions.
"""

import json
import lzma
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import viewtrace
from viewtrace.datasets.turntable import turntable

LABELS = {
    "Recognizer": ["mug", "чашка"],
    "TemporalCorrelationGraph": [3, 7],
    "TemporalCorrelationNet": ["mug", "чашка"],
}
# For the six `views` and then the two `spliced_views`. Release 0.1.0 gave those of format 1, and 0.2.0 those
# of format 2, whose confidences saturate: there the class indices of the unknown object tell more.
PAPER_CONFIDENCES = {
    (1, "TemporalCorrelationGraph"): [1, 1, 0.99165, 0.97829, 0.79927, 0.84571, 0.52082, 0.50763],
    (1, "TemporalCorrelationNet"): [1, 1, 1, 1, 1, 1, 0.5183, 1],
    (2, "TemporalCorrelationGraph"): [1] * 8,
    (2, "TemporalCorrelationNet"): [1] * 8,
}
UNKNOWN_OBJECT_CLASS_INDICES = {
    (1, "TemporalCorrelationGraph"): [0, 0],
    (1, "TemporalCorrelationNet"): [0, 0],
    (2, "TemporalCorrelationGraph"): [1, 0],
    (2, "TemporalCorrelationNet"): [1, 1],
}
# For the six `views`, by format. Formats 1 and 2 are migrated, so these are not their releases' values.
RECOGNIZER_CONFIDENCES = {
    1: [0.992, 0.992, 0.992, 0.989, 0.080, 0.046],
    2: [0.991, 0.991, 0.990, 0.988, 0.113, 0.147],
    3: [0.977, 0.982, 0.974, 0.975, 0.007, 0.009],
    4: [0.985, 0.985, 0.979, 0.980, 0.004, 0.013],
    5: [0.987, 0.986, 0.98, 0.979, 0.008, 0.014],
}


@pytest.fixture(params=LABELS)
def kind(request):
    return request.param


def describe_tiles(view):
    return view[4::8, 4::8, :3].reshape(8, 2, 8, 2, 3).swapaxes(1, 2).reshape(8, 8, -1) / 255 - 0.2


@pytest.fixture(params=[1, 2, 3, 4, 5])
def version(request):
    return request.param


@pytest.fixture
def load(version):
    return partial(viewtrace.load, features=describe_tiles if version == 2 else None)


@pytest.fixture
def path(kind, version, tmp_path):
    compressed = Path(__file__).parents[1] / "files" / f"format-{version}-{kind}.xz"
    (tmp_path / "old.viewtrace").write_bytes(lzma.decompress(compressed.read_bytes()))
    return tmp_path / "old.viewtrace"


@pytest.fixture(scope="module")
def views():
    """(object, view, ...): new views of the two taught objects, and of a third."""
    return turntable(3, (10, 30))[0].reshape(3, 2, 128, 128, 3)


@pytest.fixture(scope="module")
def spliced_views(views):
    """The left half of the first object beside the right half of the second, for ambiguous scores."""
    return np.concatenate([views[0, :, :, :64], views[1, :, :, 64:]], axis=2)


def find_true_box(view):
    rows, columns = np.nonzero(view.any(axis=2))
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


def recognize_labels(model, views):
    return [recognition.label for recognition in model.recognize(np.concatenate(views))]


def test_it_keeps_its_labels_parameters_and_thumbnails(kind, version, path):
    with safe_open(path, "numpy") as file:
        header, thumbnails = json.loads(file.metadata()["viewtrace"]), file.get_tensor("thumbnails")
    assert header["version"] == version
    model = viewtrace.load(path)
    assert type(model) is getattr(viewtrace, kind)
    assert model.classes_.tolist() == LABELS[kind]
    for name, value in header["parameters"].items():
        assert model.get_params()[name] == (tuple(value) if isinstance(value, list) else value)
    np.testing.assert_array_equal([model.thumbnails_[label] for label in header["labels"]], thumbnails)


def test_it_classifies_new_views_and_is_saved_again(kind, path, load, views):
    model = load(path)
    first, second = LABELS[kind]
    assert recognize_labels(model, views[:2]) == [first, first, second, second]
    assert model.predict_sequence(views[1]).tolist() == [second, second]
    model.save(path)
    images = np.concatenate(views)
    np.testing.assert_array_equal(load(path).predict_proba(images), model.predict_proba(images))


@pytest.mark.parametrize(("version", "kind"), PAPER_CONFIDENCES)
def test_a_paper_network_gives_the_results_of_its_release(version, kind, path, load, views, spliced_views):
    model, images = load(path), np.concatenate([*views, spliced_views])
    assert model.predict_proba(images).max(axis=1) == pytest.approx(
        PAPER_CONFIDENCES[version, kind], abs=1e-4
    )
    results = model.recognize(images)
    assert model.recognize([np.zeros_like(images[0])])[0].label is None
    class_indices = [LABELS[kind].index(each.best_label) for each in results[4:6]]
    assert class_indices == UNKNOWN_OBJECT_CLASS_INDICES[version, kind]
    assert {each.box for each in results} == {(0, 0, 128, 128)}


@pytest.mark.parametrize("kind", ["Recognizer"])
def test_a_recognizer_keeps_its_confidences_boxes_and_rejections(version, path, load, views):
    images = np.concatenate(views)
    results = load(path).recognize(images)
    assert [each.confidence for each in results] == pytest.approx(RECOGNIZER_CONFIDENCES[version], abs=0.05)
    assert [each.label for each in results[4:]] == [None, None]
    tolerance = {3: 6, 4: 8, 5: 8}.get(version, 2)  # pixels; a cell is larger in the later formats
    expected_boxes = [find_true_box(image) for image in images[:4]]
    np.testing.assert_allclose([each.box for each in results[:4]], expected_boxes, atol=tolerance)


@pytest.mark.parametrize("kind", ["Recognizer", "TemporalCorrelationNet"])
def test_it_learns_more_and_forgets(path, load, views):
    load(path).partial_fit(views[2], ["new", "new"]).save(path)
    model = load(path)
    assert recognize_labels(model, views) == ["mug", "mug", "чашка", "чашка", "new", "new"]
    model.forget("чашка").save(path)
    model = load(path)
    assert list(model.thumbnails_) == ["mug", "new"]
    assert recognize_labels(model, views[::2]) == ["mug", "mug", "new", "new"]
