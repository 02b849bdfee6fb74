"""A Qwen3-TTS model on disk: a published one, or ours, which has the published config and names of weights too."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer

from vocable import hub
from vocable.audio.waveform import AudioPreprocessing
from vocable.config import validate
from vocable.errors import UserError
from vocable.exporting.exporter import write_json
from vocable.files import read_json
from vocable.models import ModelFiles, model_folder
from vocable.nn.config import LoraConfig
from vocable.nn.tokenizer import read_tokenizer
from vocable.nn.weights import WEIGHTS_FILE, check_weights, read_tensors, write_tensors
from vocable.recipes.qwen3_tts import convert
from vocable.recipes.qwen3_tts.architecture import Architecture, read_architecture
from vocable.recipes.qwen3_tts.config import MODEL_TYPE, RECIPE, Qwen3SpeakConfig
from vocable.recipes.qwen3_tts.layout import Layout
from vocable.recipes.qwen3_tts.model import Qwen3TtsModel
from vocable.recipes.qwen3_tts.speaker_encoder import SpeakerEncoder
from vocable.speech.codecs.base import Codec, open_codec, saved_codec
from vocable.speech.codecs.qwen3 import SUBFOLDER, Qwen3Codec
from vocable.tts.config import SCRATCH_HINT
from vocable.tts.saved_model import read_speech_model, write_speech_model

ENCODER = "speaker_encoder"
"""The prefix of its weights in a published model. Ours have it in a folder of this name, which qwen-tts ignores."""


@dataclass(frozen=True)
class ModelMetadata:
    """All of a model but its network's weights and its codec."""

    config: Mapping[str, Any]
    """Its config.json."""
    layout: Layout
    speakers: Mapping[str, str | None] = field(default_factory=dict)
    """Each speaker's usual language, in the order of the speaker embeddings."""
    encoder: SpeakerEncoder | None = None
    preprocessing: AudioPreprocessing = field(default_factory=AudioPreprocessing)
    generate: Qwen3SpeakConfig = field(default_factory=Qwen3SpeakConfig)
    lora: LoraConfig = field(default_factory=LoraConfig)
    """How it was trained. The saved weights have the adapters merged."""

    @property
    def architecture(self) -> Architecture:
        return self.layout.architecture


def write_folder(folder: Path, weights: Mapping[str, torch.Tensor], description: ModelMetadata, codec: Codec) -> None:
    write_tensors(folder / WEIGHTS_FILE, weights)
    write_json(folder / "config.json", description.config)
    (folder / "tokenizer.json").write_text(description.layout.tokenizer.to_str(), encoding="utf-8")
    if description.encoder is not None:
        (folder / ENCODER).mkdir(exist_ok=True)
        write_tensors(folder / ENCODER / WEIGHTS_FILE, description.encoder.weights)
    speakers = description.speakers
    entries = {"speakers": list(speakers), "languages": list(speakers.values()), "lora": description.lora.model_dump()}
    write_speech_model(folder, RECIPE, codec, description.preprocessing, description.generate, **entries)


class ModelFolder(ModelFiles):
    """A Qwen3-TTS model, ours or a published one."""

    def __init__(self, name: str) -> None:
        super().__init__(name, RECIPE, ["*.json", "*.txt"], SCRATCH_HINT)
        self._config = read_json(self.path / "config.json") if (self.path / "config.json").is_file() else {}
        if self._config.get("model_type") != MODEL_TYPE:
            raise UserError(f"{name} is not a Qwen3-TTS model: it needs a config.json with model_type {MODEL_TYPE}.")
        self._architecture = read_architecture(self._config, name)

    def _tensors(self) -> dict[str, torch.Tensor]:
        self.fetch("model*.safetensors", f"{ENCODER}/*")
        for path in (self.path / WEIGHTS_FILE, self.path / f"{WEIGHTS_FILE}.index.json"):
            if path.is_file():
                return read_tensors(path)
        raise UserError(f"{self.path} has no {WEIGHTS_FILE}. Download or copy it again.")

    def _tokenizer(self) -> Tokenizer:
        if (self.path / "tokenizer.json").is_file():
            return read_tokenizer(self.path)
        if missing := [name for name in ("vocab.json", "merges.txt") if not (self.path / name).is_file()]:
            raise UserError(f"{self.path} has neither tokenizer.json nor {missing[0]}. Download or copy it again.")
        from transformers import Qwen2Tokenizer

        try:
            tokenizer = Qwen2Tokenizer.from_pretrained(self.path).backend_tokenizer
        except Exception as error:  # The tokenizers library raises nothing narrower.
            raise UserError(f"The tokenizer in {self.path} cannot be read: {error}") from error
        tokenizer.encode_special_tokens = True  # A transcript that spells a marker stays text.
        return tokenizer

    def _speakers(self) -> dict[str, str | None]:
        if self.metadata:
            return dict(zip(self.metadata["speakers"], self.metadata["languages"], strict=True))
        talker = self._config["talker_config"]
        return {name: (talker.get("spk_is_dialect") or {}).get(name) or None for name in talker.get("spk_id") or {}}

    def _network_weights(self, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Checked against the config."""
        weights = {name: tensor for name, tensor in tensors.items() if not name.startswith(f"{ENCODER}.")}
        if convert.VOICES not in weights and convert.FIRST_TABLE in weights:
            table = weights[convert.FIRST_TABLE]
            rows = (self._config["talker_config"].get("spk_id") or {}).values()
            if not all(isinstance(row, int) and 0 <= row < len(table) for row in rows):
                raise UserError(f"In {self.path / 'config.json'}, each spk_id must be a number below {len(table)}.")
            weights[convert.VOICES] = table[list(rows)]
        check_weights(convert.published_shapes(self._architecture, len(self._speakers())), weights, self.path)
        return weights

    def _encoder(self, tensors: Mapping[str, torch.Tensor]) -> SpeakerEncoder | None:
        prefix, weights_file = f"{ENCODER}.", self.path / ENCODER / WEIGHTS_FILE
        inside = {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
        weights = read_tensors(weights_file) if weights_file.is_file() else inside
        config = self._config.get("speaker_encoder_config") or {}
        return SpeakerEncoder(config, weights, self.path) if weights else None

    @cached_property
    def description(self) -> ModelMetadata:
        """A model that cannot work is refused here."""
        layout = Layout(self._architecture, self._tokenizer())
        size, room = layout.tokenizer.get_vocab_size(), self._architecture.text_vocab_size
        if size > room:
            raise UserError(f"The tokenizer in {self.path} has {size} tokens, and its model only {room}.")
        tensors = self._tensors()
        self._network_weights(tensors)
        description = ModelMetadata(self._config, layout, self._speakers(), self._encoder(tensors))
        if self.metadata is None:
            return description
        lora = validate(LoraConfig, self.metadata["lora"])
        return replace(description, lora=lora, **read_speech_model(self.metadata, Qwen3SpeakConfig))

    def load_model(self, new_voices: torch.Tensor | None = None) -> Qwen3TtsModel:
        """Load the network in fp32 on the CPU. `new_voices` are put after its own."""
        weights = convert.own_weights(self._network_weights(self._tensors()), self._architecture)
        if new_voices is not None:
            weights[convert.VOICES] = torch.cat([weights[convert.VOICES].float(), new_voices])
        model = Qwen3TtsModel.empty(self._architecture, len(weights[convert.VOICES]))
        model.load_state_dict(weights)
        return model

    def load_codec(self, device: torch.device, source: str | None = None) -> Codec:
        """A run's model holds its codec. A published one uses `source`, else its own."""
        codec, shapes = self._codec(device, source), self._architecture
        if (codec.codebooks, codec.codebook_size) != (shapes.codebooks, shapes.codebook_size):
            raise UserError(
                f"The codec has {codec.codebooks} codebooks of {codec.codebook_size}, and {self.name} "
                f"{shapes.codebooks} of {shapes.codebook_size}. Set codec_path to the codec that it was trained with."
            )
        return codec

    def _codec(self, device: torch.device, source: str | None) -> Codec:
        if saved_codec(self.path):
            return open_codec(self.fetch("*codec/*"), device)
        if source and saved_codec(holder := model_folder(Path(source))):
            return open_codec(holder, device)
        if source is None and not (self.path / SUBFOLDER).is_dir():
            raise UserError(f"{self.name} has no {SUBFOLDER} folder. Copy it from {Qwen3Codec.default_source}.")
        revision = None if source else hub.revision_of(self.path)
        return Qwen3Codec.pretrained(source or self.name, self._architecture.codebooks, device, revision, hint="")
