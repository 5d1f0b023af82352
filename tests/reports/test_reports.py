import numpy as np
import pytest

from viewtrace import Recognition
from viewtrace.media.images import DecodedFrame
from viewtrace.reports import contact_sheet, fonts
from viewtrace.reports.annotation import annotate
from viewtrace.reports.text import escape_formula, escape_unprintable

BLACK = DecodedFrame(np.zeros((100, 200, 3), np.uint8), size=(400, 200))


def draw_annotation(label, box=(100, 80, 300, 180)):
    return np.asarray(annotate(BLACK, [Recognition(label, 0.9, box, label)]))


def test_control_characters_are_escaped_and_other_scripts_are_kept():
    assert escape_unprintable("a\x1b[2J\n\u202e\udcff") == r"a\x1b[2J\n\u202e\udcff"
    assert escape_unprintable("茶 می\u200cخ [red]") == "茶 می\u200cخ [red]"


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@A1", " =1"])
def test_formulas_are_escaped(text):
    assert escape_formula(text) == f"'{text}"


def test_a_box_is_scaled_from_original_coordinates():
    rows, columns = np.nonzero(draw_annotation("mug")[45:].any(axis=2))
    assert (columns.min(), columns.max(), 45 + rows.max()) == (50, 149, 89)
    assert not BLACK.frame.any()


@pytest.mark.parametrize("box", [None, (0, 0, 1, 1), (399, 199, 400, 200)])
def test_a_caption_stays_in_the_image(box):
    assert draw_annotation(None, box).any(axis=2).sum() > 300
    assert draw_annotation("a very long name " * 30, box).any(axis=2).sum() > 300


@pytest.mark.parametrize(
    "labels", [("чашка", "ложка"), ("茶碗", "急須"), ("é", "è"), ("\U0010fff0", "\U0010fff1")]
)
def test_labels_of_any_script_render_differently(labels):
    first, second = (contact_sheet.draw_rows([(label, [])], 96) for label in labels)
    assert first != second and fonts.measure_text_width(labels[0], 15) > 0


@pytest.mark.parametrize("views", [10, 21, 250])
def test_the_contact_sheet_spreads_over_all_views(views):
    sheet = contact_sheet.ContactSheet()
    for level in range(views):
        sheet.add("mug", np.full((8, 8, 3), level, np.uint8))
    shown = np.asarray(sheet.draw())[70, 50::102, 0].astype(int)
    assert shown == pytest.approx(np.linspace(0, views - 1, 10), abs=views / 10)
