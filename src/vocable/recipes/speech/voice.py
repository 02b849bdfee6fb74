"""A loaded speech model: what `vocable.load` returns for the recipes that turn text into speech."""

import json
import tempfile
from abc import abstractmethod
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vocable.config import merge, nest, validate
from vocable.console import warn
from vocable.data.audio import Conditioning, write_wav
from vocable.data.config import SpeechDataConfig
from vocable.data.corpus import SpeechCorpus, StoredTurn
from vocable.data.records import speaker_name
from vocable.errors import UserError
from vocable.ranks import Ranks
from vocable.recipes.base import LoadedModel, pick_seed
from vocable.recipes.speech.corpora import corpus_of, read_records
from vocable.recipes.speech.listening import word_error_rates
from vocable.recipes.speech.prompts import ContextTurn, Prompt, evenly_spaced_prompts
from vocable.recipes.speech.settings import SpeakConfig, SpeechEvaluateConfig
from vocable.tokens.codec import Codec

END = "end"
"""The stop reason of speech that the model ended itself. The others are `max_seconds` and `context_full`."""

_BATCH = 16


@dataclass(frozen=True)
class Speech:
    audio: np.ndarray
    """Mono float32 samples."""
    sample_rate: int
    stop_reason: str
    seed: int

    @property
    def seconds(self) -> float:
        return len(self.audio) / self.sample_rate

    def save(self, path: str | PathLike[str]) -> None:
        """Write a 16-bit WAV file."""
        if Path(path).expanduser().is_dir():
            raise UserError(f"{path} is a folder. Give a file name, such as {Path(path) / 'speech.wav'}.")
        if Path(path).suffix.lower() in (".mp3", ".flac", ".ogg", ".opus", ".m4a"):
            warn(f"{path} is written as WAV, whatever its name says.")
        write_wav(Path(path).expanduser(), self.audio, self.sample_rate)

    def summary(self) -> dict[str, Any]:
        return {"seconds": self.seconds, "stop_reason": self.stop_reason, "seed": self.seed}


class Voice(LoadedModel):
    """A recipe supplies `_speak_batch` and `_losses`."""

    def __init__(
        self,
        codec: Codec,
        conditioning: Conditioning,
        speakers: Sequence[str] | None,
        defaults: SpeakConfig,
        device: torch.device,
    ) -> None:
        self.speakers = None if speakers is None else list(speakers)
        """The voices that it knows, or None for a published model, which lists none."""
        self._codec, self._conditioning, self._defaults, self._device = codec, conditioning, defaults, device

    @abstractmethod
    def _speak_batch(self, prompts: Sequence[Prompt], config: Any) -> list[tuple[np.ndarray, str]]:
        """Codes [frames, codebooks] and the stop reason for each prompt, the same as if it were alone."""

    def _stream_codes(self, prompt: Prompt, config: Any) -> Generator[np.ndarray, None, str]:
        """Yield the codes of `_speak_batch` as they are made, and return the stop reason. Closing it stops the work."""
        [(codes, reason)] = self._speak_batch([prompt], config)
        yield codes
        return reason

    @abstractmethod
    def _losses(self, corpus: SpeechCorpus, config: SpeechDataConfig) -> dict[str, float]: ...

    def _speaker(self, speaker: str | int | None) -> str | None:
        if self.speakers is None:
            return None if speaker is None else speaker_name(speaker)
        if speaker is None and len(self.speakers) == 1:
            return self.speakers[0]
        if speaker is None or speaker_name(speaker) not in self.speakers:
            fault = "Choose a speaker with --speaker" if speaker is None else f"Unknown speaker '{speaker}'"
            raise UserError(f"{fault}. This model knows: {', '.join(self.speakers)}.")
        return speaker_name(speaker)

    def _config(self, settings: Mapping[str, Any]) -> Any:
        return validate(type(self._defaults), merge(self._defaults.model_dump(), nest(settings)))

    def _prompts(self, corpus: SpeechCorpus, count: int | None, seed: int) -> tuple[list[Prompt], list[StoredTurn]]:
        return evenly_spaced_prompts(corpus, count, seed)

    def _decode(self, codes: np.ndarray, config: Any) -> np.ndarray:
        return self._codec.decode(codes)

    def _speak(self, prompts: Sequence[Prompt], config: SpeakConfig) -> list[Speech]:
        spoken = []
        for start in range(0, len(prompts), _BATCH):
            batch = prompts[start : start + _BATCH]
            for prompt, (codes, reason) in zip(batch, self._speak_batch(batch, config), strict=True):
                spoken.append(Speech(self._decode(codes, config), self._codec.sample_rate, reason, prompt.seed))
        return spoken

    def _read_corpus(self, data: str, config: SpeechDataConfig, scratch: str) -> SpeechCorpus:
        records = read_records(data, config)
        return corpus_of(data, records, Path(scratch), self._codec, self._conditioning, config.skip_bad, Ranks())

    def _read_context(self, context: str | PathLike[str] | Sequence[Mapping[str, Any]] | None) -> list[ContextTurn]:
        if context is None:
            return []
        if isinstance(context, str | PathLike):
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                corpus = self._read_corpus(fspath(context), SpeechDataConfig(max_seconds=600), scratch)
                turns = [turn for record in corpus for turn in record.turns]
                return [ContextTurn(turn.speaker, turn.text, corpus.codes(turn)) for turn in turns]
        with tempfile.TemporaryDirectory() as scratch:
            manifest = Path(scratch) / "context"
            manifest.write_text("".join(json.dumps(dict(turn), default=fspath) + "\n" for turn in context))
            return self._read_context(manifest) if context else []

    def generate(
        self,
        text: str | None = None,
        *,
        speaker: str | int | None = None,
        context: str | PathLike[str] | Sequence[Mapping[str, Any]] | None = None,
        seed: int | None = None,
        **settings: Any,
    ) -> Speech:
        """Speak `text`. `context` is the turns before it: a data file, or dicts of `audio`, `text` and `speaker`.

        `settings` are those of the `generate` section, such as `temperature`. With no `seed`, one is drawn.
        """
        config = self._config(settings)
        if not isinstance(text, str) or not text.strip():
            raise UserError("There is nothing to say. Give it with --text.")
        try:
            text.encode()
        except UnicodeError:
            raise UserError("The text is not valid Unicode. Check the terminal's encoding.") from None
        prompt = Prompt(text.strip(), self._speaker(speaker), pick_seed(seed), self._read_context(context))
        [speech] = self._speak([prompt], config)
        if speech.stop_reason != END:
            warn(
                f"The model did not end by itself ({speech.stop_reason}, after {speech.seconds:.1f} s). "
                "Try another seed, a shorter text or a larger max_seconds."
            )
        return speech

    def evaluate(self, data: str | PathLike[str], *, settings: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Losses over all of `data`; for a sample of it, the stop rate and word error rates (as fractions)."""
        config = validate(SpeechEvaluateConfig, nest(settings or {}))
        speak = self._config(config.generate)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            corpus = self._read_corpus(fspath(data), config.data, scratch)
            for speaker in corpus.speakers():
                self._speaker(speaker)
            result: dict[str, Any] = {"records": len(corpus), **self._losses(corpus, config.data)}
            prompts, turns = self._prompts(corpus, config.prompts, config.seed)
            if not prompts:
                return result
            spoken = self._speak(prompts, speak)
            result |= {"prompts": len(prompts), "stop_rate": stop_rate(spoken)}
            audio = [speech.audio for speech in spoken]
            return result | word_error_rates(audio, turns, corpus, self._codec, config, self._device)


def stop_rate(spoken: Sequence[Speech]) -> float:
    return sum(speech.stop_reason == END for speech in spoken) / len(spoken)
