"""The names of letters and marks, and the readings that SSML's `say-as` asks for."""

import re
import unicodedata

from vocable.text.english import numbers as english
from vocable.text.english.words import MONTHS
from vocable.text.languages import ENGLISH, language_code
from vocable.text.numbers import has_numbers, roman, spell, spell_digits

_ENGLISH_NAMES = {
    ".": "period", "-": "dash", "–": "dash", "—": "dash", "/": "slash", "\\": "backslash", "_": "underscore",
    "@": "at sign", "#": "hash", "^": "caret", "`": "backtick", "|": "vertical bar", "{": "left brace",
    "}": "right brace", "[": "left bracket", "]": "right bracket", "…": "ellipsis", "’": "apostrophe",
}  # fmt: skip
"""For the marks whose names in Unicode are not the everyday ones."""


def name_of(character: str, language: str) -> str | None:
    """What a screen reader says for one letter or mark. None for any other text, and for a name that is not known."""
    if len(character) != 1:
        return None
    category = unicodedata.category(character)
    if category in ("Lu", "Ll"):
        return character.upper() if character.isascii() else None
    if not (category[0] == "P" or category in ("Sm", "Sc", "Sk") or character in "°©®"):
        return None
    if language_code(language) == ENGLISH:
        return _ENGLISH_NAMES.get(character) or unicodedata.name(character, "").lower() or None
    from vocable.text.multilingual.language import language_of

    return language_of(language).grammar.symbols.get(character)


def _digits(digits: str, code: str) -> str:
    return spell_digits(digits, code) if has_numbers(code) else " ".join(digits)


def _ordinal(number: int, language: str) -> str:
    if language_code(language) == ENGLISH:
        return spell(number, ENGLISH, "ordinal")
    from vocable.text.multilingual.language import language_of

    own = language_of(language)
    return own.spell(number, own.grammar.ordinal)


def _whole_number(text: str) -> int | None:
    """Of `21`, `21st`, `1,000` or `XIV`."""
    match = re.fullmatch(r"(\d{1,3}(?:[,. ]\d{3}){1,5}|\d{1,18})(?:st|nd|rd|th|\.)?", text)
    return int(re.sub(r"\D", "", match[1])) if match else roman(text)


def _date_parts(text: str, format: str) -> dict[str, str]:
    """The digits for each of y, m and d in a format such as `dmy`, `dd-mm-yyyy` or `yyyymmdd`. Empty if they differ."""
    runs = re.findall("y+|m+|d+", format.lower())
    groups = re.findall(r"\d+", text)
    if len(groups) == 1 and len(runs) > 1:
        widths = re.fullmatch("".join(rf"(\d{{{len(run)}}})" for run in runs), groups[0])
        groups = list(widths.groups()) if widths else []
    is_whole = len(groups) == len(runs) and all(len(group) <= 4 for group in groups)
    return {run[0]: group for run, group in zip(runs, groups, strict=True)} if is_whole else {}


def _date(text: str, format: str, code: str) -> str:
    parts = _date_parts(text, format)
    if len(parts.get("y", "")) in (1, 2):
        parts["y"] = "20" + parts["y"].zfill(2)
    if len(parts) == 3:
        return "{y}-{m}-{d}".format(**parts)
    if code != ENGLISH or not parts or not 1 <= int(parts.get("m", 1)) <= 12:
        return text
    month = MONTHS[int(parts["m"]) - 1] if "m" in parts else None
    day = spell(int(parts["d"]), ENGLISH, "ordinal") if "d" in parts else None
    return " ".join(filter(None, [month, day, parts.get("y")]))


def _fraction(text: str, code: str) -> str:
    """SSML writes one and a half as `1+1/2`."""
    match = re.fullmatch(r"(?:(\d{1,9})[+ ])?(\d{1,9})/([1-9]\d{0,8})", text)
    if not match or code != ENGLISH or match[3] == "1":
        return text.replace("+", " ")
    words = english.fraction(int(match[2]), int(match[3]), bool(match[1]))
    return f"{english.amount(match[1])} {words}" if match[1] else words


def say_as(text: str, interpret_as: str, language: str, format: str | None = None) -> str:
    """Plain text for the front end to read in place of a `say-as` element. What it cannot improve stays as it is."""
    kind = interpret_as.lower()
    if kind == "number" and format in ("ordinal", "digits", "telephone"):
        kind = format
    code = language_code(language)
    if kind in ("characters", "spell-out", "letters", "verbatim"):
        characters = "".join(text.split())
        return ", ".join(_digits(one, code) if one.isdecimal() else name_of(one, language) or one for one in characters)
    if kind in ("digits", "number_digit"):
        return re.sub(r"\d+", lambda digits: _digits(digits[0], code), text)
    if kind == "telephone":
        plus = f"{name_of('+', language) or '+'} ".replace(" sign", "") if text.lstrip().startswith("+") else ""
        pieces = re.findall(r"\d+|[^\W\d]+", text)
        return plus + ", ".join(_digits(piece, code) if piece.isdecimal() else piece for piece in pieces)
    if kind in ("expletive", "bleep"):
        return "beep"
    if kind == "date" and format:
        return _date(text, format, code)
    if kind == "fraction":
        return _fraction(text, code)
    if kind == "time":
        return re.sub(r"^(\d\d?)'(\d\d?)\"$", lambda length: f"0:{length[1]:0>2}:{length[2]:0>2}", text)
    is_decimal = kind != "ordinal" and re.search(r"[.,]\d", text)  # The normaliser knows the language's decimal mark.
    number = _whole_number(text.strip()) if has_numbers(code) and not is_decimal else None
    if number is not None and kind in ("cardinal", "number", "ordinal"):
        return _ordinal(number, language) if kind == "ordinal" else spell(number, code)
    return text
