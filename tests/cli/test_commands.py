import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

import viewtrace
from viewtrace.cli import app
from viewtrace.media import camera
from viewtrace.media.video import decode_video
from viewtrace.runtime.errors import prefix_errors

LABELS = ["blue mug", "box", "чашка"]


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]


def invoke(*arguments):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as exit_info:
        patch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
        patch.setattr(os, "environ", dict(os.environ))
        app(list(map(str, arguments)))
    return exit_info.value.code


@pytest.fixture(scope="module")
def files(tmp_path_factory, turning, write_video):
    """Directories to teach and test from, a video, and a model of the first."""
    root = tmp_path_factory.mktemp("files")
    for name, (images, _) in zip(["teach", "test"], turning, strict=True):
        for label, views in zip(LABELS, np.split(images, 3), strict=True):
            (root / name / label).mkdir(parents=True)
            for index, view in enumerate(views):
                Image.fromarray(view).save(root / name / label / f"frame{index}.png")
    write_video(root / "clip.mkv", turning[1][0], "ffv1", "bgr0")
    assert invoke("learn", root / "teach", "-o", root / "a.viewtrace") == 0
    return root


@pytest.fixture
def run(files, tmp_path, monkeypatch, capsys):
    """Runs a command in a copy of those files."""
    monkeypatch.chdir(shutil.copytree(files, tmp_path, dirs_exist_ok=True))
    return lambda *arguments: CommandResult(invoke(*arguments), *capsys.readouterr())


def load_labels(path="a.viewtrace"):
    return viewtrace.load(path).classes_.tolist()


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_learn_writes_a_model_and_a_contact_sheet(files):
    assert load_labels(files / "a.viewtrace") == LABELS
    assert Image.open(files / "a.contact-sheet.png").height > 3 * 96


@pytest.mark.parametrize(
    ("method", "kind"), [("tcg", "TemporalCorrelationGraph"), ("tcn", "TemporalCorrelationNet")]
)
def test_learn_with_the_papers_networks(run, method, kind):
    learned = run("learn", "test", "-o", "a.viewtrace", "--method", method, "--overwrite")
    assert learned.status == 0 and learned.out == "" and "3 objects" in learned.err
    assert kind in run("info", "a.viewtrace").out
    for change in (["learn", "clip.mkv", "--add-to", "a.viewtrace"], ["forget", "a.viewtrace", "box"]):
        assert run(*change).status == (1 if method == "tcg" else 0)
    assert load_labels() == (LABELS if method == "tcg" else ["blue mug", "clip", "чашка"])


def test_features_reach_the_model(run):
    arguments = "learn test/box --label box -o b.viewtrace --method tcn --features square"
    assert run(*arguments.split()).status == 0
    assert viewtrace.load("b.viewtrace").features == "square"


def test_add_rename_and_forget(run):
    assert run("forget", "a.viewtrace", "box", "чашка").status == 0
    assert (
        run(
            "learn", "teach/box", "--label", "crate", "--box", "2,2,124,124", "--add-to", "a.viewtrace"
        ).status
        == 0
    )
    assert run("rename", "a.viewtrace", "blue mug", "mug").status == 0
    assert run("info", "a.viewtrace").out.splitlines()[-2:] == ["  crate", "  mug"]
    assert (
        run("recognize", "a.viewtrace", "test/box/frame1.png", "--format", "jsonl").rows[0]["best_label"]
        == "crate"
    )


def test_roll_and_background_reach_the_model(run):
    Image.effect_mandelbrot((160, 120), (-2, -1, 1, 1), 20).save("wall.png")
    arguments = (
        "learn test/box --label box --features learned --roll any --background wall.png -o b.viewtrace"
    )
    assert run(*arguments.split()).status == 0
    assert viewtrace.load("b.viewtrace").roll == "any"
    assert run("learn", "--background", "clip.mkv", "--add-to", "b.viewtrace").status == 0


def test_a_model_without_objects_learns_a_background(run):
    viewtrace.Recognizer().learn_background([]).save("b.viewtrace")
    result = run("learn", "--background", "clip.mkv", "--add-to", "b.viewtrace")
    assert result.status == 0 and "0 objects" in result.err


def test_a_background_video_is_decoded_as_it_is_learned(run, monkeypatch):
    calls = []
    monkeypatch.setattr(viewtrace.Recognizer, "learn_background", lambda _, scenes: calls.append(scenes))
    arguments = "learn test/box --label box --background clip.mkv -o b.viewtrace"
    assert run(*arguments.split()).status == 0
    assert next(calls[0]).ndim == 3


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("learn teach -o a.viewtrace", "a.viewtrace exists"),
        ("learn teach -o test --overwrite", "is a directory"),
        ("learn clip.mkv -o clip.mkv --overwrite", "not replaced: not a viewtrace model"),
        ("demo -o test/box/frame0.png", "frame0.png: the file exists"),
        ("demo -o nowhere/a.png", "No such file"),
        ("explain a.viewtrace clip.mkv -o test/box/frame0.png", "frame0.png: the file exists"),
        ("learn teach", "either -o"),
        ("learn teach -o nowhere/b.viewtrace", "No such file"),
        ("learn absent -o b.viewtrace", "absent: No such file"),
        ("learn teach/box -o b.viewtrace", "label"),
        ("learn teach -o b.viewtrace --box 1,2,3", "four numbers"),
        ("learn clip.mkv -o b.viewtrace --box 200,200,9,9", "covers nothing"),
        ("learn teach -o b.viewtrace --method tcg --roll any", "no parameter 'roll'"),
        ("learn teach -o b.viewtrace --method tcg --background test", "cannot learn --background"),
        ("learn teach --add-to a.viewtrace --method tcn", "cannot change an existing model"),
        ("learn teach --add-to a.viewtrace --features learned", "keeps the features"),
        ("learn teach -o b.viewtrace --method tcn --features round", "'round'"),
        ("recognize a.viewtrace --camera 0 --scheduler 127.0.0.1:1", "not on a cluster"),
        ("learn teach --add-to b.viewtrace", "b.viewtrace: No such file"),
        ("recognize clip.mkv test", "not a viewtrace model"),
        ("recognize a.viewtrace", "either images"),
        ("recognize a.viewtrace test --annotate clip.mkv", "is a file"),
        ("evaluate a.viewtrace absent", "absent: No such file"),
        ("forget a.viewtrace box spoon", "no object called 'spoon'"),
        ("rename a.viewtrace box чашка", "already has"),
        ("info teach", "Is a directory"),
        ("forget clip.mkv box", "not a viewtrace model"),
    ],
)
def test_invalid_arguments_are_reported_and_change_no_file(run, tmp_path, command, message):
    before = read_files(tmp_path)
    result = run(*command.split())
    assert result.status != 0 and message in result.err
    assert read_files(tmp_path) == before


@pytest.mark.parametrize(
    "command",
    ["learn test -o a.viewtrace --overwrite", "learn test --add-to a.viewtrace", "rename a.viewtrace box b"],
)
def test_a_read_only_model_is_reported_before_learning(run, monkeypatch, command):
    monkeypatch.setattr(viewtrace.Recognizer, "_teach", lambda *_: pytest.fail("learning started"))
    Path("a.viewtrace").chmod(0o444)
    result = run(*command.split())
    assert result.status == 1 and "a.viewtrace: the file is read-only" in result.err


def test_a_contact_sheet_that_cannot_be_written_is_a_warning(run, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    arguments = "learn", "test/box/frame0.png", "--label", "b", "--method", "tcn", "-o"
    original_bytes = Path(shutil.copy("test/box/frame0.png", "b.contact-sheet.png")).read_bytes()
    result = run(*arguments, "b.viewtrace")
    assert result.status == 0 and "b.contact-sheet.png: the file exists" in result.err
    assert Path("b.contact-sheet.png").read_bytes() == original_bytes
    monkeypatch.setattr(Image.Image, "save", raise_disk_full)
    result = run(*arguments, "c.viewtrace")
    assert result.status == 0 and "c.contact-sheet.png: No space left" in result.err
    assert load_labels("c.viewtrace") == ["b"]


def test_a_memory_error_has_a_cause(run, monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    monkeypatch.setattr(viewtrace, "load", raise_memory_error)
    assert run("info", "a.viewtrace") == (1, "", "error: out of memory\n")
    with (
        pytest.raises(viewtrace.InputError, match=r"a\.png: out of memory"),
        prefix_errors("a.png", Exception),
    ):
        raise_memory_error()


def test_annotations_replace_only_earlier_annotations(run, tmp_path, turning, write_video):
    write_video(tmp_path / "short.mkv", turning[1][0][:2], "ffv1", "bgr0")
    arguments = "recognize", "a.viewtrace", "short.mkv", "test/box/frame0.png", "--annotate", "out"
    assert [run(*arguments).status for _ in range(2)] == [0, 0]
    for path in read_files(tmp_path / "out"):
        path.write_text("notes")
    result = run(*arguments)
    assert result.status == 1 and result.err.count("the file exists") == 2
    assert list(read_files(tmp_path / "out").values()) == [b"notes"] * 2


def test_a_damaged_file_stops_learn_but_not_recognize(run, tmp_path):
    damaged = tmp_path / "test/box/frame2.png"
    damaged.write_bytes(damaged.read_bytes()[:500])
    before = read_files(tmp_path)
    for target in (["-o", "b.viewtrace"], ["--add-to", "a.viewtrace"]):
        result = run("learn", "test", *target)
        assert result.status == 1 and "frame2.png: image file is truncated" in result.err
    assert read_files(tmp_path) == before
    result = run("recognize", "a.viewtrace", "absent.jpg", "test", "--format", "jsonl")
    assert result.status == 1 and len(result.rows) == 11
    assert "frame2.png: image file is truncated" in result.err and "absent.jpg: No such file" in result.err


def test_images_are_independent_and_each_video_has_a_stream(run, turning):
    model, images = viewtrace.load("a.viewtrace"), turning[1][0]
    streamed = list(map(model.stream().recognize, images))
    rows = run("recognize", "a.viewtrace", "clip.mkv", "test", "clip.mkv", "--format", "jsonl").rows
    assert [row["frame"] for row in rows] == [*range(12), *[None] * 12, *range(12)]
    assert rows[12]["source"] == "test/blue mug/frame0.png"
    for row, recognition in zip(rows, [*streamed, *model.recognize(images), *streamed], strict=True):
        assert (row["label"], row["best_label"], tuple(row["box"])) == (
            recognition.label,
            recognition.best_label,
            recognition.box,
        )
        assert row["confidence"] == pytest.approx(recognition.confidence, abs=1e-4)


def test_locate_gives_a_row_even_for_an_empty_frame(run):
    Image.new("RGB", (128, 128)).save("empty.png")
    rows = run(
        "recognize", "a.viewtrace", "teach/box/frame3.png", "empty.png", "--locate", "--format", "jsonl"
    ).rows
    assert [row["label"] for row in rows] == ["box", None]


def test_annotations_never_share_a_name(run, tmp_path):
    Image.open("test/box/frame0.png").save("test/box/frame0.jpg")
    assert run("recognize", "a.viewtrace", "test", "clip.mkv", "--annotate", "out").status == 0
    assert len(list(tmp_path.glob("out/test/*/*.annotated.jpg"))) == 13
    assert len(list(decode_video("out/clip.annotated.mp4"))) == 12


def test_annotations_are_not_taken_for_input(run):
    first, second = (run("recognize", "a.viewtrace", "test", "--annotate", "test").out for _ in range(2))
    assert first == second


def test_the_threshold_can_be_set_for_one_run(run):
    arguments = "recognize", "a.viewtrace", "test/box/frame0.png", "--format", "jsonl"
    assert [run(*arguments, *options).rows[0]["label"] for options in ([], ["--threshold", 1])] == [
        "box",
        None,
    ]
    assert "100.00% called unknown" in run("evaluate", "a.viewtrace", "test", "--threshold", 1).out


def test_a_misnamed_directory_reports_the_confused_label(run):
    shutil.copytree("test/box", "typed/bxo")
    assert "box (4)" in run("evaluate", "a.viewtrace", "typed").out


def test_the_version(run):
    assert run("--version").out == f"{viewtrace.__version__}\n"


def test_a_camera_is_read_until_interrupted(run, tmp_path, monkeypatch):
    def interrupt_after_two_frames(source):
        yield from [next(source), next(source)]
        raise KeyboardInterrupt

    monkeypatch.setattr(camera, "_resolve_device", lambda _: ("testsrc=size=64x48", "lavfi", {}))
    monkeypatch.setattr(camera, "iterate_latest", interrupt_after_two_frames)
    result = run("recognize", "a.viewtrace", "--camera", "0", "--format", "jsonl", "--annotate", "out")
    assert result.status == 0 and [row["source"] for row in result.rows] == ["camera 0"] * 2
    assert len(list(decode_video(*tmp_path.glob("out/*")))) == 2


def test_users_text_stays_text(run, tmp_path):
    label = "=../[/bold]:smile:\x1b[2J"
    renamed = run("rename", "a.viewtrace", "box", label)
    photo = ["recognize", "a.viewtrace", "teach/box/frame3.png"]
    for text in (renamed.err, run("info", "a.viewtrace").out, run(*photo, "--annotate", "out").out):
        assert r"=../[/bold]:smile:\x1b[2J" in text
    (row,) = csv.DictReader(run(*photo, "--format", "csv").out.splitlines())
    assert row["best_label"].startswith("'=")
    assert run(*photo, "--format", "jsonl").rows[0]["best_label"] == label
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["frame3.annotated.jpg"]


def test_evaluate_reports_its_inference_mode(run, turning):
    model, images, labels = viewtrace.load("a.viewtrace"), turning[1][0], np.repeat(LABELS, 4)
    single = run("evaluate", "a.viewtrace", "test").out
    assert "Single images" in single and f"{model.score(images, labels):.2%} right of 12 images" in single
    (result,) = run("evaluate", "a.viewtrace", "test", "--in-sequence", "--format", "json").rows
    assert result["mode"] == "in sequence"
    assert result["accuracy"] == np.mean(model.predict_sequence(images) == labels)
    assert "12 images of objects not taught" in run("evaluate", "a.viewtrace", "clip.mkv").out


def test_a_model_with_numbers_for_labels(run, tmp_path, turning):
    viewtrace.Recognizer().fit(turning[1][0][:8], [1] * 4 + [2] * 4).save("a.viewtrace")
    shutil.copytree("test/box", tmp_path / "numbered/2")
    assert run("evaluate", "a.viewtrace", "numbered", "--format", "json").rows[0]["images"] == 4
    assert run("rename", "a.viewtrace", "1", "7").status == 0 and load_labels() == [2, 7]


def test_the_demo(run):
    result = run("demo")
    assert result.status == 0 and int(result.out.split()[1]) >= 40
    assert Image.open("viewtrace-demo.png").width > 1000


def test_python_dash_m():
    help_text = subprocess.run(
        [sys.executable, "-m", "viewtrace", "--help"], capture_output=True, check=True
    ).stdout
    assert b"recognize" in help_text


def test_learning_and_evaluating_a_shop(run, data, tmp_path):
    for part in ("teach", "test"):
        for product in sorted((data / "shop" / part).iterdir())[:4]:
            shutil.copytree(product, tmp_path / "shop" / part / product.name)
    assert run("learn", "shop/teach", "-o", "shop.viewtrace").status == 0
    assert run("evaluate", "shop.viewtrace", "shop/test", "--format", "json").rows[0]["accuracy"] > 0.7
