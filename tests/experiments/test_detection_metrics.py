import numpy as np
import pytest

from viewtrace import Recognition
from viewtrace.experiments.detection_metrics import BoxScores, score_detections
from viewtrace.media.annotations.records import Annotation

FIRST, SECOND, THIRD = (0, 0, 10, 10), (20, 0, 30, 10), (40, 0, 50, 10)


def create_detection(label, confidence, box):
    return Recognition(label, confidence, box, label)


def test_scores_at_the_threshold():
    annotations = [Annotation("a", FIRST), Annotation("a", SECOND), Annotation("untaught", THIRD)]
    detections = [("a", 0.9, FIRST), ("a", 0.2, SECOND), ("b", 0.8, THIRD)]
    images = [(annotations, [create_detection(*each) for each in detections]), ([], [])]
    scores = score_detections(images, {"a", "b"}, 0.5)
    assert scores.by_label["a"] == BoxScores(2, 1, 0, 1.0, 1.0, 0.5, 2 / 3, 0.5)
    assert scores.by_label["b"] == BoxScores(0, 0, 1, None, 0.0, None, 0.0, 0.5)
    assert scores.overall == BoxScores(2, 1, 1, 1.0, 0.5, 0.5, 0.5, 1.0)
    assert scores.exact_count_rate == 0.5


def test_average_precision_equals_that_of_pycocotools():
    coco, cocoeval = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    rng, images, expected, found = np.random.default_rng(0), [], [], []
    for image_id in range(40):
        annotations, detections = [], []
        for _ in range(rng.integers(7)):
            label, is_crowd = int(rng.integers(3)), bool(rng.random() < 0.15)
            corner, size = rng.uniform(0, 60, 2), rng.uniform(20, 50, 2) * (1 + is_crowd)
            entry = {"image_id": image_id, "category_id": label, "area": 1, "iscrowd": is_crowd}
            annotations.append(Annotation(label, (*corner, *corner + size), is_crowd=is_crowd))
            expected.append(entry | {"id": len(expected) + 1, "bbox": [*corner, *size]})
            for _ in range(rng.integers(3)):
                start, extent, score = corner + rng.normal(0, 5, 2), size / (1 + is_crowd), rng.random()
                detections.append(create_detection(label, score, (*start, *start + extent)))
                found.append(entry | {"bbox": [*start, *extent], "score": score})
        images.append((annotations, detections))
    truth = coco.COCO()
    image_entries, categories = ([{"id": each} for each in range(count)] for count in (40, 3))
    truth.dataset = {"info": {}, "images": image_entries, "categories": categories, "annotations": expected}
    truth.createIndex()
    reference = cocoeval.COCOeval(truth, truth.loadRes(found), "bbox")
    reference.evaluate()
    reference.accumulate()
    precisions = reference.eval["precision"][0, :, :, 0, -1]
    scores = score_detections(images, range(3), 0.5)
    assert [each.ap50 for each in scores.by_label.values()] == pytest.approx(
        precisions.mean(axis=0), abs=1e-9
    )
    assert 0.2 < scores.overall.ap50 == pytest.approx(precisions.mean(), abs=1e-9)
