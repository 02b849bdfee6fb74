"""Markdown, HTML and emoji: what is left of a text when its marks are gone."""

import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import regex

from vocable.errors import UserError
from vocable.text.layout import closed_lines, without_footnotes

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

STRESS_START, STRESS_END = "\ue000", "\ue001"
"""Around emphasised words. They are for private use, so `visible` text has none."""
_MAX_NESTING = 40
_INLINE_CHARACTERS = 4000
"""The inline parser takes time in the square of a paragraph's length, so it gets a long one in pieces."""

_INVISIBLE = regex.compile(r"\x1b\[[0-9;]{0,30}[A-Za-z]|(?![\t\n\u200c\u200d])[\p{Cc}\p{Cf}\p{Co}\ufffc\ufffd]")
_EMOJI = regex.compile(
    r"(?![♭♮♯])[\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}\u2500-\u27bf•‣⁃][\u200d\ufe0e\ufe0f]*"
    r"|(?<!\S):[a-z][a-z0-9_]{1,30}:(?!\S)|(?<!\S)[:;]-?[()DP](?!\S)"
)
_HTML_BREAK = re.compile(
    r"</?(?:p|div|h[1-6]|ul|ol|li|table|tr|blockquote|details|summary|hr)(?:\s[^<>]{0,500})?/?>", re.I
)
_HTML_SPACE = re.compile(r"</?(?:br|td|th|img)(?:\s[^<>]{0,500})?/?>", re.I)
_HTML_STYLE = re.compile(
    r"</?(?:a|b|i|u|s|em|strong|span|font|code|pre|kbd|mark|small|sub|sup|del|ins|center|thead|tbody|speak)"
    r"(?:\s+[\w-]+=[^<>]{0,500})?>|<!--(?:(?!<!--).){0,2000}?-->|\{\\an\d\}|\[\^\w{1,20}\]:?",
    re.I | re.S,
)
_SOFT_BREAK = regex.compile(r"[\xad\ufffe](?:[ \t]{0,8}\n[ \t]{0,8}| (?=\p{Ll}))?")
_FRONT_MATTER = re.compile(
    r"\A\s*(---|\+\+\+)[ \t]*\n(?:#.*\n){0,5}[\w-]+ ?[:=].*\n(?:.*\n){0,100}?(?:\1|\.\.\.)[ \t]*(?:\n|\Z)"
)
_HTML_RAISED = re.compile(r"<sup>(-?\d{1,3})</sup>", re.I)
_RAISED = str.maketrans("0123456789-", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻")
_SPACED_ELLIPSIS = re.compile(r" ?\.(?: \.){2,3}(?![\w.])")
_BLOCK_MARK = re.compile(r"[\n|]|\A(?![^\W\d_])")
"""A text with none is one paragraph."""
_STRESSED = re.compile(f"{STRESS_START}([^{STRESS_START}{STRESS_END}]*){STRESS_END}|[{STRESS_START}{STRESS_END}]")
_MOST_STRESSED_WORDS = 4
"""Longer italics are a title or a quotation."""
_BULLET = re.compile(r"^([ \t]*)[•‣⁃◦▪●][ \t]*", re.M)
_TIMES = re.compile(r"(?<=\d)( ?)\*( ?)(?=\d)")
_LINK_DEFINITION = re.compile(r"\]:\s*<?(?:\w+://|mailto:|[/#]|[\w./-]{1,200}\.\w)")
_INLINE_MARK = re.compile(r"[*_`\[<&\\~]")
_STRAY_MARK = re.compile(r"[*`]+|~~+|(?<!\w)_+|(?<!_)_++(?!\w)|(?<!\S)#{2,}(?!\S)|^\[[ xX]\] ")
_SPACES = re.compile(r"\s+")
_LOOSE_PUNCTUATION = re.compile(r"\0[\0 ]*+([.,!?;:])?")
_CLOSED = regex.compile(r"[\p{Terminal_Punctuation}…][\p{Pe}\p{Pf}\"']*\Z", regex.REVERSE)


class Block(NamedTuple):
    """A paragraph, a heading, a list's item, a table's row or a line of code."""

    text: str
    """Words between single spaces or line breaks, and `STRESS_START` and `STRESS_END`."""
    ends_paragraph: bool


def visible(text: str) -> str:
    """Without control characters, direction marks and soft hyphens, and with one kind of line break."""
    text = re.sub("[\f\u2029]", "\n\n", re.sub("\r\n?|[\v\x85\u2028]", "\n", text))
    return _INVISIBLE.sub("", _SOFT_BREAK.sub("", text))


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import reference

    def link_definition(state: Any, line: int, end: int, silent: bool) -> bool:
        """Only one that has an address: `[Ann]: Hello` is speech."""
        match = _LINK_DEFINITION.search(state.src, state.bMarks[line], state.eMarks[line])
        return match is not None and reference(state, line, end, silent)

    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": _MAX_NESTING}).enable(["table", "strikethrough"])
    parser.disable("code")  # Books indent their paragraphs.
    parser.block.ruler.at("reference", link_definition)
    parser.parse("*a*")  # It compiles its rules on first use, which two threads must not do at once.
    return parser


def _token_texts(tokens: Any) -> Iterator[str]:
    for token in tokens:
        if token.children:
            yield from _token_texts(token.children)
        elif token.type in ("em_open", "em_close", "strong_open", "strong_close"):
            yield STRESS_START if token.nesting > 0 else STRESS_END
        else:
            yield "\n" if token.type.endswith("break") else token.content


def _inline(source: str, links: dict[str, Any]) -> str:
    pieces = []
    start = 0
    while start < len(source):
        end = start + _INLINE_CHARACTERS
        if end < len(source):
            places = (source.rfind(gap, start + _INLINE_CHARACTERS // 2, end) for gap in ("\n", ". ", " "))
            end = next((place for place in places if place > 0), end)
        piece = source[start:end]
        start = end
        if _INLINE_MARK.search(piece):
            tokens: list[Any] = []
            _parser().inline.parse(piece, _parser(), links, tokens)
            # An entity may stand for an invisible character. Private use stays, as it holds the tags.
            piece = "".join(
                text if text in piece or text in (STRESS_START, STRESS_END) else visible(text)
                for text in _token_texts(tokens)
            )
        pieces.append(piece)
    return "".join(pieces)


def _stressed(match: re.Match[str]) -> str:
    words = match[1] or ""
    is_stress = len(words.split()) <= _MOST_STRESSED_WORDS and words[:1].isalnum() and not _EMOJI.search(words)
    body = words.rstrip(".,:;!?")
    return f"{STRESS_START}{body}{STRESS_END}{words[len(body) :]}" if is_stress else words


def _plain(text: str) -> str:
    text = _SPACED_ELLIPSIS.sub("…", without_footnotes(_STRESSED.sub(_stressed, text)))
    text = _STRAY_MARK.sub("", text).replace("‼", "!").replace("⁉", "?")
    text = re.sub("[\ufe0e\ufe0f\u20e3]", "", _EMOJI.sub("\0", text))
    text = _SPACES.sub(lambda gap: "\n" if "\n" in gap[0] else " ", text).replace(" \0", "\0")
    text = _LOOSE_PUNCTUATION.sub(lambda gap: gap[1] or " ", text)
    return _SPACES.sub(lambda gap: "\n" if "\n" in gap[0] else " ", text).strip()


def _as_sentence(text: str) -> str:
    """With a full stop, so that a voice falls at its end, in the scripts whose full stop is known."""
    if not text or _CLOSED.match(text):
        return text
    if text[-1].isascii():
        return text + "."
    if regex.match(r"[\p{Han}\p{Hiragana}\p{Katakana}]", text[-1]):
        return text + "。"
    return text if regex.match(r"[\p{Thai}\p{Lao}]", text[-1]) else text + "."


def blocks(text: str) -> Iterator[Block]:
    """The blocks of `visible` text. Some may be empty."""
    text = _HTML_RAISED.sub(lambda raised: raised[1].translate(_RAISED), _FRONT_MATTER.sub("", text))
    text = _HTML_STYLE.sub("", _HTML_SPACE.sub(" ", _HTML_BREAK.sub("\n\n", text)))
    text = _TIMES.sub(r"\1×\2", _BULLET.sub(r"\1- ", text)).rstrip()
    if not _BLOCK_MARK.search(text):  # The parser takes long to load.
        return iter([Block(_plain(_inline(text, {})), True)])
    tokens: list[Any] = []
    links: dict[str, Any] = {}
    _parser().block.parse(text, _parser(), links, tokens)
    if any(token.level >= _MAX_NESTING - 1 for token in tokens):  # The parser drops what lies deeper.
        raise UserError("The text has lists or quotations nested too deeply to read. Remove some of its > or - marks.")
    return _blocks(tokens, links)


def _blocks(tokens: list[Any], links: dict[str, Any]) -> Iterator[Block]:
    number = ""  # Of the list's item whose text is still to come.
    lists = 0
    cells: list[str] = []
    for before, token in zip([None, *tokens], tokens, strict=False):
        if number and token.type not in ("paragraph_open", "heading_open", "inline"):
            yield Block(number.strip(), False)
            number = ""
        if token.type == "inline" and before is not None:
            words = _plain(_inline(token.content, links))
            if before.type in ("th_open", "td_open"):
                cells.append(words)
            else:
                alone = lists or before.type == "heading_open"
                yield Block((number + (_as_sentence(words) if alone else closed_lines(words))).strip(), not lists)
                number = ""
        elif token.type == "list_item_open":
            number = f"{token.info}{token.markup} " if token.info else ""
        elif token.type.endswith(("list_open", "list_close")):
            lists += token.nesting
        elif token.type == "tr_close":
            yield Block(_as_sentence(", ".join(filter(None, cells))), False)
            cells = []
        elif token.type == "fence":
            title = token.info if " " in token.info.strip() else ""  # One word names the code's language.
            yield from (Block(_plain(line), False) for line in [title, *token.content.split("\n")])
        if token.level == 0 and token.type.endswith(("list_close", "table_close", "fence")):
            yield Block("", True)
