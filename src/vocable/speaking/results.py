"""What `generate` returns for one text or for a list, and its subtitles."""

import base64
import html
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from vocable.audio.encoding import check_format, pcm, wav_header, write_audio
from vocable.errors import UserError
from vocable.files import output_file, write_text
from vocable.speaking.backend import Word
from vocable.speaking.outputs import TakeFolder, check_replaceable, remember_generated

_CUE_LETTERS = 42
"""One line, at the length that subtitlers keep to."""
_CUE_SECONDS = 6.0
_CUE_GAP_SECONDS = 0.5
_SENTENCE_END = re.compile(r"[.!?…。！？।؟۔።]\W*$")
_MARKUP = re.compile(r"(?<=[<{])|(?<=--)(?=>)")


def _cues(words: Sequence[Word]) -> Iterator[list[Word]]:
    cue: list[Word] = []
    for word in words:
        if cue and (
            _SENTENCE_END.search(cue[-1].text)
            or word.start - cue[-1].end > _CUE_GAP_SECONDS
            or word.end - cue[0].start > _CUE_SECONDS
            or sum(len(earlier.text) + 1 for earlier in cue) + len(word.text) > _CUE_LETTERS
        ):
            yield cue
            cue = []
        cue.append(word)
    if cue:
        yield cue


def _timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02},{milliseconds % 1000:03}"


def subtitles(words: Sequence[Word]) -> str:
    """An SRT file. The format has no escapes, so a word joiner keeps players from taking the text for their tags."""
    return "".join(
        f"{number}\n{_timestamp(cue[0].start)} --> {_timestamp(cue[-1].end)}\n"
        + _MARKUP.sub("\u2060", " ".join(word.text for word in cue))
        + "\n\n"
        for number, cue in enumerate(_cues(words), 1)
    )


def write_subtitles(file: Path, words: Sequence[Word]) -> None:
    write_text(file, subtitles(words))
    remember_generated(file)


NO_WORD_TIMES = "Subtitles need word times, which this model does not give. A model of the aligned recipe does."


@dataclass(frozen=True)
class Part:
    """A piece of the text that was spoken in one go."""

    text: str
    seconds: float
    stop_reason: str
    attempts: int
    wer: float | None
    """The word error rate of what Whisper heard, if it listened."""
    spoken: str = ""
    """`text` as the model was given it."""


def summary_of(
    seconds: float, stop_reason: str, seed: int, parts: Sequence[Part], words: Sequence[Word]
) -> dict[str, Any]:
    summary: dict[str, Any] = {"seconds": seconds, "stop_reason": stop_reason, "seed": seed}
    if len(parts) > 1 or any(part.wer is not None for part in parts):
        summary["parts"] = {str(number): asdict(part) for number, part in enumerate(parts, 1)}
    if words:
        summary["words"] = [word._asdict() for word in words]
    return summary


@dataclass(frozen=True)
class Speech:
    audio: np.ndarray
    """Mono float32 samples."""
    sample_rate: int
    stop_reason: str
    seed: int
    parts: Sequence[Part] = ()
    words: Sequence[Word] = ()
    """When each word of the text is said. Empty if the model gives no word times."""
    labels: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """What a manifest says of it: its text, speaker and language."""

    @property
    def seconds(self) -> float:
        return len(self.audio) / self.sample_rate

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write MP3, FLAC, Opus or Ogg Vorbis if the name ends so, and else a 16-bit WAV.

        A file that Vocable did not generate is replaced only with `overwrite`.
        """
        check_format(path)
        file = output_file(path)
        check_replaceable(path, overwrite)
        write_audio(file, [self.audio], len(self.audio), self.sample_rate, Path(path).suffix)

    def save_subtitles(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write an SRT file."""
        if not self.words:
            raise UserError(NO_WORD_TIMES)
        file = output_file(path)
        check_replaceable(path, overwrite)
        write_subtitles(file, self.words)

    def summary(self) -> dict[str, Any]:
        return summary_of(self.seconds, self.stop_reason, self.seed, self.parts, self.words)

    def _repr_html_(self) -> str:
        """A player, in a notebook."""
        wav = base64.b64encode(wav_header(self.sample_rate, len(self.audio)) + pcm(self.audio)).decode()
        return f'<audio controls aria-label="Speech, seed {self.seed}" src="data:audio/wav;base64,{wav}"></audio>'


@dataclass(frozen=True)
class Speeches:
    """The answers to a list of requests, in its order."""

    by_name: Mapping[str, Speech]

    def __len__(self) -> int:
        return len(self.by_name)

    def __iter__(self) -> Iterator[Speech]:
        return iter(self.by_name.values())

    def __getitem__(self, key: int | str) -> Speech:
        return self.by_name[key] if isinstance(key, str) else list(self)[key]

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write NAME.wav for each, and list them in a manifest.

        Beside an earlier file, a take becomes NAME.take2.wav and so on, so `overwrite` has nothing to replace.
        """
        takes = TakeFolder(folder)
        for name, speech in self.by_name.items():
            path = takes.free_path(name)
            speech.save(path)
            takes.record(name, path, {**speech.labels, "seed": speech.seed})

    def summary(self) -> dict[str, Any]:
        return {"speech": {name: speech.summary() for name, speech in self.by_name.items()}}

    def _repr_html_(self) -> str:
        return "".join(
            f"<figure><figcaption>{html.escape(f'{name}: ' + ' '.join(part.text for part in speech.parts))}"
            f"</figcaption>{speech._repr_html_()}</figure>"
            for name, speech in self.by_name.items()
        )
