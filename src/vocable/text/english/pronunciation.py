"""The English words that espeak-ng mispronounces, given to it as phonemes: homographs, interjections and letters.

A homograph, such as "read" or "close", is disambiguated by logistic regression on the words around it. Each feature has
a weight for the word, and one for each part of speech, which all words share. So "Please" makes a verb of a word that
training saw only as a noun. README.md describes the two tables.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from vocable.text.english import words as en
from vocable.text.espeak import by_mnemonics
from vocable.text.ipa import INLINE

WEIGHTS = Path(__file__).with_name("homograph_weights.tsv")
TOKEN = re.compile(r"[^\W_]+(?:['’][^\W_]+)*|[^\s\"“”‘’']")
WINDOW = 8
"""Tokens on each side that the features look at."""

_WORD_CLASSES = {
    "a": "a an another every each",
    "the": "the",
    "my": "my your his its our their whose",
    "her": "her",
    "this": "this",
    "that": "that",
    "some": "some any no much little enough such all more most less other own same either neither",
    "many": "these those many several few both various numerous",
    "we": "i we you they",
    "he": "he she nobody everyone everybody someone somebody",
    "it": "it",
    "him": "me him us them myself yourself himself herself itself ourselves themselves something anything everything "
    "nothing anyone",
    "who": "who which",
    "how": "how why where when what",
    "will": "will would can could shall should may might must cannot can't won't wouldn't couldn't shouldn't mustn't "
    "i'll you'll he'll she'll we'll they'll it'll i'd you'd we'd they'd let's please gonna wanna kindly",
    "do": "do does did don't doesn't didn't",
    "is": "is are am be been being isn't aren't i'm you're we're they're it's he's she's that's there's",
    "was": "was were wasn't weren't",
    "have": "have has had having haven't hasn't hadn't i've you've we've they've",
    "seem": "seem seems seemed feel feels felt look looks looked stay stays stayed remain remains remained become "
    "becomes became get gets got getting keep keeps kept",
    "let": "let lets help helps helped",
    "to": "to",
    "of": "of",
    "in": "in on at for from during without under between against among per despite within",
    "with": "with by into onto through over about across around along near behind toward towards upon like as than",
    "up": "up down out off away back apart together aloud",
    "and": "and or nor",
    "if": "but if because although though while unless until since so whether then before after",
    "not": "not never",
    "often": "also often always usually sometimes still just now already ever even only rarely seldom soon once",
    "very": "very too quite rather fairly pretty extremely perfectly",
    "there": "here there today tomorrow tonight yesterday again twice alone well",
    "one": "one first second third last next",
    "two": "two three four five six seven eight nine ten eleven twelve twenty thirty forty fifty hundred thousand",
    "good": "good bad new old big small large great high low long short full strong best better poor huge main real "
    "free fresh wrong right whole nice lovely cold warm hot heavy deep young early late daily wide tiny rough clear",
    "people": "people children men women police",
    "went": "went came said told took gave made saw found sat stood wrote knew thought began left brought bought ran "
    "fell broke spoke won lost met sent heard held blew rose grew drove",
    "make": "make makes take takes need needs want wants give gives see contain contains buy bring send find",
}
_CLASS_OF = {word: name for name, words in _WORD_CLASSES.items() for word in words.split()}
_ENDING = re.compile(r"(?<=..)(?:'s|ly|ed|ing|(?<![sui])s|(?P<noun>ion|ment|ity|ness|[ae]nce|[eo]r)|(?P<adjective>al|ic|ive|ous|ful|less|ble|ary|ant|ent|est))$")  # noqa: E501 # fmt: skip
_EDGE = "."


class Reading(NamedTuple):
    tags: str
    phonemes: str
    cues: frozenset[str]


class Homograph(NamedTuple):
    stem: str
    """The word whose weights it has."""
    readings: tuple[Reading, Reading]


def _with_s(reading: Reading) -> Reading:
    last = reading.phonemes[-1]
    ending = "I#z" if last in "szSZ" else "s" if last in "ptkfT" else "z"
    return Reading("vz" if "v" in reading.tags else "ns", reading.phonemes + ending, reading.cues)


@cache
def homographs() -> dict[str, Homograph]:
    """Those of the table, and the forms in -s of those that are a noun or a verb."""
    lines = Path(__file__).with_name("homographs.tsv").read_text(encoding="utf-8").splitlines()[1:]
    rows = [line.split("\t") for line in lines]
    readings = [Reading(tags, phonemes, frozenset(cues.split()) - {"-"}) for _, _, tags, phonemes, cues in rows]
    words = {rows[n][0]: Homograph(rows[n][0], (readings[n], readings[n + 1])) for n in range(0, len(rows), 2)}
    for word, (_, (noun, verb)) in list(words.items()):
        if noun.tags in ("n", "na") and verb.tags == "v" and word not in ("house", "mouth", "produce", "refuse"):
            words.setdefault(word + "s", Homograph(word, (_with_s(noun), _with_s(verb))))
    return words


def _word_class(token: str, word: str) -> str:
    if word in _CLASS_OF:
        return _CLASS_OF[word]
    if word[0].isdigit():
        return "two"
    if not word[0].isalpha():
        return _EDGE if word in ".!?;:…—" else word if word in ",-" else "("
    ending = _ENDING.search(word)
    kind = "-" + (ending.lastgroup or ending[0]) if ending else "word"
    return "Name" if token[0].isupper() and kind not in ("-'s", "-s", "-ly") else kind


def features(tokens: Sequence[str], place: int) -> tuple[list[str], list[str]]:
    """The grammatical and the lexical features of the homograph at `place`."""
    before = tokens[max(0, place - WINDOW) : place]
    after = tokens[place + 1 : place + 1 + WINDOW]
    near = [*[_EDGE] * (WINDOW - len(before)), *before, tokens[place], *after, *[_EDGE] * (WINDOW - len(after))]
    words = [token.lower().replace("’", "'") for token in near]
    classes = list(map(_word_class, near, words))
    third, second, last, _, following, further = classes[WINDOW - 3 : WINDOW + 3]
    if second in ("have", "is", "was") and last in ("we", "he"):  # "Have you read" is as "you have read".
        second, last = last, second
        classes[WINDOW - 2 : WINDOW] = second, last
        words[WINDOW - 2], words[WINDOW - 1] = words[WINDOW - 1], words[WINDOW - 2]
    governor = next((name for name in classes[WINDOW - 1 :: -1] if name not in ("not", "often", "-ly")), _EDGE)
    case = "lower" if near[WINDOW].islower() else "opening" if last in (_EDGE, "(") else "capital"
    grammar = [
        f"case={case}", f"-1={last}", f"+1={following}", f"-2={second}", f"+2={further}", f"governor={governor}",
        f"-2-1={second}_{last}", f"-1+1={last}_{following}", f"+1+2={following}_{further}",
        f"-3-2-1={third}_{second}_{last}", f"-1:{words[WINDOW - 1]}", f"+1:{words[WINDOW + 1]}",
        f"-2-1:{words[WINDOW - 2]}_{last}",
    ]  # fmt: skip
    if {"was", "went", "-ed"}.intersection(classes[:WINDOW] + classes[WINDOW + 1 :]):
        grammar.append("past")
    topic = {word.removesuffix("s") for word in words[:WINDOW] + words[WINDOW + 1 :] if word.isalpha()}
    return grammar, sorted(topic)


def inputs(homograph: Homograph, tokens: Sequence[str], place: int) -> Iterator[tuple[str, str, int]]:
    """The model's inputs as (group, feature, value). Their weighted sum is the log odds of the second reading."""
    grammar, topic = features(tokens, place)
    first, second = homograph.readings
    for tag in sorted({*first.tags} ^ {*second.tags}):
        yield from ((tag, feature, 1 if tag in second.tags else -1) for feature in ["bias", *grammar])
    yield from ((homograph.stem, feature, 1) for feature in ["bias", *grammar])
    yield from ((homograph.stem, f"near:{word}", 1) for word in topic if word not in _CLASS_OF)
    cues = [sum(cue.removesuffix("s") in topic for cue in reading.cues) for reading in (first, second)]
    yield "*", "cues", min(cues[1], 2) - min(cues[0], 2)


@cache
def _lines() -> dict[str, str]:
    return dict(line.split("\t") for line in WEIGHTS.read_text(encoding="utf-8").splitlines())


@cache
def _weights(group: str) -> dict[str, float]:
    cells = _lines().get(group, "").split()
    return dict(zip(cells[::2], map(float, cells[1::2]), strict=True))


def _classes(tokens: Sequence[str]) -> list[str]:
    return [_word_class(token, token.lower().replace("’", "'")) for token in tokens]


def _governors(tokens: Sequence[str], place: int) -> list[str]:
    """The classes of the two words before `place`, the nearest first, passing over adverbs."""
    classes = _classes(tokens[max(0, place - WINDOW) : place])
    return [*(name for name in reversed(classes) if name not in ("not", "often", "very", "-ly")), _EDGE, _EDGE][:2]


def _is_habit(tokens: Sequence[str], place: int) -> bool:
    """Whether "used" is that of "I used to swim" or "I am used to it", and not of "it is used to cut wood"."""
    after = _classes(tokens[place + 1 : place + 3])
    if after[:1] != ["to"]:
        return False
    governor, subject = _governors(tokens, place)
    is_accustomed = after[1:] and after[1] in ("a", "the", "my", "her", "this", "that", "it", "him", "-ing", "how")
    if governor in ("is", "was", "have") and not is_accustomed:
        return subject in ("we", "he")
    return True


def choose(homograph: Homograph, tokens: Sequence[str], place: int) -> Reading:
    first, second = homograph.readings
    follows_pronoun = place and tokens[place - 1].lower() in ("he", "she")
    if (first.tags, second.tags) == ("d", "v") and follows_pronoun:
        # With no -s, "she read" can only be the past, unless it is a question's "did she read".
        return second if _governors(tokens, place)[1] in ("will", "do") else first
    terms = inputs(homograph, tokens, place)
    return homograph.readings[sum(_weights(group).get(feature, 0) * value for group, feature, value in terms) > 0]


_INTERJECTIONS = {
    "s+h+": "SSS", "br{2,}": "b'3:", "gr{2,}": "g'3:", "h+m+": "h'Vmm", "m{2,}": "'Vmm", "m+hm+": "@mh'Vm",
    "h+m+p[hf]+": "h'Vmf", "pf+t+": "pf'Vt", "z{3,}": "zzz", "aw{2,}": "'O:", "ew{2,}": "'i:u:", "o{3,}h*": "'u:",
    "uh{2,}": "'V",
}  # fmt: skip
_INTERJECTION = re.compile("|".join(f"({pattern})" for pattern in _INTERJECTIONS))
_UNUSUAL = re.compile(r"(?i)^[^aeiouy]+$|([a-z])\1\1|[hw]{2}$")
"""Every interjection is, and few other words are."""
_DRAWN_OUT = re.compile(r"([a-z])\1{2,}")
_LETTERS = {
    "A": "eI", "B": "bi:", "C": "si:", "D": "di:", "E": "i:", "F": "Ef", "G": "dZi:", "H": "eItS", "I": "aI",
    "J": "dZeI", "K": "keI", "L": "El", "M": "Em", "N": "En", "O": "oU", "P": "pi:", "Q": "kju:", "R": "A@", "S": "Es",
    "T": "ti:", "U": "ju:", "V": "vi:", "W": "dVb@Lju:", "X": "Eks", "Y": "waI",
}  # fmt: skip
_INITIALS = en.word_set("""
ABS AKA AM APR COO DOB DOJ DUI EMT EPA ESP EST ETA HOA ICU IMF IOU IPO IRA IST MIT OCD ROI SOS SUV UAE UPS WHO idk
""")
"""espeak-ng spells out most short words in capitals, but not these, nor some of two letters."""
_TWO_LETTER_WORDS = en.SHORT_WORDS | {"OK", "OH", "AH", "EH", "UH", "UM", "HA", "HI", "OW", "YO", "US", "ID"}
_AFTER_LETTER = frozenset(["is", "was", "and", "or", "to", "for", "through", "as", "stands", "comes", "plus", "minus"])
"""The article is never followed by one of these."""
_DROPPED_YOD = re.compile("(?<=[dnz])(?='u:)")
"""Where most accents outside America have a y, as in "produce"."""
_OPENING = ".!?:;…—(["


def _around(text: str, word: re.Match[str]) -> str:
    """The word with all that is joined to it, up to a space on each side."""
    head = text[max(0, word.start() - 40) : word.start()].rpartition(" ")[2]
    return head + text[word.start() : word.end() + 40].partition(" ")[0]


def _is_letter_a(text: str, matches: Sequence[re.Match[str]], place: int) -> bool:
    word = matches[place]
    before = matches[place - 1][0] if place else "."
    after = matches[place + 1][0] if place + 1 < len(matches) else "."
    if before in ("letter", "letters") and not after.isalpha():
        return True
    if after in _AFTER_LETTER or (after == "." and text[word.end() + 1 : word.end() + 2].isalpha()):
        return True
    if word[0] == "a":
        hyphened = r"(?<![\w-])(?:[A-Za-z]-)+[A-Za-z](?![\w-])"  # As in "c-a-t".
        return after == "b" or ("-" in (before, after) and bool(re.search(hyphened, _around(text, word))))
    if len(after) == 1 and (after.isupper() or after == "-"):
        return True
    if before in _OPENING or text[word.start() - 1] in "\"“‘'":
        return False
    # In a title, or in capitals, the article has a capital too.
    others = [match[0] for match in matches[max(0, place - 3) : place + 4] if match[0].isalpha()]
    return not (after[0].isupper() and (before.islower() or not any(map(str.islower, others))))


def _are_initials(word: str) -> bool:
    return word in _INITIALS or (len(word) == 2 and set(word) <= _LETTERS.keys() and word not in _TWO_LETTER_WORDS)


@lru_cache(4096)
def _interjection(word: str) -> str | None:
    if not _UNUSUAL.search(word):
        return None
    is_initials = not word[1:].islower() and not re.fullmatch("SHH+|HMM+|BRR+|GRR+", word)
    match = None if is_initials else _INTERJECTION.fullmatch(word.lower())
    if match:
        return by_mnemonics(list(_INTERJECTIONS.values())[(match.lastindex or 1) - 1])
    drawn = _DRAWN_OUT.search(word)
    if is_initials or not drawn or not word.strip("ivxw"):
        return None
    # As in "sooo", "goood" and "yesss".
    is_double = (drawn[1] in "eo" and word[drawn.end() : drawn.end() + 1] not in "aiu") or drawn[1] == "l"
    return _DRAWN_OUT.sub(r"\1\1" if is_double else r"\1", word)


def with_pronunciations(text: str, voice: str) -> str:
    """Spoken text for `espeak.phonemize`."""
    matches = list(TOKEN.finditer(INLINE.sub(lambda word: "X" * len(word[0]), text)))
    tokens = [match[0] for match in matches]
    has_lower_case = not text.isupper()
    table = homographs()
    pieces = []
    done = 0
    for place, (match, token) in enumerate(zip(matches, tokens, strict=True)):
        said: str | None
        homograph = table.get(token.lower())
        if homograph:
            phonemes = choose(homograph, tokens, place).phonemes
            said = by_mnemonics(phonemes if voice.startswith("en-us") else _DROPPED_YOD.sub("j", phonemes))
        elif token.lower() == "used":
            said = by_mnemonics("j'u:st") if _is_habit(tokens, place) else None
        elif token in ("A", "a"):
            said = by_mnemonics("'eI") if _is_letter_a(text, matches, place) else None
        elif _are_initials(token) and has_lower_case and (token != "WHO" or (place and tokens[-1] != "?")):
            *first, last = (_LETTERS[letter] for letter in token.upper())
            said = by_mnemonics("".join(f",{letter}" for letter in first) + f"'{last}")
        else:
            said = _interjection(token) if len(token) > 1 else None
        if said:
            pieces += [text[done : match.start()], said]
            done = match.end()
            if text[done : done + 1] == "-":  # espeak-ng would take it for a phoneme.
                pieces.append(" ")
                done += 1
    return "".join([*pieces, text[done:]])
