"""Reading a text as a stream, whose audio is handed on as the model makes it."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from vocable.audio.encoding import fade_in, finite
from vocable.speaking.backend import Take, Word
from vocable.speaking.reading import Reading, refuse_cut_offs

if TYPE_CHECKING:
    from vocable.speaking.scheduler import Scheduler

_Attempt = Generator[np.ndarray | None, None, Take]


def _attempt(reading: Reading, held: bool, scheduler: "Scheduler | None") -> _Attempt:
    """Speak the next prompt. One that is `held` yields no audio before its take."""
    reader = reading.reader
    prompt = reading.prompt()
    if scheduler is not None:
        return (yield from scheduler.speak(prompt, reader.config, held, reading.text_bytes))
    if held:
        return reader.backend.synthesize([prompt], reader.config)[0]
    return (yield from reader.backend.stream(prompt, reader.config))


def _faded_in(attempt: _Attempt, rate: int) -> _Attempt:
    position = 0
    with closing(attempt):
        while True:
            try:
                sound = next(attempt)
            except StopIteration as stop:
                return stop.value
            yield None if sound is None else fade_in(finite(sound), rate, position)
            position += 0 if sound is None else len(sound)


def read_as_stream(reading: Reading, scheduler: "Scheduler | None" = None) -> Generator[np.ndarray | None, None, str]:
    """Yield the audio of the text so far, and None wherever it waits for a step of the server's `scheduler`.

    What has been sent cannot be tried again or trimmed, so a part that may need either is held back until it is whole.
    """
    reader = reading.reader
    while not reading.done:
        held = reader.asr is not None or reader.options.whole_parts or reading.script[reading.passages].has_breaks
        pause = reading.pause()
        if len(pause):
            yield pause
        heard = None
        while heard is None:
            take = yield from _faded_in(_attempt(reading, held, scheduler), reading.rate)
            heard = reading.judge(take, sent=not held)
        if reader.is_cut_off(heard.stop_reason):
            advice = "" if held else " With whole_parts=true, such a part is tried again before it is sent."
            refuse_cut_offs([reading], None, f"The stream ends here.{advice}")
        if held and len(heard.audio):
            yield heard.audio.copy()
    if silence := reading.closing_silence():
        yield silence.audio
    return reading.stop_reason


def _chunks(reading: Reading, pieces: Iterable[str] | None) -> Generator[Any, None, str]:
    if pieces is not None:
        from vocable.speaking.arriving import as_text_arrives

        for _ in as_text_arrives(reading, pieces):
            yield from read_as_stream(reading)
    return (yield from read_as_stream(reading))


class SpeechStream:
    """Chunks of mono float32 samples. The model works only while the next one is asked for."""

    def __init__(self, reading: Reading, pieces: Iterable[str] | None) -> None:
        """`pieces` are those of a text that is still arriving."""
        self._chunks = _chunks(reading, pieces)
        self.sample_rate = reading.rate
        self.seed = reading.request.seed
        self.words: Sequence[Word] = reading.words
        """The words of the parts that have been taken whole."""
        self.stop_reason: str | None = None
        """Set once the last chunk has been taken."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> np.ndarray:
        try:
            return next(self._chunks)
        except StopIteration as stop:
            self.stop_reason = self.stop_reason or stop.value
            raise

    def close(self) -> None:
        """Stop early, and free the model's memory."""
        self._chunks.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
