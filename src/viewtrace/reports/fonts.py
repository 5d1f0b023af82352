"""Writing labels of any script on images, with the fonts that the machine has."""

import os
from functools import cache, lru_cache
from pathlib import Path

from PIL import ImageDraw, ImageFont

from viewtrace.reports.text import escape_unprintable

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_FONT_DIRECTORIES = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/.local/share/fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    "$WINDIR/Fonts",
)
_NO_CHARACTER = "\uffff"  # Every font draws its missing glyph for this.


def draw_text(
    draw: ImageDraw.ImageDraw, corner: tuple[float, float], text: object, size: int, colour: str, width: float
) -> None:
    """Write one line from its top left corner, cut short if it is wider than `width`."""
    x, y = corner
    for run, font in _split_runs(_truncate_text(escape_unprintable(text), size, width), size):
        draw.text((x, y + size), run, colour, font, anchor="ls")
        x += font.getlength(run)


def measure_text_width(text: object, size: int) -> float:
    return sum(font.getlength(run) for run, font in _split_runs(escape_unprintable(text), size))


def _truncate_text(text: str, size: int, width: float) -> str:
    if measure_text_width(text, size) <= width:
        return text
    text = text[: int(4 * width / size)]
    while text and measure_text_width(f"{text}...", size) > width:
        text = text[:-1]
    return f"{text}..."


def _split_runs(text: str, size: int) -> list[tuple[str, Font]]:
    """Split `text` into runs of one font. A character without a glyph is escaped, as in "\\u8336"."""
    runs: list[tuple[str, Path | None]] = []
    for character in text:
        # Digits and punctuation end a run, or they would be drawn into a right-to-left name.
        continues_run = not character.isascii() or character.isalpha() or character == " "
        if continues_run and runs and runs[-1][1] and _has_glyph(runs[-1][1], character):
            runs[-1] = runs[-1][0] + character, runs[-1][1]
            continue
        file = None if character.isascii() else _find_font(character)
        rendered = character if file or character.isascii() else ascii(character)[1:-1]
        if runs and runs[-1][1] == file:
            rendered = runs.pop()[0] + rendered
        runs.append((rendered, file))
    return [(run, _load_font(file, size)) for run, file in runs]


@cache
def _find_font(character: str) -> Path | None:
    return next((file for file in _list_font_files() if _has_glyph(file, character)), None)


@cache
def _list_font_files() -> list[Path]:
    directories = (Path(os.path.expandvars(directory)).expanduser() for directory in _FONT_DIRECTORIES)
    files = (file for directory in directories for file in directory.rglob("*.[ot]t[fc]"))
    # Plain faces have the shortest names.
    return sorted(files, key=lambda file: ("Sans" not in file.name, len(file.name), file))


@lru_cache(maxsize=4096)
def _has_glyph(file: Path, character: str) -> bool:
    try:
        font = _load_font(file, 16)
        return bytes(font.getmask(character)) != bytes(font.getmask(_NO_CHARACTER))
    except OSError:  # a damaged font, or a bitmap font
        return False


@lru_cache(maxsize=64)
def _load_font(file: Path | None, size: int) -> Font:
    return ImageFont.truetype(file, size) if file else ImageFont.load_default(size)
