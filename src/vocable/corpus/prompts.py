"""Making a recording script: the sentences of a text, in the order that covers the most sounds soonest."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

import regex

from vocable.data.tables import clean_text
from vocable.text.front_end import NORMALIZER, FrontEnd
from vocable.text.languages import is_sayable, language_code
from vocable.text.parts import merged
from vocable.text.symbols import FEWEST_MARKS, to_symbols

_LONGEST_PROMPT = 200
"""In UTF-8 bytes of spoken text: about what is read in one breath or two."""
_SHORT_LINE = regex.compile(r"^.{1,50}\n(?=[\p{Lu}\p{Lo}])", regex.MULTILINE)
"""One of a list of phrases, which ends with no full stop. A line of wrapped prose is longer."""
_TAKE_SOUNDS = 6
"""The silence around a take lasts as long as this many sounds."""
_WORTH = {"diphone": (1.0, 1), "phoneme": (3.0, 5), "mark": (8.0, FEWEST_MARKS + 2)}
"""For each kind of unit, the worth of an example, and how many examples are wanted."""

_Unit = tuple[str, str]


def split_prompts(text: str, language: str) -> list[str]:
    """The sentences of `text` as they are written, each once. A long one is cut at its clauses."""
    front_end = FrontEnd(normalizer=NORMALIZER, language=language_code(language))
    parts = front_end.parts(_SHORT_LINE.sub("\\g<0>\n", text), _LONGEST_PROMPT, pack=False)
    prompts = (clean_text(merged(part.words).written) for part in parts)
    return list(dict.fromkeys(filter(is_sayable, prompts)))


def _units(prompt: str, front_end: FrontEnd) -> Iterator[_Unit]:
    symbols = to_symbols(front_end.transcript(prompt), "phonemes", front_end.language)
    yield from (("mark", symbol.name[0]) for symbol in symbols if symbol.is_pause and symbol.name[0] in "?!")
    phonemes = [symbol.name for symbol in symbols if not symbol.is_pause]
    yield from (("phoneme", phoneme) for phoneme in phonemes)
    yield from (("diphone", f"{first} {second}") for first, second in pairwise(phonemes))


def order_by_coverage(prompts: Sequence[str], language: str) -> list[str]:
    """Greedy set cover of phonemes, diphones, questions and exclamations: each prompt adds the most for its length.

    Prompts with nothing to say are left out.
    """
    front_end = FrontEnd(normalizer=NORMALIZER, language=language)
    units = [Counter(_units(prompt, front_end)) for prompt in prompts]
    covered = Counter[_Unit]()

    def gain(index: int) -> float:
        total, sounds = 0.0, 0
        for unit, count in units[index].items():
            worth, wanted = _WORTH[unit[0]]
            lacking = max(wanted - covered[unit], 0)
            total += worth * (min(count, lacking) + 0.1 / (1 + covered[unit]))
            sounds += count * (unit[0] == "phoneme")
        return total / (sounds + _TAKE_SOUNDS)

    # A gain only falls, so one that is still the best after it is measured again is the best of all.
    waiting = sorted((-gain(index), index) for index in range(len(prompts)) if units[index])
    ordered = []
    while waiting:
        _, index = heapq.heappop(waiting)
        entry = (-gain(index), index)
        if waiting and entry > waiting[0]:
            heapq.heappush(waiting, entry)
        else:
            ordered.append(prompts[index])
            covered.update(units[index])
    return ordered
