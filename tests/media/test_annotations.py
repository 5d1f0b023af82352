import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from viewtrace import InputError, find_clips, read_image
from viewtrace.media.annotations import crops
from viewtrace.media.layouts import find_labelled_data

pytestmark = pytest.mark.filterwarnings("ignore:Only the")

BOXES = [("crème", (10, 20, 50, 60)), ("no", (100, 10, 180, 90))]
PIXELS = np.zeros((100, 200, 3), np.uint8)
PIXELS[20:60, 10:50], PIXELS[10:90, 100:180] = (255, 0, 0), (0, 255, 0)
YOLO = "0 0.15 0.4 0.2 0.4\n1 0.7 0.5 0.4 0.8\n"
CSV = "file,label,left,top,right,bottom\na.png,crème,10,20,50,60\na.png,no,100,10,180,90\n"
IMAGE = None


def format_coco(name="a.png", size=(200, 100), boxes=BOXES, **overrides):
    annotations = [
        {"id": index, "image_id": 5, "category_id": index + 1, "bbox": [x, y, right - x, bottom - y]}
        for index, (_, (x, y, right, bottom)) in enumerate(boxes)
    ]
    annotations[0] |= overrides
    categories = [{"id": index, "name": name} for index, name in enumerate(["root", "crème", "no"])]
    images = [{"id": 5, "file_name": name, "width": size[0], "height": size[1]}]
    return json.dumps({"images": images, "categories": categories, "annotations": annotations}, default=int)


def format_voc(name="a.png"):
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format
    part = f"<part><name>lid</name>{box(1, 1, 5, 5)}</part>"
    objects = "".join(f"<object>{part}<name>{label}</name>{box(*edges)}</object>" for label, edges in BOXES)
    size = "<size><width>200</width><height>100</height></size>"
    return f'<?xml version="1.0"?>\n<annotation><filename>{name}</filename>{size}{objects}</annotation>'


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_files(files):
    for name, content in files.items():
        (path := Path("data", name)).parent.mkdir(parents=True, exist_ok=True)
        if content is IMAGE:
            Image.fromarray(PIXELS).save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)


def read_boxes(source="data", split="train"):
    return {
        image.path.as_posix().removeprefix("data/"): [
            (each.label, tuple(map(round, each.box))) for each in image.objects
        ]
        for image in find_labelled_data(source, split=split).annotated_images
    }


# Each export's files, of which the first is the training image and the second the test image.
EXPORTS = {
    "Roboflow COCO": {
        "train/a.png": IMAGE,
        "valid/a.png": IMAGE,
        "train/_annotations.coco.json": format_coco(),
        "valid/_annotations.coco.json": format_coco(),
    },
    "CVAT COCO": {
        "images/Train/a.png": IMAGE,
        "images/Test/a.png": IMAGE,
        "annotations/instances_Train.json": format_coco(),
        "annotations/instances_Test.json": format_coco(),
        "annotations/person_keypoints_Test.json": format_coco(),
    },
    "Roboflow YOLO": {
        "train/images/a.png": IMAGE,
        "valid/images/a.png": IMAGE,
        "train/labels/a.txt": YOLO,
        "valid/labels/a.txt": YOLO,
        "data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [crème, no]",
    },
    "Ultralytics polygons": {
        "images/monday/a.png": IMAGE,
        "images/friday/a.png": IMAGE,
        "labels/monday/a.txt": "0 .05 .2 .25 .2 .25 .6\n1 .5 .1 .9 .1 .9 .9 .5 .9",
        "labels/friday/a.txt": YOLO.replace("\n", " 0.9\r\n"),
        "data.yaml": "path: /other\ntrain: images/monday\nval: [images/friday]\nnames:\n 0: crème\n 1: no",
    },
    "CVAT YOLO": {
        "obj_train_data/a.png": IMAGE,
        "obj_Test_data/a.png": IMAGE,
        "obj_train_data/a.txt": YOLO,
        "obj_Test_data/a.txt": YOLO,
        "obj.names": "crème\nno\n",
        "train.txt": "data/obj_train_data/a.png\n",
    },
    "Pascal VOC": {
        "JPEGImages/a.png": IMAGE,
        "JPEGImages/b.png": IMAGE,
        "Annotations/a.xml": format_voc(),
        "Annotations/b.xml": format_voc("renamed.png"),
        "ImageSets/Main/train.txt": "a\n",
        "ImageSets/Main/val.txt": "b\n",
        "ImageSets/Main/trainval.txt": "a\nb\n",
    },
    "Roboflow CSV": {
        "train/a.png": IMAGE,
        "test/a.png": IMAGE,
        **dict.fromkeys(
            ["train/_annotations.csv", "test/_annotations.csv"],
            "filename,width,height,class,xmin,ymin,xmax,ymax\n"
            "a.png,200,100,crème,10,20,50,60\na.png,200,100,no,100,10,180,90",
        ),
    },
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_the_boxes_of_the_requested_split(name):
    write_files(EXPORTS[name])
    for split, image in zip(["train", "test"], EXPORTS[name], strict=False):
        assert read_boxes(split=split) == {image: BOXES}


@pytest.mark.parametrize(
    ("name", "source", "image"),
    [
        ("CVAT COCO", "annotations/instances_Test.json", "images/Test/a.png"),
        ("Roboflow YOLO", "data.yaml", "train/images/a.png"),
        ("Roboflow YOLO", "valid", "valid/images/a.png"),
        ("Ultralytics polygons", "images/friday", "images/friday/a.png"),
        ("Pascal VOC", "Annotations/b.xml", "JPEGImages/b.png"),
    ],
)
def test_a_part_of_an_export_is_read(name, source, image):
    write_files(EXPORTS[name])
    assert read_boxes(f"data/{source}") == {image: BOXES}


@pytest.mark.parametrize(
    "files",
    [
        {"result.json": format_coco("..\\..\\label-studio\\upload\\1\\a.png")},
        {"a.json": format_coco(bbox=[], segmentation=[[10, 20, 30, 20, 30, 30], [50, 60, 40, 60, 40, 50]])},
        {"a.json": format_coco(size=(400, 200), boxes=[(0, (20, 40, 100, 120)), (0, (200, 20, 360, 180))])},
        {"labels/a.txt": YOLO, "classes.txt": "crème\nno\n", "notes.json": "{}"},
        {"images/a.txt": YOLO, "images/classes.txt": "\ufeffcrème\r\nno\r\n"},
        {"images/a.xml": format_voc()},
        {"a.csv": CSV},
        {
            "a.csv": "\ufeffsep=;\r\nMy boxes\r\n\r\n"
            + CSV.replace(",", " ; ").replace("60", "60,0")
            + ";;;\n"
        },
        {"a.csv": CSV.replace(",", "\t").encode("utf-16")},
        {"a.csv": "Label,X,Y,Width,Height,Image name\ncrème,10,20,40,40,a.png\nno,100,10,80,80,a.png"},
    ],
)
def test_equivalent_annotations_give_the_same_boxes(files):
    write_files({"images/a.png": IMAGE} | files)
    assert read_boxes() == {"images/a.png": BOXES}


def test_a_legacy_encoding_is_read_with_a_warning():
    write_files({"a.png": IMAGE, "a.csv": CSV.encode("cp1252")})
    with pytest.warns(match="Windows-1252"):
        assert read_boxes() == {"a.png": BOXES}


def test_crowds_and_empty_images_are_kept_but_not_taught():
    write_files({"a.png": IMAGE, "a.json": format_coco(iscrowd=1)})
    assert [clip.label for clip in find_clips("data")] == ["no"]
    write_files({"b.png": IMAGE, "a.csv": CSV + "b.png,,,,,\n"})
    assert read_boxes("data/a.csv") == {"a.png": BOXES, "b.png": []}


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_follow_the_exif_orientation(orientation, suffix):
    write_files({"a.json": ""})
    exif, name = Image.Exif(), f"a.{suffix}"
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(PIXELS).save(f"data/{name}", exif=exif, **{"subsampling": 0} if suffix == "jpg" else {})
    rows, columns = np.nonzero(read_image(f"data/{name}")[..., 0] > 127)
    expected = [("crème", (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1))]
    for size, boxes in ((100, 200), expected), ((200, 100), BOXES[:1]):
        write_files({"a.json": format_coco(name, size, boxes)})
        assert read_boxes() == {name: expected}


def test_each_box_is_taught_and_each_image_is_decoded_once(monkeypatch):
    write_files({"a.png": IMAGE, "a.csv": CSV + "a.png,crème,12,22,48,58\n"})
    decoded, decode = [], crops.as_decoded_frame
    monkeypatch.setattr(crops, "as_decoded_frame", lambda *each: decoded.append(each) or decode(*each))
    regions = [
        (clip.label, frame[top:bottom, left:right])
        for clip in find_clips("data")
        for frame, _, (left, top, right, bottom) in clip
    ]
    assert [(label, each.shape[:2], *each.min(axis=(0, 1))) for label, each in regions] == [
        ("crème", (40, 40), 255, 0, 0),
        ("crème", (36, 36), 255, 0, 0),
        ("no", (80, 80), 0, 255, 0),
    ]
    assert len(decoded) == 1


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": CSV + "b.png,no,1,1,9,9"}, "a.csv: row 4: the image 'b.png' was not found"),
        ({"a.csv": CSV + "a.png,no,1,one,9,9"}, "a.csv: row 4: top must be a number, not 'one'"),
        ({"a.csv": CSV + "a.png,no,1,1,9"}, "row 4: bottom must be a number"),
        ({"a.csv": CSV + "a.png,no,1,5,1,9,9"}, "row 4: it has 7 cells"),
        ({"a.csv": CSV + 'a.png,no,1,1,"1,234",9'}, "row 4: right is '1,234', which is ambiguous"),
        ({"a.csv": CSV + "a.png,no,.2,.2,.8,.8"}, "row 4: the coordinates are in 0…1"),
        ({"a.csv": CSV + "a.png,,1,1,9,9"}, "row 4: the label is empty"),
        ({"a.csv": CSV + "a.png,no,300,1,309,9"}, "row 4: the box (left 300, top 1"),
        ({"a.csv": CSV, "b.csv": CSV}, "is also annotated in data/a.csv: row 2"),
        ({"a.csv": CSV, "other/a.png": IMAGE, "other/images/a.png": IMAGE}, "'a.png' is ambiguous"),
        ({"a.json": format_coco()[:-20]}, "a.json: Expecting value: line 1"),
        ({"a.json": format_coco(category_id=9)}, "annotations[0]: category_id 9 is not defined"),
        ({"a.json": format_coco(bbox=[1, 2])}, "annotations[0]: bbox must be"),
        ({"a.json": format_coco().replace("file_name", "url")}, "images[0]: 'file_name' is missing"),
        ({"a.json": format_coco(size=(100, 100))}, "images[0]: the boxes are for an image of 100×100"),
        ({"a.xml": format_voc()[:-5]}, "a.xml: unclosed token: line 2"),
        ({"a.xml": format_voc().replace("180", "nan")}, "a.xml: object 2: <xmax> must be a number"),
        ({"labels/a.txt": YOLO, "classes.txt": "one"}, "a.txt: line 2: data/classes.txt has no class 1"),
        ({"labels/a.txt": "0 30 40 40 40", "classes.txt": "one"}, "line 1: coordinates must be in 0…1"),
        ({"labels/a.txt": YOLO}, "it has images/, but no COCO"),
    ],
)
@pytest.mark.filterwarnings("ignore:Input was skipped")
def test_an_error_names_the_file_the_row_and_the_cause(files, message):
    write_files({"images/a.png": IMAGE} | files)
    with pytest.raises(InputError, match=re.escape(message)):
        find_clips("data")


def test_other_sidecars_leave_a_directory_layout_as_it_is():
    sidecars = {"mug/a.txt": "a mug", "mug/a.json": "{}", "mug/a.xml": "<exif/>", "prices.csv": "file,price"}
    write_files({"mug/a.png": IMAGE, "classes.txt": "mug"} | sidecars)
    assert find_labelled_data("data") == ([(Path("data/mug/a.png"), "mug")], [])


def test_images_that_annotations_leave_out_are_reported():
    write_files({"mug/a.png": IMAGE, "mug/a.xml": format_voc(), "cup/b.png": IMAGE})
    with pytest.warns(match=r"not in the annotations\): data/cup/b.png"):
        assert list(read_boxes()) == ["mug/a.png"]


def test_a_real_csv_file_is_read_only_on_request_beside_splits_that_it_does_not_cover(data):
    images = find_labelled_data(data / "photos/hope/boxes.csv").annotated_images
    assert (len(images), sum(len(image.objects) for image in images)) == (25, 460)
    with pytest.warns(match="Annotations were not read.*boxes.csv"):
        assert not find_labelled_data(data / "photos/hope").annotated_images
