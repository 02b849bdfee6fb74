"""SSML's breaks in the audio: a take's own silence is trimmed there, so that a break lasts as long as it says."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vocable.audio.encoding import FADE_SECONDS, fade_in
from vocable.speaking.backend import Delivery, Take, Word

_SILENCE_DB = 35
"""So far below a part's loudest moment, it counts as silent."""


def speech_span(take: Take, rate: int) -> tuple[int, int]:
    """Return the samples at which its speech starts and stops. Word times tell a breath or room noise from speech."""
    window = round(FADE_SECONDS * rate)
    energy = np.square(np.pad(take.audio, (0, -len(take.audio) % window))).reshape(-1, window).sum(1)
    loud = np.flatnonzero(energy > energy.max(initial=0) * 10 ** (-_SILENCE_DB / 10)) * window
    if take.words:
        loud = loud[(loud + window > take.words[0].start * rate) & (loud < take.words[-1].end * rate)]
    if not len(loud):
        return 0, len(take.audio)
    fade_room = window // 2
    return max(int(loud[0]) - fade_room, 0), min(int(loud[-1]) + window + fade_room, len(take.audio))


def _with_edges(take: Take, rate: int, trim_start: bool, silence_after: float | None) -> Take:
    """Return the take as it is heard: faded in, and without its own silence where that borders on a break."""
    if not trim_start and silence_after is None:
        return replace(take, audio=fade_in(take.audio, rate))
    start, stop = speech_span(take, rate)
    start = start if trim_start else 0
    audio = fade_in(take.audio[start : None if silence_after is None else stop], rate)
    times = (np.array([word[1:] for word in take.words]).reshape(-1, 2) - start / rate).clip(0, len(audio) / rate)
    if trim_start:
        times[:1, 0] = 0
    if silence_after is not None:
        times[-1:, 1] = len(audio) / rate
        audio = np.pad(fade_in(audio[::-1], rate)[::-1], (0, round(silence_after * rate)))
    words = [Word(word.text, *span) for word, span in zip(take.words, times.tolist(), strict=True)]
    return replace(take, audio=audio, words=words)


def with_breaks(
    take: Take, rate: int, trim_start: bool, silence_after: float | None, delivery: Sequence[Delivery]
) -> Take:
    """Return the take as it is heard. A break inside it, which the model fills with room noise, becomes silence too."""
    breaks = [(count, word.pause) for count, word in enumerate(delivery, 1) if word.pause and take.words]
    if not breaks:
        return _with_edges(take, rate, trim_start, silence_after)
    sounds: list[np.ndarray] = []
    words: list[Word] = []
    start = 0
    for count, seconds in [*breaks, (len(take.words), silence_after)]:
        stop = len(take.audio)
        if count < len(take.words):
            stop = round((take.words[count - 1].end + take.words[count].start) / 2 * rate)
        phrase_words = [word.after(-start / rate) for word in take.words[len(words) : count]]
        phrase = replace(take, audio=take.audio[start:stop], words=phrase_words)
        phrase = _with_edges(phrase, rate, trim_start or bool(sounds), seconds)
        words += [word.after(sum(map(len, sounds)) / rate) for word in phrase.words]
        sounds.append(phrase.audio)
        start = stop
    return replace(take, audio=np.concatenate(sounds), words=words)
