"""Sharing a long recording's transcript among its parts, by what was heard in each."""

import bisect
import re
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import accumulate, pairwise

# Scripts with no spaces are taken a character at a time.
_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}—–-]*[^\W{_UNSPACED}][^\s{_UNSPACED}—–-]*")
_SENTENCE_END, _CLAUSE_END = re.compile(r"[.!?…。！？]\W*$"), re.compile(r"[,;:—–，、；]\W*$")


def _plain(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


def likeness(text: str, heard: str) -> float:
    """From 0 to 1, by letters, so that spelling and spacing count for little."""
    return SequenceMatcher(None, _plain(text), _plain(heard), autojunk=False).ratio()


def share_text(text: str, heard: Sequence[str]) -> list[str]:
    """`text` cut into one piece for each of `heard`. No word is changed, lost or repeated; a piece may be empty."""
    found = list(_WORD.finditer(text))
    starts = [0, *(match.start() for match in found[1:]), len(text)] if found else [0]
    words = [_plain(match[0]) for match in found]
    parts = [[_plain(word) for word in _WORD.findall(part)] for part in heard]
    said = [word for part in parts for word in part]
    # Longest matches come first, so speech that the transcript leaves out does not drag words away.
    blocks = SequenceMatcher(None, said, words, autojunk=len(words) > 5000).get_matching_blocks()
    anchors = [(block.a + step, block.b + step) for block in blocks for step in range(block.size)]
    anchors = [(-1, -1), *anchors, (len(said), len(words))]

    def cut_for(boundary: int) -> int:
        """The word to cut before, among those between the nearest two that were heard right."""
        after = bisect.bisect_left(anchors, (boundary, -1))
        (heard_low, low), (heard_high, high) = anchors[after - 1], anchors[after]
        left, right = "".join(said[heard_low + 1 : boundary]), "".join(said[boundary:heard_high])
        letters = [0, *accumulate(map(len, words[low + 1 : high]))]
        expected = letters[-1] * (len(left) + 0.5) / (len(left) + len(right) + 1)

        def cost(cut: int) -> float:
            before = text[starts[max(0, cut - 1)] : starts[cut]]
            edge = cut in (0, len(words)) or _SENTENCE_END.search(before)
            return abs(letters[cut - low - 1] - expected) - (12 if edge else 5 if _CLAUSE_END.search(before) else 0)

        return min(range(low + 1, high + 1), key=cost)

    cuts = accumulate((starts[cut_for(boundary)] for boundary in accumulate(map(len, parts[:-1]))), max)
    return [text[start:end].strip() for start, end in pairwise([0, *cuts, len(text)])]
