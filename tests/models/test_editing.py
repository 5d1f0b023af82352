"""Upkeep of a `Recognizer`, and its scores. The small backbone serves: none of this depends on which."""

from copy import copy

import numpy as np
import pytest
from PIL import Image

from viewtrace import InputError, Recognizer, TemporalCorrelationNet, load
from viewtrace.models.container import read_contents
from viewtrace.recognition.thresholds import select_threshold


@pytest.fixture(scope="module")
def teach(render_object):
    """A function that fits clips, each given as (label, seed, azimuths)."""

    def fit(*clips, **parameters):
        entries = [
            (render_object(seed, each), label, index)
            for index, (label, seed, azimuths) in enumerate(clips)
            for each in azimuths
        ]
        return Recognizer(features="learned", **parameters).fit(*zip(*entries, strict=True))

    return fit


FRONT, BACK, CUP, JAR = ("mug", 0, (0, 30)), ("mug", 0, (150, 180)), ("cup", 1, (0, 30)), ("jar", 2, (0, 30))


@pytest.fixture
def model(teach):
    return teach(FRONT, BACK, CUP)


@pytest.fixture(scope="module")
def assert_equivalent(render_object):
    queries = [render_object(seed, azimuth) for seed in range(4) for azimuth in (15, 165)]

    def check(model, expected):
        assert model.classes_.tolist() == expected.classes_.tolist()
        assert sorted(each.view_ids for each in model.list_clips()) == sorted(
            each.view_ids for each in expected.list_clips()
        )
        np.testing.assert_allclose(model.predict_proba(queries), expected.predict_proba(queries), atol=1e-5)
        np.testing.assert_array_equal(list(model.thumbnails_.values()), list(expected.thumbnails_.values()))

    return check


def test_clips_and_their_thumbnails_survive_saving(model, render_object, tmp_path):
    Image.fromarray(render_object(2)).save(tmp_path / "jar.png")
    model.partial_fit([tmp_path / "jar.png"], ["jar"]).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    clips = loaded.list_clips()
    assert clips == model.list_clips() and loaded.list_clips("mug") == clips[:2]
    assert [(each.label, len(each.view_ids)) for each in clips] == [
        ("mug", 2),
        ("mug", 2),
        ("cup", 2),
        ("jar", 1),
    ]
    assert clips[-1].source == "jar.png"
    expected = np.asarray(Image.fromarray(render_object(2)[..., :3]).resize((64, 64)))
    assert np.abs(loaded.get_view_thumbnail(clips[-1].view_ids[0]) - expected.astype(int)).mean() < 12


def test_removing_a_clip_leaves_the_model_that_never_had_it(model, teach, assert_equivalent):
    assert_equivalent(model.remove_clip(model.list_clips()[0].clip_id), teach(BACK, CUP))


def test_an_object_is_removed_with_its_last_view(model):
    first, second = model.list_clips("cup")[0].view_ids
    assert model.remove_view(first).list_clips("cup")[0].view_ids == (second,)
    assert model.remove_view(second).classes_.tolist() == ["mug"]
    for call in model.remove_view, model.remove_clip, model.get_view_thumbnail:
        with pytest.raises(InputError, match=second):
            call(second)


@pytest.mark.parametrize("label", ["cup", "new"])
def test_relabelling_is_teaching_under_that_label(model, teach, assert_equivalent, label):
    model.relabel_clip(model.list_clips()[1].clip_id, label)
    assert_equivalent(model, teach(FRONT, CUP, (label, *BACK[1:])))


def test_merging_is_teaching_together(teach, assert_equivalent):
    other = teach(JAR, BACK, CUP)
    clips = other.list_clips()
    assert_equivalent(teach(FRONT, CUP).merge(other), teach(FRONT, CUP, JAR, BACK))
    assert other.list_clips() == clips


def test_a_failed_merge_changes_nothing(model, teach, render_object):
    clips = model.list_clips()
    for other in teach((3, 2, (0,))), Recognizer().fit([render_object(2)], ["jar"]), TemporalCorrelationNet():
        with pytest.raises(InputError):
            model.merge(other)
    assert model.list_clips() == clips


def test_one_image_under_two_labels_has_two_ids_and_is_confusable(teach):
    model = teach(FRONT, ("twin", *FRONT[1:]), CUP, JAR)
    clips = model.list_clips()
    assert len({each.clip_id for each in clips}) == 4 and len({*clips[0].view_ids, *clips[1].view_ids}) == 4
    assert [each[:2] for each in model.find_confusable_pairs()] == [("mug", "twin")]
    assert model.find_confusable_pairs(["jar"]) == []


def test_view_thumbnails_can_be_left_out(model, teach, tmp_path):
    for each in teach(FRONT, view_thumbnails=False), model.set_params(view_thumbnails=False):
        each.save(tmp_path / "model")
        loaded = load(tmp_path / "model")
        assert loaded.get_view_thumbnail(loaded.list_clips()[0].view_ids[0]) is None
        assert not read_contents(tmp_path / "model").arrays["byte_counts"][:, 0].any()


@pytest.mark.parametrize("estimator", [Recognizer(), TemporalCorrelationNet()], ids=repr)
def test_a_thumbnail_does_not_show_the_surroundings(estimator, render_object):
    photo, view = np.full((240, 320, 3), (90, 230, 90), np.uint8), render_object(0, 0, 96)
    photo[70:166, 110:206][view[..., 3] > 127] = view[view[..., 3] > 127][:, :3] // np.uint8([1, 2, 1])
    thumbnail = estimator.fit([photo], ["mug"]).thumbnails_["mug"]
    is_wall = thumbnail[..., 1] > 180
    assert np.mean((thumbnail.max(axis=2) > 20) & ~is_wall) > 0.25 and is_wall.mean() < 0.3
    assert thumbnail[:3, :3].max() < 20


def test_candidates_are_on_the_scale_of_the_confidence(model, render_object):
    (result,) = model.recognize([image := render_object(0, 90)])
    probabilities = model.predict_proba([image])[0]
    expected = zip(model.classes_, probabilities / probabilities.max() * result.confidence, strict=True)
    assert dict(result.candidates) == pytest.approx(dict(expected))
    assert result.candidates[0] == (result.best_label, result.confidence)


def test_embeddings_have_unit_length_and_do_not_depend_on_what_was_taught(model, teach, render_object):
    images = [render_object(5, 0), render_object(5, 10), render_object(6, 0)]
    embeddings = model.transform(images)
    assert embeddings.dtype == np.float32 and np.linalg.norm(embeddings, axis=1) == pytest.approx(1, abs=1e-5)
    assert embeddings[0] @ embeddings[1] > embeddings[0] @ embeddings[2]
    np.testing.assert_array_equal(teach(JAR).transform(images), embeddings)
    assert model.transform([]).shape == (0, embeddings.shape[1])


def test_the_threshold_is_the_lowest_that_keeps_each_rate():
    errors = [np.array([0, 0, 0.2, 0.9]), np.array([0.1, 0.3, 0.5, 0.6])]
    assert [select_threshold(errors, rate) for rate in (0, 0.25, 0.5)] == [0.901, 0.501, 0.301]


def test_a_calibrated_threshold_refuses_the_unknown_images(model, render_object):
    seeds = [0, 1, *range(10, 20)]
    images, labels = [render_object(seed, 15) for seed in seeds], ["mug", "cup", *[None] * 10]
    threshold = model.set_params(threshold=0).calibrate_threshold(images, labels, max_false_accept_rate=0.1)
    results = [each.label for each in model.recognize(images)]
    assert model.threshold == threshold and results[:2] == labels[:2] and results.count(None) == 9
    assert (
        0
        < copy(model).calibrate_threshold(images[:2], labels[:2])
        < model.recognize(images[:1])[0].confidence
    )


def test_invalid_parameters_are_not_saved_and_a_subclass_is_named(model, render_object, tmp_path):
    with pytest.raises(InputError, match="threshold"):
        model.set_params(threshold=2).save(tmp_path / "model")
    assert list(tmp_path.iterdir()) == []

    class Custom(Recognizer):
        pass

    Custom(features="learned").fit([render_object(0)], ["mug"]).save(tmp_path / "model")
    with pytest.warns(UserWarning, match="Custom"):
        load(tmp_path / "model")
