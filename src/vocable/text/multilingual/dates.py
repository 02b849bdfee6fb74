"""Dates and times, in the order and the words of the CLDR."""

import re
from decimal import Decimal

import regex

from vocable.text.multilingual.language import Language, Match, word_after, word_before
from vocable.text.multilingual.ordinals import rules_after
from vocable.text.numbers import date_fields


def _day(language: Language, day: int, match: Match) -> str:
    grammar = language.grammar
    if grammar.day == "ordinal" or (grammar.day == "first" and day == 1):
        return language.spell(day, rules_after(language, match) or grammar.ordinal)
    return language.spell(day)


def day_of_month(language: Language, match: Match) -> str | None:
    day = int(match["number"])
    if not 1 <= day <= 31:
        return None
    lacks_of = "'de'" in language.locale.date_formats["long"].pattern and word_after(match) != "de"
    return _day(language, day, match) + " de" * lacks_of


def short_month(language: Language, match: Match) -> str | None:
    text = match.string
    is_dated = re.search(r"\d(?:\.|er|º)? (?:de )?$", text[max(0, match.start() - 7) : match.start()])
    if not (is_dated or re.match(r" \d", text[match.end() : match.end() + 2])):
        return None
    return language.short_months.get(match[0][:-1].lower(), match[0][:-1]) + "." * (match.end() == len(text))


def weekdays(language: Language, match: Match) -> str | None:
    """A range of them, such as `Mo.-Fr.`."""
    names = language.locale.days["format"]["wide"].values() if language.grammar.range else ()
    ends = [[name for name in names if name.lower().startswith(short.lower())] for short in match.group(1, 2)]
    if [len(matching) for matching in ends] != [1, 1] or ends[0] == ends[1]:
        return None
    return f"{ends[0][0]} {language.grammar.range} {ends[1][0]}"


def date(language: Language, match: Match) -> str | None:
    fields = date_fields(match[1], match[3], match[4], language.is_month_first)
    if not fields or not (fields.year or rules_after(language, match)):
        return None
    name = language.locale.months["format"]["wide"][fields.month]
    said = {"d": _day(language, fields.day, match), "y": language.year(fields.year) if fields.year else ""}

    def field(part: Match) -> str:
        if part[0][0] == "M":
            return re.sub(r"\d+", language.spell(fields.month), name if len(part[0]) > 2 else str(fields.month))
        return said.get(part[0][0], part[1] or "")

    pattern = language.locale.date_formats["long"].pattern
    words: str = regex.sub(r"'\p{L}'\.|'([^']*)'|d+|M+|y+|G+|[.,]", field, pattern)
    return words.strip() + "." * (not fields.year and match.end() == len(match.string))


def _length(language: Language, count: int, symbol: str) -> tuple[str, str]:
    """The words of a number of hours, minutes or seconds, and those of the unit with `{}` for them."""
    template = language.unit(symbol, Decimal(count)) or "{}"
    return language.spell(count, language.agreeing(template.strip("{} "))), template


def _is_time(language: Language, match: Match, has_half: bool) -> bool:
    """An hour alone, or 14.30, is one only by the words around it."""
    if not match["mark"]:
        return has_half and bool(language.grammar.clock_words != "(?!)" or language.grammar.before_clock)
    if match["mark"] != "." or match["word"]:
        return True
    is_amount = re.match(r" ?[%€$]", match.string[match.end() : match.end() + 2])
    is_range = re.match(rf"[-–]\d\d?\.\d\d ?(?i:{language.grammar.clock_words})\b", match.string[match.end() :][:16])
    is_announced = word_before(match).lower() in language.grammar.before_clock.split()
    return not is_amount and bool(has_half or is_range or is_announced)


def time(language: Language, match: Match) -> str | None:
    grammar = language.grammar
    hours = int(match["hours"])
    minutes = int(match["minutes"] or 0)
    seconds = int(match["seconds"] or 0)
    # German "am" is a word.
    has_half = bool(match["half"]) and not (grammar.nouns_have_capitals and match[0].endswith(" am"))
    if not _is_time(language, match, has_half):
        return None
    hour, template = _length(language, hours, "h")
    if grammar.nouns_have_capitals or (grammar.hour_rules and hours <= 12):
        hour = language.spell(hours, grammar.hour_rules or "cardinal-masculine")
    if seconds:
        counts = ((hours, "h"), (minutes, "min"), (seconds, "s"))
        first, *rest = (unit.replace("{}", number) for number, unit in (_length(language, *count) for count in counts))
        words = " ".join([f"{hour} {match['word'].strip()}" if match["word"] else first, *rest])
    else:
        is_bare = grammar.clock == "{hours} {minutes}"
        minute = language.whole(match["minutes"] or "0") if is_bare else language.spell(minutes)
        form = grammar.clock if minutes else grammar.full_hour
        words = form.format(hours=hour, minutes=minute, unit=template.strip("{} "))
    if has_half:
        return f"{words} {language.day_period(hours % 12 + 12 * (match['half'] in 'pP'))}"
    return words + " am" * bool(match["half"])
