"""Labels and clips from the paths of dropped files."""

import pytest

from viewtrace.studio.grouping import group_files


@pytest.mark.parametrize(
    ("paths", "expected_groups", "expected_skipped"),
    [
        ("10.jpg 9.HEIC 9.AAE 9.DNG", [(None, [1, 0])], ["9.DNG"]),
        ("a.mp4", [(None, [0])], []),
        ("a.MOV b.mts", [("a", [0]), ("b", [1])], []),
        ("a.jpg b.mov", [(None, [0]), (None, [1])], []),
        ("mug/1.jpg mug/2.jpg mug/a.mp4 mug/.git/1.png", [("mug", [0, 1]), ("mug", [2])], []),
        ("mug/IMG_0001.MOV mug/IMG_0002.MOV", [("mug", [0]), ("mug", [1])], []),
        ("a/day1/1.jpg a/day2/1.jpg b/1.jpg", [("a", [0]), ("a", [1]), ("b", [2])], []),
        ("set/a/1.jpg set/b/1.jpg set/cover.jpg set/README", [("a", [0]), ("b", [1])], ["set/cover.jpg"]),
        ("set/a.mp4 set/b.mp4", [("a", [0]), ("b", [1])], []),
        ("set/train/a/1.jpg set/test/a/1.jpg", [("a", [0])], ["set/test/a/1.jpg"]),
        ("notes.txt .", [], []),
    ],
)
def test_paths_are_grouped_into_labelled_clips(paths, expected_groups, expected_skipped):
    grouping = group_files(paths.split())
    assert [(group.label, group.indices) for group in grouping.groups] == expected_groups
    assert grouping.skipped == expected_skipped


def test_large_directory_is_split_at_the_upload_limit():
    groups = group_files([f"mug/{index}.jpg" for index in range(1001)]).groups
    assert [len(group.indices) for group in groups] == [1000, 1]
