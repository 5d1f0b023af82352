"""Splitting the arguments of `fit`, and directories, into clips."""

import os

import numpy as np
import pytest
from PIL import Image

from viewtrace import InputError, find_clips
from viewtrace.media.clips import check_labels, split_clips
from viewtrace.media.file_types import is_sidecar


def create_frames(*levels):
    """Plain images, whose grey level tells them apart."""
    return np.array([np.full((16, 16, 3), 20 * level, np.uint8) for level in levels])


def summarize_clips(clips):
    return [(clip.label, [round(frame.mean() / 20) for frame, _, _ in clip]) for clip in clips]


@pytest.fixture
def write_files(tmp_path, write_video):
    def write(files):
        for name, content in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes):
                path.write_bytes(content)
            elif isinstance(content, list):
                write_video(path, create_frames(*content))
            else:
                Image.fromarray(create_frames(content)[0]).save(path, "PNG")
        return tmp_path

    return write


def test_a_run_of_equal_labels_is_a_clip():
    clips = split_clips(create_frames(1, 2, 3, 4), np.array(["b", "b", "a", "b"]))
    assert summarize_clips(clips) == summarize_clips(clips) == [("b", [1, 2]), ("a", [3]), ("b", [4])]


def test_sequences_may_interleave_and_repeat_across_labels():
    clips = split_clips(create_frames(1, 2, 3, 4), [7, 7, 7, 8], sequences=["x", "y", "x", "x"])
    assert summarize_clips(clips) == [(7, [1, 3]), (7, [2]), (8, [4])]


def test_masks_and_boxes_go_with_their_frames():
    mask = np.tri(16, dtype=bool)
    masks = [mask, mask * 255, Image.fromarray(mask), None]
    (clip,) = split_clips(
        create_frames(1, 2, 3, 4), ["a", "a", "a", "a"], masks=masks, boxes=[None] * 3 + [(-5, 2.2, 9, 99)]
    )
    annotated_frames = list(clip)
    assert all(
        np.array_equal(annotated.mask, mask) and annotated.box is None for annotated in annotated_frames[:3]
    )
    assert annotated_frames[3].mask is None and annotated_frames[3].box == (0, 2, 9, 16)


def test_a_large_image_keeps_its_pixels_if_a_box_refers_to_them(tmp_path):
    Image.new("RGB", (1000, 1000)).save(tmp_path / "a.jpg")
    small, full = split_clips([tmp_path / "a.jpg"] * 2, [1, 2], boxes=[None, (900, 900, 950, 950)])
    assert [annotated.frame.shape[0] for annotated in (*small, *full)] == [500, 1000]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": [], "labels": []}, "no images"),
        ({"labels": ["a"]}, "2 images but 1 labels"),
        ({"labels": "ab"}, "must be a sequence"),
        ({"labels": ["a", 1]}, "not a mixture"),
        ({"labels": [1, None]}, "string or an integer"),
        ({"labels": ["a", "a\0"]}, "without NUL"),
        ({"labels": ["a", "\ud800"]}, "valid Unicode"),
        ({"labels": [1, 2**63]}, "64 signed bits"),
        ({"labels": [1, -1e30]}, "64 signed bits"),
        ({"sequences": [0]}, "2 images but 1 sequences"),
        ({"masks": [None, np.ones((3, 3))]}, "mask has the shape"),
        ({"masks": [None, np.zeros((16, 16))]}, "mask is empty"),
        ({"boxes": [None, (1, 2, 3)]}, "four numbers"),
        ({"boxes": [None, (0, 0, np.nan, 9)]}, "four numbers"),
        ({"boxes": [None, (8, 8, 4, 4)]}, "covers nothing"),
        ({"boxes": [None, (20, 20, 30, 30)]}, "covers nothing"),
    ],
)
def test_wrong_arguments_are_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        summarize_clips(split_clips(**{"images": create_frames(1, 2), "labels": ["a", "b"]} | arguments))


def test_whole_number_float_labels_become_integers():
    labels = check_labels([1.0, np.float32(2), np.float64(-3), 4])
    assert labels == [1, 2, -3, 4] and set(map(type, labels)) == {int}


@pytest.mark.parametrize("label", [0.5, np.float32(1.5), np.nan, np.inf])
def test_continuous_labels_are_rejected(label):
    with pytest.raises(InputError, match="Unknown label type: continuous"):
        check_labels([1.0, label])


def test_every_layout_in_natural_order(write_files):
    directory = write_files(
        {
            "frames/frame10.png": 3,
            "frames/Frame2.PNG": 2,
            "frames/frame1": 1,
            "nested/take 10/1.png": 6,
            "nested/take 9/1.png": 4,
            "nested/take 9/2.png": 5,
            "videos/a.mp4": [1, 2],
            "videos/b.MOV": [3, 3, 3, 4],
            "чашка 茶.mp4": [7, 8],
        }
    )
    assert summarize_clips(find_clips(directory)) == [
        ("frames", [1, 2, 3]),
        ("nested", [4, 5]),
        ("nested", [6]),
        ("videos", [1, 2]),
        ("videos", [3, 4]),
        ("чашка 茶", [7, 8]),
    ]


@pytest.mark.filterwarnings("error")
def test_sidecars_are_skipped_without_a_warning(write_files):
    system_files = [".DS_Store", "a/._1.png", "a/Thumbs.db", "a/notes.txt", "__MACOSX/a/1.png", ".git/x.png"]
    system_files += ["a/1.png.XMP", "a/1.CR3", "a/1.annotated.jpg"]
    directory = write_files({"a/1.png": 1} | dict.fromkeys(system_files, b"litter"))
    (directory / "a/loop").symlink_to(directory)
    assert summarize_clips(find_clips(directory)) == [("a", [1])]


def test_is_sidecar_needs_only_a_name():
    assert all(map(is_sidecar, ["IMG_1.AAE", "photos/.DS_Store", "clip.srt"]))
    assert not any(map(is_sidecar, ["a.jpg", "a.jxl", "a.dng", "frame1"]))


def test_other_files_are_read_by_content_or_named(write_files):
    unsupported = {f"a/{index:02}.jxl": b"\xff\x0a" for index in range(11)} | {"a/z.dng": b"II*\0"}
    directory = write_files({"a/1.png": 1, "b.ts": [2] + [3] * 9, **unsupported})
    with pytest.warns(UserWarning, match=r"format.*00\.jxl.*09\.jxl and 2 more \(1 .jxl, 1 .dng\)") as caught:
        assert summarize_clips(find_clips(directory)) == [("a", [1]), ("b", [2, 3])]
    assert len(caught) == 1


@pytest.mark.parametrize("pattern", ["{}/mug/1.png", "mug/{}/1.png"])
@pytest.mark.parametrize(
    ("names", "split", "expected"),
    [
        (["Train", "val", "test"], "train", "Train"),
        (["train", "val", "test"], "test", "test"),
        (["train", "valid"], "test", "valid"),
    ],
)
def test_one_split_is_selected(write_files, pattern, names, split, expected):
    directory = write_files({pattern.format(name): index for index, name in enumerate(names)})
    with pytest.warns(UserWarning, match=f"Only the {expected}/ split"):
        assert summarize_clips(find_clips(directory, split=split)) == [("mug", [names.index(expected)])]


def test_a_missing_split_is_an_error(write_files):
    with pytest.raises(InputError, match="no test split"):
        find_clips(write_files({"train/mug/1.png": 1}), split="test")


def test_an_object_may_be_called_train(write_files):
    directory = write_files({"train/monday/1.png": 1, "car/1.png": 2})
    assert summarize_clips(find_clips(directory)) == [("car", [2]), ("train", [1])]


def test_a_live_photos_name_is_not_a_label(write_files):
    directory = write_files({"IMG_0001.JPG": 1, "IMG_0001.MOV": [2, 3]})
    with pytest.warns(UserWarning, match="IMG_0001.MOV"), pytest.raises(InputError, match="--label"):
        find_clips(directory)
    assert summarize_clips(find_clips(directory, "mug")) == [("mug", [1]), ("mug", [2, 3])]
    with pytest.warns(UserWarning, match="camera's file name"):
        assert find_clips(directory / "IMG_0001.MOV")[0].label == "IMG_0001"


def test_names_that_are_not_utf_8_give_distinct_valid_labels(write_files):
    files = {os.fsdecode(b"caf\xe8/1.png"): 1, os.fsdecode(b"caf\xe9.mp4"): [2]}
    clips = find_clips(write_files(files))
    assert summarize_clips(clips) == [(r"caf\xe8", [1]), (r"caf\xe9", [2])]
    assert clips[1].source.endswith(r"caf\xe9.mp4")


def test_a_macos_directory_name_gives_the_label_that_people_type(write_files):
    assert find_clips(write_files({"cafe\u0301/1.png": 1}))[0].label == "caf\u00e9"


def test_what_belongs_to_no_object_is_reported(write_files):
    with pytest.warns(UserWarning, match="skipped") as caught:
        assert len(find_clips(write_files({"a/1.png": 1, "cover.png": 2, "empty/notes.txt": b""}))) == 1
    assert len(caught) == 2


def test_unlabelled_frames_need_a_label(write_files):
    directory = write_files({"1.png": 1, "2.png": 2})
    with pytest.warns(UserWarning, match="skipped"), pytest.raises(InputError, match="that object's label"):
        find_clips(directory)
    assert summarize_clips(find_clips(directory, "mug")) == [("mug", [1, 2])]


def test_a_box_marks_the_first_frame_of_one_clip(write_files):
    directory = write_files({"a.mp4": [1, 2], "b.mp4": [3]})
    (clip,) = find_clips(directory / "a.mp4", box=np.array([1, 2, 8, 9]))
    assert [annotated.box for annotated in clip] == [(1, 2, 8, 9), None]
    with pytest.raises(InputError, match="there are 2 clips"):
        find_clips(directory, box=(1, 2, 8, 9))


def test_an_unreadable_file_is_named_before_anything_is_learned(write_files):
    with pytest.raises(InputError, match=r"2\.jpg: the file is empty"):
        find_clips(write_files({"a/1.png": 1, "a/2.jpg": b""}))
