"""Word error rates of generated speech, beside those that bound it: the real recordings' and the codec's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from vocable.console import note, warn
from vocable.data import audio
from vocable.data.corpus import SpeechCorpus, StoredTurn
from vocable.errors import UserError
from vocable.metrics.speech import word_error_rate
from vocable.metrics.whisper import Transcriber
from vocable.recipes.speech.settings import SpeechEvaluateConfig
from vocable.tokens.codec import Codec


def word_error_rates(
    generated: Sequence[np.ndarray],
    turns: Sequence[StoredTurn],
    corpus: SpeechCorpus,
    codec: Codec,
    config: SpeechEvaluateConfig,
    device: torch.device,
) -> dict[str, Any]:
    """`generated` holds the model's attempt at each of `turns`."""
    if config.asr is None:
        return {}
    try:
        listener = Transcriber(config.asr, device, config.language)
    except UserError as error:
        if "asr" in config.model_fields_set:
            raise
        warn(f"Word error rates are left out. Set asr= to a Whisper folder to get them.\n{error}")
        return {}
    rate = codec.sample_rate
    sets = {"wer": generated, "wer_codec": [codec.decode(corpus.codes(turn)) for turn in turns]}
    if all(recordings := [turn.recordings() for turn in turns]):
        sets["wer_real"] = [np.concatenate([audio.load(clip, rate) for clip in clips]) for clips in recordings]
    else:
        warn("The store's recordings are no longer where they were, so wer_real is left out.")
    note(f"Listening to {len(turns) * len(sets)} clips with {config.asr}.")
    texts = [turn.text for turn in turns]
    rates = {name: word_error_rate(texts, listener.transcribe(clips, rate)) for name, clips in sets.items()}
    return {"asr": config.asr, **rates}
