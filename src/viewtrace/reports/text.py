"""Escaping and formatting of users' text for a terminal, a spreadsheet or an image."""

import unicodedata

# They reverse the text after them. Other invisible characters are part of ordinary writing.
_BIDI_CONTROLS = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


def escape_unprintable(value: object) -> str:
    """One line, with control characters and undecodable bytes spelled out as escapes."""
    text = str(value)
    return (
        text
        if text.isprintable()
        else "".join(ascii(each)[1:-1] if _is_control_character(each) else each for each in text)
    )


def escape_surrogates(text: str) -> str:
    """Text that UTF-8 can encode: a file name's undecodable bytes are spelled out as escapes."""
    return text.encode(errors="backslashreplace").decode()


def escape_formula(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    text = escape_unprintable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _is_control_character(character: str) -> bool:
    return character in _BIDI_CONTROLS or unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
