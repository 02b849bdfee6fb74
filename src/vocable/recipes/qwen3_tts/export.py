"""A Qwen3-TTS model as the qwen-tts package loads it. Vocable opens that folder again."""

import math
import shutil
from dataclasses import replace
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vocable.errors import UserError
from vocable.exporting import hub_layout
from vocable.exporting.exporter import Exporter, Target, python_block, write_json
from vocable.hub import as_code
from vocable.nn.config import LoraConfig
from vocable.recipes.qwen3_tts import convert
from vocable.recipes.qwen3_tts.config import DEFAULT_BASE
from vocable.recipes.qwen3_tts.model import Qwen3TtsModel
from vocable.recipes.qwen3_tts.saved_model import ENCODER, ModelFolder, ModelMetadata, write_folder
from vocable.speech.codecs.base import CODEC_FOLDER
from vocable.speech.codecs.qwen3 import SUBFOLDER, Qwen3Codec

_TEXT, _FRAMES = "Hello there.", 6
_USUAL_ROWS = 72
"""From the end of the table: the released models' voices start at row 3000 of 3072."""


def _voice_rows(description: ModelMetadata) -> dict[str, int]:
    """Return each speaker's row, by the name in lower case, which is how qwen-tts looks it up."""
    shapes, names = description.architecture, dict[str, str]()
    for name in description.speakers:
        if names.setdefault(name.lower(), name) != name:
            raise UserError(
                f"qwen-tts cannot tell the speakers {names[name.lower()]} and {name} apart, as it ignores letter case. "
                "Rename one in the data, and train again."
            )
    usual = shapes.vocab_size - _USUAL_ROWS
    taken = {*shapes.controls.values(), *shapes.languages.values()}
    spare = chain(range(usual, shapes.vocab_size), reversed(range(shapes.codebook_size, usual)))
    rows = [row for row in spare if row not in taken]
    if len(names) > len(rows):
        raise UserError(f"qwen-tts has room for {len(rows)} speakers, and this model has {len(names)}.")
    return dict(zip(names, rows, strict=False))


class Qwen3Exporter(Exporter):
    task = "text-to-speech"
    reader = "vocable"

    def __init__(self, name: str, target: Target) -> None:
        super().__init__(target)
        if target.adapter:
            raise UserError("qwen-tts loads no adapters. Leave --adapter out, and they are merged into the weights.")
        source = ModelFolder(name)
        codec = source.load_codec(torch.device("cpu"))
        if not isinstance(codec, Qwen3Codec):
            raise UserError(
                f"qwen-tts decodes only its own codec, and this model speaks in the {codec.name} codec. To share it, "
                f"copy its model folder. A fine-tune of {DEFAULT_BASE} can be exported."
            )
        self._codec, self._description = codec, source.description
        self._rows = _voice_rows(self._description)
        self.model = source.load_model().eval()
        self.has_adapter = self._description.lora.rank is not None

    def _logits(self, model: Qwen3TtsModel) -> torch.Tensor:
        """Return logits for the last voice, whose row is the likeliest to be misplaced."""
        shapes = model.architecture
        voice = len(model.voices) - 1 if len(model.voices) else None
        frames = np.random.default_rng(0).integers(shapes.codebook_size, size=(_FRAMES, shapes.codebooks))
        text, codes, is_audio, _ = map(torch.from_numpy, self._description.layout.row(_TEXT, None, voice, frames))
        inputs = model.embed(text, codes, is_audio, model.voices[:0])
        hidden = model.run_backbone(inputs[None], torch.arange(len(inputs))[None])[0]
        places = is_audio.nonzero()[:, 0]
        depth = model.decoder_states(hidden[places - 1], codes[places]) @ model.depth_heads.mT
        return torch.cat([(hidden @ model.first_head.T).flatten(), depth.flatten()])

    def logits(self) -> torch.Tensor:
        return self._logits(self.model)

    def reloaded_logits(self, folder: Path) -> torch.Tensor:
        return self._logits(ModelFolder(str(folder)).load_model().eval())

    def _config(self) -> dict[str, Any]:
        config = dict(self._description.config)
        dialects = [name if name and "dialect" in name else False for name in self._description.speakers.values()]
        voices = {"spk_id": self._rows, "spk_is_dialect": dict(zip(self._rows, dialects, strict=True))}
        config |= {"tts_model_type": "custom_voice"} if self._rows else {}
        # qwen-tts gives a folder that was saved by transformers 4.57.3 the rules of Mistral's tokenizer.
        config |= {"transformers_version": version("transformers"), "dtype": self.target.dtype}
        return config | {"talker_config": config["talker_config"] | voices}

    def write(self, folder: Path) -> None:
        description = replace(self._description, config=self._config(), lora=LoraConfig())
        weights, speak = convert.published_weights(self.model), description.generate
        weights[convert.FIRST_TABLE] = weights[convert.FIRST_TABLE].clone()
        weights[convert.FIRST_TABLE][list(self._rows.values())] = weights.pop(convert.VOICES)
        if not self._rows and description.encoder is not None:  # It is still a Base model, which qwen-tts clones with.
            weights |= {f"{ENCODER}.{name}": tensor for name, tensor in description.encoder.weights.items()}
        dtype = getattr(torch, self.target.dtype)
        write_folder(folder, {name: tensor.to(dtype) for name, tensor in weights.items()}, description, self._codec)
        shutil.rmtree(folder / CODEC_FOLDER)
        self._codec.copy_files(folder / SUBFOLDER)
        marker = description.layout.tokenizer.id_to_token(description.architecture.markers["im_end"])
        roles = {"eos_token": marker, "pad_token": marker, "unk_token": None}
        write_json(folder / "tokenizer_config.json", {"tokenizer_class": "Qwen2Tokenizer", **roles})
        sampling = hub_layout.sampling_fields(speak)
        depth = {f"subtalker_{key.replace('do_sample', 'dosample')}": value for key, value in sampling.items()}
        frames = math.ceil((speak.max_seconds or 4 * hub_layout.MOST_SECONDS) * self._codec.frame_rate)
        limits = {"repetition_penalty": speak.repetition_penalty, "max_new_tokens": frames + 1}
        write_json(folder / "generation_config.json", sampling | depth | limits)

    def usage(self, name: str) -> list[str]:
        speakers = self._description.speakers
        call = f'generate_voice_clone({_TEXT!r}, ref_audio="voice.wav", ref_text="What it says.")'
        if speakers:
            speaker, language = next(iter(speakers.items()))
            language = language if language and "dialect" not in language else "auto"
            call = f"generate_custom_voice({_TEXT!r}, speaker={speaker!r}, language={language!r})"
        voices = [as_code(speaker) + (f" ({language})" if language else "") for speaker, language in speakers.items()]
        code = python_block(
            "import soundfile",
            "from qwen_tts import Qwen3TTSModel",
            f"\nmodel = Qwen3TTSModel.from_pretrained({name!r})",
            f"[audio], rate = model.{call}",
            'soundfile.write("hello.wav", audio, rate)',
        )
        return [
            f"Speakers: {', '.join(voices)}." * bool(voices),
            code,
            "`vocable generate` and `vocable serve` open it too.",
        ]
