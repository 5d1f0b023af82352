"""`info --clips`, `remove`, `relabel`, `merge`, and the options of `learn` that concern a gallery."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import viewtrace
from viewtrace.cli import app, model_summary
from viewtrace.cli.cluster_training import split_into_shards
from viewtrace.media.clips import Clip


def fit_directories(*directories, **parameters):
    clips = [clip for each in directories for clip in viewtrace.find_clips(each, Path(each).name)]
    return viewtrace.Recognizer(features="learned", **parameters).fit_clips(clips)


@pytest.fixture(scope="module")
def files(tmp_path_factory, turning):
    """Three objects' directories, and models of them."""
    root = tmp_path_factory.mktemp("files")
    images = [views[::3] for views in np.split(turning[0][0], 3)]
    for label, views in zip(["box", "cup", "toy"], images, strict=True):
        (root / label).mkdir()
        for index, view in enumerate(views):
            Image.fromarray(view).save(root / label / f"{index}.png")
    fit_directories(root / "box", root / "cup", threshold=0.7).save(root / "a.viewtrace")
    fit_directories(root / "cup", root / "toy").save(root / "b.viewtrace")
    viewtrace.Recognizer(features="learned").fit(images[0][:1], [1]).save(root / "numbers.viewtrace")
    viewtrace.TemporalCorrelationNet().fit(images[0][:1], ["box"]).save(root / "tcn.viewtrace")
    (root / "link.viewtrace").symlink_to("a.viewtrace")
    return root


@pytest.fixture
def run_command(files, tmp_path, monkeypatch):
    """Runs a command in a copy of those files."""
    monkeypatch.chdir(shutil.copytree(files, tmp_path, symlinks=True, dirs_exist_ok=True))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    return lambda command: CliRunner().invoke(app, command.split(), catch_exceptions=False)


def load_clips(path="a.viewtrace"):
    return viewtrace.load(path).list_clips()


def read_models():
    return {path: path.read_bytes() for path in Path().glob("*.viewtrace")}


def test_info_lists_clips_and_on_request_views(run_command):
    clips_output, views_output = (
        run_command(f"info a.viewtrace --{name}").stdout for name in ("clips", "views")
    )
    for clip_id, label, source, view_ids in load_clips():
        assert [label, clip_id, str(len(view_ids)), source] in map(str.split, clips_output.splitlines())
        assert all(view_id in views_output and view_id not in clips_output for view_id in view_ids)
    assert clips_output.endswith("0 confusable pairs\n")


def test_remove_deletes_views_and_clips_and_reports_a_removed_object(run_command):
    box, cup = load_clips()
    first, second, *remaining = box.view_ids
    assert (
        "2 views" in run_command(f"remove a.viewtrace --view {first} --view {second} --view {first}").stderr
    )
    assert load_clips() == [box._replace(view_ids=tuple(remaining)), cup]
    assert "Forgot box" in run_command(f"remove a.viewtrace --clip {box.clip_id}").stderr
    assert load_clips() == [cup]
    run_command(f"remove a.viewtrace --clip {cup.clip_id}")
    assert run_command("info a.viewtrace --clips").stdout.split()[-2:] == ["objects", "0"]


def test_relabel_moves_a_clip_and_keeps_integer_labels(run_command):
    box, cup = load_clips()
    assert "Forgot box" in run_command(f"relabel a.viewtrace {box.clip_id} cup").stderr
    assert load_clips() == [cup, box._replace(label="cup")]
    run_command(f"relabel numbers.viewtrace {load_clips('numbers.viewtrace')[0].clip_id} 7")
    assert viewtrace.load("numbers.viewtrace").classes_.tolist() == [7]


def test_merge_equals_joint_training_and_leaves_its_inputs_unchanged(run_command, turning):
    inputs = read_models()
    assert "knows 3 objects" in run_command("merge a.viewtrace b.viewtrace -o c.viewtrace").stderr
    merged, expected = viewtrace.load("c.viewtrace"), fit_directories("box", "cup", "toy", threshold=0.7)
    assert merged.recognize(turning[1][0][::4]) == expected.recognize(turning[1][0][::4])
    assert (merged.threshold, merged.list_clips()) == (0.7, expected.list_clips())
    assert inputs.items() < read_models().items()
    assert run_command("merge b.viewtrace -o c.viewtrace --overwrite").exit_code == 0
    assert load_clips("c.viewtrace") == load_clips("b.viewtrace")


def test_nearly_identical_objects_are_reported(run_command, monkeypatch):
    assert "warning" not in run_command("learn toy --label toy --add-to a.viewtrace").stderr
    result = run_command("learn cup --label mug --add-to a.viewtrace")
    assert result.exit_code == 0 and "warning: 'cup' and 'mug' are nearly alike" in result.stderr
    assert run_command("info a.viewtrace --clips").stdout.splitlines()[-1].split()[:2] == ["cup", "mug"]
    monkeypatch.setattr(model_summary, "MAX_PAIR_WARNINGS", 0)
    assert "1 more confusable pair" in run_command("merge b.viewtrace a.viewtrace -o c.viewtrace").stderr


@pytest.mark.parametrize("target", ["-o a.viewtrace --overwrite --features learned", "--add-to a.viewtrace"])
def test_learn_can_omit_view_thumbnails(run_command, target):
    def list_thumbnail_flags():
        model = viewtrace.load("a.viewtrace")
        return {model.get_view_thumbnail(clip.view_ids[0]) is not None for clip in model.list_clips()}

    assert list_thumbnail_flags() == {True}
    run_command(f"learn toy/0.png --no-view-thumbnails {target}")
    assert list_thumbnail_flags() == {False}


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("info tcn.viewtrace --clips", "tcn.viewtrace: a TemporalCorrelationNet stores no clips"),
        ("remove tcn.viewtrace --clip c0", "stores no clips"),
        ("remove a.viewtrace", "either --clip"),
        ("remove a.viewtrace --clip {clip_id} --view v0", "either --clip"),
        (
            "remove a.viewtrace --clip {clip_id} --clip c0",
            "a.viewtrace: The model has no clip with the id 'c0'",
        ),
        ("remove a.viewtrace --view {clip_id}", "no view with the id"),
        ("relabel a.viewtrace c0 cup", "no clip with the id"),
        ("merge a.viewtrace b.viewtrace -o link.viewtrace --overwrite", "one of the inputs"),
        ("merge a.viewtrace b.viewtrace -o tcn.viewtrace", "tcn.viewtrace exists"),
        ("merge a.viewtrace b.viewtrace -o box/0.png --overwrite", "not a viewtrace model"),
        ("merge a.viewtrace absent.viewtrace -o tcn.viewtrace --overwrite", "absent.viewtrace: No such file"),
        ("merge a.viewtrace tcn.viewtrace -o c.viewtrace", "tcn.viewtrace: a TemporalCorrelationNet"),
        ("merge a.viewtrace numbers.viewtrace -o c.viewtrace", "numbers.viewtrace cannot be merged into a."),
        ("learn toy/0.png --add-to tcn.viewtrace --no-view-thumbnails", "no parameter 'view_thumbnails'"),
        ("learn toy/0.png --add-to tcn.viewtrace --scheduler invalid://", "cannot learn with --scheduler"),
    ],
)
def test_invalid_arguments_are_reported_and_change_no_model(run_command, command, expected_message):
    models, result = read_models(), run_command(command.format(clip_id=load_clips()[0].clip_id))
    assert result.exit_code != 0 and expected_message in result.stderr
    assert read_models() == models


@pytest.mark.parametrize(
    ("label_count", "expected_shard_count"), [(1, 1), (3, 3), (20, 4), (99, 6), (999, 16)]
)
def test_shards_keep_objects_whole_and_in_order(label_count, expected_shard_count):
    clips = [Clip(label, list) for label in [*range(label_count)] * 2]
    shards = split_into_shards(clips, thread_count=4)
    assert len(shards) == expected_shard_count
    assert [clip.label for shard in shards for clip in shard] == np.arange(label_count).repeat(2).tolist()
    assert sum(len({clip.label for clip in shard}) for shard in shards) == label_count
