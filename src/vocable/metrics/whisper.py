"""Hearing speech with a Whisper model."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from vocable import hub
from vocable.audio.waveform import resample
from vocable.console import note_once
from vocable.errors import UserError
from vocable.nn.weights import load_pretrained
from vocable.text.languages import language_code

_RATE = 16000
_WINDOW = 30 * _RATE
_MARGIN = _RATE // 4
"""Whisper misses the start of a word that begins on the first sample."""
_BATCH = 8
_NEAREST = {"fil": "tl", "jv": "jw", "yue": "zh"}


def _is_about_our_call(record: logging.LogRecord) -> bool:
    """Whisper's `generate` itself passes `suppress_tokens` in a way that transformers deprecates, in every call."""
    message = record.getMessage()
    return not ("`generation_config` together with" in message and "suppress_tokens" in message)


class Transcriber:
    def __init__(self, name: str, device: torch.device, language: str | None = "en") -> None:
        """`name` is a hub id or a folder. With no `language`, Whisper guesses it for each clip."""
        from transformers import WhisperForConditionalGeneration, WhisperProcessor

        logging.getLogger("transformers.generation.utils").addFilter(_is_about_our_call)
        folder = hub.fetch_weights(name)
        in_cache = hub.revision_of(folder) is not None
        self._model = load_pretrained(WhisperForConditionalGeneration, folder, mapped=in_cache).to(device).eval()
        try:
            self._processor = WhisperProcessor.from_pretrained(folder)
        except (OSError, ValueError, TypeError) as error:
            raise UserError(f"{name} needs its preprocessor_config.json and its tokenizer: {error}") from error
        self._multilingual = getattr(self._model.generation_config, "is_multilingual", False)
        self._language = language and self._code(language)
        if language and self._multilingual and self._language is None:
            raise UserError(f"Whisper does not know the language {language!r}. Try a code like en.")

    def _code(self, language: str) -> str | None:
        """Whisper's own code for a language, if this model knows it."""
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        known, code = getattr(self._model.generation_config, "lang_to_id", {}), language_code(language)
        options = (TO_LANGUAGE_CODE.get(language.lower()), code, _NEAREST.get(code))
        return next((option for option in options if f"<|{option}|>" in known), None)

    def _heeded(self, language: str | None) -> str | None:
        if not language or not self._multilingual:
            return self._language
        if (code := self._code(language)) is None:
            note_once(f"warning: Whisper does not know the language {language!r}, so it guesses for those clips.")
        return code

    @torch.no_grad()
    def _batch(self, clips: list[np.ndarray], language: str | None) -> list[str]:
        from transformers.modeling_outputs import BaseModelOutput

        longest = max(map(len, clips))
        long = longest > _WINDOW
        fit = {"truncation": False, "padding": "longest"} if long else {}
        inputs = self._processor(clips, sampling_rate=_RATE, return_tensors="pt", return_attention_mask=True, **fit)
        # The cap ends the loops that Whisper falls into on noise.
        limit = {"return_timestamps": True} if long else {"max_length": min(440, 20 + 14 * longest // _RATE)}
        options: dict[str, Any] = {"language": language, "task": "transcribe"} if self._multilingual else {}
        inputs = inputs.to(self._model.device)
        if inputs.input_features.is_cpu and not long:  # There a batch gains the encoder nothing, and takes much memory.
            encoder, features = self._model.get_encoder(), inputs.pop("input_features")
            encoded: Any = torch.cat([encoder(one).last_hidden_state for one in features.split(1)])
            options["encoder_outputs"] = BaseModelOutput(encoded)
        ids = self._model.generate(**inputs, **options, **limit)
        texts = self._processor.batch_decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return [text.strip() for text in texts]

    def transcribe(
        self, waveforms: Sequence[np.ndarray], sample_rate: int, languages: Sequence[str | None] | None = None
    ) -> list[str]:
        """Greedy transcripts. A clip's own language, in `languages`, wins over the transcriber's."""
        heeded = [self._heeded(language) for language in languages or [None] * len(waveforms)]
        texts: dict[int, str] = {}
        for language in dict.fromkeys(heeded):
            numbers = [number for number, clip_language in enumerate(heeded) if clip_language == language]
            for start in range(0, len(numbers), _BATCH):
                batch = numbers[start : start + _BATCH]
                clips = [np.pad(resample(waveforms[number], sample_rate, _RATE), _MARGIN) for number in batch]
                texts.update(zip(batch, self._batch(clips, language), strict=True))
        return [texts[number] for number in range(len(waveforms))]
