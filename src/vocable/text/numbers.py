"""Numbers as words, by the rules of the Unicode CLDR, and the written forms that all languages share."""

import re
import threading
import unicodedata
from functools import cache, lru_cache
from typing import Any, NamedTuple

MAX_DIGITS = 18
"""A longer number is read digit by digit."""
UNSPACED_NUMBERS = ("ja", "ko", "th", "yue", "zh")
VULGAR = "¼½¾⅐-⅞"
"""For a character class: the fractions that are one character."""
ADDRESS = (
    r"(?i:https?://|file:///?|www\.)\S{1,200}|[\w.+&!-]{1,64}@[\w-]{1,64}(?:\.[\w-]{1,64}){1,5}(?:/\S{0,200})?"
    r"|[\w-]{1,64}(?:\.[\w-]{1,64}){0,5}\.(?:com|org|net|edu|gov|io|ai|dev|app|info|co|uk|de|fr|es|it|nl|br|pt|ru|eu|ch"
    r"|txt|pdf|py|js|json|md|csv|wav|jpg|png|html|zip|docx)\b(?:/\S{0,200})?"
)
"""A pattern of a web address, a mail address or a file's name."""

_LOCK = threading.Lock()
"""An engine changes its rules as it uses them."""
_MISSPELT = ("ga", "lt", "sl", "zu")
"""The library gives some of their numbers the words of others, so they keep their digits."""


@cache
def _engine(language: str) -> Any:
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.for_language(language) if language in RbnfEngine.get_supported_languages() else None


def has_numbers(language: str) -> bool:
    return language not in _MISSPELT and _engine(language) is not None


@cache
def rule_sets(language: str) -> tuple[str, ...]:
    """The ways that the language spells numbers, such as `numbering` and `ordinal-feminine`."""
    names = (name for name, rules in _engine(language).rulesets.items() if not rules.is_private)
    return tuple(name.removeprefix("spellout-") for name in names if name.startswith("spellout-"))


@lru_cache(4096)
def spell(number: int | str, language: str, rules: str = "numbering") -> str:
    from unicode_rbnf.engine import RbnfError

    if number == 0 and language == "ja":
        return "ゼロ"
    if (language, rules) == ("ko", "numbering"):
        rules = "cardinal-sinokorean"
    try:
        with _LOCK:
            words = _engine(language).format_number(number, ruleset_names=[f"spellout-{rules}"]).text
    except RbnfError:  # Some languages' rules stop short of the largest numbers.
        return spell_digits(str(number), language) if len(str(number)) > 1 else str(number)
    return " ".join(words.replace("\u200b", "").replace("〇", "零").split())


def spell_digits(digits: str, language: str) -> str:
    gap = "" if language in UNSPACED_NUMBERS else " "
    return gap.join(spell(int(digit), language) for digit in digits if digit.isdecimal())


def is_code(digits: str) -> bool:
    """Whether it is read digit by digit: it is very long, or starts with a zero."""
    return len(digits) > MAX_DIGITS or (len(digits) > 1 and int(digits[0]) == 0)


def roman(text: str) -> int | None:
    if not re.fullmatch(r"(?=.)M{0,3}(?:CM|CD|D?C{0,3})(?:XC|XL|L?X{0,3})(?:IX|IV|V?I{0,3})", text):
        return None
    values = [{"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}[letter] for letter in text]
    return sum(-value if value < after else value for value, after in zip(values, [*values[1:], 0], strict=True))


def vulgar_sides(symbol: str) -> tuple[int, int]:
    """The numerator and the denominator of a `VULGAR` fraction."""
    top, bottom = unicodedata.normalize("NFKC", symbol).split("⁄")
    return int(top), int(bottom)


class Date(NamedTuple):
    year: str
    """As it was written. It may be empty."""
    month: int
    day: int


def date_fields(first: str, second: str, third: str, month_first: bool) -> Date | None:
    """Three numbers as a date, if they can be one. `month_first` decides where either order could be meant."""
    if len(first) == 4:
        date = Date(first, int(second), int(third))
    elif int(second) > 12 or (month_first and int(first) <= 12):
        date = Date(third, int(first), int(second))
    else:
        date = Date(third, int(second), int(first))
    return date if 1 <= date.month <= 12 and 1 <= date.day <= 31 else None


def address_pieces(address: str) -> list[str]:
    """The words, numbers and marks of an `ADDRESS`, without the `https://` that people leave unsaid."""
    pieces = re.findall(r"\d+|[^\W\d_]+|.", re.sub("(?i)^https?://|/$", "", address))
    return ["W W W" if piece == "www" else piece for piece in pieces]
