"""English dates, times of day and lengths of time."""

import re

from vocable.text.english import numbers as say
from vocable.text.english import words as en
from vocable.text.english.tokens import Token, is_month
from vocable.text.numbers import date_fields

HALF_DAY = r"(?i:(?P<half>[ap])\.?m)"
YEAR = r"(?:1[1-9]|20)\d\d"
_TIME = re.compile(
    r"(?P<hours>[01]?\d|2[0-4])(?:(?P<mark>[:.])(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d))?)?"
    rf"{HALF_DAY}?(?P<zone>(?i:{'|'.join(en.TIME_ZONES)}))?"
)
_HALF_DAY_WORD = re.compile(rf"{HALF_DAY}(?:\.?[-–](?P<end>\d.*))?")
"""With the end of a range that may follow it, as in `9 am-5`."""
_DAY = r"(?P<day>\d\d?)(?i:st|nd|rd|th)?"
_MONTH = r"(?P<month>[A-Za-z]{3,9})\.?"
_NAMED_DATES = (
    re.compile(rf"{_MONTH}([-/]){_DAY}(?:\2(?P<year>\d\d|{YEAR}))?"),
    re.compile(rf"{_DAY}([-/]?){_MONTH}(?:\2(?P<year>\d\d|{YEAR}))?"),
    re.compile(rf"(?:(?P<year>{YEAR})[-/]){_MONTH}[-/]{_DAY}"),
    re.compile(rf"{_MONTH}[-/](?P<year>{YEAR})"),
)


def _date_words(month: str, day: int, year: str, day_first: bool) -> str:
    """`day` is 0, or `year` empty, if there is none."""
    if day:
        month = f"the {say.ordinal(day)} of {month}" if day_first else f"{month} {say.ordinal(day)}"
    return f"{month} {say.written_year(year)}" if year else month


def numeric_date(text: str, day_first: bool) -> str | None:
    """Of `2024-03-05`, `3/5/2024` or `5.3.2024`. None if it is no date."""
    match = re.fullmatch(r"([12]\d{3})([-/.])(\d\d?)\2(\d\d?)", text)
    match = match or re.fullmatch(r"(\d\d?)([-/.])(\d\d?)\2([12]\d{3}|(?<=/)\d\d|(?<=\d\d-\d\d-)\d\d)", text)
    date = match and date_fields(match[1], match[3], match[4], not day_first and match[2] != ".")
    return _date_words(en.MONTHS[date.month - 1], date.day, date.year, day_first) if date else None


def _named_date(token: Token, text: str) -> str | None:
    """Of `Jan-15`, `15-Jan-2020` and their like, in the order that they are written in."""
    for pattern in _NAMED_DATES:
        match = pattern.fullmatch(text)
        if not match or match["month"].capitalize() not in en.MONTH_NAMES:
            continue
        day = int(match.groupdict().get("day", 0))
        month = en.MONTH_NAMES[match["month"].capitalize()]
        if day > 31 and not match["year"] and text[0].isalpha():
            return _date_words(month, 0, match["day"], False)
        if day <= 31:
            words = _date_words(month, day, match["year"] or "", pattern is _NAMED_DATES[1])
            return words.removeprefix("the ") if token.last.lower() == "the" else words
    return None


def date(token: Token, text: str, day_first: bool) -> str | None:
    words = numeric_date(text, day_first) or _named_date(token, text)
    if words:
        return words
    if match := re.fullmatch(r"(0?[1-9]|1[0-2])/((?:19|20)\d[1-9]|(?:19|20)[1-9]0)", text):
        return _date_words(en.MONTHS[int(match[1]) - 1], 0, match[2], day_first)
    match = re.fullmatch(r"(\d\d?)/(\d\d?)", text)
    if match and token.last.lower() in ("on", "until", "since", "due") and token.next != "of":
        day = date_fields(match[1], match[2], "", not day_first)
        return _date_words(en.MONTHS[day.month - 1], day.day, "", day_first) if day else None
    return None


def days_of_month(token: Token, text: str) -> str | None:
    """A day, or a range of days, that stands beside a month's name."""
    match = re.fullmatch(r"(\d\d?)(?i:st|nd|rd|th)?(?:[-–](\d\d?)(?i:st|nd|rd|th)?)?", text)
    if not match or say.unit(token.next, True):
        return None
    days = [int(day) for day in match.groups() if day]
    if not all(1 <= day <= 31 for day in days):
        return None
    if is_month(token.last):
        return " to ".join(map(say.ordinal, days))
    has_year = re.fullmatch(r"\d{4}", token.after.next)
    if is_month(token.next) or (token.next.capitalize() in en.MONTH_NAMES and has_year):
        return f"{'the ' * (token.last.lower() != 'the')}{' to the '.join(map(say.ordinal, days))} of"
    return None


def names_range(token: Token) -> str | None:
    """Of `Mon-Fri` or `Jan-Mar`."""
    match = re.fullmatch(r"([A-Z]\w{2,8})\.?[-–]([A-Z]\w{2,8})", token.core)
    if not match:
        return None
    first, last = (name.capitalize() for name in match.groups())
    for names in (en.MONTH_NAMES, en.DAY_NAMES):
        if first in names and last in names:
            return f"{names[first]} to {names[last]}"
    return None


def period(token: Token, text: str) -> str | None:
    """A decade or a quarter of a year."""
    if match := re.fullmatch(r"([12]\d\d0|[1-9]0)['’]?s", text):
        token.lead = token.lead.rstrip("'‘’")
        return say.decade(match[1])
    if match := re.fullmatch(r"([1-4])Q(\d\d|20\d\d)", text):
        return f"{say.ordinal(int(match[1]))} quarter of {say.written_year(match[2])}"
    return None


def _length(hours: str | None, minutes: str | None, seconds: str | None) -> str:
    counts = zip((hours, minutes, seconds), ("h", "min", "s"), strict=True)
    said = [f"{say.amount(str(int(n)))} {say.unit(symbol, int(n) != 1)}" for n, symbol in counts if n and int(n)]
    return " and ".join(filter(None, [" ".join(said[:-1]), *said[-1:]])) or "zero seconds"


def duration(text: str) -> str | None:
    """Of `1h30m` or `2m05s`."""
    match = re.fullmatch(r"(?:(\d{1,3})h)?(\d\d?)m(?:in)?(?:(\d\d?)s)?", text)
    return _length(*match.groups()) if match and (match[1] or match[3]) else None


def time(token: Token, text: str) -> str | None:
    """A time of day. With seconds, it is a length of time, unless a word beside it shows a clock's."""
    match = _TIME.fullmatch(text)
    if not match:
        return None
    has_half = bool(match["half"] or (match["mark"] and re.fullmatch(HALF_DAY, token.next)))
    if not (match["mark"] == ":" or has_half):
        return None
    seconds = int(match["seconds"] or 0)
    if seconds and not (has_half or token.last.lower() == "at"):
        return _length(match["hours"], match["minutes"], match["seconds"])
    words = [say.clock(int(match["hours"]), int(match["minutes"] or 0), has_half and not seconds)]
    if seconds:
        words.append(f"and {_length(None, None, match['seconds'])}")
    if match["half"]:
        token.drop_dot()
        words.append(f"{match['half'].upper()}M")
    if match["zone"]:
        words.append(match["zone"].upper())
    return " ".join(words)


def after_time(token: Token) -> str | None:
    """An a.m. or a time zone that is a word of its own."""
    half = _HALF_DAY_WORD.fullmatch(token.core)
    if half and token.last[-1:].isdecimal() and not token.before.trail:
        words = f"{half['half'].upper()}M"
        if not half["end"]:
            return words
        return f"{words} to {time(token, half['end']) or say.amount(half['end'])}" if _is_time(half["end"]) else None
    zone = token.core.replace(".", "").upper()
    return zone if zone in en.TIME_ZONES and re.search(rf"\d:\d\d$|(?<![a-z]){HALF_DAY}$", token.last) else None


def _is_time(text: str) -> bool:
    match = _TIME.fullmatch(text)
    return bool(match and (match["mark"] == ":" or match["half"] or text.isdecimal()))
