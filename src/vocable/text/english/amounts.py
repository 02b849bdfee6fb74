"""English counts, years, ordinals, money, measures and fractions, and ranges of them."""

import re

from vocable.text.english import numbers as say
from vocable.text.english import words as en
from vocable.text.english.dates import YEAR
from vocable.text.english.numbers import AMOUNT
from vocable.text.english.tokens import Token, is_amount, is_month
from vocable.text.numbers import VULGAR

_SIGN = "|".join(map(re.escape, sorted(en.CURRENCIES, key=len, reverse=True)))
_SCALE = "|".join(en.SCALES)
_PRICE = re.compile(
    rf"(?P<sign>{_SIGN})(?:(?P<low>{AMOUNT})(?P<low_scale>{_SCALE})?[-–](?P=sign)?)?(?P<amount>{AMOUNT})"
    rf"(?P<scale>{_SCALE})?(?P<plus>\+)?(?:/(?P<per>[A-Za-z]+[²³]?))?"
)
_MEASURE = re.compile(rf"(?:(?P<low>{AMOUNT})%?[-–])?(?P<amount>{AMOUNT})(?P<hyphen>-?)(?P<suffix>\D.*)?")
_FRACTION = re.compile(
    r"(?:(?P<whole>\d+)-)?(?P<top>[1-9]\d{0,8})[/⁄](?P<bottom>[1-9]\d{0,8})(?i:st|nd|rd|ths?)?(?P<inch>\")?"
)
_NO_FRACTIONS = ("9/11", "24/7", "50/50", "20/20")


def _is_attributive(first: Token, last: Token) -> bool:
    """As in "a 5 km walk", where the unit takes no plural."""
    return first.last.lower() in ("a", "an") and last.next.isalpha()


def whole_number(token: Token) -> str:
    """A year or a count."""
    value = int(token.core)
    if token.next == "s" and re.fullmatch(r"(?:1[5-9]|20)\d0", token.core):
        token.after.core = ""
        return say.decade(token.core)
    if len(token.core) == 4 and 1000 < value < 2100 and (token.next == "in" or not say.unit(token.next, True)):
        is_dated = is_month(token.before.core) or (token.before.core[:1].isdigit() and is_month(token.before.last))
        counts = re.fullmatch(r"[a-z]{2,}[^siu]s|people|men|women|children|feet", token.next) and token.next != "was"
        if is_dated or token.last.lower() in en.BEFORE_YEARS or (value >= 1100 and not counts):
            return say.year(value)
    return say.amount(token.core)


def _range(low: str, high: str, may_be_years: bool) -> str:
    if may_be_years and re.fullmatch(YEAR, low) and re.fullmatch(rf"{YEAR}|\d\d", high):
        return f"{say.year(int(low))} to {say.written_year(high)}"
    is_code = len(low) > 2 and len(high) == 1 and low.isdecimal()
    return f"{say.amount(low)} {'dash' if is_code else 'to'} {say.amount(high)}"


def money(token: Token, text: str) -> str | None:
    match = _PRICE.fullmatch(text)
    if not match:
        return None
    sign = match["sign"]
    scale = en.SCALES.get(match["scale"], "")
    if not scale and (token.next.lower() in en.SCALE_WORDS or token.next in en.SCALES):
        name = say.currency(sign, not _is_attributive(token, token.after))
        token.after.spoken = f"{en.SCALES.get(token.next, token.next)} {name}"
        return _range(match["low"], match["amount"], False) if match["low"] else say.amount(match["amount"])
    many = not _is_attributive(token, token)
    words = say.money(sign, match["amount"], scale, many)
    if match["low_scale"]:
        words = f"{say.amount(match['low'])} {en.SCALES[match['low_scale']]} to {words}"
    elif match["low"]:
        has_cents = "." in match["low"] and not scale
        words = f"{say.money(sign, match['low'], '', many) if has_cents else say.amount(match['low'])} to {words}"
    if match["plus"]:
        words += " plus"
    if match["per"]:
        token.drop_dot()
        words += f" per {say.divisor(match['per']) or match['per']}"
    return words


def currency_before(token: Token) -> str | None:
    """A sign or a code that stands apart is moved onto its amount, and so is silent itself."""
    is_short = token.core == "Rs" and token.trail == "."
    if token.core not in en.CURRENCIES or (token.trail and not is_short) or not re.fullmatch(AMOUNT, token.after.core):
        return None
    token.trail = ""
    token.after.core = token.core + token.after.core
    return ""


def fraction(token: Token, text: str) -> str | None:
    if re.fullmatch(f"[{VULGAR}]", text):
        return say.vulgar_fraction(text, token.last.isdecimal())
    match = _FRACTION.fullmatch(text)
    if not match or text in _NO_FRACTIONS or re.fullmatch(YEAR, match["top"]):
        return None
    top = int(match["top"])
    bottom = int(match["bottom"])
    after_whole = bool(match["whole"]) or token.last.isdecimal()
    if top < bottom < 1000 and top < 100:
        words = say.fraction(top, bottom, after_whole)
    else:
        between = "out of" if top == bottom else "over"
        words = f"{'and ' * after_whole}{say.amount(match['top'])} {between} {say.amount(match['bottom'])}"
    words += " inch" * bool(match["inch"])
    return f"{say.amount(match['whole'])} {words}" if match["whole"] else words


def _side(length: str) -> str:
    """Of a rectangle: 1920 by 1080 is said in pairs."""
    return say.pairs(length) if re.fullmatch(r"[1-9]\d{3}", length) else say.amount(length)


def arithmetic(text: str) -> str | None:
    """An ordinal, a ratio, a size, a height, or a number in scientific notation."""
    if match := re.fullmatch(r"(\d[\d,]*)(?i:st|nd|rd|th)", text):
        return say.nth(match[1])
    if match := re.fullmatch(r"(\d+):(\d+)", text):
        return f"{say.amount(match[1])} to {say.amount(match[2])}"
    if match := re.fullmatch(rf"({AMOUNT}(?:x{AMOUNT}){{1,2}})([a-z]*)", text):
        sides = (_side(side) for side in match[1].split("x"))
        return f"{' by '.join(sides)} {say.unit(match[2], True) or match[2]}".strip()
    if match := re.fullmatch(r"(\d)['’](\d\d?)\"?", text):
        return f"{say.amount(match[1])} foot {say.amount(match[2])}"
    if match := re.fullmatch(r"(\d(?:\.\d+|(?=[eE][-−+])))[eE]([-−+]?)0*(\d{1,3})", text):
        sign = "minus " if match[2] in ("-", "−") else ""
        return f"{say.amount(match[1])} times ten to the power of {sign}{say.amount(match[3])}"
    return None


def measure(token: Token, text: str) -> str | None:
    """An amount or a range, and the unit that is joined to it if it has one."""
    match = _MEASURE.fullmatch(text)
    if not match:
        return None
    amount = match["amount"]
    suffix = match["suffix"] or ""
    has_unit = bool(suffix) or (token.next != "in" and bool(say.unit(token.next, True)))
    words = _range(match["low"], amount, not has_unit) if match["low"] else say.amount(amount)
    if not suffix:
        return words
    if suffix in en.CENTS and not match["low"]:
        return say.money(suffix, amount, "", not _is_attributive(token, token))
    if suffix[0] == "/":
        divisor = say.divisor(suffix[1:])
        return divisor and f"{words} per {divisor}"
    name = say.unit(suffix, not (match["hyphen"] or amount == "1" or _is_attributive(token, token)))
    if name:
        token.drop_dot()
        return f"{words} {name}"
    if suffix == "p" and re.fullmatch(r"\d\d?", amount):
        return f"{words} {'penny' if amount == '1' else 'pence'}"
    if suffix in ("k", "M", "bn", "x"):
        return f"{words} {en.SCALES.get(suffix, 'times')}"
    return None


def feet_or_inches(token: Token) -> str | None:
    symbol = {"'": "ft", '"': "in"}.get(token.trail[:1])
    if not symbol or token.is_quoted or not re.fullmatch(AMOUNT, token.core) or re.fullmatch(YEAR, token.core):
        return None
    token.trail = token.trail[1:]
    return f"{say.amount(token.core)} {say.unit(symbol, token.core != '1' and not _is_attributive(token, token))}"


def angle(token: Token, text: str) -> str | None:
    """Degrees, minutes and seconds of arc, and the point of the compass. Without degrees, primes are lengths."""
    match = re.fullmatch(rf"(?:({AMOUNT})°)?(?:({AMOUNT})[′'])?(?:({AMOUNT})[″\"])?([NESW])?", text)
    if not match or not (match[1] or re.search("[′″]", text)):
        return None
    is_arc = match[1] or any("°" in earlier.core for earlier in token.earlier(2))
    counts = zip(match.groups(), ("°", "min", "s") if is_arc else ("°", "ft", "in"), strict=False)
    many = not _is_attributive(token, token)
    words = [f"{say.amount(count)} {say.unit(symbol, many and count != '1')}" for count, symbol in counts if count]
    return " ".join([*words, en.COMPASS[match[4]]] if match[4] else words)


def after_number(token: Token) -> str | None:
    """A unit that is a word of its own."""
    number = token.before
    if number.trail:
        return None
    if token.core in en.COMPASS and number.core.endswith(("°", "′", "″")):
        return en.COMPASS[token.core]
    if number.core in en.SCALE_WORDS and is_amount(number.last):
        return None if token.core in ("in", "s") else say.unit(token.core, True)
    if not (is_amount(number.core) or re.fullmatch(r"[\d:.x–-]+\d", number.core)):
        return None
    if token.core == "x" and is_amount(token.next):
        return "times" if token.after.next == "=" else "by"
    divisor = say.divisor(token.core[1:]) if token.core[0] == "/" else None
    if divisor:
        return f"per {divisor}"
    if token.core == "in" and not (token.dotted and token.after.core):
        return None
    is_part = re.fullmatch(rf"\d/\d|[{VULGAR}]", number.core) and not is_amount(number.last)
    many = not (number.core in ("1", "-1") or is_part or _is_attributive(number, token))
    shape = {"sq": "square", "cu": "cubic", "fl": "fluid"}.get(token.core)
    name = shape and say.unit(token.after.core, many)
    if name:
        token.after.spoken = name
        token.after.drop_dot()
        return shape
    return say.unit(token.core, many)
