import re
import sys
from base64 import b64decode
from html import unescape
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from viewtrace import Recognition, Recognizer, TemporalCorrelationNet
from viewtrace.cli import app
from viewtrace.experiments.evaluation import Evaluation
from viewtrace.media.outputs import OUTPUT_MARKER
from viewtrace.models.recognition import EMPTY_RECOGNITION
from viewtrace.reports import pages
from viewtrace.reports.confusion import MAX_LABELS, build_confusion_matrix
from viewtrace.reports.evaluation_page import write_evaluation
from viewtrace.reports.mistakes import Origin, select_worst_mistakes

MARKUP = '"><img src=x onerror=alert(1)> $x^$ {{ 7 }}'
LABELS = [MARKUP, "box", "茶碗"]


def create_recognition(best, confidence=0.9):
    return Recognition(best if confidence >= 0.5 else None, confidence, None, best)


def create_evaluation(pairs, taught):
    labels, recognitions = map(list, zip(*pairs, strict=True))
    return Evaluation(labels, recognitions, frozenset(taught), in_sequence=False)


def get_section(page, name):
    return re.search(f'<section id="{name}">(.*?)</section>', page, re.DOTALL)[1]


def extract_text(html):
    return " ".join(unescape(re.sub("<[^>]*>", " ", html)).split())


def extract_images(html):
    return [
        np.asarray(Image.open(BytesIO(b64decode(data)))) for data in re.findall('png;base64,(.*?)"', html)
    ]


@pytest.fixture
def evaluate(tmp_path, monkeypatch, turning):
    """Evaluates a model on a directory in which one image of the first object is labelled "box"."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    images = turning[1][0]
    names = [f"{LABELS[index // 4]}/{index}.png" for index in range(12)]
    for name, image in zip(["box/<b>\udcff.png", *names[1:]], images, strict=True):
        Path("test", name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(Path("test", name))
    return lambda *options: CliRunner().invoke(app, ["evaluate", "a.viewtrace", "test", *options])


def test_the_page_shows_the_mistake_beside_the_label_given(evaluate, turning):
    model = Recognizer().fit(turning[0][0][:16:2], np.repeat(LABELS[:2], 4))
    model.save("a.viewtrace")
    result = evaluate("--report", "a.html")
    assert "87.50% right of 8 images" in result.stdout and "a.html" in result.stderr
    page = Path("a.html").read_text(encoding="utf-8")

    headline = extract_text(get_section(page, "headline"))
    assert "Single images" in headline and "87.50% right 7 of 8 images" in headline
    assert "4 of 4 images of objects not taught" in headline
    mistakes = get_section(page, "mistakes")
    assert f"taken for {MARKUP} really box" in extract_text(mistakes) and r"<b>\udcff.png" in extract_text(
        mistakes
    )
    expected = turning[1][0][0], model.thumbnails_[MARKUP], model.thumbnails_["box"]
    for shown, expected_image in zip(extract_images(mistakes), expected, strict=True):
        assert np.mean(shown == expected_image) > 0.95  # all but the outline
    assert f"Taken for box 5 80.0% 80.0% 0.0% {MARKUP} (1) {MARKUP} 3 100.0%" in extract_text(
        get_section(page, "labels")
    )
    assert "茶碗 4 100.0%" in extract_text(get_section(page, "untaught"))

    assert "<img src=x" not in page
    assert all(link.startswith(("data:", "#")) for link in re.findall('(?:src|href)="(.*?)"', page))


def test_the_page_of_a_paper_network_in_sequence(evaluate, turning):
    TemporalCorrelationNet(winners=2).fit(turning[1][0], np.repeat(LABELS, 4)).save("a.viewtrace")
    assert evaluate("--report", "a.html", "--in-sequence").exit_code == 0
    page = extract_text(Path("a.html").read_text(encoding="utf-8"))
    assert "In sequence, with feedback" in page and "has no threshold" in page


@pytest.mark.parametrize(
    ("page", "missing", "message"),
    [
        ("a.html", "matplotlib", 'pip install ".[reports]"'),
        ("a.html", "jinja2", 'pip install ".[reports]"'),
        ("nowhere/a.html", "", "nowhere/a.html: No such file"),
        ("a.viewtrace", "", "ends in .html"),
    ],
)
def test_a_page_that_cannot_be_written_is_rejected_before_the_model_is_opened(
    evaluate, monkeypatch, page, missing, message
):
    monkeypatch.setitem(sys.modules, missing, None)
    result = evaluate("--report", page)
    assert result.exit_code == 1 and message in result.stderr


def test_a_failure_leaves_the_old_page(tmp_path):
    path = tmp_path / "a.html"
    path.write_text(OUTPUT_MARKER)
    with pytest.raises(Exception, match="undefined"):
        pages.write_page(path, "evaluation.html", model_file=path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == OUTPUT_MARKER


def test_a_page_replaces_only_an_earlier_report(tmp_path):
    path = tmp_path / "a.html"
    for _ in range(2):
        pages.write_page(path, "experiments.html", title="", sections=[], legend="")
    path.write_text("<p>notes")
    with pytest.raises(ValueError, match="the file exists"):
        pages.check_page_path(path)


def test_dollars_in_a_plot_are_no_formula():
    svg = b64decode(pages.embed_image(pages.create_plot("$x^$", "y").figure).partition(",")[2])
    assert b"$x^$" in svg.replace(b"\\", b"")


def test_mistakes_are_ranked():
    pairs = [
        ("a", create_recognition("a")),
        ("unknown object", create_recognition("a", 0.2)),
        ("a", create_recognition("a", 0.4)),
        ("a", create_recognition("a", 0.1)),
        ("a", EMPTY_RECOGNITION),
        ("a", create_recognition("b", 0.3)),
        ("unknown object", create_recognition("a", 0.6)),
        ("a", create_recognition("b", 0.8)),
    ]
    assert create_evaluation(pairs, "ab").list_mistakes() == [7, 6, 5, 4, 3, 2]


def test_one_bad_video_does_not_fill_the_page(tmp_path, write_video):
    frames = [np.full((16, 16, 3), 10 * frame, np.uint8) for frame in range(9)]
    video = write_video(tmp_path / "a.mkv", frames, "ffv1", "bgr0")
    recognitions = [
        create_recognition("c", 0.6),
        *(create_recognition("b", 0.9 - abs(frame - 5.2) / 50) for frame in range(1, 9)),
    ]
    evaluation = create_evaluation([("a", recognition) for recognition in recognitions], "abc")
    shown = select_worst_mistakes(evaluation, [Origin(video, frame) for frame in range(9)])
    assert [(each.origin.frame, each.image.getpixel((0, 0))[0]) for each in shown] == [
        (5, 50),
        (6, 60),
        (0, 0),
    ]


def test_a_row_of_the_matrix_is_a_true_label():
    pairs = [
        ("a", create_recognition("a")),
        ("a", create_recognition("c", 0.1)),
        ("a", EMPTY_RECOGNITION),
        ("b", create_recognition("a")),
        ("unknown object", create_recognition("b")),
    ]
    matrix = build_confusion_matrix(create_evaluation(pairs, "abcd"))
    assert matrix.columns == ["a", "b", "c"]
    assert matrix.rows == [("a", [1, 0, 1], 3), ("b", [1, 0, 0], 1)]


def render_page(directory, evaluation):
    black = np.zeros((64, 64, 3), np.uint8)
    Image.fromarray(black).save(directory / "a.png")
    model = SimpleNamespace(get_params=dict, thumbnails_=dict.fromkeys(evaluation.taught, black))
    origins = [Origin(directory / "a.png", None)] * len(evaluation.labels)
    write_evaluation(directory / "a.html", evaluation, origins, model, Path("a.viewtrace"), [directory])
    return (directory / "a.html").read_text(encoding="utf-8")


def test_a_thousand_labels_give_a_matrix_of_those_most_confused(tmp_path):
    pairs = [(label, create_recognition(label if label % 10 else label + 1)) for label in range(1000)]
    page = render_page(
        tmp_path, create_evaluation([*pairs, *[(777, create_recognition(333))] * 3], range(1000))
    )
    confusion = get_section(page, "confusion")
    assert "All 1,000 labels" in extract_text(confusion) and "Images 777 333 3 " in extract_text(confusion)
    assert confusion.partition('class="matrix"')[2].count("<tr>") == 1 + MAX_LABELS
    assert get_section(page, "labels").count("<tr>") == 1 + 1000


@pytest.mark.parametrize(
    ("pairs", "text"),
    [
        (
            [(label, create_recognition(label)) for label in range(30)],
            "None of the 30 labels was taken for another",
        ),
        ([("unknown object", EMPTY_RECOGNITION)], "1 of 1 image of objects not taught"),
        ([(0, EMPTY_RECOGNITION)], "no evidence really 0"),
    ],
)
def test_a_page_with_parts_missing(tmp_path, pairs, text):
    assert text in extract_text(render_page(tmp_path, create_evaluation(pairs, range(30))))
