"""Normalisation outside English: the patterns of the rules, in order. What no rule reads stays as it is.

The rules for abbreviations, symbols and codes are here. The rest are in `amounts`, `ordinals` and `dates`.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

import regex

from vocable.text.languages import UNSPACED
from vocable.text.multilingual import amounts, dates, ordinals
from vocable.text.multilingual.language import Language, Match, folded, language_of, word_after, word_before
from vocable.text.numbers import ADDRESS, VULGAR, address_pieces

_NUMBER = r"(?:[^\D0]\d{0,2}(?: \d{3}(?!\d)){1,7}(?:[.,]\d++)?|\d++(?:[.,٫٬'’]\d++){0,7})"
_WHOLE = r"(?:\d{1,3}(?:[. ]\d{3}){1,4}|\d{1,12})"
_ENDS = rf"(?![\d[\p{{L}}--[{UNSPACED}\p{{Hangul}}]]\p{{M}}])"
_MINUS = r"(?P<minus>(?<![^\s(])[-−])?"
_START = regex.compile(r"(?<![\p{L}\p{M}\d])\S|(?<!\d)\d|[^\w\s]")
_PLAIN_WORD = regex.compile(r"\p{Ll}{5,}+(?= \p{L})")
_SPACED = regex.compile(rf"(?![{UNSPACED}\p{{Hangul}}])[\p{{L}}\p{{M}}\d]")
_NUMBER_AHEAD = regex.compile(
    rf"[^\s\d]{{0,7}} ?[\d{VULGAR}]|[IVX]{{1,7}}\p{{Ll}}{{0,3}}[^\p{{Lu}}\s]\b|\p{{L}}{{3,5}}\.(?<=\d.{{4,12}})"
)

_Read = Callable[[Language, Match], str | None]
"""The words of a match, or None if the rule does not apply after all."""
_Rule = tuple[regex.Pattern[str], _Read]


def _abbreviation(language: Language, match: Match) -> str | None:
    written = match[0].replace(" ", "")
    short = language.short_forms.get(written.lower()) or language.short_forms.get(folded(written).lower())
    if not short or (short[0].isupper() and written[0].islower() and len(short) < 3):
        return None
    if written.isupper() and not short.isupper() and "." not in short:
        return None
    before = word_before(match)
    if len(short) == 2 and short[1] == "." and before.istitle() and len(before) > 4:
        return None  # An initial, between two names.
    is_last = match.end() == len(match.string)
    is_title = short in language.titles
    if is_last and is_title and short in ("on.", "es.", "art.", "M."):
        return None
    goes_on = is_title or short in language.grammar.short_scales
    ends_sentence = is_last or (not goes_on and word_after(match).istitle())
    return language.abbreviations[short] + "." * (ends_sentence and written.endswith("."))


def _address(language: Language, match: Match) -> str | None:
    symbols = language.grammar.symbols
    if not symbols:
        return None
    pieces = address_pieces(match[0])
    return " ".join(language.digits(piece) if piece.isdecimal() else symbols.get(piece, piece) for piece in pieces)


def _symbol(language: Language, match: Match) -> str | None:
    if match[0] in "-−":
        is_sum = match[0] == "−" or "=" in match.string[match.end() : match.end() + 30]
        return language.negative("") if is_sum else None
    return language.grammar.symbols.get(match[0])


def _ip_address(language: Language, match: Match) -> str | None:
    """Unless it is a number in thousands."""
    if amounts.parse(language, match[0]) or "." not in language.grammar.symbols:
        return None
    return f" {language.grammar.symbols['.']} ".join(map(language.whole, match[0].split(".")))


def _is_announced(language: Language, match: Match, size: int) -> bool:
    """Whether the words before `size` digits show that they are a PIN or a phone number."""
    if size < 4:
        return False
    grammar = language.grammar
    before = regex.findall(r"\p{L}+|[\d:]", match.string[max(0, match.start() - 50) : match.start()].lower())
    if not before or regex.match(r" ?[%\p{Sc}]", match.string, pos=match.end()):
        return False
    if before[-1] in grammar.before_codes.split():
        return True
    if language.is_noun(word_after(match)):
        return False
    if before[-1] in (":", *grammar.copulas.split()) and set(before[-5:]) & set(grammar.before_codes.split()):
        return True
    return size >= 7 and bool(set(before[-3:]) & set(grammar.before_phones.split()))


def _digit_code(language: Language, match: Match) -> str | None:
    """A phone number or a PIN."""
    grammar = language.grammar
    text = match[0]
    groups = re.findall(r"\d+", text)
    size = len("".join(groups))
    is_range = len(groups) == 2 and (re.fullmatch(r"[12]\d{3}[-/][12]\d{3}", text) or text.endswith("00"))
    is_dialled = size >= 7 and (text[0] in "+(0" or ("-" in text and not is_range))
    if text[0] == "+" and len(groups) == 1 and len(text) < 10:
        return None
    if not (is_dialled or _is_announced(language, match, size)):
        return None
    said = [
        language.whole(group) if len(group) == 2 and grammar.whole_decimals else language.digits(group)
        for group in groups
    ]
    return f"{grammar.symbols.get('+', '+')} " * (text[0] == "+") + ", ".join(said)


def _ratio(language: Language, match: Match) -> str | None:
    if not language.grammar.ratio:
        return None
    return f"{language.whole(match[1])} {language.grammar.ratio} {language.whole(match[2])}"


def _choice(words: Iterable[str]) -> str:
    """A pattern of any of `words`, the longest first."""
    return "|".join(map(regex.escape, sorted(words, key=len, reverse=True))) or "(?!)"


def _compiled(*rules: tuple[str, _Read]) -> list[_Rule]:
    return [(regex.compile(pattern, regex.V1), read) for pattern, read in rules]


@lru_cache(64)
def _word_rules(language: Language) -> list[_Rule]:
    short = (regex.escape(word).replace(r"\.", r"\. ?").removesuffix(" ?") for word in language.abbreviations)
    return _compiled(
        (rf"(?:{ADDRESS}|@\w{{2,30}}(?:\.\w{{2,30}})?)(?<![.,;:!?)])", _address),
        (rf"(\p{{L}}{{2,3}})\.?[-–](\p{{L}}{{2,3}}){_ENDS}\.?(?=[,:]? (?:\p{{Ll}}{{2,5}} )?\d)", dates.weekdays),
        (rf"(?i:{'|'.join(sorted(short, key=len, reverse=True)) or '(?!)'}){_ENDS}", _abbreviation),
        (r"\p{L}[ʰ-˿ᴬ-ᶿ]{1,4}", _abbreviation),
        (
            rf"(?P<number>[IVXLCDM]{{1,12}}|[ivxlcdm]{{1,12}}){_ENDS}(?!['’-])(?P<dot>\.(?= \p{{Ll}}))?",
            ordinals.roman_numeral,
        ),
        (r"(?<=\d )[-−+=×](?= \d)|(?<=\d)[+=×](?=\d)|\+(?=\d(?![\d ()-]{7}))|(?<= )&(?= )|§", _symbol),
    )


@lru_cache(64)
def _number_rules(language: Language) -> list[_Rule]:
    """They need the CLDR's tables, which are slow to load."""
    grammar = language.grammar
    months = f"{_choice(language.months)}|{_choice(language.short_months)}"
    unit = _choice(language.units)
    number = rf"(?:(?<![-–])(?P<low>{_NUMBER})[-–])?(?P<number>{_NUMBER})"
    # One letter, as in 5 M€, is a scale only in a price.
    short_scales = _choice(short for short in grammar.short_scales if len(short) > 2)
    scale = rf"(?: (?P<scale>(?i:{grammar.scales})|{short_scales}){_ENDS})?"
    price_scales = rf"(?i:{grammar.scales})|{_choice([*grammar.short_scales, *grammar.thousands.split()])}"
    price = rf"{number}(?:,[-–]+)?(?: ?(?P<scale>{price_scales}){_ENDS})?"
    of = rf"(?: {grammar.of})?" if grammar.of else ""
    sign = _choice(language.currencies)
    per = rf"(?:/(?P<per>{unit}|\p{{L}}{{2,20}}){_ENDS})?"
    return _compiled(
        (r"(\d{4})([-/.])(\d\d?)\2(\d\d?)(?![\d]|[-/.]\d)", dates.date),
        (r"(\d\d?)([-/.]) ??(\d\d?)\2 ??(\d{4}|(?<! )\d\d)(?![\d]|[/.]\d|(?<=-\d+)-\d)", dates.date),
        (r"(\d\d?)(\.)(\d\d?)\.(?!\d)()", dates.date),
        (r"\d{1,3}(?:\.\d{1,3}){3}(?![.,]?\d)", _ip_address),
        (r"0\d(?:\.\d\d){4}(?!\d)", _digit_code),
        (r"(?:\+\d{1,3}[ -]?)?(?:\(\d{1,5}\)[ -]?)?\d{1,12}(?:[ /-]\d{1,8}){0,5}(?![.,:]?\d)", _digit_code),
        (
            r"(?P<hours>[01]?\d|2[0-4])"
            r"(?:(?P<mark>[:.u]| ?[hH] ?)(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d)|min)?)?(?![.,:]?\d| min)"
            rf"(?P<word> ?(?i:{grammar.clock_words}){_ENDS})?(?: ?(?P<half>(?i:[ap]))\.? ?(?i:m)\b(?:\.(?=[ ,]))?)?",
            dates.time,
        ),
        (rf"{_MINUS}(?P<sign>{_choice(language.leading_currencies)}) ?{price}{per}", amounts.money),
        (r"(?P<number>\d{1,6})(?P<sign>€)(?P<cents>\d\d)(?![\d€]|[.,]\d)", amounts.money),
        (rf"{_MINUS}{price}{of} ?(?P<sign>{sign}){_ENDS}(?!(?<=\W)\d){per}", amounts.money),
        (
            rf"{_MINUS}(?:(?P<whole>\d{{1,6}}) ?)??"
            rf"(?:(?P<vulgar>[{VULGAR}])|(?<!\d)(?P<top>\d{{1,4}})[/⁄](?P<bottom>{_WHOLE}))"
            rf"(?![/.,]?\d)(?: (?P<unit>{unit}){_ENDS}(?!['’]))?",
            ordinals.fraction,
        ),
        (rf"(?P<number>{_WHOLE})\.?(?P<suffix>°)(?! ?[CFKcf]\b)", ordinals.with_suffix),
        (
            rf"{_MINUS}{number}{scale} ?(?P<unit>(?:{unit}|° [CFcf])?/(?:{unit})|° [CFcf]|{unit})"
            rf"(?:(?<=[%％٪])|{_ENDS}(?!['’]|-\p{{L}})(?:\.(?= \p{{Ll}}|,))?)",
            amounts.measure,
        ),
        (rf"(?P<unit>%)(?P<number>{_NUMBER})", amounts.measure),
        (
            rf"(?P<number>{_WHOLE}|[IVX]{{1,7}})(?:[-:]|\.(?=[ºªᵃᵉᵒ]|er))?"
            rf"(?P<suffix>[\p{{Ll}}\p{{Lm}}ºª\p{{M}}]{{1,5}}){_ENDS}",
            ordinals.with_suffix,
        ),
        (r"(?P<number>\d{1,6})\.(?= |$|[-–]\d)", ordinals.with_dot),
        (rf"(?P<number>\d\d?)(?= (?:de )?(?i:{months})\b)", dates.day_of_month),
        (rf"(?i:{_choice(language.short_months)})\.", dates.short_month),
        (r"(\d{1,3}):(\d{1,3})(?![.,:]?\d)", _ratio),
        (rf"{_MINUS}{number}{scale}(?![-–/:]?\d)", amounts.count),
        (rf"(?P<number>{_NUMBER})(?:[-–/:](?=\d))?", amounts.count),
    )


_RANGED = (dates.date, dates.time, amounts.money, amounts.measure, ordinals.with_dot, ordinals.with_suffix)
"""After what these read, a dash and a number make a range."""
_RANGE_DASH = regex.compile(r"[-–](?=\p{Sc}?\d)|(?<=\d[:h]\d\d|\dh) [-–](?= \d\d?[:h])")


def _readings(language: Language, text: str) -> Iterator[tuple[int, int, str]]:
    """The start, the end and the words of each stretch that a rule reads."""
    place = 0
    while opening := _START.search(text, place):
        start, place = opening.span()
        if _PLAIN_WORD.match(text, start):
            continue
        number_rules = _number_rules(language) if _NUMBER_AHEAD.match(text, start) else []
        for pattern, read in (*_word_rules(language), *number_rules):
            match = pattern.match(text, start)
            words = read(language, match) if match else None
            if words is None:
                continue
            place = match.end()
            dash = read in _RANGED and language.grammar.range and _RANGE_DASH.match(text, place)
            if dash:
                place = dash.end()
                words += f" {language.grammar.range}"
            yield start, place, words
            break


def _is_spaced(letter: str) -> bool:
    return _SPACED.match(letter) is not None


def read_sentence(sentence: str, language: str) -> Iterator[tuple[str, str]]:
    """Each word of a sentence, as written and as spoken. Those that one rule reads, such as `5 %`, are one word."""
    sentence = sentence.strip()
    if not sentence:
        return
    written: list[str] = []
    spoken: list[str] = []
    done = 0
    for start, end, words in [*_readings(language_of(language), sentence), (len(sentence), len(sentence), "")]:
        for number, piece in enumerate(sentence[done:start].split(" ")):
            if number:
                yield "".join(written), "".join(spoken)
                written = []
                spoken = []
            written.append(piece)
            spoken.append(piece)
        opens = _is_spaced(sentence[max(0, start - 1) : start]) or 0 < done == start
        closes = _is_spaced(sentence[end : end + 1])
        written.append(sentence[start:end])
        spoken.append(" " * opens + words + " " * closes if words else "")
        done = end
    yield "".join(written), "".join(spoken)
