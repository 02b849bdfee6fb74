"""The figures of a model that speaks. Each stands beside that of the teacher's speech after the codec's round trip."""

import math
from functools import cached_property
from itertools import cycle, product
from pathlib import Path

import jiwer
import numpy as np
import soxr
import torch

import vocable
from benchmarks.bootstrap.data import SPEEDS, instructions, read_rows
from benchmarks.bootstrap.texts import words_of
from benchmarks.likeness import RATE, spoken_seconds
from benchmarks.sentences import read_recordings
from vocable.audio.waveform import AudioPreprocessing
from vocable.data.records import Clip
from vocable.speech.codecs.base import open_codec

LONGEST_TAKE_SECONDS = 12.0
"""With this set, a take that does not end is kept and counted, and not tried again."""
PROMPTS = 5
"""Of each speaker, so many recordings serve as the voice to clone."""
UNHEARD_TAKES = 10


def word_error_rate(texts, heard):
    return jiwer.wer(*([" ".join(words_of(line)) for line in lines] for lines in (texts, heard)))


def pace_of(seconds, usual_seconds):
    """`slow`, `fast` or `usual`: the teacher's pace that is nearest, by ratio."""
    speeds = {**SPEEDS, "usual": 1.0}
    return min(speeds, key=lambda pace: abs(math.log(max(seconds, 1e-3) * speeds[pace] / usual_seconds)))


class Scores:
    """Each public method gives one group of figures."""

    def __init__(self, run, data, split, count, judges, settings):
        """`count` is how many of the split's sentences to say, and `settings` are for `generate`."""
        self._run, self._data, self._split, self._count, self._judges = run, data, split, count, judges
        self._settings = {"max_seconds": LONGEST_TAKE_SECONDS, "part_length": None, "seed": 0, **settings}
        self._reader = next(iter(data.speakers))
        self._texts = [row["text"] for row in data.recordings(self._reader, split)][:count]

    @cached_property
    def _model(self):
        return vocable.load(self._run, device="cpu")

    @cached_property
    def _codec(self):
        return open_codec(self._run / "model", torch.device("cpu"))

    @cached_property
    def _voices(self):
        """By speaker, from real recordings that are no prompt."""
        return {name: self._voice_of(self._data.recordings(name, "valid")) for name in self._data.speakers}

    def _voice_of(self, rows):
        return self._judges.embed(read_recordings(rows[PROMPTS:][:20] or rows))

    def _speak(self, **request):
        """The clips, and whether each ended by itself."""
        spoken = list(self._model.generate(**{**self._settings, **request}))
        clips = [soxr.resample(speech.audio, speech.sample_rate, RATE) for speech in spoken]
        return clips, [speech.stop_reason == "end" for speech in spoken]

    def _round_trips(self, rows):
        codec, preprocessing = self._codec, AudioPreprocessing(trim_silence="adaptive", normalize_loudness=True)
        encoded = codec.encode([preprocessing.load(Clip(Path(row["audio"])), codec.sample_rate) for row in rows])
        return [soxr.resample(codec.decode(codes), codec.sample_rate, RATE) for codes in encoded]

    def _teacher(self, speaker, pace="usual"):
        return self._data.held_out(speaker, self._split, pace)[: self._count]

    def _word_errors(self, clips):
        heard = self._judges.transcribe(clips)
        return {"wer": word_error_rate(self._texts, heard), "heard": heard}

    def _speaker_of(self, clip):
        embedding = self._judges.embed([clip])
        return max(self._voices, key=lambda name: float(self._voices[name] @ embedding))

    def floor(self):
        return self._word_errors(self._round_trips(self._teacher(self._reader)))

    def reading(self):
        clips, ended = self._speak(text=self._texts, speaker=self._reader)
        return {"ended": np.mean(ended), **self._word_errors(clips)}

    def context(self, unheard):
        """The speakers take turns with the sentences, and none is named. `unheard` are corpora of other voices."""
        right, similarities, teacher_right = [], {}, []
        for number, speaker in enumerate(self._voices):
            share = slice(number, None, len(self._voices))
            clips = self._cloned(self._data.recordings(speaker, "valid"), self._texts[share])
            right += [self._speaker_of(clip) == speaker for clip in clips]
            teacher_right += [
                self._speaker_of(clip) == speaker for clip in self._round_trips(self._teacher(speaker)[share])
            ]
            similarities[speaker] = float(self._judges.embed(clips) @ self._voices[speaker])
        return {
            "right_speaker": np.mean(right),
            "right_speaker_of_teachers": np.mean(teacher_right),
            "similarity": similarities,
            "unheard": {corpus.name: self._unheard(read_rows(corpus / "valid.jsonl")) for corpus in unheard},
        }

    def _cloned(self, recordings, texts):
        clips = []
        for number, prompt in enumerate(recordings[: min(PROMPTS, len(texts))]):
            share = texts[number :: min(PROMPTS, len(recordings))]
            clips += self._speak(text=share, voice=prompt["audio"], voice_text=prompt["text"], seed=1000 * number)[0]
        return clips

    def _unheard(self, recordings):
        """Cloning is worth what its similarity has over that of the nearest voice that can be asked for by name."""
        voice, texts = self._voice_of(recordings), self._texts[:UNHEARD_TAKES]
        named = [self._speak(text=texts, speaker=name)[0] for name in self._data.speakers]
        return {
            "similarity": float(self._judges.embed(self._cloned(recordings, texts)) @ voice),
            "nearest_named_voice": max(float(self._judges.embed(clips) @ voice) for clips in named),
            "round_trip_of_prompts": float(self._judges.embed(self._round_trips(recordings[:PROMPTS])) @ voice),
        }

    def instructions(self):
        """Each sentence is asked for once, by a speaker and a pace in turn, in each wording in turn."""
        styles = list(product(self._data.speakers, SPEEDS))
        wanted = [style for style, _ in zip(cycle(styles), self._texts, strict=False)]
        requests = [
            instructions(*style, text)[number // len(styles) % 2]
            for number, (style, text) in enumerate(zip(wanted, self._texts, strict=True))
        ]
        takes = {style: self._teacher(*style) for style in product(self._data.speakers, [*SPEEDS, "usual"])}
        usual = read_recordings([takes[speaker, "usual"][number] for number, (speaker, _) in enumerate(wanted)])

        def followed(clips):
            heard = [
                (self._speaker_of(clip), pace_of(spoken_seconds([clip]), spoken_seconds([reference])))
                for clip, reference in zip(clips, usual, strict=True)
            ]
            right = np.array(heard) == np.array(wanted)
            return {"speaker": right[:, 0].mean(), "pace": right[:, 1].mean(), "both": right.all(1).mean()}

        clips, ended = self._speak(instruction=requests)
        teachers = self._round_trips([takes[style][number] for number, style in enumerate(wanted)])
        return {**followed(clips), "ended": np.mean(ended), "teachers": followed(teachers)}
