"""What a page's layout leaves in text from books and PDFs: broken words, footnote marks, headings and lists."""

from itertools import pairwise

import regex

from vocable.text.english import words as en

_BROKEN = regex.compile(r"(?<![\p{L}\p{M}])([\p{L}\p{M}]{1,30}+)[-‐](?P<gap> {0,8}\n {0,8}| )([\p{L}\p{M}]{1,30})(-?)")
_COMPOUND = regex.compile(r"(?<![\p{L}\p{M}])[\p{L}\p{M}]{1,30}+-[\p{L}\p{M}]{1,30}")
_AFTER_SUSPENDED = frozenset(
    ["and", "or", "to", "und", "oder", "bis", "bzw", "sowie", "en", "of", "och", "og", "eller"]
)
"""As in "pre- and postwar"."""
_KEPT_HYPHEN = regex.compile(
    r"(?:self|well|half|ill|all|high|low|long|short|full|(?:twen|thir|for|fif|six|seven|eigh|nine)ty)"
    r"-(?!(?:ly|er|est|ness(?:es)?|ish\w*|ing|ed|eth|ow\w*|ud\w*|us\w*|itude)$).*|.-.*"
    r"|.*-(?:speaking|haired|eyed|based|minded|looking|fashioned|related|known|made|free|friendly|old|term|scale)"
    r"|.*-(?:il|ils|elle|elles|être|moi|vous|nous|là|même)"
)
"""The compounds, English and French, whose hyphen is their own."""
_BROKEN_AT_NUMBER = regex.compile(r"(?<=[\p{L}\d][-–]) {0,8}\n {0,8}(?=\d++(?![.)] ))|(?<=\d-) {0,8}\n {0,8}(?=\p{L})")

_CITATION = (
    r"\[(?:[1-9]\d{0,2}(?:(?:, ?|[-–])\d{1,3}){0,9}|[a-z]|(?:note|nb|n|fn) \d{1,3}|[a-z]{4,15} needed|edit"
    r"|(?:when|who|why|which|where|by whom)\?)\](?::\s?\d{1,4}(?:–\d{1,4})?(?=\s|$))?"
)
_RAISED = "[⁰¹²³⁴-⁹]"
_FOOTNOTE = (
    r"【[\d:]{1,8}†[^】]{0,80}】"
    rf"|(?<=[\p{{L}}\d]{{2}}|[.,;:!?\"”’)])(?:{_CITATION})++(?!\p{{L}})"
    rf"|(?<!\b(?:in|see|of|by|and|from|to))(?<=\S) (?:(?!\[[a-z]\]){_CITATION})++(?=[.,;]|$)"
    rf"|(?<=[.,;:!?]) (?:(?!\[[a-z]\]){_CITATION})++(?= )"
    rf"|(?<=\p{{L}}{{3}}|[.,;:!?\"”’])(?<!\b(?:sin|cos|tan|inch))(?:{_RAISED}{{1,3}}+(?:[,˒]{_RAISED}{{1,3}}){{0,9}}|[†‡]++)"
    rf"|(?<=\p{{Ll}}{{3}}[.!?][\"”’]?)(?<!\b(?i:{'|'.join(en.BEFORE_NUMBERS)})\.)[1-9]\d{{0,2}}(?=\s[\p{{Lu}}\"“]|$)"
)
_HAS_NOTE = regex.compile(rf"[\[†‡]|{_RAISED}|\p{{Ll}}[.!?][\"”’]?\d")
"""`_FOOTNOTE` is slow to compile and to search for."""
_OPEN_LINE = regex.compile(r"[\p{L}\p{N})\ue001\U000f0000-\U0010fffd]")
_ITEM = regex.compile(r"(?:\(?(?:[a-z]|[ivx]{2,4})\)|\(\d\d?\)) ")
"""The marks of a list's item that Markdown does not know."""
_LOWER_IN_TITLES = ("a", "an", "the", "of", "in", "on", "at", "to", "for", "by", "with", "and", "or")
_LONGEST_HEADING = 60
_MOST_HEADING_WORDS = 4
"""Of one that does not have the capitals of a title."""


def joined_words(text: str, is_english: bool) -> str:
    """With the words whole that a hyphen breaks at a line's end. In English, the break may have become a space."""
    if not regex.search(r"[-‐–][ \n]", text):
        return text
    compounds = set(_COMPOUND.findall(text.lower()))

    def joined(match: regex.Match[str]) -> str:
        first, second = match.group(1, 3)
        at_line_end = "\n" in match["gap"]
        is_dash = (
            not is_english or second.lower() in en.FUNCTION_WORDS or second.startswith(first.lower()) or len(first) < 2
        )
        if second in _AFTER_SUSPENDED or (not at_line_end and (is_dash or not second.islower())):
            return match[0]
        has_other_hyphen = match[4] or text[max(0, match.start() - 1) : match.start()] == "-"
        hyphened = f"{first}-{second}".lower()
        is_compound = hyphened in compounds or _KEPT_HYPHEN.fullmatch(hyphened)
        keeps_hyphen = has_other_hyphen or is_compound or (second[0].isupper() and not first.isupper())
        return first + "-" * bool(keeps_hyphen) + second + match[4]

    return _BROKEN.sub(joined, _BROKEN_AT_NUMBER.sub("", text))


def without_footnotes(text: str) -> str:
    """A raised number after a digit or a short symbol stays, as it is an exponent."""
    return regex.sub(_FOOTNOTE, "", text) if _HAS_NOTE.search(text) else text


def _is_heading(line: str, following: str) -> bool:
    words = line.split()
    if len(line) > _LONGEST_HEADING or words[-1].lower() in en.FUNCTION_WORDS or line[0].islower():
        return False
    first = following.split()[0].lstrip("\"“‘'")
    if first in en.STARTERS and first != "I":
        return True
    is_title = all(not word.islower() or word in _LOWER_IN_TITLES for word in words)
    # A line that was only wrapped would have had room for the next word.
    ends_early = len(words) <= _MOST_HEADING_WORDS and len(line) + len(first) < len(following) and first.istitle()
    return ends_early or (is_title and len(following) > len(line) and not first[:1].islower())


def closed_lines(paragraph: str) -> str:
    """With punctuation after each line that is a heading or a list's item, and not just wrapped."""
    lines = paragraph.split("\n")
    items = lines[lines[0].endswith(":") :]
    are_open = all(len(line) <= _LONGEST_HEADING and _OPEN_LINE.match(line[-1:]) for line in items)
    is_list = len(items) > 2 - (items != lines) and are_open
    is_list = is_list and (items != lines or all(len(line.split()) <= 3 or not line[0].islower() for line in items))
    begins = True
    for number, (line, following) in enumerate(pairwise(list(lines))):
        is_open = bool(_OPEN_LINE.match(line[-1:]))
        if is_open and (is_list or _ITEM.match(following) or (begins and _is_heading(line, following))):
            lines[number] += "," if following[0].islower() else "."
        ends_in_title = line.rpartition(" ")[2].removesuffix(".") in en.TITLES
        begins = lines[number] != line or not (is_open or ends_in_title)
    return "\n".join(lines)
