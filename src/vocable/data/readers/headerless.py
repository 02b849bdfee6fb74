"""What the columns of a table with no header hold: LJSpeech's `id|text|normalized`, and its relatives."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import pairwise


def _is_label(values: Sequence[str]) -> bool:
    """Like speakers' names: short, with no sentence's punctuation, and single words unless they repeat."""
    repeats = len(set(values)) * 2 <= len(values)
    return all(
        len(value.split()) <= (3 if repeats else 1) and not re.search(r"[.!?,。！？，]$", value) for value in values
    ) and (repeats or all(value.isascii() or len(value) < 12 for value in values))


def _same_words(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether one column is the other, or the other with its numbers written out."""
    pairs = [(one.casefold()[:200], two.casefold()[:200]) for one, two in zip(first, second, strict=True) if two][:50]
    return 2 * sum(SequenceMatcher(None, *pair, autojunk=False).ratio() > 0.6 for pair in pairs) >= max(1, len(pairs))


def guess_header(rows: Sequence[Sequence[str]]) -> list[str] | None:
    """A name for each column, or None if they could be read in two ways. The first is the audio."""
    widths = Counter(max(index for index, cell in enumerate(row) if cell or not index) + 1 for row in rows)
    width = max(2, max(widths, key=lambda width: (widths[width], width)))
    columns = {index: [row[index] if index < len(row) else "" for row in rows] for index in range(1, width + 1)}
    twins = [pair for pair in pairwise(columns) if _same_words(columns[pair[0]], columns[pair[1]])]
    texts = list(twins[0]) if twins else []
    width = max([width, *(index + 1 for index in texts)])
    rest = {index: list(filter(None, columns[index])) for index in range(1, width) if index not in texts}
    if width > 2:  # Durations are of no use here.
        rest = {key: cells for key, cells in rest.items() if not all(re.fullmatch(r"\d+[.,]\d+", c) for c in cells)}
    labels = [index for index, values in rest.items() if _is_label(values)]
    others = [index for index in rest if index not in labels]
    if not texts and not others and labels:  # Texts of one word.
        fixed = [i for i in labels if len(set(rest[i])) == 1 < len(rest[i])]
        others = [index for index in labels if index not in fixed or len(labels) == 1]
        labels = [index for index in labels if index not in others]
    if len(labels) > 1 or len(others) != (0 if texts else 1):
        return None
    names = dict(zip(texts or others, ("text", "normalized"), strict=False)) | dict.fromkeys(labels, "speaker")
    return ["audio", *(names.get(index, "") for index in range(1, width))]
