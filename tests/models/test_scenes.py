"""`locate` and streams. Objects are rendered and pasted, unless a test takes `data`."""

import csv
from itertools import islice

import numpy as np
import pytest
from PIL import Image

from viewtrace import Event, Recognizer, read_video
from viewtrace.experiments.photos import load_photo_set
from viewtrace.experiments.scenes import load_handheld_videos
from viewtrace.ops.clutter import generate_clutter
from viewtrace.ops.views import compute_overlap
from viewtrace.segmentation.masks import find_bounds

AZIMUTHS = 0, 40


@pytest.fixture(scope="module")
def model(render_object):
    images = [render_object(seed, azimuth) for seed in range(4) for azimuth in AZIMUTHS]
    return Recognizer().fit(images, np.arange(4).repeat(len(AZIMUTHS)))


def create_table(width=320, height=240):
    return np.tile(np.linspace(150, 180, width).astype(np.uint8)[:, None], (height, 1, 3))


def paste(frame, view, left, top):
    """Draw an RGBA `view` into `frame`, and return its box."""
    region = frame[top : top + len(view), left : left + len(view)]
    region[:] = (view[..., :3] + (1 - view[..., 3:] / 255) * region).clip(0, 255)
    return tuple(np.add(find_bounds(view[..., 3] > 127), (left, top, left, top)).tolist())


def assert_found(results, expected):
    """`expected` has a (label, box) for each object, and nothing else may be reported."""
    matches = [
        sum(each.label == label and compute_overlap(each.box, box) > 0.5 for each in results)
        for label, box in expected
    ]
    assert matches == [1] * len(expected) and len(results) == len(expected), results


def test_touching_objects_and_several_of_one_kind_are_counted(model, render_object):
    frame = generate_clutter(np.random.default_rng(100), 400)[:240] // 2 + 60
    layout = (0, 20, 20), (0, 115, 20), (1, 210, 30), (2, 100, 125)
    expected = [(seed, paste(frame, render_object(seed, 20, 96), left, top)) for seed, left, top in layout]
    assert_found(model.locate(frame), expected)


def test_small_objects_are_found_in_a_4k_file(model, render_object, tmp_path):
    frame = np.full((2160, 3840, 3), 170, np.uint8)
    expected = [(1, paste(frame, render_object(1, 0, 32), 3000, 1700))]
    Image.fromarray(frame).save(tmp_path / "4k.bmp")
    assert_found(model.locate(tmp_path / "4k.bmp"), expected)


@pytest.mark.parametrize("angle", [-140, -60, 25, 100])
def test_the_angle_is_anticlockwise_from_the_nearest_view(model, render_object, angle):
    frame, view = create_table(), Image.fromarray(np.pad(render_object(1, 40), [(24, 24), (24, 24), (0, 0)]))
    paste(frame, np.asarray(view.rotate(angle, Image.Resampling.BILINEAR)), 70, 30)
    for result in *model.locate(frame), *model.recognize([frame]):
        assert result.view_id == model.list_clips(1)[0].view_ids[1]
        assert result.angle == pytest.approx(angle, abs=5)


@pytest.mark.parametrize("colour", [(200, 30, 30), (240, 240, 240)])
def test_a_disc_has_no_angle(colour):
    disc = np.uint8(np.where(np.hypot(*(np.indices((160, 160)) - 79.5))[..., None] < 55, colour, 170))
    (result,) = Recognizer().fit([disc], ["disc"]).recognize([disc])
    assert (result.label, result.angle) == ("disc", None)


@pytest.mark.parametrize("features", ["mobilenetv3", "learned"])
def test_untaught_objects_are_reported_on_request_and_background_is_not(render_object, features):
    model = Recognizer(features=features).fit([render_object(0, each) for each in AZIMUTHS], [0, 0])
    frame = create_table(400, 240)
    unknown = None, paste(frame, render_object(11, 0, 90), 260, 110)
    fixture_only = frame.copy()
    known = 0, paste(frame, render_object(0, 0, 100), 40, 50)
    assert_found(model.locate(frame), [known])
    assert_found(model.locate(frame, include_unknown=True), [known, unknown])
    assert model.locate(create_table(), include_unknown=True) == []
    assert_found(model.learn_background([fixture_only]).locate(frame, include_unknown=True), [known])


@pytest.mark.parametrize("colour", [(60, 150, 80), (90, 230, 90), (200, 40, 40), (230, 200, 30)])
def test_a_vivid_mat_is_not_taken_for_the_object(model, render_object, colour):
    frame = (create_table() / 180 * colour + np.random.default_rng(0).normal(0, 3, (240, 320, 3))).astype(
        np.uint8
    )
    known = 1, paste(frame, render_object(1, 20, 90), 50, 70)
    assert_found(model.recognize([frame]), [known])
    assert_found(model.locate(frame, include_unknown=True), [known])


def test_a_brief_appearance_is_reported_with_one_track_and_its_events(model, render_object):
    stream, track_ids = model.stream(), []
    for index in range(32):
        frame = create_table()
        if 2 <= index <= 13 and index not in (8, 9):  # hidden for two frames
            paste(frame, render_object(2, 0, 80), 40 + 8 * index, 70)
        if index % 8 == 0:
            stream.recognize(frame)  # which must not disturb `locate`
        track_ids.append([each.track_id for each in stream.locate(frame, timestamp=index / 10)])
    assert track_ids[4:8] + track_ids[10:14] == [[1]] * 8 and not any(track_ids[14:])
    appeared, left = stream.pop_events()
    assert appeared[:3] == ("appeared", 1, 2) and appeared.frame <= 4
    assert left == Event("left", 1, 2, 14, 1.4) and stream.pop_events() == []


def test_a_black_frame_after_an_object_is_unknown(model, render_object):
    stream, image = model.stream(), render_object(0)[..., :3]
    assert [stream.recognize(image).label for _ in range(10)] == [0] * 10
    result = stream.recognize(np.zeros_like(image))
    assert (result.label, result.track_id) == (None, None)


def test_a_crowded_real_scene(data):
    directory, name = data / "photos/hope", "scene7_light0.jpg"
    with (directory / "boxes.csv").open(newline="") as file:
        truths = [(label, tuple(map(float, box))) for scene, label, *box in csv.reader(file) if scene == name]
    results = Recognizer().fit(*load_photo_set(data, "hope")[0]).locate(directory / "scenes" / name)
    match_count = sum(
        any(each.label == label and compute_overlap(each.box, box) >= 0.5 for each in results)
        for label, box in truths
    )
    assert 2 * match_count / (len(results) + len(truths)) > 0.6


def test_teaching_a_neighbour_hides_no_object(data):
    frame = next(islice(read_video(data / "handheld/liquor.mp4"), 1350, None))
    boxes = (458, 122, 540, 328), (380, 145, 452, 318), (248, 132, 316, 325), (82, 188, 178, 336)
    assert_found(
        Recognizer().fit([frame] * 4, list("abcd"), boxes=boxes).locate(frame),
        list(zip("abcd", boxes, strict=True)),
    )


def test_a_tracker_that_slips_does_not_teach_the_scenery(data):
    (video,) = (each for each in load_handheld_videos(data / "handheld") if each.label == "coke")
    frames, boxes = zip(*video.between(0, 1, 3), strict=True)
    model = Recognizer().fit(frames, ["coke"] * len(frames), boxes=[boxes[0]] + [None] * (len(frames) - 1))
    assert model.locate(np.median(frames[::8], axis=0).astype(np.uint8)) == []
    assert_found(model.locate(frames[70]), [("coke", boxes[70])])
