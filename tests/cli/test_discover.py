"""`viewtrace discover` and `discover_objects`, with the real backbone."""

import warnings

import pytest
from PIL import Image
from typer.testing import CliRunner

import viewtrace
from viewtrace.cli import app


@pytest.fixture(scope="module")
def video(discovery_frames, tmp_path_factory, write_video):
    path = tmp_path_factory.mktemp("discover") / "video.mp4"
    return write_video(path, discovery_frames, times=range(0, 500 * len(discovery_frames), 500))


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    return lambda source, output: CliRunner().invoke(app, ["discover", str(source), "-o", str(output)])


def test_each_frame_gets_its_group(discovery_frames):
    assert (
        viewtrace.discover_objects(iter(discovery_frames)).tolist() == [0] * 3 + [-1] * 4 + [1] * 3 + [0] * 3
    )
    assert viewtrace.discover_objects([]).tolist() == []


def test_renamed_groups_are_clips_for_learn(run, video, tmp_path):
    result = run(video, tmp_path / "groups")
    assert result.exit_code == 0
    assert [line.split() for line in result.stdout.splitlines()[1:]] == [
        ["group-000", "2", "6"],
        ["group-001", "1", "3"],
    ]
    assert sorted(path.name for path in (tmp_path / "groups").iterdir()) == [
        "group-000",
        "group-001",
        "groups.contact-sheet.png",
    ]
    assert (tmp_path / "groups/group-000/appearance-2/frame-000010.jpg").exists()
    (tmp_path / "groups/group-000").rename(tmp_path / "groups/mug")
    with warnings.catch_warnings(action="error"):
        clips = viewtrace.find_clips(tmp_path / "groups")
    assert [(clip.label, len(list(clip))) for clip in clips] == [("group-001", 3), ("mug", 3), ("mug", 3)]


@pytest.mark.parametrize("output_name", [".", "notes.txt"])
def test_existing_files_are_never_replaced(output_name, run, video, tmp_path):
    (tmp_path / "notes.txt").write_text("text")
    result = run(video, tmp_path / output_name)
    assert result.exit_code == 1
    assert "is not an empty directory" in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["text"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("missing.mp4", "No such file"), ("image.png", "expected a video"), ("empty.mp4", "no object")],
)
def test_invalid_input_is_named_and_writes_nothing(
    name, message, run, discovery_frames, write_video, tmp_path
):
    Image.fromarray(discovery_frames[0]).save(tmp_path / "image.png")
    write_video(tmp_path / "empty.mp4", discovery_frames[3:7])
    result = run(tmp_path / name, tmp_path / "groups")
    assert result.exit_code == 1
    assert f"{name}: {message}" in result.stderr
    assert not list(tmp_path.glob("groups/*"))
