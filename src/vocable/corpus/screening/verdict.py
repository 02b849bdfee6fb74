"""Weighing the evidence: which clips to leave out, and when to refuse the data.

Lengths are compared for every clip. A sample is aligned, and the rest only if the sample holds wrong clips.
"""

from array import array
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from vocable.console import progress
from vocable.corpus.curation.outliers import Usual
from vocable.corpus.curation.turns import Spoken, spoken_turns
from vocable.corpus.language import corpus_language, unreadable_clips
from vocable.corpus.quality import spoken_letters
from vocable.corpus.scanned import ScannedRecords
from vocable.corpus.screening.acoustics import FEWEST_CLIPS, FixedScorer, LearntScorer, Sound, TextScorer, sound_of
from vocable.corpus.screening.lengths import Lengths, Shift, best_stretch
from vocable.data.config import SpeechDataConfig
from vocable.data.problems import Problem
from vocable.data.records import Clip

_LEAST_SECONDS = 30.0
"""Less audio gives too little evidence, and is refused only if it is silent."""
_SAMPLE_CLIPS = 120
_SAMPLE_SECONDS = 360.0
_SENTENCE_LETTERS = 12
_JUDGED_LETTERS = 20
"""A shorter text is too little to condemn a clip by, unless its length is very odd too."""
_CLEAR_MARGIN = 1.0
"""With a lower typical margin, right and wrong texts cannot be told apart clip by clip."""
_WRONG_SHARES = (0.15, 0.4)
"""Shares of the typical margin. Under the first a text is wrong; under the second, if something else is odd too."""
_ODD_SPREADS = 4.0
_ODD_LENGTH = 1.5
_VERY_ODD_LENGTH = 3.5
_MUSIC_SUSTAIN = 0.3
_LEAST_CORRELATION = 0.45
_FEWEST_FOR_CHANCE = 40
_FEWEST_FOR_BOTH = 8
"""So few clips are refused only if both their lengths and the aligner say that they do not fit."""
_CHANCE_ERRORS = 2.5
_WHOLE_PASS_SHARE = 0.03
_REFUSED_SHARE = 0.15
_SHIFT_CONTEXT = (15, 45)
"""The clips before and after a shift's start that are aligned to confirm it."""
_CERTAIN_GAIN = 40.0
_NEIGHBOURS = (1, -1, 2, -2)
_FEWEST_MOVED = 4
_MOST_CROWDS = 10
_PREFERRED_SHARE = 0.4
"""A neighbour's text is the right one if it fits better by this share of the typical margin."""
_USUAL_MARGIN = 2.0

_SILENCE = "it holds no speech, only silence, hiss or hum"
_MUSIC = "it sounds like music, and not like its text"
_OTHER_TEXT = "it does not seem to say its text"
_OVERRULE = "If the data is right, set data.screen=false."


@dataclass(frozen=True)
class Screening:
    refusal: Problem | None = None
    left_out: dict[int, Problem] = field(default_factory=dict)
    """By the record's place."""

    def problems(self) -> list[Problem]:
        return [*self.left_out.values(), *filter(None, [self.refusal])]

    def apply(self, records: ScannedRecords) -> ScannedRecords:
        if not self.left_out:
            return records
        kept = ScannedRecords()
        for place, scanned in enumerate(records):
            if place not in self.left_out:
                kept.append(scanned)
        return kept


def clip_name(clip: Clip) -> str:
    """What `data.keep` calls a clip."""
    return clip.path.name + (f"@{clip.cell[1] + 1}" if clip.cell else "") + (f"@{clip.offset:g}" if clip.offset else "")


def is_kept(clips: Sequence[Clip], keep: Collection[str]) -> bool:
    return any(clip_name(clip) in keep or clip.path.name in keep for clip in clips)


class _Evidence(NamedTuple):
    """Of one turn, without its features."""

    place: int
    group: int
    margin: float
    is_steady: bool
    sustain: float


class _Corpus:
    """A few numbers for each turn that is learnt. The turns themselves stay on disk."""

    def __init__(self, records: ScannedRecords) -> None:
        self._records = records
        groups: dict[tuple[str, str | None], int] = {}
        table = array("f")
        for turn in spoken_turns(records):
            group = groups.setdefault((turn.speaker, turn.language), len(groups))
            speech_seconds = sum(clip.levels.speech_seconds for clip in turn.clips)
            table.extend((turn.seconds, speech_seconds, spoken_letters(turn.text), group))
        self.seconds, self.speech_seconds, self.letters, self.groups = np.array(table, float).reshape(-1, 4).T
        self.lengths = Lengths(self.speech_seconds, self.letters, self.groups)

    def __len__(self) -> int:
        return len(self.seconds)

    def turns(self, places: Collection[int]) -> Iterator[Spoken]:
        """In the data's order."""
        wanted = set(places)
        return islice((turn for place, turn in enumerate(spoken_turns(self._records)) if place in wanted), len(wanted))

    def sample(self) -> list[int]:
        affordable = max(2 * FEWEST_CLIPS, round(_SAMPLE_SECONDS / self.seconds.mean()))
        count = min(len(self), _SAMPLE_CLIPS, affordable)
        return [number * len(self) // count for number in range(count)]

    def weigh(
        self, places: Sequence[int], texts: Sequence[str], sounds: Sequence[Sound], scorer: TextScorer
    ) -> list[_Evidence]:
        return [
            _Evidence(place, int(self.groups[place]), margin, sound.is_steady, sound.sustain)
            for place, margin, sound in zip(places, scorer.margins(texts, sounds), sounds, strict=True)
        ]


def _confirmed_start(corpus: _Corpus, shift: Shift) -> int | None:
    """Where the aligner finds that the shift starts. None if it finds that there is none."""
    before, after = _SHIFT_CONTEXT
    first = max(0, shift.start - before, -shift.offset)
    last = min(shift.stop, shift.start + after, len(corpus) - shift.offset)
    places = range(first, last)
    around = range(min(first, first + shift.offset), max(last, last + shift.offset))
    turns = dict(zip(around, corpus.turns(around), strict=True))
    texts = [turns[place].text for place in places]
    shifted = [turns[place + shift.offset].text for place in places]
    if 2 * len(set(texts)) <= len(texts):  # A few phrases in rotation fit their neighbours as well as themselves.
        return None
    sounds = [sound_of(turns[place]) for place in places]
    unshifted = max(0, shift.start - first)
    scorer = LearntScorer(texts[:unshifted] + shifted[unshifted:], sounds)
    preferences = scorer.preferences(texts, shifted, sounds)
    known = preferences[unshifted:][~np.isnan(preferences[unshifted:])]
    if len(known) < FEWEST_CLIPS // 3:
        return shift.start if shift.gain > _CERTAIN_GAIN else None
    if np.mean(known > 0) < 0.75:
        return None
    # Where one of the two texts cannot be aligned, the lengths decide.
    votes = np.where(np.isnan(preferences), np.where(np.array(places) < shift.start, -0.1, 0.1), preferences)
    totals = np.concatenate([[0], np.cumsum(votes)])
    start = first + int(np.flatnonzero(totals == totals.min())[-1])  # A line that is there twice fits both ways.
    return 0 if start == -shift.offset and shift.start < start else start


def _measured_shift(corpus: _Corpus) -> Shift | None:
    """The first that the clips' lengths show, and the aligner confirms."""
    for shift in corpus.lengths.shifts():
        if (start := _confirmed_start(corpus, shift)) is not None:
            return shift._replace(start=start)
    return None


def _heard_shift(corpus: _Corpus, stretch: range, scorer: TextScorer, typical: float) -> Shift | None:
    """One that is too short to show in the lengths: clips in a row that fit a neighbour's text better than theirs."""
    turns = list(corpus.turns(stretch))
    texts = [turn.text for turn in turns]
    sounds = list(map(sound_of, turns))
    shifts = []
    for offset in _NEIGHBOURS:
        shifted = [texts[n + offset] if 0 <= n + offset < len(texts) else text for n, text in enumerate(texts)]
        gains = np.nan_to_num(scorer.preferences(texts, shifted, sounds) / typical - _PREFERRED_SHARE, nan=-0.05)
        start, stop, gain = best_stretch(gains)
        if np.sum(gains[start:stop] > 0) >= _FEWEST_MOVED:
            first = max(0, stretch[start] + min(0, offset))  # A clip whose text is missing fits no neighbour's.
            shifts.append(Shift(first, stretch.start + stop, offset, gain))
    return max(shifts, key=lambda shift: shift.gain, default=None)


def _crowds(places: Collection[int], size: int) -> Iterator[range]:
    """The stretches in which `places` lie close together, with their surroundings."""
    ordered = np.array(sorted(places))
    for crowd in np.split(ordered, np.flatnonzero(np.diff(ordered) > _FEWEST_MOVED) + 1):
        if len(crowd) >= _FEWEST_MOVED - 1:
            last = min(crowd[-1], crowd[0] + _SHIFT_CONTEXT[1])
            yield range(max(0, crowd[0] - _FEWEST_MOVED), min(size, last + _FEWEST_MOVED + 1))


def _shift_refusal(corpus: _Corpus, shift: Shift) -> Screening:
    (turn,) = corpus.turns([shift.start])
    count = abs(shift.offset)
    lines = f"{count} line{'s' * (count > 1)} {'below' if shift.offset > 0 else 'above'}"
    fault = (
        f"the transcripts are shifted from here on: about {shift.stop - shift.start} clips, beginning with "
        f"{clip_name(turn.clips[0].clip)}, say the text that stands {lines} their own. A text or a clip is "
        f"missing, or one too many, at this line. Listen, and move the texts to their clips. {_OVERRULE}"
    )
    return Screening(Problem("error", turn.where, fault))


def _typical(margins: Sequence[float]) -> float:
    """The margin of a right text, even if half of the texts are wrong."""
    known = np.array(margins)[~np.isnan(margins)]
    return float(np.quantile(known, 0.75)) if len(known) else np.nan


def _common_fault(corpus: _Corpus, sample: Sequence[_Evidence]) -> str | None:
    """What is wrong with nearly all clips, so that none stands out."""
    if 2 * sum(item.is_steady for item in sample) > len(sample):
        return "most clips hold no speech, only silence, hiss or hum. Play one, and check the microphone or the export."
    margins = np.array([item.margin for item in sample if not np.isnan(item.margin)])
    if _typical(margins.tolist()) >= _CLEAR_MARGIN:
        return None
    if np.median([item.sustain for item in sample]) > _MUSIC_SUSTAIN:
        return "most clips sound like music, and not like speech. Give recordings of one person speaking."
    has_sentences = np.median(corpus.letters) >= _SENTENCE_LETTERS
    is_chance = len(margins) >= _FEWEST_FOR_BOTH and (
        margins.mean() < _CHANCE_ERRORS * margins.std() / len(margins) ** 0.5
    )
    is_judged = has_sentences and (is_chance or len(corpus) >= FEWEST_CLIPS * (1 if len(margins) else 2))
    is_unrelated = is_judged and corpus.lengths.correlation() < _LEAST_CORRELATION
    if is_unrelated or (is_chance and len(margins) >= _FEWEST_FOR_CHANCE):
        return (
            "most clips do not seem to say their texts: other clips' texts fit them about as well. "
            "Play a few, and check that they are speech and that the transcripts belong to them."
        )
    return None


def _faults(corpus: _Corpus, evidence: Sequence[_Evidence], typical: float) -> dict[int, str]:
    """By place. An accent or a microphone lowers all of a speaker's margins, so the bar is lowered with them."""
    by_group: dict[int, list[float]] = {}
    for item in evidence:
        by_group.setdefault(item.group, []).append(item.margin)
    bars = {group: _typical(margins) for group, margins in by_group.items() if len(margins) >= FEWEST_CLIPS}
    usual = Usual.of(np.array([item.margin for item in evidence]))
    surprise, faults = corpus.lengths.surprise(), {}
    for item in evidence:
        is_odd = bool(surprise[item.place] > _ODD_LENGTH)
        bar = typical if is_odd else min(typical, bars.get(item.group, typical))
        fewest_letters = _SENTENCE_LETTERS if surprise[item.place] > _VERY_ODD_LENGTH else _JUDGED_LETTERS
        is_judged = bar >= _CLEAR_MARGIN and corpus.letters[item.place] >= fewest_letters
        share = _WRONG_SHARES[bool(is_odd or item.margin < usual.median - _ODD_SPREADS * usual.spread)]
        if item.is_steady:
            faults[item.place] = _SILENCE
        elif is_judged and item.margin < share * bar:
            faults[item.place] = _MUSIC if item.sustain > _MUSIC_SUSTAIN else _OTHER_TEXT
    return faults


def _weigh_more(corpus: _Corpus, places: Sequence[int], scorer: TextScorer) -> Iterator[_Evidence]:
    turns = corpus.turns(places)
    with progress("Comparing clips with their texts", len(places)) as update:
        for start in range(0, len(places), _SAMPLE_CLIPS):
            chunk = list(islice(turns, _SAMPLE_CLIPS))
            sounds = list(map(sound_of, chunk))
            yield from corpus.weigh(places[start : start + len(chunk)], [turn.text for turn in chunk], sounds, scorer)
            update(start + len(chunk))


def _leave_out(data: str, corpus: _Corpus, faults: dict[int, str], config: SpeechDataConfig) -> Screening:
    left_out, causes = dict[int, Problem](), Counter[str]()
    for place, turn in zip(sorted(faults), corpus.turns(faults), strict=True):
        clips = [clip.clip for clip in turn.clips]
        if not is_kept(clips, config.keep):
            fix = f"Record it again, or write what is said. If it is right, set data.keep={clip_name(clips[0])}"
            left_out[turn.record] = Problem("warning", turn.where, f"left out, as {faults[place]}. {fix}")
            causes[faults[place]] += 1
    if causes.total() <= _REFUSED_SHARE * len(corpus) or (config.skip_bad and causes.total() < len(corpus)):
        return Screening(None, left_out)
    listing = "; ".join(f"{count} where {cause}" for cause, count in causes.most_common())
    fault = (
        f"{causes.total()} of the {len(corpus)} clips are wrong: {listing}. With so many, others will have been "
        f"missed. Correct them, or set data.skip_bad=true to continue without them. {_OVERRULE}"
    )
    return Screening(Problem("error", data, fault), left_out)


def screen(data: str, records: ScannedRecords, config: SpeechDataConfig, reads_phonemes: bool = False) -> Screening:
    """Judge the `records` of `data`. The same records always get the same verdict."""
    refusal, unreadable = unreadable_clips(data, records, config) if reads_phonemes and len(records) else (None, {})
    if refusal or not config.screen or not len(records):
        return Screening(refusal)
    by_sound = _screen_sound(data, records, config)
    return Screening(by_sound.refusal, dict(sorted((by_sound.left_out | unreadable).items())))


def _screen_sound(data: str, records: ScannedRecords, config: SpeechDataConfig) -> Screening:
    corpus = _Corpus(records)
    if not corpus.speech_seconds.any():
        fault = "every clip is silent. Play one, and check the microphone or the export."
        return Screening(Problem("error", data, f"{fault} {_OVERRULE}"))
    fixed = None
    if _FEWEST_MOVED < len(corpus) < FEWEST_CLIPS and np.median(corpus.letters) >= _SENTENCE_LETTERS:
        turns = list(spoken_turns(records))
        fixed = FixedScorer([turn.text for turn in turns], corpus_language(turns, config).code)
        if shift := _heard_shift(corpus, range(len(corpus)), fixed, _USUAL_MARGIN):
            return _shift_refusal(corpus, shift)
    if corpus.seconds.sum() < _LEAST_SECONDS:
        return Screening()
    if shift := _measured_shift(corpus):
        return _shift_refusal(corpus, shift)
    sampled = corpus.sample()
    turns = list(corpus.turns(sampled))
    texts = [turn.text for turn in turns]
    sounds = list(map(sound_of, turns))
    scorer: TextScorer = fixed or LearntScorer(texts, sounds)
    evidence = corpus.weigh(sampled, texts, sounds, scorer)
    if common := _common_fault(corpus, evidence):
        return Screening(Problem("error", data, f"{common} {_OVERRULE}"))
    typical = _typical([item.margin for item in evidence])
    is_blurred = typical < _CLEAR_MARGIN or len(_faults(corpus, evidence, typical)) > _REFUSED_SHARE / 2 * len(evidence)
    if is_blurred and not fixed:
        # Wrong texts blur the aligner, so it learns again from the clips that fit best.
        fits = np.nan_to_num([item.margin for item in evidence]) - corpus.lengths.surprise()[sampled] / 4
        scorer = LearntScorer(texts, sounds, doubted=np.flatnonzero(fits < np.median(fits)).tolist())
        evidence = corpus.weigh(sampled, texts, sounds, scorer)
        typical = _typical([item.margin for item in evidence])
    is_doubtful = (corpus.lengths.surprise() > _VERY_ODD_LENGTH) & (corpus.letters >= _SENTENCE_LETTERS)
    is_doubtful |= corpus.speech_seconds == 0
    is_doubtful |= len(_faults(corpus, evidence, typical)) > _WHOLE_PASS_SHARE * len(evidence)
    doubted = set(np.flatnonzero(is_doubtful).tolist())
    while True:  # Wrong texts come in runs, so the neighbours of each are weighed too.
        faults = _faults(corpus, evidence, typical)
        wrong_texts = [place for place, cause in faults.items() if cause == _OTHER_TEXT]
        doubted |= {place + step for place in wrong_texts for step in _NEIGHBOURS if 0 <= place + step < len(corpus)}
        if not (doubted := doubted - {item.place for item in evidence}):
            break
        evidence += _weigh_more(corpus, sorted(doubted), scorer)
    for stretch in islice(_crowds(wrong_texts, len(corpus)), _MOST_CROWDS):
        if shift := _heard_shift(corpus, stretch, scorer, typical):
            return _shift_refusal(corpus, shift)
    return _leave_out(data, corpus, faults, config)
