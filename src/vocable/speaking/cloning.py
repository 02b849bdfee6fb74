"""Voice cloning: reading the reference recording, and transcribing it if the user gives no text."""

import tempfile
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from vocable.audio.waveform import SILENT_RMS, load, window_rms
from vocable.console import note
from vocable.data.records import Clip
from vocable.errors import UserError
from vocable.speaking.model_text import DEFAULT_ASR
from vocable.speaking.reading import OpenAsr, Reader
from vocable.speaking.request import SpeechRequest, check_reference
from vocable.speaking.results import Speech


def _recording_file(recording: Any, scratch: Path) -> Path:
    if isinstance(recording, str | PathLike):
        return Path(recording).expanduser()
    if isinstance(recording, Speech):
        recording = recording.audio, recording.sample_rate
    elif isinstance(recording, Mapping):
        recording = recording.get("array"), recording.get("sampling_rate", 0)
    if not isinstance(recording, tuple) or len(recording) != 2 or not isinstance(recording[1], int | float | np.number):
        raise UserError("Give the voice to clone as a file's path, or as a pair of its samples and their rate.")
    from vocable.data.embedded import samples_as_file

    path = scratch / "voice.au"
    path.write_bytes(samples_as_file(np.asarray(recording[0]), float(recording[1])))
    check_reference(path)
    return path


def _transcribe(waveform: np.ndarray, reader: Reader, open_asr: OpenAsr) -> str:
    try:
        asr = reader.asr or open_asr(DEFAULT_ASR, reader.asr_language)
    except UserError as error:
        raise UserError(f"{error}\nOr give what the recording says with --voice-text.") from None
    [text] = asr.transcribe([waveform], reader.backend.sample_rate)
    if not any(map(str.isalnum, text)):
        raise UserError("Whisper heard no words in the voice to clone. Give what it says with --voice-text.")
    note(f"The voice to clone was heard as: {text}\nIf that is wrong, give its text with --voice-text.")
    return text


def read_reference(request: SpeechRequest, reader: Reader, open_asr: OpenAsr) -> Any:
    """Return the request's `voice` as the source of its prompts."""
    rate = reader.backend.sample_rate
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        path = _recording_file(request.voice, Path(scratch))
        waveform = load(Clip(path), rate)
        if window_rms(waveform, rate)[0].max() < SILENT_RMS:
            raise UserError("The voice to clone is silent. Give a recording of a sentence or two.")
        text = request.voice_text or _transcribe(waveform, reader, open_asr)
        return reader.prompter.read_voice(path, reader.text.front_end.transcript(" ".join(text.split())))
