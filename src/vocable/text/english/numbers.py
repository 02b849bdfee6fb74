"""How English says what is written in digits: amounts, money, units, years, times and fractions."""

from vocable.text.english import words as en
from vocable.text.languages import ENGLISH
from vocable.text.numbers import MAX_DIGITS, is_code, spell, spell_digits, vulgar_sides

AMOUNT = r"(?:(?:[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}|\d+)(?:\.\d+)?|\.\d+)"
_UNITS_IN_ANY_CASE = {
    symbol.lower(): words for symbol, words in en.UNITS.items() if not words.startswith(("pico", "nano"))
}
_CASELESS = ("KG", "KM", "mb", "gb", "tb", "kb", "hz", "kw", "KW", "kv", "db")
"""The units of two letters whose case people get wrong, with no other meaning."""
_LONGEST_COUNT = 9
"""More digits than this, with no commas, are a code."""


def ordinal(number: int) -> str:
    return spell(number, ENGLISH, "ordinal")


def year(number: int) -> str:
    return spell(number, ENGLISH, "numbering-year").replace("oh-", "oh ")


def written_year(text: str) -> str:
    """Of four digits, or of the last two."""
    return f"oh {digits(text[1:])}" if text[0] == "0" else year(int(text))


def digits(text: str) -> str:
    return spell_digits(text, ENGLISH)


def amount(text: str) -> str:
    """Return the words of an `AMOUNT`."""
    whole, point, decimals = text.partition(".")
    ungrouped = whole.replace(",", "")
    if not whole or is_code(ungrouped) or (whole == ungrouped and len(whole) > _LONGEST_COUNT):
        words = digits(whole)
    else:
        words = spell(int(ungrouped), ENGLISH)
    return f"{words} point {digits(decimals)}".strip() if point else words


def nth(text: str) -> str:
    """Return the ordinal of the digits of `21st`."""
    whole = text.replace(",", "")
    return ordinal(int(whole)) if len(whole) <= MAX_DIGITS else digits(whole)


def plural(words: str) -> str:
    """Of a unit: its noun is the last word, but in "mile per hour", "degree Celsius" and "millimeter of mercury"."""
    names = words.split()
    is_noun_first = names[0] in ("degree", "per") or names[1:2] in (["per"], ["of"])
    place = 0 if is_noun_first else -1
    noun = names[place]
    if noun not in en.UNCOUNTED and not noun.endswith("hertz"):
        names[place] = en.PLURALS.get(noun, noun + "s")
    return " ".join(names)


def pairs(text: str) -> str:
    """708 is "seven oh eight", and 1211 "twelve eleven"."""
    head = int(text[:-2])
    tail = int(text[-2:])
    if not tail or (len(text) == 4 and head % 10 == 0 and tail < 10):
        return year(int(text))
    return f"{spell(head, ENGLISH)} {'oh ' * (tail < 10)}{spell(tail, ENGLISH)}"


def decade(text: str) -> str:
    words = year(int(text))
    return words[:-1] + "ies" if words.endswith("y") else words + "s"


def fraction(top: int, bottom: int, after_whole: bool = False) -> str:
    name = {2: "half", 4: "quarter"}.get(bottom) or ordinal(bottom).removeprefix("one ")
    count = "a" if top == 1 and after_whole and name[0] != "e" else spell(top, ENGLISH)
    return f"{'and ' * after_whole}{count} {name if top == 1 else plural(name)}"


def vulgar_fraction(symbol: str, after_whole: bool) -> str:
    return fraction(*vulgar_sides(symbol), after_whole)


def unit(symbol: str, many: bool) -> str | None:
    """The words for `km`, `m²` or `km/h`, or None if it is no unit."""
    top, slash, bottom = symbol.partition("/")
    if slash:
        above = unit(top, many)
        below = divisor(bottom) or (bottom.isalpha() and bottom)
        return f"{above} per {below}" if above and below else None
    power = {"²": "square ", "2": "square ", "³": "cubic ", "3": "cubic "}.get(symbol[-1:], "")
    name = symbol[:-1] if power else symbol
    # Of two letters, MB and mb, or MM and mm, differ.
    is_any_case = len(name) > 2 or name in _CASELESS or (len(name) == 2 and name.istitle() and name.lower() in en.UNITS)
    words = en.UNITS.get(name) or (_UNITS_IN_ANY_CASE.get(name.lower()) if is_any_case else None)
    return words and power + (plural(words) if many else words)


def divisor(symbol: str) -> str | None:
    """The words for a unit after a slash."""
    if symbol in ("s2", "s²"):
        return "second squared"
    return None if "/" in symbol else unit(symbol, False) or en.PERIODS.get(symbol)


def currency(sign: str, many: bool) -> str:
    return plural(en.CURRENCIES[sign]) if many else en.CURRENCIES[sign]


def money(sign: str, text: str, scale: str, many: bool) -> str:
    """`scale` is a word such as million, or empty. Not `many` is for "a five dollar bill"."""
    whole, _, cents = text.partition(".")
    cents = cents[:2] + cents[2:].rstrip("0")
    cent = en.CENTS.get({"dollar": "$", "euro": "€", "pound": "£"}.get(en.CURRENCIES[sign].split()[-1], sign))
    if scale or len(cents) > 2 or (cents and not cent):
        return " ".join(filter(None, [amount(text), scale, currency(sign, many)]))
    count = int(cents.ljust(2, "0"))
    words = f"{amount(whole or '0')} {currency(sign, many and whole != '1')}"
    if not (cent and count):
        return words
    small = f"{spell(count, ENGLISH)} {plural(cent) if many and count > 1 else cent}"
    return f"{words} {small}" if whole.strip("0") else small


def clock(hours: int, minutes: int, has_half: bool) -> str:
    """`has_half` tells that a.m. or p.m. follows."""
    hour = spell(hours, ENGLISH)
    if not minutes:
        return hour if has_half else f"{hour} o'clock" if 0 < hours <= 12 else f"{hour} hundred"
    return f"{hour} {'oh ' * (minutes < 10)}{spell(minutes, ENGLISH)}"
