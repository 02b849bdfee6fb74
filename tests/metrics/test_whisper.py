import logging.handlers
from importlib.resources import files

import numpy as np
import pytest
import soundfile
import soxr
import torch
from transformers import WhisperConfig, WhisperForConditionalGeneration, WhisperProcessor

from vocable import UserError
from vocable.metrics.whisper import Transcriber


def test_a_whisper_saved_without_its_processor_is_named(tmp_path):
    sizes = {f"{part}_{key}": 1 for part in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")}
    WhisperForConditionalGeneration(WhisperConfig(d_model=4, **sizes)).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="needs its preprocessor_config"):
        Transcriber(str(tmp_path), torch.device("cpu"))


@pytest.mark.pretrained
def test_each_clip_is_heard_in_its_own_language(monkeypatch):
    transcriber = Transcriber("openai/whisper-tiny", torch.device("cpu"), "en-us")
    monkeypatch.setattr(transcriber, "_batch", lambda clips, language: [language] * len(clips))
    languages = ["German", None, "cmn", "de", "pt_BR", "nb", "Welsh", "klingon"]
    heard = transcriber.transcribe([torch.zeros(9).numpy()] * 8, 16000, languages)
    assert heard == ["de", "en", "zh", "de", "pt", "no", "cy", None]
    with pytest.raises(UserError, match="does not know the language 'klingon'"):
        Transcriber("openai/whisper-tiny", torch.device("cpu"), "klingon")


@pytest.mark.pretrained
def test_a_batch_is_heard_as_transformers_hears_each_clip(monkeypatch):
    folder = files("vocable") / "demo_data" / "sentences" / "audio"
    clips = [soxr.resample(*soundfile.read(folder / f"0{n}.opus", dtype="float32"), 16000) for n in range(3)]
    processor = WhisperProcessor.from_pretrained("openai/whisper-tiny")
    whisper = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    features = (processor(np.pad(clip, 4000), sampling_rate=16000, return_tensors="pt") for clip in clips)
    expected = [processor.decode(whisper.generate(**one, language="en")[0]).strip() for one in features]
    assert "kettle" in expected[0]
    warnings = logging.handlers.BufferingHandler(100)
    monkeypatch.setattr(logging.getLogger("transformers"), "handlers", [warnings])
    logging.Logger.warning_once.cache_clear()
    for language in ("en", None):
        assert Transcriber("openai/whisper-tiny", torch.device("cpu"), language).transcribe(clips, 16000) == expected
    assert not [record.getMessage() for record in warnings.buffer]
