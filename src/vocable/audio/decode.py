"""From an audio file to samples. The format is told by content: libsndfile reads most, and PyAV the rest."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np
import soundfile

from vocable.audio import headers
from vocable.console import note
from vocable.data.records import Clip
from vocable.errors import UserError

SAMPLE_RATES = range(1000, 768_001)
MAX_RECORDING_SECONDS = 24 * 3600

_OVERRUN_SECONDS = 0.5
_ROUNDING_SECONDS = 0.005
_FIX = "Replace the file or remove the record."
_SHORT_MP3_BYTES = 1 << 20
_LEAST_MP3_SHARE = 0.8
"""Share of the frames that its header counts. Some editors trim a file and leave the count."""
# Naming the demuxer keeps FFmpeg from following a playlist to other files or hosts.
_DEMUXERS = {"m4a": "mov", "webm": "matroska", "aac": "aac"}


class _Decoder(Protocol):
    rate: int
    length: int

    def read(self, start: int, count: int | None) -> np.ndarray: ...


class _Sndfile:
    def __init__(self, sound: soundfile.SoundFile, clip: Clip) -> None:
        self._sound = sound
        self._clip = clip
        self.rate = sound.samplerate
        self.length = sound.frames
        if headers.is_cut_short(sound.extra_info):
            raise UserError(f"{clip} is cut short: it ends before its audio does. {_FIX}")

    def read(self, start: int, count: int | None) -> np.ndarray:
        if start:
            self._sound.seek(start)
        frames = self.length - start if count is None else min(count, self.length - start)
        samples = self._sound.read(frames, dtype="float32", always_2d=True)
        if len(samples) < frames * 0.99:
            raise UserError(f"{self._clip} is damaged or cut short. {_FIX}")
        return samples


class _Decoded:
    def __init__(self, samples: np.ndarray, rate: int) -> None:
        self._samples = samples
        self.rate = rate
        self.length = len(samples)

    def read(self, start: int, count: int | None) -> np.ndarray:
        return self._samples[start:][:count]


def _mp3(file: BinaryIO, head: bytes, clip: Clip) -> _Decoder:
    from vocable.audio import mp3

    stated = headers.stated_mp3_frames(file, head)
    decoder: _Decoder
    if clip.data is not None or os.fstat(file.fileno()).st_size <= _SHORT_MP3_BYTES:
        index, samples = mp3.decode_whole(file)
        decoder = _Decoded(samples, index.rate)
    else:
        index = mp3.index_of(clip.path, os.fstat(file.fileno()).st_ctime_ns)
        decoder = mp3.IndexedMp3(file, index)
    if not index.length or len(index.packets) < _LEAST_MP3_SHARE * stated:
        raise UserError(f"{clip} is damaged or cut short. {_FIX}")
    return decoder


@cache
def _note_slow(path: Path) -> None:
    note(f"{path} is decoded from its start for each of its parts, which is slow. FLAC or M4A would not be.")


class _Ffmpeg:
    def __init__(self, av: Any, container: Any, clip: Clip) -> None:
        if not container.streams.audio or container.streams.audio[0].codec_context is None:
            raise UserError(f"{clip} holds no audio. {_FIX}")
        stream = container.streams.audio[0]
        self._av = av
        self._container = container
        self._stream = stream
        self.rate = stream.rate
        self._seekable = container.format.name.startswith("mov") and bool(stream.duration)
        if self._seekable:
            self.length = round(stream.duration * stream.time_base * self.rate)
        else:  # Browsers record WebM with no length, and raw AAC has only an estimate.
            if clip.offset:
                _note_slow(clip.path)
            self._packets = [packet for packet in container.demux(stream) if packet.size]
            self.length = sum(frame.samples for frame in self._frames())

    def _frames(self) -> Iterator[Any]:
        if self._seekable:
            yield from self._container.decode(self._stream)
            return
        decoder = self._av.CodecContext.create(self._stream.codec_context.name, "r")
        decoder.extradata = self._stream.codec_context.extradata
        for packet in [*self._packets, None]:
            yield from decoder.decode(packet)

    def read(self, start: int, count: int | None) -> np.ndarray:
        stream = self._stream
        end = self.length if count is None else min(self.length, start + count)
        origin = stream.start_time or 0
        position = 0
        jumped = self._seekable and start > self.rate
        if jumped:  # A second early, for the decoder to settle.
            self._container.seek(origin + int((start / self.rate - 1) / stream.time_base), stream=stream)
        to_float = self._av.AudioResampler("fltp")
        parts = []
        for frame in self._frames():
            if jumped:
                position = round((frame.pts - origin) * stream.time_base * self.rate)
                jumped = False
            for block in to_float.resample(frame):
                if position + block.samples > start:
                    parts.append(block.to_ndarray().T[max(0, start - position) : end - position])
                position += block.samples
            if position >= end:
                break
        return np.concatenate(parts) if parts else np.zeros((0, 1), np.float32)


@contextmanager
def _decoder(file: BinaryIO, clip: Clip) -> Iterator[_Decoder]:
    head = file.read(256)
    file.seek(0)
    if not head:
        raise UserError(f"{clip} is empty (0 bytes). {_FIX}")
    if head.startswith(b"version https://git-lfs"):
        raise UserError(f"{clip} is a Git LFS pointer, not audio. Run `git lfs pull`.")
    kind = headers.format_after_tag(file, head)
    if headers.is_joined(file, head, kind):
        raise UserError(f"{clip} is several files joined byte by byte. Give them apart, or export them as one.")
    if kind == "mp3" or kind in _DEMUXERS:
        import av

        try:
            if kind == "mp3":
                yield _mp3(file, head, clip)
                return
            with av.open(file, "r", format=_DEMUXERS[kind], metadata_errors="ignore") as container:
                yield _Ffmpeg(av, container, clip)
        except (av.FFmpegError, ValueError) as error:
            raise UserError(f"{clip} is damaged or cut short. {_FIX}") from error
        return
    try:
        mended = headers.with_wav_size(file, head) if kind == "wav" else None
        # A descriptor has no extension to mislead the library.
        with soundfile.SoundFile(mended or (file if clip.data is not None else file.fileno()), closefd=False) as sound:
            yield _Sndfile(sound, clip)
    except soundfile.SoundFileError as error:
        raise UserError(f"{clip} {'is damaged or cut short' if kind else 'cannot be read as audio'}. {_FIX}") from error


@contextmanager
def _open(clip: Clip) -> Iterator[_Decoder]:
    if clip.cell is not None:
        from vocable.data.arrow import with_data

        clip = with_data(clip)
    try:
        with (
            clip.path.open("rb", buffering=0) if clip.data is None else io.BytesIO(clip.data) as file,
            _decoder(file, clip) as decoder,
        ):
            if decoder.rate not in SAMPLE_RATES:
                raise UserError(f"{clip} has a sample rate of {decoder.rate} Hz, outside 1 to 768 kHz. {_FIX}")
            if decoder.length > MAX_RECORDING_SECONDS * decoder.rate:
                raise UserError(f"{clip} is over 24 hours long, or does not state its length. Split or export it anew.")
            yield decoder
    except OSError as error:
        raise UserError(f"{clip} cannot be read ({error.strerror}). {_FIX}") from error


def _span(decoder: _Decoder, clip: Clip) -> tuple[Clip, float, int]:
    rate = decoder.rate
    whole = decoder.length / rate
    if not whole:
        raise UserError(f"{clip} holds no audio. {_FIX}")
    if clip.offset >= whole or clip.offset + (clip.duration or 0) > whole + _OVERRUN_SECONDS:
        end = clip.offset + (clip.duration or 0)
        raise UserError(f"{clip} runs to {end:g} s, past the file's end at {whole:.2f} s. Correct its times.")
    if clip.duration is None or clip.offset + clip.duration > whole - _ROUNDING_SECONDS:
        return replace(clip, duration=None), whole - clip.offset, rate
    return clip, clip.duration, rate


def _samples(decoder: _Decoder, clip: Clip) -> np.ndarray:
    start = round(clip.offset * decoder.rate)
    count = None if clip.duration is None else round(clip.duration * decoder.rate)
    samples = decoder.read(start, count) if start < decoder.length else np.zeros((0, 1))
    if not len(samples):
        raise UserError(f"{clip} holds no audio. {_FIX}")
    if not np.abs(samples).max() < 1e12:
        raise UserError(f"{clip} has samples that are NaN or infinite. Export it again.")
    if clip.channel is None:
        return samples
    if clip.channel >= samples.shape[1]:
        raise UserError(f"{clip} has {samples.shape[1]} channel(s), so none numbered {clip.channel}. Count from 0.")
    return samples[:, clip.channel, None]


def span_of(clip: Clip) -> tuple[Clip, float, int]:
    """Return the clip, its seconds and its rate, from the header. A part that is all of its file becomes that file."""
    with _open(clip) as decoder:
        return _span(decoder, clip)


def decode(clip: Clip) -> tuple[np.ndarray, int]:
    """Return [samples, channels] and the sample rate, with at least one sample and no NaN."""
    with _open(clip) as decoder:
        return _samples(decoder, clip), decoder.rate


def decode_if_short(clip: Clip, max_seconds: float) -> tuple[Clip, float, int, np.ndarray | None]:
    """Return `span_of`, and the samples unless they last over `max_seconds`. The file is opened once."""
    with _open(clip) as decoder:
        part, seconds, rate = _span(decoder, clip)
        return part, seconds, rate, _samples(decoder, part) if seconds <= max_seconds else None
