"""The phrases that the teachers read. None shares its text with a sentence that a model is judged on."""

import random
import re
from pathlib import Path

WORDNET = Path("/usr/share/wordnet")
LONGEST_PHRASE = 100
"""In letters."""
SHARED_WORDS = 5
"""A phrase is left out if it shares a run of so many words with a held-out sentence."""


def words_of(text):
    return tuple(re.findall(r"[^\W_]+", text.lower().replace("'", "")))


def read_sentences(source):
    """WordNet's example sentences, or a text file's sentences. Those of a file with no full stop are its lines."""
    if source.is_dir():
        glosses = "".join(path.read_text() for path in sorted(source.glob("data.*")))
        return re.findall(r'(?<=[;:] ")[^"\n]+(?=")', glosses)
    text = source.read_text(encoding="utf-8")
    if "." not in text:
        return text.splitlines()
    return re.split(r"(?<=[.!?;:]) ", " ".join(text.split()))


def as_phrase(sentence):
    """With a capital and a closing mark; or None, if it is too long or holds more than plain words."""
    match = re.fullmatch(r"([^\W\d_]+(?:(?:,? |['-])[^\W\d_]+)+)(?:([!?])|[.;:])?", sentence.strip())
    if match is None or len(match[1]) >= LONGEST_PHRASE:
        return None
    return match[1][0].upper() + match[1][1:] + (match[2] or ".")


def _runs(words):
    return {words[start : start + SHARED_WORDS] for start in range(max(len(words) - SHARED_WORDS + 1, 1))}


def choose_phrases(transcripts, sentences, held_out):
    """All that can be used, each once: those of `transcripts`, then those of `sentences` in a fixed random order.

    That order favours long ones, as a model garbles the end of a sentence of a length that it has seldom met.
    """
    draw = random.Random(0).expovariate
    shuffled = sorted(filter(None, sentences), key=lambda sentence: draw(len(sentence) ** 2))
    phrases = {}
    for phrase in filter(None, map(as_phrase, [*transcripts, *shuffled])):
        phrases.setdefault(words_of(phrase), phrase)
    held_runs = {run for text in held_out for run in _runs(words_of(text))}
    held_text = "|".join(f" {' '.join(words_of(text))} " for text in held_out)
    return [
        phrase
        for words, phrase in phrases.items()
        if not _runs(words) & held_runs and f" {' '.join(words)} " not in held_text
    ]
