"""English normalisation: each written word becomes spoken words, by its form and by its neighbours.

This module orders the rules, and has those for letters and marks. The rest are in `amounts`, `dates` and `codes`.
"""

import re
from collections.abc import Iterator

from vocable.text.english import amounts, codes, dates
from vocable.text.english import numbers as say
from vocable.text.english import words as en
from vocable.text.english.tokens import LONGEST_FORM, Token, is_amount, is_month
from vocable.text.numbers import VULGAR, roman

_INNER_BREAK = re.compile(
    r"(?<=[—…])(?![—…])|(?<=--)(?!-)|(?<=\.\.\.)(?!\.)|(?<=[a-z][,;])(?=\d)|(?<=[?!])(?=-?\d)|(?<=\d,)(?=[a-z]{2})"
    r"|(?<=\+\d)(?=\()"
)
_OPENERS = "\"'“‘„«([{¿¡"
_CLOSERS = "\"'”’»)]}.,;:!?…—-"
_SHORT_FORMS = frozenset(
    short.lower()
    for table in (en.TITLES, en.STREETS, en.BEFORE_NUMBERS, en.ABBREVIATIONS, en.SHORT_MONTHS, en.SHORT_DAYS)
    for short in table
) | {word.lower() for word in (*en.KEYS, *en.TIME_ZONES, *en.CURRENCIES)}
_SIGNS = {
    "+": "plus", "-": "minus", "−": "minus", "±": "plus or minus", "~": "about", "#": "number", "<": "less than",
    ">": "more than",
}  # fmt: skip
_ARROWS = (">", "›", "»", "→", "->", "⇒", "=>")


def _token(text: str) -> Token:
    body = text.lstrip(_OPENERS)
    core = body.rstrip(_CLOSERS).replace("º", "°")
    if core[:1].isdecimal() and re.fullmatch(r"\d['’/]\d\d?\"", body[: len(core) + 1]):
        core += '"'
    return Token(text[: len(text) - len(body)], core, body[len(core) :])


def _tokens(word: str) -> list[Token]:
    if word.isalpha() and word.isascii():
        return [Token("", word)]
    pieces = [word] if "://" in word else _INNER_BREAK.split(word)
    return [_token(piece) for piece in pieces if piece]


def _link(tokens: list[Token]) -> None:
    edge = Token()
    edge.before = edge.after = edge
    for before, token, after in zip([edge, *tokens], tokens, [*tokens[1:], edge], strict=False):
        token.before = before
        token.after = after
    all_capitals = not any(token.core != token.core.upper() for token in tokens)
    # A quotation that an earlier sentence opened is closed in this one's last word.
    is_quoted = len(tokens) > 1 and bool(tokens[-1].trail.strip(".!?,")) and not any(token.lead for token in tokens)
    for token in tokens:
        is_quoted = is_quoted or bool(token.lead)
        token.is_quoted = is_quoted
        if not token.core.isupper():
            continue
        neighbours = [other.core for other in (token.before, token.after) if other.core.isupper() and other.core != "I"]
        in_run = any((len(word) >= 5 and word.isalpha()) or word in en.SHORT_WORDS - {"A"} for word in neighbours)
        token.shouted = in_run or (all_capitals and (len(tokens) > 1 or len(token.core) > 3))


def _abbreviation(token: Token) -> str | None:
    core = token.core.capitalize() if token.shouted or is_month(token.core) else token.core
    short = core.lower()
    after = token.after
    is_dotless = core in en.DOTLESS or short in en.DOTLESS or core in en.SHORT_MONTHS or core in en.SHORT_DAYS
    if not (token.dotted or is_dotless):
        return None
    follows_name = token.last[:1].isdigit() or (token.before.named and token.last not in ("", *en.STARTERS))
    is_title = core in en.TITLES and after.named and token.trail in ("", ".")
    if core in en.STREETS and follows_name and not (is_title and not token.last[:1].isdigit()):
        return en.STREETS[core]
    if is_title or core in ("Mr", "Mrs", "Dr", "Prof"):
        return en.TITLES[core]
    if core in en.SHORT_MONTHS and (after.core[:1].isdigit() or token.last[:1].isdigit()):
        return en.SHORT_MONTHS[core]
    if core in en.SHORT_DAYS and (is_month(after.core) or (after.core[:1].isdigit() and token.last != "the")):
        return en.SHORT_DAYS[core]
    counts = after.core[:1].isdigit() or (len(after.core) > 1 and roman(after.core))
    if short in en.BEFORE_NUMBERS and token.trail == "." and counts and (short == "ext" or not is_amount(token.last)):
        return en.BEFORE_NUMBERS[short]
    return en.ABBREVIATIONS.get(short)


def _initials(token: Token) -> str | None:
    """Letters with full stops, which make no pause."""
    is_initial = re.fullmatch("[A-Z]", token.core) and token.trail == "." and not _roman(token)
    if not (is_initial or re.fullmatch(r"(?:[A-Za-z]\.)+[A-Za-z]", token.core)):
        return None
    numbers_item = token.core in "ABCD" and not token.before.core and len(token.after.core) != 1
    if not numbers_item:
        token.drop_dot()
    return token.core.upper().replace(".", " ")


def _list_numeral(token: Token) -> str | None:
    """As in "(iv)". Alone, "(i)" may be a letter, and "(x)" a variable."""
    value = roman(token.core.upper()) if token.trail.startswith(")") and not token.core.strip("ivx") else None
    if not value or not (token.lead or not token.last):
        return None
    is_first = token.core == "i" and (not token.before.core or any(later.core == "ii" for later in token.later(40)))
    return say.amount(str(value)) if len(token.core) > 1 or is_first else None


def _roman(token: Token) -> str | None:
    if token.core[:1] not in "IVXLCDMivxlcdm":
        return None
    numeral = re.sub(r"['’][sS]$", "", token.core)
    possessive = token.core[len(numeral) :]
    cue = token.last.lower()
    value = roman(numeral.upper() if cue in ("chapter", "part", "volume", "act", "scene") else numeral)
    if not value or (numeral.islower() and (numeral == "i" or numeral.strip("ivx"))):
        return None
    if len(numeral) > 3 and 1400 < value < 2100 and numeral.isupper():
        return say.year(value)
    before = token.before
    is_small = not numeral.strip("IVXivx")
    if not before.core:
        is_alone = not token.after.core or token.dotted
        return say.amount(str(value)) if is_alone and is_small and len(numeral) > 1 else None
    is_pronoun = numeral == "I" and token.next != ""
    if cue in en.NUMBERED and (is_small or len(numeral) > 1):
        is_title = before.named and (cue not in ("book", "mark", "war") or before.last.lower() == "world")
        return say.amount(str(value)) + possessive if not is_pronoun or (is_title and not token.shouted) else None
    if not (is_small and before.named and not before.trail):
        return None
    is_ruler = before.last.lower() in en.RULERS
    if len(numeral) == 1 and token.trail == "." and token.after.named and not is_ruler:  # A middle initial.
        return None
    if is_ruler or (before.core.capitalize() in en.REGNAL_NAMES and not (is_pronoun and before.before.core)):
        return f"the {say.ordinal(value)}{possessive}"
    return say.amount(str(value)) + possessive if len(numeral) > 1 and before.core not in en.STARTERS else None


def _capitals(token: Token) -> str | None:
    """A word in capitals, in lower case unless it may be initials: phonemizers and models spell capitals out."""
    core = token.core
    if re.fullmatch(r"I['’][A-Z]+", core):
        return core.capitalize()
    if not core.isupper() or core in en.INITIALISMS or re.fullmatch(r"I|.*\..*", core):
        return None
    if len(core) == 1 and not token.next:  # A letter's name.
        return None
    if re.search(r"[\d&#%$/]", core) and not re.search("[A-Z]{5}", core):  # A code, such as BA2490.
        return None
    is_stressed = len(core) > 1 and core in en.SHORT_WORDS and core not in ("IT", "WHO")
    if not (token.shouted or len(core) >= 5 or is_stressed) or not re.search("[AEIOUY]", core):
        return None
    return codes.pieces(core.lower() if token.before.core else core.capitalize())


def _is_in_menu_path(arrow: Token) -> bool:
    """As in "File > Save", and not in "x > y" or "London → Paris"."""
    before = arrow.before.core
    after = arrow.after.core
    if len(before) < 2 or len(after) < 2 or not re.search("[A-Za-z]", before + after):
        return False
    earlier = list(arrow.earlier(10))
    if any(token.core.lower() in ("if", "when", "while", "where") for token in earlier[:3]):
        return False
    if any(token.core.lower() in en.MENU_WORDS for token in earlier):
        return after[0].isalpha() or any(token.core == arrow.core for token in earlier)
    return arrow.core in ">›" and before[0].isalpha() and after[0].isupper()


def _mark_between(token: Token) -> str | None:
    """A dash, an arrow or a comparison that stands between two words."""
    mark = token.core or token.trail
    if mark in _ARROWS and _is_in_menu_path(token):
        token.trail = token.trail if token.core else ""
        token.before.trail = token.before.trail or ","
        return ""
    if mark in ("<", ">") and token.before.core and token.after.core:
        return "is less than" if mark == "<" else "is greater than"
    if mark not in ("-", "–") or not re.match(r"[$£€]?\d", token.after.core):
        return None
    follows_time = re.search(rf"\d ?{dates.HALF_DAY}$", f"{token.before.last} {token.last}")
    if not (follows_time or re.fullmatch(r"[$£€]?\d[\d.,:/]*(?:%|s|st|nd|rd|th)?", token.last)):
        return None
    token.trail = token.trail if token.core else ""
    return "minus" if token.after.next == "=" else "to"


def _one_number(token: Token, text: str, day_first: bool) -> str | None:
    return (
        dates.time(token, text)
        or dates.duration(text)
        or dates.date(token, text, day_first)
        or dates.period(token, text)
        or codes.product_name(token, text)
        or codes.dotted_number(text)
        or amounts.money(token, text)
        or amounts.fraction(token, text)
        or amounts.arithmetic(text)
        or amounts.angle(token, text)
        or amounts.measure(token, text)
    )


def _number(token: Token, text: str, day_first: bool) -> str | None:
    """A word with digits that has a form of its own, or is a range of two that have."""
    if text[0] in _SIGNS and re.match(r"[$£€¥₹]?\.?\d", text[1:]):
        return f"{_SIGNS[text[0]]} {_number(token, text[1:], day_first) or codes.pieces(text[1:])}"
    if re.fullmatch(r"[\d.+*×/-]+=-?[\d.]+", text):
        return codes.pieces(text.replace("-", "−").replace("/", "÷"))
    words = _one_number(token, text, day_first)
    if words:
        return words
    ends = re.fullmatch(r"([$£€]?\d[^-–]*?)\.?[-–]['’]?([$£€]?\d[^-–]*)", text)
    if not ends:
        return None
    start = _one_number(token, ends[1], day_first)
    end = start and _one_number(token, ends[2], day_first)
    return end and f"{start} to {end}"


def _with_digits(token: Token, day_first: bool) -> str | None:
    if token.trail == "-" and is_amount(token.after.core) and token.after.next == "=":
        token.trail = " minus"
    words = codes.digit_code(token) or amounts.feet_or_inches(token) or dates.days_of_month(token, token.core)
    if words:
        return words
    return amounts.whole_number(token) if token.core.isdecimal() else _number(token, token.core, day_first)


def _is_plain(token: Token) -> bool:
    """Whether it is an ordinary word, which no rule can apply to."""
    word = token.core
    if not word.isalpha() or not (word.islower() or word[1:].islower()):
        return False
    follows_number = token.before.core[-1:].isnumeric() or token.before.core in en.SCALE_WORDS
    return not follows_number and word.lower() not in _SHORT_FORMS and bool(word.strip("ivx"))


def _spoken(token: Token, day_first: bool) -> str:
    if _is_plain(token):
        return token.core
    if len(token.core) > LONGEST_FORM:
        return codes.pieces(token.core)
    if not token.core[:1].isalnum() or token.core in en.CURRENCIES:
        words = _mark_between(token)
        if words is None:
            words = amounts.currency_before(token)
        if words is not None or not token.core:
            return words or ""
    words = codes.street_address(token)
    if not words and not token.core[0].isdecimal():
        words = (
            dates.after_time(token) or amounts.after_number(token) or dates.names_range(token) or _abbreviation(token)
        )
    if words:
        token.drop_dot()
        return words
    if re.search(rf"[\d{VULGAR}]", token.core):
        words = codes.web_address(token) or _with_digits(token, day_first)
    else:
        words = _initials(token) or codes.web_address(token) or _list_numeral(token) or _roman(token)
    return words or _capitals(token) or codes.pieces(token.core)


def read_english(sentence: str, day_first: bool) -> Iterator[tuple[str, str]]:
    """Each word of a sentence, as written and as spoken. `day_first` says how to take 3/4/2025."""
    words = [(word, _tokens(word)) for word in sentence.split()]
    sentence_tokens = [token for _, tokens in words for token in tokens]
    _link(sentence_tokens)
    for token in sentence_tokens:
        token.spoken = token.spoken or _spoken(token, day_first)
    for word, tokens in words:
        yield word, "".join(f"{token.lead}{token.spoken}{token.trail}" for token in tokens)
