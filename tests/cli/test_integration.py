"""`learn`, `recognize` and `evaluate` with annotations, events and streams."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import viewtrace
from viewtrace.cli import app
from viewtrace.media.layouts import find_labelled_data
from viewtrace.segmentation.masks import find_bounds

LABELS = "<b>", "no"


def run(command, status=0):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
        patch.setattr(os, "environ", dict(os.environ))
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def read_rows(command):
    return list(map(json.loads, run(f"{command} --format jsonl").stdout.splitlines()))


def read_boxes(source):
    images = find_labelled_data(source).annotated_images
    return [(each.label, list(map(round, each.box))) for image in images for each in image.objects]


@pytest.fixture(scope="module")
def files(tmp_path_factory, turning, write_video):
    """Two scenes of two objects, their boxes, a model of those, and a video of one object."""
    root, views = tmp_path_factory.mktemp("files"), turning[0][0]
    (root / "scenes").mkdir()
    rows = ["file,label,left,top,right,bottom"]
    for index in range(2):
        scene = np.zeros((160, 320, 3), np.uint8)
        for label, view, left in zip(LABELS, views[index::8], (10, 180), strict=False):
            scene[16:144, left : left + 128] = view
            box = np.add(find_bounds(view.any(axis=2)), [left, 16] * 2)
            rows.append(f"{index}.png,{label},{','.join(map(str, box))}")
        Image.fromarray(scene).save(root / f"scenes/{index}.png")
    (root / "boxes.csv").write_text("\n".join(rows))
    write_video(root / "clip.mkv", [views[8], views[8], 0 * views[8]], "ffv1", "bgr0")
    run(f"learn {root / 'boxes.csv'} -o {root / 'a.viewtrace'} --features learned")
    return root


@pytest.fixture(autouse=True)
def copy_files(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path, dirs_exist_ok=True))


def test_evaluate_scores_boxes_and_counts():
    with Path("boxes.csv").open("a") as file:
        file.write("\n0.png,no,140,2,170,30")  # Nothing is there.
    result = json.loads(run("evaluate a.viewtrace boxes.csv --format json --report a.html").stdout)
    expected = {"boxes": 5, "precision": 1, "recall": 0.8, "count_error": 0.5, "exact_count_rate": 0.5}
    assert result["images"] == 5 and result["detection"].items() >= expected.items()
    page = Path("a.html").read_text(encoding="utf-8")
    assert "Boxes and counts" in page and "<td>80.0%</td>" in page and "box 140,2,170,30" in page
    assert '">&lt;b&gt;</bdi>' in page
    assert re.search(
        r"all labels +5 +\S+ +100.0% +80.0% +88.9% +0.50", run("evaluate a.viewtrace boxes.csv").stdout
    )


def test_the_calibrated_threshold_is_stored_unless_the_command_fails():
    run("evaluate a.viewtrace boxes.csv absent.png --set-threshold", status=1)
    assert viewtrace.load("a.viewtrace").threshold == 0.5
    command = "evaluate a.viewtrace boxes.csv --set-threshold --max-false-accept-rate 0.3 --format json"
    assert json.loads(run(command).stdout)["threshold"] == viewtrace.load("a.viewtrace").threshold != 0.5


def test_rows_have_the_same_values_in_jsonl_and_csv():
    command = "recognize a.viewtrace clip.mkv --top 3"
    row, (header, cells, *_) = (
        read_rows(command)[1],
        list(csv.reader(run(f"{command} --format csv").stdout.splitlines()))[::2],
    )
    assert (row["image_width"], row["image_height"], row["timestamp"], row["track_id"]) == (128, 128, 0.04, 1)
    assert [each["label"] for each in row["candidates"]] == ["no", "<b>"] and row["view_id"]
    assert header[:9] == [
        "source",
        "frame",
        "label",
        "best_label",
        "confidence",
        "left",
        "top",
        "right",
        "bottom",
    ]
    columns = dict(zip(header, cells, strict=True))
    assert (columns["view_id"], columns["candidate_2"], columns["candidate_3"]) == (row["view_id"], "<b>", "")
    assert re.search(r"clip.mkv  no \d+%, <b> \d+%", run(command).stdout)


def test_events_are_flushed_at_the_end_of_a_video():
    command = "recognize a.viewtrace clip.mkv --locate --events"
    assert [tuple(row.values()) for row in read_rows(command)] == [
        ("clip.mkv", 0, 0, "appeared", 1, "no"),
        ("clip.mkv", 2, 0.08, "left", 1, "no"),
    ]
    assert run(f"{command} --format csv").stdout.splitlines()[2] == "clip.mkv,2,0.08,left,1,no"
    assert run(command).stdout.splitlines()[2].split() == ["left", "no", "1", "2", "0.080", "clip.mkv"]


def test_an_untaught_object_gets_a_row_and_a_category():
    run("forget a.viewtrace no")
    command = "recognize a.viewtrace scenes/0.png --locate --include-unknown --threshold 0.8"
    assert [(row["label"], row["box"][0] > 160) for row in read_rows(command)] == [
        ("<b>", False),
        (None, True),
    ]
    Path("a.json").write_text(run(f"{command} --format coco").stdout)
    assert [label for label, _ in read_boxes("a.json")] == ["<b>", "unknown"]


def test_annotations_round_trip_through_supervision_and_pycocotools():
    sv, coco = pytest.importorskip("supervision"), pytest.importorskip("pycocotools.coco")
    command = "recognize a.viewtrace scenes --locate"
    expected = [(row["label"], row["box"]) for row in read_rows(command)]
    for options in "--format coco -o a.json", "--format yolo -o yolo":
        run(f"{command} {options}")
        run(f"{command} {options}", status=1)  # The first output may have been corrected since.
    assert len(coco.COCO("a.json").getAnnIds(catIds=[2])) == 2 and len(expected) == 4
    for dataset in (
        sv.DetectionDataset.from_coco("scenes", "a.json"),
        sv.DetectionDataset.from_yolo("yolo/images/train", "yolo/labels/train", "yolo/data.yaml"),
    ):
        assert expected == [
            (dataset.classes[class_id], box.round().tolist())
            for _, _, each in dataset
            for class_id, box in zip(each.class_id, each.xyxy, strict=True)
        ]
    dataset.as_coco("out/coco", "out/coco/boxes.json")
    dataset.as_yolo("out/yolo/images", "out/yolo/labels", "out/yolo/data.yaml")
    dataset.as_pascal_voc("out/voc/images", "out/voc/annotations")
    assert read_boxes("yolo") == read_boxes("out/coco") == read_boxes("out/yolo") == expected
    # Pascal VOC counts from 1, and many tools do not, so its coordinates are read as they are.
    assert read_boxes("out/voc") == [(label, [box[0] + 1, box[1] + 1, *box[2:]]) for label, box in expected]

    manual = (Path(__file__).parents[2] / "docs/integration.md").read_text(encoding="utf-8")
    names = {"model": viewtrace.load("a.viewtrace"), "image": viewtrace.read_image("scenes/0.png")}
    exec(re.search(r"```python\n(import numpy.*?)```", manual, re.DOTALL)[1], names)
    assert names["detections"].xyxy.tolist() == [box for _, box in expected[:2]]
    assert len(names["to_detections"]([], names["model"])) == 0


def test_a_url_is_never_printed_with_its_secrets(tmp_path):
    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        name = f"http://127.0.0.1:{server.server_port}/clip.mkv"
        url = name.replace("//", "//admin:secret@") + "?token=secret"
        results = [
            run(f"recognize a.viewtrace {url} --annotate out"),
            run(f"recognize a.viewtrace {url.replace('clip', 'absent')}", status=1),
            run(f"recognize {url} a.viewtrace", status=1),
            run(f"recognize a.viewtrace --camera {url}", status=1),
            run(f"recognize a.viewtrace {url} clip.mkv", status=2),
        ]
        server.shutdown()
    assert results[0].stdout.count(name) == 3 and "404" in results[1].stderr
    assert not any("secret" in result.output for result in results)
    assert re.fullmatch(r"stream-[\d-]+\.annotated\.mp4", next(Path("out").iterdir()).name)


def test_standard_input_gives_the_rows_of_the_file():
    command = [sys.executable, "-m", "viewtrace", "recognize", "a.viewtrace", "-", "--format", "jsonl"]
    output = subprocess.run(command, input=Path("clip.mkv").read_bytes(), capture_output=True, check=True)
    expected = [row | {"source": "stdin"} for row in read_rows("recognize a.viewtrace clip.mkv")]
    assert list(map(json.loads, output.stdout.splitlines())) == expected


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("scenes --format coco", 2, "needs --locate"),
        ("scenes --locate --format yolo", 2, "needs --output"),
        ("scenes --include-unknown", 2, "needs --locate"),
        ("scenes --locate --format yolo -o scenes", 1, "scenes: the directory is not empty"),
        ("scenes --locate --format coco -o boxes.csv", 1, "boxes.csv: the file exists"),
        ("clip.mkv --locate --format coco", 1, "clip.mkv: it is a video"),
        ("scenes/0.png --events", 1, "only videos have events"),
    ],
)
def test_conflicting_options_are_reported(arguments, status, message):
    assert message in run(f"recognize a.viewtrace {arguments}", status).stderr
