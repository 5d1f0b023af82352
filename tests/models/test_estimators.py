"""What every estimator must do."""

import pickle
import subprocess
import sys
from copy import deepcopy
from functools import cache

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

import viewtrace
from viewtrace import InputError
from viewtrace.media.clips import AnnotatedFrame, Clip, split_clips

ONLINE = ["Recognizer", "TemporalCorrelationNet"]
online = pytest.mark.parametrize("kind", ONLINE, indirect=True)


@pytest.fixture(params=[*ONLINE, "TemporalCorrelationGraph"])
def kind(request):
    return getattr(viewtrace, request.param)


@pytest.fixture(scope="module")
def fitted(turning):
    return cache(lambda kind: kind(n_jobs=1).fit(*turning[0]))


@pytest.fixture
def model(kind, fitted):
    return deepcopy(fitted(kind))


@pytest.fixture
def images(turning):
    return turning[1][0]


@pytest.fixture
def saved(tmp_path):
    """A function that gives all that a model has learned, as bytes."""

    def save(model):
        model.save(tmp_path / "model.viewtrace")
        return (tmp_path / "model.viewtrace").read_bytes()

    return save


def test_it_names_new_views(model, turning):
    assert model.score(*turning[0]) >= 0.9
    assert model.score(*turning[1]) >= 0.75


def test_its_results_agree_with_each_other(model, images):
    probabilities, results = model.predict_proba(images), model.recognize(images)
    assert probabilities.shape == (len(images), 3) and probabilities.min() >= 0
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert list(model.predict(images)) == list(model.classes_[probabilities.argmax(axis=1)])
    assert list(model.predict(images)) == [result.best_label for result in results]
    for result in results:
        left, top, right, bottom = result.box
        assert result.label in (None, result.best_label) and 0 <= result.confidence <= 1
        assert 0 <= left < right <= 128 and 0 <= top < bottom <= 128
    assert model.predict([]).shape == (0,)


def test_each_image_is_on_its_own(model, images):
    assert model.recognize(images[::-1])[::-1] == model.recognize(images)
    assert model.recognize(images[5:6]) == model.recognize(images)[5:6]


def test_inference_changes_nothing(model, images, saved):
    before, results = saved(model), model.recognize(images)
    model.predict_sequence(images)
    model.locate(images[0])
    model.stream().locate(images[0])
    assert saved(model) == before and model.recognize(images) == results


def test_a_stream_is_a_sequence_and_keeps_to_itself(model, images):
    stream, other = model.stream(), model.stream()
    results = []
    for image in images:
        other.recognize(images[-1])
        results.append(stream.recognize(image))
    assert [result.best_label for result in results] == list(model.predict_sequence(images))
    stream.reset()
    assert [stream.recognize(image) for image in images] == results


def test_every_form_of_an_image_gets_the_same_result(model, images, tmp_path, write_video):
    image = images[0]
    Image.fromarray(image).save(tmp_path / "a.png")
    forms = [image, image / 255, Image.fromarray(image), tmp_path / "a.png", str(tmp_path / "a.png")]
    assert len(set(model.recognize(forms))) == 1
    video = write_video(tmp_path / "a.mkv", images, "ffv1", "bgr0")
    assert list(model.predict_sequence(video)) == list(model.predict_sequence(images))


def test_hidden_colours_change_nothing(model, images):
    alpha = 255 * images[0].any(axis=2, keepdims=True).astype(np.uint8)
    painted = np.where(alpha, images[0], images[-1][::-1] | 64)
    assert len(set(model.recognize([np.dstack([images[0], alpha]), np.dstack([painted, alpha])]))) == 1


@pytest.mark.parametrize("shape", [(1, 1), (2, 900, 3), (700, 3, 3), (128, 128), (50, 40, 4)])
def test_blank_images_of_any_shape_get_an_result(model, shape):
    blanks = [np.zeros(shape, np.uint8), np.ones(shape)]
    assert model.predict_proba(blanks).sum(axis=1) == pytest.approx(1)
    for result in model.recognize(blanks):
        left, top, right, bottom = result.box or (0, 0, 1, 1)
        assert 0 <= left < right <= shape[1] and 0 <= top < bottom <= shape[0]


def test_a_box_is_in_the_pixels_of_the_original_file(model, images, tmp_path):
    large = Image.fromarray(images[0]).resize((1024, 1024), Image.Resampling.NEAREST)
    large.save(tmp_path / "large.bmp")
    from_file, from_half = model.recognize([tmp_path / "large.bmp", large.reduce(2)])
    assert from_file.box == pytest.approx([2 * edge for edge in from_half.box], abs=1)


def test_one_image_is_refused_where_many_are_expected(model, images):
    for call in (
        model.predict,
        model.recognize,
        model.predict_sequence,
        lambda image: model.fit(image, ["a"]),
    ):
        with pytest.raises(InputError, match="single"):
            call(images[0])


def test_the_thread_count_changes_nothing(model, turning, images, saved):
    threaded = clone(model).set_params(n_jobs=3).fit(*turning[0])
    assert saved(threaded) == saved(model)
    assert threaded.recognize(images) == model.recognize(images)


def test_a_loaded_or_unpickled_model_results_exactly_as_before(model, images, tmp_path):
    model.save(tmp_path / "a.viewtrace")
    for copy in viewtrace.load(tmp_path / "a.viewtrace"), pickle.loads(pickle.dumps(model)):
        assert type(copy) is type(model)
        assert copy.set_params(n_jobs=1).get_params() == model.get_params()
        assert np.array_equal(copy.predict_proba(images), model.predict_proba(images))
        assert list(copy.predict_sequence(images)) == list(model.predict_sequence(images))
        assert list(copy.thumbnails_) == list(model.classes_)


def test_inference_does_not_import_scikit_learn(model, tmp_path):
    model.save(tmp_path / "a.viewtrace")
    code = """
import sys, numpy, viewtrace
viewtrace.load(sys.argv[1]).recognize(numpy.eye(64)[None])
print(*sys.modules)
"""
    run = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "a.viewtrace"], capture_output=True, check=True
    )
    assert b"sklearn" not in run.stdout.split()


def test_it_is_a_scikit_learn_classifier(model, turning):
    check_is_fitted(model)
    fresh = clone(model)
    assert is_classifier(fresh) and repr(fresh) == f"{type(model).__name__}(n_jobs=1)"
    for call in (check_is_fitted, lambda each: each.predict(turning[1][0]), lambda each: each.stream()):
        with pytest.raises(NotFittedError):
            call(fresh)
    with pytest.raises(ValueError, match="no parameter"):
        fresh.set_params(colour="red")


def test_fit_starts_from_scratch_and_sorts_integer_labels(model, images):
    model.fit(images[:8], [10] * 4 + [-2] * 4)
    assert model.classes_.tolist() == [-2, 10]
    assert model.predict(images[[0, 7]]).tolist() == [10, -2]


def test_it_learns_from_one_image(kind, images):
    assert list(kind().fit(images[:1], ["only"]).predict(images[:2])) == ["only"] * 2


def test_it_takes_masks_and_boxes_and_shows_what_it_learns(kind, images):
    masks, boxes = [images[0].any(axis=2), None, None], [None, (4, 4, 124, 124), None]
    shown = []
    clips = split_clips(images[::4], ["b", "a", "c"], masks=masks, boxes=boxes)
    model = kind().fit_clips(clips, lambda *view: shown.append(view))
    assert [label for label, _ in shown] == ["b", "a", "c"]
    assert model.predict(images[::4]).tolist() == ["b", "a", "c"]
    assert all(image.dtype == np.uint8 and image.ndim in (2, 3) for _, image in shown)


def test_rename_moves_the_columns(model, images):
    before = model.predict_proba(images)
    model.rename("object 1", "zebra")
    assert list(model.classes_) == ["object 2", "object 3", "zebra"]
    assert model.predict_proba(images) == pytest.approx(before[:, [1, 2, 0]])
    for labels in [("object 1", "a"), ("zebra", "object 2"), ("zebra", 3), ("zebra", "")]:
        with pytest.raises(InputError):
            model.rename(*labels)


def test_interrupted_teaching_leaves_the_model_as_it_was(model, images, saved):
    def interrupted():
        yield from map(AnnotatedFrame, images[:3, ::-1].copy())
        raise KeyboardInterrupt

    before = saved(model)
    for teach in (model.fit_clips, getattr(model, "partial_fit_clips", model.fit_clips)):
        with pytest.raises(KeyboardInterrupt):
            teach([*split_clips(images[4:6, ::-1], ["object 2", "new"]), Clip("newer", interrupted)])
        assert saved(model) == before


@online
def test_it_learns_more_after_saving_and_loading(kind, turning, tmp_path):
    images, labels = turning[0]
    kind().partial_fit(images[8:], labels[8:]).save(tmp_path / "a.viewtrace")
    model = viewtrace.load(tmp_path / "a.viewtrace")
    stream = model.stream()
    stream.recognize(images[-1])
    model.partial_fit(images[:8], labels[:8])
    assert model.score(images, labels) >= 0.9
    assert stream.recognize(images[3]).best_label == labels[3]


@online
def test_it_forgets(model, turning, saved):
    images, labels = turning[0]
    size = len(saved(model))
    model.forget("object 1")
    assert list(model.classes_) == list(model.thumbnails_) == ["object 2", "object 3"]
    assert model.score(images[8:], labels[8:]) >= 0.9 and len(saved(model)) < size
    with pytest.raises(InputError, match="no object called"):
        model.forget("object 1")


@online
@pytest.mark.parametrize(
    "ask",
    [
        lambda model, image: model.predict([image]).tolist(),
        lambda model, image: model.predict_proba([image]).tolist(),
        lambda model, image: model.predict_sequence([image]).tolist(),
        lambda model, image: model.recognize([image]),
        lambda model, image: model.locate(image),
        lambda model, image: model.stream().recognize(image),
        lambda model, image: model.stream().locate(image),
    ],
)
def test_a_change_does_not_reach_a_running_call(model, images, ask):
    class Interrupted:
        """An image that changes the model while it is read, as another thread might."""

        def __array__(self, dtype=None, copy=None):
            model.forget(model.classes_[0])
            return images[0]

    expected = ask(model, images[0])
    assert ask(model, Interrupted()) == expected


@online
def test_it_can_forget_everything_and_learn_again(model, images, tmp_path):
    for label in model.classes_:
        model.forget(label)
    model.save(tmp_path / "a.viewtrace")
    model = viewtrace.load(tmp_path / "a.viewtrace")
    with pytest.raises(NotFittedError):
        model.predict(images)
    assert list(model.partial_fit(images[:2], ["a", "a"]).predict(images[:1])) == ["a"]
