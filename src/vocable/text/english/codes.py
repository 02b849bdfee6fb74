"""English words that name and do not count: phone numbers, PINs, street and web addresses, versions and serials."""

import re
import unicodedata

from vocable.text.english import numbers as say
from vocable.text.english import words as en
from vocable.text.english.dates import numeric_date
from vocable.text.english.numbers import AMOUNT
from vocable.text.english.tokens import Token, is_month
from vocable.text.numbers import ADDRESS, VULGAR, address_pieces

_ADDRESS = re.compile(ADDRESS)
_DOMAIN = re.compile(r"[a-z][\w-]{2,}(?:\.[\w-]+)*\.(?P<ending>[a-z]{2,3})(?:/.*)?")
_PATH = re.compile(r"[A-Z]:\\\S+|[~.]?(?:/[\w.-]+){2,}/?")
_DIGIT_GROUP = re.compile(r"[+#]?\d[\d)-]*")
_PHONE_NUMBER = re.compile(r"(?:\+?\d{1,3}[-.])?\d{3}(?:[-.]|\)-?)\d{3}[-.]\d{4}|\d{3}-(?!\d\d00)\d{4}|\+\d{7,}")
_GROUPINGS = ([3, 3, 4], [3, 2, 4], [4, 4, 4, 4], [1, 3, 3, 4], [3, 3, 4, 4])
"""The digits in each group of a phone, social security or card number."""
_FILLERS = ("is", "was", "number", "no", "me", "us", "on", "at", "in", "with", "or", "")
"""They may stand between a code and the word that announces it."""
_EMERGENCY_NUMBERS = ("911", "999", "112", "111", "101", "311", "411", "988")
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_PIECE = re.compile(
    rf"<[\w|/-]{{1,40}}>|{'|'.join(en.OPERATORS)}|⁻?[{_SUPERSCRIPTS}]+|\b(?:{'|'.join(en.KEYS)})\b"
    rf"|[{''.join(en.CENTS)}]{AMOUNT}(?![A-Za-z\d])|{AMOUNT}(?:st|nd|rd|th)?(?![a-z\d])|\d+(?:\.\d+)?"
    rf"|[{VULGAR}{''.join(en.SYMBOLS)}/_|#^\\]"
)
_DECADE = re.compile(r"(1[5-9]\d0|20\d0|(?<=[a-z]-)[1-9]0|(?<=-['’])[1-9]0)['’]?s\b")


def _digit_groups(text: str) -> str:
    sign = {"+": "plus ", "#": "number "}.get(text[0], "")
    return sign + ", ".join(map(say.digits, re.findall(r"\d+", text)))


def _is_announced(first: Token, last: Token, size: int) -> bool:
    """Whether the words around `size` digits, from `first` to `last`, show that they are a code."""
    earlier = [token.core.lower() for token in first.earlier(8)]
    cue = next((word for word in earlier[:4] if word not in _FILLERS and word not in _EMERGENCY_NUMBERS), "")
    if cue == "ending":
        return size == 4 and not {"card", "account", "number", "visa", "mastercard", "phone"}.isdisjoint(earlier)
    if earlier[0] == "in":  # A year.
        return False
    if cue in en.SECRETS and cue != "code":
        return size >= 3
    if last.next.endswith("s") and last.next not in ("is", "was", "as"):  # It counts something.
        return False
    if first.core in _EMERGENCY_NUMBERS and cue in ("call", "called", "dial", "dialed", "dialled", "ring"):
        return last.next != "people"
    if cue in en.BEFORE_CODES:
        return size >= en.BEFORE_CODES[cue]
    if earlier[0] == "to" and "text" in earlier[:4]:
        return size in (5, 6)
    if not 4 <= size <= 8:
        return False
    if earlier[0] in ("is", "was") or first.before.trail == ":":
        return not en.SECRETS.isdisjoint(earlier)
    later = [token.core.lower() for token in last.later(6)]
    return later[0] in ("is", "as") and later[1] in ("your", "the", "my") and not en.SECRETS.isdisjoint(later)


def digit_code(token: Token) -> str | None:
    """A phone number, a PIN or a card's number, which may run over several words, digit by digit."""
    if _PHONE_NUMBER.fullmatch(token.core):
        return _digit_groups(token.core)
    if match := re.fullmatch(r"(1-)?(8\d\d)-([A-Z\d-]*[A-Z][A-Z\d-]*)", token.core):
        return f"{'one, ' * bool(match[1])}{say.pairs(match[2])}, {pieces(match[3].lower())}"
    if not _DIGIT_GROUP.fullmatch(token.core):
        return None
    groups = [token]
    while len(groups) < 7 and groups[-1].trail in ("", ")") and _DIGIT_GROUP.fullmatch(groups[-1].after.core):
        groups.append(groups[-1].after)
    sizes = [len(piece) for group in groups for piece in re.findall(r"\d+", group.core)]
    is_dialled = sum(sizes) >= 8 and len(sizes) > 1 and (token.core[0] in "0+" or token.lead.endswith("("))
    is_dialled = is_dialled and not re.fullmatch(r"[12]\d{3}-[12]\d{3}", token.core)
    is_grouped = sizes in _GROUPINGS or (token.core.count("-") > 1 and sum(sizes) > 8)
    is_postcode = sizes in ([5], [5, 4]) and _is_state(token.before)
    is_numbered = token.core[0] == "#" and sum(sizes) > 4
    if not (is_dialled or is_grouped or is_postcode or is_numbered or _is_announced(token, groups[-1], sum(sizes))):
        return None
    if numeric_date(token.core, False):
        return None
    for group in groups:
        group.lead = "" if ")" in group.core else group.lead
        group.spoken = _digit_groups(group.core) + "," * (group is not groups[-1] and not group.trail)
    return token.spoken


def _street_kind(token: Token) -> str | None:
    name = token.core.capitalize()
    return en.STREETS.get(name) or (name if name in en.STREETS.values() and token.named else None)


def _is_name(token: Token) -> bool:
    """Of a street: a word with a capital, or an ordinal."""
    return (token.named and token.core not in en.STARTERS) or bool(re.fullmatch(r"\d+(?:st|nd|rd|th)", token.core))


def _street_follows(token: Token) -> bool:
    """As "N 1st St" or "Elm Street" does."""
    for place, later in enumerate(token.later(4)):
        if later.before.trail not in ("", "."):
            return False
        if place and _street_kind(later):
            return True
        if not _is_name(later):
            return False
    return False


def _has_house_number(street: Token) -> bool:
    """Whether a number and a name come before `street`."""
    for place, earlier in enumerate(street.earlier(4)):
        if re.fullmatch(r"\d+[A-Za-z]?", earlier.core) and not earlier.trail:
            return place > 0
        if not _is_name(earlier) or earlier.trail not in ("", "."):
            return False
    return False


def _is_state(token: Token) -> bool:
    """After a town, and with a street before it or a ZIP code after it."""
    if token.core not in en.STATES or not token.before.named:
        return False
    if token.trail in ("", ",") and re.fullmatch(r"\d{5}(?:-\d{4})?", token.after.core):
        return token.before.trail == "," or token.core not in ("ID", "IN", "OR", "OK")
    return token.before.trail == "," and any(map(_street_kind, token.before.earlier(3)))


def street_address(token: Token) -> str | None:
    """A house's number, a point of the compass, the kind of a street, or a state."""
    house = re.fullmatch(r"([1-9]\d{2,3})([A-Z]?)", token.core)
    if house and _street_follows(token):
        return f"{say.pairs(house[1])} {house[2]}".strip()
    if token.core in en.COMPASS:
        opens = token.last.isdecimal() or (token.after.core[:1].isdigit() and not token.before.named)
        closes = token.last and _street_kind(token.before) and _has_house_number(token.before)
        if closes or (opens and _street_follows(token)):
            return en.COMPASS[token.core]
    if token.core.capitalize() in en.STREETS and _has_house_number(token) and not is_month(token.last):
        return en.STREETS[token.core.capitalize()]
    return en.STATES[token.core] if _is_state(token) else None


def web_address(token: Token) -> str | None:
    """A web or mail address, a file's path, a hashtag or a user's handle."""
    if token.core.isalnum():
        return None
    tag = re.fullmatch(r"([#@])([^\W\d]\w*)", token.core)
    if tag and not re.fullmatch(r"#(?=.*\d)[\da-fA-F]{6}", token.core):
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", tag[2]).replace("_", " underscore " if tag[1] == "@" else " ")
        return f"{'hashtag' if tag[1] == '#' else 'at'} {pieces(name)}"
    address = token.core.removeprefix("mailto:")
    match = _ADDRESS.fullmatch(address) or _DOMAIN.fullmatch(address) or _PATH.fullmatch(address)
    if not match or (match.lastgroup and match["ending"] in en.FUNCTION_WORDS):  # Else a space was left out.
        return None
    words = (
        say.digits(piece) if piece.isdecimal() and len(piece) > 2 else en.IN_ADDRESSES.get(piece, piece)
        for piece in address_pieces(address)
    )
    return pieces(" ".join(words))


def dotted_number(text: str) -> str | None:
    """An IP address or a version."""
    if re.fullmatch(r"\d{1,3}(?:\.\d{1,3}){3}", text) and len(text) > 7:
        return " dot ".join(map(say.digits, text.split(".")))
    if match := re.fullmatch(r"(v)?(\d+(?:\.\d+){2,}|(?<=v)\d+(?:\.\d+)?)", text):
        return "version " * bool(match[1]) + " point ".join(map(say.amount, match[2].split(".")))
    return None


def product_name(token: Token, text: str) -> str | None:
    """The names whose digits go in pairs: 401(k) and 1080p."""
    match = re.fullmatch(r"(40[13](?=\(?[kb])|(?:360|480|720|1080|1440|2160)(?=[pi]))\(?([a-z])", text)
    if not match:
        return None
    if "(" in text:
        token.trail = token.trail.removeprefix(")")
    return f"{say.pairs(match[1])} {match[2]}"


def _digits_piece(text: str, before: str) -> str:
    if text[0] == "." and before.isalnum():
        return f"point {say.digits(text)}"
    if text[-1].isalpha():
        return say.nth(text[:-2]) if "." not in text else f"{say.amount(text[:-2])} {text[-2:]}"
    if re.fullmatch(r"(?:1[5-9]|20)\d\d", text):
        return say.year(int(text))
    if re.fullmatch(r"[1-9]\d\d", text) and before.isalpha():  # As in A320.
        return say.pairs(text)
    is_serial = text.isdecimal() and len(text) > (3 if before.isalpha() else 4) and not text.endswith("00")
    return say.digits(text) if is_serial else say.amount(text)


def _symbol_piece(match: re.Match[str], before: str) -> str:
    symbol = match[0]
    if symbol == "/":
        sides = re.findall(r"\w+", match.string.lower()) if len(match.string) < 30 else []
        is_idiom = len(sides) == 2 and all(side in en.FUNCTION_WORDS or side.isdecimal() for side in sides)
        return "" if is_idiom else "slash"
    if symbol == "#":
        return "sharp" if re.match(r"[A-G]#(?!\w\w)", match.string) else "hash"
    if symbol == "^" and before.isalnum():
        return "to the power of"
    return en.OPERATORS.get(symbol) or en.KEYS.get(symbol) or en.SYMBOLS.get(symbol, "")


def _piece(match: re.Match[str]) -> str:
    text = match[0]
    before = match.string[max(0, match.start() - 1) : match.start()]
    if text[0] == "<" and text not in en.OPERATORS:
        return text
    if text[-1] in _SUPERSCRIPTS and text not in en.SYMBOLS:
        power = unicodedata.normalize("NFKC", text)
        words = f"to the power of {'minus ' * (text[0] == '⁻')}{say.amount(power.lstrip('−'))}"
    elif text[0] in en.CENTS and text[1:]:
        words = say.money(text[0], text[1:], "", True)
    elif text[0].isdecimal() or text[0] == ".":
        words = _digits_piece(text, before)
    elif re.match(f"[{VULGAR}]", text):
        words = say.vulgar_fraction(text, before.isdecimal())
    else:
        words = _symbol_piece(match, before)
    return f" {words} "


def pieces(text: str) -> str:
    """Any other word: its numbers and symbols are read where they stand, as in `B2B` and `R&D`."""
    if text.isalpha() and text not in en.KEYS:
        return text
    text = _DECADE.sub(lambda decade: say.decade(decade[1]), text)
    spaced = " ".join(_PIECE.sub(_piece, text).split())
    return re.sub(r" (?=[-–,.:;)'’])|(?<=[-–(]) ", "", spaced) if spaced != text else text
