"""Segmentation of training clips, on synthetic clips with ground-truth masks."""

import runpy
import subprocess
import sys
import weakref
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from viewtrace.segmentation.masks import find_bounds
from viewtrace.segmentation.pipeline import segment_clip

# The benchmark composes the clips; here it is given drawn objects and scenes.
bench = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "segmentation.py")))
Scenario = bench.Scenario
TOY = [(30, 60, 190), (230, 220, 60), (200, 30, 90)]
WOOD = [(205, 150, 110), (195, 140, 100), (200, 146, 108)]


def render_toy(turn=0.0, colours=TOY, side=96):
    """A striped object that grows thinner and wider as it turns, and its mask."""
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    x = x / (0.7 + 0.15 * np.cos(2 * turn))
    stripes = np.floor(1.5 * (np.arcsin(x.clip(-1, 1)) + turn) + 1.2 * y).astype(int) % 3
    return np.array(colours, np.uint8)[stripes], np.abs(x) ** 3 + np.abs(y / 0.85) ** 3 < 1


def render_clutter(seed, shape=(240, 320)):
    """Overlapping rectangles of dull colours."""
    random = np.random.default_rng(seed)
    image = np.full((*shape, 3), 120, np.uint8)
    for y, x, height, width in random.integers(0, [*shape, 50, 50], (400, 4)):
        image[max(y - height, 0) : y + 5, max(x - width, 0) : x + 5] = random.integers(
            60, 170
        ) + random.integers(-20, 20, 3)
    return image


def render_toy_clip(scenario, colours=TOY, count=24, seed=0):
    scenario = replace(scenario, size=(320, 240) if scenario.size[0] > scenario.size[1] else (270, 480))
    views = [render_toy(turn, colours) for turn in np.linspace(0, 3, count)]
    return list(bench.render_clip(views, render_clutter(seed), scenario, seed, count))


def paste_view(view, backdrop):
    return np.where(view[1][..., None], view[0], backdrop).astype(np.uint8)


def segment_unannotated(frames):
    return list(segment_clip((frame, None, None) for frame in frames))


def compute_iou(one, other):
    return (one & other).sum() / (one | other).sum()


def test_a_given_mask_and_box_are_used_as_they_are():
    image, mask = render_toy()
    inputs = [(image, mask, None), (image, np.zeros_like(mask), None), (image, mask, (1, 2, 90, 91))]
    first, second = segment_clip(inputs)
    assert np.array_equal(first.mask, mask)
    assert (first.box, second.box) == (find_bounds(mask), (1, 2, 90, 91))


def test_alpha_is_a_mask_unless_it_is_the_same_everywhere():
    image, mask = render_toy()
    masked_object = np.dstack([image, mask * np.uint8(255)])
    opaque = np.dstack([paste_view((image, mask), 255), np.full(mask.shape, 255, np.uint8)])
    for frame in (masked_object, opaque):
        (segmented,) = segment_unannotated([frame])
        assert segmented.frame.shape[:2] == image.shape[:2]
        assert compute_iou(segmented.mask, mask) > 0.95


@pytest.mark.parametrize("noise", [0, 4])
@pytest.mark.parametrize(
    "colour", [(0, 0, 0), (25, 25, 25), (128, 128, 128), (255, 255, 255), (40, 170, 70), (200, 110, 40)]
)
def test_a_plain_backdrop_of_any_colour_is_left_out(colour, noise):
    view = render_toy(side=128)
    frame = paste_view(view, colour) + np.random.default_rng(0).normal(0, noise, view[0].shape)
    (segmented,) = segment_unannotated([frame.clip(0, 255).astype(np.uint8)])
    assert compute_iou(segmented.mask, view[1]) > 0.92


def test_a_dark_object_may_touch_all_four_edges():
    y, x = np.mgrid[-1:1:128j, -1:1:128j]
    mask = x**2 + y**2 < 1.03
    (segmented,) = segment_unannotated([paste_view((render_toy(side=128)[0] // 10 + 10, mask), 0)])
    assert compute_iou(segmented.mask, mask) > 0.98


def test_a_label_of_the_backdrops_colour_stays_in_the_object():
    view = render_toy(side=128)
    frame = paste_view(view, 240)
    frame[50:80, 50:80] = 240
    assert segment_unannotated([frame])[0].mask[view[1]].all()


def test_a_white_object_on_white_is_segmented_by_its_contour():
    view = render_toy(colours=[(215, 215, 215)] * 3, side=128)
    assert compute_iou(segment_unannotated([paste_view(view, 235)])[0].mask, view[1]) > 0.92


@pytest.mark.parametrize("same_size", [False, True])
def test_tight_crops_are_kept_whole(same_size):
    crops = [render_toy(i / 5, side=200)[0][50 : 150 + (0 if same_size else i), 60:140] for i in range(12)]
    assert [segmented.mask.all() for segmented in segment_unannotated(crops)] == [True] * 12


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (900, 3), (17, 17), (65, 2000), (241, 323)])
def test_frames_of_any_shape_are_segmented(shape):
    frames = np.random.default_rng(0).integers(0, 256, (6, *shape, 3), np.uint8)
    for box in (None, (0, 0, 1, 1), (-5, -5, 5000, 5000)):
        results = list(segment_clip((frame, None, None if i else box) for i, frame in enumerate(frames)))
        assert results
        assert all(segmented.mask.shape == shape and segmented.mask.any() for segmented in results)


def test_blank_frames_give_nothing():
    blank = np.full((96, 96, 3), 200, np.uint8)
    assert segment_unannotated([]) == segment_unannotated([blank] * 3) == []
    assert len(segment_unannotated([blank, paste_view(render_toy(), 200), blank])) == 1


@pytest.mark.parametrize("name", bench.SCENARIOS)
def test_each_scenario(name):
    coverage, mask_iou, recall, box_iou, _ = bench.score_clip(render_toy_clip(bench.SCENARIOS[name]))
    assert coverage > 0.9
    assert mask_iou > 0.8
    assert box_iou > 0.75
    assert recall > 0.9


def test_an_object_of_the_hands_colour_is_kept_and_the_arm_is_not():
    _, _, recall, box_iou, _ = bench.score_clip(render_toy_clip(Scenario("plain", held=True), WOOD, seed=2))
    assert recall > 0.9
    assert box_iou > 0.6


def test_an_object_of_skin_colour_with_no_hand_is_kept():
    _, mask_iou, *_ = bench.score_clip(render_toy_clip(Scenario(travel=0.25), WOOD))
    assert mask_iou > 0.85


def test_a_round_plain_object_on_a_turntable_is_found_whole_though_only_its_label_moves():
    y, x = np.mgrid[:240, :320]
    mask = (x - 160) ** 2 + (y - 120) ** 2 < 60**2
    frames = []
    for label in np.linspace(135, 185, 12):
        image = np.dstack(
            [
                np.full(mask.shape, 210),
                40 + 150 * np.exp(-((x - label) ** 2 + (y - 120) ** 2) / 300),
                0 * x + 40,
            ]
        )
        frames.append(paste_view((image, mask), render_clutter(3)))
    assert compute_iou(segment_unannotated(frames)[6].mask, mask) > 0.9


def test_frames_before_the_object_comes_in_are_left_out():
    scene, (image, mask) = render_clutter(1), render_toy()
    frames = [scene.copy() for _ in range(90)]
    for i, frame in enumerate(frames[70:]):
        frame[70:166, 20 + 9 * i : 116 + 9 * i][mask] = image[mask]
    found, _ = bench.segment_timed(frames)
    assert min(found) >= 70
    assert len(found) >= 18


def test_a_photograph_or_a_clip_in_which_nothing_moves_gives_what_is_in_the_middle():
    frame, mask = render_toy_clip(Scenario(), count=1)[0]
    for frames in ([frame], [frame] * 8):
        assert compute_iou(segment_unannotated(frames)[0].mask, mask) > 0.8


def test_a_full_hd_portrait_clip():
    frames, masks = zip(*render_toy_clip(Scenario(travel=0.15, size=(9, 16)), count=8), strict=True)
    results = segment_unannotated(np.array(Image.fromarray(frame).resize((1080, 1920))) for frame in frames)
    assert len(results) == 8
    assert compute_iou(results[4].mask[2::4, 2::4], masks[4]) > 0.8


def test_inside_a_box_the_surroundings_are_dropped():
    coverage, mask_iou, recall, box_iou, _ = bench.score_clip(
        render_toy_clip(Scenario(held=True), count=6), box_count=6
    )
    assert (coverage, box_iou) == (1, 1)
    assert recall > 0.97
    assert mask_iou > 0.9


def test_a_first_box_is_tracked_as_the_object_moves_turns_and_grows():
    coverage, _, _, box_iou, _ = bench.score_clip(
        render_toy_clip(Scenario(travel=0.22, shake=0.01), count=60), box_count=1
    )
    assert coverage > 0.95
    assert box_iou > 0.68


def test_tracking_stops_while_the_object_is_gone_and_resumes_elsewhere():
    scene, (image, mask) = render_clutter(2), render_toy()
    frames = [scene.copy() for _ in range(15)]
    for i in (*range(5), *range(10, 15)):
        left = 10 if i < 5 else 200
        frames[i][60:156, left : left + 96][mask] = image[mask]
    box = np.add(find_bounds(mask), [10, 60, 10, 60])
    found, _ = bench.segment_timed(frames, [tuple(box)])
    assert sorted(found) == [*range(5), *range(10, 15)]
    assert bench.compute_box_iou(found[14].box, np.add(box, [190, 0, 190, 0])) > 0.8


@pytest.mark.parametrize("scenario", [Scenario(travel=0.2, shake=0.01), Scenario(orbits=True)])
def test_the_same_clip_gives_the_same_masks_and_is_not_changed(scenario):
    frames = np.array([frame for frame, _ in render_toy_clip(scenario, count=8)])
    frames.flags.writeable = False
    for one, other in zip(segment_unannotated(frames), segment_unannotated(frames), strict=True):
        assert np.array_equal(one.mask, other.mask)


def test_only_a_window_of_a_long_clip_stays_in_memory():
    live_frames, peak_count = weakref.WeakValueDictionary(), 0

    def generate_inputs():
        for i in range(600):
            live_frames[i] = frame = paste_view(render_toy(i / 9, side=32), 0)
            yield frame, None, None

    for _ in segment_clip(generate_inputs()):
        peak_count = max(peak_count, len(live_frames))
    assert peak_count < 140


def test_separate_photos_need_neither_numba_nor_scipy():
    code = """
import sys
import numpy as np
from viewtrace.segmentation.pipeline import segment_clip
assert "cv2" not in sys.modules
photos = np.random.default_rng(0).integers(0, 256, (6, 240, 320, 3), np.uint8)
results = segment_clip(((photo, None, None) for photo in photos), segments_photographs=False)
assert [result.mask for result in results] == [None] * 6
assert not {"numba", "scipy"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", ["car1", "cow2", "cup4", "horse3"])
def test_eth80_on_its_cloth_and_on_black(data, name):
    views = bench.load_eth80_views(data / "eth80-cropped256" / name, "*")[::4]
    assert bench.score_clip(views)[1] > 0.85
    assert bench.score_clip([bench.crop_on_black(view) for view in views])[1] > 0.95


def test_coil_objects_are_one_solid_piece(data):
    for number in range(1, 101, 9):
        frames = [bench.read_image(path) for path in sorted(data.glob(f"coil-100/obj{number}__*"))[::18]]
        for frame, segmented in zip(frames, segment_unannotated(frames), strict=True):
            assert not segmented.mask.all()
            assert segmented.mask[ndimage.binary_opening(frame.max(axis=2) > 60)].mean() > 0.99


def test_shop_crops_are_kept_whole(data):
    for directory in (data / "shop" / "teach").iterdir():
        assert [
            s.mask.all() for s in segment_unannotated(map(bench.read_image, sorted(directory.iterdir())))
        ] == [True] * 7


def test_a_real_object_carried_across_a_photograph(data):
    views = bench.load_eth80_views(data / "eth80-cropped256" / "cow2")
    photograph = bench.read_image(min((data / "backgrounds").glob("*.jpg")))
    assert (
        bench.score_clip(list(bench.render_clip(views, photograph, Scenario(travel=0.22), 0, 16)))[1] > 0.75
    )


def test_a_real_can_in_a_real_hand(data):
    frames, boxes = bench.load_handheld(data / "handheld" / "coke.boxes.txt")
    for box_count in (boxes[:1], []):
        found, _ = bench.segment_timed(frames, box_count)
        assert len(found) > 0.7 * len(frames)
        assert (
            np.mean([bench.compute_box_iou(segmented.box, boxes[i]) for i, segmented in found.items()]) > 0.45
        )
