"""A model on disk. It holds statistics of its data, and no recording, codes or transcript."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

from vocable.audio.waveform import AudioPreprocessing
from vocable.config import validate
from vocable.corpus.aligner.hmm import Aligner
from vocable.nn.weights import WEIGHTS_FILE, assign_weights, read_tensors, write_tensors
from vocable.recipes.aligned.config import LatentArchitecture, VocoderArchitecture
from vocable.speaking.onnx_backend import ALIGNER_FOLDER, AlignedSpeakConfig, Transcriber, VoiceFolder
from vocable.speech.codecs.base import Codec, open_codec
from vocable.text import espeak
from vocable.tts.saved_model import read_speech_model, write_speech_model

M = TypeVar("M", bound=torch.nn.Module)


@dataclass(frozen=True)
class ModelMetadata:
    """All of a model but its weights and its codec."""

    architecture: VocoderArchitecture | LatentArchitecture
    aligner: Aligner
    """It has the symbols, and gives new data the durations that the losses need."""
    languages: Mapping[str, str]
    """Each speaker's, in the order of their embeddings."""
    preprocessing: AudioPreprocessing
    generate: AlignedSpeakConfig

    @property
    def speakers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.languages)}

    def transcriber(self) -> Transcriber:
        has_vocoder = isinstance(self.architecture, VocoderArchitecture)
        return Transcriber(self.aligner.units, self.aligner.inventory, self.languages, splits_phones=has_vocoder)


def write_folder(folder: Path, weights: Mapping[str, torch.Tensor], description: ModelMetadata, codec: Codec) -> None:
    write_tensors(folder / WEIGHTS_FILE, weights)
    (folder / "config.json").write_text(description.architecture.model_dump_json(indent=1), encoding="utf-8")
    description.aligner.save(folder / ALIGNER_FOLDER)
    entries: dict[str, Any] = {
        "speakers": list(description.languages),
        "languages": list(description.languages.values()),
    }
    if description.aligner.units == "phonemes":
        entries["espeak"] = espeak.version()
    write_speech_model(folder, "aligned", codec, description.preprocessing, description.generate, **entries)


class ModelFolder(VoiceFolder):
    """With all that training and `evaluate` need of a saved model."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.description = ModelMetadata(
            validate(VocoderArchitecture, self.shapes)
            if self.has_vocoder
            else validate(LatentArchitecture, self.shapes),
            Aligner.read(self.path / ALIGNER_FOLDER),
            self.languages,
            **read_speech_model(self.saved, AlignedSpeakConfig),
        )

    def load_codec(self, device: torch.device) -> Codec:
        return open_codec(self.path, device)

    def load_model(self, kind: type[M]) -> M:
        """In fp32 on the CPU."""
        with torch.random.fork_rng([]):
            model = kind(self.description.architecture)
        assign_weights(model, read_tensors(self.path / WEIGHTS_FILE), self.path)
        return model
