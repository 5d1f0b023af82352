"""What only `Recognizer` promises. The images are rendered, unless a test takes `data`."""

from copy import copy
from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
from PIL import Image

from viewtrace import InputError, Recognizer, load
from viewtrace.datasets.coil100 import load_coil100
from viewtrace.datasets.collection import Collection
from viewtrace.datasets.disturbances import disturb
from viewtrace.datasets.eth80 import load_eth80
from viewtrace.datasets.solids import random_solid
from viewtrace.datasets.turntable import photograph
from viewtrace.experiments.photos import load_photo_set
from viewtrace.experiments.rendered_tasks import PAIRS, create_backdrop_task, create_twin_task
from viewtrace.experiments.scenes import create_pasted_scene
from viewtrace.experiments.tasks import HARDEST, Tasks
from viewtrace.media.clips import split_clips
from viewtrace.ops.clutter import generate_clutter
from viewtrace.ops.views import VIEW_SIDE, compute_overlap, find_tight_pose, warp_view
from viewtrace.recognition import gallery
from viewtrace.recognition.framing import frame_objects
from viewtrace.recognition.view import CODE_SCALE
from viewtrace.segmentation.masks import find_bounds


def render_views(seeds, azimuths):
    frames = [photograph(random_solid(seed), azimuth).copy() for seed in seeds for azimuth in azimuths]
    close = np.array([warp_view(frame, find_tight_pose(frame, 0), VIEW_SIDE, VIEW_SIDE) for frame in frames])
    labels = np.repeat([f"thing {seed}" for seed in seeds], len(azimuths))
    return Collection(
        close[..., :3].copy(), labels, labels, np.tile(azimuths, len(seeds)), close[..., 3] > 127
    )


def disturb_views(views, kinds, scenes):
    rng = np.random.default_rng(0)
    images = np.concatenate([views.images, views.masks[..., None] * np.uint8(255)], axis=3)
    return [disturb(image, kinds, rng, scenes) for image in images]


@pytest.fixture(scope="module")
def training_views():
    return render_views(range(8), range(0, 360, 30))


@pytest.fixture(scope="module")
def test_views():
    return render_views(range(8), range(15, 360, 60))


@pytest.fixture(scope="module")
def scenes():
    return [generate_clutter(np.random.default_rng(seed), 400) for seed in range(100, 106)]


@pytest.fixture(scope="module")
def model(training_views):
    return Recognizer().fit(training_views.images, training_views.objects)


def keep_first_objects(model, count):
    return reduce(Recognizer.forget, model.classes_[count:], copy(model))


@pytest.mark.parametrize(
    "kinds", [[], ["relit"], ["rolled"], ["moved"], ["occluded"], ["clutter"], ["blurred"]]
)
def test_disturbed_views_are_named(model, test_views, scenes, kinds):
    assert model.score(disturb_views(test_views, kinds, scenes)[::2], test_views.objects[::2]) > 0.9


def test_any_angle_needs_no_option_by_default_and_one_with_the_learned_backbone(
    model, training_views, test_views
):
    test_views = test_views.select(slice(None, None, 2))
    spun = disturb_views(test_views, ["spun"], ())
    assert model.score(spun, test_views.objects) > 0.95
    learned = Recognizer(features="learned", roll="any").fit(training_views.images, training_views.objects)
    assert learned.score(spun, test_views.objects) > 0.95


@pytest.mark.parametrize("alpha", [254, 100])
def test_an_even_alpha_changes_nothing(model, test_views, alpha):
    image = test_views.images[0]
    assert model.recognize(
        [np.dstack([image, np.full((VIEW_SIDE, VIEW_SIDE), alpha, np.uint8)])]
    ) == model.recognize([image])


def test_a_plain_shape_that_only_its_alpha_outlines_is_named():
    distances = np.abs(np.indices((160, 160)) - 80)
    masks = {"square": distances.max(axis=0) < 50, "disc": np.hypot(*distances) < 55}
    shapes = [
        np.uint8(mask[..., None] * colour)
        for mask, colour in zip(masks.values(), [(200, 30, 30, 252), (30, 30, 200, 252)], strict=True)
    ]
    assert [each.label for each in Recognizer().fit(shapes, list(masks)).recognize(shapes)] == list(masks)


@pytest.mark.parametrize("features", ["mobilenetv3", "learned"])
def test_a_grey_camera(training_views, test_views, features):
    training_views, test_views = training_views.select(slice(0, 48, 2)), test_views.select(slice(0, 24, 2))
    model = Recognizer(features=features).fit(training_views.images, training_views.objects)
    taught, queries = (
        [Image.fromarray(image).convert("L") for image in each.images]
        for each in (training_views, test_views)
    )
    grey_model = Recognizer(features=features).fit(taught, training_views.objects)
    assert grey_model.score(queries, test_views.objects) > 0.95
    assert grey_model.score(test_views.images, test_views.objects) > 0.95
    assert model.score(queries, test_views.objects) > 0.8


@pytest.mark.parametrize("kind", PAIRS)
def test_twins_are_told_apart(kind):
    teach, test = create_twin_task(kind, [1])
    assert Recognizer().fit(*teach).score(*test) > 0.85


def test_the_backdrop_is_not_learned():
    teach, test = create_backdrop_task(2)
    assert Recognizer().fit(*teach).score(*test) > 0.9


def test_a_black_part_keeps_its_outline():
    def silhouettes(views):
        return np.where(views.masks, 0, 255).astype(np.uint8)

    teach, test = (render_views([1, 4, 7], azimuths) for azimuths in (range(0, 90, 10), range(5, 80, 20)))
    padding = [(0, 0), (16, 16), (16, 16)]
    taught, queries = (np.pad(silhouettes(each), padding, constant_values=255) for each in (teach, test))
    assert Recognizer().fit(taught, teach.objects).score(queries, test.objects) == 1


@pytest.mark.parametrize("count", [1, 2, 8])
def test_unknown_objects_and_empty_scenes_are_unknown(model, test_views, scenes, count):
    model, known = keep_first_objects(model, count), test_views.select(slice(0, 6 * count, 1 + count // 4))
    assert np.mean([each.label for each in model.recognize(known.images)] == known.objects) > 0.8
    assert (
        np.mean([each.label is None for each in model.recognize(render_views(range(20, 32), [0]).images)])
        > 0.8
    )
    blanks = [np.full((90, 120, 3), level, np.uint8) for level in (0, 128, 255)]
    assert [each.label for each in model.recognize([*scenes, *blanks])] == [None] * 9


def test_the_order_of_teaching_does_not_matter(model, training_views, test_views, scenes):
    stepwise, model = Recognizer(), keep_first_objects(model, 3)
    for label in np.random.default_rng(0).permutation(model.classes_):
        stepwise.partial_fit(training_views.images[training_views.objects == label], [label] * 12)
    queries = disturb_views(test_views, HARDEST, scenes)[:18:3]
    np.testing.assert_allclose(stepwise.predict_proba(queries), model.predict_proba(queries), atol=1e-4)


def test_forgetting_leaves_the_model_that_never_knew(training_views, tmp_path):
    Recognizer(features="learned").fit(training_views.images[:36], training_views.objects[:36]).forget(
        "thing 1"
    ).save(tmp_path / "forgot")
    rest = training_views.select(np.r_[0:12, 24:36])
    Recognizer(features="learned").fit(rest.images, rest.objects).save(tmp_path / "never")
    forgot, never = (load(tmp_path / name)._to_arrays()[0] for name in ("forgot", "never"))
    assert forgot.keys() == never.keys()
    assert all(np.array_equal(forgot[name], never[name]) for name in never)


def test_the_model_grows_with_new_views_and_not_with_repeats(training_views, tmp_path):
    def size():
        model.save(tmp_path / "model")
        return (tmp_path / "model").stat().st_size

    model = Recognizer().fit(training_views.images[:6], ["a"] * 6)
    first = size()
    noise = (
        np.random.default_rng(0).integers(-2, 3, (18, VIEW_SIDE, VIEW_SIDE, 3))
        * training_views.masks[:6].repeat(3, 0)[..., None]
    )
    model.partial_fit(
        (training_views.images[:6].repeat(3, 0) + noise).clip(0, 255).astype(np.uint8), ["a"] * 18
    )
    assert size() == first
    model.partial_fit(training_views.images[6:12], ["a"] * 6)
    assert size() > first


def test_a_model_past_its_budget_of_samples_still_learns(training_views, test_views, monkeypatch):
    monkeypatch.setattr(gallery, "MAX_SAMPLES", 200)
    model = Recognizer(features="learned").fit(training_views.images, training_views.objects)
    assert 150 < sum(len(kind) for view in model._gallery.views for kind in view.samples) <= 200
    assert model.score(test_views.images, test_views.objects) > 0.95


def test_a_stream_follows_a_change_of_object_and_its_going(model, test_views, scenes):
    stream = model.stream()
    labels = [stream.recognize(frame).label for frame in [*test_views.images[:12], *scenes[:4]]]
    assert labels[2:6] == ["thing 0"] * 4
    assert labels[8:12] == ["thing 1"] * 4
    assert labels[14:] == [None] * 2


def test_several_objects_are_located(model, test_views, scenes):
    rng, hits, reported, present = np.random.default_rng(0), 0, 0, 0
    for frame, objects in (create_pasted_scene(test_views, scenes, rng) for _ in range(3)):
        found = model.locate(frame)
        hits += sum(
            any(each.label == label and compute_overlap(each.box, box) > 0.5 for each in found)
            for label, box in objects
        )
        reported, present = reported + len(found), present + len(objects)
    assert hits / present > 0.7 and hits / reported > 0.8


def test_a_small_object_is_recognised_in_a_large_frame_and_followed(model, test_views, scenes):
    stream = model.stream()
    for left in range(200, 250, 10):
        frame = np.hstack(scenes[:2])
        frame[100:228, left : left + VIEW_SIDE][test_views.masks[6]] = test_views.images[6][
            test_views.masks[6]
        ]
        box = np.add(find_bounds(test_views.masks[6]), (left, 100, left, 100))
        assert [(each.label, compute_overlap(each.box, box) > 0.6) for each in stream.locate(frame)] == [
            ("thing 1", True)
        ]
    (result,) = model.recognize([frame])
    assert result.label == "thing 1" and compute_overlap(result.box, box) > 0.6


def test_a_pale_wall_is_not_a_pale_object_and_hides_nothing(training_views, test_views):
    pale = np.where(training_views.masks[:12, ..., None], 200 + training_views.images[:12] // 5, 0).astype(
        np.uint8
    )
    model = Recognizer().fit([*pale, *training_views.images[12:24]][::2], training_views.objects[:24:2])
    wall = np.tile(np.linspace(205, 230, 640).astype(np.uint8)[:, None], (480, 1, 3))
    assert model.recognize([wall])[0].label is None
    assert model.locate(wall) == []
    wall[300:364, 100:164][test_views.masks[6, ::2, ::2]] = test_views.images[6, ::2, ::2][
        test_views.masks[6, ::2, ::2]
    ]
    assert [each.label for each in model.locate(wall)] == [model.recognize([wall])[0].label] == ["thing 1"]


def test_learned_background_is_taken_for_less(model, test_views):
    unknown_object = np.pad(render_views([2], [100]).images[0][:, ::-1], [(40, 40), (40, 40), (0, 0)])
    model = keep_first_objects(model, 3).set_params(threshold=0)
    before = model.locate(unknown_object)[0].confidence
    model.learn_background([unknown_object])
    assert (
        max(each.confidence for each in [*model.locate(unknown_object), *model.recognize([unknown_object])])
        < before / 2
    )
    assert model.score(test_views.images[:18], test_views.objects[:18]) == 1


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (900, 3), (17, 15)])
def test_odd_shapes_get_a_result(model, shape):
    frame = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    assert model.recognize([frame])[0].label is None
    assert model.locate(frame) == []


@pytest.mark.parametrize(
    "parameters", [{"roll": "sideways"}, {"threshold": 2}, {"threshold": None}, {"random_state": -1}]
)
def test_bad_parameters_are_named(training_views, parameters):
    with pytest.raises(InputError, match=next(iter(parameters))):
        Recognizer(**parameters).fit(training_views.images[:2], training_views.objects[:2])


def test_a_blank_clip_is_refused_and_nothing_is_learned(training_views):
    model = Recognizer().fit(training_views.images[:2], training_views.objects[:2])
    with pytest.raises(InputError, match="wall: no object"):
        model.partial_fit(np.full((3, 64, 64, 3), 200, np.uint8), ["wall"] * 3)
    assert list(model.classes_) == ["thing 0"]


@pytest.mark.parametrize("features", ["mobilenetv3", "learned"])
def test_real_objects_from_four_views(data, features):
    teach, test = load_coil100(data, objects=range(1, 16)).split(4)
    model = Recognizer(features=features).fit(teach.images, teach.objects)
    assert model.score(test.images[::20], test.objects[::20]) > 0.98


def test_the_object_is_found_in_photographs_of_one_size_that_are_no_video(model, test_views, scenes):
    corners, photographs, boxes = [(90, 100), (150, 120), (110, 60), (60, 130), (130, 90), (100, 140)], [], []
    for (left, top), scene, image, mask in zip(
        corners, scenes, test_views.images[6:], test_views.masks[6:], strict=False
    ):
        photographs.append(scene[:360, :360] // 3 + 80)
        photographs[-1][top : top + VIEW_SIDE, left : left + VIEW_SIDE][mask] = image[mask]
        boxes.append(np.add(find_bounds(mask), (left, top, left, top)))
    (clip,) = split_clips(photographs, ["thing"] * 6)
    framed = list(frame_objects(model._gallery.backbone, clip))
    assert not any(each.is_segmented for each in framed)
    assert min(compute_overlap(each.box, box) for each, box in zip(framed, boxes, strict=True)) > 0.6


@pytest.mark.parametrize(("name", "expected"), [("catalogue", 0.86), ("hope", 0.81)])
def test_real_photos_from_another_occasion(data, name, expected):
    teach, test = load_photo_set(data, name)
    assert Recognizer().fit(*teach).score(test.images[::7], test.labels[::7]) > expected


def test_real_photos_of_untaught_objects_are_refused_and_taught_ones_named(data):
    teach, test = load_photo_set(data, "minifigures")
    taught = np.unique(teach.labels)[::4]
    indices = np.flatnonzero(np.isin(teach.labels, taught))
    model = Recognizer().fit([teach.images[index] for index in indices], teach.labels[indices])
    labels, is_known = (
        np.array([each.label for each in model.recognize(test.images)], object),
        np.isin(test.labels, taught),
    )
    assert np.mean((labels == test.labels)[is_known]) > 0.75
    assert np.mean(np.equal(labels[~is_known], None)) > 0.8


def test_confidence_and_feedback_help_with_real_look_alikes(data):
    names = [f"{kind}{number}" for kind in ("cow", "tomato") for number in (1, 2, 3, 4)]
    teach, test = load_eth80(data, objects=names).split(21)
    model, frames = Recognizer().fit(teach.images, teach.objects), Tasks(data).disturbed(test, HARDEST).images
    results = model.recognize(frames)
    is_right = np.array([each.best_label for each in results]) == test.objects
    confidences, single = np.array([each.confidence for each in results]), 1 - is_right.mean()
    assert is_right[confidences > 0.8].mean() > max(0.95, is_right[confidences < 0.4].mean() + 0.15)
    assert np.mean(model.predict_sequence(frames) != test.objects) < 0.65 * single < 0.2


def test_a_thinned_index_names_the_right_codes_and_survives_a_file(model, test_views, monkeypatch, tmp_path):
    codes, thinned = model._gallery.stack_codes(), copy(model)
    monkeypatch.setattr(gallery, "MAX_INDEXED_CODES", len(codes) // 3 + 1)
    thinned._gallery = replace(model._gallery)
    queries = codes[::30] / np.float32(CODE_SCALE)
    ids = thinned._gallery.fitted.descriptor_index.search(queries, 16, 1024)[0]
    assert (ids % 3 == 0).all() and np.mean(ids[:, 0] == np.arange(0, len(codes), 30)) > 0.9

    results = thinned.recognize(test_views.images[::3])
    assert [each.best_label for each in results] == test_views.objects[::3].tolist()
    thinned.save(tmp_path / "model")
    assert load(tmp_path / "model").recognize(test_views.images[::3]) == results
